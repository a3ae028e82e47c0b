"""A study's status as plain text."""

from __future__ import annotations

from lowtide.client.status import Status
from lowtide.config import Connections
from lowtide.wording import counted, printable

_COLUMNS = ("waiting", "applied", "refused", "forwarded", "dropped", "lost")


def describe_status(status: Status, connections: Connections) -> str:
    ran = f"{status.job_ran_at:%Y-%m-%d %H:%M} UTC" if status.job_ran_at else "never"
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
        f"The behaviour job last ran: {ran}",
        *(
            f"Uploaded but not used or stored: {counted(rows, 'row')} of {table}"
            for table, rows in status.unused_rows.items()
        ),
        *(
            f"Silent since {each.last_sample:%Y-%m-%d %H:%M} UTC: "
            f"the {each.device} of {printable(each.participant)}"
            for each in status.silent
        ),
        *(f"PROBLEM: {problem}" for problem in status.problems),
    ]
    return "\n".join(lines)
