"""The sleep sensor and its features."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from types import MappingProxyType
from typing import Any

import numpy as np

from ...declaration import (
    INTERVAL_COLUMNS,
    PRECEDENCE,
    Column,
    Digest,
    Feature,
    Fields,
    Sensor,
    codes,
    interval_columns,
    length_features,
    whole_milliseconds,
)
from ...grouped import Grouped, ratio
from ...local_days import Pieces
from ...settings import FeatureSettings
from ...timeline import DAY, HOUR, MINUTE, Floats, Ints, joined, joined_alike, only
from .logs import ASLEEP, LEVELS, STAGES, one_level_at_a_time, superseded
from .nights import LONGEST_INTERRUPTION, LONGEST_SLEEP, Nights, SleepRegularity, Totals

_KINDS = {
    **{level: (level,) for level in LEVELS},
    "asleep": ASLEEP,
    "awake_or_restless": ("awake", "restless"),
    "in_bed": LEVELS,
}
_LONGEST_BREAK = HOUR
"""Sleep that resumes within this time is the same sleep, with no new onset."""
_LONGEST_LATENCY = 3 * HOUR
_FIRST_COLUMNS = [("time", "<i8"), ("level", "u1"), ("log", "<i8"), *INTERVAL_COLUMNS]


class Sleep(Sensor):
    name = "sleep"
    device = "fitbit"
    defaults = MappingProxyType(
        {"log_id": None, "revised_at": 0, "in_bed_s": None, "sleep_count": None}
    )
    dtype = np.dtype([*_FIRST_COLUMNS, ("is_total", "?"), ("in_bed", "<i4"), ("sleeps", "u1")])
    earlier_dtypes = (np.dtype(_FIRST_COLUMNS),)
    readable = MappingProxyType(
        {
            "level": Column("level", labels=LEVELS),
            "log": Column("log_id", "hash", is_optional=True),
            "in_bed": Column("in_bed_s", per_unit=1000, is_optional=True),
            "sleeps": Column("sleep_count", is_optional=True),
        }
    )
    # Overlapping logs both stay stored, since either may yet be replaced.
    key = ("log", "is_total")
    precedence = (*PRECEDENCE, "duration", "level", "in_bed", "sleeps")
    replaces_within = 2 * DAY
    cross_day_models = (SleepRegularity,)
    superseded = staticmethod(superseded)

    @staticmethod
    def columns(field: Fields, digest: Digest) -> dict[str, Any]:
        logs = digest([None if log is None else str(log) for log in field("log_id")])
        columns = {**interval_columns(field), "level": codes(LEVELS, field("level")), "log": logs}
        in_bed, sleeps = field("in_bed_s"), field("sleep_count")
        if in_bed.count(None) < len(in_bed):
            columns["is_total"] = [seconds is not None for seconds in in_bed]
            columns["in_bed"] = whole_milliseconds([seconds or 0 for seconds in in_bed])
        if any(sleeps):
            columns["sleeps"] = [count or 0 for count in sleeps]
        return columns

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[Sleep]]:
        return FEATURES

    @staticmethod
    def reach(settings: FeatureSettings) -> tuple[int, int]:
        # A sample can last a day, and then end just before a sleep that lasts another.
        return LONGEST_INTERRUPTION, DAY + LONGEST_INTERRUPTION + LONGEST_SLEEP

    def signs(self) -> tuple[Ints, Ints]:
        return self._intervals[:2]

    def coverage(self) -> Floats:
        # A total tells nothing of any hour.
        return np.fmax(self._logged_share, np.where(self.totals.stands_in, 0, np.nan))

    def if_logged(self, values: Floats) -> Floats:
        """Empty the days that are known only by their total."""
        return np.where(np.isnan(self._logged_share), np.nan, values)

    @cached_property
    def _logged_share(self) -> Floats:
        return super().coverage()

    @cached_property
    def totals(self) -> Totals:
        rows = self.rows.compress(self.rows["is_total"])
        return Totals(rows, self._stretches["in_bed"][1], self.calendar)

    @cached_property
    def bouts(self) -> dict[str, Pieces]:
        return {kind: self.calendar.file(*self._stretches[kind]) for kind in _KINDS}

    def minutes(self, *kinds: str) -> Floats:
        return reduce(np.add, (self.bouts[kind].minutes.sum for kind in kinds))

    @cached_property
    def onsets(self) -> Pieces:
        return self.calendar.file(self._sleeps[0])

    @cached_property
    def wakings(self) -> Grouped:
        """When sleeps end on the wall clock, each in the cell that holds its last moment."""
        last_moments = self.calendar.file(self._sleeps[1] - 1)
        return last_moments.group(last_moments.clock.values + 1 / MINUTE)

    @property
    def latencies(self) -> Grouped:
        """The unbroken time in bed before each onset, since the sleep before it."""
        onset, waking = self._sleeps
        to_bed = self._stretches["in_bed"][0]
        since = to_bed[np.searchsorted(to_bed, onset, side="right") - 1]
        since[1:] = np.maximum(since[1:], waking[:-1])
        return self.onsets.of(np.minimum(onset - since, _LONGEST_LATENCY) / MINUTE)

    @cached_property
    def nights(self) -> Nights:
        return Nights(self._stretches["asleep"], self._stretches["in_bed"], self.calendar)

    @cached_property
    def _sleeps(self) -> tuple[Ints, Ints]:
        return joined(*self._stretches["asleep"], gap=_LONGEST_BREAK)

    @cached_property
    def _stretches(self) -> dict[str, tuple[Ints, Ints]]:
        """The unbroken stretches spent at any of each kind's levels."""
        start, end, level = self._intervals
        stretches = {}
        for kind, levels in _KINDS.items():
            chosen = np.array([name in levels for name in LEVELS])[level]
            stretches[kind] = joined(start[chosen], end[chosen])
        return stretches

    @cached_property
    def _intervals(self) -> tuple[Ints, Ints, Ints]:
        """The unbroken stretches at one level."""
        return joined_alike(*one_level_at_a_time(only(self.rows, ~self.rows["is_total"])))


