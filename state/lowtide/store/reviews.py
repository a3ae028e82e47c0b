"""What staff have done about each alert: who has opened it, and what they decided."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from lowtide.events.inputs import moment
from lowtide.events.outputs import Review, stable_id

from .commit import Commit, Conflict
from .partition import Partition
from .reader import Reader
from .table import Table, TextTable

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
    """An urgent or worsening alert's evidence changed after it was raised."""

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
    """Whether corrections have undone all that raised it, so that nobody is reminded of it."""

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

    def messages(self, participant: str, alert_id: str) -> list[Review]:
        return [
            Review(
                id=stable_id(alert_id, number, decision.time),
                alert_id=alert_id,
                alert_kind=self.kind,
                participant=participant,
                task=self.task,
                number=number,
                decision=decision.verdict,
                note=decision.note,
                reviewer=decision.reviewer,
                time=moment(decision.time),
                action=decision.action,
                leaves_open=decision.status == "open",
            )
            for number, decision in enumerate(self.decisions, 1)
        ]


class AlertIndex(NamedTuple):
    """Names the sorted set of the alerts that have one status, kind and task.

    Each alert is in exactly one, so filtering the inbox on these fields is a choice of indexes.
    """

    status: str
    kind: str
    task: str


class _Reviews(Table[AlertReview]):
    """By an alert's id, when it was raised, how it has changed, and the decisions on it.

    Its indexes are the inbox's, each alert's participant, and when the notifier must next look.
    """

    name = "cases"
    type = AlertReview
    uncut = "Staff have acted on it."

    def watched(self, commit: Commit, participant: str, alert_id: str) -> AlertReview:
        """Return an alert's review. The commit raises Conflict if anyone changes it meanwhile."""
        commit.watch(self.key(commit, participant), alert_id)
        if not (review := self.get(commit, participant, alert_id)):
            raise Conflict("the alert is gone")
        return review

    def save(self, commit: Commit, participant: str, alert_id: str, review: AlertReview) -> None:
        """Store a review, move its alert to the right index, and have the notifier look."""
        commit.watch(self.key(commit, participant), alert_id)
        if before := self.get(commit, participant, alert_id):
            commit.write("ZREM", commit.keys.index(before.index), alert_id)
        self.put(commit, participant, {alert_id: review})
        _list(commit, participant, alert_id, review)

    def index(self, commit: Commit, participant: str) -> None:
        for alert_id, review in self.all(commit, participant).items():
            _list(commit, participant, alert_id, review)

    def unindex(self, commit: Commit, participant: str) -> None:
        for alert_id, review in self.all(commit, participant).items():
            self._unlist(commit, participant, alert_id, review)

    def remove(self, commit: Commit, participant: str, alert_ids: Iterable[str]) -> None:
        """Erase reviews, and take their alerts out of the inbox and the notifier's sight."""
        for alert_id in alert_ids:
            self._unlist(commit, participant, alert_id, self.watched(commit, participant, alert_id))
            self.put(commit, participant, {alert_id: None})

    def _unlist(self, commit: Commit, participant: str, alert_id: str, review: AlertReview) -> None:
        keys = commit.keys
        commit.put(keys.alert_owners, {alert_id: None})
        commit.write("ZREM", keys.due_alerts, alert_id)
        commit.write("ZREM", keys.index(review.index), alert_id)
        commit.watch(self.key(commit, participant), alert_id)


def _list(commit: Commit, participant: str, alert_id: str, review: AlertReview) -> None:
    keys = commit.keys
    commit.put(keys.alert_owners, {alert_id: participant.encode()})
    commit.write("SADD", keys.indexes, "/".join(review.index))
    commit.write("ZADD", keys.index(review.index), review.listed_at, alert_id)
    if review.decisions or not review.is_past:  # An imported archive must not busy the notifier.
        commit.write("ZADD", keys.due_alerts, 0, alert_id)


class Opening(NamedTuple):
    time: int
    """Unix milliseconds."""
    reviewer: str


class _Openings(TextTable):
    """Under `<alert's id>/<account>`, when that account first opened the alert's page."""

    name = "openings"
    uncut = "It is part of the safety log."

    def add(self, partition: Partition, participant: str, alert_id: str, opening: Opening) -> None:
        """Record an opening at once, unless the reviewer has one or the person has withdrawn."""
        commit, field = partition.begin(), f"{alert_id}/{opening.reviewer}"
        commit.require(commit.keys.alert_owners, alert_id, participant)
        commit.write("HSETNX", self.key(commit, participant), field, opening.time)
        with suppress(Conflict):
            commit.run()

    def of(self, source: Reader, participant: str) -> dict[str, list[Opening]]:
        """Return a participant's openings by alert id, oldest first."""
        openings: dict[str, list[Opening]] = {}
        for field, time in self.all(source, participant).items():
            alert_id, _, reviewer = field.partition("/")
            openings.setdefault(alert_id, []).append(Opening(int(time), reviewer))
        return {alert_id: sorted(some) for alert_id, some in openings.items()}


REVIEWS, OPENINGS = _Reviews(), _Openings()
