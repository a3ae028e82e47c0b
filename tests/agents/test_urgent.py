"""One post or questionnaire that cannot wait raises an alert in its own commit."""

import pytest
from msgspec.structs import replace

from lowtide.admin.rebuild import request_rebuild
from lowtide.admin.reviews import decide, version_of
from lowtide.client import Label, Post, PostDeleted, Withdrawal
from lowtide.client.subscriber import unique_alerts
from lowtide.config import load_study
from lowtide.config.study import UrgentSettings
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.inputs import LabelRemoved
from lowtide.results.safety_log import safety_log
from lowtide.ss3.policies import TaskSettings
from lowtide.store import Conflict
from lowtide.store.inbox import alerts_of
from lowtide.store.participants import LABELS
from lowtide.store.posts import TextState
from lowtide.store.reviews import Decision
from lowtide.web.views.alerts import marked_sentences
from lowtide.web.views.inbox import Filter, inbox, inbox_version, red_bar
from lowtide.web.views.study import StudyView
from lowtide.wording.alerts import describe_alert
from tests.backups import back_up, restore
from tests.samples import DAY, HOUR, LOW_POST, PLAIN_POST, at, posts

NOW = at("2026-06-01T00:00")  # The clock of a folded study.
SAID = "I am going to kill myself tonight."


def post(number=0, text=SAID, age=HOUR, **fields):
    return Post("p", f"u{number}", NOW - age + number, text, **fields)


def phq9(items=None, score=None, instrument="PHQ-9", time=NOW - HOUR):
    return Label("p", "depression", time, instrument=instrument, score=score, items=items)


def published(study):
    return [alert for alert in study.alerts() if alert.kind == "urgent"]


def stored(study):
    entries = alerts_of(study.lease.partition, "p")
    urgent = (each for each in entries if each.alert.kind == "urgent")
    return sorted(urgent, key=lambda each: (not each.alert.past, each.alert.episode))


def dismiss(study, entry):
    decide(study.store, entry.alert, Decision("dismissed", "ray", "", NOW), 0)


def test_a_late_post_in_a_long_history_alerts_without_waiting_for_a_tick(folded):
    study = folded().send(posts("p", [PLAIN_POST] * 50, start="2026-05-29T00:00"))
    study.append(topics.POSTS, [encode(post(text=f"Hello. {SAID} Bye.", age=2 * DAY))])
    study.pipeline.apply(study.lease, topics.POSTS, study.log[topics.POSTS][-1:])
    (alert,) = published(study)
    assert (alert.task, alert.past, alert.episode) == ("self_harm", False, 1)
    assert [sentence.text for sentence in alert.evidence.events[0].sentences] == [SAID]
    assert SAID in describe_alert(alert)


def test_the_sentence_is_kept_in_its_place_at_the_end_of_a_long_post(folded):
    study = folded().send([post(text=f"{'We bought apples. ' * 2000}{SAID} Bye.")])
    parts = list(marked_sentences(published(study)[0].evidence.events[0]))
    assert parts[0][0].startswith("… ") and parts[0][0].endswith("apples. ")
    assert parts[1:] == [(SAID, True), (" Bye.", False)]


@pytest.mark.parametrize(
    ("label", "task"),
    [
        (phq9([0] * 8 + [1]), "self_harm"),
        (phq9([0] * 8 + [2] + [0] * 12, instrument="bdi 2"), "self_harm"),
        (phq9([None] + [0] * 7 + [3]), "self_harm"),  # Refused as a label, but still urgent.
        (phq9([0] * 8 + [1], score=9), "self_harm"),
        (phq9([3] * 7 + [99, 0]), "depression"),
        (phq9(score=20), "depression"),
        (phq9(score=27, time=0), "depression"),
        (phq9(score=29, instrument="BDI-II"), "depression"),
        (phq9(score=19), None),
        (phq9(score=28, instrument="BDI-II"), None),
        (phq9([2] * 8 + [0]), None),
        (phq9([0] * 8 + [99]), None),
        (phq9(score=99), None),
    ],
)
def test_the_ninth_item_or_a_severe_total_is_urgent_once(folded, label, task):
    study = folded().send([label, label]).send([label])
    assert [(alert.task, alert.past) for alert in published(study)] == [(task, False)] * bool(task)
    assert all(len(alert.evidence.events) == 1 for alert, _ in stored(study))