_RAPIDS = "fitbit_sleep_intraday_rapids_"


_AS_JUDGED = "As their device judged it."
_PLAIN = {
    "asleep": "asleep",
    "awake_or_restless": "awake or restless in bed",
    "awake": "awake in bed",
    "restless": "restless in bed",
    "unknown": "in bed in an unknown state",
    "light": "in light sleep",
    "deep": "in deep sleep",
    "rem": "in REM sleep",
}


def _bout_features(kind: str, rapids: str | None, state: str = "") -> Iterator[Feature[Sleep]]:
    """Declare the time at a level and its bouts. `state` defines it, if its plain words do not."""
    is_sleep, state = kind == "asleep", state or _PLAIN[kind]
    yield Feature(
        f"sleep_{kind}_minutes",
        "sleep" if is_sleep else f"time {_PLAIN[kind]}",
        "Time asleep, with naps, as their device judged it." if is_sleep else _AS_JUDGED,
        f"Time {state}.",
        lambda sleep: sleep.minutes(kind),
        rapids and f"{_RAPIDS}sumduration{rapids}all",
    )
    times = "How many separate times their device saw this."
    yield Feature(
        f"sleep_{kind}_bout_count",
        "stretches of sleep" if is_sleep else f"spells {_PLAIN[kind]}",
        "More of them means more broken sleep." if is_sleep else times,
        f"Unbroken stretches {state}.",
        lambda sleep: sleep.bouts[kind].count,
        rapids and f"{_RAPIDS}countepisode{rapids}all",
    )


