"""Cleans position fixes and joins them into legs."""

from __future__ import annotations

import numpy as np

from .settings import FeatureSettings
from .timeline import HOUR, MINUTE, Floats, Ints, Mask, Rows

UNITS_PER_DEGREE = 10_000_000
EARTH_RADIUS_M = 6_371_000
LONGEST_LEG = 3 * HOUR
"""Fixes further apart say nothing about the time between them."""

_FASTEST_KM_H = 250
_SLOWEST_KM_H = 1


def haversine(north_a: Floats, east_a: Floats, north_b: Floats, east_b: Floats) -> Floats:
    """Return great-circle distances in metres between points given in radians."""
    chord = (
        np.sin((north_b - north_a) / 2) ** 2
        + np.cos(north_a) * np.cos(north_b) * np.sin((east_b - east_a) / 2) ** 2
    )
    metres: Floats = 2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(chord, 1)))
    return metres


class Track:
    """The usable fixes, each with the leg from it to the next.

    A fix is stationary, moving, or neither: when the next is too far off in time, or could only be
    reached faster than anything on the ground travels.
    """

    def __init__(self, rows: Rows, settings: FeatureSettings) -> None:
        usable = (rows["latitude"] != 0) & (rows["longitude"] != 0)
        rows = rows.compress(usable & (-rows["sharpness"] < settings.worst_accuracy_m))
        too_fast = _legs(rows)[2] > _FASTEST_KM_H
        self.rows = rows.compress(~(too_fast & np.roll(too_fast, 1)))
        self.time: Ints = np.ascontiguousarray(self.rows["time"])
        self.position = cartesian(radians(self.rows["latitude"]), radians(self.rows["longitude"]))
        gap, self.metres, self.km_h = _legs(self.rows)
        self.stationary: Mask = self.km_h < _SLOWEST_KM_H
        self.moving: Mask = (self.km_h >= _SLOWEST_KM_H) & (self.km_h <= _FASTEST_KM_H)
        longest = round(settings.longest_fix_minutes * MINUTE)
        self.end: Ints = self.time + np.minimum(gap, longest) * (self.stationary | self.moving)


def cartesian(north: Floats, east: Floats) -> Floats:
    """Return rows of x, y and z in metres from the Earth's centre: no pole, no date line."""
    flat = np.cos(north)
    axes = [flat * np.cos(east), flat * np.sin(east), np.sin(north)]
    return np.column_stack([EARTH_RADIUS_M * axis for axis in axes])


def radians(units: Rows) -> Floats:
    angles: Floats = np.radians(units / UNITS_PER_DEGREE)
    return angles


def _legs(rows: Rows) -> tuple[Ints, Floats, Floats]:
    """Return the milliseconds, metres and km/h to each next fix; the speed is NaN without one."""
    north, east = radians(rows["latitude"]), radians(rows["longitude"])
    gap = np.roll(rows["time"], -1) - rows["time"]
    metres = haversine(north, east, np.roll(north, -1), np.roll(east, -1))
    linked = (gap > 0) & (gap <= LONGEST_LEG)
    return gap, metres, metres * 3600 / np.where(linked, gap, np.nan)