def test_items_give_the_total_and_impossible_ones_are_refused(folded):
    wrong = [phq9([1] * 8), phq9([1] * 8 + [0], score=3), phq9([4] + [0] * 8), phq9([None] * 9)]
    study = folded().send([phq9([1, 2, 3, 0, 0, 0, 0, 1, 0]), *wrong])
    (answer,) = LABELS.of(study.lease.partition, "p").answers["depression"]
    assert (answer.score, answer.items) == (7, (1, 2, 3, 0, 0, 0, 0, 1, 0))
    assert [letter.code for letter in study.dead_letters()] == ["impossible_score"] * 4


def test_a_study_changes_the_rules_or_switches_them_off(folded, tmp_path):
    (path := tmp_path / "study.toml").write_text(
        '[urgent]\nphrases = ["orker ikke å leve"]\n'
        "[urgent.totals]\nphq9 = 15\n[urgent.items]\nphq9 = []\n"
    )
    own = load_study(path).urgent
    for event, alerts in [
        (post(text="Jeg ORKER ikke å leve mer."), 1),
        (phq9(score=15), 1),
        (phq9([0] * 8 + [3]), 0),
    ]:
        assert len(published(folded(urgent=own).send([event]))) == alerts
    assert not published(
        folded(urgent=UrgentSettings(enabled=False)).send([post(), phq9(score=27)])
    )
    no_tasks = dict.fromkeys(("depression", "anorexia", "self_harm"), TaskSettings(enabled=False))
    assert published(folded(text=no_tasks).send([post()]))


@pytest.mark.parametrize("batch", [1, 10])
def test_events_within_a_day_join_until_staff_decide(folded, batch):
    study = folded().send([post(0, age=30 * HOUR), post(1, age=7 * HOUR), post(2)], batch)
    first, second = stored(study)
    assert [[event.id for event in e.alert.evidence.events] for e in (first, second)] == [
        ["u0", "u1"],
        ["u2"],
    ]
    assert [([e.id for e in a.evidence.events], a.joins) for a in published(study)] == [
        (["u0"], None),
        (["u1"], first.alert.id),
        (["u2"], None),
    ]
    study.send([phq9(score=27)])
    with pytest.raises(Conflict):  # The reviewer has not seen the questionnaire.
        seen = {second.alert.id: version_of(*second, TextState())}
        decide(study.store, second.alert, Decision("dismissed", "ray", "", NOW), 0, seen)
    dismiss(study, second)
    assert len(stored(study.send([post(2), post(3)]))) == 3


def logged(study):
    return [(each.event, each.detail) for each in safety_log(study.lease.partition, "p")]


def test_a_post_that_joins_a_questionnaires_alert_shows_is_logged_and_reaches_subscribers(folded):
    study = folded().send([phq9(score=22)])
    view = StudyView(study.store, study.study)
    before = inbox_version(view)
    study.send([post(text="I took all my pills just now.")])
    ((alert, review),) = stored(study)
    assert inbox_version(view) != before and len(review.added_risks) == 1
    found = inbox(view, Filter("open", task="self_harm"), 1)
    assert (alert.task, found.count_with(), found.count_with(task="")) == ("self_harm", 1, 1)
    assert logged(study) == [("raised", ""), ("joined", "post; adds risk")]
    heard = list(unique_alerts(study.published("alerts.urgent") * 2))
    assert [(each.task, each.joins) for each in heard] == [
        ("depression", None),
        ("self_harm", alert.id),
    ]
    assert "all my pills" in describe_alert(heard[1])


