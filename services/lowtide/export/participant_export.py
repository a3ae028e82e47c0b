"""All that a study holds on one person, in forms that they can read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.decoding import decode, whole_characters
from lowtide.kafka.reader import RecordReader
from lowtide.results.reader import partition_for
from lowtide.store import Store, lifecycle


def stored_details(store: Store, participant: str) -> dict[str, Any]:
    """Return what Redis holds on a person, as JSON will spell it."""
    details: dict[str, Any] = msgspec.to_builtins(
        lifecycle.own_copy(partition_for(store, participant), participant)
    )
    return details


def sent_messages(connections: Connections, store: Store, participant: str) -> Iterator[bytes]:
    """Yield the person's events that the input topics still hold, a line each."""
    # What landed on another partition has been forwarded to this one.
    with RecordReader(
        connections, topics.INPUTS, only=partition_for(store, participant).number
    ) as reader:
        for record in reader.read(follow=False):
            event, refusals = decode(record.value, record.timestamp)
            if event and event.participant == participant:
                yield msgspec.json.format(whole_characters(record.value), indent=-1)
            legible = (each for refusal in refusals for each in refusal.legible)
            yield from (msgspec.json.encode(e) for e in legible if e.participant == participant)
