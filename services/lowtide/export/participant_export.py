"""All that a study holds on one person, in forms that they can read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.decoding import decode, whole_characters
from lowtide.features.catalog import SENSORS
from lowtide.features.timeline import Rows
from lowtide.kafka.reader import RecordReader
from lowtide.results.reader import partition_for
from lowtide.store import Store
from lowtide.store.backfills import excluded_topics
from lowtide.store.behavior_history import daily_scores
from lowtide.store.day_summaries import DaySummaryStore
from lowtide.store.keys import PersonKey
from lowtide.store.links import Link, LinkStore
from lowtide.store.notifications import deliveries_of
from lowtide.store.posts import PostStore
from lowtide.store.samples import SampleStore
from lowtide.store.study.audit import details_of


def stored_details(store: Store, participant: str) -> dict[str, Any]:
    """Return what Redis has beside the features, scores and alerts."""
    partition, people = partition_for(store, participant), [participant]
    fields = [field.split("/") for field in partition.fields(PersonKey.SAMPLES, participant)]
    samples, day_summaries = {}, {}
    for name, sensor in SENSORS.items():
        days = np.array(sorted(int(day) for stem, day in fields if stem == name), dtype=np.int64)
        samples[name] = _columns(SampleStore(partition, people, sensor).including(days))
        for model in sensor.cross_day_models:
            summary_store = DaySummaryStore(partition, people, model, np.zeros(1, dtype=np.int64))
            day_summaries[model.name] = _columns(summary_store.read())
    posts, records = PostStore(partition), partition.fetch_all(PersonKey.RECORDS, participant)
    call_states = partition.redis.hkeys(partition.keys.person(PersonKey.CALL_STATES, participant))
    return {
        "participant": participant,
        "records": {name: msgspec.msgpack.decode(raw) for name, raw in records.items()},
        "samples": samples,
        "habits": day_summaries,
        "posts": [post._asdict() for post in posts.history(participant)],
        "deleted_posts": sorted(partition.fields(PersonKey.DELETED_POSTS, participant)),
        "topics_with_excluded_records": excluded_topics(partition, participant),
        "texts": posts.texts(participant),
        "behavior_history": list(map(msgspec.structs.asdict, daily_scores(partition, participant))),
        "deliveries": msgspec.to_builtins(deliveries_of(partition, participant)),
        "audit_details": details_of(partition, participant),
        "call_states": [msgspec.msgpack.decode(state) for state in call_states],
        "links": {name: _link(link) for name, link in LinkStore(partition).of(participant).items()},
        "fetched": {
            item: fingerprint.hex()
            for item, fingerprint in partition.fetch_all(PersonKey.SENT, participant).items()
        },
    }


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


def _link(link: Link) -> dict[str, Any]:
    """The token is left out, since whoever has the copy and the key could read the account."""
    account = msgspec.to_builtins(link.account) | {"token": bool(link.account.token)}
    return {"account": account, "polling": msgspec.to_builtins(link.state, order="deterministic")}


def _columns(rows: Rows) -> dict[str, list[Any]]:
    return {name: rows[name].tolist() for name in rows.dtype.names or ()}
