from datetime import date

import pytest

from lowtide.admin.accounts import COMMAND_LINE, remove_account, set_account
from lowtide.admin.audit import AuditFilter, AuditReader
from lowtide.admin.reviews import decide
from lowtide.client import Label, Screen, ScreenSample, Steps, StepsSample, Withdrawal
from lowtide.config.study import BehaviorSettings
from lowtide.job import run_once
from lowtide.store.reviews import Decision
from lowtide.store.study.accounts import AccountStore
from lowtide.store.study.audit import AuditEntry, AuditLog
from lowtide.web.report import write_report
from lowtide.web.views.alerts import evidence
from lowtide.web.views.completeness import RecentCensus, completeness
from lowtide.web.views.inbox import Filter, inbox, inbox_version
from lowtide.web.views.models import models
from lowtide.web.views.person import person
from lowtide.web.views.ranking import ranking
from lowtide.web.views.study import StudyView
from tests.backups import back_up, restore
from tests.job.test_run import AS_OF, LOW, PATTERNS, WELL, walk
from tests.samples import DAY, HOUR, LOW_POST, PLAIN_POST, at, posts
from tests.web.daily_alerts import behavior_alert, change_alert, keep
from tests.web.staff import PASSWORD, visible


def view_of(study):
    return StudyView(study.store, study.study)


def test_the_inbox_pages_through_every_alert_once_newest_first(folded):
    study = folded()
    for number in range(60):
        study.log_time += number % 2  # Pairs tie.
        study.send(posts(f"p{number}", [LOW_POST] * 4))
    pages = [inbox(view_of(study), Filter(task="depression"), n).page for n in (1, 2, 3)]
    assert [(page.number, len(page.rows)) for page in pages] == [(1, 50), (2, 10), (2, 10)]
    entries = [entry for row in pages[0].rows + pages[1].rows for entry in row.entries]
    assert {alert.id for alert, _ in entries} == {alert.id for alert in study.alerts("depression")}
    times = [review.raised_at for _, review in entries]
    assert times == sorted(times, reverse=True)
    assert inbox(view_of(study), Filter(kind="behavior"), 1).page.total == 0


def test_the_version_changes_with_each_alert_decision_and_withdrawal(folded):
    study = folded()
    view = view_of(study)
    versions = [inbox_version(view)]
    study.send(posts("a", [LOW_POST] * 4))
    versions.append(inbox_version(view))
    study.send(posts("calm", [PLAIN_POST]))
    assert inbox_version(view) == versions[-1]
    decide(study.store, study.alerts()[0], Decision("dismissed", "ray", "", 0), 0)
    versions.append(inbox_version(view))
    study.send([Withdrawal("a", 0)])
    assert len(set(versions)) == 3 and inbox_version(view) == versions[0]  # It is empty again.


def test_each_tasks_course_passes_through_its_alert_and_ends_at_its_score(folded):
    study = folded().send(posts("p", [PLAIN_POST, *[LOW_POST] * 5, PLAIN_POST])[::-1])
    assert len(study.alerts()) > 1
    for alert in study.alerts():
        score_history = evidence(alert, view_of(study)).score_history
        assert score_history.statistics[score_history.times.index(alert.time)] == alert.score
        assert score_history.statistics[-1] == study.text_scores()["p", alert.task].statistic


@pytest.mark.parametrize("stop", [".", ""], ids=["sentences", "no full stops"])
def test_a_long_post_shows_the_sentences_that_counted(folded, tmp_path, stop):
    text = f"We bought apples at the market{stop} " * 170 + f"{LOW_POST} ".replace(".", stop) * 60
    study = folded().send(posts("p", [f"{text} {'the ' * n}" for n in range(30)]))
    shown = evidence(study.alerts("depression")[0], view_of(study)).posts[0]
    assert shown.is_cut and "depress" not in shown.start.text
    assert any("depression" in [word.text for word in each.words] for each in shown.sentences)
    for passage in (shown.start, *shown.sentences):
        assert all(passage.text[word.start : word.end] == word.text for word in passage.words)
    write_report(study.store, study.study, tmp_path / "report.html")
    assert "depression is getting worse" in visible((tmp_path / "report.html").read_text())


