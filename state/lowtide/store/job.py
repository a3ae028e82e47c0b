"""What the periodic job keeps on a participant. It writes without a lease, so it uses `watch`."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict, astuple, replace

from lowtide.events import topics
from lowtide.events.outputs import BehaviorScore, score_key
from lowtide.features.participants import Consent
from lowtide.features.timeline import day_of

from .commit import Commit
from .reader import Reader
from .set_aside import SET_ASIDE, basis_of
from .table import Narrowing, Record, Table

KEPT_DAYS = 3660
"""A day takes the place of the one this long before it, so the history needs no trimming."""
_EXCLUDED = (
    "Their enrolment has changed since the last score, which rested on data that it left out."
)


class BehaviorResult(Struct, frozen=True):
    """One behaviour model's latest result for one participant and task, and its episodes."""

    as_of: date
    score: float | None
    positive: bool | None
    reason: str | None
    episodes: int
    in_episode: bool
    """Whether the last prediction left an episode open. A run with too little data keeps it."""
    predicted: tuple[date, int] | None
    """That prediction's window and when its run began, so that a slower run cannot undo it."""
    beats_chance: bool = False

    def message(self, participant: str, task: str, model: str) -> BehaviorScore:
        return BehaviorScore(
            participant=participant,
            task=task,
            model=model,
            as_of=self.as_of,
            score=self.score,
            positive=self.positive,
            reason=self.reason,
            beats_chance=self.beats_chance,
        )


class CohortEpisode(Struct, frozen=True):
    """A participant's episodes under the `cohort` text policy, for one task and model."""

    episodes: int = 0
    in_episode: bool = False
    quiet_since: date | None = None
    judged_at: int = 0
    """When the run that wrote this began, so that a slower run cannot undo it."""


class ChangeState(Struct):
    """A participant's change alerts, and what the job had of their days when it last looked."""

    episodes: list[tuple[date, date]] = []
    """The first and last known date of each alert's episode, in the order of raising."""
    settled_day: int = 0
    """The day before which a run does not look again, unless one of the next two shows a need."""
    earlier_days: int = 0
    """How many days before that were stored."""
    finished_before: dict[str, int] = {}
    """By sensor: its first unfinished day, or `settled_day` if that is earlier."""


class JobState(Struct):
    """What the periodic job keeps on a participant."""

    outcomes: dict[str, BehaviorResult] = {}
    standings: dict[str, CohortEpisode] = {}
    """Both by `task/model`."""
    changes: ChangeState = field(default_factory=ChangeState)


class _JobStates(Record[JobState]):
    """The latest behaviour scores, and the episodes of the job's alerts."""

    field = "judgements"
    type = JobState

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        """Take back the scores that rest on excluded days. The job's next run gives new ones."""
        self.watch(commit, participant)
        state = self.of(commit, participant)
        for name, outcome in state.outcomes.items():
            basis = basis_of(narrowing, *_window(narrowing, outcome.as_of))
            if outcome.score is not None and basis and not basis.lies_within(narrowing.consent):
                state.outcomes[name] = replace(outcome, score=None, positive=None, reason=_EXCLUDED)
                self.save(commit, {participant: state})
                commit.request_republish(self.published(commit, participant))

    def unindex(self, commit: Commit, participant: str) -> None:
        # An alert that the job raised meanwhile would stay in the inbox's indexes.
        commit.watch(self.key(commit, participant), self.field)

    def published(self, source: Reader, participant: str) -> Iterable[tuple[str, str]]:
        tasks = {name.partition("/")[0] for name in self.of(source, participant).outcomes}
        return [(topics.SCORES, score_key(participant, "behavior", task)) for task in sorted(tasks)]


class DailyScore(Struct, frozen=True, array_like=True, order=True):
    """One model's score for the window that ends on `as_of`. Only add fields, with defaults."""

    as_of: date
    task: str
    model: str
    score: float
    positive: bool | None
    beats_chance: bool


class _StoredScore(DailyScore, frozen=True):
    made_at: int = 0
    """When its run began, which tells whether it can rest on what a sender sent later."""


class _BehaviorHistory(Table[_StoredScore]):
    """Under `<task>/<model>/<day>`, that day's behaviour score, in a ring of 3,660 days."""

    name = "behavior-history"
    type = _StoredScore

    def add(
        self,
        commit: Commit,
        participant: str,
        task: str,
        model: str,
        result: BehaviorResult,
        made_at: int = 0,
    ) -> None:
        """Replace what is kept for the result's day. A result without a score leaves nothing."""
        kept = None
        if (score := result.score) is not None:
            kept = _StoredScore(
                result.as_of, task, model, score, result.positive, result.beats_chance, made_at
            )
        self.put(
            commit, participant, {f"{task}/{model}/{result.as_of.toordinal() % KEPT_DAYS}": kept}
        )

    def of(self, source: Reader, participant: str) -> list[DailyScore]:
        """Return a participant's scores, oldest first."""
        return sorted(DailyScore(*astuple(s)[:-1]) for s in self.all(source, participant).values())

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        for name, score in self.all(commit, participant).items():
            window = _window(narrowing, score.as_of)
            if SET_ASIDE.add_if_excluded(commit, participant, narrowing, (self, name), window):
                self.put(commit, participant, {name: None})

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        return {"behavior_history": [*map(asdict, self.of(source, participant))]}


JOB_STATE, BEHAVIOR_HISTORY = _JobStates(), _BehaviorHistory()


def _window(narrowing: Narrowing, as_of: date) -> tuple[int, int]:
    return day_of(as_of) - narrowing.window_days + 1, day_of(as_of)
