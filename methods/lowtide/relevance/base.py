"""What the models share: who trains, who can be scored, and leaving a person's own data out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from itertools import compress
from typing import Literal

import numpy as np
from msgspec import Struct

from lowtide.relevance.cohort import (
    Cohort,
    Days,
    Flags,
    Floats,
    Rows,
    days_needed,
    eligible,
    require_same_layout,
    usable_days,
)

Measure = Literal["level", "variability", "trend"]

# With fewer, a round of selection or tuning would leave out a class's only member.
MIN_PER_CLASS = 2

MOST_LEFT_OUT_SINGLY = 100
"""Leave-one-out takes time in people cubed, so a larger cohort is held out in `FOLDS` folds."""
FOLDS = 5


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


class Contribution(Struct, frozen=True):
    """What one measure of one feature adds to one person's score.

    Attributes:
        value: The person's mean (level), standard deviation (variability) or change per week
            (trend), in the feature's unit.
        typical: The median of the same over the training people.
        weight: What it adds to the log-odds. Above zero speaks for a positive prediction.
    """

    column: str
    measure: Measure
    value: float
    typical: float
    weight: float


class Prediction(Struct, frozen=True):
    """The outcome for one person: `score`, `positive` and the evidence, or else a `reason`.

    Attributes:
        score: The share of votes that are positive (`relevance`), or a probability (`levels`).
        positive: Whether the score is above one half.
        reason: Why there is no score, as a sentence.
        votes: From `relevance`, best-ranked feature first.
        contributions: From `levels`, the ten largest in either direction, largest first.
    """

    participant: str
    score: float | None = None
    positive: bool | None = None
    reason: str | None = None
    votes: list[Vote] = []
    contributions: list[Contribution] = []


class Classifier(ABC):
    """Trains on the people of `training` who have a label and data on at least half the days.

    A cohort too poor to learn from is no error: predictions then carry the reason.

    Attributes:
        members: The training people, ordered by id.
        positive: Their labels.
    """

    def __init__(self, training: Cohort, labels: Mapping[str, bool]) -> None:
        self.members = training.only(eligible(training, labels))
        self.positive = np.array([labels[p] for p in self.members.participants], dtype=np.bool_)
        self._held_out: dict[str, Prediction] = {}

    @property
    def cohort_size(self) -> int:
        """How many people it trains on."""
        return len(self.positive)

    def predict(self, cohort: Cohort) -> list[Prediction]:
        """Return a prediction for each person, in order. None depends on who else is in `cohort`.

        A training person is scored from their training data, by a model that has seen neither
        their label nor their data. That takes a model for each fold, so predictions are remembered.

        Raises:
            ValueError: If the dates or columns are not those of the training cohort.
        """
        require_same_layout(cohort, self.members)
        members = {person: row for row, person in enumerate(self.members.participants)}
        predictions, newcomers = [], []
        untrainable = _too_few_labels(self.positive)
        for person, days in zip(cohort.participants, usable_days(cohort).tolist(), strict=True):
            if person in members:
                if person not in self._held_out:
                    self._held_out |= {p.participant: p for p in self._leave_out(members[person])}
                predictions.append(self._held_out[person])
            elif reason := _too_little_data(days, cohort) or untrainable:
                predictions.append(Prediction(person, reason=reason))
            else:
                newcomers.append(person)
        if newcomers:
            predictions += self._predict(np.arange(self.cohort_size), cohort.only(newcomers))
        by_person = {prediction.participant: prediction for prediction in predictions}
        return [by_person[person] for person in cohort.participants]

    def cross_validate(self, labellings: Flags, folds: Sequence[Rows]) -> Floats:
        """Score each fold of the members from the rest, under each of `labellings[:, members]`.

        Returns scores of the same shape, with NaN where `predict` would give a reason. Work that
        needs no label is done once a fold.
        """
        scores = np.full(labellings.shape, np.nan)
        for fold in folds:
            train = np.delete(np.arange(self.cohort_size), fold)
            usable = np.flatnonzero([not _too_few_labels(row) for row in labellings[:, train]])
            if len(usable):
                people = self.members.only([self.members.participants[row] for row in fold])
                known = labellings[np.ix_(usable, train)]
                scores[np.ix_(usable, fold)] = self._scores(train, known, people)
        return scores

    @cached_property
    def _folds(self) -> Rows:
        """Each member's fold. It follows from their id alone, so it stays as others join."""
        if self.cohort_size <= MOST_LEFT_OUT_SINGLY:
            return np.arange(self.cohort_size)
        digests = (blake2b(person.encode()).digest() for person in self.members.participants)
        return np.array([int.from_bytes(digest) % FOLDS for digest in digests])

    def _leave_out(self, row: int) -> list[Prediction]:
        """Predict everyone in a member's fold from the other folds."""
        is_out = self._folds == self._folds[row]
        people = list(compress(self.members.participants, is_out))
        if reason := _too_few_labels(self.positive[~is_out]):
            return [Prediction(person, reason=reason) for person in people]
        return self._predict(np.flatnonzero(~is_out), self.members.only(people))

    @abstractmethod
    def _predict(self, train: Rows, people: Cohort) -> list[Prediction]:
        """Predict `people` from the members in `train` alone."""

    @abstractmethod
    def _scores(self, train: Rows, labellings: Flags, people: Cohort) -> Floats:
        """Return the scores that `_predict` would give under each labelling of `train`."""


def _too_little_data(days: int, cohort: Cohort) -> str | None:
    needed = days_needed(cohort)
    if days >= needed:
        return None
    return (
        f"There is usable data on {days} of the window's {len(cohort.dates)} days, "
        f"and a prediction needs {needed}."
    )


def _too_few_labels(positive: Flags) -> str | None:
    if len(positive) == 0:
        return "No other participant has both a label and enough data to learn from."
    return too_few_of_each(positive, MIN_PER_CLASS, "a prediction", whose="The other")


def too_few_of_each(positive: Flags, least: int, purpose: str, whose: str = "The") -> str | None:
    """Say that there are too few labels for a `purpose`, unless each class has `least`."""
    positives, negatives = positive.sum(), (~positive).sum()
    if min(positives, negatives) >= least:
        return None
    return (
        f"{whose} labelled participants with enough data are {positives} positive and "
        f"{negatives} negative, and {purpose} needs at least {least} of each."
    )
