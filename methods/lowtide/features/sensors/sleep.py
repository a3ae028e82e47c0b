"""Sleep, from a wearable's levels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..declaration import Digest, Feature, Fields, Sensor, codes
from ..local_days import Pieces
from ..settings import FeatureSettings
from ..timeline import DAY, STRIDE, Ints, Mask, Rows, run_starts
from .wearable import INTERVAL_COLUMNS, PRECEDENCE, cut_short, interval_columns

LEVELS = ("asleep", "restless", "awake", "unknown", "light", "deep", "rem")
ASLEEP = ("asleep", "light", "deep", "rem")


class Sleep(Sensor):
    name = "sleep"
    device = "fitbit"
    dtype = np.dtype([("time", "<i8"), ("level", "u1"), ("log", "<i8"), *INTERVAL_COLUMNS])
    # Rival logs both stay stored, since either may yet be replaced.
    key = ("log",)
    precedence = (*PRECEDENCE, "duration", "level")
    replaces_within = 2 * DAY

    @staticmethod
    def columns(field: Fields, digest: Digest) -> dict[str, Any]:
        logs = digest([None if log is None else str(log) for log in field("log_id")])
        return {**interval_columns(field), "level": codes(LEVELS, field("level")), "log": logs}

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[Sleep]]:
        return FEATURES

    @staticmethod
    def reach(settings: FeatureSettings) -> tuple[int, int]:
        return 0, DAY

    @staticmethod
    def superseded(rows: Rows) -> Mask:
        """Mark every row of a log but those of its winning message."""
        logged = np.flatnonzero(rows["log"])
        slot, log = rows["time"][logged] // STRIDE, rows["log"][logged]
        revised_at, arrival = (rows[name][logged] for name in PRECEDENCE)
        order = np.lexsort((-arrival, -revised_at, log, slot))
        log_starts = run_starts(slot[order], log[order])
        message = np.cumsum(log_starts | run_starts(revised_at[order], arrival[order]))
        void = np.zeros(len(rows), dtype=bool)
        void[logged[order]] = message != np.maximum.accumulate(message * log_starts)
        return void

    def signs(self) -> tuple[Ints, Ints]:
        return self._intervals[:2]

    def bouts(self, levels: Sequence[str]) -> Pieces:
        """Return the unbroken stretches spent at any of `levels`."""
        start, end, level = self._intervals
        chosen = np.isin(level, codes(LEVELS, levels))
        start, end = start[chosen], end[chosen]
        opens = start != np.roll(end, 1)
        return self.calendar.file(start[opens], end[np.roll(opens, -1)])

    @cached_property
    def _intervals(self) -> tuple[Ints, Ints, Rows]:
        rows = self.rows.take(
            np.lexsort((self.rows["arrival"], self.rows["revised_at"], self.time))
        )
        end = cut_short(rows["time"], rows["duration"])
        lasts = end > rows["time"]
        return rows["time"][lasts], end[lasts], rows["level"][lasts]


FEATURES: Sequence[Feature[Sleep]] = (
    Feature(
        "sleep_asleep_minutes",
        "minutes",
        "Time asleep, or in light, deep or REM sleep.",
        lambda sleep: sleep.bouts(ASLEEP).minutes.sum,
        "fitbit_sleep_intraday_rapids_sumdurationasleepunifiedall",
        additive=True,
    ),
)
