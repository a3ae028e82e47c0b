"""The reviews of alerts, and their indexes. A stored format: only add fields, with defaults."""

from __future__ import annotations

from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct

from .commit import Commit
from .keys import PartitionKeys, PersonKey

DecisionValue = Literal["acknowledged", "escalated", "dismissed", "reopened"]
Status = Literal["open", "acknowledged", "escalated", "dismissed"]
STATUSES: tuple[Status, ...] = get_args(Status)
Action = Literal["reached", "not_reached", "referred"]
ACTIONS: tuple[Action, ...] = get_args(Action)
Change = Literal["joined", "edited", "corrected", "removed"]


class Decision(Struct, frozen=True):
    """What one reviewer decided about an alert. `time` is in Unix milliseconds."""

    verdict: DecisionValue
    reviewer: str
    note: str
    time: int
    action: Action | None = None
    """What was done about the participant, if the reviewer said."""
    is_interim: bool = False
    """Whether it was taken on an urgent alert without `has_outcome`, which leaves that open."""

    @property
    def has_outcome(self) -> bool:
        """Whether someone has reached or referred the person, or has found a false alarm."""
        if self.verdict == "dismissed":
            return self.action != "not_reached"
        return self.verdict == "acknowledged" and self.action in ("reached", "referred")

    @property
    def status(self) -> Status:
        """The status in which it leaves the alert."""
        return "open" if self.is_interim or self.verdict == "reopened" else self.verdict


class Worsening(Struct, frozen=True):
    """A decided alert came back, because its statistic rose from `decided_on` to over `passed`."""

    time: int
    decisions: int
    """How many decisions the alert had then."""
    decided_on: float
    passed: float


class Update(Struct, frozen=True):
    """An urgent alert's evidence changed after it was raised."""

    time: int
    change: Change
    event: str
    """`post`, or the questionnaire's instrument."""
    adds_risk: bool


class AlertReview(Struct, frozen=True):
    """When an alert was raised, and the decisions on it.

    It is stored with the alert, before any decision. The indexes can be rebuilt from the reviews
    alone.
    """

    kind: str
    task: str
    raised_at: int
    decisions: tuple[Decision, ...] = ()
    """Oldest first. The last one counts, unless the alert has worsened since."""
    worsenings: tuple[Worsening, ...] = ()
    is_past: bool = False
    """Whether its event was weeks old when it arrived, so that it pages nobody."""
    updates: tuple[Update, ...] = ()
    is_corrected: bool = False
    """Whether corrections have left nothing urgent in it, so that nobody is reminded of it."""

    @property
    def added_risks(self) -> list[Update]:
        """The updates of which staff must be told, oldest first."""
        return [update for update in self.updates if update.adds_risk]

    @property
    def returns(self) -> list[tuple[int, Literal["worse", "reopened"]]]:
        """When and why it came back to the inbox after a decision, oldest first."""
        reopenings = (each for each in self.decisions if each.verdict == "reopened")
        return sorted(
            [
                *((each.time, "worse") for each in self.worsenings),
                *((each.time, "reopened") for each in reopenings),
            ]
        )

    @property
    def overturned(self) -> Decision | None:
        """The latest decision that the last one contradicts on whether the concern is real."""
        judged = [each for each in self.decisions if each.verdict != "reopened"]
        is_dismissed = bool(judged) and judged[-1].verdict == "dismissed"
        return next((d for d in judged[::-1] if (d.verdict == "dismissed") != is_dismissed), None)

    @property
    def is_worse(self) -> bool:
        """Whether it has come back since its last decision."""
        return bool(self.worsenings) and self.worsenings[-1].decisions == len(self.decisions)

    @property
    def listed_at(self) -> int:
        """When it last came to the inbox, or gained risk."""
        times = [time for time, _ in self.returns] + [each.time for each in self.added_risks]
        return max(times, default=self.raised_at)

    @property
    def status(self) -> Status:
        return self.decisions[-1].status if self.decisions and not self.is_worse else "open"

    @property
    def index(self) -> AlertIndex:
        """The index in which the alert belongs under its current status."""
        return AlertIndex(self.status, self.kind, self.task)


class AlertIndex(NamedTuple):
    """Names the sorted set of the alerts that have one status, kind and task.

    Each alert is in exactly one, so filtering the inbox on these fields is a choice of indexes.
    """

    status: str
    kind: str
    task: str


decode_review = msgspec.msgpack.Decoder(AlertReview).decode


def save_review(
    commit: Commit, keys: PartitionKeys, participant: str, alert_id: str, review: AlertReview
) -> None:
    """Store a review, move its alert to the index for its status, and have the notifier look."""
    if review.decisions:
        remove_from_indexes(commit, keys, alert_id, review)
    commit.put(
        keys.person(PersonKey.REVIEWS, participant), {alert_id: msgspec.msgpack.encode(review)}
    )
    commit.put(keys.alert_owners, {alert_id: participant})
    commit.write("SADD", keys.indexes, "/".join(review.index))
    commit.write("ZADD", keys.index(review.index), review.listed_at, alert_id)
    commit.write("ZADD", keys.due_alerts, 0, alert_id)


def remove_from_indexes(
    commit: Commit, keys: PartitionKeys, alert_id: str, review: AlertReview
) -> None:
    """Take an alert out of the indexes, even if its status has changed since `review` was read."""
    commit.write("HDEL", keys.alert_owners, alert_id)
    commit.write("ZREM", keys.due_alerts, alert_id)
    for status in STATUSES:
        commit.write("ZREM", keys.index(AlertIndex(status, review.kind, review.task)), alert_id)
