import math

import pytest

from lowtide.client import Sleep, SleepSample
from tests.samples import MINUTE, at, offline


def log(start, script):
    """`script` is like "awake 10, light 50", in minutes."""
    time, samples = at(start), []
    for level, minutes in (step.split() for step in script.split(",")):
        samples.append(SleepSample(time, level, int(minutes) * 60))
        time += int(minutes) * MINUTE
    return Sleep("p", samples)


def check(row, **expected):
    assert {name: row[f"sleep_{name}"] for name in expected} == pytest.approx(expected, nan_ok=True)


def test_a_night_of_stages():
    night = log(
        "2026-03-02T01:00", "awake 20, light 60, deep 40, awake 10, light 50, rem 50, awake 20"
    )
    check(
        offline([night]).loc["p", "2026-03-02", "night"],
        asleep_minutes=200,
        asleep_bout_count=2,
        asleep_bout_mean_minutes=100,
        light_minutes=110,
        light_bout_count=2,
        awake_minutes=50,
        awake_bout_count=3,
        deep_share=0.2,
        rem_share=0.25,
        in_bed_minutes=250,
        efficiency_share=0.8,
        first_onset_minute=80,
        last_onset_minute=80,
        onset_latency_minutes=20,
        first_waking_minute=290,
    )


def test_a_classic_log_has_no_share_of_stages():
    night = log("2026-03-02T01:00", "restless 5, awake 5, asleep 80, unknown 10")
    check(
        offline([night]).loc["p", "2026-03-02", "day"],
        awake_or_restless_minutes=10,
        awake_or_restless_bout_count=1,
        restless_first_minute=60,
        awake_first_minute=65,
        asleep_first_minute=70,
        unknown_first_minute=150,
        unknown_minutes=10,
        efficiency_share=0.8,
        deep_share=math.nan,
    )


def test_neither_midnight_nor_a_short_break_is_an_onset():
    days = offline([log("2026-03-02T23:00", "asleep 120, awake 60, asleep 240")]).loc["p"]
    check(days.loc["2026-03-02", "day"], last_onset_minute=1380, first_waking_minute=math.nan)
    check(days.loc["2026-03-03", "night"], first_onset_minute=math.nan, first_waking_minute=360)


def test_a_long_break_starts_another_sleep():
    night = log("2026-03-02T01:00", "awake 10, asleep 50, awake 90, asleep 30")
    check(
        offline([night]).loc["p", "2026-03-02", "day"],
        first_onset_minute=70,
        first_waking_minute=120,
        last_onset_minute=210,
        onset_latency_minutes=(10 + 90) / 2,
    )


def test_waking_is_on_the_wall_clock_when_it_changes():
    night = log("2026-03-08T00:00-05:00", "asleep 420")
    day = offline([night], timezone="America/New_York").loc["p", "2026-03-08", "day"]
    check(day, asleep_minutes=420, first_waking_minute=480)
