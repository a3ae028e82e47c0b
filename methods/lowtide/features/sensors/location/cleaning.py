"""Drops the fixes that show where a person was not: duplicates, wrong times and cell towers.

Cleaning and smoothing take many passes, and each lets a fix affect more neighbours. They work in
overlapping windows on a fixed grid to bound that, so a day's track is the same whichever other days
and people are computed with it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...timeline import HOUR, MINUTE, Floats, Ints, Mask, rolled, run_starts

_CORE = 2 * HOUR
_MARGIN = _CORE // 2
WINDOW_REACH = _CORE + _MARGIN
"""No fix further off than this affects how a fix is cleaned or smoothed."""

NOISE_LIMIT = 3
"""Noise explains a distance between fixes of up to this many times their joint accuracy."""

FASTEST_KM_H = 250
"""Nothing on the ground travels faster."""

_DUPLICATE_GAP = 5_000
_DUPLICATE_ISOLATION = 5  # How many times longer the gaps on either side of duplicates are.
_JUMP = 2  # A leg this many times as fast as the travel beside it ends a run of fixes.
_OUTLIER_JUMP = 3  # A run is only an outlier if it is reached or left this many times as fast.
_DETOUR = 1.5
_WALKING_KM_H = 2
_SUDDEN = 90_000
_BRIEF_ABSENCE = 12 * MINUTE
_LONGEST_RUN = 20 * MINUTE
_FRESH_SHARE = 1 / 3
_MOST_PASSES = 12

_UNSTATED_ACCURACY_M = 15
_BEST_ACCURACY_M = 5
_WIDEST_SCATTER_M = 60


@dataclass(frozen=True)
class Windows:
    """Each fix twice: in the core of one window, and in the margin of the next or the last."""

    source: Ints
    """The fix's index in the track."""
    window: Ints
    time: Ints
    """Milliseconds from the start of the window."""
    position: Floats
    accuracy: Floats

    @classmethod
    def of(cls, time: Ints, position: Floats, accuracy: Floats) -> Windows:
        later = (time + _MARGIN) // _CORE
        window = np.concatenate([later, later - 1])
        order = np.argsort(window, kind="stable")
        source, window = np.tile(np.arange(len(time)), 2)[order], window[order]
        accuracy = np.where(
            accuracy > 0, np.maximum(accuracy, _BEST_ACCURACY_M), _UNSTATED_ACCURACY_M
        )
        return cls(
            source,
            np.cumsum(run_starts(window)) - 1,
            time[source] - window * _CORE + _MARGIN,
            position.take(source, axis=0),
            accuracy[source],
        )

    def __len__(self) -> int:
        return len(self.source)

    @property
    def is_core(self) -> Mask:
        return (self.time >= _MARGIN) & (self.time < _MARGIN + _CORE)

    @cached_property
    def scatter(self) -> Floats:
        """A number from 0 to 1 for each fix, which looks random but follows from its time."""
        square = self.time**2
        return np.asarray((square - square // 1009 * 1009) / 1009)

    def where(self, chosen: Mask) -> Windows:
        if chosen.all():
            return self
        columns = self.source, self.window, self.time, self.position, self.accuracy
        return Windows(*(column.compress(chosen, axis=0) for column in columns))

    def with_observed_accuracy(self) -> Windows:
        """Worsen the accuracies of a window whose fixes scatter more than they claim to.

        Noise takes a step and takes it back, whereas travel seldom does, so the part of each step
        that the next one undoes measures the noise.
        """
        step = np.diff(self.position, axis=0)
        undone = np.clip(-np.einsum("ij,ij->i", step[:-1], step[1:]), 0, _WIDEST_SCATTER_M**2)
        claimed = np.maximum.reduce([self.accuracy[:-2], self.accuracy[1:-1], self.accuracy[2:]])
        whole = self.window[:-2] == self.window[2:]
        window, count = self.window[2:][whole], self.window.max(initial=0) + 1
        excess = np.bincount(window, (undone / claimed**2)[whole], count)
        factor = np.sqrt(excess / np.maximum(np.bincount(window, minlength=count), 1))
        observed = np.minimum(self.accuracy * factor[self.window], _WIDEST_SCATTER_M)
        return replace(self, accuracy=np.maximum(self.accuracy, observed))


def lengths(vectors: Floats) -> Floats:
    squares = vectors * vectors
    metres: Floats = np.sqrt(squares[:, 0] + squares[:, 1] + squares[:, 2])
    return metres


def previous(values: Floats, edge: float) -> Floats:
    """Return each element's predecessor, and `edge` for the first."""
    return np.concatenate([[edge], values])[:-1]


def following(values: Floats, edge: float) -> Floats:
    """Return each element's successor, and `edge` for the last."""
    return np.concatenate([values, [edge]])[1:]


def without_outliers(fixes: Windows) -> Windows:
    """Return the fixes that are left once duplicates and runs of outliers are dropped."""
    fixes = fixes.where(~_duplicates(fixes))
    # Most windows have no leg longer than noise, and need no closer look.
    metres, accuracy, _ = _steps(fixes, 1)
    doubtful = _in_windows_of(fixes, np.flatnonzero(metres > NOISE_LIMIT * accuracy))
    if not doubtful.any():
        return fixes
    is_kept = np.ones(len(fixes), dtype=bool)
    is_kept[doubtful] = _inliers(fixes.where(doubtful))
    return fixes.where(is_kept)


def _in_windows_of(fixes: Windows, chosen: Ints) -> Mask:
    """Mark the fixes that share a window with a chosen one."""
    counts = np.bincount(fixes.window[chosen], minlength=fixes.window.max(initial=0) + 1)
    return counts[fixes.window] > 0


def _inliers(fixes: Windows) -> Mask:
    """Mark the fixes that are no outliers. Dropping one run of outliers may show another."""
    visits, weight = _recurrence(fixes)
    is_kept = unsettled = np.ones(len(fixes), dtype=bool)
    for _ in range(_MOST_PASSES):
        if not unsettled.any():
            break
        outliers = _outlier_runs(fixes.where(unsettled), visits[unsettled], weight[unsettled])
        dropped = np.flatnonzero(unsettled)[outliers]
        is_kept[dropped] = False
        unsettled = is_kept & _in_windows_of(fixes, dropped)
    return is_kept


def _duplicates(fixes: Windows) -> Mask:
    """Mark the less accurate, or else the later, of two lone fixes a moment apart."""
    gap = np.where(np.diff(fixes.window) == 0, np.diff(fixes.time), np.inf)
    around = np.minimum(previous(gap, np.inf), following(gap, np.inf))
    first = np.flatnonzero((gap <= _DUPLICATE_GAP) & (around > _DUPLICATE_ISOLATION * gap))
    lesser = np.zeros(len(fixes), dtype=bool)
    lesser[first + (fixes.accuracy[first] <= fixes.accuracy[first + 1])] = True
    return lesser


def _recurrence(fixes: Windows) -> tuple[Floats, Floats]:
    """Return how many times the phone comes to each fix's very coordinates, and the fix's weight.

    Measured positions do not recur to the centimetre; those of towers and access points do. Beside
    enough measured positions they weigh next to nothing. Without, the most frequent weighs most.
    """
    x, y, z = fixes.position.T
    # One number sorts faster than four: the window, then the last 40 bits of a mix of the axes.
    spot = (fixes.window << 40) | ((x + np.pi * y + np.e * z).view(np.int64) & ((1 << 40) - 1))
    same = np.unique(spot, return_inverse=True)[1]
    visits = np.bincount(same, run_starts(same)).astype(np.float64)[same]
    recurs = visits > 1
    fresh = np.bincount(fixes.window, ~recurs)[fixes.window]
    total = np.bincount(fixes.window)[fixes.window]
    share = np.bincount(same)[same] / total
    return visits, np.where(recurs, share * np.where(fresh > _FRESH_SHARE * total, 0.5, total), 1)


def _legs(fixes: Windows, start: Ints | slice, end: Ints | slice) -> tuple[Floats, Floats, Floats]:
    """Return the metres, joint accuracy and milliseconds between fixes; NaN across windows."""
    gap = fixes.time[end] - fixes.time[start]
    exists = (fixes.window[start] == fixes.window[end]) & (gap > 0)
    metres = lengths(fixes.position[end] - fixes.position[start])
    accuracy = np.sqrt(fixes.accuracy[start] ** 2 + fixes.accuracy[end] ** 2)
    return np.where(exists, metres, np.nan), accuracy, np.where(exists, gap, np.nan)


def _steps(fixes: Windows, step: int) -> tuple[Floats, ...]:
    """Return the leg from each fix to the one `step` later."""
    beyond = np.full(min(step, len(fixes)), np.nan)
    legs = _legs(fixes, slice(None, -step), slice(step, None))
    return tuple(np.concatenate([part, beyond]) for part in legs)


def _km_h(metres: Floats, accuracy: Floats, gap: Floats) -> Floats:
    """Return the speed of the part of a leg that its accuracy does not explain."""
    return np.asarray(np.maximum(metres - accuracy, 0) * 3600 / gap)


def _outlier_runs(fixes: Windows, visits: Floats, weight: Floats) -> Mask:
    """Mark runs of fixes that the track jumps to and back from, out of step with its pace."""
    metres, accuracy, gap = _steps(fixes, 1)
    km_h, over_two = _km_h(metres, accuracy, gap), _km_h(*_steps(fixes, 2))
    # The pace that leads to a fix and on from it. Skipping a fix sees past another outlier.
    pace_to = np.fmin(previous(km_h, np.nan), previous(previous(over_two, np.nan), np.nan))
    pace_from = np.fmin(km_h, over_two)
    pace = np.fmax(np.fmin(pace_to, following(pace_from, np.nan)), 0)
    # Coordinates seen only twice may be those of a stretch of fixes sent again with wrong times.
    by_recurring = np.maximum(visits, rolled(visits, -1)) > 2
    in_noise_units = metres / accuracy
    ends = np.isnan(gap) | (
        (in_noise_units > NOISE_LIMIT)
        & ((km_h > np.minimum(_JUMP * pace, FASTEST_KM_H)) | by_recurring)
    )
    last = np.flatnonzero(ends)
    first = np.concatenate([[0], last[:-1] + 1])
    count, span = last - first + 1, fixes.time[last] - fixes.time[first]

    # The leg before a window's first run is another window's last, so it is NaN too.
    into, out = first - 1, last
    onward = (last + 1) % len(fixes)
    has_before, has_after = ~np.isnan(gap[into]), ~np.isnan(gap[out])
    bypass = _legs(fixes, into, np.where(has_before & has_after, onward, into))
    within = np.add.reduceat(np.where(ends, 0, km_h * gap), first) / np.maximum(span, 1)
    beside = np.fmax(pace_to[into], pace_from[onward])
    on_the_way = np.minimum(pace_to[into], pace_from[onward]) > _WALKING_KM_H
    jump = np.fmax(km_h[into], km_h[out])
    own_pace = np.fmax(within, _km_h(*bypass))
    is_detour = metres[into] + metres[out] > _DETOUR * (bypass[0] - own_pace * span / 3600)
    is_edge = has_before != has_after
    is_tower = np.logical_and.reduceat(visits > 1, first)

    # Where fixes are sparse, a real errand looks the same, so it takes more to drop one.
    no_errand = (
        (np.maximum(gap[into], gap[out]) <= _SUDDEN)
        | ((count == 1) & (bypass[2] <= _BRIEF_ABSENCE))
        | on_the_way
    )
    # One unlucky step in a noisy walk must not cost all the fixes up to the next such step.
    is_clear = (count == 1) | (
        np.minimum(in_noise_units[into], in_noise_units[out]) > 2 * NOISE_LIMIT
    )
    out_of_step = (
        is_detour & is_clear & no_errand & (jump > _OUTLIER_JUMP * np.fmax(own_pace, beside))
    )
    recurring = is_tower & (is_detour | is_edge) & (jump > _JUMP * own_pace)
    suspect = (out_of_step | recurring) & (span <= _LONGEST_RUN)

    # Between two runs of outliers a true run looks like one, so the least supported goes first.
    support = np.where(is_tower, weight[first], np.add.reduceat(weight, first))
    support = support + 1e-3 / fixes.accuracy[first]
    suspect &= support < np.maximum(
        previous(support, 0) * has_before, following(support, 0) * has_after
    )
    impossible = (count == 1) & (np.minimum(km_h[into], km_h[out]) > FASTEST_KM_H)
    rank = np.where(suspect, support, np.inf)
    weakest = ~(has_before & (previous(rank, np.inf) <= rank)) & ~(
        has_after & (following(rank, np.inf) < rank)
    )
    outliers = suspect & weakest
    waits = (has_before & rolled(outliers, 1)) | (has_after & rolled(outliers, -1))
    return np.repeat(outliers | (impossible & ~waits), count)
