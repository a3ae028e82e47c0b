"""Heart rate, and the time for which a wearable was worn."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..declaration import PRECEDENCE, Digest, Feature, Fields, Sensor, source_column
from ..grouped import Grouped, run_lengths
from ..settings import FeatureSettings
from ..timeline import (
    HOUR,
    MINUTE,
    Floats,
    Ints,
    Mask,
    is_sorted,
    members,
    only,
    run_ends,
    run_starts,
)

_LONGEST_GAP = 12
"""Minutes. The slowest watches read every 10, and not on the dot."""
_SHORTEST_RUN = 30
"""Minutes. Fewer readings than span this are spot checks, and say nothing of the time between."""
_REST = 30
"""The minutes over which the resting rate is taken."""
_SCALE = 1000
"""Rates are summed as whole thousandths, so that a sum does not depend on what else is held."""


class HeartRate(Sensor):
    """Every feature is taken over worn minutes, so dense readings weigh no more than sparse."""

    name = "heart_rate"
    device = "fitbit"
    defaults = MappingProxyType({"source": None, "revised_at": 0})
    dtype = np.dtype(
        [
            ("time", "<i8"),
            ("bpm", "<f4"),
            ("source", "<i4"),
            ("revised_at", "<i8"),
            ("arrival", "<i8"),
        ]
    )
    key = ("source",)
    precedence = (*PRECEDENCE, "bpm")

    @staticmethod
    def columns(field: Fields, digest: Digest) -> dict[str, Any]:
        plain = {name: field(name) for name in ("bpm", *PRECEDENCE)}
        return {**plain, "source": source_column(field, digest)}

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[HeartRate]]:
        return FEATURES

    @staticmethod
    def reach(settings: FeatureSettings) -> tuple[int, int]:
        # A reading can make a run of the spot checks on either side of it.
        return HOUR, HOUR

    def signs(self) -> tuple[Ints, Ints]:
        start = self._worn[0] * MINUTE
        return start, start

    def coverage(self) -> Floats:
        # A watch that reports no pulse is known not to have been worn.
        reported = self.calendar.holds(self.time)
        return np.fmax(super().coverage(), np.where(reported, 0, np.nan))

    @cached_property
    def rates(self) -> Grouped:
        """The rate of each worn minute."""
        minute, rate = self._worn
        return self.calendar.group(rate / _SCALE, minute * MINUTE)

    @property
    def resting(self) -> Floats:
        minute, rate = self._worn
        unbroken = minute[_REST - 1 :] - minute[: 1 - _REST] == _REST - 1
        summed = np.concatenate([[0], rate]).cumsum()
        sums = only(summed[_REST:] - summed[:-_REST], unbroken)
        start = only(minute[: 1 - _REST], unbroken) * MINUTE
        return self.calendar.group(sums, start, _REST * MINUTE).min / (_REST * _SCALE)

    @cached_property
    def _worn(self) -> tuple[Ints, Ints]:
        """The worn minutes in order, and the mean of the sources' rates in each."""
        minute, rate = self._held()
        minute, rate = _sorted_by(minute, rate)
        opens = run_starts(minute)
        return only(minute, opens), np.rint(_means(opens, rate)).astype(np.int64)

    def _held(self) -> tuple[Ints, Floats]:
        """Return each source's minutes and their rates. In a run, a rate holds until the next."""
        bpm = self.rows["bpm"].astype(np.float64)
        bpm[bpm <= 0] = np.nan
        source, minute, bpm = _sorted_by(self.rows["source"].copy(), self.time // MINUTE, bpm)
        opens = run_starts(source, minute)
        source, minute = only(source, opens), only(minute, opens)
        rate = np.rint(_means(opens, bpm) * _SCALE)

        gap = minute[1:] - minute[:-1]
        opens = run_starts(source)
        opens[1:] |= gap > _LONGEST_GAP
        first, closes = opens.nonzero()[0], run_ends(opens)
        is_long = minute[closes] - minute[first] >= _SHORTEST_RUN
        holds = is_long.repeat(run_lengths(first, len(minute))) & ~closes
        lasts = np.ones(len(minute), dtype=np.int64)
        np.copyto(lasts[:-1], gap, where=holds[:-1])
        lasts[np.isnan(rate)] = 0
        if (lasts == 1).all():
            return minute, rate
        return members(minute, lasts), rate.repeat(lasts)


def _sorted_by(*columns: NDArray[Any]) -> Sequence[NDArray[Any]]:
    """Put columns in the order of the first."""
    if is_sorted(columns[0]):
        return columns
    order = columns[0].argsort(kind="stable")
    return [column[order] for column in columns]


def _means(opens: Mask, values: Floats) -> Floats:
    """Return the mean of each run of values, leaving out NaN."""
    if opens.all():
        return values
    run = opens.astype(np.int64).cumsum() - 1
    return Grouped(run, values, int(run[-1]) + 1).where(~np.isnan(values)).mean


_RAPIDS = "fitbit_heartrate_intraday_rapids_"
_WHILE_WORN = "In any minute while they wore the watch."
# Each statistic's word in its label, its meaning, and its word in its definition.
_STATISTICS = {
    "mean": ("average", "While they wore the watch.", "Mean"),
    "median": ("typical", "It was higher than this for half of the time.", "Median"),
    "min": ("lowest", _WHILE_WORN, "Lowest"),
    "max": ("highest", _WHILE_WORN, "Highest"),
    "std": ("variation in", "From minute to minute, not from beat to beat.", "Sample deviation"),
}

FEATURES: Sequence[Feature[HeartRate]] = (
    Feature(
        "heart_rate_wear_minutes",
        "time wearing the watch",
        "How long it could read their pulse.",
        "Time for which the pulse was being read.",
        lambda heart: heart.rates.count,
    ),
    *(
        Feature(
            f"heart_rate_{statistic}_bpm",
            f"{plain} pulse",
            meaning,
            f"{words} of the worn minutes' rates.",
            attrgetter(f"rates.{statistic}"),
            f"{_RAPIDS}{statistic.replace('mean', 'avg')}hr",
        )
        for statistic, (plain, meaning, words) in _STATISTICS.items()
    ),
    Feature(
        "heart_rate_mode_bpm",
        "most common pulse",
        "The rate that the watch read most often.",
        "The commonest of the worn minutes' rates in whole beats, and the lowest of several.",
        lambda heart: heart.rates.whole_mode,
        f"{_RAPIDS}modehr",
    ),
    Feature(
        "heart_rate_resting_bpm",
        "resting pulse",
        "Their pulse in its calmest half hour.",
        f"The lowest mean rate of {_REST} worn minutes in a row, asleep or awake.",
        lambda heart: heart.resting,
    ),
)
