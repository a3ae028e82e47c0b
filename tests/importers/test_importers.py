import gzip
from collections import Counter
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.events.decoding import decode, encode
from lowtide.events.inputs import (
    Bluetooth,
    BluetoothSample,
    CallSample,
    Label,
    LocationSample,
    Post,
    ScreenSample,
)
from lowtide.importers import (
    ImportOptions,
    RefusedRow,
    UnreadableFile,
    batches,
    open_sources,
    tables,
)
from lowtide.importers.aware import tables as aware
from lowtide.importers.tabular.cells import Notation

T = 1_772_457_300_000  # 2026-03-02 13:15 UTC, 08:15 in New York
OPTIONS = ImportOptions(timezone="America/New_York", now_ms=T)
SCREEN = "timestamp,device_id,screen_status\n"
CALLS = "timestamp,device_id,call_type,call_duration,trace\n"
BLUETOOTH = "timestamp,device_id,bt_address,bt_name,bt_rssi\n"
LOCATIONS = "timestamp,device_id,double_latitude,double_longitude,accuracy\n"
LABELS = "participant,task,date,positive\n"


def utc(*parts):
    return int(datetime(*parts, tzinfo=UTC).timestamp() * 1000)


def samples(events):
    return [sample for event in events for sample in event.samples]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "input"

    def source(content, options=OPTIONS):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_sources([path], options)[0]

    return source


@pytest.fixture(scope="module")
def read(source):
    def read(content, options=OPTIONS):
        items = list(source(content, options).read())
        events = [item for item in items if not isinstance(item, RefusedRow)]
        for event in events:
            assert decode(encode(event), options.now_ms) == (event, [])
        return events, {item.line: item.refusal for item in items if isinstance(item, RefusedRow)}

    return read


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"{SCREEN}{T},p,3", ScreenSample(T, "unlocked")),
        (f"{SCREEN}{T},p,0.0", ScreenSample(T, "off")),
        (f'{CALLS}{T},p,2,"1,234",007', CallSample(T, "outgoing", 1234, "007")),
        (f"{BLUETOOTH}{T},p,NA,TV,NULL", BluetoothSample(T, "NA")),
        (f"{LOCATIONS}{T},p,59.9,-10.7,12.5", LocationSample(T, 59.9, -10.7, 12.5)),
    ],
)
def test_aware_rows_become_samples(read, content, expected):
    events, refused = read(content)
    assert (samples(events), refused) == ([expected], {})


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff{LOCATIONS}{T},007,59.913,10.75,1500\r\n",
        f"Export, March\r\r{LOCATIONS}\r,,,,\r{T},007,59.913,10.75,1500\r\ufeff{LOCATIONS}",
        f"{LOCATIONS.replace(',', ';')}{T};007;59,913;10,75;1.500",
        f'{LOCATIONS}"{T}", "007" ,59.913,10.75,"1,500",,',
        "Accuracy\tDevice ID\t Double Longitude\tDOUBLE-LATITUDE\tTimestamp\n"
        f"1 500\t007\t10.75\t59.913\t{T}",
        gzip.compress(f"{LOCATIONS}{T},007,59.913,10.75,1500".encode()),
    ],
)
def test_tables_as_people_save_them(read, content):
    (event,), refused = read(content)
    assert (event.participant, refused) == ("007", {})
    assert event.samples == [LocationSample(T, 59.913, 10.75, 1500)]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("1772457300", T),
        ("1772457300.25", T + 250),
        ("1772457300,25", T + 250),
        ("1772457300000.0", T),
        ("1.7724573E+12", T),
        ("1,772,457,300,000", T),
        ("2026-03-02T13:15:00Z", T),
        ("2026-03-02 08:15", T),
        ("2026/03/02 13:15 UTC", T),
        ("2 Mar 2026 8:15 AM", T),
        ("28/02/26 08:15", T - 2 * 86_400_000),
    ],
)
def test_time_spellings(read, cell, expected):
    assert samples(read(f'{SCREEN}"{cell}",p,1')[0]) == [ScreenSample(expected, "on")]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"{T},p,91,10,5", "latitude"),
        (f"{T},p,nan,10,5", "`double_latitude` is not a number"),
        (f"{T},p,,10,5", "`double_latitude` is empty"),
        (f"{T},p,59,9,10,7,5", "more cells"),
        (f"{T + 86_400_001},p,59,10,5", "over a day ahead"),
        ("1e300,p,59,10,5", "rounded"),
        ("1.77246E+12,p,59,10,5", "rounded"),
        ("0,p,59,10,5", "before the year 2000"),
        ("March 2026,p,59,10,5", "'March 2026'"),
        ("2026-03-02 08:15 CST,p,59,10,5", "CST"),
        (f'{T},p,"59,10,5', "double_l"),
    ],
)
def test_a_bad_row_is_refused_alone(read, row, cause):
    good = f"{T},p,59,10,5"
    (event,), refused = read(f"{LOCATIONS}{good}\n\n{row}\n{good}\n")
    assert len(event.samples) == 2
    assert list(refused) == [4]
    assert cause in refused[4].reason
    assert (refused[4].original, refused[4].participant) == (row.encode(), "p")


