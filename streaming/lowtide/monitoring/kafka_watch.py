"""Notices within seconds that Kafka has stopped answering, which a client takes a minute to say."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic

from lowtide.config import Connections
from lowtide.kafka.admin import Cluster

_EVERY_S, _PATIENCE_S = 1, 3


class KafkaWatch:
    """One thread calls `run`, and any may ask."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._unanswered_since = inf

    def is_down(self) -> bool:
        return monotonic() - self._unanswered_since > _PATIENCE_S

    def run(self, stop: threading.Event, on_return: Callable[[], None]) -> None:
        """Ask Kafka for its id each second, and call `on_return` when an outage ends."""
        limits = {"request_timeout_ms": 1000 * _PATIENCE_S, "reconnect_backoff_max_ms": 1000}
        while not stop.wait(_EVERY_S):
            self._ask()
            # The status poller logs the cause.
            with suppress(Exception), Cluster(self._connections, **limits) as cluster:
                while cluster.id:
                    if self.is_down():
                        on_return()
                    self._unanswered_since = inf
                    if stop.wait(_EVERY_S):
                        return
                    self._ask()

    def _ask(self) -> None:
        self._unanswered_since = min(self._unanswered_since, monotonic())
