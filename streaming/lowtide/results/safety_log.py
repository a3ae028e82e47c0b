"""What became of each alert: when it was raised, notified, opened and decided, and by whom."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from lowtide.events.inputs import moment
from lowtide.store import Partition
from lowtide.store.notifications import DELIVERIES, Delivery
from lowtide.store.reviews import OPENINGS, REVIEWS, AlertReview, Opening

_Step = tuple[int, str, str, str]


class SafetyEntry(NamedTuple):
    """One row of the safety log."""

    participant: str
    alert_id: str
    alert_kind: str
    task: str
    time: datetime
    event: str
    """`raised`, `notified`, `not delivered`, `opened`, `worse`, an update or a decision."""
    who: str
    """The recipient's name, or the reviewer's account."""
    detail: str


def safety_log(partition: Partition, participant: str) -> list[SafetyEntry]:
    """Return a participant's entries, alert by alert in order of time."""
    deliveries, openings = (
        DELIVERIES.all(partition, participant),
        OPENINGS.of(partition, participant),
    )
    reviews = sorted(
        REVIEWS.all(partition, participant).items(), key=lambda p: (p[1].raised_at, p[0])
    )
    return [
        SafetyEntry(
            participant, alert_id, review.kind, review.task, moment(time), event, who, detail
        )
        for alert_id, review in reviews
        for time, event, who, detail in [
            (review.raised_at, "raised", "", "past, so it paged nobody" if review.is_past else ""),
            *sorted(
                _since(review, deliveries.get(alert_id, ()), openings.get(alert_id, ())),
                key=itemgetter(0),
            ),
        ]
    ]


def _since(
    review: AlertReview, deliveries: Sequence[Delivery], openings: Sequence[Opening]
) -> Iterator[_Step]:
    for update in review.updates:
        risk = "adds risk" if update.adds_risk else "adds no risk"
        yield update.time, update.change, "", f"{update.event}; {risk}"
    for sent in deliveries:
        if sent.failures:
            failed = f"{sent.reason}; failed tries: {sent.failures}; {sent.problem}"
            yield sent.first_tried, "not delivered", sent.recipient, failed
        if sent.delivered_at:
            yield sent.delivered_at, "notified", sent.recipient, sent.reason
    for opening in openings:
        yield opening.time, "opened", opening.reviewer, ""
    for decision in review.decisions:
        action = (decision.action or "").replace("_", " ")
        yield decision.time, decision.verdict, decision.reviewer, action
    for worse in review.worsenings:
        yield worse.time, "worse", "", f"from {worse.decided_on:.1f} to over {worse.passed:.1f}"
