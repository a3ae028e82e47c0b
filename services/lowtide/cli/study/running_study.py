"""What `send` asks of the running study: people's zones, and what the agents refused.

Kafka alone is enough to send, so nothing here fails for want of Redis or a worker.
"""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from kafka.errors import KafkaError
from msgspec.structs import replace
from redis import RedisError

from lowtide.admin.accounts import COMMAND_LINE
from lowtide.admin.dead_letters import read_letters, resolve
from lowtide.admin.mended import mended_by
from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.decoding import decode
from lowtide.events.inputs import Timezone, milliseconds
from lowtide.events.outputs import DeadLetter, decode_dead_letter
from lowtide.importers import Source
from lowtide.importers.zones import Report
from lowtide.kafka.admin import Cluster
from lowtide.kafka.reader import RecordReader
from lowtide.results.reader import partition_for
from lowtide.status.problems import HEARTBEAT_LIMIT_S
from lowtide.status.progress import (
    ProgressTracker,
    TopicPartition,
    progress_by_partition,
    stoppages,
)
from lowtide.status.refusals import RefusalIndex
from lowtide.store.sensors import SENSOR_STATE

Offsets = Mapping[TopicPartition, int]

_STALL_S = 20
_LONGEST_WAIT_S = 300
_POLL_S = 0.05
# ValueError is for a Redis that holds no study yet, and OSError for a denial or a lost broker.
_OUT_OF_REACH = (RedisError, KafkaError, ValueError, OSError)


class RunningStudy:
    """Make it before sending, since it notes where the dead letters end."""

    def __init__(self, connections: Connections, cluster: Cluster) -> None:
        self._connections, self._cluster = connections, cluster
        self._store = connections.open_store()
        self._has_redis = True
        self._letters_from: Offsets = {}
        with suppress(*_OUT_OF_REACH):  # `refusals` then says so.
            extents = cluster.extents([topics.DEAD_LETTERS])
            self._letters_from = {place: end for place, (_, end) in extents.items()}

    def ends(self) -> Offsets:
        """Return the next offset to be written to each input partition."""
        return ProgressTracker(self._cluster, self._store).ends()

    def zones(self, participant: str) -> list[Report]:
        """Return the person's reports of their zone, with those still in Kafka last."""
        waiting = self._waiting_zones[participant]  # First, or one applied meanwhile is in neither.
        if self._has_redis:
            try:
                states = SENSOR_STATE.load(partition_for(self._store, participant), [participant])
                return [*states[participant].zones, *waiting]
            except _OUT_OF_REACH:
                self._do_without_redis()
        return waiting

    def has_applied(self, ends: Offsets) -> bool:
        """Wait while a worker is running and gets nearer to `ends`. Tell whether it got there."""

        def behind() -> int | None:
            stored = progress_by_partition(self._store)
            left = {
                at: end - (stored[at].offset if at in stored else 0) for at, end in ends.items()
            }
            if stoppages({at: each for at, each in stored.items() if left.get(at, 0) > 0}):
                return None
            return sum(max(count, 0) for count in left.values())

        return self._wait(behind)

    def refusals(self) -> list[DeadLetter] | None:
        """Return the agents' dead letters since this was made, or None if they cannot be had."""
        if not self._letters_from or not self._has_published():
            return None
        try:
            records = self._records(topics.DEAD_LETTERS, self._letters_from)
            letters = (decode_dead_letter(record.value) for record in records)
            return list(
                {each.id: self._brief(each) for each in letters if each.origin.topic}.values()
            )
        except _OUT_OF_REACH:
            return None

    def resolve_mended(self, sources: Sequence[Source]) -> int:
        """Resolve the earlier refusals that the sent files have mended, and return how many."""
        before = {number: end for (_, number), end in self._letters_from.items()}
        if self._has_redis and any(before.values()):
            with suppress(*_OUT_OF_REACH):
                index = RefusalIndex(self._connections).update(self._cluster, self._store)
                mended = mended_by(
                    sources, read_letters(self._connections, index.select(before=before))
                )
                return resolve(self._store, index, mended, COMMAND_LINE, "by sending mended input")
        return 0

    def _brief(self, letter: DeadLetter) -> DeadLetter:
        """Give the topic its short name, and drop the input, which may be a megabyte."""
        topic = self._connections.topics.short(letter.origin.topic or "")
        return replace(letter, origin=replace(letter.origin, topic=topic), original="")

    def _has_published(self) -> bool:
        # A busy study's outboxes may never all be empty at once.
        emptied: set[int] = set()

        def waiting() -> int:
            depths = {p.number: p.outbox_depth() for p in self._store if p.number not in emptied}
            emptied.update(number for number, depth in depths.items() if not depth)
            return sum(depths.values())

        return self._wait(waiting)

    def _wait(self, remaining: Callable[[], int | None]) -> bool:
        began = moved = time.monotonic()
        before = None
        try:
            while self._has_redis and (left := remaining()) is not None:
                if not left:
                    return True
                now = time.monotonic()
                if left != before:
                    before, moved = left, now
                if (
                    now - moved > _STALL_S
                    or now - began > _LONGEST_WAIT_S
                    or not self._is_running()
                ):
                    break
                time.sleep(_POLL_S)
        except _OUT_OF_REACH:
            pass
        return False

    def _is_running(self) -> bool:
        since_beat_ms = self._store.now_ms() - max(self._store.heartbeats().values(), default=0)
        return since_beat_ms < HEARTBEAT_LIMIT_S * 1000

    @cached_property
    def _waiting_zones(self) -> defaultdict[str, list[Report]]:
        applied: Offsets = {}
        try:
            applied = {at: each.offset for at, each in progress_by_partition(self._store).items()}
        except _OUT_OF_REACH:
            self._do_without_redis()
        reports: defaultdict[str, list[Report]] = defaultdict(list)
        try:
            for record in self._records(topics.PARTICIPANTS, applied):
                event, _ = decode(record.value, record.timestamp)
                if isinstance(event, Timezone):
                    reports[event.participant].append((milliseconds(event.time), event.zone))
        except PermissionError:
            _warn("Kafka's ACLs hide the zones that no worker has applied yet")
        return reports

    def _do_without_redis(self) -> None:
        self._has_redis = False
        _warn("the zones that the study keeps in Redis cannot be read")

    def _records(self, topic: str, offsets: Offsets) -> Iterator[Any]:
        extents = self._cluster.extents([topic])
        starts = {
            at: offset if first <= (offset := offsets.get(at, 0)) <= end else first
            for at, (first, end) in extents.items()
        }
        if any(starts[at] < end for at, (_, end) in extents.items()):
            with RecordReader(self._connections, [topic]) as reader:
                reader.seek({number: start for (_, number), start in starts.items()})
                yield from reader.read(follow=False)


def _warn(cause: str) -> None:
    print(f"Warning: {cause}, so local times follow only the other zones.", file=sys.stderr)
