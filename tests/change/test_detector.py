"""The change detector on simulated people, whose changes are put in on known days."""

from dataclasses import replace
from datetime import date, timedelta

import msgspec
import numpy as np
import pytest

from benchmarks.changes import FAULTS, break_device, plant
from lowtide.change.detector import (
    HISTORY_DAYS,
    ChangeSettings,
    find_changes,
    watched_days,
)
from lowtide.change.scores import MEASURES
from lowtide.relevance import Cohort

FIRST = date(2026, 3, 2)  # A Monday.
USUAL = [8000, 800, 9000, 420, 200, 3]


def people(count=1, days=70, noise=0.15):
    values = np.random.default_rng(0).lognormal(0, noise, (count, days, 6)) * USUAL
    dates = np.datetime64(FIRST) + np.arange(days)
    return Cohort([f"p{n}" for n in range(count)], dates, list(MEASURES), values.astype("f4"))


def part(cohort, days):
    return replace(cohort, dates=cohort.dates[days], values=cohort.values[:, days])


def changes(cohort, **settings):
    return find_changes(cohort, ChangeSettings(**settings))


def day(number):
    return FIRST + timedelta(number)


@pytest.mark.parametrize("onset", [16, 40])
def test_a_lasting_withdrawal_is_one_episode_from_the_first_month(onset):
    [change] = changes(plant(people(days=150), {0: onset}))
    assert day(onset) <= change.date <= day(onset + 5) <= change.until
    assert abs((change.since - day(onset)).days) <= 1
    assert change.baseline_until == change.since - timedelta(1)
    assert change.baseline_since == max(FIRST, change.since - timedelta(28))
    assert change.score >= change.threshold


def test_a_relapse_after_recovery_is_a_second_episode():
    cohort = plant(plant(people(days=130), {0: 30}, days=14), {0: 100})
    assert [change.date > day(99) for change in changes(cohort)] == [False, True]


def test_one_bad_day_quiet_weekends_and_a_livelier_life_are_no_change():
    assert not changes(plant(people(), {0: 40}, size=1.8, days=1))
    assert not changes(plant(people(), {0: 40}, size=-1))
    cohort = people()
    for saturday in range(5, 70, 7):
        cohort = plant(cohort, {0: saturday}, size=1.5, days=2)
    assert not changes(cohort)


@pytest.mark.parametrize("kept", [[0], [1, 2], [4, 0], [1, 2, 4, 5]])
def test_some_of_the_measures_are_enough(kept):
    cohort = plant(people(), {0: 35})
    columns = [cohort.columns[at] for at in kept]
    [change] = changes(replace(cohort, columns=columns, values=cohort.values[:, :, kept]))
    assert day(35) <= change.date < day(49)


def test_missing_days_neither_raise_nor_hide_a_change():
    cohort = people(10)
    cohort.values[np.random.default_rng(1).random((10, 70)) < 0.3] = np.nan
    assert not changes(cohort)
    assert [each.participant for each in changes(plant(cohort, {3: 35}))] == ["p3"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_device_is_not_the_person(fault):
    assert not changes(break_device(people(), {0: 35}, FAULTS[fault]))


def test_days_of_zeros_are_missing_days():
    cohort = people()
    cohort.values[:, 35:] = 0
    assert not changes(cohort)
    assert not watched_days(cohort)[0, 35:].any()


def test_the_watch_still_shows_a_withdrawal_that_begins_with_a_new_phone():
    cohort = break_device(plant(people(), {0: 35}), {0: 35}, FAULTS["a new phone"])
    assert len(changes(cohort)) == 1


def test_a_holiday_is_discounted_but_not_in_a_handful_of_people():
    def away(count, moved):
        return changes(plant(people(count), dict.fromkeys(range(moved), 35), days=14))

    assert not away(20, 20)
    assert len(away(20, 8)) == 8
    assert len(away(4, 4)) == 4


def test_later_days_and_the_distant_past_do_not_move_an_alert():
    cohort = plant(people(8, 130, noise=0.3), {0: 100, 1: 104})
    found = changes(cohort)
    assert {"p0", "p1"} <= {change.participant for change in found}
    for change in found:
        last = (change.date - FIRST).days
        seen = changes(part(cohort, slice(max(0, last - HISTORY_DAYS), last + 1)))
        assert msgspec.structs.replace(change, until=change.date) in seen


def test_a_larger_budget_gives_more_alerts():
    cohort = people(60, 120, noise=0.4)
    few, more = (len(changes(cohort, alerts_per_person_year=budget)) for budget in (0.5, 6))
    assert few < more


def test_too_little_data_is_no_error():
    assert watched_days(people(days=20))[0].tolist() == [False] * 17 + [True] * 3
    for cohort in (people(0), people(days=0), people(days=3)):
        assert not changes(cohort)
        assert not watched_days(cohort).any()
