"""When to alert: a state machine that reads one person's posts for one task."""

from bisect import insort
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from lowtide.ss3.model import Model

STRONGEST_POSTS = 10
MOST_KEPT_POSTS = 20
_FEWEST_COHORT_POSTS = 3
_DAY_MS = 86_400_000
_LEAST_RISE = 3.0  # for a policy whose threshold is 0
_KEPT_PER_POST = 0.85  # so that a change of language shows after five posts
_FULL_WORDS = 10  # fewer say less about a post's language


class TaskSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a study decides about one text task."""

    enabled: bool = True
    model: Annotated[str, msgspec.Meta(min_length=1)] = "starter"
    """`starter`, or the path of a model file."""
    policy: Literal["sequential", "paper", "cohort"] = "sequential"
    false_alerts_per_10000_posts: Annotated[float, msgspec.Meta(ge=0.001, le=1000)] = 5.0
    """The most that `sequential` may raise on posts by people who are not at risk."""
    quiet_days: Annotated[float, msgspec.Meta(ge=0, le=36_500)] = 30.0
    """How long the signs must stay away before a person can alert again."""
    q: Annotated[float, msgspec.Meta(ge=0.01, le=0.99)] = 0.25
    """The share of an at-risk person's posts that `sequential` expects to show it."""
    gamma: Annotated[float, msgspec.Meta(ge=0)] = 2.0
    """How many median absolute deviations above everyone's median `cohort` alerts."""


class Contribution(msgspec.Struct, frozen=True):
    """What one post adds to a reading."""

    id: str
    time: int
    """Unix milliseconds."""
    positive: float
    negative: float
    step: float
    words: float = 0
    """How many of the writer's own words it has, or 0 if they were not counted."""
    known_words: float = 0
    """How many of those the model knows."""


class Reading(msgspec.Struct):
    """All that a policy remembers of a person. It is stored, so fields keep their names."""

    posts: int = 0
    positive: float = 0.0
    negative: float = 0.0
    statistic: float = 0.0
    """What the policy compares with its threshold."""
    episodes: int = 0
    """How many have opened so far."""
    run_posts: int = 0
    """Posts with a known term whose steps add up to the statistic."""
    strongest: list[Contribution] = []
    """The ten of those with the greatest step, strongest first; the earlier wins a tie."""
    in_episode: bool = False
    quiet_since: int | None = None
    """Unix milliseconds from which the open episode's quiet period counts."""
    renewal: float = 0.0
    """`sequential` only: a second CUSUM that restarts whenever it crosses the threshold."""
    foreign_lead: float = 0.0
    """Recent words in foreign posts, less those in the others. Older posts count for less."""
    latest: list[Contribution] = []
    """The last ten posts that raised the statistic in the open episode, since it opened."""
    runners_up: list[Contribution] = []
    """The run's next strongest posts, as far as `kept_ids` has room for them. An edit, a deletion
    or a late post can make them evidence."""

    @property
    def kept_ids(self) -> set[str]:
        """The posts whose text is worth keeping, twenty at most."""
        return {post.id for post in (*self.strongest, *self.latest, *self.runners_up)}

    @property
    def is_unread(self) -> bool:
        """Whether a low statistic says nothing, because the model cannot read this person.

        That is so if their recent posts are mostly in a language that it does not know, or if
        none of their posts has a known term.
        """
        return self.foreign_lead > 0 or (self.posts > 0 and not (self.positive or self.negative))


