"""All that a study holds on one person, in forms that they can read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from lowtide.client.results import home_of
from lowtide.client.subscriber import RecordReader
from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.decoding import decode
from lowtide.features.catalog import SENSORS
from lowtide.features.timeline import Rows
from lowtide.store import Store
from lowtide.store.keys import Shelf
from lowtide.store.notes import NoteArchive
from lowtide.store.posts import PostArchive
from lowtide.store.samples import SampleArchive


def stored_details(store: Store, participant: str) -> dict[str, Any]:
    """Return what Redis has beside the features, scores and alerts."""
    home, people = home_of(store, participant), [participant]
    fields = [field.split("/") for field in home.fields(Shelf.SAMPLES, participant)]
    samples, habits = {}, {}
    for name, sensor in SENSORS.items():
        days = np.array(sorted(int(day) for stem, day in fields if stem == name), dtype=np.int64)
        samples[name] = _columns(SampleArchive(home, people, sensor).including(days))
        for habit in sensor.habits:
            notes = NoteArchive(home, people, habit, np.zeros(1, dtype=np.int64)).read()
            habits[habit.name] = _columns(notes)
    posts, records = PostArchive(home), home.fetch_all(Shelf.RECORDS, participant)
    call_states = home.redis.hkeys(home.keys.person(Shelf.CALL_STATES, participant))
    return {
        "participant": participant,
        "records": {name: msgspec.msgpack.decode(raw) for name, raw in records.items()},
        "samples": samples,
        "habits": habits,
        "posts": [post._asdict() for post in posts.history(participant)],
        "texts": posts.texts(participant),
        "call_states": [msgspec.msgpack.decode(state) for state in call_states],
    }


def sent_messages(connections: Connections, store: Store, participant: str) -> Iterator[bytes]:
    """Yield the person's events that the input topics still hold, a line each."""
    # What landed on another partition has been forwarded to this one.
    with RecordReader(
        connections, topics.INPUTS, only=home_of(store, participant).number
    ) as reader:
        for record in reader.read(follow=False):
            event, _ = decode(record.value, record.timestamp)
            if event and event.participant == participant:
                yield msgspec.json.format(record.value, indent=-1)


def _columns(rows: Rows) -> dict[str, list[Any]]:
    return {name: rows[name].tolist() for name in rows.dtype.names or ()}