def test_an_edit_that_says_more_is_news_on_an_open_alert(folded):
    study = folded().send([post(), post(text=f"Sorry. {SAID}", revised_at=NOW - 9)])
    assert logged(study) == [("raised", "")]
    study.send([post(text="I took all my pills just now.", revised_at=NOW - 8)])
    assert logged(study)[1:] == [("edited", "post; adds risk")] and len(published(study)) == 2


@pytest.mark.parametrize(
    ("verdict", "action", "status"),
    [
        ("escalated", None, "open"),
        ("escalated", "referred", "open"),
        ("acknowledged", None, "open"),
        ("acknowledged", "not_reached", "open"),
        ("dismissed", "not_reached", "open"),
        ("acknowledged", "reached", "acknowledged"),
        ("acknowledged", "referred", "acknowledged"),
        ("dismissed", None, "dismissed"),
    ],
)
def test_an_urgent_alert_is_open_until_it_has_an_outcome(folded, verdict, action, status):
    study = folded().send([post()])
    view, (alert,) = StudyView(study.store, study.study), published(study)
    decide(study.store, alert, Decision(verdict, "ray", "", NOW, action), 0)
    assert +inbox(view, Filter(), 1).by_status == {status: 1}
    assert bool(red_bar(view)) == (status == "open")
    decide(study.store, alert, Decision("reopened", "ada", "", NOW + 1), 1)
    assert +inbox(view, Filter(), 1).by_status == {"open": 1}


def test_an_alert_after_a_restore_takes_no_earlier_alerts_id(folded, tmp_path):
    study = folded().send([post(9, text=PLAIN_POST)])
    back_up(study.store, tmp_path / "backup")
    ids = []
    for events in ([post(0)], [post(1)], [post(0)], posts("p", [LOW_POST] * 8, first=20)):
        ids.append({alert.id for alert in study.send(events).alerts()}.difference(*ids))
        study.store.redis.delete(*study.store.redis.keys(f"{study.store.prefix}:*"))
        restore(study.store, tmp_path / "backup")
        del study.log[topics.POSTS][1:]  # Kafka went with the disk.
        study.restart(study.study)
    later = study.send(posts("p", [LOW_POST] * 8, first=40)).alerts()
    ids.append({alert.id for alert in later}.difference(*ids))
    assert [len(each) for each in ids] == [1, 1, 0, 2, 2]


def item_9(answer, first=0, **fields):
    return replace(phq9([first] + [0] * 7 + [answer]), **fields)


@pytest.mark.parametrize("batch", [1, 10])
@pytest.mark.parametrize("moved", [{}, {"time": NOW - 2 * DAY, "corrects": NOW - HOUR}])
@pytest.mark.parametrize(
    ("corrected", "pages"),
    [(item_9(0), False), (item_9(1), False), (item_9(2, first=3), False), (item_9(3), True)],
)
def test_a_correction_shows_and_pages_only_if_it_adds_risk(folded, corrected, pages, moved, batch):
    corrected = replace(corrected, **moved)
    removal = [LabelRemoved("p", "depression", NOW - HOUR, "PHQ-9")] if moved else []
    study = folded().send([item_9(2), corrected, *removal, corrected], batch)
    if moved:
        study.send([item_9(2)])  # The file that had the mistake is read again.
    ((alert, review),) = stored(study)
    (event,) = alert.evidence.events
    assert (event.items, [each.items[8] for each in event.earlier]) == (corrected.items, [2])
    assert logged(study)[1:] == [("corrected", f"PHQ-9; adds {'' if pages else 'no '}risk")]
    assert len(published(study)) == 1 + pages and "as corrected" in describe_alert(alert)
    assert (review.status, review.is_corrected) == ("open", corrected.items[8] == 0)


def test_risk_that_comes_back_after_an_outcome_raises_another_alert(folded):
    study = folded().send([item_9(2), item_9(0)])
    dismiss(study, *stored(study))
    first, second = stored(study.send([item_9(2)]))
    assert (first.review.status, second.review.status) == ("dismissed", "open")
    assert first.alert.evidence == second.alert.evidence


