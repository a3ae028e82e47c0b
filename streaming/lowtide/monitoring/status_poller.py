"""Watches a study from outside, so that trouble shows even when no worker is running."""

from __future__ import annotations

import logging
import math
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from enum import StrEnum
from time import monotonic
from typing import Self

from redis import ResponseError

from lowtide.config import Connections, Study
from lowtide.config.disks import full_disk
from lowtide.events import topics
from lowtide.kafka.admin import Cluster
from lowtide.status.refusals import RefusalIndex
from lowtide.status.summary import Status, TopicStatus, limited_status, read_status
from lowtide.store import Store
from lowtide.store.study.refusals import count_rejections

from .health import FRESH_S, Health
from .kafka_watch import KafkaWatch
from .logs import describe

logger = logging.getLogger(__name__)

_EVERY_S, _REST_S, _COUNTING_S = 10, 0.2, 2
_REDIS_TIMEOUT_S = 5


class StreamTrouble(StrEnum):
    UNREACHABLE = "Kafka or Redis is out of reach."
    STOPPED = "Work has stopped on some of the input."
    NO_WORKER = "A worker is stopped, frozen or failing."
    STALLED = "Input is waiting, and none of it is being applied."


class StatusPoller:
    """Reads the status on a thread, inside a `with` block, so that no request waits for Kafka."""

    def __init__(self, connections: Connections, served: Study | None = None) -> None:
        """With `served`, each poll also stores the heartbeat of `serve`, and counts refusals.

        It then also watches whether Kafka answers.
        """
        self.kafka = KafkaWatch(connections)
        self.health, self.refusals = Health(), RefusalIndex(connections)
        self._served = served
        self._rejections: Counter[int] = Counter()
        self._asked, self._polls = threading.Event(), threading.Condition()
        self._began_at = -math.inf  # Of the last poll that has ended.
        self._connections = connections
        self._status: Status | None = None
        self._logged: Sequence[str] = ()
        self._stop = threading.Event()
        self._polled_at = monotonic()
        self._moving_at = dict.fromkeys(topics.INPUTS, self._polled_at)

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        if self._served:
            events = self._stop, self._asked.set
            threading.Thread(target=self.kafka.run, args=events, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._asked.set()

    def poll_now(self, patience_s: float) -> None:
        """Ask for a new poll, which concurrent callers share, and wait a while for its end."""
        asked_at = monotonic()
        self._asked.set()
        with self._polls:
            self._polls.wait_for(lambda: self._began_at >= asked_at, patience_s)

    def age_s(self) -> float:
        """Return how long ago the last poll began."""
        return monotonic() - self._began_at

    def note_rejection(self, status: int) -> None:
        """Count a request that the gateway has turned away. The next poll stores the count."""
        with self._polls:
            self._rejections[status] += 1

    def latest(self) -> Status | None:
        """Return the study's status, unless the last poll failed or is too old."""
        return None if self.health.ready().problems else self._status

    def latest_in(self, store: Store) -> Status | None:
        """Do the same for a page, whose store may be limited to some groups."""
        if (status := self.latest()) is None or store is store.whole:
            return status
        return limited_status(status, store, self.refusals)

    def is_stalled(self) -> bool:
        """Tell whether Kafka is down, work has stopped, or input has waited for a minute."""
        if self.kafka.is_down():
            return True
        status = self._status
        has_stopped = bool(status and any(counts.stopped for counts in status.topics.values()))
        return has_stopped or monotonic() - min(self._moving_at.values()) > FRESH_S

    def stream_trouble(self) -> StreamTrouble | None:
        """Say why events may not be turning into alerts, if they may not."""
        if (status := self.latest()) is None:
            return StreamTrouble.UNREACHABLE if self._logged or self.is_stalled() else None
        if any(counts.stopped for counts in status.topics.values()):
            return StreamTrouble.STOPPED
        if status.lacks_worker:
            return StreamTrouble.NO_WORKER
        return StreamTrouble.STALLED if self.is_stalled() else None

    def is_flowing(self) -> bool:
        """Tell whether the last poll found no trouble, and no input that had begun to stall."""
        is_stalling = any(self.stall_seconds().values())
        return bool(self.latest()) and not is_stalling and not self.stream_trouble()

    def has_problems(self) -> bool:
        """Tell whether the last status listed a problem of any kind."""
        return bool(self._status and self._status.problems)

    def stall_seconds(self) -> dict[str, float]:
        """Return how long each topic's input had waited with none applied, at the last poll."""
        return {topic: max(self._polled_at - at, 0) for topic, at in self._moving_at.items()}

    def _watch(self) -> None:
        while not self._stop.is_set():
            self._asked.clear()
            began_at, problems = monotonic(), self._poll()
            with self._polls:
                self._began_at = began_at
                self._polls.notify_all()
            for problem in problems:
                if problem not in self._logged:
                    logger.error(problem)
            self._logged = problems
            self._stop.wait(_REST_S)
            if not self._stop.is_set():
                self._asked.wait(_EVERY_S - _REST_S)

    def _read(self, cluster: Cluster, store: Store) -> Status:
        if self._served is None:
            return read_status(cluster, store)
        with suppress(ResponseError):  # The status says why Redis refuses writes.
            if store.exists():
                store.beat_as("serve")
            with self._polls:
                rejections = self._rejections.copy()
            if rejections:
                count_rejections(store, rejections)
                with self._polls:
                    self._rejections -= rejections
        return read_status(cluster, store, None, self._served, self.refusals, _COUNTING_S)

    def _poll(self) -> Sequence[str]:
        try:
            # Anew, since a rebuild may change the partitions.
            store = self._connections.open_store(_REDIS_TIMEOUT_S)
            with closing(store.redis), Cluster(self._connections) as cluster:
                if max(self.stall_seconds().values()) > FRESH_S / 3:
                    with suppress(ResponseError):  # Samples that only gather are not stalled.
                        store.await_samples()
                earlier, self._status = self._status, self._read(cluster, store)
        except Exception as error:
            # Only the log is told the servers' addresses.
            why = "Their disk is full." if full_disk() else "The log says why."
            self.health.fail(f"The study cannot be read from Kafka and Redis. {why}")
            return [f"The study cannot be read. {describe(error)}"]
        self._polled_at = now = monotonic()
        self._moving_at = {
            topic: now
            if not earlier or _is_moving(earlier.topics[topic], counts)
            else self._moving_at[topic]
            for topic, counts in self._status.topics.items()
        }
        self.health.beat(self._status.problems)
        return self._status.problems


def _is_moving(earlier: TopicStatus, later: TopicStatus) -> bool:
    before, now = (t.applied + t.refused + t.forwarded + t.dropped for t in (earlier, later))
    # Reading again for a rebuild counts nothing, but leaves less waiting.
    return not later.waiting or later.waiting < earlier.waiting or before != now
