"""Raises an alert of any kind."""

from __future__ import annotations

from lowtide.events.alerts import ALERT_KINDS, Alert, UrgentAlert, cloud_event_headers
from lowtide.events.decoding import encode
from lowtide.store import Commit, Outgoing, Partition
from lowtide.store.reviews import AlertReview


def raise_alert(
    partition: Partition, commit: Commit, alert: Alert, prefix: str, raised_at: int
) -> AlertReview:
    """Store an alert, list it in the inbox and publish it, all if and when `commit` succeeds.

    `partition` must be the participant's. The caller must not raise the same id twice, since that
    would reopen the alert. Returns its review, which has no decision yet.
    """
    is_past = isinstance(alert, UrgentAlert) and alert.past
    review = AlertReview(alert.kind, alert.task, raised_at, is_past=is_past)
    partition.keep_alert(commit, alert.participant, alert.id, encode(alert), review)
    commit.publish(alert_message(alert, prefix))
    return review


def alert_message(alert: Alert, prefix: str) -> Outgoing:
    headers = tuple(cloud_event_headers(alert, prefix))
    return Outgoing(ALERT_KINDS[alert.kind].topic, alert.participant, encode(alert), headers)
