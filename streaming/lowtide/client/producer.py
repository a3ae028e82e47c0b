"""Sends events to a study's input topics."""

from __future__ import annotations

import time
from contextlib import AbstractContextManager

from lowtide.config import Connections
from lowtide.events.decoding import decode, encode_input
from lowtide.events.inputs import Event
from lowtide.events.topics import TOPIC_OF
from lowtide.kafka.writer import RecordWriter, copy_records


class Producer(AbstractContextManager["Producer"]):
    """Sends events to their topics. Leaving a `with` block waits until Kafka has them all.

    `kafka` is the brokers' addresses and `prefix` the study's prefix. What is not given is found as
    the commands find it.

    It connects when it is made, and raises ConnectionError if no broker answers. During a later
    outage it tries each event again for two minutes.
    """

    def __init__(self, kafka: str | None = None, *, prefix: str | None = None) -> None:
        self._writer = RecordWriter(Connections.with_given(kafka=kafka, prefix=prefix))

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, event: Event) -> None:
        """Check an event and queue it. Sending an event twice is harmless.

        Only `flush` or `close` confirms that Kafka has it. When much is queued, this call flushes
        too, so it may block and raise as `flush` does.

        Raises ValueError if any part of the event is invalid. None of it is stored then, but a
        post or questionnaire is still sent to be read for urgency. Raises PermissionError
        if Kafka's ACLs hide its topic, and OSError if the topic does not exist.
        """
        value = encode_input(event)
        valid, invalid = decode(value, time.time_ns() // 1_000_000)
        if valid and not invalid:
            self._writer.write(TOPIC_OF[type(valid)], valid.participant, value)
            return
        for record in copy_records(invalid[0].legible):
            self._writer.write(*record)
            self.flush()  # The error may end the program.
        raise ValueError(invalid[0].reason)

    def flush(self) -> None:
        """Wait until Kafka has every queued event.

        Raises ConnectionError if it failed to take any of them. It is then safe to send them all
        again.
        """
        self._writer.flush()

    def close(self) -> None:
        """Flush, then disconnect. It raises as `flush` does, and disconnects even then."""
        try:
            self.flush()
        finally:
            self._writer.close()
