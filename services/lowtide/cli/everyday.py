"""The commands that study staff use on a running stack."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .options import Devices, Files, Json, Participant, StudyFile, configure
from .terminal import printable

if TYPE_CHECKING:
    from lowtide.config import Connections


def send(
    files: Files,
    timezone: Annotated[
        str | None, typer.Option(help="The zone of times with no offset, if not the study's.")
    ] = None,
    participant: Participant = None,
    devices: Devices = None,
    study_file: StudyFile = None,
) -> None:
    """Send files to the running study. Sending one twice is harmless."""
    from .input_files import open_files

    connections, study = configure(study_file, timezone)
    sources = open_files(files, study.timezone, participant, devices)

    from lowtide.client.admin import Cluster
    from lowtide.client.progress import Tracker

    from .sending import open_writer, send_sources

    with (
        Cluster(connections) as cluster,
        open_writer(connections, cluster, Tracker(cluster, connections.open_store())) as writer,
    ):
        send_sources(writer, sources)


def alerts(
    follow: Annotated[bool, typer.Option("--follow", help="Wait for more.")] = False,
    as_json: Json = False,
) -> None:
    """Print the alerts on the alert topics, with their evidence."""
    import json

    import msgspec

    from lowtide.client import Subscriber
    from lowtide.client.results import has_withdrawn
    from lowtide.config import Connections

    from .alert_view import NOTICE, describe_alert

    store = Connections().open_store()
    with Subscriber(follow=follow) as subscriber:
        if not as_json:
            print(f"{NOTICE}\n", flush=True)
        shown = 0
        for alert in subscriber if follow else sorted(subscriber, key=lambda alert: alert.time):
            if not has_withdrawn(store, alert.participant):
                # ASCII only, so that no character of a post reaches the terminal as a command.
                text = json.dumps(msgspec.to_builtins(alert)) if as_json else describe_alert(alert)
                print(text, flush=True)
                shown += 1
    if not shown and not as_json:
        print("There are no alerts.")


def export(
    out: Annotated[Path, typer.Option(help="The folder for the files.")] = Path("lowtide-export"),
    file_format: Annotated[
        Literal["csv", "parquet"], typer.Option("--format", help="The features' file type.")
    ] = "csv",
    layout: Annotated[
        Literal["long", "rapids"], typer.Option(help="Lowtide's columns and names, or RAPIDS'.")
    ] = "long",
    participant: Annotated[
        str | None, typer.Option(help="Write all that is held on this one person.")
    ] = None,
    study_file: StudyFile = None,
) -> None:
    """Write the study's current features, scores and alerts."""
    from lowtide.client.results import Results
    from lowtide.features.catalog import Catalog

    from .result_files import write_lines, write_tables

    connections, study = configure(study_file)
    results = Results(connections.open_store(), None if participant is None else [participant])
    out.mkdir(parents=True, exist_ok=True)
    write_tables(results, Catalog(study.features), out, file_format, layout)
    write_lines(out / "alerts.jsonl", results.alerts())
    others = "text_scores.csv, behavior_scores.csv and alerts.jsonl"
    print(f"Wrote features.{file_format}, {others} to {out}.")
    if participant is not None:
        _write_holdings(connections, participant, out)


def _write_holdings(connections: Connections, participant: str, out: Path) -> None:
    from lowtide.events.decoding import encode
    from lowtide.upkeep.dead_letters import read_dead_letters
    from lowtide.upkeep.holdings import sent_messages, stored_details

    from .result_files import write_lines

    store = connections.open_store()
    write_lines(out / "stored.json", [encode(stored_details(store, participant))])
    write_lines(out / "messages.jsonl", sent_messages(connections, store, participant))
    letters = read_dead_letters(connections, participant=participant)
    write_lines(out / "dead_letters.jsonl", map(encode, letters))
    print("Also stored.json, messages.jsonl and dead_letters.jsonl: all else that is held on them.")


def status(
    silent_hours: Annotated[
        int, typer.Option(min=1, max=1_000_000, help="List devices with no sample for this long.")
    ] = 48,
    as_json: Json = False,
) -> None:
    """Show what has been applied and what is waiting. Exits 1 if work has stopped."""
    import json
    from datetime import timedelta

    import msgspec

    from lowtide.client.admin import Cluster
    from lowtide.client.status import read_status
    from lowtide.config import Connections

    from .status_view import describe_status

    connections = Connections()
    with Cluster(connections) as cluster:
        found = read_status(cluster, connections.open_store(), timedelta(hours=silent_hours))
    # ASCII only, so that no character of an id reaches the terminal as a command.
    print(
        json.dumps(msgspec.to_builtins(found)) if as_json else describe_status(found, connections)
    )
    if found.problems:
        raise typer.Exit(1)


def withdraw(
    participant: Annotated[str, typer.Argument(help="The participant's id.")],
) -> None:
    """Erase a participant, and drop whatever else arrives from them. It cannot be undone."""
    from lowtide.client import Producer, Withdrawal
    from lowtide.client.results import has_withdrawn, is_enrolled
    from lowtide.config import Connections

    store = Connections().open_store()
    was_known = is_enrolled(store, participant) or has_withdrawn(store, participant)
    with Producer() as producer:
        producer.send(Withdrawal(participant, time.time_ns() // 1_000_000))
    name = printable(participant)
    if not was_known:
        print(f"The study held nothing on {name}. Check the spelling: ids are case-sensitive.")
    deadline = time.monotonic() + 30
    while not has_withdrawn(store, participant):
        if time.monotonic() > deadline:
            raise TimeoutError("Kafka has the withdrawal, but no worker has applied it yet.")
        time.sleep(0.1)
    print(f"{name} is withdrawn.")


COMMANDS = (send, alerts, export, status, withdraw)
