"""A typed date is that date for everyone, and a time has the date of the person's own zone."""

import json
from datetime import date, datetime

import pandas as pd
import pytest
from msgspec.structs import replace

from lowtide.client import DailyFeatures, Label, LabelRemoved
from lowtide.config.labels import LabelSettings
from lowtide.events import topics
from lowtide.events.inputs import Timezone
from lowtide.importers.cohorts import load_labelled
from lowtide.importers.feature_tables import read_label_table
from lowtide.job import training
from lowtide.results.validation import latest_labels
from lowtide.status.completeness import Census
from lowtide.status.overdue import find_overdue
from lowtide.store.alerts import ALERTS
from lowtide.store.participants import AUDIT_DETAILS, LABELS
from lowtide.wording.alerts import headline
from tests.export.test_analysis import export
from tests.samples import DAY, HOUR, at

WEST, EAST = "Etc/GMT+12", "Pacific/Kiritimati"
ITEMS = ",".join(f"phq9_{number}" for number in range(1, 10))
WELL, URGENT = "0,0,0,0,0,0,0,0,0", "0,3,2,2,2,2,2,3,1"


def answers(folder, zone, *rows):
    (file := folder / "answers.csv").write_text("\n".join([f"participant,date,{ITEMS}", *rows]))
    return read_label_table([file], zone)


def days_of_march(person):
    """Each day's value is its number, so a window's mean says which days it holds."""
    return [DailyFeatures(person, date(2026, 3, day), {"number": day}) for day in range(1, 12)]


def alerts(study, person="p"):
    return {each.kind: each for each in ALERTS.all(study.lease.partition, person).values()}


def job_dates(study, person="p"):
    found = training._answers({study.lease.partition: [person]}, study.study)
    return [str(each.date) for each in found["depression"][person]]


@pytest.mark.parametrize("zone_first", [True, False])
@pytest.mark.parametrize(("ours", "theirs"), [(WEST, EAST), (EAST, WEST)])
@pytest.mark.parametrize("is_typed", [True, False])
def test_an_answer_has_one_date_everywhere(folded, tmp_path, ours, theirs, zone_first, is_typed):
    study = folded(timezone=ours, labels=LabelSettings(due_days={"PHQ-9": 7}))
    # Just inside their own date, and given in UTC.
    time = {EAST: "2026-03-{:02}T10:30Z", WEST: "2026-03-{:02}T11:30Z"}[theirs]
    shift = 0 if is_typed else -1 if theirs == EAST else 1
    first, last = (("2026-03-{:02}" if is_typed else time).format(day + shift) for day in (3, 10))
    labels = answers(tmp_path, ours, f"p,{first},{WELL}", f"p,{last},{URGENT}")
    zone = [Timezone("p", 0, theirs)]
    for events in (zone, labels) if zone_first else (labels, zone):
        study.send(events)
    study.send(days_of_march("p"))

    read, dates = export(study, tmp_path / "out"), ["2026-03-03", "2026-03-10"]
    assert read("labels").date.tolist() == job_dates(study) == dates
    assert read("windows")[["date", "number"]].to_numpy().tolist() == [
        ["2026-03-03", 1.5],
        ["2026-03-10", 5],
    ]
    for kind in ("urgent", "worsening"):
        assert "it dates from 2026-03-10" in headline(alerts(study)[kind])
    export(study, tmp_path / "one", start=date(2026, 3, 10), end=date(2026, 3, 10))
    assert len((tmp_path / "one/alerts.jsonl").read_text().splitlines()) == 2
    (person,) = Census(study.store, study.study, pd.Timedelta(days=1)).people
    person.status = "active"
    (overdue,) = find_overdue([person], study.study.labels, study.store.now_ms())
    assert overdue.last_answer == date(2026, 3, 10)
    if is_typed or zone_first:
        published = {each.kind: each.evidence for each in study.alerts()}
        assert published["urgent"].events[0].date == date(2026, 3, 10)
        assert published["worsening"].answer.date == date(2026, 3, 10)


