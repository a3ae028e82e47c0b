import pytest

from lowtide.client import Steps, StepsSample
from lowtide.features import FeatureSettings
from tests.samples import at, offline


def run(time, counts, seconds=60):
    start = at(f"2026-03-02T{time}")
    return [StepsSample(start + i * seconds * 1000, n, seconds) for i, n in enumerate(counts)]


def features(samples, **settings):
    return offline([Steps("p", samples)], settings=FeatureSettings(**settings)).loc[
        "p", "2026-03-02"
    ]


def bouts(day, kind):
    return day[f"steps_{kind}_bout_count"], day[f"steps_{kind}_minutes"]


def test_rates_and_times():
    day = features(run("09:00", [0, 10, 20, 50, 0])).loc["day"]
    rates = [day[f"steps_{name}_per_minute"] for name in ("max", "min", "mean", "std")]
    assert rates == pytest.approx([50, 0, 16, ((256 + 36 + 16 + 1156 + 256) / 4) ** 0.5])
    assert (day.steps_first_minute, day.steps_last_minute) == (541, 543)


@pytest.mark.parametrize(
    ("settings", "active", "sedentary"),
    [
        ({}, (2, 10), (1, 5)),
        ({"step_interval_minutes": 1}, (1, 1), (2, 14)),
        ({"active_steps": 9}, (1, 15), (0, 0)),
    ],
)
def test_bouts_follow_the_interval_and_threshold(settings, active, sedentary):
    counts = [2, 2, 2, 2, 2, 9, 0, 0, 0, 0, 0, 0, 30, 0, 0]
    day = features(run("09:00", counts), **settings).loc["day"]
    assert (bouts(day, "active"), bouts(day, "sedentary")) == (active, sedentary)


def test_a_gap_ends_a_bout():
    day = features(run("09:00", [1] * 5) + run("09:10", [0] * 10)).loc["day"]
    assert bouts(day, "sedentary") == (2, 15)
    assert (day.steps_sedentary_bout_min_minutes, day.steps_sedentary_bout_max_minutes) == (5, 10)


def test_a_bout_is_clipped_to_epochs():
    day = features(run("11:55", [20] * 15))
    assert day.steps_active_bout_max_minutes.dropna().tolist() == [5, 10, 15]


def test_long_samples_are_judged_by_their_rate():
    day = features(run("09:00", [29, 30], seconds=900)).loc["day"]
    assert (bouts(day, "active"), bouts(day, "sedentary")) == ((1, 15), (1, 15))
    assert day.steps_max_per_minute == 2


@pytest.mark.parametrize("minutes", [[], [0] * 10])
def test_a_daily_total_says_nothing_of_bouts(minutes):
    day = features(run("00:00", [8000], seconds=86_400) + run("09:00", minutes)).loc["day"]
    assert day.dropna().to_dict() == {"steps_coverage_share": 0, "steps_total": 8000}


def test_a_day_without_a_step_is_not_a_sedentary_day():
    assert offline([Steps("p", run("09:00", [0] * 60))]).empty
