"""`lowtide status`."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from lowtide.wording import SILENT_HOURS, counted, printable

from .options import Json, print_json

if TYPE_CHECKING:
    from lowtide.config import Connections
    from lowtide.status.summary import Status

_COLUMNS = ("waiting", "applied", "refused", "forwarded", "dropped", "lost")
_GROUPS_LISTED = 20


def status(
    silent_hours: Annotated[
        int, typer.Option(min=1, max=1_000_000, help="List sensors with no data for this long.")
    ] = SILENT_HOURS,
    as_json: Json = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 for a warning too.")] = False,
) -> None:
    """Show what has been applied and what is waiting. Exits 1 if there is a problem."""
    from lowtide.config import Connections, load_study
    from lowtide.kafka.admin import Cluster
    from lowtide.status.refusals import RefusalIndex
    from lowtide.status.summary import read_status

    connections = Connections()
    study, silent_after = load_study(connections.study), timedelta(hours=silent_hours)
    with Cluster(connections) as cluster:
        found = read_status(
            cluster, connections.open_store(), silent_after, study, RefusalIndex(connections)
        )
    if as_json:
        print_json(found)
    else:
        print(describe_status(found, connections))
    if found.problems or (strict and found.warnings):
        raise typer.Exit(1)


def describe_status(status: Status, connections: Connections) -> str:
    quiet = set(status.quiet)
    lines = [
        f"Study {connections.prefix!r} on {connections.kafka}: "
        f"{counted(status.participants, 'participant')}, {counted(status.alerts, 'alert')}, "
        f"{counted(status.dead_letters, 'dead letter')}.",
        "",
        f"{'Messages':<14}" + "".join(f"{column:>12}" for column in _COLUMNS),
        *(
            f"{topic:<14}" + "".join(f"{getattr(counts, column):>12,}" for column in _COLUMNS)
            for topic, counts in status.topics.items()
        ),
        "",
        f"Outbox entries not yet published: {status.outbox:,}",
        f"The behaviour job last ran: {_when(status.job_ran_at)}",
        f"The last backup: {_when(status.backed_up_at)}",
        f"The last purge: {_when(status.purged_at)}",
        "Processes: "
        + ", ".join(f"{name} {each.state}" for name, each in status.processes.items()),
        *([] if status.notifier == "off" else [f"The notifier is {status.notifier}."]),
        *_describe_polling(status),
        *(
            f"Uploaded but not used or stored: {counted(rows, 'row')} of {table}"
            for table, rows in status.unused_rows.items()
        ),
        *([f"Gone quiet: {printable(', '.join(status.quiet))}"] if status.quiet else []),
        *(
            f"Silent since {each.last_sample:%Y-%m-%d %H:%M} UTC: "
            + (f"{each.sensor} data from " if each.sensor else "")
            + f"the {each.device} of {printable(each.participant)}"
            for each in status.silent
        ),
        *(
            f"No data ever from {printable(each.participant)}: {', '.join(each.sources)}"
            + ("" if each.participant in quiet else " (other data is coming)")
            for each in status.missing
        ),
        *(
            f"Overdue by {counted(each.days_overdue, 'day')}: the {printable(each.instrument)} of "
            f"{printable(each.participant)} (last answer: {each.last_answer or 'none'})"
            for each in status.overdue
        ),
        *(
            f"Refused ({each.refused_by} {printable(each.source)}): {each.count:,} "
            f"{printable(each.code)}, last at {_when(each.last)}"
            for each in status.refusals.groups[:_GROUPS_LISTED]
        ),
        *(f"WARNING: {printable(warning)}" for warning in status.warnings),
        *(f"PROBLEM: {printable(problem)}" for problem in status.problems),
    ]
    return "\n".join(lines)


def _describe_polling(status: Status) -> Iterator[str]:
    if status.poller != "off":
        yield f"The poller is {status.poller}."
    for name, each in status.polled.items():
        yield (
            f"Links to {name}: {each.working:,} working, {each.failing:,} failing, "
            f"{each.idle:,} idle. Last success: {_when(each.succeeded_at)}"
        )
    for service in status.failing_services:
        yield printable(f"Failing: {service.service}. {service.problem}")
    for link in status.failing_links:
        yield printable(
            f"Failing: the {link.service} link of {link.participant} "
            f"(last success: {_when(link.succeeded_at)}). {link.problem}"
        )
    for declined in status.declined_links:
        yield printable(
            f"Declined: {declined.participant} did not agree to a {declined.service} link, "
            f"on {_when(declined.time)}."
        )


def _when(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC" if time else "never"
