import zipfile
from datetime import date

import pytest
from openpyxl import Workbook

from lowtide.events.inputs import Enrolment
from lowtide.importers import ImportOptions, UnreadableFile, open_sources
from lowtide.importers.devices import load_devices
from tests.samples import at

NOW = at("2026-06-01T00:00")
DAY = date(2026, 3, 4)
ROSTER = [["participant", "start", "end"], ["p", DAY]]


def workbook(**sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def read(path):
    sources = open_sources([path], ImportOptions(now_ms=NOW))
    return [item for source in sources for item in source.read()]


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.xlsx"


@pytest.mark.parametrize("where", ["named", "folder", "zip"])
def test_a_workbook_as_a_coordinator_keeps_it(path, where):
    book = workbook(
        notes=[["Ask Jo"]],
        people=[["Spring"], [], ["Participant", "Start\ndate", "End"], [7.0, DAY], [], [8, DAY]],
        old=ROSTER,
        answers=[["participant", "task", "date", "positive"], [7, "depression", DAY, True]],
    )
    book["people"]["A6"].number_format = "000"
    book["old"].sheet_state = "hidden"
    book.save(path)
    if where == "zip":
        with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
            archive.write(path, path.name)
    given = {"named": path, "folder": path.parent, "zip": path.with_suffix(".zip")}[where]
    *people, label = read(given)
    assert people == [Enrolment("7", NOW, DAY), Enrolment("008", NOW, DAY)]
    assert (label.participant, label.time, label.positive) == ("7", at("2026-03-04T12:00"), True)


def test_a_formula_gives_its_saved_value_and_needs_one(path):
    book = workbook(people=[ROSTER[0], ["p", DAY, "=B2+10"]])
    book["people"]["C2"].number_format = "dd/mm/yyyy"
    book.save(path)
    with pytest.raises(UnreadableFile, match="cell C2 of sheet 'people' has a formula"):
        read(path)
    rewrite(path, b"B2+10</f>", b"B2+10</f><v>46095</v>")  # Days since 1899-12-30.
    assert read(path) == [Enrolment("p", NOW, DAY, date(2026, 3, 14))]


def test_a_device_map_in_a_workbook(path):
    workbook(notes=[["x"]], phones=[["device_id", "participant", "from"], ["d", 7, DAY]]).save(path)
    devices = load_devices(path)
    assert [devices.participant("d", day) for day in (date(2026, 3, 3), DAY)] == [None, "7"]


@pytest.mark.parametrize(
    ("times", "new", "cause"),
    [(51_000_000, b" ", "50 MB"), (12_000_000, b"<c/>", "16,384 columns"), (1, b"<", "damaged")],
)
def test_a_bomb_or_a_damaged_workbook_is_refused(path, times, new, cause):
    workbook(people=ROSTER).save(path)
    rewrite(path, b'<row r="2"', new * times + b'<row r="2"')
    with pytest.raises(UnreadableFile, match=cause):
        read(path)


def test_an_old_workbook_is_named(path):
    path.write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600))
    with pytest.raises(UnreadableFile, match=r"old `\.xls` workbook"):
        read(path)