def _first_bout(kind: str) -> Feature[Sleep]:
    return Feature(
        f"sleep_{kind}_first_minute",
        f"first moment {_PLAIN[kind]}",
        _AS_JUDGED,
        f"Start of the first {kind} bout.",
        lambda sleep: sleep.bouts[kind].clock.min,
    )


def _stage_share(stage: str, words: str) -> Feature[Sleep]:
    return Feature(
        f"sleep_{stage}_share",
        f"share of sleep spent {_PLAIN[stage]}",
        _AS_JUDGED,
        f"{words} sleep over light, deep and REM sleep. Empty for a log without stages.",
        lambda sleep: ratio(sleep.minutes(stage), sleep.minutes(*STAGES)),
    )


def _main(name: str, label: str, meaning: str, definition: str) -> Feature[Sleep]:
    """Declare the attribute `name` of `Nights`, for each day's main sleep."""
    return Feature(
        f"sleep_main_{name}",
        label,
        meaning,
        f"{definition} For the `day` epoch only.",
        lambda sleep: sleep.nights.of_main(getattr(sleep.nights, name)),
    )


def _night_features() -> Iterator[Feature[Sleep]]:
    yield _main(
        "asleep_minutes",
        "night's sleep",
        "Time asleep in the main sleep that ended that day.",
        "Time asleep in the main sleep, counted whole on the date of waking.",
    )
    yield _main(
        "in_bed_minutes",
        "night's time in bed",
        "From going to bed until getting up.",
        "Time from bedtime to getting up.",
    )
    yield _main(
        "efficiency_share",
        "share of the night asleep",
        "Low if they lie awake in bed.",
        "Time asleep over time in bed.",
    )
    yield _main(
        "bedtime_minute",
        "bedtime",
        "When they went to bed for their main sleep.",
        "Going to bed for the main sleep, negative if before midnight.",
    )
    yield _main(
        "onset_minute",
        "falling asleep",
        "When their main sleep began.",
        "The start of the main sleep, negative if before midnight.",
    )
    yield _main(
        "midpoint_minute",
        "middle of the night's sleep",
        "Later for someone who keeps late hours.",
        "The middle of the main sleep, negative if before midnight.",
    )
    yield _main(
        "wake_minute", "waking up", "When their main sleep ended.", "The end of the main sleep."
    )
    yield Feature(
        "sleep_nap_count",
        "naps",
        "Sleeps other than the main one.",
        "Sleeps that ended on this date, other than the main one. For the `day` epoch only.",
        lambda sleep: sleep.nights.over_naps(np.ones(len(sleep.nights.day))),
    )
    yield Feature(
        "sleep_nap_minutes",
        "time napping",
        "Time asleep outside the main sleep.",
        "Time asleep in naps. For the `day` epoch only.",
        lambda sleep: sleep.nights.over_naps(sleep.nights.asleep_minutes),
    )
    yield _weekly("midpoint", "sleeping hours", "How they shifted over a week.", "midpoint")
    yield _weekly("asleep", "sleep's length", "How it varied over a week.", "time asleep")


def _weekly(name: str, plain: str, meaning: str, words: str) -> Feature[Sleep]:
    return Feature(
        f"sleep_week_{name}_std_minutes",
        f"irregularity of {plain}",
        meaning,
        f"Sample deviation of the main sleep's {words} over 7 days. For the `day` epoch only.",
        lambda sleep: sleep.whole_day_output(SleepRegularity, f"{name}_std"),
    )


