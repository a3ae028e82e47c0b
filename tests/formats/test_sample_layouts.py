"""Samples stored in a sensor's earlier layout open whole, beside those in its newest."""

import numpy as np
import pytest

from lowtide.client import Steps, StepsSample
from lowtide.features.catalog import SENSORS
from lowtide.store.packing import pack
from lowtide.store.sensors import SAMPLES
from tests.formats.test_stored_formats import study  # noqa: F401
from tests.formats.write_fixtures import OPEN_DAY, one_day
from tests.samples import DAY


def stored(folded):
    days = {"steps": OPEN_DAY // DAY + np.arange(3)}
    rows = SAMPLES.load([(folded.store.partition(0), "p")], days)["steps"]
    return [(int(r["time"]), r["steps"], r["duration"] / 1000, r["source"] != 0) for r in rows]


def test_steps_stored_without_a_source_belong_to_the_unnamed_one(study):  # noqa: F811
    [sent] = [event.samples for event in one_day(OPEN_DAY) if isinstance(event, Steps)]
    old = [(sample.time, sample.steps, sample.duration_s, False) for sample in sent]
    assert stored(study) == old

    study.send([Steps("p", [StepsSample(OPEN_DAY + DAY, 7)], source="phone")])
    assert stored(study) == [*old, (OPEN_DAY + DAY, 7, 60, True)]

    study.send([Steps("p", sent, source="phone")])
    assert [row for row in stored(study) if not row[-1]] == old
    assert study.features().steps_total["p", "2026-03-22", "day"] == 120


def test_a_packed_day_opens_in_a_later_layout_but_not_in_an_earlier_release(folded):
    fresh, rows = folded(), np.zeros(1, SENSORS["steps"].earlier_dtypes[0])
    rows["time"], rows["steps"], rows["duration"] = OPEN_DAY + 5, 7, 60_000

    def store(mark):
        commit = fresh.lease.begin()
        (blob,) = pack(rows, np.array([0]), np.array([1]), np.array([OPEN_DAY // DAY * DAY]), mark)
        commit.put(SAMPLES.key(commit, "p"), {f"steps/{OPEN_DAY // DAY}": blob})
        fresh.lease.finish(commit, {})

    store(0x40)
    assert stored(fresh) == [(OPEN_DAY + 5, 7, 60, False)]
    store(0x42)
    with pytest.raises(ValueError, match="later release"):
        stored(fresh)
