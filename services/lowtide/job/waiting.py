"""Keeps the job from scoring people on data that the workers have not applied yet."""

from __future__ import annotations

from collections.abc import Callable, Collection

from kafka.errors import KafkaError

from lowtide.config import Connections, Study
from lowtide.events import topics
from lowtide.kafka.admin import Cluster
from lowtide.kafka.connect import missing_topic
from lowtide.status.problems import partition_problem, positions
from lowtide.status.progress import (
    await_records,
    progress_by_partition,
    stoppages,
    wait_until_each_is_empty,
    wait_until_published,
    wait_until_zero,
)
from lowtide.store import Store
from lowtide.store.features import OUTDATED
from lowtide.wording import counted

PATIENCE_S = 30
CANNOT_TELL = (
    "The job cannot tell whether the workers are behind, and scores what they have applied. "
    "To tell, it needs to reach Kafka and to have Describe on the study's topics."
)


def check_scorable(store: Store, study: Study) -> None:
    """Raise ValueError if Redis shows a rebuild, or stopped work on a topic that the job reads."""
    stored = progress_by_partition(store)
    if any(each.is_rereading for (topic, _), each in stored.items() if topic != topics.POSTS):
        # Half-built features would close episodes, and so alert the same people again.
        raise ValueError("A rebuild is under way, and the job waits for it.")
    _refuse(stoppages(stored, _topics_read(study)))


def wait_for_workers(
    connections: Connections, store: Store, study: Study, beat: Callable[[], None]
) -> bool:
    """Block until the workers have applied what Kafka now holds of the topics that the job reads.

    It returns False if Kafka cannot be asked, and calls `beat` while it waits. It raises
    TimeoutError after `PATIENCE_S` without progress, and ValueError if work has stopped, a
    rebuild is under way or a kind of alert has no topic yet.
    """
    check_scorable(store, study)
    wanted, forwarded = _topics_read(study), _forwarded(store)

    def check() -> None:
        check_scorable(store, study)
        beat()

    is_known = _catch_up(connections, store, wanted, check)
    if is_known and _forwarded(store) != forwarded:
        # A forwarded record lands beyond the ends that were waited for.
        wait_until_published(store, check, PATIENCE_S)
        is_known = _catch_up(connections, store, wanted, check)
    wait_until_each_is_empty(store, OUTDATED.count, check, PATIENCE_S)
    return is_known


def _catch_up(
    connections: Connections, store: Store, wanted: Collection[str], check: Callable[[], None]
) -> bool:
    try:
        with Cluster(connections) as cluster:
            if not (absent := cluster.new_alert_topics()):
                repartitioned, found = partition_problem(cluster, store), positions(cluster, store)
                logs, extents = cluster.log_ids(), cluster.extents(wanted)
    except (OSError, ValueError, KafkaError):
        return False
    # An alert that Kafka cannot take would hold up every message behind it in the outbox.
    _refuse([str(missing_topic(name)) for name in absent])
    _refuse([repartitioned] if repartitioned else [])
    _refuse(stoppages({place: each.progress for place, each in found.items()}, wanted))

    def waiting() -> int:
        stored = progress_by_partition(store).items()
        offsets = {place: each.offset for place, each in stored if each.log == logs[place[0]]}
        left = {at: end - max(offsets.get(at, 0), start) for at, (start, end) in extents.items()}
        return await_records(store, left)

    try:
        wait_until_zero(waiting, check, PATIENCE_S)
    except TimeoutError as error:
        behind = counted(waiting(), "record")
        raise TimeoutError(f"Nobody was scored: the workers are {behind} behind. {error}") from None
    return True


def _topics_read(study: Study) -> list[str]:
    reads_posts = any(each.enabled and each.policy == "cohort" for each in study.text.values())
    return [topic for topic in topics.INPUTS if reads_posts or topic != topics.POSTS]


def _forwarded(store: Store) -> int:
    return sum(each.forwarded for each in progress_by_partition(store).values())


def _refuse(problems: list[str]) -> None:
    if problems:
        raise ValueError(f"Nobody was scored. {problems[0]}")