@pytest.mark.parametrize("batch", [1, 1000])
@pytest.mark.parametrize(("filed", "true"), [(2, 0), (0, 2)])
def test_a_file_that_is_sent_again_undoes_no_correction(folded, filed, true, batch):
    wrong = phq9([1] * 8 + [filed])
    right = replace(wrong, items=[1] * 8 + [true], corrects=wrong.time, removes_replaced=True)
    study = folded().send([wrong, right, wrong], batch=batch)
    (entry,) = stored(study)
    assert [event.items for event in entry.alert.evidence.events] == [right.items]
    assert len(published(study)) == 1


def test_a_mistyped_year_that_is_corrected_pages(folded):
    wrong = NOW - 365 * DAY
    study = folded().send([item_9(2, time=wrong), item_9(2, corrects=wrong)])
    assert [alert.past for alert in published(study)] == [True, False]


@pytest.mark.parametrize(
    "event",
    [
        phq9(score=2),
        phq9(score=5),
        phq9([0] * 8),
        LabelRemoved("p", "depression", NOW - HOUR, "phq9"),
    ],
)
def test_a_bare_total_an_unusable_label_or_a_removal_takes_no_answer_back(folded, event):
    ((alert, review),) = stored(folded().send([item_9(2), event]))
    assert "answered 2" in describe_alert(alert) and not review.is_corrected


def test_two_undated_questionnaires_are_two(folded):
    study = folded().send([item_9(2, time=0), item_9(1, time=0), item_9(2, time=0)])
    assert logged(study) == [("raised", ""), ("joined", "PHQ-9; adds risk")]


def test_an_old_event_is_marked_as_past(folded):
    study = folded().send([post(0, age=15 * DAY), post(1, age=13 * DAY)])
    assert [(alert.past, review.is_past) for alert, review in stored(study)] == [
        (True, True),
        (False, False),
    ]
    assert red_bar(StudyView(study.store, study.study)) == "1 open urgent alert, latest 1 Jun 00:00"


def test_an_edit_alerts_if_it_says_something_new(folded):
    study = folded().send([post(text="A plain day.", age=40 * DAY)])
    edit = post(age=40 * DAY, revised_at=NOW - 9)
    assert [alert.past for alert in published(study.send([edit]))] == [False]
    dismiss(study, *stored(study))
    study.send([replace(edit, text=f"Sorry. {SAID}", revised_at=NOW - 8)])
    assert [event.change for (alert, _) in stored(study) for event in alert.evidence.events] == [
        "edited"
    ]
    study.send([replace(edit, text="I want to die.", revised_at=NOW - 7)])
    assert len(published(study)) == 2 and SAID.encode() not in study.dump()


@pytest.mark.parametrize("batch", [1, 10])
def test_a_deleted_post_leaves_its_alert_but_not_its_text(folded, batch):
    study = folded().send([post(), PostDeleted("p", "u0")], batch)
    ((alert, review),) = stored(study)
    assert review.status == "open" and "deleted by its writer" in describe_alert(alert)
    assert b"kill" not in study.dump(outbox=False)


def test_a_rebuild_raises_nothing_again(folded):
    study = folded().send([post(), post(text="I want to die.", revised_at=5), phq9(score=27)])
    dismiss(study, *stored(study))
    before = stored(study)
    study.lease.partition.request_rebuild()
    study.restart(study.study).catch_up()
    assert stored(study) == before


def test_distress_alone_is_not_urgent_and_a_withdrawal_erases_what_is(folded):
    assert not published(folded().send([post(text=LOW_POST)]))
    study = folded().send([post(), phq9(score=27)])
    alert, _ = published(study)
    request_rebuild(study.store, 1)
    held = study.restart(study.study).send([Withdrawal("p")]).dump(outbox=False)
    assert alert.id.encode() not in held and b"kill" not in held
