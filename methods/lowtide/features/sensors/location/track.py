"""Smooths cleaned fixes into a track: a phone at rest stays put, and a path runs through means."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...settings import FeatureSettings
from ...timeline import HOUR, MINUTE, Floats, Ints, Mask, Rows, only, rolled, run_ends, run_starts
from .cleaning import (
    FASTEST_KM_H,
    NOISE_LIMIT,
    Windows,
    following,
    lengths,
    previous,
    without_outliers,
)

UNITS_PER_DEGREE = 10_000_000
EARTH_RADIUS_M = 6_371_000
LONGEST_LEG = 3 * HOUR
"""Fixes further apart say nothing about the time between them."""

SLOWEST_KM_H = 1
"""Anything slower is stationary."""

_MOMENT = 5_000  # Fixes within one are averaged, however far apart.
_WAYPOINT = 1.5  # Fixes within this many times their joint accuracy make one point of a path.
_WEAK = 0.45  # A point with less than this share of its neighbours' weight adds only noise.
_STRAY = 2 * NOISE_LIMIT  # How far noise may take a few fixes from a rest, in the same unit.
_SETTLED = 10 * MINUTE  # A waypoint that lasts this long has averaged out its own noise.


class Track:
    """The usable fixes, smoothed by their accuracy, each with the leg from it to the next.

    A fix is stationary, moving, or neither: when the next is too far off in time, or could only be
    reached faster than anything on the ground travels.
    """

    def __init__(self, rows: Rows, settings: FeatureSettings) -> None:
        usable = (rows["latitude"] != 0) & (rows["longitude"] != 0)
        rows = only(rows, usable & (-rows["sharpness"] < settings.worst_accuracy_m))
        reported = cartesian(radians(rows["latitude"]), radians(rows["longitude"]))
        fixes = Windows.of(rows["time"], reported, -rows["sharpness"].astype(np.float64))
        fixes = without_outliers(fixes).with_observed_accuracy()
        position, at_rest = _smooth(fixes)
        core = fixes.is_core

        self.rows = rows.take(fixes.source[core])
        """The fixes that are kept, as they were reported."""
        self.reported: Floats = fixes.position.compress(core, axis=0)
        self.position: Floats = position.compress(core, axis=0)
        """Where the phone is taken to have been. `latitude` and `longitude` say it in degrees."""
        x, y, z = self.position.T
        north, east = np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)
        self.latitude: Floats = np.degrees(north)
        self.longitude: Floats = np.degrees(east)

        self.time: Ints = np.ascontiguousarray(self.rows["time"])
        gap = rolled(self.time, -1) - self.time
        self.metres = haversine(north, east, rolled(north, -1), rolled(east, -1)) * ~at_rest[core]
        self.km_h = self.metres * 3600 / np.where((gap > 0) & (gap <= LONGEST_LEG), gap, np.nan)
        self.stationary: Mask = self.km_h < SLOWEST_KM_H
        self.moving: Mask = (self.km_h >= SLOWEST_KM_H) & (self.km_h <= FASTEST_KM_H)
        longest = round(settings.longest_fix_minutes * MINUTE)
        self.end: Ints = self.time + np.minimum(gap, longest) * (self.stationary | self.moving)


@dataclass
class _Groups:
    """Runs of consecutive fixes, each with its means weighted by accuracy."""

    fixes: Windows
    first: Ints
    sums: Floats
    """For each run: its weight, the weighted sums of x, y, z and time, and its count."""

    @classmethod
    def by_moment(cls, fixes: Windows) -> _Groups:
        weight = 1 / fixes.accuracy**2
        terms = [weight * term for term in (1, *fixes.position.T, fixes.time)]
        singly = cls(fixes, np.arange(len(fixes)), np.array([*terms, np.ones(len(fixes))]).T)
        return singly.joined(~run_starts(fixes.window, fixes.time // _MOMENT)[1:])

    @cached_property
    def count(self) -> Ints:
        return self.sums[:, 5].astype(np.int64)

    @cached_property
    def centre(self) -> Floats:
        return self.sums[:, 1:4] / self.sums[:, :1]

    @cached_property
    def variance(self) -> Floats:
        """The squared accuracy of a typical fix. Errors drift, so a mean is taken as no better."""
        return self.sums[:, 5] / self.sums[:, 0]

    @cached_property
    def window(self) -> Ints:
        return self.fixes.window[self.first]

    @cached_property
    def middle(self) -> Floats:
        return np.rint(self.sums[:, 4] / self.sums[:, 0])

    @cached_property
    def start(self) -> Ints:
        return self.fixes.time[self.first]

    @cached_property
    def end(self) -> Ints:
        return self.fixes.time[self.first + self.count - 1]

    @cached_property
    def is_rest(self) -> Mask:
        """Whether each run lasts so long that the slowest traveller would have left it."""
        metres = (self.end - self.start) * SLOWEST_KM_H / 3600
        return np.asarray(metres >= NOISE_LIMIT * np.sqrt(2 * self.variance))

    def apart(self) -> Floats:
        """Return how many joint accuracies each run lies from the next."""
        metres = lengths(self.centre[1:] - self.centre[:-1])
        accuracy = np.sqrt(self.variance[1:] + self.variance[:-1])
        return np.where(self.window[1:] == self.window[:-1], metres / accuracy, np.inf)

    def joined(self, with_next: Mask) -> _Groups:
        if not with_next.any():
            return self
        opens = np.concatenate([[True], ~with_next])
        group = np.cumsum(opens) - 1
        sums = np.array([np.bincount(group, column) for column in self.sums.T], np.float64).T
        return _Groups(self.fixes, self.first.compress(opens), sums)

    def _paired(self, pairs: Ints) -> _Groups:
        """Join some runs, no two of which are neighbours, each with the next."""
        opens = np.ones(len(self.first), dtype=bool)
        opens[pairs + 1] = False
        kept, terms = opens.nonzero()[0], self.sums.T
        sums = terms.take(kept, axis=1)
        both, second = pairs - np.arange(len(pairs)), terms.take(pairs + 1, axis=1)
        for row, added in zip(sums, second, strict=True):
            row[both] += added
        return _Groups(self.fixes, self.first[kept], sums.T)

    def merged(self, limit: float) -> _Groups:
        """Join neighbours, the closer pairs first, until all are more than `limit` apart."""
        # Scattering the order among like pairs lets a third of them join in each pass.
        groups, scatter = self, self.fixes.scatter
        while (close := (apart := groups.apart()) <= limit).any():
            pairs = close.nonzero()[0]
            rank = np.floor(apart[pairs] * 2 / limit) + scatter[groups.first[pairs]]
            rivals = pairs[1:] - pairs[:-1] == 1
            close[np.where(rank[:-1] <= rank[1:], pairs[1:], pairs[:-1]).compress(rivals)] = False
            groups = groups._paired(close.nonzero()[0])
        return groups

    def without_weak(self) -> _Groups:
        """Join to a neighbour each run that is outweighed on both sides, and in line with them."""
        groups = self
        while len(groups.first) > 2:
            weight, time, centre = groups.sums[:, 0], groups.middle, groups.centre
            linked = groups.window[1:] == groups.window[:-1]
            # The heavier of two on each side, so that one weak run does not shield another.
            before = np.maximum(weight[:-2], previous(weight[:-1] * linked, 0)[:-1])
            after = np.maximum(weight[2:], following(weight[1:] * linked, 0)[1:])
            share = (time[1:-1] - time[:-2]) / np.maximum(time[2:] - time[:-2], 1)
            expected = centre[:-2] + share[:, None] * (centre[2:] - centre[:-2])
            variance = groups.variance[1:-1] + np.maximum(groups.variance[:-2], groups.variance[2:])
            weak = linked[:-1] & linked[1:] & (weight[1:-1] < _WEAK * np.minimum(before, after))
            weak &= lengths(centre[1:-1] - expected) <= NOISE_LIMIT * np.sqrt(variance)
            if not weak.any():
                break
            groups = groups.joined(
                np.append(weak & (share < 0.5), False) | np.append(False, weak & (share >= 0.5))
            )
        return groups


def _smooth(fixes: Windows) -> tuple[Floats, Mask]:
    """Return each fix's smoothed position, and whether the phone rests from it to the next."""
    if not len(fixes):
        return fixes.position, np.zeros(0, dtype=bool)
    waypoints = _Groups.by_moment(fixes).merged(_WAYPOINT).without_weak()
    spots = waypoints.merged(NOISE_LIMIT)
    spot = np.searchsorted(spots.first, waypoints.first, side="right") - 1
    rest = _rests(spots)[spot]
    rest[_on_the_way(waypoints, spots, spot, rest)] = -1

    resting = rest >= 0
    stays_on = resting[:-1] & (rest[:-1] == rest[1:])
    whole = waypoints.joined(stays_on)
    unsettled = resting & (waypoints.end - waypoints.start < _SETTLED)
    of_whole = whole.centre[np.searchsorted(whole.first, waypoints.first, side="right") - 1]
    centre = np.where(unsettled[:, None], of_whole, waypoints.centre)

    at_rest = np.repeat(resting, waypoints.count)
    at_rest[waypoints.first + waypoints.count - 1] = np.append(stays_on, False)
    return _path(waypoints, centre, resting), at_rest