class Detector:
    """One task's model and policy. It keeps no state: that is all in the `Reading`.

    Raises ValueError if the model cannot serve the policy.
    """

    def __init__(self, model: Model, settings: TaskSettings) -> None:
        model.sides()
        self.model = model
        self.settings = settings
        self.threshold = 0.0
        self._quiet_ms = settings.quiet_days * _DAY_MS
        self._language = model.language
        self._calibration = None
        if settings.policy == "sequential":
            if model.calibration is None:
                raise ValueError(
                    f"Model {model.id} has no calibration for the sequential policy: it was "
                    "changed after training, or had too few documents. Run `lowtide text "
                    'calibrate`, or set policy = "paper".'
                )
            self._calibration = model.calibration
            self.threshold = model.calibration.threshold(
                settings.false_alerts_per_10000_posts, settings.q
            )

    @property
    def fixed_threshold(self) -> float | None:
        """The threshold, or None under `cohort`, where it depends on everyone else."""
        return None if self.settings.policy == "cohort" else self.threshold

    def steps(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each post's step of the statistic, from one model's `Scorer.rows`."""
        if self._calibration is None:
            steps = rows[:, 0] - rows[:, 1]
        else:
            steps = self._calibration.steps(rows, self.settings.q)
        if self._language.skips_foreign:
            steps[self._language.shortfall(rows[:, 2], rows[:, 3]) > 0] = 0
        return steps

    def worse_from(self, decided_on: float) -> float:
        """The statistic above which an alert comes back, if staff decided on it at `decided_on`.

        It takes as much new evidence as an alert does, and more each time, so that someone who
        goes on as before comes back ever more rarely.
        """
        return decided_on + max(self.threshold, decided_on / 2, _LEAST_RISE)

    def reads(self, post: Contribution) -> bool:
        """Whether a post bears on the statistic: it has a known term, and is not left out."""
        return self._reads(post, self._is_foreign(post))

    def _reads(self, post: Contribution, is_foreign: bool) -> bool:
        skipped = is_foreign and self._language.skips_foreign
        return bool(post.positive or post.negative) and not skipped

    def read(self, reading: Reading, post: Contribution) -> bool:
        """Fold a post into the reading, in constant time. True if it opens an alert episode.

        Give posts in order of (time, id). One that fails `reads` changes no decision.
        """
        reading.posts += 1
        is_foreign = self._is_foreign(post)
        if post.words:
            weight = min(post.words, _FULL_WORDS)
            reading.foreign_lead *= _KEPT_PER_POST
            reading.foreign_lead += weight if is_foreign else -weight
        is_read = self._reads(post, is_foreign)
        # The sums are of every post, except under the policies that decide by them.
        if is_read or self._calibration is not None:
            reading.positive += post.positive
            reading.negative += post.negative
        if not is_read:
            return False
        if self.settings.policy == "cohort":
            _use_difference_of_sums(reading, post)
            has_crossed = False  # The caller compares everyone with `cohort_threshold`.
        else:
            advance = self._paper if self._calibration is None else self._sequential
            has_crossed = advance(reading, post)
        if not reading.in_episode:
            reading.latest = []
        elif post.step > 0:
            reading.latest = [*reading.latest[1 - STRONGEST_POSTS :], post]
        while reading.runners_up and len(reading.kept_ids) > MOST_KEPT_POSTS:
            reading.runners_up.pop()
        if reading.in_episode or not has_crossed:
            return False
        reading.in_episode = True
        reading.episodes += 1
        return True

    def _is_foreign(self, post: Contribution) -> bool:
        return self._language.shortfall(post.words, post.known_words) > 0

    def _sequential(self, reading: Reading, post: Contribution) -> bool:
        if self._quiet_is_over(reading, post.time):
            reading.in_episode, reading.quiet_since = False, None
            _restart(reading)
        reading.statistic += post.step
        if reading.statistic <= 0:
            _restart(reading)
            return False
        _extend_run(reading, post)
        # A high statistic takes many posts to fall, so it cannot say whether the signs go on.
        reading.renewal = max(0.0, reading.renewal + post.step)
        if reading.renewal <= self.threshold:
            return False
        reading.renewal, reading.quiet_since = 0.0, post.time
        return True

    def _paper(self, reading: Reading, post: Contribution) -> bool:
        """Apply the rule of Burdisso et al. (2019): the positive sum exceeds the negative."""
        if self._quiet_is_over(reading, post.time):
            reading.in_episode, reading.quiet_since = False, None
        _use_difference_of_sums(reading, post)
        if reading.statistic > self.threshold:
            reading.quiet_since = None
            return True
        if reading.in_episode and reading.quiet_since is None:
            reading.quiet_since = post.time
        return False

    def _quiet_is_over(self, reading: Reading, time: int) -> bool:
        return reading.quiet_since is not None and time - reading.quiet_since > self._quiet_ms


def _use_difference_of_sums(reading: Reading, post: Contribution) -> None:
    reading.statistic = reading.positive - reading.negative
    _extend_run(reading, post)


def _restart(reading: Reading) -> None:
    reading.statistic = reading.renewal = 0.0
    reading.run_posts = 0
    reading.strongest, reading.runners_up = [], []


def _extend_run(reading: Reading, post: Contribution) -> None:
    """Add a post to the run: the posts since the statistic was last 0, which are its evidence."""
    reading.run_posts += 1
    insort(reading.strongest, post, key=_strongest_first)
    if len(reading.strongest) > STRONGEST_POSTS:
        insort(reading.runners_up, reading.strongest.pop(), key=_strongest_first)


def _strongest_first(post: Contribution) -> tuple[float, int]:
    return -post.step, post.time


def cohort_threshold(readings: Sequence[Reading], gamma: float) -> float:
    """Return the threshold of the `cohort` policy (UNSL, eRisk 2021).

    It is the median of positive less negative, plus `gamma` median absolute deviations.
    People without a known term are left out. With nobody left, it is infinite.

    >>> readings = [Reading(statistic=score, run_posts=1) for score in (-4, -2, -1, 0, 9)]
    >>> cohort_threshold(readings, gamma=2)
    1.0
    """
    scores = np.array([reading.statistic for reading in readings if reading.run_posts])
    if not len(scores):
        return np.inf
    median = np.median(scores)
    return float(median + gamma * np.median(np.abs(scores - median)))


def stands_out(reading: Reading, threshold: float) -> bool:
    """Tell whether a person is over the cohort's threshold, with three or more posts read."""
    return reading.run_posts >= _FEWEST_COHORT_POSTS and reading.statistic > threshold
