"""One participant's stored alerts, as a commit in progress will leave them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

from lowtide.events.alerts import Alert, BaseAlert, decode_alert
from lowtide.events.decoding import encode
from lowtide.store import Commit, Partition
from lowtide.store.keys import PersonKey
from lowtide.store.reviews import AlertReview, decode_review, remove_from_indexes, save_review

from .raising import alert_message, raise_alert

Kind = TypeVar("Kind", bound=BaseAlert)


class ParticipantAlerts:
    """Reads a participant's alerts when first asked, and sees its own writes. Use one per commit.

    Only the partition's owner may use it, since nothing checks that an alert has not changed.
    """

    def __init__(self, partition: Partition, commit: Commit, participant: str, prefix: str) -> None:
        self.participant = participant
        self._partition, self._commit, self._prefix = partition, commit, prefix
        self._reviews: dict[str, AlertReview] = {}

    @cached_property
    def _alerts(self) -> dict[str, Alert]:
        stored = self._partition.fetch_all(PersonKey.ALERTS, self.participant)
        return {alert_id: decode_alert(value) for alert_id, value in stored.items()}

    def of_kind(self, kind: type[Kind]) -> Iterator[Kind]:
        """Yield the alerts of one class, oldest first."""
        for alert in sorted(self._alerts.values(), key=lambda alert: (alert.time, alert.id)):
            if isinstance(alert, kind):
                yield alert

    def add(self, alert: Alert, raised_at: int) -> None:
        """Raise a new alert."""
        self._alerts[alert.id] = alert
        review = raise_alert(self._partition, self._commit, alert, self._prefix, raised_at)
        self._reviews[alert.id] = review

    def publish(self, alert: Alert) -> None:
        """Send subscribers a message that adds to a stored alert."""
        self._commit.publish(alert_message(alert, self._prefix))

    def revise(self, alert: Alert) -> None:
        """Replace the stored copy of an alert. It is not published again."""
        if self._alerts[alert.id] != alert:
            self._alerts[alert.id] = alert
            key = self._partition.keys.person(PersonKey.ALERTS, self.participant)
            self._commit.put(key, {alert.id: encode(alert)})

    def review(self, alert_id: str) -> AlertReview:
        """Return an alert's review. The commit raises Conflict if staff decide before it runs."""
        if alert_id not in self._reviews:
            key = self._partition.keys.person(PersonKey.REVIEWS, self.participant)
            stored = self._partition.redis.hget(key, alert_id)
            self._commit.require(key, alert_id, stored)
            self._reviews[alert_id] = decode_review(stored)
        return self._reviews[alert_id]

    def save_review(self, alert_id: str, review: AlertReview) -> None:
        """Replace a review that `review` has read."""
        keys = self._partition.keys
        if (before := self._reviews[alert_id]).task != review.task:
            remove_from_indexes(self._commit, keys, alert_id, before)
        self._reviews[alert_id] = review
        save_review(self._commit, keys, self.participant, alert_id, review)
