"""The loops that run once per fold, profile and labelling, compiled with Numba.

Numba is slow to import, so import this module where it is used. Machine code is cached on disk.
"""

from __future__ import annotations

import numpy as np
from numba import njit
from numpy.typing import NDArray

from lowtide.relevance.profiles import (
    GRID,
    MEDIUM,
    MIN_SHARED_DAYS,
    MISSING,
    TOLERANCE,
    Floats,
    Levels,
    Rows,
)

_compiled = njit(cache=True, error_model="numpy", nogil=True)


@_compiled
def patterns_without(levels: Levels, pull: Floats, weight: Floats, out: Rows, into: Floats) -> None:
    """Write what `standardise(impute(...))` gives when the people in `out` are no donors.

    All arrays are one profile's `[days, people]`. `pull` and `weight` are the two sums of the
    imputation over everyone, from which the terms of `out` are subtracted.
    """
    days, people = levels.shape
    left = np.empty((days, people))
    for day in range(days):
        for i in range(people):
            into[day, i], left[day, i] = pull[day, i], weight[day, i]
    for donor in out:
        r = _correlations(levels, donor)
        for day in range(days):
            if levels[day, donor] != MISSING:
                y = float(levels[day, donor] - MEDIUM)
                for i in range(people):
                    into[day, i] -= r[i] * y
                for i in range(people):
                    left[day, i] -= abs(r[i])
    total, length = np.zeros(people), np.zeros(people)
    for day in range(days):
        for i in range(people):
            filled = into[day, i] / max(left[day, i], 1 / GRID)
            into[day, i] = filled if levels[day, i] == MISSING else levels[day, i] - MEDIUM
        for i in range(people):
            total[i] += into[day, i]
    for i in range(people):
        total[i] /= days
    for day in range(days):
        for i in range(people):
            into[day, i] -= total[i]
            length[i] += into[day, i] ** 2
    for i in range(people):
        length[i] = 1 / np.sqrt(length[i]) if length[i] else 0
    for day in range(days):
        for i in range(people):
            into[day, i] *= length[i]


@_compiled
def _correlations(levels: Levels, donor: int) -> Floats:
    """Return everyone's r with one donor, to the last bit as `profiles.donations` has it."""
    days, people = levels.shape
    # By the donor's level: the days shared, and the sums of the other's level and its square.
    sums = np.zeros((4, 3, people), dtype=np.int32)
    for day in range(days):
        count, first, second = sums[levels[day, donor]]
        for i in range(people):
            x = levels[day, i]
            count[i] += x != MISSING
            first[i] += x
            second[i] += x * x
    r = np.empty(people)
    for i in range(people):
        shared = sum_x = sum_xx = sum_y = sum_yy = sum_xy = 0.0
        for y in range(1, 4):
            shared += sums[y, 0, i]
            sum_y += y * sums[y, 0, i]
            sum_yy += y * y * sums[y, 0, i]
            sum_x += sums[y, 1, i]
            sum_xy += y * sums[y, 1, i]
            sum_xx += sums[y, 2, i]
        spread = (shared * sum_xx - sum_x**2) * (shared * sum_yy - sum_y**2)
        covariance = (shared * sum_xy - sum_x * sum_y) * (shared >= MIN_SHARED_DAYS)
        r[i] = np.rint(covariance / np.sqrt(max(spread, 1.0)) * GRID) / GRID
    return r


@_compiled
def rounds(r: Floats, signs: Floats, correct: NDArray[np.int16], thresholds: Floats) -> bool:
    """Run Algorithm 2's rounds on one profile, and tell whether anybody is relevant to anybody.

    A label score is a ratio of two weighted sums, so a round subtracts one term from each.
    Someone to whom nobody is relevant has no score and counts as wrong. Where a whole class has no
    score, the round has no threshold and nobody is correct.

    Args:
        r: Correlations, `[people, people]`. They are overwritten.
        signs: Labels as -1 and 1, `[labellings, people]`.
        correct: Receives the number classified correctly, `[labellings, rounds]`.
        thresholds: Receives the mean threshold of each labelling.
    """
    people = len(r)
    weights = r
    for i in range(people):
        for j in range(people):
            weights[i, j] = np.rint(r[i, j] ** 2 * GRID) / GRID
        weights[i, i] = 0
    whole = np.ones(people) @ weights
    if not whole.any():
        return False
    inverse = np.empty((people, people))  # [person scored, round], and 0 where there is no score
    for i in range(people):
        for j in range(people):
            left = whole[i] - weights[i, j]
            inverse[i, j] = 1 / left if left > 0 else 0.0
        inverse[i, i] = 0
    totals = signs @ weights
    sums, counts = np.empty((2, people)), np.empty((2, people))
    cut, right = np.empty(people), np.empty(people)
    for labelling in range(len(signs)):
        sign = signs[labelling]
        sums[:], counts[:], right[:] = 0, 0, 0
        for i in range(people):
            side, total = int(sign[i] > 0), totals[labelling, i]
            for j in range(people):
                sums[side, j] += (total - weights[i, j] * sign[j]) * inverse[i, j]
                counts[side, j] += 1.0 if inverse[i, j] > 0 else 0.0
        for j in range(people):
            cut[j] = (sums[0, j] / counts[0, j] + sums[1, j] / counts[1, j]) / 2
        for i in range(people):
            positive, total = sign[i] > 0, totals[labelling, i]
            for j in range(people):
                above = (total - weights[i, j] * sign[j]) * inverse[i, j] > cut[j] + TOLERANCE
                right[j] += 1.0 if (above == positive) & (inverse[i, j] > 0) else 0.0
        total, defined = 0.0, 0
        for j in range(people):
            if not np.isnan(cut[j]):
                correct[labelling, j] = right[j]
                total, defined = total + cut[j], defined + 1
        thresholds[labelling] = total / max(defined, 1)
    return True
