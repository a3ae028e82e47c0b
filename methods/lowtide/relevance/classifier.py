"""Algorithm 3: each selected profile casts a vote, and the majority decides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from lowtide.relevance.cohort import Cohort, usable_days
from lowtide.relevance.profiles import (
    TOLERANCE,
    Days,
    Floats,
    Profile,
    build_profiles,
    chunks,
    relevance,
)
from lowtide.relevance.selection import Selection, select, select_without_each

# With fewer, a round of selection would leave out a class's only member.
_MIN_PER_CLASS = 2
_NO_FEATURE = "No feature tells the positive from the negative labelled participants."
_NO_VOTE = (
    "In the selected features, this participant's days are missing, constant or unrelated to "
    "those of every labelled participant."
)


class Vote(Struct, frozen=True):
    """What one feature says about one person.

    Attributes:
        score: The training labels (-1 or 1), averaged with their relevance as weights.
        threshold: The score above which the vote is `positive`.
    """

    column: str
    days: Days
    score: float
    threshold: float
    positive: bool


class Prediction(Struct, frozen=True):
    """The outcome for one person: `score`, `positive` and `votes`, or else a `reason`.

    Attributes:
        score: The share of votes that are positive.
        positive: Whether more than half are.
        reason: Why there is no score, as a sentence.
        votes: Best-ranked feature first.
    """

    participant: str
    score: float | None = None
    positive: bool | None = None
    reason: str | None = None
    votes: list[Vote] = []


class RelevanceClassifier:
    """Predicts a label from the labelled people whose days are most relevant to a person's own.

    It trains on the people of `training` who have a label and data on at least half the days. A
    cohort too poor to learn from is no error: predictions then carry the reason.

    >>> dates = np.arange("2026-03-02", "2026-03-06", dtype="datetime64[D]")
    >>> rising, peaked = [1, 2, 3, 4], [1, 4, 3, 2]
    >>> def cohort(**steps):
    ...     values = np.array(list(steps.values()), dtype=np.float32)[:, :, None]
    ...     return Cohort(list(steps), dates, ["steps_total:day"], values)
    >>> training = cohort(a=rising, b=rising, c=rising, x=peaked, y=peaked, z=peaked)
    >>> classifier = RelevanceClassifier(training, {name: name in "abc" for name in "abcxyz"})
    >>> [p.positive for p in classifier.predict(cohort(new=[10, 25, 30, 90], z=peaked))]
    [True, False]
    """

    def __init__(self, training: Cohort, labels: Mapping[str, bool]) -> None:
        self._dates, self._columns = training.dates, list(training.columns)
        days = usable_days(training)
        members = sorted(
            (participant, row)
            for row, participant in enumerate(training.participants)
            if participant in labels and self._too_little_data(days[row]) is None
        )
        self._members = {participant: index for index, (participant, _) in enumerate(members)}
        self._positive = np.array([labels[member] for member in self._members], dtype=np.bool_)
        self._profiles = build_profiles(training, [row for _, row in members])

    @property
    def cohort_size(self) -> int:
        """How many people it trains on."""
        return len(self._members)

    def predict(self, cohort: Cohort) -> list[Prediction]:
        """Return a prediction for each person, in order. None depends on who else is in `cohort`.

        A training person is scored from their training data, with their label left out of the
        selection, the thresholds and the votes.

        Raises:
            ValueError: If the dates or columns are not those of the training cohort.
        """
        if list(cohort.columns) != self._columns or not np.array_equal(cohort.dates, self._dates):
            raise ValueError("The cohort must have the training cohort's dates and columns.")
        predictions: dict[str, Prediction] = {}
        newcomers = []
        days = usable_days(cohort)
        untrainable = _too_few_labels(self._positive)
        for row, participant in enumerate(cohort.participants):
            if participant in self._members:
                predictions[participant] = self._predict_member(participant)
            elif reason := self._too_little_data(days[row]) or untrainable:
                predictions[participant] = Prediction(participant, reason=reason)
            else:
                newcomers.append(row)
        for chunk in chunks(len(newcomers), len(self._members)):
            for prediction in self._predict_newcomers(cohort, newcomers[chunk]):
                predictions[prediction.participant] = prediction
        return [predictions[participant] for participant in cohort.participants]

    @cached_property
    def _selection(self) -> Selection:
        return select(self._profiles, self._positive)

    @cached_property
    def _selection_without(self) -> list[Selection]:
        return select_without_each(self._profiles, self._positive)

    def _predict_member(self, participant: str) -> Prediction:
        member = self._members[participant]
        others = np.arange(len(self._members)) != member
        if reason := _too_few_labels(self._positive[others]):
            return Prediction(participant, reason=reason)
        ballots = []
        for index, threshold in self._selection_without[member].items():
            profile = self._profiles[index]
            weights = relevance(profile.patterns[[member]], profile.patterns[others])
            ballots.append(_votes(profile, threshold, weights, self._positive[others]))
        return _count([participant], ballots)[0]

    def _predict_newcomers(self, cohort: Cohort, rows: Sequence[int]) -> list[Prediction]:
        ballots = []
        for index, threshold in self._selection.items():
            profile = self._profiles[index]
            weights = relevance(profile.patterns_of(cohort, rows), profile.patterns)
            ballots.append(_votes(profile, threshold, weights, self._positive))
        return _count([cohort.participants[row] for row in rows], ballots)

    def _too_little_data(self, days: int) -> str | None:
        needed = max(1, (len(self._dates) + 1) // 2)
        if days >= needed:
            return None
        return (
            f"There is usable data on {days} of the window's {len(self._dates)} days, "
            f"and a prediction needs {needed}."
        )


def _too_few_labels(positive: NDArray[np.bool_]) -> str | None:
    if len(positive) == 0:
        return "No other participant has both a label and enough data to learn from."
    positives, negatives = positive.sum(), (~positive).sum()
    if min(positives, negatives) >= _MIN_PER_CLASS:
        return None
    return (
        f"The other labelled participants with enough data are {positives} positive and "
        f"{negatives} negative, and a prediction needs at least {_MIN_PER_CLASS} of each."
    )


def _votes(
    profile: Profile, threshold: float, weights: Floats, positive: NDArray[np.bool_]
) -> list[Vote | None]:
    """Return a vote per row of `weights[people, training people]`, or None if the row is zero."""
    # To reach an interpolated quartile is to reach the observed value at or above it.
    place = -(-(len(positive) - 1) // 4)
    quartile = np.partition(weights, place, axis=1)[:, [place]]
    kept = weights * (weights >= quartile - TOLERANCE)
    totals = kept @ np.where(positive, 1.0, -1.0)
    return [
        Vote(
            profile.column,
            profile.days,
            score=round(total / weight, 6),
            threshold=round(threshold, 6),
            positive=total / weight > threshold + TOLERANCE,
        )
        if weight
        else None
        for total, weight in zip(totals.tolist(), kept.sum(axis=1).tolist(), strict=True)
    ]


def _count(participants: Sequence[str], ballots: list[list[Vote | None]]) -> list[Prediction]:
    """Turn `ballots[selected profiles][people]` into predictions. A tie is negative."""
    predictions = []
    for index, participant in enumerate(participants):
        votes = [vote for ballot in ballots if (vote := ballot[index]) is not None]
        if votes:
            share = sum(vote.positive for vote in votes) / len(votes)
            predictions.append(Prediction(participant, share, share > 0.5, votes=votes))
        else:
            predictions.append(Prediction(participant, reason=_NO_VOTE if ballots else _NO_FEATURE))
    return predictions
