"""Writes records to a study's topics with kafka-python, and makes those of refused input."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from kafka import KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError
from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.decoding import InvalidRecord, encode
from lowtide.events.inputs import Event
from lowtide.events.legible import Legible, RefusedPost, copies
from lowtide.events.outputs import DeadLetter, Origin
from lowtide.store.post_ids import pseudonymous_refusal

from .admin import MAX_RECORD_BYTES
from .connect import connect, denial, missing_topic, naming_denials
from .withdrawals import Withdrawals

_MOST_UNSENT_BYTES = 16_000_000
_ACKNOWLEDGE_S = 8
_REST_S = 1


def _open_producer(connections: Connections, max_block_ms: int = 10_000) -> Any:
    return connect(
        KafkaProducer,
        connections,
        client_id="lowtide-client",
        acks="all",
        enable_idempotence=True,
        reconnect_backoff_max_ms=1_000,
        linger_ms=5,
        batch_size=256_000,
        max_request_size=MAX_RECORD_BYTES,
        max_block_ms=max_block_ms,
        allow_auto_create_topics=False,
        metrics_enabled=False,
    )


class Writer(Protocol):
    """Where input is sent. Its methods are described in `RecordWriter`."""

    def write(self, topic: str, key: str | None, value: bytes) -> None: ...
    def flush(self) -> None: ...


class RecordWriter:
    """Writes bytes to a study's topics in the background. `flush` raises for any that failed."""

    def __init__(self, connections: Connections) -> None:
        self._connections, self._names = connections, connections.topics
        self._failures: list[Exception] = []
        self._unsent = 0
        self._producer = _open_producer(connections)

    def write(self, topic: str, key: str | None, value: bytes) -> None:
        name = self._names.full(topic)
        try:
            with naming_denials(f"write to {name}"):
                sent = self._producer.send(name, value, key=key.encode() if key else None)
        except KafkaTimeoutError:
            # A missing topic and a missing broker time out alike. The latter raises here.
            _open_producer(self._connections).close()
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
            if message := denial(failures[0], "write to their topic"):
                raise ConnectionError(f"Kafka did not take {len(failures):,} messages. {message}")
            raise ConnectionError(
                f"Kafka did not take {len(failures):,} messages ({failures[0]!r}). "
                "Sending everything again is safe."
            )

    def close(self) -> None:
        """Stop at once. Call `flush` first to keep what has not been sent yet."""
        with suppress(KafkaTimeoutError):  # Its way of saying that records were still queued.
            self._producer.close(timeout=0)


class ProducerRecord(NamedTuple):
    topic: str
    key: str | None
    value: bytes


class SharedWriter:
    """Lets many threads write, each waiting for its own records only.

    It connects when first used and again after a failure, so it outlasts an outage. It leaves out
    the records of those who have withdrawn, and `needs_redis` is as for `Withdrawals`.
    """

    def __init__(self, connections: Connections, *, needs_redis: bool = False) -> None:
        self._connections = connections
        self._withdrawals = Withdrawals(connections, needs_redis=needs_redis)
        self._lock = threading.Lock()
        self._producer: Any = None
        self._resting_until = 0.0

    def write(self, records: Sequence[ProducerRecord]) -> set[str]:
        """Wait until Kafka has the records, and return the withdrawn people who were left out.

        After a ConnectionError, Kafka may have some of them.
        """
        withdrawn = self._withdrawals.among(record.key for record in records)
        if kept := [record for record in records if record.key not in withdrawn]:
            self._send(kept)
        return withdrawn

    def _send(self, records: Sequence[ProducerRecord]) -> None:
        producer, names = self._connected(), self._connections.topics
        try:
            sent = [
                producer.send(names.full(topic), value, key=key.encode() if key else None)
                for topic, key, value in records
            ]
            deadline = time.monotonic() + _ACKNOWLEDGE_S
            for record in sent:
                record.get(timeout=max(deadline - time.monotonic(), 0.001))
        except KafkaError as error:
            self._discard(producer)
            raise ConnectionError(
                denial(error, "write the messages to their topics")
                or f"Kafka did not take the messages ({type(error).__name__}). "
                "Is it up, and has `lowtide init` been run?"
            ) from None

    def close(self) -> None:
        if self._producer is not None:
            self._discard(self._producer)

    def _connected(self) -> Any:
        with self._lock:
            if self._producer is None:
                # Without a rest, every waiting thread would sit out a timeout of its own in turn.
                if time.monotonic() < self._resting_until:
                    raise ConnectionError("Kafka did not answer a moment ago.")
                try:
                    self._producer = _open_producer(self._connections, max_block_ms=5_000)
                except ConnectionError:
                    self._resting_until = time.monotonic() + _REST_S
                    raise
            return self._producer

    def _discard(self, producer: Any) -> None:
        """Retire a producer, whose queue would otherwise grow with each sender's retry."""
        with self._lock:
            if self._producer is not producer:
                return
            self._producer = None
        # With a timeout, `close` raises if records are queued and leaves the producer running.
        # Without one it waits until they are delivered or expire, which no request should.
        threading.Thread(target=producer.close, daemon=True).start()


def event_record(event: Event) -> ProducerRecord:
    return ProducerRecord(topics.TOPIC_OF[type(event)], event.participant, encode(event))


def refusal_records(refusal: InvalidRecord, origin: Origin) -> Iterator[ProducerRecord]:
    """Yield the dead letter, and the copies that have a worker read the input for urgency."""
    letter = encode(DeadLetter.of(pseudonymous_refusal(None, refusal), origin))
    # Broken JSON names no participant, but may be plainly one person's, who may have withdrawn.
    named = {event.participant for event in refusal.legible}
    owner = refusal.participant or (named.pop() if len(named) == 1 else None)
    yield ProducerRecord(topics.DEAD_LETTERS, owner, letter)
    yield from copy_records(refusal.legible)


def copy_records(events: Iterable[Legible]) -> Iterator[ProducerRecord]:
    for event in events:
        for value in copies(event):
            yield ProducerRecord(topic_of(event), event.participant, value)


def topic_of(event: Legible) -> str:
    return topics.POSTS if isinstance(event, RefusedPost) else topics.PARTICIPANTS