def test_a_date_is_taken_from_the_hour_at_which_it_begins_anywhere(folded, tmp_path):
    study, labels = folded(timezone=WEST), answers(tmp_path, WEST, f"p,2026-03-10,{URGENT}")
    study.log_time = at("2026-03-09T10:00") - 1
    assert "2026-03-10, which is in the future" in study.send(labels).dead_letters()[0].reason
    study.log_time += 1
    rosters = {study.send(labels).lease.partition: ["p"]}
    assert latest_labels(rosters, study.study, study.log_time) == {"depression": {"p": True}}


@pytest.mark.parametrize("zone_first", [True, False])
def test_answers_are_in_order_of_their_dates(folded, tmp_path, zone_first):
    """10:30 in UTC is already the 11th for them, though the 10th's noon is yet to come."""
    study, zone = folded(), [Timezone("p", 0, EAST)]
    labels = answers(tmp_path, "UTC", f"p,2026-03-10,{WELL}", f"p,2026-03-10T10:30Z,{URGENT}")
    for events in (zone, labels) if zone_first else (labels, zone):
        study.send(events)
    found = latest_labels({study.lease.partition: ["p"]}, study.study, study.log_time)
    assert found == {"depression": {"p": True}}
    assert alerts(study)["worsening"].score == 17


@pytest.mark.parametrize("is_file", [True, False])
def test_an_offset_keeps_the_own_day_out_until_a_zone_says_otherwise(folded, tmp_path, is_file):
    study, written = folded(), "2026-03-09T20:00:00-08:00"
    sent = [Label("p", "depression", datetime.fromisoformat(written), None, "PHQ-9", 0)]
    labels = answers(tmp_path, "UTC", f"p,{written},{WELL}")
    study.send([*(labels if is_file else sent), *days_of_march("p")])
    windows = export(study, tmp_path / "out")("windows")
    assert windows[["date", "number"]].to_numpy().tolist() == [["2026-03-09", 4.5]]
    assert job_dates(study) == ["2026-03-09"]
    files = tmp_path / "out/features.csv", tmp_path / "answers.csv"
    assert load_labelled(*files, "depression", study.study).answers["p"][0].date.day == 9
    assert job_dates(study.send([Timezone("p", 0, "UTC")])) == ["2026-03-10"]


def test_urgent_answers_that_make_no_label_keep_their_date(folded):
    study = folded(timezone=WEST).send([Timezone("p", 0, WEST)])
    fields = {"type": "label", "participant": "p", "task": "depression", "time": "2026-03-10"}
    message = json.dumps(fields | {"instrument": "PHQ-9", "items": [1] * 9}).encode()
    study.send_raw(topics.PARTICIPANTS, [message])
    study.send([Timezone("p", 0, EAST)])
    assert "it dates from 2026-03-10" in headline(alerts(study)["urgent"])


def test_an_earlier_releases_labels_get_their_dates_and_files_change_nothing(folded, tmp_path):
    rows = f"p,2026-03-03,{WELL}", f"p,2026-03-05,{URGENT}", f"p,2026-03-07,{WELL}"
    file, study = answers(tmp_path, "UTC", *rows), folded().send([Timezone("p", 0, EAST)])
    noons = [at(f"2026-03-0{day}T12:00") for day in (3, 5, 7)]
    typed = noons[2] + DAY + 8 * HOUR  # In the console, on the evening of the 8th.
    old = [
        Label("p", "depression", time, None, "PHQ-9", None, each.items)
        for time, each in zip(noons, file, strict=True)
    ]
    old += [replace(old[0], time=time) for time in (typed, typed + DAY)]
    study.send([*old, LabelRemoved("p", "depression", noons[1], "PHQ-9")])
    AUDIT_DETAILS.add(study.lease.partition, "p", {str(typed * 1000 + 9000): "dated 2026-03-08"})
    study.as_earlier_release().restart(study.study)

    for _ in range(2):
        assert job_dates(study) == ["2026-03-03", "2026-03-07", "2026-03-08", "2026-03-10"]
        assert len(LABELS.of(study.lease.partition, "p").answers["depression"]) == 4
        assert "it dates from 2026-03-05" in headline(alerts(study)["urgent"])
        assert len(study.published("alerts.urgent")) == 1
        study.send(file)
