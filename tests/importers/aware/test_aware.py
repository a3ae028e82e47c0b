import csv
from collections import Counter
from datetime import datetime
from itertools import permutations
from zoneinfo import ZoneInfo

import pytest

from lowtide.events.inputs import CallSample, Timezone
from lowtide.importers import ImportOptions, RefusedRow, UnreadableFile, open_sources
from lowtide.importers.aware.calls import State, call_of, group, is_ios
from lowtide.importers.devices import load_devices

T = 1_772_457_300_000
CALLS = "timestamp,device_id,call_type,call_duration,trace\n"
UUID = "0A1B2C3D-0000-4000-8000-00000000000F"


def states(*rows, trace="t"):
    return [State(T + second * 1000, code, duration, trace) for second, code, duration in rows]


def read_path(path, **options):
    items = list(open_sources([path], ImportOptions(now_ms=T, **options))[0].read())
    refused = [item for item in items if isinstance(item, RefusedRow)]
    return [item for item in items if not isinstance(item, RefusedRow)], refused


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="table.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return saved


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param([(0, 1, 0), (5, 2, 5), (65, 4, 60)], ("incoming", 65), id="answered"),
        pytest.param([(0, 3, 0), (5, 2, 5), (65, 4, 60)], ("outgoing", 65), id="made"),
        pytest.param([(0, 1, 0), (3, 4, 3)], ("missed", 0), id="declined here"),
        pytest.param([(0, 3, 0), (9, 4, 9)], ("outgoing", 0), id="declined there"),
        pytest.param([(0, 1, 0), (5, 2, 5)], ("incoming", 5), id="no end"),
        pytest.param([(0, 1, 0)], ("missed", 0), id="only ringing"),
        pytest.param([(0, 3, 0)], ("outgoing", 0), id="only dialling"),
        pytest.param([(0, 2, 0), (1, 3, 0), (9, 4, 8)], ("outgoing", 8), id="connected first"),
        pytest.param([(0, 1, 0), (0, 2, 0), (0, 4, 7)], ("incoming", 7), id="one timestamp"),
        pytest.param([(0, 1, 0), (1, 2, 1), (9, 4, 8), (10, 4, 1)], ("incoming", 9), id="two ends"),
        pytest.param([(0, 4, 9)], None, id="lone end"),
        pytest.param([(0, 2, 3), (9, 4, 9)], None, id="no start"),
    ],
)
def test_an_ios_call_in_any_order_and_repeated(rows, expected):
    for order in permutations(states(*rows)):
        assert list(map(call_of, group(order * 2))) == [expected and CallSample(T, *expected)]


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([(0, 1, 0), (5, 2, 5), (35, 2, 30), (635, 2, 600), (695, 4, 60)], id="held"),
        pytest.param([(0, 1, 0), (5, 2, 5), (695, 4, 60)], id="another call restarted the timer"),
    ],
)
def test_an_interrupted_ios_call_lasts_until_its_end(rows):
    assert call_of(states(*rows)) == CallSample(T, "incoming", 695)


def test_calls_with_no_trace_are_parted_at_each_opening():
    rows = states((0, 1, 0), (3, 4, 3), (60, 3, 0), (62, 2, 2), (70, 4, 8), trace="")
    expected = [CallSample(T, "missed", 0), CallSample(T + 60_000, "outgoing", 10)]
    assert list(map(call_of, group(rows))) == expected


def test_platforms_are_told_apart():
    assert is_ios(states((0, 1, 0), trace=UUID))
    assert is_ios(states((0, 3, 0), (9, 4, 9)))
    assert not is_ios(states((0, 3, 0), (45, 4, 20)))  # A missed call, then its voicemail.
    assert not is_ios(states((0, 3, 0), (20, 4, 20), (90, 1, 300)))
    assert not is_ios(states((0, 4, 20)))


def test_someone_who_changes_from_android_to_ios(saved):
    devices = load_devices(saved("Phones\n\nParticipant; Device ID\n007;OLD\n007;new\n", "map.csv"))
    rows = [
        f"{T + 9000},new,4,9,y",
        f"{T},old,1,30,x",
        f"{T},old,4,12,z",
        f"{T},new,3,0,y",
        f"{T},new,4,5,lone",
        f"{T},stranger,2,5,x",
    ]
    events, refused = read_path(saved(CALLS + "\n".join(rows)), devices=devices)
    assert {(each.participant, each.sender): each.samples for each in events} == {
        ("007", "device:new"): [CallSample(T, "outgoing", 0)],
        ("007", "device:old"): [CallSample(T, "incoming", 30, "x")],
    }
    assert sorted((r.line, r.refusal.code, r.refusal.participant) for r in refused) == [
        (4, "invalid_row", "007"),
        (6, "incomplete_call", "007"),
        (7, "unknown_device", "stranger"),
    ]


@pytest.mark.parametrize("platform", ["android", "ios"])
def test_daily_calls_match_rapids(reference_data, platform):
    events, refused = read_path(reference_data / "rapids/input/phone_calls_raw.csv")
    found = Counter()
    for call in (s for event in events if event.participant == platform for s in event.samples):
        day = str(datetime.fromtimestamp(call.time / 1000, ZoneInfo("America/New_York")).date())
        found[day, f"{call.direction}_count"] += 1
        found[day, f"{call.direction}_sumduration"] += call.duration_s
    with (reference_data / f"rapids/expected/{platform}/phone_calls.csv").open() as file:
        days = [row for row in csv.DictReader(file) if row["local_segment_label"] == "daily"]
    assert days
    assert not refused
    for row in days:
        for name in {name for _, name in found} - {"missed_sumduration"}:
            expected = float(row[f"phone_calls_rapids_{name}"].replace("NA", "0"))
            day = row["local_segment_start_datetime"][:10]
            assert found[day, name] == pytest.approx(expected, abs=0.01)


def test_studentlife_is_android(reference_data):
    events, refused = read_path(reference_data / "studentlife/calls.csv.gz")
    assert (sum(len(event.samples) for event in events), len(refused)) == (6452 - 30, 30)


def test_bluetooth_placeholders_are_no_devices(saved):
    rows = "".join(f"{T},p,{address},-60\n" for address in ("", "disabled", UUID))
    (event,), refused = read_path(saved("timestamp,device_id,bt_address,bt_rssi\n" + rows))
    assert ([sample.device for sample in event.samples], refused) == ([UUID], [])


def test_zones_of_both_platforms(saved):
    ios = "Local Time Zone (America/New_York (EDT) offset -14400 (Daylight))"
    rows = f"timestamp,device_id,timezone\n{T},a,Europe/Oslo\n{T},i,{ios}\n{T},a,Mars\n"
    events, (refused,) = read_path(saved(rows))
    assert events == [Timezone("a", T, "Europe/Oslo"), Timezone("i", T, "America/New_York")]
    assert refused.refusal.code == "unknown_zone"


def test_rapids_participants_file(saved):
    header = "device_id,fitbit_id,empatica_id,pid,label,platform,start_date,end_date\n"
    devices = load_devices(saved(header + "a;b,f1,,p01,Jo,android;ios,,\nc,NA,,p02,Al,ios,,\n"))
    owners = [devices.participant(device) for device in ("a", "b", "f1", "c", "NA")]
    assert owners == ["p01", "p01", "p01", "p02", None]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("a,p\nA,q", "line 3.*both 'p' and 'q'"), ("a,", "no participant"), ("", "no device")],
)
def test_a_map_that_cannot_be_trusted(saved, rows, cause):
    with pytest.raises(UnreadableFile, match=cause):
        load_devices(saved("device_id,participant\n" + rows))
