"""Mends the compacted topics after a former owner may have written old values over new ones."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

import numpy as np

from lowtide.client.results import behavior_score, text_scores
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.features.timeline import day_of
from lowtide.store import Commit, Lease, Outgoing, Partition
from lowtide.store.features import FeatureArchive
from lowtide.store.records import JUDGEMENTS, WRITING

from .feature_messages import feature_messages

_KEYS_AT_ONCE = 200


def republish(lease: Lease, feature_names: Sequence[str], behavior_model: str) -> None:
    """Put in the outbox the current value, or a tombstone, of each key that is in doubt."""
    partition = lease.partition
    archive = FeatureArchive(partition, feature_names)
    while doubted := partition.doubted(_KEYS_AT_ONCE):
        commit = lease.begin()
        for topic, key in doubted:
            if topic == topics.FEATURES:
                person, _, day = key.rpartition("/")
                days = np.array([day_of(date.fromisoformat(day))])
                table, revisions = archive.read([person], days)
                (message,) = feature_messages([person], days, table, revisions, feature_names)
            else:
                message = Outgoing(topic, key, _score(partition, commit, key, behavior_model))
            commit.publish(message)
        partition.end_doubt(commit, doubted)
        lease.finish(commit, {})


def _score(partition: Partition, commit: Commit, key: str, behavior_model: str) -> bytes | None:
    person, kind, task = key.rsplit("/", 2)
    if kind == "text":
        scores = text_scores(person, WRITING.load(partition, [person])[person])
        return next((encode(score) for score in scores if score.task == task), None)
    raw = JUDGEMENTS.load_raw(partition, [person])[person]
    if not (outcome := JUDGEMENTS.decode(raw).outcomes.get(f"{task}/{behavior_model}")):
        return None
    JUDGEMENTS.require_unchanged(partition, commit, person, raw)  # The job needs no lease.
    return encode(behavior_score(person, task, behavior_model, outcome))
