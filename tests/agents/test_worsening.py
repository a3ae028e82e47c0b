"""Worsening alerts, and the count of other alerts before a worsening. Expectations are by hand."""

from datetime import date
from itertools import permutations
from random import Random

import pytest
from msgspec.structs import replace

from lowtide.admin.reviews import decide
from lowtide.admin.sending import send_items
from lowtide.change.worsening import judge
from lowtide.client import Enrolment, Label, LabelRemoved, Withdrawal
from lowtide.config import Study, load_study
from lowtide.config.notifications import NotifySettings
from lowtide.config.study import WorseningSettings
from lowtide.events import topics
from lowtide.events.inputs import milliseconds, moment
from lowtide.notify.messages import Messages
from lowtide.notify.schedule import plan
from lowtide.results.answers import JudgedAnswers
from lowtide.results.before_worsening import AlertsBefore, alerts_before
from lowtide.results.tally import Tallies
from lowtide.store.inbox import alerts_of
from lowtide.store.reviews import Decision
from lowtide.web.report import write_report
from lowtide.wording.alerts import describe_alert
from tests.samples import DAY, at
from tests.web.daily_alerts import change_alert, keep
from tests.web.staff import visible

NOW, WEEK = at("2026-06-01T00:00"), 7 * DAY
NOTIFY = NotifySettings(recipients={"nurse": "json://example.org"})


def answers(*totals, person="p", instrument="PHQ-9", task="depression", last=NOW):
    first = last - (len(totals) - 1) * WEEK
    return [
        Label(person, task, first + n * WEEK, instrument=instrument, score=total)
        for n, total in enumerate(totals)
    ]


def stored(study, person="p"):
    found = (e for e in alerts_of(study.lease.partition, person) if e.alert.kind == "worsening")
    return sorted(found, key=lambda each: (each.alert.time, each.alert.episode))


def pages(review):
    return bool(plan(review, [], NOTIFY, 0, NOW).pending)


@pytest.mark.parametrize(
    ("totals", "days", "expected"),
    [
        ([4, 9], 7, []),
        ([5, 10], 7, [1]),
        ([12, 12, 12, 17], 7, [3]),
        ([12, 12, 16], 7, []),
        ([27], 7, []),
        ([14, 14, 6, 14], 7, []),
        ([4, 12, 12, 13, 17], 7, [1, 4]),
        ([4, 12, 12, 4, 12], 7, [1, 4]),
        ([4, 12, 9, 12], 7, [1]),
        ([4, 12, 12, 13], 31, [1]),
        ([4, 12, 12, 17], 92, [1, 3]),
        ([4, 12], 120, [1]),
        ([4, 12], 121, []),
    ],
)
def test_the_rule(totals, days, expected):
    judged = judge([(n * days * DAY, total) for n, total in enumerate(totals)], 5, 10)
    assert [n for n, (_, _, is_worse) in enumerate(judged) if is_worse] == expected


def test_an_alert_has_its_answers_and_comes_beside_an_urgent_one(folded):
    study = folded().send(answers(4, 9, 6, 21) * 2)
    assert sorted(alert.kind for alert in study.alerts()) == ["urgent", "worsening"]
    ((alert, review),) = stored(study)
    assert (alert.score, alert.threshold, alert.past, alert.time) == (15, 5, False, moment(NOW))
    assert [each.score for each in alert.evidence.recent] == [4, 9, 6]
    assert "PHQ-9 total rose from a recent 6 to 21" in describe_alert(alert)
    assert pages(review)
    told = Messages("s", "").about_alert("1", alert.kind, alert.task, "raised", simulated=False)
    assert told.title == "s: a worsening alert"

    study.send([Enrolment("p", 1, date(2026, 6, 5))])
    assert stored(study) == [(alert, review)]
    study.send([Withdrawal("p")])
    assert alert.id.encode() not in study.dump(outbox=False)


def test_only_dated_answers_on_one_instrument_are_compared(folded):
    study = folded().send(
        [
            Label("p", "depression", 0, instrument="PHQ-9", score=0),
            *answers(2, instrument="PHQ-8", last=NOW - WEEK),
            *answers(15),
            *answers(6, instrument="gad7", task="anxiety", last=NOW - WEEK),
            Label("p", "anxiety", NOW, instrument="GAD-7", items=[2, 2, 2, 2, 2, 0, 0]),
        ]
    )
    assert [(a.task, a.evidence.instrument) for a in study.alerts()] == [("anxiety", "GAD-7")]


def test_the_same_alerts_stand_in_any_order_and_batches(folded):
    study, rng = folded(), Random(0)
    for number, order in enumerate(rng.sample([*permutations(range(6))], 20)):
        given = answers(12, 12, 5, 11, 18, 18, person=f"p{number}")
        study.send([given[n] for n in order] * 2, batch=rng.randint(1, 12))
        (alert,) = (a for a, _ in stored(study, f"p{number}") if not a.evidence.undone)
        assert (milliseconds(alert.time), alert.score) == (NOW - WEEK, 18 - 11)