def test_lines_are_counted_through_quoted_breaks(read):
    events, refused = read(f'{BLUETOOTH}{T},p,A,"two\nlines",-1\n{T},p,B,café,-2\n{T},p,é,,weak\n')
    assert [sample.device for sample in samples(events)] == ["A", "B"]
    assert refused[5].original == f"{T},p,é,,weak".encode()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        (BLUETOOTH, f"{T},p,A,NAME,-1"),
        ("Id,ActivityMinute,Steps,note\n", "p,3/2/2026 8:00:00 AM,5,NAME"),
        ("participant,start,end,name\n", "p,2026-03-01,2026-03-02,NAME"),
        ("participant,time,text\n", "p,2026-03-01,NAME"),
    ],
)
def test_a_table_that_is_not_utf8_stops_before_streaming(source, header, row, pack, ending):
    sound = (header + f"{row}\n" * 5000).replace("NAME", "Zoë").replace("\n", ending).encode()
    with pytest.raises(UnreadableFile, match="input: line 5002 is not UTF-8"):
        source(pack(sound + row.replace("NAME", "Zoë").encode("latin-1")))


def test_other_android_call_types_are_refused_by_name(read):
    rows = "".join(f"{T},p,{code},0,a\n" for code in (1, 2, 3, 4, 5, 10))
    events, refused = read(CALLS + rows)
    assert [sample.direction for sample in samples(events)] == ["incoming", "outgoing", "missed"]
    assert "voicemail" in refused[5].reason
    assert "rejected" in refused[6].reason
    assert "'10'" in refused[7].reason


def test_labels(read):
    events, refused = read(
        "Participant,Task,Date,Positive,Instrument,Score\n"
        "NA,Self-Harm,04/03/2026,Yes\n"
        "b,self harm,31/05/2026,FALSE\n"
        "c,DEPRESSION,,NA,PHQ-9,12\n"
        "d,depression,,\n"
        "e,anxiety?,,1\n"
        "f,anorexia,,-1\n"
    )
    assert events == [
        Label("NA", "self_harm", utc(2026, 3, 4, 17), True, date=date(2026, 3, 4)),
        Label("b", "self_harm", utc(2026, 5, 31, 16), False, date=date(2026, 5, 31)),
        Label("c", "depression", 0, None, "PHQ-9", 12),
    ]
    assert list(refused) == [5, 6, 7]


@pytest.mark.parametrize("cell", ["2026-03-04", "20260304", "March 4, 2026", "46085"])
def test_a_label_date_is_local_noon(read, cell):
    assert read(f'{LABELS}p,anorexia,"{cell}",1')[0][0].time == utc(2026, 3, 4, 17)


def test_the_participant_may_come_from_the_options(read):
    (event,), _ = read(f"time,screen_status\n{T},1", ImportOptions(participant="me", now_ms=T))
    assert event.participant == "me"


