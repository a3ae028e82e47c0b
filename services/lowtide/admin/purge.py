"""Erases old records from Kafka's files, and deleted values from Redis's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

from kafka.errors import KafkaError
from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.events import topics
from lowtide.events.inputs import DAY_MS
from lowtide.kafka.admin import COMPACTION_LAG_MS, SEGMENT_MS, Cluster, Offsets
from lowtide.kafka.reader import RecordReader
from lowtide.kafka.segments import roll
from lowtide.status.progress import ProgressTracker, progress_by_partition, wait_until_published
from lowtide.status.refusals import RefusalIndex
from lowtide.store import Store, lifecycle
from lowtide.store.connection import explain, rewrite_files
from lowtide.store.erasures import erasure_days, mark_purged
from lowtide.store.partition import Partition
from lowtide.wording import counted

_KEYS_AT_ONCE = 1_000  # For each partition. Their values wait in Redis until Kafka has them.
_PATIENCE_S = 120
_Ranges = Mapping[tuple[str, int], range]


def purge(
    connections: Connections,
    store: Store,
    study: Study,
    archived: Offsets | Callable[[], Offsets],
    now: int,
    *,
    at_once: bool = False,
    beat: Callable[[], None] = lambda: None,
) -> int:
    """Delete what is due from Kafka, rewrite Redis's files, and return how many records went.

    What Kafka got at a time is due on `study.purge_day` of that time, and `at_once` makes all of it
    due. The compacted topics are purged only at once or when an erasure is due, and keep every
    current value. The count includes their records that compaction had already removed.

    No input is deleted before the workers have applied it, or from `archived` on, where a missing
    key means 0. Input that arrives while a study is being archived shares a file with the older
    input. So to purge a running study at once, give a function that archives all that has come
    and returns those offsets. It is called once Kafka has closed its files.

    It calls `beat` while it waits, and is safe to kill and to repeat. After doing all that it can,
    it raises OSError if anything that is due remains.
    """
    run = _Purge(connections, store, beat)
    since = None if at_once else now // DAY_MS - study.purge_after_days + 1
    with run.noting(), Cluster(connections) as cluster:
        # More may be erased on a day that is not over, so such a day stays noted.
        before = store.now_ms() // DAY_MS if since is None else since
        erasures = {each: [day for day in erasure_days(each) if day < before] for each in store}
        compacted = topics.COMPACTED if at_once or any(erasures.values()) else ()
        if cluster.is_mock or run.delete(cluster, compacted, since, now, archived):
            for partition, days in erasures.items():
                mark_purged(partition, days)
    with run.noting():
        rewrite_files(store.redis, beat)
    if run.problems:
        raise OSError(" ".join(["The purge is incomplete.", *dict.fromkeys(run.problems)]))
    return run.deleted


def unread(connections: Connections, store: Store) -> list[str]:
    """Say what a purge at once would delete that a group has not read, or nobody has resolved."""
    with Cluster(connections) as cluster:
        if cluster.is_mock:
            return []
        try:
            sentences = list(_unread_by_groups(connections, cluster))
        except PermissionError as error:
            sentences = [f"A subscriber may have unread alerts. {error}"]
        if letters := RefusalIndex(connections).update(cluster, store).counts.total:
            sentences.append(f"The study has {counted(letters, 'unresolved dead letter')}.")
    return sentences


def _unread_by_groups(connections: Connections, cluster: Cluster) -> Iterator[str]:
    for group, committed in sorted(cluster.group_offsets().items()):
        # A group commits nothing on a topic of alerts before the first of that kind.
        for wanted, noun in ((topics.ALERTS, "alert"), ([topics.REVIEWS], "review")):
            if not any(topic in wanted for topic, _ in committed):
                continue
            ranges = {
                place: range(max(start, committed.get(place, 0)), end)
                for place, (start, end) in cluster.extents(wanted).items()
            }
            with RecordReader(connections, wanted) as reader:
                counts = Counter(t for (t, _), held in reader.held(ranges).items() for _ in held)
            for topic, count in sorted(counts.items()):
                name = connections.topics.full(topic)
                yield f"The group {group} has not read {counted(count, noun)} in {name}."


class _Purge:
    """One purge. A step that fails adds to `problems`, and those that do not need it go on."""

    def __init__(self, connections: Connections, store: Store, beat: Callable[[], None]) -> None:
        self._connections, self._store, self._beat = connections, store, beat
        self.problems: list[str] = []
        self.deleted = 0

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Add to `problems` a failure of the block, in place of raising it."""
        try:
            yield
        except OSError as error:
            self.problems.append(str(error))
        except KafkaError as error:
            self.problems.append(f"Kafka failed ({error!r}).")
        except RedisError as error:
            self.problems.append(explain(error))

    def delete(
        self,
        cluster: Cluster,
        compacted: Collection[str],
        since: int | None,
        now: int,
        archived: Offsets | Callable[[], Offsets],
    ) -> bool:
        """Delete all that Kafka got before the day `since`, or so far for None.

        Of the compacted topics it takes only those given, and returns whether they are done.
        """
        with self.noting():
            cluster.correct_configs()
        wanted = [topic for topic in topics.ALL if topic not in topics.COMPACTED]
        if compacted:
            with self.noting():
                self._wait_until_published()  # An erasure's tombstones hold ids too.
                wanted += compacted
        due = self._due(cluster, wanted, since, now)
        is_done = not self.problems
        self._delete(cluster, _of(due, set(wanted) - {*topics.INPUTS, *compacted}))
        with self.noting():
            kept = archived() if callable(archived) else archived
            self._delete(cluster, self._safe(cluster, _of(due, topics.INPUTS), kept))
        if old_values := _of(due, compacted):
            self._republish()
            self._delete(cluster, old_values)
        return is_done

    def _due(self, cluster: Cluster, wanted: list[str], since: int | None, now: int) -> _Ranges:
        """Return the offsets that must go for their files to go, and close those files."""
        extents = cluster.extents(wanted)
        cuts = {at: end for at, (_, end) in extents.items()}
        if since is not None:
            # A file goes only with its last record, and compaction may have joined older files.
            joined = max(since * DAY_MS, now - COMPACTION_LAG_MS)
            times = {at: joined if at[0] in topics.COMPACTED else since * DAY_MS for at in cuts}
            cuts |= cluster.offsets_at({at: time + SEGMENT_MS for at, time in times.items()})
        to_the_end = {at: end for at, (start, end) in extents.items() if start < cuts[at] == end}
        # If the roll fails, one record stays, so that the next purge tries again.
        cuts |= {at: end - 1 for at, end in to_the_end.items()}
        with self.noting():
            rolled = roll(self._connections, cluster, to_the_end, self._beat)
            cuts |= rolled if since is None else to_the_end
        return {at: range(start, cuts[at]) for at, (start, _) in extents.items()}

    def _safe(self, cluster: Cluster, due: _Ranges, archived: Offsets) -> _Ranges:
        """Return the input that is due, less what is not archived or applied, a problem."""
        cuts = {at: min(offsets.stop, archived.get(at, 0)) for at, offsets in due.items()}
        with self.noting():
            tracker = ProgressTracker(cluster, self._store, self._beat, _PATIENCE_S)
            tracker.wait_for({at: cut for at, cut in cuts.items() if cut > due[at].start})
        applied = {at: each.offset for at, each in progress_by_partition(self._store).items()}
        cuts = {at: max(min(cut, applied.get(at, 0)), due[at].start) for at, cut in cuts.items()}
        if left := self._count({at: range(cut, due[at].stop) for at, cut in cuts.items()}):
            names = ", ".join(sorted(map(self._connections.topics.full, left)))
            self.problems.append(
                f"Kafka keeps {counted(left.total(), 'record')} of {names} that the archive or "
                "the workers have not reached."
            )
        return {at: range(due[at].start, cut) for at, cut in cuts.items()}

    def _delete(self, cluster: Cluster, ranges: _Ranges) -> None:
        records = self._count(ranges).total()
        cluster.delete_before({at: offsets.stop for at, offsets in ranges.items() if offsets})
        self.deleted += records

    def _count(self, ranges: _Ranges) -> Counter[str]:
        """Count by topic from each range's first record, past the markers of earlier rolls."""
        self._beat()
        counts: Counter[str] = Counter()
        with RecordReader(self._connections, topics.ALL) as reader:
            for at, first in reader.held(ranges, most=1).items():
                counts[at[0]] += sum(ranges[at].stop - offset for offset in first)
        return +counts

    def _republish(self) -> None:
        """Return once Kafka has a new record for every live key of the compacted topics."""
        keys = {partition: _live_keys(partition) for partition in self._store}
        while some := {p: found for p in keys if (found := list(islice(keys[p], _KEYS_AT_ONCE)))}:
            for partition, found in some.items():
                partition.request_republish(found)
            self._wait_until_published()

    def _wait_until_published(self) -> None:
        wait_until_published(self._store, self._beat, _PATIENCE_S)


def _live_keys(partition: Partition) -> Iterator[tuple[str, str]]:
    for participant in partition.roster():
        yield from lifecycle.published(partition, participant)


def _of(ranges: _Ranges, wanted: Collection[str]) -> _Ranges:
    return {at: offsets for at, offsets in ranges.items() if offsets and at[0] in wanted}
