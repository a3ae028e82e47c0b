"""Walking, from step counts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..declaration import Digest, Feature, Fields, Sensor
from ..local_days import Pieces
from ..settings import FeatureSettings
from ..timeline import EPOCHS, HOUR, WHOLE_DAY, Floats, Ints, Rows
from .wearable import INTERVAL_COLUMNS, PRECEDENCE, cut_short, interval_columns

_SHORTEST_DAY = 23 * HOUR


class Steps(Sensor):
    """An interval's steps count whole where it starts, since nothing says how they were spread."""

    name = "steps"
    device = "fitbit"
    dtype = np.dtype([("time", "<i8"), ("is_total", "?"), ("steps", "<i4"), *INTERVAL_COLUMNS])
    key = ("is_total",)  # A day's total must not replace that day's first minute.
    precedence = (*PRECEDENCE, "steps", "duration")

    @staticmethod
    def columns(field: Fields, digest: Digest) -> dict[str, Any]:
        columns = interval_columns(field)
        is_total = columns["duration"] >= _SHORTEST_DAY
        return {**columns, "steps": field("steps"), "is_total": is_total}

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[Steps]]:
        return FEATURES

    @staticmethod
    def reach(settings: FeatureSettings) -> tuple[int, int]:
        return HOUR, HOUR

    def signs(self) -> tuple[Ints, Ints]:
        time, duration = self.intervals["time"], self.intervals["duration"]
        return time, cut_short(time, np.minimum(duration, HOUR))

    @cached_property
    def intervals(self) -> Rows:
        return self.rows.compress(~self.rows["is_total"])

    @cached_property
    def counts(self) -> Pieces:
        return self.calendar.file(self.intervals["time"])

    def coverage(self) -> Floats:
        """A device that is not worn reads zero, so a day with no step at all has no data."""
        steps = self.counts.of(self.intervals["steps"]).sum.reshape(-1, len(EPOCHS))
        worn = np.repeat(steps[:, WHOLE_DAY] > 0, len(EPOCHS))
        # A total tells nothing of any hour.
        return np.where(worn, super().coverage(), np.where(self._daily_total > 0, 0, np.nan))

    @cached_property
    def _daily_total(self) -> Floats:
        totals = self.rows.compress(self.rows["is_total"])
        steps = self.calendar.file(totals["time"]).of(totals["steps"]).max
        return np.where(np.arange(len(steps)) % len(EPOCHS) == WHOLE_DAY, steps, np.nan)

    @property
    def total(self) -> Floats:
        summed = self.counts.of(self.intervals["steps"]).sum
        return np.where((summed == 0) & (self._daily_total > 0), self._daily_total, summed)


FEATURES: Sequence[Feature[Steps]] = (
    Feature(
        "steps_total",
        "steps",
        "Steps. A vendor's daily total stands in for a day that has nothing finer.",
        lambda steps: steps.total,
        "fitbit_steps_intraday_rapids_sumsteps",
        additive=True,
    ),
)
