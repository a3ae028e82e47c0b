"""The state of a running study, at a glance."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct

from lowtide.events import topics
from lowtide.events.inputs import moment
from lowtide.store import Store
from lowtide.store.gateway import unused_rows
from lowtide.store.partition import Progress

from .admin import Cluster
from .progress import progress_by_place


class TopicStatus(Struct):
    """Counts of one input topic's messages."""

    waiting: int = 0
    applied: int = 0
    refused: int = 0
    forwarded: int = 0
    dropped: int = 0


class Status(Struct, kw_only=True):
    participants: int
    alerts: int
    dead_letters: int
    outbox: int
    job_ran_at: datetime | None
    topics: dict[str, TopicStatus]
    unused_rows: dict[str, int]
    """Rows that phones uploaded to tables that Lowtide does not read, by table."""
    problems: list[str]


def read_status(cluster: Cluster, store: Store) -> Status:
    applied = progress_by_place(store)
    counts = {topic: TopicStatus() for topic in topics.INPUTS}
    problems = []
    for (topic, number), (start, end) in cluster.extents(topics.INPUTS).items():
        progress = applied.get((topic, number), Progress(log="", offset=start))
        total = counts[topic]
        total.waiting += max(end - progress.offset, 0)
        total.applied += progress.applied
        total.refused += progress.refused
        total.forwarded += progress.forwarded
        total.dropped += progress.dropped
        if progress.problem:
            problems.append(f"Work has stopped on {topic}[{number}]. {progress.problem}")
    ran_at = store.job_ran_at()
    return Status(
        participants=sum(partition.headcount() for partition in store),
        alerts=sum(partition.alert_count() for partition in store),
        dead_letters=sum(
            end - start for start, end in cluster.extents([topics.DEAD_LETTERS]).values()
        ),
        outbox=sum(partition.outbox_depth() for partition in store),
        job_ran_at=moment(ran_at) if ran_at else None,
        topics=counts,
        unused_rows=unused_rows(store),
        problems=problems,
    )
