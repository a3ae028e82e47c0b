"""`export --raw`, whose samples must give the study's own features."""

from datetime import date

import pandas as pd
import pytest

from lowtide.client import (
    Bluetooth,
    BluetoothSample,
    Call,
    CallSample,
    Enrolment,
    Location,
    LocationSample,
    Withdrawal,
)
from lowtide.export.raw import write_samples
from lowtide.export.selection import Selection, chosen_people
from lowtide.features import compute_features
from tests.samples import ALL_SENSORS, HOUR, at, indexed, random_events

NOON = at("2026-03-07T12:00")


def exported(study, folder, **filters):
    selection = Selection(**filters)
    write_samples(folder, chosen_people(study.store, study.study, selection), selection)
    return {path.stem.removeprefix("samples_"): pd.read_parquet(path) for path in folder.iterdir()}


def test_samples_from_the_archive_and_redis_give_the_studys_features(folded, tmp_path):
    events = random_events(3, ["a", "b", "gone"], ALL_SENSORS, days=12)
    study = folded().send(events[::2]).archive().send([*events[1::2], Withdrawal("gone")])
    samples = exported(study, tmp_path)
    assert len(samples) == len(ALL_SENSORS)
    pd.testing.assert_frame_equal(indexed(compute_features(samples)), study.features())


def test_a_row_has_its_messages_fields_but_no_contact_or_address(folded, tmp_path):
    study = folded().send(
        [
            Location(
                "a", [LocationSample(NOON, 59.9123456, -10.75, 12), LocationSample(NOON + 1, 0, 0)]
            ),
            Call("a", [CallSample(NOON, "outgoing", 61.5, "+4712345678")]),
            Bluetooth("a", [BluetoothSample(NOON, "AA:BB", -71)]),
        ]
    )
    samples = exported(study.archive(), tmp_path)
    fix, bare = samples["location"].to_dict("records")
    assert (fix["participant"], fix["time"]) == ("a", pd.Timestamp("2026-03-07T12:00Z"))
    assert (fix["latitude"], fix["longitude"], fix["accuracy_m"]) == (59.9123456, -10.75, 12)
    assert bare["latitude"] == 0 and pd.isna([bare["accuracy_m"], bare["altitude_m"]]).all()
    assert samples["call"][["direction", "duration_s"]].values.tolist() == [["outgoing", 61.5]]
    assert samples["bluetooth"].rssi.tolist() == [-71]
    assert (
        "4712345678" not in samples["call"].contact[0] and samples["bluetooth"].device[0] != "AA:BB"
    )


@pytest.mark.parametrize(("filters", "hours"), [({}, 48), ({"start": date(2026, 3, 9)}, 24)])
def test_only_consented_samples_of_the_chosen_local_dates_are_written(
    folded, tmp_path, filters, hours
):
    times = [NOON + hour * HOUR for hour in range(120)]
    fixes, calls = [LocationSample(t, 1, 1) for t in times], [CallSample(times[30], "missed", 0)]
    study = folded(timezone="Asia/Tokyo").send([Location("a", fixes), Call("a", calls)]).archive()
    study.send([Enrolment("a", 1, date(2026, 3, 8), date(2026, 3, 9), sources=["location"])])
    (found,) = exported(study, tmp_path, **filters).values()
    assert (len(found), found.time.max()) == (hours, pd.Timestamp("2026-03-09T23:00+09:00"))