_OF_LOGS: Sequence[Feature[Sleep]] = (
    *_bout_features("asleep", "asleepunified", "asleep, or in light, deep or REM sleep"),
    *length_features(
        "sleep_asleep_bout_{}_minutes",
        "bout asleep",
        lambda sleep: sleep.bouts["asleep"].minutes,
        label="stretch of sleep",
        meaning="How long they slept without waking.",
        std_label="variation in stretches of sleep",
        std_meaning="How much they differ in length.",
        rapids=f"{_RAPIDS}{{}}durationasleepunifiedall",
    ),
    *_bout_features("awake_or_restless", "awakeunified"),
    *_bout_features("awake", None),
    *_bout_features("restless", "restlessclassic", "restless"),
    *_bout_features("unknown", None, "at an unknown level"),
    *(feature for stage in STAGES for feature in _bout_features(stage, f"{stage}stages")),
    *map(_first_bout, ("asleep", "restless", "awake", "unknown")),
    _stage_share("deep", "Deep"),
    _stage_share("rem", "REM"),
    Feature(
        "sleep_in_bed_minutes",
        "time in bed",
        "Asleep or awake.",
        "Time at any level.",
        lambda sleep: sleep.minutes("in_bed"),
        f"{_RAPIDS}sumdurationallall",
    ),
    Feature(
        "sleep_efficiency_share",
        "share of time in bed asleep",
        "Low if they lie awake.",
        "Time asleep over time in bed.",
        lambda sleep: ratio(sleep.minutes("asleep"), sleep.minutes("in_bed")),
        f"{_RAPIDS}ratiodurationasleepunified",
    ),
    Feature(
        "sleep_first_onset_minute",
        "first falling asleep",
        "When they fell asleep after over an hour awake.",
        "The first onset: falling asleep after more than an hour without sleep.",
        lambda sleep: sleep.onsets.clock.min,
    ),
    Feature(
        "sleep_last_onset_minute",
        "last falling asleep",
        "When they fell asleep after over an hour awake.",
        "The last onset.",
        lambda sleep: sleep.onsets.clock.max,
    ),
    Feature(
        "sleep_onset_latency_minutes",
        "time to fall asleep",
        "How long they lay in bed before sleeping.",
        "Mean time in bed before an onset, each up to 3 hours.",
        lambda sleep: sleep.latencies.mean,
    ),
    Feature(
        "sleep_first_waking_minute",
        "first waking",
        "When they first woke and stayed up for over an hour.",
        "The first end of sleep that more than an hour without sleep follows.",
        lambda sleep: sleep.wakings.min,
    ),
    *_night_features(),
)


def _all_asleep(sleep: Sleep) -> Floats:
    """Add the logged minutes to a day's total, since they belong to the next night."""
    return sleep.minutes("asleep") + sleep.totals.asleep_minutes


def _all_in_bed(sleep: Sleep) -> Floats:
    return sleep.minutes("in_bed") + sleep.totals.in_bed_minutes


_OF_TOTALS: Mapping[str, Callable[[Sleep], Floats]] = {
    "sleep_asleep_minutes": _all_asleep,
    "sleep_in_bed_minutes": _all_in_bed,
    "sleep_efficiency_share": lambda sleep: ratio(_all_asleep(sleep), _all_in_bed(sleep)),
    "sleep_main_asleep_minutes": lambda sleep: sleep.totals.of_main(sleep.totals.asleep_minutes),
    "sleep_main_in_bed_minutes": lambda sleep: sleep.totals.of_main(sleep.totals.in_bed_minutes),
    "sleep_main_efficiency_share": lambda sleep: sleep.totals.of_main(
        sleep.totals.efficiency_share
    ),
    "sleep_nap_count": lambda sleep: sleep.totals.of_main(0),
    "sleep_nap_minutes": lambda sleep: sleep.totals.of_main(0),
}


def _with_totals(feature: Feature[Sleep]) -> Feature[Sleep]:
    """Take a feature from the total on a day that has no log, or leave it empty there."""

    def measure(sleep: Sleep) -> Floats:
        logged = feature.measure(sleep)
        if not sleep.totals.any_stand_in:
            return logged
        if feature.name not in _OF_TOTALS:
            return sleep.if_logged(logged)
        return np.where(sleep.totals.stands_in, _OF_TOTALS[feature.name](sleep), logged)

    return replace(feature, measure=measure)


FEATURES: Sequence[Feature[Sleep]] = tuple(map(_with_totals, _OF_LOGS))
