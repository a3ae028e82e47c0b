"""What several commands share: options, the settings that they lead to, and ways to print."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lowtide.wording import printable

if TYPE_CHECKING:
    from lowtide.config import Connections, Study
    from lowtide.store import Store

Files = Annotated[
    list[Path], typer.Argument(help="Files that have an importer, or folders and zips of them.")
]
StudyFile = Annotated[
    Path | None, typer.Option("--study", help="The study's TOML file; or set LOWTIDE_STUDY.")
]
Timezone = Annotated[
    str | None, typer.Option(help="An IANA zone, such as Europe/Oslo, in place of the study's.")
]
Participant = Annotated[str | None, typer.Option(help="The person, where a file names none.")]
Devices = Annotated[
    Path | None, typer.Option(help="A CSV of `device_id` and `participant`: whose each device is.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="TITLE=NAME",
        help="Read a column under a name that Lowtide knows, as in Q2=participant. Repeatable.",
    ),
]
FirstCodes = Annotated[
    list[str] | None,
    typer.Option(
        "--first-code",
        metavar="INSTRUMENT=CODE",
        help="The code of an instrument's least answer, as in PHQ-9=1. Repeatable.",
    ),
]
AsOf = Annotated[
    datetime | None,
    typer.Option(
        formats=["%Y-%m-%d"],
        metavar="DATE",
        help="The last day of the job's window. By default yesterday, or a finished study's last "
        "busy day.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
MetricsPort = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=65_535,
        envvar="LOWTIDE_METRICS_PORT",
        help="Answer /metrics, /healthz and /readyz here. 0 picks a free port.",
    ),
]
MetricsHost = Annotated[
    str, typer.Option(envvar="LOWTIDE_METRICS_HOST", help="The IPv4 address for that port.")
]


def day_option(flag: str, help: str) -> Any:
    return typer.Option(flag, formats=["%Y-%m-%d"], help=help)


def configure(
    study_file: Path | None, timezone: str | None = None, *, local: bool = False
) -> tuple[Connections, Study]:
    """Import and call `load_settings`, whose libraries would slow `--help`."""
    from lowtide.config import load_settings

    return load_settings(study_file, timezone, local=local)


def with_names(study: Study, columns: list[str] | None, first_codes: list[str] | None) -> Study:
    """Return the study with `--column` and `--first-code` laid over what its file says."""
    from msgspec.structs import replace

    names = _pairs("--column", columns, r"(?s)(.+)=([^=]*)", "Q2=participant")
    given = _pairs("--first-code", first_codes, r"(.+)= *(\d\d?)", "PHQ-9=1")
    codes = study.labels.first_codes | {name: int(code) for name, code in given.items()}
    labels = replace(study.labels, first_codes=codes)
    labels.__post_init__()  # Only some releases of msgspec check what `replace` makes.
    return replace(study, columns=study.columns | names, labels=labels)


def _pairs(option: str, given: list[str] | None, form: str, example: str) -> dict[str, str]:
    pairs = {}
    for each in given or ():
        if (match := re.fullmatch(form, each)) is None:
            raise ValueError(f"{option} takes a pair such as {example}, not {each!r}.")
        pairs[match[1].strip()] = match[2].strip()
    return pairs


def open_store() -> Store:
    from lowtide.config import Connections

    return Connections().open_store()


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Send to standard error whatever the block prints, from Python, compiled code or a child."""
    import ctypes

    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)  # C's own buffer would otherwise be written at the exit.
        os.dup2(original, 1)
        os.close(original)


def print_json(value: object) -> None:
    """Print a line of JSON. It is ASCII, so that no user's text reaches a terminal as a command."""
    import msgspec

    print(json.dumps(msgspec.to_builtins(value)), flush=True)


def warn(sentence: str) -> None:
    print(printable(sentence), file=sys.stderr)


def become_service() -> None:
    """Log as JSON, and take SIGTERM as a wish to stop rather than a failure."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    from lowtide.monitoring.logs import log_as_json

    log_as_json()
