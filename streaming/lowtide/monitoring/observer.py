"""Watches a study from outside, so that trouble shows even when no worker is running."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from contextlib import closing
from time import monotonic
from typing import Self

from lowtide.client.admin import Cluster
from lowtide.client.status import Status, read_status
from lowtide.config import Connections

from .health import FRESH_S, Health
from .logs import describe

logger = logging.getLogger(__name__)

_EVERY_S = 10


class Observer:
    """Inside a `with` block it looks from a thread, so requests add no load and never wait."""

    def __init__(self, connections: Connections) -> None:
        self.health = Health()
        self._connections = connections
        self._status: Status | None = None
        self._logged: Sequence[str] = ()
        self._stop = threading.Event()
        self._moving_at = monotonic()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()

    def latest(self) -> Status | None:
        """Return the study's status, unless the last look failed or is too old."""
        return None if self.health.ready().problems else self._status

    def is_stalled(self) -> bool:
        """Tell whether work has stopped, or input has waited a minute with none of it applied."""
        status = self._status
        return bool(status and status.problems) or monotonic() - self._moving_at > FRESH_S

    def _watch(self) -> None:
        while not self._stop.is_set():
            problems = self._look()
            for problem in problems:
                if problem not in self._logged:
                    logger.error(problem)
            self._logged = problems
            self._stop.wait(_EVERY_S)

    def _look(self) -> Sequence[str]:
        try:
            store = self._connections.open_store()  # Anew: a rebuild may change the partitions.
            with closing(store.redis), Cluster(self._connections) as cluster:
                earlier, self._status = self._status, read_status(cluster, store)
        except Exception as error:
            # Only the log is told the servers' addresses.
            self.health.fail("The study cannot be read from Kafka and Redis. The log says why.")
            return [f"The study cannot be read. {describe(error)}"]
        if not earlier or _is_moving(earlier, self._status):
            self._moving_at = monotonic()
        self.health.beat(self._status.problems)
        return self._status.problems


def _is_moving(earlier: Status, later: Status) -> bool:
    def handled(status: Status) -> list[tuple[int, ...]]:
        return [(t.applied, t.refused, t.forwarded, t.dropped) for t in status.topics.values()]

    # Reading again for a rebuild counts nothing, but leaves less waiting.
    before, now = (sum(t.waiting for t in each.topics.values()) for each in (earlier, later))
    return not now or now < before or handled(earlier) != handled(later)
