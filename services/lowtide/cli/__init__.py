"""The `lowtide` command. Commands import what they need when they run, so `--help` is instant."""

from __future__ import annotations

import gc
import signal
import sys
from typing import Annotated

import typer

from lowtide.wording import printable

from . import behavior, dead_letters, encoder, local, results, sending, status, text
from .deployment import console, recovery, services

app = typer.Typer(
    help="Live behaviour features and self-explaining alerts for mental-health sensing studies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Rich's tracebacks could show posts and coordinates.
)

for _panel, _commands in {
    "Run on this machine": (local.demo, local.replay, local.up, encoder.encoder),
    "Everyday use": (
        sending.send,
        results.alerts,
        results.export,
        results.report,
        results.audit,
        status.status,
        sending.withdraw,
        results.features,
    ),
    "Run a deployment": (*services.COMMANDS, console.serve, console.contracts),
    "Recovery": recovery.COMMANDS,
}.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
app.add_typer(dead_letters.app, name="dead-letters", rich_help_panel="Everyday use")
app.add_typer(services.notify_app, name="notify", rich_help_panel="Run a deployment")
app.add_typer(services.connect_app, name="connect", rich_help_panel="Run a deployment")
app.add_typer(console.users, name="users", rich_help_panel="Run a deployment")
app.add_typer(text.app, name="text", rich_help_panel="Models")
app.add_typer(behavior.app, name="behavior", rich_help_panel="Models")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"lowtide {version('lowtide')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run a command. What a user can mend is one sentence and exit code 2, never a traceback."""
    # Unwinding, unlike the default, stops the children and removes the stack's files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports, files and long pages make many objects and few cycles. By default the collector
    # would keep walking them, and once more on the way out.
    gc.set_threshold(50_000)
    try:
        app(prog_name="lowtide")
    except Exception as error:
        print(f"lowtide: {printable(_explained(error), keep_lines=True)}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()


def _explained(error: Exception) -> str:
    from kafka.errors import KafkaError
    from pydantic import ValidationError
    from redis import RedisError

    from lowtide.config.disks import full_disk
    from lowtide.invalid import pydantic_fault
    from lowtide.kafka.connect import denial
    from lowtide.store.connection import explain

    if isinstance(error, ConnectionError | KafkaError | RedisError) and (full := full_disk()):
        return full
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"LOWTIDE_{str(first['loc'][0]).upper()} {pydantic_fault([first])}."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | OSError):
        return str(error)
    if isinstance(error, RedisError):
        return explain(error)
    if isinstance(error, KafkaError):
        return denial(error, "run this command") or f"Kafka: {error}"
    raise error
