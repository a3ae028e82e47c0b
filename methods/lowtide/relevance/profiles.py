"""Behaviour profiles and Algorithm 1: all the work that needs no label.

A profile is one column on weekdays or on weekends. Arrays here are `[profiles, people, days]`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from lowtide.relevance.cohort import (
    GRID,
    LOW,
    MEDIUM,
    MIN_SHARED_DAYS,
    MISSING,
    Cohort,
    Days,
    Floats,
    Levels,
    Rows,
)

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
    return np.where(levels != MISSING, levels, MEDIUM + ratio(*donations(levels, donors)))


def donations(levels: Levels, donors: Levels) -> tuple[Floats, Floats]:
    """Return the imputation's sum(r (x - 2)) and sum(|r|) for every person and day."""
    from lowtide.relevance.kernels import donated

    pull, weight = np.empty((2, *levels.shape))
    for at in np.ndindex(levels.shape[:-2]):
        pull[at].T[:], weight[at].T[:] = donated(levels[at].T.copy(), donors[at].T.copy())
    return pull, weight


def standardise(imputed: Floats) -> Floats:
    """Centre each series and scale it to length 1, so that a dot product is a correlation."""
    centred = imputed - imputed.mean(axis=-1, keepdims=True)
    return ratio(centred, np.linalg.norm(centred, axis=-1, keepdims=True))


def relevance(patterns: Floats, others: Floats) -> Floats:
    """Return the squared correlations of standardised series, `[profiles, people, others]`."""
    weights: Floats = patterns @ others.mT
    # In place, since new arrays of this size cost more than the arithmetic.
    weights *= weights
    weights *= GRID
    np.rint(weights, out=weights)
    weights *= 1 / GRID
    return weights


def ratio(total: Floats, weight: Floats) -> Floats:
    """Divide a weighted sum by its weight. Where there is no weight, the sum and result are 0."""
    return total / np.maximum(weight, np.finfo(np.float64).tiny)


@dataclass(frozen=True, eq=False)
class Profile:
    """One column on one kind of day, for the training people. Its arrays are `[days, people]`.

    Attributes:
        column: The column's position in the cohort.
        mask: Which of the cohort's dates are its days.
        levels: The tertiles.
        pull, weight: Their `donations` to each other.
    """

    column: int
    days: Days
    mask: NDArray[np.bool_]
    levels: Levels
    pull: Floats
    weight: Floats

    def patterns(self, train: Rows, out: Rows) -> Floats:
        """Return the imputed, standardised series of `train`, with `out` (the rest) no donors."""
        from lowtide.relevance.kernels import patterns_without

        return patterns_without(self.levels, self.pull, self.weight, train, out)


def build_profiles(cohort: Cohort) -> list[Profile]:
    """Return the profiles that two or more people have, by column name, weekdays first."""
    profiles, people = [], len(cohort.participants)
    weekdays = np.is_busday(cohort.dates)
    masks: dict[Days, NDArray[np.bool_]] = {"weekdays": weekdays, "weekends": ~weekdays}
    for days, mask in masks.items():
        if mask.sum() < MIN_SHARED_DAYS:
            continue
        for chunk in chunks(len(cohort.columns), people * len(mask)):
            levels = tertiles(np.moveaxis(cohort.values[:, mask, chunk], 2, 0).copy())
            arrays = levels, *donations(levels, levels)
            for index in np.flatnonzero(levels.any(axis=2).sum(axis=1) > 1).tolist():
                own, pull, weight = (array[index].T.copy() for array in arrays)
                profiles.append(Profile(chunk.start + index, days, mask, own, pull, weight))
    return sorted(profiles, key=lambda profile: (cohort.columns[profile.column], profile.days))


def relevance_to(
    profiles: Sequence[Profile], people: Cohort, train: Rows, out: Rows
) -> Iterator[tuple[list[int], Floats]]:
    """Yield positions in `profiles`, and the relevance in those of `people` to `train`.

    `people` are imputed from `train` alone.
    """
    size = max(len(people.participants), len(people.dates)) * len(train)
    for days in get_args(Days):
        alike = [index for index, profile in enumerate(profiles) if profile.days == days]
        for chunk in chunks(len(alike), size):
            part = [profiles[index] for index in alike[chunk]]
            series = people.values[:, :, [profile.column for profile in part]][:, part[0].mask]
            donors = np.stack([profile.levels for profile in part]).mT[:, train]
            own = standardise(impute(tertiles(np.moveaxis(series, 2, 0)), donors))
            theirs = np.stack([profile.patterns(train, out) for profile in part])
            yield alike[chunk], relevance(own, theirs)
