"""Copies alerts and dead letters off the local broker before it forgets them."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.kafka.admin import Cluster
from lowtide.kafka.reader import RecordReader
from lowtide.status.progress import TopicPartition

_TOPICS = (*topics.ALERTS, topics.DEAD_LETTERS)


class Collector:
    """Calls `receive(topic, value)` for every record, on a thread of its own."""

    def __init__(
        self, connections: Connections, cluster: Cluster, receive: Callable[[str, bytes], None]
    ) -> None:
        self._connections, self._cluster, self._receive = connections, cluster, receive
        self._next: Counter[TopicPartition] = Counter()
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        self._reading = self._thread.submit(self._read)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.shutdown()

    def catch_up(self) -> None:
        """Block until all that the topics hold now has been received."""
        for place, (_, end) in self._cluster.extents(_TOPICS).items():
            while self._next[place] < end:
                if self._reading.done():
                    self._reading.result()
                time.sleep(0.01)

    def _read(self) -> None:
        reader = RecordReader(self._connections, _TOPICS)
        try:
            while not self._stop.is_set():
                for record in reader.poll():
                    topic = self._connections.topics.short(record.topic)
                    if record.offset > self._next[topic, record.partition]:
                        raise OSError(
                            f"The local broker dropped part of {topic} before it was read."
                        )
                    self._receive(topic, record.value)
                    self._next[topic, record.partition] = record.offset + 1
        finally:
            reader.close()
