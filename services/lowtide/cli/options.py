"""What several commands share: options, the settings that they lead to, and ways to print."""

from __future__ import annotations

import json
import signal
import sys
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
AsOf = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The last day of the job's window."),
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


def open_store() -> Store:
    from lowtide.config import Connections

    return Connections().open_store()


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