def test_the_models_page_sets_the_alert_rate_beside_the_budget(folded, tmp_path):
    def page():
        write_report(study.store, study.study, tmp_path / "report.html")
        return visible((tmp_path / "report.html").read_text()).partition("Text: depression Model")[
            2
        ]

    study = folded().send([*posts("a", [LOW_POST] * 10), *posts("b", [PLAIN_POST] * 190)])
    assert "50 alerts per 10,000 posts (1 alert on 200 posts). The budget is 5 false" in page()
    assert "over the budget" in page() and "cannot tell depression from self-harm" in page()
    decide(study.store, study.alerts("depression")[0], Decision("dismissed", "ray", "", 0), 0)
    assert "Staff dismissed 100% (1 of 1)" in page() and "The budget is broken" in page()
    study.send(posts("c", [PLAIN_POST] * 1800))  # One in 2,000 is the budget exactly.
    assert "is broken" not in page()


def test_someone_who_writes_in_another_language_is_shown_as_not_being_read(folded, tmp_path):
    german = "Ich kann nicht mehr schlafen, und die Tage sind so leer. Niemand hört mir zu."
    study = folded().send([*posts("de", [german] * 5), *posts("en", [PLAIN_POST] * 5)])
    scores = study.text_scores()
    assert (
        scores["de", "depression"].not_being_read and not scores["en", "depression"].not_being_read
    )
    write_report(study.store, study.study, tmp_path / "report.html")
    page = visible((tmp_path / "report.html").read_text())
    assert "de 0 Not being read" in page and "Not being read: 1 participant" in page


def test_silent_devices_come_first_and_shares_are_hours_over_24(folded):
    study = folded()
    now = study.log_time = study.store.now_ms()
    midnight = now // DAY * DAY

    def screen(name, *times):
        return Screen(name, [ScreenSample(time, "on") for time in times])

    study.send(
        [
            screen("a-fresh", now),
            Steps("b-no-phone", [StepsSample(now, 1)]),
            screen("c-silent", *(midnight - 3 * DAY + hour * HOUR for hour in range(6))),
            screen("d-silent-longer", midnight - 9 * DAY),
        ]
    )
    rows = completeness(view_of(study), "", None, 1).page.rows
    assert [(row.participant, row.state) for row in rows] == [
        ("d-silent-longer", "silent"),
        ("c-silent", "silent"),
        ("a-fresh", "reporting"),
        ("b-no-phone", "never"),
    ]
    assert rows[1].shares == [*[None] * 24, 6 / 24, None, None, None]


def test_a_finished_study_is_shown_where_it_ended_despite_a_straggler(folded):
    ends = {"a": "2026-03-01", "b": "2026-03-02", "straggler": "2026-05-30"}
    days = [*ends.items(), ("straggler", "2026-03-02")]
    study = folded().send([Steps(p, [StepsSample(at(f"{d}T12:00"), 1)]) for p, d in days])
    found = completeness(view_of(study), "", None, 1)
    assert (found.sensor, found.dates[-1]) == ("steps", date(2026, 3, 2))


def test_a_large_studys_census_is_kept_a_while_but_never_shows_who_has_withdrawn(folded):
    study = folded().send([Steps(p, [StepsSample(at("2026-03-02T12:00"), 1)]) for p in "abc"])
    view = view_of(study)
    assert RecentCensus(lambda: view, large=4).get(view) is None
    recent = RecentCensus(lambda: view, large=2)
    taken = recent.get(view).now
    study.send([Withdrawal("b", study.store.now_ms())])
    found = completeness(view, "", None, 1, recent.get(view))
    assert ([row.participant for row in found.page.rows], found.counted_at) == (["a", "c"], taken)


def test_a_persons_days_are_by_date_and_epoch(folded):
    samples = [StepsSample(at("2026-03-02T07:00"), 30), StepsSample(at("2026-03-04T19:00"), 5)]
    view = view_of(folded().send([Steps("p", samples)]))
    days = person(view, "p", "steps_total", None).days
    assert days.dates == [date(2026, 3, day) for day in (2, 3, 4)]
    assert (days.values[0, 1], days.values[2, 3], days.values[2, 4]) == (30, 5, 5)
    assert person(view, "p", "", date(2026, 1, 1)).chart is None