def test_json_lines_keep_their_order_and_grouping(read):
    post = Post("p", "a", T, "line\u2028break")
    scans = Bluetooth("p", [BluetoothSample(T, "A"), BluetoothSample(5, "B")])
    events, refused = read(b"\n".join([b"{oops", encode(post), b" ", encode(scans), encode(post)]))
    assert events == [post, Bluetooth("p", scans.samples[:1]), post]
    assert {line: r.code for line, r in refused.items()} == {1: "not_json", 4: "bad_time"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n", "empty"),
        ("a,b\n1,2", "known header"),
        ('{"label": "a", "text": "b"}', "`type`"),
        (SCREEN.encode("utf-16"), "UTF-8"),
        (gzip.compress(SCREEN.encode())[:-6], "cut short"),
        ("timestamp,device_id,double_latitude\n", "lacks `double_longitude`"),
        ("time,screen_status\n", "no participant"),
        ("participant,task,positive,Positive\n", "two `positive`"),
        (f"{SCREEN}device_id,timestamp,screen_status\n", "line 2.*reordered"),
        (f"{LABELS}p,anorexia,01/02/2026,1", "line 2, '01/02/2026'.*YYYY-MM-DD"),
        (LABELS + "".join(f"p,anorexia,{d}/2026,1\n" for d in ("13/1", "1/13", "1/2")), "line 4"),
        (f'{LOCATIONS}{T},p,59,10,"1,500"', "1500 or 1.500"),
    ],
)
def test_unreadable_files_stop_before_streaming(source, content, cause):
    with pytest.raises(UnreadableFile, match=f"input: .*{cause}"):
        source(content)


def test_missing_files_and_folders(tmp_path):
    for path, cause in ((tmp_path / "gone.csv", "gone.csv: No such file"), (tmp_path, "folder")):
        with pytest.raises(UnreadableFile, match=cause):
            open_sources([path], OPTIONS)


def test_messages_are_per_participant_and_progress_ends_at_the_size(source):
    rows = "".join(f"{T - i},p{i % 2},1\n" for i in range(5000))
    screen = source(gzip.compress((SCREEN + rows).encode()))
    assert (screen.kind, screen.file.position) == ("AWARE screen", 0)
    sizes = Counter((event.participant, len(event.samples)) for event in screen.read())
    assert sizes == {("p0", 1000): 2, ("p1", 1000): 2, ("p0", 500): 1, ("p1", 500): 1}
    assert screen.file.position == screen.file.size


def test_rows_too_large_for_one_message_are_split(read):
    events, refused = read(CALLS + f"{T},p,1,5,{'x' * 2000}\n" * 1000)
    assert (len(samples(events)), refused) == (1000, {})


def test_rows_need_no_file_and_are_not_held_without_bound(monkeypatch):
    monkeypatch.setattr(batches, "MAX_HELD_SAMPLES", 10)
    reader = tables.RowReader(
        aware.SCREEN, ["timestamp", "deviceid", "screenstatus"], Notation(UTC), OPTIONS
    )
    rows = iter([(i, [str(T), f"p{i}", "2"], "") for i in range(25)])
    events = tables.batched("screen", reader.owned(rows), OPTIONS)
    assert next(events).samples == [ScreenSample(T, "locked")]
    assert len(list(rows)) == 15


@given(st.lists(st.text("0123456789.eE+-/: TZ'Mar", min_size=1).filter(str.strip), max_size=20))
def test_every_row_is_accepted_or_refused(read, cells):
    try:
        events, refused = read(LOCATIONS + "".join(f"{c},p,1,1\n{T},p,1,1,{c}\n" for c in cells))
    except UnreadableFile as error:
        assert "could be" in str(error)
    else:
        assert len(samples(events)) + len(refused) == 2 * len(cells)


@pytest.mark.parametrize(
    ("name", "accepted", "refused"), [("calls", 6452 - 30, 30), ("locations", 202_877, 0)]
)
def test_studentlife_is_read_whole(reference_data, name, accepted, refused):
    (table,) = open_sources([reference_data / "studentlife" / f"{name}.csv.gz"], OPTIONS)
    items = list(table.read())
    events = [item for item in items if not isinstance(item, RefusedRow)]
    assert (len(samples(events)), len(items) - len(events)) == (accepted, refused)
