"""Behaviour profiles and Algorithm 1: all the work that needs no label.

A profile is one column on weekdays or on weekends. Arrays here are `[profiles, people, days]`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lowtide.relevance.cohort import Cohort

Floats = NDArray[np.float64]
Levels = NDArray[np.int8]
Days = Literal["weekdays", "weekends"]

MISSING, LOW, MEDIUM, HIGH = 0, 1, 2, 3
MIN_SHARED_DAYS = 3
# Tertiles make exact ties common. Numbers this close are equal, so float noise decides nothing.
TOLERANCE = 1e-9
# Weights are multiples of 1 / _GRID, which makes their sums exact for up to 8,192 people. Taking
# a person out of a sum then leaves no trace of their label, and an empty sum is exactly zero.
_GRID = 2.0**40
# Numbers in one temporary array: few enough to stay in the processor's cache.
_CHUNK_SIZE = 100_000


def chunks(count: int, size_of_each: int) -> Iterator[slice]:
    """Split `count` items, each of which needs `size_of_each` numbers, into cache-sized runs."""
    step = max(1, _CHUNK_SIZE // max(1, size_of_each))
    return (slice(start, start + step) for start in range(0, count, step))


def tertiles(series: NDArray[np.float32]) -> Levels:
    """Turn each series (the last axis) into its own low, medium and high thirds.

    A value on a cut takes the lower level. A series with under three days, or with one level
    throughout, comes back all missing: imputed, it would only describe where its gaps are.

    >>> tertiles(np.array([40, 10, np.nan, 30, 20], dtype=np.float32))
    array([3, 1, 0, 2, 1], dtype=int8)
    """
    present = ~np.isnan(series)
    count = present.sum(axis=-1, keepdims=True)
    ordered = np.sort(series, axis=-1)
    levels = present.astype(np.int8)
    for third in (1, 2):
        # To exceed an interpolated quantile is to exceed the observed value at or below it.
        levels += series > np.take_along_axis(ordered, third * (count - 1) // 3, axis=-1)
    levels *= (count >= MIN_SHARED_DAYS) & (levels > LOW).any(axis=-1, keepdims=True)
    return levels


def impute(levels: Levels, donors: Levels) -> Floats:
    """Fill each missing day from the donors who have it, weighted by correlation (Algorithm 1).

    The value is 2 + sum(r (x - 2)) / sum(|r|), which stays within 1 to 3 when some r are
    negative, and is 2 when every r is zero.
    """
    x, has_x = _centred(levels)
    y, has_y = _centred(donors)
    # Pearson's r over the days that both have, from sums of small whole numbers, which are exact.
    shared = has_x @ has_y.mT
    sum_x, sum_y = x @ has_y.mT, has_x @ y.mT
    covariance = shared * (x @ y.mT) - sum_x * sum_y
    spread_x = shared * (x**2 @ has_y.mT) - sum_x**2
    spread_y = shared * (has_x @ (y**2).mT) - sum_y**2
    covariance *= shared >= MIN_SHARED_DAYS
    r = covariance / np.sqrt(np.maximum(spread_x * spread_y, 1))
    return np.where(has_x, levels, MEDIUM + ratio(r @ y, np.abs(r) @ has_y))


def standardise(imputed: Floats) -> Floats:
    """Centre each series and scale it to length 1, so that a dot product is a correlation."""
    centred = imputed - imputed.mean(axis=-1, keepdims=True)
    return ratio(centred, np.linalg.norm(centred, axis=-1, keepdims=True))


def relevance(patterns: Floats, others: Floats) -> Floats:
    """Return the squared correlations of standardised series, `[profiles, people, others]`."""
    weights: Floats = np.rint((patterns @ others.mT) ** 2 * _GRID) / _GRID
    return weights


def mutual_relevance(patterns: Floats) -> Floats:
    """Return everyone's relevance to everyone else, and zero to themselves."""
    return relevance(patterns, patterns) * (1 - np.eye(patterns.shape[1]))


def ratio(total: Floats, weight: Floats) -> Floats:
    """Divide a weighted sum by its weight. Where there is no weight, the sum and result are 0."""
    return total / np.maximum(weight, np.finfo(np.float64).tiny)


def _centred(levels: Levels) -> tuple[Floats, Floats]:
    """Return the levels as -1, 0 and 1, with 0 for missing, and a mask of the days present."""
    present = (levels != MISSING).astype(np.float64)
    return (levels - MEDIUM) * present, present


@dataclass(frozen=True, eq=False)
class Profile:
    """One column on one kind of day, for the training people.

    Attributes:
        levels: Their tertiles, `[people, days]`.
        patterns: The same, imputed and standardised.
    """

    column: str
    days: Days
    levels: Levels
    patterns: Floats

    def patterns_of(self, cohort: Cohort, rows: Sequence[int]) -> Floats:
        """Return the patterns of other people, imputed from the training people alone."""
        series = cohort.values[rows, :, list(cohort.columns).index(self.column)]
        levels = tertiles(series[:, _day_masks(cohort)[self.days]])
        return standardise(impute(levels, self.levels))


def build_profiles(cohort: Cohort, rows: Sequence[int]) -> list[Profile]:
    """Return the profiles of the people in `rows`, ordered by column name, weekdays first.

    Profiles in which nobody is relevant to anybody, such as empty and constant ones, are left out.
    """
    profiles = []
    for days, mask in _day_masks(cohort).items():
        if mask.sum() < MIN_SHARED_DAYS:
            continue
        for chunk in chunks(len(cohort.columns), len(rows) * max(len(rows), len(mask))):
            levels = tertiles(np.moveaxis(cohort.values[rows, :, chunk][:, mask], 2, 0).copy())
            patterns = standardise(impute(levels, levels))
            names = cohort.columns[chunk]
            for index in np.flatnonzero(mutual_relevance(patterns).any(axis=(1, 2))).tolist():
                profiles.append(Profile(names[index], days, levels[index], patterns[index]))
    return sorted(profiles, key=lambda profile: (profile.column, profile.days))


def _day_masks(cohort: Cohort) -> dict[Days, NDArray[np.bool_]]:
    weekdays = np.is_busday(cohort.dates)
    return {"weekdays": weekdays, "weekends": ~weekdays}
