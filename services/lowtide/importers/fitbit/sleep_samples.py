"""What the readers of wearables share about sleep: its levels, short wakings and days' totals."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import date, datetime, time, tzinfo
from typing import Any

from lowtide.events.inputs import SleepSample, milliseconds

from ..tables import Fields
from ..tabular.cells import Notation, one_of

_LEVELS = ("asleep", "restless", "awake", "unknown", "light", "deep", "rem")
_OTHER_NOTATIONS = {
    "wake": "awake",
    "unspecified": "unknown",
    "1": "asleep",
    "2": "restless",
    "3": "awake",
    "sleep_stage_type_unspecified": "unknown",
}
level: Callable[[str, Notation], Any] = one_of(
    {name: name for name in _LEVELS} | _OTHER_NOTATIONS, "a level of sleep"
)


def no_sleep(time: int) -> SleepSample:
    """Return the sample of a log that holds nothing, which voids its earlier versions."""
    return SleepSample(time, "unknown", 0)


def day_total(day: date, zone: tzinfo, asleep: int, in_bed: int, sleeps: int | None) -> Fields:
    """Return the sample of a date's minutes of sleep. Its time is noon, safely inside that date."""
    return {
        "time": milliseconds(datetime.combine(day, time(12), zone)),
        "level": "asleep",
        "duration_s": asleep * 60,
        "in_bed_s": in_bed * 60,
        "sleep_count": sleeps or None,
    }


def with_wakes(levels: Iterable[SleepSample], wakes: Iterable[SleepSample]) -> list[SleepSample]:
    """Return `levels` with `wakes` cut into them. What a wake interrupts resumes after it."""
    spans = sorted(map(span_of, wakes))
    pieces = []
    for sample in levels:
        start, end = span_of(sample)
        for wake_start, wake_end in spans:
            low, high = max(start, wake_start), min(end, wake_end)
            if low < high:
                pieces += [(start, low, sample.level), (low, high, "awake")]
                start = high
        pieces.append((start, end, sample.level))
    return [SleepSample(a, name, (b - a) / 1000) for a, b, name in pieces if a < b]


def span_of(sample: SleepSample) -> tuple[int, int]:
    """Return when a sample starts and ends."""
    start = milliseconds(sample.time)
    return start, start + round(sample.duration_s * 1000)
