"""Algorithm 2: which profiles tell the labels apart, and at what threshold.

Each round leaves one person out, scores the rest from each other's labels and ranks the profiles
by how many they get right. A label score is a ratio of two weighted sums, so leaving a person out
subtracts one term from each and no correlation is computed again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lowtide.relevance.profiles import TOLERANCE, Floats, Profile, chunks, mutual_relevance, ratio

Selection = dict[int, float]
"""The threshold of each selected profile, by the profile's position, best profile first."""

_RANKED_ONE_IN = 10  # The top 10% earn points in a round,
_SELECTED_ONE_IN = 20  # and the top 5% by points are selected.


def select(profiles: Sequence[Profile], positive: NDArray[np.bool_]) -> Selection:
    """Select profiles on all the training people. Time grows with people squared."""
    people = len(positive)
    correct = np.zeros((people, len(profiles)), dtype=np.int16)
    thresholds = np.zeros((people, len(profiles)))
    for chunk, sums in _label_sums(profiles, positive):
        correct[:, chunk], thresholds[:, chunk] = sums.rounds()
    defined = ~np.isnan(thresholds)
    return _choose(correct, people - 1, ratio(np.nansum(thresholds, axis=0), defined.sum(axis=0)))


def select_without_each(
    profiles: Sequence[Profile], positive: NDArray[np.bool_]
) -> list[Selection]:
    """Return, for each person, what `select` gives without them. Time grows with people cubed.

    The round that leaves out b while a is held out is also the round that leaves out a while b is
    held out, so each pair is computed once.
    """
    people = len(positive)
    correct = np.zeros((people, people, len(profiles)), dtype=np.int16)
    totals, counts = np.zeros((2, people, len(profiles)))
    for chunk, sums in _label_sums(profiles, positive):
        right = np.zeros_like(correct[:, :, chunk])
        thresholds = np.full(right.shape, np.nan)
        for person in range(people - 1):
            later = slice(person + 1, None)
            right[person, later], thresholds[person, later] = sums.rounds(held_out=person)
            thresholds[later, person] = thresholds[person, later]
        correct[:, :, chunk] = right + right.swapaxes(0, 1)
        totals[:, chunk] = np.nansum(thresholds, axis=1)
        counts[:, chunk] = (~np.isnan(thresholds)).sum(axis=1)
    means = ratio(totals, counts)
    return [
        _choose(np.delete(correct[person], person, axis=0), people - 2, means[person])
        for person in range(people)
    ]


class _LabelSums:
    """The sums behind everyone's label score in a few profiles, and each person's part in them."""

    def __init__(self, patterns: Floats, positive: NDArray[np.bool_]) -> None:
        self._positive = positive
        # [person giving the term, profile, person scored]
        self._weights = np.ascontiguousarray(mutual_relevance(patterns).swapaxes(0, 1))
        self._terms = self._weights * np.where(positive, 1.0, -1.0)[:, None, None]
        self._weight, self._total = self._weights.sum(axis=0), self._terms.sum(axis=0)
        # Reused, because asking the system for fresh memory costs as much as the arithmetic.
        self._scratch = np.empty((2, *self._weights.shape))

    def rounds(self, held_out: int | None = None) -> tuple[NDArray[np.int16], Floats]:
        """Leave out each person in turn, or `held_out` together with each person after them.

        Returns the number of people classified correctly and the threshold, both
        `[rounds, profiles]`. Someone to whom nobody is relevant has no score and counts as wrong.
        Where a whole class has no score, the threshold is NaN and nobody is correct.
        """
        first, weight, total = 0, self._weight, self._total
        if held_out is not None:
            first = held_out + 1
            weight, total = weight - self._weights[held_out], total - self._terms[held_out]
            weight[:, held_out] = 0
        weight = np.subtract(weight, self._weights[first:], out=self._scratch[0, first:])
        total = np.subtract(total, self._terms[first:], out=self._scratch[1, first:])
        left_out = np.arange(first, len(self._positive))
        weight[left_out - first, :, left_out] = 0

        scored = weight > 0
        np.copyto(weight, np.inf, where=~scored)  # Their score of 0 adds nothing to a class's sum.
        scores = np.divide(total, weight, out=total)
        rows = scores.reshape(-1, len(self._positive))
        thresholds = np.zeros(scores.shape[:2])
        with np.errstate(invalid="ignore"):
            for members in (self._positive, ~self._positive):
                thresholds += (rows @ members).reshape(thresholds.shape) / _count(scored & members)
        thresholds /= 2
        right = ((scores > thresholds[..., None] + TOLERANCE) == self._positive) & scored
        return _count(right) * ~np.isnan(thresholds), thresholds


def _count(mask: NDArray[np.bool_]) -> NDArray[np.int16]:
    counts: NDArray[np.int16] = mask.sum(axis=-1, dtype=np.int16)
    return counts


def _label_sums(
    profiles: Sequence[Profile], positive: NDArray[np.bool_]
) -> Iterator[tuple[slice, _LabelSums]]:
    for chunk in chunks(len(profiles), len(positive) ** 2):
        # Weekdays and weekends differ in length. Trailing zeros change no dot product.
        length = max(profile.patterns.shape[1] for profile in profiles[chunk])
        patterns = np.zeros((len(profiles[chunk]), len(positive), length))
        for padded, profile in zip(patterns, profiles[chunk], strict=True):
            padded[:, : profile.patterns.shape[1]] = profile.patterns
        yield chunk, _LabelSums(patterns, positive)


def _choose(correct: NDArray[np.int16], people: int, thresholds: Floats) -> Selection:
    """Rank profiles by `correct[rounds, profiles]`, each a count out of `people`.

    Profiles that tie in a round earn the same points. A tie in points goes to the one with more
    correct over all rounds, then to the earlier one.
    """
    points = np.zeros(correct.shape[1], dtype=np.int64)
    passing = 2 * np.arange(people + 1) >= people
    for counts in correct:
        tally = np.bincount(counts, minlength=people + 1) * passing
        better = tally.sum() - tally.cumsum()
        places = -(-tally.sum() // _RANKED_ONE_IN)
        points += (np.maximum(places - better, 0) * passing)[counts]
    order = np.lexsort((-correct.sum(axis=0), -points))
    best = order[: -(-len(points) // _SELECTED_ONE_IN)]
    return {int(index): float(thresholds[index]) for index in best if points[index] > 0}
