from datetime import date

import numpy as np
import pandas as pd
import pytest

from lowtide.relevance import tables

WEEK = np.datetime64("2026-03-02") + np.arange(7)  # Monday to Sunday


def frame(*spans):
    """Rows whose `steps` is the day of the month."""
    rows = [
        (person, day, "day", day.day, 1.0)
        for person, first, last in spans
        for day in pd.date_range(first, last)
    ]
    return pd.DataFrame(rows, columns=["participant", "date", "epoch", "steps", "a_coverage_share"])


@pytest.mark.parametrize(("end", "sunday"), [(19, 19), (25, 19), (18, 12)])
def test_weekdays_line_up_and_nothing_after_the_end_is_used(end, sunday):
    table = frame(("a", "2013-05-01", "2013-05-31"))
    cohort = tables.aligned_cohort(table, {"a": date(2013, 5, end)}, WEEK)
    assert cohort.columns == ["steps:day"]
    assert cohort.values[0, :, 0].tolist() == list(range(sunday - 6, sunday + 1))


def test_absent_people_and_columns_are_missing():
    ends = dict.fromkeys("ba", date(2013, 5, 19))
    table = frame(("a", "2013-05-18", "2013-05-19"), ("unlabelled", "2013-05-01", "2013-05-19"))
    cohort = tables.aligned_cohort(table, ends, WEEK, ["steps:night", "steps:day", "other:day"])
    assert cohort.participants == ["a", "b"]
    assert np.argwhere(~np.isnan(cohort.values)).tolist() == [[0, 5, 1], [0, 6, 1]]


def test_stray_dates_do_not_stretch_the_calendar():
    term = [(person, "2013-04-01", "2013-04-30") for person in "abc"]
    wrong_clocks = [(person, "1970-01-01", "1970-01-01") for person in "abc"]
    table = frame(*term, *wrong_clocks, ("a", "2012-01-01", "2013-03-31"))
    assert tables.share_calendar(table, set("abc"))
    assert tables.shared_dates(table, set("abc"))[[0, -1]].astype(str).tolist() == [
        "2013-04-01",
        "2013-04-30",
    ]


def test_two_years_share_no_calendar_and_align_without_loss():
    table = frame(("a", "2018-05-01", "2018-05-21"), ("b", "2019-05-07", "2019-05-27"))
    ends = {"a": date(2018, 5, 21), "b": date(2019, 5, 27)}
    assert not tables.share_calendar(table, ends)
    cohort = tables.aligned_cohort(table, ends, tables.aligned_dates(table, ends))
    assert cohort.values[:, :, 0].tolist() == [list(range(1, 22)), list(range(7, 28))]