def test_ranks_and_the_models_counts(folded):
    study = folded()
    for name, text, count, positive in (
        ("hit", LOW_POST, 4, True),
        ("false-alarm", LOW_POST, 6, False),
        ("unlabelled", LOW_POST, 5, None),
        ("missed", PLAIN_POST, 4, True),
        ("a-non-writer", "", 0, True),
    ):
        labels = [] if positive is None else [Label(name, "depression", 0, positive)]
        study.send([*posts(name, [text] * count), *labels])
    for alert, verdict in zip(study.alerts("depression"), ("escalated", "dismissed"), strict=False):
        decide(study.store, alert, Decision(verdict, "ray", "", 0), 0)

    order = [row.participant for row in ranking(view_of(study), "", "", 1).page.rows]
    assert order == ["false-alarm", "unlabelled", "hit", "missed", "a-non-writer"]
    assert ranking(view_of(study), "", "MISS", 1).page.total == 1
    found = models(view_of(study))
    assert found.text[0].against_labels == {(True, True): 1, (True, False): 1, (False, True): 1}
    (reviewed,) = (row for row in found.reviewed if row.task == "depression")
    assert (reviewed.confirmed, reviewed.decided, reviewed.by_status["open"]) == (1, 2, 1)


@pytest.mark.parametrize("model", ["relevance", "levels"])
def test_the_report_gives_a_behaviour_alerts_accuracy_and_reasons(folded, tmp_path, model):
    study = folded(
        behavior=BehaviorSettings(
            models=(model,),
        )
    )
    for group, pattern in ((LOW, PATTERNS[0] // 2), (WELL, PATTERNS[1])):
        study.send([walk(name, pattern + n) for n, name in enumerate(group)])
        study.send([Label(name, "depression", 0, group is LOW) for name in group])
    run_once(study.store, study.study, AS_OF)
    write_report(study.store, study.study, tmp_path / "report.html")
    report, alert = visible((tmp_path / "report.html").read_text()), study.alerts()[0]
    assert alert.validation.summary in report and "That beats chance" in report
    assert "being held" not in report
    assert alert.evidence.trends[0].sentence in report
    assert all(rule.sentence in report for rule in alert.evidence.rules)
    assert "Simulated" not in report


def test_the_report_says_that_alerts_are_held_and_why(folded, tmp_path):
    study = folded()
    for group, pattern in zip((LOW[:4], WELL[:4]), PATTERNS, strict=True):
        study.send([walk(name, pattern) for name in group])
        study.send([Label(name, "depression", 0, name in LOW) for name in group])
    run_once(study.store, study.study, AS_OF)
    write_report(study.store, study.study, tmp_path / "report.html")
    report = visible((tmp_path / "report.html").read_text())
    assert "Alerts are being held" in report and "4 positive and 4 negative, are too few" in report
    assert report.count("alerts are held, as its model has not beaten chance") == 4


def test_the_report_shows_alerts_that_are_old_erased_or_without_findings(folded, tmp_path):
    study = folded().send([walk(name, PATTERNS[0], 1) for name in ("old", "unclear", "erased")])
    for alert in (
        behavior_alert("old", findings=[], counts={}),
        behavior_alert("unclear", findings=[]),
        behavior_alert("erased", findings=[], erased=True),
        change_alert("erased", findings=[], erased=True),
    ):
        keep(study.store, alert)
    write_report(study.store, study.study, tmp_path / "report.html")
    report = visible((tmp_path / "report.html").read_text())
    assert "About 4,000 steps a day, down from 8,000." in report
    assert report.count("no measure clearly differs") == 1
    assert report.count("Its days have been erased") == 2
    assert report.count("How far to trust it.") == 4
    assert "erased : a change in daily life" in report and "Change 1 1 1" in report


def test_the_audit_log_pages_through_every_entry_once(folded):
    study = folded()
    AuditLog(study.store).add(AuditEntry(n, f"u{n % 20}", "looked") for n in range(1, 2501))
    times, before = [], None
    while not times or before:
        page = AuditReader(study.store, view_of(study).study, AuditFilter("u0")).page(before, 50)
        times, before = times + [line.entry.time_us for line in page.lines], page.before
    assert times == list(range(2500, 0, -20))


def test_a_restore_neither_lets_someone_back_in_nor_hides_a_visit(folded, tmp_path):
    store = folded().store
    for name in ("stays", "left"):
        set_account(store, name, "reviewer", PASSWORD, COMMAND_LINE)
    back_up(store, tmp_path / "backup")
    remove_account(store, "left", COMMAND_LINE)
    restore(store, tmp_path / "backup", replace=True)
    assert [account.name for account in AccountStore(store).accounts()] == ["stays"]
    assert len(next(AuditLog(store).pages())) == 4
