"""Who has been told of each alert, and which alerts are due for the notifier to look at.

A stored format: only add fields, with defaults. Times are Unix milliseconds by Redis's clock.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from .commit import Conflict
from .keys import PersonKey
from .partition import Partition
from .reviews import AlertReview, decode_review

Reason = Literal["raised", "reminder", "next in line", "joined", "worse", "escalated", "reopened"]


class Delivery(Struct, frozen=True, kw_only=True):
    """One message to one recipient, and how the tries to send it went."""

    reason: Reason
    recipient: str
    """The name in the study file, never the URL."""
    first_tried: int
    last_tried: int
    delivered_at: int | None = None
    failures: int = 0
    problem: str | None = None
    """Why the last failed try failed. It stays after a later try has succeeded."""
    sequence: int = 0
    """How many decisions the alert had, if it is about an escalation, or else returns."""
    added_risks: int = 0
    """How many `added_risks` the alert had at the last try."""


class DueAlert(NamedTuple):
    """An alert as the notifier read it."""

    id: str
    participant: str
    review: AlertReview
    deliveries: list[Delivery]
    stored_review: bytes
    stored_deliveries: bytes | None


_decode = msgspec.msgpack.Decoder(list[Delivery]).decode


def deliveries_of(partition: Partition, participant: str) -> dict[str, list[Delivery]]:
    """Return a participant's deliveries by alert id, oldest first. An alert with none is absent."""
    stored = partition.fetch_all(PersonKey.DELIVERIES, participant)
    return {alert_id: _decode(deliveries) for alert_id, deliveries in stored.items()}


def due_alerts(partition: Partition, now: float) -> list[DueAlert]:
    """Return the alerts that have changed since their last look, or whose next look has come."""
    keys = partition.keys
    ids = partition.redis.zrangebyscore(keys.due_alerts, 0, now)
    owners = partition.redis.hmget(keys.alert_owners, ids) if ids else []
    wanted: dict[str, list[str]] = {}
    for alert_id, owner in zip(ids, owners, strict=True):
        if owner:
            wanted.setdefault(owner.decode(), []).append(alert_id.decode())
    if not wanted:
        return []
    reviews = partition.fetch(PersonKey.REVIEWS, wanted)
    deliveries = partition.fetch(PersonKey.DELIVERIES, wanted)
    return [
        DueAlert(
            alert_id, person, decode_review(review), _decode(sent) if sent else [], review, sent
        )
        for person, alerts in wanted.items()
        for alert_id, review, sent in zip(alerts, reviews[person], deliveries[person], strict=True)
        if review
    ]


def look_again(partition: Partition, alert: DueAlert, at: int | None) -> None:
    """Set when an alert is next due, or with None that it is not until it changes.

    It does nothing if the alert has changed since it was read, which leaves it due at once.
    """
    commit, keys = partition.begin(), partition.keys
    commit.require(keys.person(PersonKey.REVIEWS, alert.participant), alert.id, alert.stored_review)
    deliveries = keys.person(PersonKey.DELIVERIES, alert.participant)
    commit.require(deliveries, alert.id, alert.stored_deliveries)
    if at is None:
        commit.write("ZREM", keys.due_alerts, alert.id)
    else:
        commit.write("ZADD", keys.due_alerts, at, alert.id)
    with suppress(Conflict):
        commit.run()


def save_delivery(
    partition: Partition, participant: str, alert_id: str, delivery: Delivery
) -> None:
    """Add a delivery or replace its earlier state, and make the alert due for a look.

    It writes nothing if the participant has withdrawn.
    """
    keys = partition.keys
    key = keys.person(PersonKey.DELIVERIES, participant)
    while partition.redis.hexists(keys.alert_owners, alert_id):
        stored = partition.redis.hget(key, alert_id)
        deliveries = with_delivery(_decode(stored) if stored else [], delivery)
        commit = partition.begin()
        commit.require(keys.alert_owners, alert_id, participant)  # A withdrawal removes it.
        commit.require(key, alert_id, stored)
        commit.put(key, {alert_id: msgspec.msgpack.encode(deliveries)})
        commit.write("ZADD", keys.due_alerts, 0, alert_id)
        with suppress(Conflict):
            commit.run()
            return


def with_delivery(deliveries: Sequence[Delivery], new: Delivery) -> list[Delivery]:
    """Return the deliveries, oldest first, with `new` added or in place of its earlier state."""

    def identity(each: Delivery) -> tuple[int, str, str, int]:
        return each.first_tried, each.recipient, each.reason, each.sequence

    others = (each for each in deliveries if identity(each) != identity(new))
    return sorted([*others, new], key=identity)
