import math

import pytest

from lowtide.client import Call, CallSample, Screen, ScreenSample
from tests.samples import at, offline


def features(*calls, also=()):
    samples = [CallSample(at(f"2026-03-02T{time}"), *rest) for time, *rest in calls]
    return offline([Call("p", samples), *also]).loc["p", "2026-03-02"]


def test_lengths_contacts_and_times():
    day = features(
        ("09:00:40", "incoming", 10, "ann"),
        ("10:00", "incoming", 20, "bo"),
        ("15:30", "incoming", 60, "ann"),
        ("16:00", "outgoing", 5, "cy"),
    ).loc["day"]
    expected = {
        "count": 3,
        "contact_count": 2,
        "first_minute": 540,
        "last_minute": 930,
        "seconds": 90,
        "max_seconds": 60,
        "min_seconds": 10,
        "mean_seconds": 30,
        "std_seconds": math.sqrt((20**2 + 10**2 + 30**2) / 2),
    }
    assert {name: day[f"call_incoming_{name}"] for name in expected} == pytest.approx(expected)
    assert math.isnan(day.call_outgoing_std_seconds)


def test_a_call_is_split_at_noon_but_the_ringing_of_a_missed_one_is_not():
    day = features(("11:59", "outgoing", 180), ("11:59:50", "missed", 30))
    assert day.call_outgoing_seconds.dropna().tolist() == [60, 120, 180]
    assert day.call_missed_count.dropna().tolist() == [1, 0, 1]


def test_calls_that_name_nobody_are_not_zero_contacts():
    day = features(("09:00", "incoming", 10)).loc["day"]
    assert math.isnan(day.call_incoming_contact_count)
    assert day.call_outgoing_contact_count == 0


def test_a_quiet_epoch_has_zero_calls_and_no_lengths():
    screen = Screen("p", [ScreenSample(at("2026-03-02T20:00"), "on")])
    day = features(("09:00", "incoming", 10, "ann"), also=[screen])
    assert day.call_incoming_contact_count.dropna().to_dict() == {
        "morning": 1,
        "evening": 0,
        "day": 1,
    }
    assert math.isnan(day.call_incoming_mean_seconds["evening"])
