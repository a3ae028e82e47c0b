"""Who has gone quiet, on the page, in the digest, in the report and in `status`."""

from datetime import timedelta

import pytest

from lowtide.client import Post, Screen, ScreenSample, Steps, StepsSample
from lowtide.events.consent import SOURCES
from lowtide.events.inputs import Enrolment
from lowtide.features.timeline import date_of
from lowtide.notify.messages import Messages
from lowtide.status.summary import read_status
from lowtide.web.report import write_report
from lowtide.web.views.completeness import completeness
from lowtide.web.views.study import StudyView
from tests.samples import DAY
from tests.studies import Folded
from tests.web.staff import visible

QUIET = ["never", "stopped", "writer"]


@pytest.mark.parametrize("unticked", [None, "bluetooth"])
def test_only_those_who_stopped_or_never_started_are_quiet(live, tmp_path, unticked):
    made = live("[urgent]\nenabled = false", partitions=1)
    study = Folded(made.connections, made.study)
    now = study.log_time = study.store.now_ms()
    start, daily = date_of(now // DAY - 30), ["d1", "d2", "d3", "d4", "d5"]
    sources = unticked and [each for each in SOURCES if each != unticked]
    study.send([Enrolment("d1", now, start, sources=sources)])
    study.send([Enrolment(who, now, start) for who in (*daily[1:], "no-phone", *QUIET)])
    study.send([Screen(who, [ScreenSample(now, "on")]) for who in daily])
    study.send([Steps(who, [StepsSample(now, 9)]) for who in ("d2", "no-phone")])
    study.send([Screen("stopped", [ScreenSample(now - 5 * DAY, "on")])])
    study.send([Post("writer", "1", now - 20 * DAY, "A fine day.")])

    view = StudyView(study.store, study.study)
    found = completeness(view, "", None, 1)
    assert sorted(each.participant for each in found.quiet.rows) == QUIET
    assert [*found.by_source] == ["screen", "steps", "posts"]
    # Six of nine send their screen, so that is the only source that is expected of a sender.
    assert [(each.participant, each.missing) for each in found.lacking.rows] == [
        ("no-phone", ["screen"])
    ]
    digest = Messages("study", "").digest(start, view.census())
    assert "3 of 9 active participants quiet" in digest.title
    status = read_status(made.cluster, study.store, timedelta(hours=48), study.study)
    assert status.quiet == QUIET
    assert [each.participant for each in status.silent] == ["writer", "stopped"]
    write_report(study.store, study.study, tmp_path / "report.html")
    report = visible((tmp_path / "report.html").read_text())
    listed = report.partition("Gone quiet: 3")[2].partition("Alerts and what came")[0]
    assert all(who in listed for who in QUIET) and not any(who in listed for who in daily)


def test_someone_whose_posts_ended_with_all_else_has_stopped_and_comes_first(folded):
    study = folded()
    now = study.log_time = study.store.now_ms()
    study.send([Screen("gone", [ScreenSample(now - 6 * DAY, "on")])])
    study.send([Post("gone", "1", now - 6 * DAY, "A fine day.")])
    study.send([Screen("no-watch", [ScreenSample(now, "on")])])
    study.send([Steps("no-watch", [StepsSample(now - 3 * DAY, 9)])])
    rows = completeness(StudyView(study.store, study.study), "", None, 1).quiet.rows
    assert [(each.participant, each.has_stopped) for each in rows] == [
        ("gone", True),
        ("no-watch", False),
    ]
