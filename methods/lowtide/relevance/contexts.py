"""The search inside Algorithm 4: the contexts in which a person differs most from a group.

It is Apriori on bitsets. A condition is one feature at one level, and a bit is a day on which it
held and the outcome was measured. Missing days set no bit, so nothing imputed is ever counted.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowtide.relevance.cohort import HIGH, LOW, MEDIUM, MISSING, Levels
from lowtide.relevance.profiles import chunks

MIN_PEOPLE = 3
MAX_CONDITIONS = 3
RULES_PER_FEATURE = 3
# A context must hold on this many days, and on one in so many of those with a measured outcome.
_PERSON_DAYS, _PERSON_ONE_IN = 3, 4
_GROUP_DAYS, _GROUP_ONE_IN = 6, 10

_LEVELS = np.array([LOW, MEDIUM, HIGH], dtype=np.int8)
Bits = NDArray[np.uint32]
Counts = NDArray[np.int32]
Contexts = NDArray[np.intp]
"""`[conditions of each, contexts]`, holding the numbers of conditions in rising order."""


class Pair(NamedTuple):
    """A context as (feature's position, level), and each side's days at each outcome level."""

    context: list[tuple[int, int]]
    person: list[int]
    group: list[int]


def best_pairs(features: Levels, outcome: Levels) -> list[Pair]:
    """Return the contexts with the largest gap in confidence, largest first.

    Only those count in which the person's most common level is not the group's.
    Ties go to the shorter context, then to more of the person's days, then to the earlier features
    and lower levels. A context is passed over if a better one covers all its days of the person's.

    Args:
        features: `[features, people, days]`, the person first and then the group.
        outcome: `[people, days]`.
    """
    found = list(_frequent(features, outcome))
    if not found:
        return []
    contexts, *parts = zip(*found, strict=True)
    days, person, group = map(np.hstack, parts)
    own, theirs = person.sum(axis=0), group.sum(axis=0)
    # One division of whole numbers, so that equal gaps are equal floats.
    gaps = np.abs(person.max(axis=0) * theirs - group.max(axis=0) * own) / (own * theirs)
    gaps *= person.argmax(axis=0) != group.argmax(axis=0)
    sizes = np.concatenate([np.full(block.shape[1], len(block)) for block in contexts])
    pairs: list[Pair] = []
    while len(pairs) < RULES_PER_FEATURE and gaps.any():
        tied = np.flatnonzero(gaps == gaps.max())
        best = tied[np.lexsort((-own[tied], sizes[tied]))[0]]
        conditions = contexts[sizes[best] - 1][:, best - (sizes < sizes[best]).sum()].tolist()
        context = [(number // 3, LOW + number % 3) for number in conditions]
        pairs.append(Pair(context, person[:, best].tolist(), group[:, best].tolist()))
        gaps *= (days & ~days[:, [best]]).any(axis=0)
    return pairs


def _frequent(features: Levels, outcome: Levels) -> Iterator[tuple[Contexts, Bits, Counts, Counts]]:
    """Yield, for each size, the contexts that both sides support, the person's days, and counts."""
    measured = outcome != MISSING
    least_own = max(_PERSON_DAYS, -(-int(measured[0].sum()) // _PERSON_ONE_IN))
    least_theirs = max(_GROUP_DAYS, -(-int(measured[1:].sum()) // _GROUP_ONE_IN))
    holds = (features[:, None] == _LEVELS[:, None, None]) & measured
    conditions = _pack(holds.reshape(-1, *outcome.shape))
    levels = _pack(outcome == _LEVELS[:, None, None])

    own = _count(conditions[0])
    contexts = np.flatnonzero((own >= least_own) & (own < measured[0].sum()))[None]
    while contexts.size:
        group, people = _tally(conditions[1:], levels[1:], contexts)
        kept = (people >= MIN_PEOPLE) & (group.sum(axis=0) >= least_theirs)
        contexts, group = contexts[:, kept], group[:, kept]
        person, _ = _tally(conditions[:1], levels[:1], contexts)
        yield contexts, _days(conditions[0], contexts), person, group
        if len(contexts) == MAX_CONDITIONS:
            return
        contexts = _extend(contexts, conditions[0], least_own)


def _extend(contexts: Contexts, conditions: Bits, least: int) -> Contexts:
    """Join contexts that differ only in their last condition, keeping their sorted order.

    The result must hold on `least` of the person's days, and each of its conditions must rule out
    one of them. A context that fails either test has no extension that passes.
    """
    prefixes = contexts[0] if len(contexts) > 1 else np.zeros_like(contexts[0])
    positions = np.arange(len(prefixes))
    later = np.searchsorted(prefixes, prefixes, side="right") - positions - 1
    left = np.repeat(positions, later)
    right = np.arange(len(left)) - np.repeat(later.cumsum() - later - positions - 1, later)
    days = _days(conditions, contexts)
    counts = _count(days)
    joint = _count(days.take(left, axis=1) & days.take(right, axis=1))
    kept = np.flatnonzero((joint >= least) & (joint < counts[left]) & (joint < counts[right]))
    joined = np.vstack([contexts[:, left[kept]], contexts[-1, right[kept]]])
    narrowed: Contexts = joined[:, joint[kept] < _count(_days(conditions, joined[1:]))]
    return narrowed


def _tally(conditions: Bits, levels: Bits, contexts: Contexts) -> tuple[Counts, Counts]:
    """Count each context's days at each outcome level, and the people whom they come from."""
    counts = np.zeros((len(_LEVELS), contexts.shape[1]), dtype=np.int32)
    people = np.zeros(contexts.shape[1], dtype=np.int32)
    for some in chunks(len(conditions), levels[0].size * contexts.shape[1]):
        days = _days(conditions[some], contexts)
        people += days.any(axis=1).sum(axis=0, dtype=np.int32)
        at_level = days[:, :, None] & levels[some, :, :, None]
        counts += _count(at_level).sum(axis=0, dtype=np.int32)
    return counts, people


def _pack(masks: NDArray[np.bool_]) -> Bits:
    """Turn `[masks, people, days]` into `[people, words, masks]`, 32 days to a word."""
    days = masks.shape[2]
    padded = np.zeros((*masks.shape[:2], days + -days % 32), dtype=np.bool_)
    padded[..., :days] = masks
    # Packing along a short axis is several times slower than packing all at once.
    words = np.packbits(padded).view(np.uint32).reshape(*masks.shape[:2], padded.shape[2] // 32)
    return np.ascontiguousarray(words.transpose(1, 2, 0))


def _days(conditions: Bits, contexts: Contexts) -> Bits:
    """Return the days in each context, `[words, contexts]` for a person or for each of several."""
    days: Bits = conditions.take(contexts[0], axis=-1)
    for numbers in contexts[1:]:
        days &= conditions.take(numbers, axis=-1)
    return days


def _count(days: Bits) -> Counts:
    counts: Counts = np.bitwise_count(days).sum(axis=0, dtype=np.int32)
    return counts
