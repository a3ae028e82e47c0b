import json

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from lowtide.client import (
    Bluetooth,
    BluetoothSample,
    Call,
    CallSample,
    Location,
    LocationSample,
    Screen,
    ScreenSample,
    Sleep,
    SleepSample,
    Steps,
    StepsSample,
)
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.features.sensors.bluetooth import OwnDevices
from lowtide.store.sensors import SAMPLES, SENSOR_STATE
from tests.samples import DAY, HOUR, MINUTE, at, offline

START = at("2026-03-02T00:00")


def steps(day, count=5):
    return Steps("p", [StepsSample(START + day * DAY + 12 * HOUR, count)])


def send_on(study, day, events):
    study.log_time = START + day * DAY + 23 * HOUR
    return study.send(events)


def stored_days(study, sensor):
    fields = SAMPLES.fields(study.lease.partition, "p")
    return sorted(int(f.split("/")[1]) - START // DAY for f in fields if f.startswith(f"{sensor}/"))


def totals(study):
    return study.features().steps_total.xs("day", level="epoch").dropna().tolist()


@pytest.fixture
def sealing(folded):
    return folded(keep_samples=())


def test_a_day_stays_open_for_as_long_as_it_receives(sealing):
    for day in (2, 16, 30):
        send_on(sealing, day, [steps(0, count=day + 1), steps(2)])
    assert (totals(sealing), sealing.dead_letters()) == ([31, 5], [])


@pytest.mark.parametrize("keep_samples", [(), ("steps",)])
def test_a_fitbit_in_a_drawer_loses_nothing_even_if_it_syncs_the_newest_day_first(
    folded, keep_samples
):
    morning, evening = (StepsSample(START + h * HOUR, n) for h, n in ((8, 1200), (18, 10_800)))
    study = send_on(folded(keep_samples=keep_samples), 0, [Steps("p", [morning])])
    for day in (20, 100):
        send_on(study, day, [Steps("q", steps(day).samples)])
    send_on(study, 200, [steps(200)])
    send_on(study, 210, [Steps("p", [evening])])
    assert (totals(study)[:2], study.dead_letters()) == ([12_000, 5], [])


def test_by_default_a_watch_may_sync_long_after_the_phone_has_counted_on(folded):
    study = send_on(folded(), 0, [Steps("p", [*steps(0).samples, *steps(-9).samples], "phone")])
    send_on(study, 400, [Steps("p", steps(-9, 70).samples, "watch")])
    assert (totals(study), study.dead_letters()) == ([70, 5], [])


def test_a_sealed_day_keeps_its_features_loses_its_samples_and_refuses_more(sealing):
    study = send_on(sealing, 2, [steps(0), steps(2)])
    send_on(study, 17, [Steps("p", [*steps(0, 99).samples, *steps(17).samples]), steps(0, 98)])
    assert totals(study) == [5, 5, 5]
    assert stored_days(study, "steps") == [2, 17]
    first, second = study.dead_letters()
    assert (first.code, second.code, first.participant) == ("sealed_day", "sealed_day", "p")
    assert "2026-03-02" in first.reason
    assert [sample["steps"] for sample in json.loads(first.original)["samples"]] == [99]
    progress = study.lease.progress[topics.FITBIT]
    assert (progress.applied, progress.refused) == (3, 1)


def test_a_day_that_never_received_anything_is_not_sealed(sealing):
    study = send_on(send_on(sealing, 5, [steps(1), steps(5)]), 60, [steps(0, 7)])
    assert totals(study) == [7, 5, 5]


def test_a_sleep_log_that_touches_a_sealed_day_is_not_half_applied(sealing):
    naps = [Sleep("p", [SleepSample(START + day * DAY, "deep", 60)], log_id=day) for day in (0, 20)]
    study = send_on(sealing, 20, naps)
    night = [SleepSample(START + hour * HOUR, "deep", 600) for hour in (23, 25)]
    send_on(study, 40, [Sleep("p", night, log_id=1)])
    assert study.features().sleep_asleep_minutes.xs("day", level="epoch").tolist() == [1, 1]
    assert len(json.loads(study.dead_letters()[0].original)["samples"]) == 2


def test_an_episode_from_a_sealed_day_still_reaches_into_an_open_one(folded):
    def screen(*states):
        return Screen("p", [ScreenSample(START + minute * MINUTE, s) for minute, s in states])

    study = send_on(folded(), 0, [screen((60, "on"), (1430, "unlocked"))])
    send_on(study, 10, [screen((2000, "on"), (3000, "on"))])
    send_on(study, 20, [screen((2001, "on"))])
    send_on(study, 30, [screen((1460, "locked"), (70, "on"))])
    assert len(study.dead_letters()) == 1
    minutes = study.features().screen_unlock_minutes.xs("day", level="epoch").tolist()
    assert minutes == [0, 20, 0]


def test_a_sensors_first_data_counts_on_a_day_that_is_sealed_for_another(folded):
    seen = [Bluetooth("p", [BluetoothSample(START + day * DAY, "d")]) for day in (0, 1, 5)]
    call = Call("p", [CallSample(START + 12 * HOUR, "missed", 0)])
    study = send_on(send_on(folded(), 5, seen), 30, [call])
    assert (stored_days(study, "bluetooth"), study.dead_letters()) == ([5], [])
    assert_frame_equal(study.features(), offline([*seen, call]))


def life(day):
    """Nights at home and days at work, with a watch and forty passers-by."""
    midnight = START + day * DAY
    fixes = [
        LocationSample(midnight + n * 20 * MINUTE, 50.02 if 27 <= n < 51 else 50, 8)
        for n in range(72)
    ]
    seen = [BluetoothSample(midnight + n * HOUR, "watch") for n in range(24)]
    seen += [BluetoothSample(midnight + n * MINUTE, f"{day}/{n}") for n in range(40)]
    return [Location("p", fixes), Bluetooth("p", seen)]


@pytest.mark.parametrize("batch", [1, 1000])
def test_habits_outlive_sealed_samples_in_bounded_space_whatever_the_batches(folded, batch):
    study = folded(revision_days=2)
    for day in range(30):
        study.log_time = START + day * DAY + 23 * HOUR
        study.append(topics.PHONE, map(encode, life(day)))
    study.catch_up(batch)

    assert stored_days(study, "location") == [24, 25, 26, 27, 28, 29]
    assert stored_days(study, "bluetooth") == [25, 26, 27, 28, 29]
    assert_frame_equal(study.features(), offline([e for day in range(30) for e in life(day)]))

    notes = SAMPLES.load_summaries(study.lease.partition, ["p"], {OwnDevices.name: np.array([0])})
    assert len(notes[OwnDevices.name]) == 256 + 5 * 41


def test_a_day_that_version_1_sealed_for_the_phone_is_sealed_only_for_sensors_with_data(folded):
    seen = Bluetooth("p", [BluetoothSample(START, "d")])
    calls = [Call("p", [CallSample(START + day * DAY, "missed", 0)]) for day in (5, 0)]
    study = send_on(folded(), 5, [seen, calls[0]])
    partition, commit, today = study.lease.partition, study.lease.begin(), START // DAY + 5
    state = SENSOR_STATE.load(partition, ["p"])
    state["p"].open_days = {"phone": {today: today}}
    state["p"].sealed_days = {"phone": [(today - 5, today - 1)]}
    SENSOR_STATE.save(commit, state)
    study.lease.finish(commit, {})

    send_on(study.restart(study.study), 5, [calls[1], seen])
    assert_frame_equal(study.features(), offline([seen, *calls]))
    (letter,) = study.dead_letters()
    assert "sealed for bluetooth" in letter.reason


@pytest.mark.parametrize("at_once", [1, 2, 3])
def test_people_updated_in_groups_get_all_their_features_and_refusals(
    sealing, monkeypatch, at_once
):
    monkeypatch.setattr("lowtide.agents.sensors._UPDATED_AT_ONCE", at_once)

    def walks(day, count):
        return [
            Steps(person, [StepsSample(START + day * DAY + 12 * HOUR, count + extra)])
            for extra, person in enumerate("abc")
        ]

    for day in (0, 3):
        send_on(sealing, day, walks(day, 10))
    send_on(sealing, 30, walks(30, 20) + walks(0, 99))

    assert totals(sealing) == [10, 10, 20, 11, 11, 21, 12, 12, 22]
    progress = sealing.lease.partition.progress()[topics.FITBIT]
    assert (progress.applied, progress.refused, progress.dead_letters) == (9, 3, 3)
