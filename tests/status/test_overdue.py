"""Who is overdue for a questionnaire, as the pages, `status` and the digest tell it."""

from datetime import timedelta

import pytest
from msgspec.structs import astuple

from lowtide.cli.status import describe_status
from lowtide.client import Label, Post, Screen, ScreenSample, Withdrawal
from lowtide.config.labels import LabelSettings
from lowtide.events.inputs import Call, CallSample, Enrolment, LabelRemoved, Timezone, moment
from lowtide.notify.messages import Messages
from lowtide.status.summary import read_status
from lowtide.web.views.completeness import RecentCensus
from lowtide.web.views.gaps import gaps
from lowtide.web.views.study import StudyView
from tests.samples import DAY, at
from tests.studies import Folded
from tests.web.phones import SECRETS, serving
from tests.web.staff import signed_in

NOW = at("2026-05-20T12:00")


def day(days_ago):
    return moment(NOW - days_ago * DAY).date()


def phq(person, days_ago, instrument="PHQ-9"):
    return Label(person, "depression", NOW - days_ago * DAY, instrument=instrument, score=3)


@pytest.fixture
def study(folded, monkeypatch):
    study = folded(labels=LabelSettings(due_days={"phq 9": 7}))
    monkeypatch.setattr(type(study.store), "now_ms", lambda _: NOW)
    return study


def overdue(study):
    return [*map(astuple, StudyView(study.store, study.study).census().overdue)]


def test_the_days_count_from_the_last_answer_or_else_the_start_or_first_data(study):
    old_call = CallSample(at("2011-05-01T12:00"), "incoming", 60)
    study.send(
        [
            *(phq("in time", 30), phq("in time", 6, "Phq9"), phq("due", 7)),
            *(phq("other", 9), phq("other", 1, "BDI-II")),
            *(phq("removed", 10), phq("removed", 2)),
            LabelRemoved("removed", "depression", NOW - 2 * DAY, "PHQ-9"),
            Enrolment("undated", 1, day(11)),
            Label("undated", "depression", 0, instrument="PHQ-9", score=3),
            *(Call("phone", [old_call]), Screen("phone", [ScreenSample(NOW - 12 * DAY, "on")])),
            Post("writer", id="1", time=NOW - 13 * DAY, text="A quiet day by the sea."),
            Enrolment("new", 1, day(6)),
            *(Enrolment("later", 1, day(-1)), phq("later", 20)),
            *(Enrolment("finished", 1, day(30), day(1)), phq("left", 20), Withdrawal("left")),
        ]
    )
    assert overdue(study) == [
        ("due", "PHQ-9", day(7), 0),
        ("other", "PHQ-9", day(9), 2),
        ("removed", "PHQ-9", day(10), 3),
        ("undated", "PHQ-9", None, 4),
        ("phone", "PHQ-9", None, 5),
        ("writer", "PHQ-9", None, 6),
    ]


def test_the_days_are_the_persons_own(study):
    # It is 02:00 on the 21st there, and they answered at 22:00 on the 14th.
    study.send([Timezone("east", time=0, zone="Pacific/Kiritimati")])
    for person in ("east", "here"):
        time = at("2026-05-14T08:00")
        study.send([Label(person, "depression", time, instrument="PHQ-9", score=3)])
    assert overdue(study) == [("east", "PHQ-9", day(6), 0)]


def test_the_digest_counts_them_and_names_nobody(study):
    study.send([phq("ann", 8), phq("bob", 9), phq("cy", 1)])
    message = Messages("study", "").digest(day(0), StudyView(study.store, study.study).census())
    assert message.title == "study: 0 of 3 active participants quiet and 2 overdue on 2026-05-20"
    assert message.text == "Overdue: PHQ-9 2.\nSee who:"


def test_an_earlier_census_hides_no_answer_from_a_persons_page_and_no_withdrawal(study):
    view = StudyView(study.send([phq("a", 8), phq("b", 9)]).store, study.study)
    recent = RecentCensus(lambda: view, large=1)
    assert [each.days_overdue for each in gaps(view, "a", []).overdue] == [1]
    assert "b" in [each.participant for each in recent.get(view).overdue]
    study.send([phq("a", 0), Withdrawal("b")])
    assert gaps(view, "a", []).overdue == []
    assert "b" not in [each.participant for each in recent.get(view).overdue]


def test_the_pages_and_the_command_name_them(live):
    study = live("[labels.due_days]\nphq9 = 7", partitions=1)
    folded = Folded(study.connections, study.study)
    now = folded.log_time = study.store.now_ms()
    last = moment(now - 10 * DAY).date()
    answer = Label("<b>ann", "depression", now - 10 * DAY, instrument="PHQ-9", score=3)
    folded.send([answer, *(Enrolment(f"p{n:02}", 1, last) for n in range(50))])
    said = f"Overdue by 3 days: the PHQ-9 of <b>ann (last answer: {last})"
    found = read_status(study.cluster, study.store, timedelta(hours=48), study.study)
    assert said in describe_status(found, study.connections)
    with serving(study.environment | SECRETS, study.folder / "serve.log") as client:
        staffer = signed_in(study.store, str(client.base_url), "ray", "reviewer")
        assert f"<b>ann PHQ-9 3 {last} p00 PHQ-9 3 None" in staffer.words("/completeness")
        assert "overdue_page=2#overdue" in staffer.page("/completeness")
        assert "Last answer p49 PHQ-9" in staffer.words("/completeness", overdue_page=2)
        assert "PHQ-9 is overdue by 3 days" in staffer.words("/participant", id="<b>ann")
