"""The loops that run once per fold, profile and labelling."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from lowtide.compiled import compiled_for_threads
from lowtide.relevance.cohort import (
    GRID,
    HIGH,
    LOW,
    MEDIUM,
    MIN_SHARED_DAYS,
    MISSING,
    TOLERANCE,
    Floats,
    Levels,
    Rows,
)

_RANKED_ONE_IN = 10  # The top 10% of profiles earn points in a round.
_BITS = 20  # Enough for the sums of 100,000 days.


@compiled_for_threads
def patterns_without(
    levels: Levels, pull: Floats, weight: Floats, train: Rows, out: Rows
) -> Floats:
    """Return `standardise(impute(...))` of `train` when the people in `out` are no donors.

    The arguments are one profile's `[days, people]`. `pull` and `weight` are the two sums of the
    imputation over everyone, from which the terms of `out` are subtracted.
    """
    days, people = levels.shape
    into, left = donated(levels, np.ascontiguousarray(levels[:, out]))
    for day in range(days):
        for i in range(people):
            into[day, i] = pull[day, i] - into[day, i]
        for i in range(people):
            left[day, i] = weight[day, i] - left[day, i]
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
    patterns = np.empty((len(train), days))
    for row, person in enumerate(train):
        for day in range(days):
            patterns[row, day] = into[day, person] * length[person]
    return patterns


@compiled_for_threads
def donated(levels: Levels, donors: Levels) -> tuple[Floats, Floats]:
    """Return the imputation's sum(r (x - 2)) and sum(|r|). All four arrays are `[days, people]`."""
    r = _correlations(levels, donors)
    present = (donors != MISSING).astype(np.float64)
    pull = ((donors - MEDIUM) * present) @ r
    for donor in range(len(r)):
        for i in range(r.shape[1]):
            r[donor, i] = abs(r[donor, i])
    return pull, present @ r


@compiled_for_threads
def _correlations(levels: Levels, donors: Levels) -> Floats:
    """Return Pearson's r over the days that both have, `[donors, people]`, from exact sums."""
    days, people = levels.shape
    # A day adds 1, the level and its square to three fields of one integer, in one addition.
    terms = np.empty((days, people), dtype=np.int64)
    for day in range(days):
        for i in range(people):
            x = np.int64(levels[day, i])
            terms[day, i] = (x != MISSING) + (x << _BITS) + (x * x << 2 * _BITS)
    r, sums = np.empty((donors.shape[1], people)), np.empty((HIGH + 1, people), dtype=np.int64)
    for donor in range(len(r)):
        sums[:] = 0
        for day in range(days):
            if donors[day, donor] != MISSING:
                into, term = sums[donors[day, donor]], terms[day]
                for i in range(people):
                    into[i] += term[i]
        low, medium, high, row = sums[LOW], sums[MEDIUM], sums[HIGH], r[donor]
        for i in range(people):
            shared, sum_x, sum_xx = _fields(low[i] + medium[i] + high[i])
            sum_y, sum_xy, _ = _fields(low[i] + 2 * medium[i] + 3 * high[i])
            sum_yy, _, _ = _fields(low[i] + 4 * medium[i] + 9 * high[i])
            spread = (shared * sum_xx - sum_x**2) * (shared * sum_yy - sum_y**2)
            covariance = (shared * sum_xy - sum_x * sum_y) * (shared >= MIN_SHARED_DAYS)
            row[i] = np.rint(covariance / np.sqrt(max(spread, 1.0)) * GRID) / GRID
    return r


@compiled_for_threads
def _fields(sums: int) -> tuple[float, float, float]:
    mask = (1 << _BITS) - 1
    return float(sums & mask), float(sums >> _BITS & mask), float(sums >> 2 * _BITS)


@compiled_for_threads
def rounds(patterns: Floats, signs: Floats, correct: NDArray[np.int16], thresholds: Floats) -> bool:
    """Run Algorithm 2's rounds on one profile, and tell whether anybody is relevant to anybody.

    A label score is a ratio of two weighted sums, so a round subtracts one term from each.
    Someone to whom nobody is relevant has no score and counts as wrong. Where a whole class has no
    score, the round has no threshold and nobody is correct.

    Args:
        patterns: Standardised series, `[people, days]`.
        signs: Labels as -1 and 1, `[people, labellings]`.
        correct: Zeros, which become the number classified correctly, `[rounds, labellings]`.
        thresholds: Zeros, which become the mean threshold of each labelling.
    """
    people, labellings = signs.shape
    weights = patterns @ patterns.T
    whole = np.zeros(people)
    for i in range(people):
        weights[i, i] = 0
        for j in range(people):
            weights[i, j] = np.rint(weights[i, j] ** 2 * GRID) / GRID
            whole[j] += weights[i, j]
    if not whole.any():
        return False
    totals = weights @ signs
    cuts = np.empty(signs.shape)
    # The same arithmetic, with the longer axis innermost, where the processor does four at once.
    if labellings == 1:
        _one_labelling(weights, whole, totals.ravel(), signs.ravel(), correct.ravel(), cuts.ravel())
    else:
        _many_labellings(weights, whole, totals, signs, correct, cuts)
    defined = np.zeros(labellings)
    for out in range(people):
        for k in range(labellings):
            known = not np.isnan(cuts[out, k])
            correct[out, k] *= known
            thresholds[k] += cuts[out, k] if known else 0.0
            defined[k] += known
    for k in range(labellings):
        thresholds[k] /= max(defined[k], 1.0)
    return True


