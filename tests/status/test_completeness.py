"""Completeness by source, as the page, `status`, the digest and the report tell it."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from lowtide.admin.reviews import decide
from lowtide.client import Screen, ScreenSample, Steps, StepsSample, Withdrawal
from lowtide.config.notifications import NotifySettings
from lowtide.events.inputs import Call, CallSample, Enrolment, Location, LocationSample, moment
from lowtide.features.timeline import date_of
from lowtide.notify.digest import Digest
from lowtide.notify.messages import Messages
from lowtide.status.completeness import Census
from lowtide.status.summary import silences
from lowtide.store.reviews import REVIEWS, Decision
from lowtide.store.study.services import NotifierStore
from lowtide.web.report import write_report
from lowtide.web.views.completeness import completeness
from lowtide.web.views.study import StudyView
from lowtide.web.views.summary import summary
from tests.mailbox import mailbox
from tests.monitoring.services import eventually
from tests.samples import DAY, HOUR, LOW_POST, at, posts
from tests.web.staff import visible


def enrol(study, name, start, end=None, **fields):
    dates = (time and date_of(time // DAY) for time in (start, end))
    study.send([Enrolment(name, at("2026-01-01T00:00"), *dates, **fields)])


def screen(name, *times):
    return Screen(name, [ScreenSample(time, "on") for time in times])


@pytest.fixture(scope="module")
def running(folded):
    study = folded()
    now = study.log_time = study.store.now_ms()
    today = study.today = now // DAY * DAY
    old = today - 5 * DAY
    study.send(
        [
            screen("phone", old, now),
            Location("phone", [LocationSample(old, 43.7, -72.3)]),
            Call("phone", [CallSample(old, "incoming", 60)]),
            Steps("phone", [StepsSample(old, 9), StepsSample(now, 0)]),
            Steps("zeros", [StepsSample(now, 0)]),
            Steps("daily", [StepsSample(today - 2 * DAY, 5000, 86_400)]),
            Steps("hourly", [StepsSample(today - DAY + n * HOUR, 50, 3600) for n in range(12)]),
            screen("finished", old),
            screen("left", now),
            Withdrawal("left"),
        ]
    )
    enrol(study, "finished", old - DAY, old + 2 * DAY, sources=("screen",), group="A")
    enrol(study, "nothing", old, sources=("steps",), group="A")
    enrol(study, "later", today + 2 * DAY)
    return study


def test_each_source_is_judged_alone_on_enrolled_days(running):
    found = completeness(StudyView(running.store, running.study), "steps", None, 1)
    rows = {row.participant: row for row in found.page.rows}
    assert {name: (r.state, r.days_with_data, r.days) for name, r in rows.items()} == {
        "phone": ("silent", 1, 6),
        "nothing": ("never", 0, 6),
        "zeros": ("never", 0, 0),
        "daily": ("reporting", 1, 3),
        "hourly": ("reporting", 1, 2),
        "later": ("not started", 0, 0),
        "finished": ("no consent", 0, 0),
    }
    assert (rows["daily"].shares[-3], rows["hourly"].shares[-2]) == (0, 12 / 24)
    assert found.by_status == {"active": 5, "finished": 1, "not started": 1, "withdrawn": 1}
    assert [(each.participant, [*each.silent], each.missing) for each in found.quiet.rows] == [
        ("nothing", [], ["steps"]),
        ("zeros", [], ["steps"]),
        ("phone", ["location", "steps"], []),
    ]


def test_status_names_a_dead_sensor_and_nobody_who_has_finished(running):
    found = silences(Census(running.store, running.study, timedelta(hours=48)))
    assert [(each.participant, each.device, each.sensor) for each in found] == [
        ("phone", "phone", "location"),
        ("phone", "fitbit", None),
    ]


def test_someone_enrolled_is_missed_before_the_study_has_any_data(folded):
    enrol(study := folded(), "p", at("2026-03-01T00:00"))
    census = StudyView(study.store, study.study).census()
    assert "screen" in census.missing(*census.people)


def test_the_digest_goes_once_a_day_across_restarts_and_names_nobody(running):
    def started(**routes):
        digest = Digest(running.store)
        settings = NotifySettings(recipients={"ann": mail.url("ann")}, routes=routes)
        study = replace(running.study, notify=settings)
        digest.configure(study, Messages("study", "https://study.example"))
        return digest

    def is_idle(digest, now):
        digest.step(now)
        return digest._counts is None

    with mailbox() as mail:
        nine = running.today + 9 * HOUR
        assert is_idle(started(), nine) and is_idle(started(digest="ann"), nine - 1)
        for days, now in enumerate((nine, nine + DAY), 1):
            digest = started(digest="ann")
            eventually(lambda digest=digest, now=now: digest.step(now))
            assert is_idle(started(digest="ann"), now + HOUR) and len(mail.emails) == days
            assert NotifierStore(running.store).last_digest("ann") == moment(now).date()
    first = mail.emails[0]
    assert first.subject == f"study: 3 of 5 active participants quiet on {moment(nine).date()}"
    assert first.text.strip().splitlines() == [
        "Silent: location 1, steps 1.",
        "No data ever: steps 2.",
        "See who:",
        "https://study.example/completeness",
    ]


def test_a_running_study_is_summed_up_as_of_today(running):
    found = summary(StudyView(running.store, running.study))
    assert not found.is_finished and found.last == moment(running.today).date()
    assert found.by_group["A"] == {"active": 1, "finished": 1}
    assert found.sources["steps"] == (5, 3, 6 + 6 + 3 + 2, 3, 1)


@pytest.mark.parametrize(("has_roster", "last", "days"), [(True, 10, 20), (False, 4, 8)])
def test_a_finished_study_is_judged_as_of_its_last_day(folded, tmp_path, has_roster, last, days):
    first = at("2026-03-01T12:00")
    study = folded().send([screen("stays", first, first + 3 * DAY), screen("drops", first)])
    for name in ("stays", "drops") if has_roster else ():
        enrol(study, name, first, first + 9 * DAY)
    write_report(study.store, study.study, tmp_path / "report.html")
    report = " ".join(visible((tmp_path / "report.html").read_text()).split())
    assert f"2026-03-01 to 2026-03-{last:02}" in report and "Silent" not in report
    assert f"Screen 2 of 2 3 of {days}" in report


def test_the_command_reports_on_a_running_study_and_says_if_it_is_behind(live):
    study = live(partitions=1)
    enrol(study, "p", at("2026-03-01T12:00"), at("2026-03-10T12:00"))
    done = study.run("report")
    assert done.returncode == 0 and "may be out of date" in done.stderr
    assert "0 participants and 0 alerts" in " ".join(
        visible((study.folder / "report.html").read_text()).split()
    )


def test_the_summary_tells_what_came_of_alerts(folded):
    study = folded().send([post for name in "abc" for post in posts(name, [LOW_POST] * 5)])
    for alert, minutes in zip(study.alerts("depression"), (10, 30), strict=False):
        raised = REVIEWS.all(study.store.partition(0), alert.participant)[alert.id].raised_at
        decision = Decision("acknowledged", "ray", "", raised + minutes * 60_000, "reached")
        decide(study.store, alert, decision, 0)
    found = summary(StudyView(study.store, study.study)).alerts["text"]
    assert (found.people, found.by_status["acknowledged"]) == (3, 2)
    assert found[3:] == ({"reached": 2}, 20, 30)
