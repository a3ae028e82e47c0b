"""The `levels` model: logistic regression on the absolute values that tertiles discard.

Each person is described by the level, variability and trend of every column. There are far more
of those than people, so the regression is solved in its dual form, with one unknown per person.
"""

from __future__ import annotations

from functools import cached_property
from typing import get_args

import numpy as np

from lowtide.relevance.base import Classifier, Contribution, Measure, Prediction
from lowtide.relevance.cohort import MIN_SHARED_DAYS, Cohort, Flags, Floats, Rows
from lowtide.relevance.logistic import Regression, probability
from lowtide.relevance.profiles import chunks, ratio

_MEASURES: tuple[Measure, ...] = get_args(Measure)
_SHOWN = 10
_CLIP = 3.0  # In mean absolute deviations, so that one broken sensor cannot decide a score.
_NO_OVERLAP = "This participant has no feature in which the labelled participants differ."


class LevelsClassifier(Classifier):
    """Predicts a label from how high, how variable and how fast changing a person's features are.

    The classes weigh the same, so a score is a probability for a study in which half are positive.

    >>> dates = np.arange("2026-03-02", "2026-03-06", dtype="datetime64[D]")
    >>> def cohort(**hours):
    ...     values = np.add.outer(list(hours.values()), [0, 1, 1, 0]).astype(np.float32)
    ...     return Cohort(list(hours), dates, ["sleep_hours:day"], values[:, :, None])
    >>> training = cohort(a=4, b=5, c=4, x=8, y=7, z=8)
    >>> classifier = LevelsClassifier(training, {name: name in "abc" for name in "abcxyz"})
    >>> [prediction] = classifier.predict(cohort(new=3))
    >>> top = prediction.contributions[0]
    >>> prediction.positive, top.measure, top.value, top.typical
    (True, 'level', 3.5, 6.5)
    """

    @cached_property
    def _measures(self) -> Floats:
        return measures(self.members)

    def _predict(self, train: Rows, people: Cohort) -> list[Prediction]:
        scale = _Scale(self._measures[train])
        weights, offset = Regression(scale.training, scale.measure).fit(self.positive[train])
        predictions = []
        for person, values in zip(people.participants, measures(people), strict=True):
            if not scale.covers(values):
                predictions.append(Prediction(person, reason=_NO_OVERLAP))
                continue
            terms = scale.apply(values) * weights
            score = float(probability(terms.sum() + offset).round(6))
            terms = terms.round(6)
            contributions = [
                Contribution(
                    people.columns[scale.column[index]],
                    _MEASURES[scale.measure[index]],
                    value=_rounded(values[scale.measure[index], scale.column[index]]),
                    typical=_rounded(scale.median[index]),
                    weight=float(terms[index]),
                )
                for index in np.argsort(-np.abs(terms), kind="stable")[:_SHOWN]
                if terms[index]
            ]
            predictions.append(Prediction(person, score, score > 0.5, contributions=contributions))
        return predictions

    def _scores(self, train: Rows, labellings: Flags, people: Cohort) -> Floats:
        scale, values = _Scale(self._measures[train]), measures(people)
        regression, scaled = Regression(scale.training, scale.measure), scale.apply(values)
        odds = [scaled @ weights + offset for weights, offset in map(regression.fit, labellings)]
        return np.where(scale.covers(values), probability(np.array(odds)).round(6), np.nan)


def measures(cohort: Cohort) -> Floats:
    """Return the mean, standard deviation and weekly slope, `[people, measures, columns]`.

    They are NaN for a column with under three days.
    """
    people, days, columns = cohort.values.shape
    result = np.empty((people, len(_MEASURES), columns))
    for chunk in chunks(people, days * columns):
        present = np.isfinite(cohort.values[chunk])
        count = present.sum(axis=1)
        values = np.where(present, cohort.values[chunk], 0).astype(np.float64)
        weeks = present * np.arange(days)[:, None] / 7
        level = ratio(values.sum(axis=1), count)
        values = (values - level[:, None]) * present
        weeks = (weeks - ratio(weeks.sum(axis=1), count)[:, None]) * present
        variability = np.sqrt((values**2).sum(axis=1) / np.maximum(count - 1, 1))
        trend = ratio((values * weeks).sum(axis=1), (weeks**2).sum(axis=1))
        # Rounding error must not pass for a difference between people once it is scaled up.
        trend *= np.abs(trend) > 1e-9 * variability
        stacked = np.stack([level, variability, trend], axis=1).astype(np.float32)
        result[chunk] = np.where(count[:, None] >= MIN_SHARED_DAYS, stacked, np.nan)
    return result


class _Scale:
    """Robust standard scores, learnt from the training people, for the measures they differ in.

    Attributes:
        measure, column, median: Which measure of which column each score is, and its median.
        training: The training people's scores, each with mean 0 and variance 1.
    """

    def __init__(self, training: Floats) -> None:
        varies = np.fmax.reduce(training) > np.fmin.reduce(training)
        self.measure, self.column = np.nonzero(varies)
        values = training[:, varies]
        count = (~np.isnan(values)).sum(axis=0)
        middle = np.stack([(count - 1) // 2, count // 2])
        self.median = np.take_along_axis(np.sort(values, axis=0), middle, axis=0).mean(axis=0)
        self._deviation = np.nansum(np.abs(values - self.median), axis=0) / count
        clipped = self._clipped(training)
        self._mean, self._spread = clipped.mean(axis=0), clipped.std(axis=0)
        self.training = (clipped - self._mean) / self._spread

    def apply(self, values: Floats) -> Floats:
        """Turn `[..., measures, columns]` into `[..., scores]`. A missing measure scores 0."""
        scores = (self._clipped(values) - self._mean) / self._spread
        return np.where(np.isnan(values[..., self.measure, self.column]), 0, scores)

    def covers(self, values: Floats) -> Flags:
        """Tell whether a person has any of the measures."""
        return np.asarray(~np.isnan(values[..., self.measure, self.column]).all(axis=-1))

    def _clipped(self, values: Floats) -> Floats:
        scores = (values[..., self.measure, self.column] - self.median) / self._deviation
        clipped: Floats = np.where(np.isnan(scores), 0, scores.clip(-_CLIP, _CLIP))
        return clipped


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