@compiled_for_threads
def _one_labelling(
    weights: Floats,
    whole: Floats,
    totals: Floats,
    signs: Floats,
    correct: NDArray[np.int16],
    cuts: Floats,
) -> None:
    """Write each round's threshold and count. The scores overwrite `weights`, NaN for none."""
    people = len(signs)
    sums, counts = np.zeros((2, people)), np.zeros((2, people))
    for i in range(people):
        scores, total, weight, side = weights[i], totals[i], whole[i], int(signs[i] > 0)
        for out in range(people):
            scores[out] = (total - scores[out] * signs[out]) / (weight - scores[out])
        scores[i] = np.nan
        for out in range(people):
            scored = not np.isnan(scores[out])
            sums[side, out] += scores[out] if scored else 0.0
            counts[side, out] += 1.0 if scored else 0.0
    for out in range(people):
        cuts[out] = (sums[0, out] / counts[0, out] + sums[1, out] / counts[1, out]) / 2
    for i in range(people):
        if signs[i] > 0:
            for out in range(people):
                correct[out] += weights[i, out] > cuts[out] + TOLERANCE
        else:
            for out in range(people):
                correct[out] += weights[i, out] <= cuts[out] + TOLERANCE


@compiled_for_threads
def _many_labellings(
    weights: Floats,
    whole: Floats,
    totals: Floats,
    signs: Floats,
    correct: NDArray[np.int16],
    cuts: Floats,
) -> None:
    """Write each round's threshold and count, for every labelling."""
    people, labellings = signs.shape
    everyone, signed = np.empty(labellings), np.empty(labellings)
    surplus, right = np.empty(labellings), np.empty(labellings)
    first_irrelevant = whole.argmin()
    for out in range(people):
        # Leaving out someone who is relevant to nobody changes nothing, whoever it is.
        if whole[out] == 0 and out > first_irrelevant:
            for k in range(labellings):
                cuts[out, k] = cuts[first_irrelevant, k]
                correct[out, k] = correct[first_irrelevant, k]
            continue
        everyone[:], signed[:], surplus[:], right[:], scored = 0, 0, 0, 0, 0
        for i in range(people):
            weight = weights[out, i]
            if i != out and whole[i] > weight:
                scale, scored = 1 / (whole[i] - weight), scored + 1
                for k in range(labellings):
                    score = (totals[i, k] - weight * signs[out, k]) * scale
                    everyone[k] += score
                    signed[k] += score * signs[i, k]
                    surplus[k] += signs[i, k]
        for k in range(labellings):
            positive = (everyone[k] + signed[k]) / (scored + surplus[k])
            negative = (everyone[k] - signed[k]) / (scored - surplus[k])
            cuts[out, k] = (positive + negative) / 2
        for i in range(people):
            weight = weights[out, i]
            if i != out and whole[i] > weight:
                scale = 1 / (whole[i] - weight)
                for k in range(labellings):
                    score = (totals[i, k] - weight * signs[out, k]) * scale
                    right[k] += signs[i, k] if score > cuts[out, k] + TOLERANCE else 0.0
        for k in range(labellings):
            # Every negative starts as correct. A score above the cut adds or removes one.
            correct[out, k] = (scored - surplus[k]) / 2 + right[k]


@compiled_for_threads
def points_earned(
    correct: NDArray[np.int16], rows: Rows
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the points and the number correct over all rounds, each `[rows, labellings]`.

    `correct[profiles, rounds, labellings]` holds counts of the other people, and only the profiles
    in `rows` compete. One that gets under half right earns nothing, and those that tie earn alike.
    """
    _, people, labellings = correct.shape
    points = np.zeros((len(rows), labellings), dtype=np.int64)
    totals = np.zeros_like(points)
    for out in range(people):
        tally = np.zeros((people, labellings), dtype=np.int64)
        for row in rows:
            for k in range(labellings):
                tally[correct[row, out, k], k] += 1
        worth = np.zeros_like(tally)
        for k in range(labellings):
            places = -(-tally[people // 2 :, k].sum() // _RANKED_ONE_IN)
            for count in range(people - 1, people // 2 - 1, -1):
                worth[count, k] = max(places, 0)
                places -= tally[count, k]
        for place, row in enumerate(rows):
            for k in range(labellings):
                points[place, k] += worth[correct[row, out, k], k]
                totals[place, k] += correct[row, out, k]
    return points, totals
