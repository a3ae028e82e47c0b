import numpy as np
import pandas as pd
import pytest

from lowtide.config import Study
from lowtide.events.inputs import (
    HeartRate,
    HeartRateSample,
    Screen,
    ScreenSample,
    Steps,
    StepsSample,
)
from lowtide.features import compute_features
from lowtide.features.timeline import date_of
from lowtide.features.valid_days import ValidDays, only_valid_rows
from lowtide.job.context import Window
from tests.samples import DAY, HOUR, MINUTE, at

START = at("2026-03-02T00:00")


def whole_days(frame, needed, feature):
    return only_valid_rows(frame, needed).query("epoch == 'day'")[feature].fillna(-1).tolist()


def samples(times, **fields):
    return pd.DataFrame({"participant": "p", "time": times, **fields})


@pytest.mark.parametrize(
    ("hours", "counts"), [(0, [4, 7]), (7, [4, 7]), (8, [-1, 7]), (11, [-1, -1])]
)
def test_a_phones_hours_come_from_all_its_sensors(hours, counts):
    # Both days have three hours of screen data at night, and four or seven of scans after noon.
    screen = [START + day * DAY + hour * HOUR for day in (0, 1) for hour in range(3)]
    scans = [
        START + day * DAY + (12 + hour) * HOUR for day in (0, 1) for hour in range(4 + 3 * day)
    ]
    frame = compute_features(
        {"screen": samples(screen, status="on"), "bluetooth": samples(scans, device="d")}
    )
    assert whole_days(frame, ValidDays(phone_hours=hours), "bluetooth_scan_count") == counts


def test_the_job_leaves_out_a_watch_that_lay_on_the_table_and_keeps_the_phone(folded):
    minutes = [START + n * MINUTE for n in range(2 * 1440)]
    study = folded().send(
        [
            Steps("p", [StepsSample(time, int(time % DAY == 0)) for time in minutes]),
            HeartRate("p", [HeartRateSample(time, 60) for time in minutes[1440 - 120 :]]),
            Screen("p", [ScreenSample(START, "on")]),
        ]
    )
    window = Window(Study(valid_days=ValidDays(fitbit_hours=10)), date_of(START // DAY + 1))
    cohort = window.read({study.lease.partition: ["p"]})
    last_days = dict(zip(cohort.columns, cohort.values[0, -2:].T, strict=True))
    np.testing.assert_equal(last_days["steps_total:day"], [np.nan, 1])
    assert last_days["screen_unlock_count:day"][0] == 0
