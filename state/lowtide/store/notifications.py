"""Who has been told of each alert, and which alerts are due for the notifier to look at.

A stored format: only add fields, with defaults. Times are Unix milliseconds by Redis's clock.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct

from .commit import Conflict
from .partition import Partition
from .reviews import REVIEWS, AlertReview
from .study import Store
from .table import Table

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


class _Deliveries(Table[list[Delivery]]):
    """By an alert's id, who was told of it and when, oldest first."""

    name = "deliveries"
    type = list[Delivery]
    uncut = "It is part of the safety log."


DELIVERIES = _Deliveries()


class DueAlert(NamedTuple):
    """An alert as the notifier read it."""

    id: str
    participant: str
    review: AlertReview
    deliveries: list[Delivery]


def has_changed_alerts(store: Store) -> bool:
    """Tell whether any alert has changed since its last look."""
    pipeline = store.redis.pipeline(transaction=False)
    for partition in store:
        pipeline.zcount(partition.keys.due_alerts, 0, 0)
    return any(pipeline.execute())


def due_alerts(partition: Partition, now: float) -> list[DueAlert]:
    """Return the alerts that have changed since their last look, or whose next look has come."""
    ids = [
        each.decode() for each in partition.redis.zrangebyscore(partition.keys.due_alerts, 0, now)
    ]
    owners = partition.read([(partition.keys.alert_owners, ids)])
    pairs = [(owner.decode(), id_) for id_, owner in zip(ids, owners, strict=True) if owner]
    found = zip(
        pairs,
        REVIEWS.get_each(partition, pairs),
        DELIVERIES.get_each(partition, pairs),
        strict=True,
    )
    return [
        DueAlert(id_, person, review, sent or []) for (person, id_), review, sent in found if review
    ]


def look_again(partition: Partition, alert: DueAlert, at: int | None) -> None:
    """Set when an alert is next due, or with None that it is not until it changes.

    It does nothing if the alert has changed since it was read, which leaves it due at once.
    """
    commit, person = partition.begin(), alert.participant
    commit.watch(DELIVERIES.key(commit, person), alert.id)
    if at is None:
        commit.write("ZREM", commit.keys.due_alerts, alert.id)
    else:
        commit.write("ZADD", commit.keys.due_alerts, at, alert.id)
    with suppress(Conflict):
        now = (
            REVIEWS.watched(commit, person, alert.id),
            DELIVERIES.get(commit, person, alert.id) or [],
        )
        if now == (alert.review, alert.deliveries):
            commit.run()


def save_delivery(
    partition: Partition, participant: str, alert_id: str, delivery: Delivery
) -> None:
    """Add a delivery or replace its earlier state, and make the alert due for a look.

    It writes nothing if the participant has withdrawn.
    """
    keys = partition.keys
    while partition.redis.hexists(keys.alert_owners, alert_id):
        commit = partition.begin()
        commit.require(keys.alert_owners, alert_id, participant)  # A withdrawal removes it.
        commit.watch(DELIVERIES.key(commit, participant), alert_id)
        earlier = DELIVERIES.get(commit, participant, alert_id) or []
        DELIVERIES.put(commit, participant, {alert_id: with_delivery(earlier, delivery)})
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