def _rests(spots: _Groups) -> Ints:
    """Number the rests, and give -1 to spots passed on the way.

    Rests within straying distance of each other are one, with the spots between if none is further.
    """
    is_rest, index = spots.is_rest, np.arange(len(spots.first))
    before = np.maximum.accumulate(np.where(is_rest, index, 0))
    after = np.minimum.accumulate(np.where(is_rest, index, index[-1])[::-1])[::-1]
    # At either end of the fixes there is a rest on one side only.
    has_before, has_after = (
        is_rest[n] & (spots.window[n] == spots.window) for n in (before, after)
    )

    def strays_from(other: Ints) -> Mask:
        accuracy = np.sqrt(spots.variance + spots.variance[other])
        return lengths(spots.centre - spots.centre[other]) <= _STRAY * accuracy

    near = (has_before | has_after) & (strays_from(before) | ~has_before)
    near &= strays_from(after) | ~has_after
    opens = run_starts(spots.window, is_rest)
    at_rest = np.logical_and.reduceat(near, np.flatnonzero(opens))[np.cumsum(opens) - 1]
    apart = spots.apart()
    linked = at_rest[:-1] & at_rest[1:] & (apart <= 2 * _STRAY)
    linked &= ~(is_rest[:-1] & is_rest[1:] & (apart > _STRAY))
    return np.where(at_rest, np.cumsum(np.concatenate([[True], ~linked])), -1)


