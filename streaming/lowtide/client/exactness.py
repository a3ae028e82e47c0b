"""Finds where results could no longer be exact, whether or not a worker is running."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from lowtide.events import topics
from lowtide.store import Store
from lowtide.store.progress import Progress, loss_between

from .admin import Cluster
from .progress import Place, progress_by_place


class Position(NamedTuple):
    progress: Progress
    """As stored, but with the problem that a worker would find now."""
    waiting: int


def partition_problem(cluster: Cluster, store: Store) -> str | None:
    """Say so if the input topics no longer have the partitions that the state was built on."""
    try:
        if (count := cluster.input_partitions()) == store.partitions:
            return None
        found = f"The topics have {count} partitions."
    except ValueError as error:
        found = str(error)
    return (
        f"The partition count has changed. {found} The state in Redis was built on "
        f"{store.partitions}, so people would be split between workers. See docs/recovery.md."
    )


def positions(cluster: Cluster, store: Store) -> dict[Place, Position]:
    """Compare each input partition's progress with what Kafka still holds."""
    # In this order, neither a busy worker nor a busy sender can look like a loss.
    ids, before = cluster.log_ids(), cluster.extents(topics.INPUTS)
    stored = progress_by_place(store)
    after = cluster.extents(topics.INPUTS)
    found = {}
    for place, (start, _) in before.items():
        log, end = ids[place[0]], after[place][1]
        progress = stored.get(place, Progress(log=log, offset=0))
        offset = progress.offset if progress.log == log else 0
        if progress.loss_accepted:
            progress = replace(progress, problem=None)
        elif problem := loss_between(offset, start, end):
            progress = replace(progress, problem=problem)
        found[place] = Position(progress, max(end - max(offset, start), 0))
    return found


def accept_losses(cluster: Cluster, store: Store) -> dict[Place, str]:
    """Let work go on past every loss, also one that no worker has seen yet, and return them."""
    if problem := partition_problem(cluster, store):
        raise ValueError(problem)
    for (topic, number), (progress, _) in positions(cluster, store).items():
        if progress.problem:
            lease = store.partition(number).claim()
            stopped = replace(lease.progress.get(topic, progress), problem=progress.problem)
            lease.finish(lease.begin(), {topic: stopped})
    return {
        (topic, partition.number): problem
        for partition in store
        for topic, problem in partition.accept_loss().items()
    }