def test_a_file_that_is_newest_first_raises_nothing_that_it_would_undo(folded):
    study = folded()

    class Log:
        def write(self, topic, key, value):
            study.append(topic, [value])

        def flush(self):
            study.catch_up()

    send_items(Log(), "file", answers(12, 12, 5, 11, 18)[::-1])
    assert [alert.evidence.answer.score for alert in study.alerts()] == [18]


def test_a_correction_to_a_higher_total_adds_risk(folded):
    ((_, review),) = stored(folded().send(answers(4, 11)).send(answers(19)).send(answers(12)))
    assert [each.adds_risk for each in review.updates] == [True, False]


def test_corrections_and_removals_show_on_the_alert(folded):
    study = folded().send(answers(5, 15)).send(answers(8))
    ((alert, review),) = stored(study)
    assert alert.evidence.undone == "The total is now 8, against a recent 5."
    assert (review.status, pages(review)) == ("open", False)

    ((alert, review),) = stored(study.send(answers(16)))
    assert (alert.evidence.undone, alert.score, pages(review)) == (None, 11, True)

    ((alert, review),) = stored(study.send([LabelRemoved("p", "depression", NOW - WEEK, "PHQ-9")]))
    assert alert.evidence.undone == "No recent answer is left to compare it with."
    assert [each.change for each in review.updates] == ["corrected", "corrected", "removed"]

    # Staff dismissed what was no worsening, so a real one needs an alert of its own.
    decide(study.store, alert, Decision("dismissed", "ray", "", NOW), 0)
    study.send(answers(3, last=NOW - WEEK))
    assert [review.status for _, review in stored(study)] == ["dismissed", "open"]
    assert len({alert.id for alert in study.alerts()}) == 2


@pytest.mark.parametrize(
    ("totals", "corrected", "expected"),
    [
        ([12, 2], 13, []),
        ([5, 12], 19, [None]),
        ([5, 12], 9, ["The total is now 9, against a recent 5."]),
    ],
)
def test_a_correction_from_the_console_is_no_further_answer(folded, totals, corrected, expected):
    new = replace(answers(corrected)[0], time=NOW + 1, corrects=NOW)
    study = folded().send([*answers(*totals), new, LabelRemoved("p", "depression", NOW, "PHQ-9")])
    assert [alert.evidence.undone for alert, _ in stored(study)] == expected


def test_history_pages_nobody_until_its_date_is_corrected(folded):
    old = NOW - 15 * DAY
    study = folded().send(answers(4, 12, last=old))
    assert [(alert.past, pages(review)) for alert, review in stored(study)] == [(True, False)]
    study.send(
        [replace(answers(12)[0], corrects=old), LabelRemoved("p", "depression", old, "PHQ-9")]
    )
    assert [pages(review) for _, review in stored(study)] == [False, True]


def test_stored_answers_raise_nothing_after_an_upgrade(folded):
    history = answers(4, 12, 4, 12, last=NOW - WEEK)
    study = folded(worsening=WorseningSettings(enabled=False)).send(history)
    study.as_earlier_release().restart(Study()).catch_up().send(history)
    assert not study.published(topics.ALERT_KINDS["worsening"].topic)
    assert [alert.score for alert in study.send(answers(17)).alerts()] == [5]


def test_a_study_sets_the_points(folded, tmp_path):
    file = tmp_path / "study.toml"
    file.write_text("[labels.cutoffs]\nmood = 2\n[worsening.points]\nphq9 = 0\nMood = 0.3\n")
    study = folded().restart(load_study(file))
    study.send([*answers(4, 15), *answers(2.0, 2.3, instrument="mood")])
    assert [(a.evidence.instrument, a.score) for a in study.alerts()] == [("mood", 0.3)]
    file.write_text("[worsening.points]\nPHQ-99 = 5\n")
    with pytest.raises(ValueError, match="'PHQ-99', which has no cut-off"):
        load_study(file)


def test_alerts_before_a_worsening_are_counted_by_their_own_time(folded, tmp_path):
    study, last = folded(worsening=WorseningSettings(enabled=False)), NOW - 100 * DAY
    history = JudgedAnswers(study.store, study.study)
    # Each has one other answer, a week before their worsening.
    for person, days_before in {"a": [14], "b": [15], "c": [1, 2], "d": [-1]}.items():
        study.send(answers(4, 4, 5, person=person, last=last))
        history.everyones()  # What it remembers must not outlive the correction.
        study.send(answers(12, person=person, last=last))
        for days in days_before:
            time = moment(last - days * DAY)
            keep(study.store, replace(change_alert(person, []), id=f"{person}{days}", time=time))
    assert alerts_before(Tallies(study.store).no_older_than(0), history.everyones()) == [
        AlertsBefore("change", worsenings=4, others=4, before_worsenings=2, before_others=2),
        AlertsBefore("text", worsenings=4, others=4, before_worsenings=0, before_others=0),
    ]
    assert not AlertsBefore("change", 59, 400, 2, 14).is_too_few
    write_report(study.store, study.study, tmp_path / "report.html")
    report = visible((tmp_path / "report.html").read_text())
    assert "2 of 4 (50.0%)" in report and "too few to tell for change alerts" in report