def _on_the_way(waypoints: _Groups, spots: _Groups, spot: Ints, rest: Ints) -> Mask:
    """Mark the waypoints with which a journey leaves a rest or reaches it."""
    off = lengths(waypoints.centre - spots.centre[spot])
    outer = ~waypoints.is_rest & (off > _WAYPOINT * np.sqrt(2 * spots.variance[spot]))
    linked = waypoints.window[1:] == waypoints.window[:-1]
    moving = rest < 0
    for _ in range(round(NOISE_LIMIT / _WAYPOINT)):
        beside = np.append(moving[1:] & linked, False) | np.append(False, moving[:-1] & linked)
        moving = moving | (beside & outer)
    return moving


def _path(waypoints: _Groups, centre: Floats, resting: Mask) -> Floats:
    """Place the fixes of a journey, by their times, on the lines between its waypoints."""
    fixes, index = waypoints.fixes, np.arange(len(centre))
    middle = waypoints.middle
    reached = np.where(resting, waypoints.start, middle)
    left = np.where(resting, waypoints.end, middle)
    own = np.repeat(index, waypoints.count)
    position = centre.take(own, axis=0)

    between = np.flatnonzero((fixes.time < reached[own]) | (fixes.time > left[own]))
    own, time = own[between], fixes.time[between]
    is_late = time > left[own]
    # A window's first and last waypoints have one line each, which is drawn on past them.
    opens = run_starts(waypoints.window)
    closes = run_ends(opens)
    is_late = np.where(opens[own] | closes[own], opens[own], is_late)
    alone = opens[own] & closes[own]
    start = np.where(alone | is_late, own, own - 1)
    end = np.where(alone, own, start + 1)
    share = (time - left[start]) / np.maximum(reached[end] - left[start], 1)
    position[between] = centre[start] + share[:, None] * (centre[end] - centre[start])
    return position


def haversine(north_a: Floats, east_a: Floats, north_b: Floats, east_b: Floats) -> Floats:
    """Return great-circle distances in metres between points given in radians."""
    chord = (
        np.sin((north_b - north_a) / 2) ** 2
        + np.cos(north_a) * np.cos(north_b) * np.sin((east_b - east_a) / 2) ** 2
    )
    metres: Floats = 2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(chord, 1)))
    return metres


def cartesian(north: Floats, east: Floats) -> Floats:
    """Return rows of x, y and z in metres from the Earth's centre: no pole, no date line."""
    flat = np.cos(north)
    axes = [flat * np.cos(east), flat * np.sin(east), np.sin(north)]
    return np.column_stack([EARTH_RADIUS_M * axis for axis in axes])


def radians(units: Rows) -> Floats:
    angles: Floats = np.radians(units / UNITS_PER_DEGREE)
    return angles
