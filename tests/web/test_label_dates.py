"""The console shows a label on the date that was typed, whatever the person's zone."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from lowtide.client import Label
from lowtide.events.inputs import Timezone
from lowtide.export.analysis import label_rows
from lowtide.export.selection import Person
from lowtide.results.reader import partition_for
from lowtide.store.inbox import alerts_of
from lowtide.store.participants import AUDIT_DETAILS
from tests.samples import at


# At any hour, today in one of these is not today in UTC.
@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Etc/GMT+12"])
def test_a_typed_date_is_that_date_on_pages_in_the_audit_log_and_in_the_export(console, zone):
    person, today = zone[:3], datetime.now(ZoneInfo(zone)).date()
    console.send([Timezone(person, 0, zone)])
    partition, days = partition_for(console.store, person), [today - timedelta(7), today]
    assert f'value="{today}"' in console.admin.page("/participant", id=person)
    for day, items in zip(days, ["0 " * 9, "2 " * 9], strict=True):
        fields = {"task": "depression", "answer": "PHQ-9", "items": items, "date": str(day)}
        done = console.admin.post("/participant/label", participant=person, **fields)
        assert done.status_code == 303
    console.study.tracker.settle()

    study = console.study.study
    assert [row.date for row in label_rows(Person(person, partition, study), study)] == days
    page, details = console.admin.words("/participant", id=person), AUDIT_DETAILS.all
    assert f"The answer is from {today}" in page and "in the future" not in page
    for day in days:
        assert str(day) in page
        assert any(f"dated {day}" in each for each in details(partition, person).values())
    pages = {
        a.kind: console.admin.words(f"/alerts/{a.id}") for a, _ in alerts_of(partition, person)
    }
    assert f"PHQ-9 · {today}, total 18" in pages["urgent"]
    assert f"{days[0]} 0 {today} 18" in pages["worsening"]


def test_a_time_is_shown_on_the_date_of_their_own_zone(console):
    label = Label("far", "depression", at("2026-03-09T20:00"), None, "PHQ-9", None, [1] * 9)
    console.send([label])
    console.send([Timezone("far", 0, "Asia/Tokyo")])
    ((alert, _),) = alerts_of(partition_for(console.store, "far"), "far")
    for page in (
        console.admin.words("/participant", id="far"),
        console.admin.words(f"/alerts/{alert.id}"),
    ):
        assert "2026-03-10" in page and "2026-03-09" not in page
