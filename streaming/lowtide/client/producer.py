"""Sends events."""

from __future__ import annotations

import time
from typing import Self

from kafka import KafkaProducer
from kafka.errors import KafkaTimeoutError

from lowtide.config import Connections
from lowtide.events.decoding import decode, encode
from lowtide.events.inputs import Event
from lowtide.events.topics import TOPIC_OF

from .admin import MAX_RECORD_BYTES
from .connect import connect, missing_topic, resolve

_MOST_UNSENT_BYTES = 16_000_000


class RecordWriter:
    """Writes bytes to a study's topics in the background, and lets no failure pass unseen."""

    def __init__(self, connections: Connections) -> None:
        self._names = connections.topics
        self._failures: list[Exception] = []
        self._unsent = 0
        self._producer = connect(
            KafkaProducer,
            connections,
            client_id="lowtide-client",
            linger_ms=5,
            batch_size=256_000,
            max_request_size=MAX_RECORD_BYTES,
            max_block_ms=10_000,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )

    def write(self, topic: str, key: str | None, value: bytes) -> None:
        name = self._names.full(topic)
        try:
            sent = self._producer.send(name, value, key=key.encode() if key else None)
        except KafkaTimeoutError:
            raise missing_topic(name) from None
        sent.add_errback(self._failures.append)
        # kafka-python queues without limit.
        self._unsent += len(value)
        if self._unsent > _MOST_UNSENT_BYTES:
            self.flush()

    def flush(self) -> None:
        self._producer.flush()
        self._unsent = 0
        if failures := self._failures.copy():
            self._failures.clear()
            raise ConnectionError(
                f"Kafka did not take {len(failures):,} messages ({failures[0]!r}). "
                "Sending everything again is safe."
            )

    def close(self) -> None:
        """Stop at once. Call `flush` first to keep what has not been sent yet."""
        self._producer.close(timeout=0)


class Producer:
    """Sends events to their topics. Leaving a `with` block waits until Kafka has them all.

    Raises ConnectionError if no broker answers.
    """

    def __init__(self, kafka: str | None = None, *, prefix: str | None = None) -> None:
        self._writer = RecordWriter(resolve(kafka, prefix))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, event: Event) -> None:
        """Queue an event. Raises ValueError, and sends none of it, if any part would be refused.

        Sending an event twice is harmless.
        """
        value = encode(event)
        _, refusals = decode(value, time.time_ns() // 1_000_000)
        if refusals:
            raise ValueError(refusals[0].reason)
        self._writer.write(TOPIC_OF[type(event)], event.participant, value)

    def flush(self) -> None:
        """Wait until Kafka has every event. Raises ConnectionError if it failed to take any."""
        self._writer.flush()

    def close(self) -> None:
        """Flush, then disconnect."""
        try:
            self.flush()
        finally:
            self._writer.close()
