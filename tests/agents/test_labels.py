"""Questionnaires, from a file's columns to what is stored, and the tasks that a study declares."""

from datetime import date

import pytest

from lowtide.config import load_study
from lowtide.config.labels import LabelSettings
from lowtide.events import topics
from lowtide.events.inputs import Label, LabelRemoved, Post, Withdrawal
from lowtide.events.outputs import score_key
from lowtide.importers.base import ImportOptions, RefusedRow
from lowtide.importers.registry import open_sources
from lowtide.ss3 import Model
from lowtide.store.job import JOB_STATE, BehaviorResult, JobState
from lowtide.store.participants import LABELS, StoredLabel, label_that_counts
from lowtide.store.posts import TEXT_STATE

NOON = 1_780_228_800_000  # 2026-05-31
IN_2062 = 2_908_440_000_000
STRESS = """
[labels.instruments."PSS-4"]
task = "stress"
items = 4
greatest_answer = 4
reversed_items = [2, 3]
cutoff = 6
"""


@pytest.fixture
def study_of(tmp_path):
    def load(text):
        (tmp_path / "study.toml").write_text(text)
        return load_study(tmp_path / "study.toml")

    return load


@pytest.fixture
def read(tmp_path):
    def events(*lines):
        (tmp_path / "forms.csv").write_text("\n".join(lines))
        (source,) = open_sources([tmp_path / "forms.csv"], ImportOptions())
        return [each for each in source.read() if not isinstance(each, RefusedRow)]

    return events


def columns(name, count):
    return ",".join(name.format(number) for number in range(1, count + 1))


def totals(study):
    answers = LABELS.of(study.store.partition(0), "p").answers
    return {task: [(each.instrument, each.score) for each in answers[task]] for task in answers}


@pytest.mark.parametrize(
    ("name", "cutoff", "greatest"),
    [("PHQ-2", 3, 6), ("PHQ-8", 10, 24), ("GAD-7", 10, 21), ("CES-D", 16, 60)],
)
def test_ranges_and_cutoffs_are_the_published_ones(name, cutoff, greatest):
    scores = (cutoff - 1, cutoff, greatest, greatest + 1)
    said = [LabelSettings().is_positive(StoredLabel(0, None, name, score)) for score in scores]
    assert said == [False, True, True, None]


def test_ces_d_reverses_its_four_positive_items():
    happiest = [3 if number in (4, 8, 12, 16) else 0 for number in range(1, 21)]
    assert LabelSettings().total("cesd", None, happiest) == 0
    assert LabelSettings().total("cesd", None, [0] * 20) == 12


@pytest.mark.parametrize("name", ["phq9_{}", "PHQ9_Q{}", "item{}", "q{}", "phq{}", "PHQ-9 {:02}"])
@pytest.mark.parametrize("difficulty", ["", ",2"])
def test_item_columns_are_read_however_they_are_named(read, name, difficulty):
    header = f"participant,date,instrument,{columns(name, 9 + bool(difficulty))}"
    items = [0, 1, 2, 3, 0, 1, 2, 3, 1]
    found = read(header, f"p,2026-05-31,PHQ-9,{str(items)[1:-1]}{difficulty}")
    day = date(2026, 5, 31)
    assert found == [Label("p", "depression", NOON, None, "PHQ-9", None, items, date=day)]


def test_a_spreadsheets_row_of_sums_is_nobodys_answer(read):
    found = read("participant,date,phq2_1,phq2_2", "p,2026-05-31,1,2", "Total,,1,2")
    assert [label.participant for label in found] == ["p"]


def test_one_row_may_hold_several_questionnaires(read, folded):
    header = f"participant,date,{columns('gad7_{}', 7)},phq8_total,{columns('phq2_{}', 2)}"
    study = folded().send(read(header, "p,2026-05-31,1,1,1,1,2,2,Nearly every day,9,1,2"))
    assert totals(study) == {"anxiety": [("GAD-7", 11)], "depression": [("PHQ-2", 3), ("PHQ-8", 9)]}


@pytest.mark.parametrize(
    ("row", "task"),
    [
        ("depression,2026-05-31,,99,0,0,0,0,0,0,0,1", "self_harm"),
        ("depression,2026-05-31,-99,99,,,0,0,0,0,0,1", "self_harm"),
        ("depression,2062-05-31,,0,0,0,0,0,0,0,0,1", "self_harm"),
        ("depresion,2026-05-31,,3,3,3,3,3,3,3,0,0", "depression"),
        ("depression,2026-05-31,,3,3,3,3,3,3,3,0,", "depression"),
        ("depression,2026-05-31,2,3,3,3,3,3,3,3,0,99", "depression"),
    ],
)
def test_a_refused_row_still_raises_its_urgent_alert(read, folded, row, task):
    study = folded().send(read(f"participant,task,date,score,{columns('phq9_{}', 9)}", f"p,{row}"))
    assert [alert.task for alert in study.alerts()] == [task]
    assert (len(study.dead_letters()), totals(study)) == (1, {})


def test_mistyped_labels_are_refused_and_the_rest_count(folded):
    typed = [("depression", IN_2062, 3), ("depression", NOON, 9.5), ("stress", NOON, 1)]
    rows = [*typed, ("depression", NOON - 1, 14)]
    study = folded().send(Label("p", task, at, None, "PHQ-9", score) for task, at, score in rows)
    letters = study.dead_letters()
    assert [each.code for each in letters] == ["bad_time", "impossible_score", "unknown_task"]
    assert 'tasks = ["stress"]' in letters[2].reason
    assert totals(study) == {"depression": [("PHQ-9", 14)]}


def test_a_stored_label_from_the_future_does_not_count():
    answers = [StoredLabel(NOON, True, None, None), StoredLabel(IN_2062, False, None, None)]
    assert label_that_counts(answers, NOON - 3_600_000) == answers[0]


@pytest.mark.parametrize("batch", [1, 100])
def test_a_removed_answer_stays_removed_when_its_file_is_read_again(folded, batch):
    file = [Label("p", "depression", NOON, None, name, 4) for name in ("PHQ-9", "PHQ-2")]
    study = folded().send([*file, LabelRemoved("p", "depression", NOON, "phq9"), *file], batch)
    assert totals(study) == {"depression": [("PHQ-2", 4)]}


def test_a_study_declares_an_instrument_and_its_task(study_of, read, folded):
    declared = study_of(STRESS)
    header = f"participant,task,date,instrument,{columns('pss_{}', 4)}"
    study = folded(labels=declared.labels).send(read(header, "p,Stress,2026-05-31,PSS-4,1,1,0,2"))
    assert totals(study) == {"stress": [("PSS-4", 1 + 3 + 4 + 2)]}
    assert list(declared.detectors()) == ["depression", "anorexia", "self_harm"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[labels]\ntasks = ["a/b"]', "small letters"),
        ('[labels]\ntasks = ["selfharm"]', "another spelling"),
        ('[text.stress]\nmodel = "own.ss3"', "no task 'stress'"),
        ("[text.anxiety]", "no starter"),
        (STRESS.replace("[2, 3]", "[5]"), "from 1 to 4"),
        (STRESS.replace("PSS-4", "phq9"), "built in"),
    ],
)
def test_a_bad_declaration_is_named(study_of, text, cause):
    with pytest.raises(ValueError, match=cause):
        study_of(text)


def test_a_declared_tasks_scores_are_backed_up_and_erased(study_of, folded, tmp_path):
    Model.starter("depression").save(tmp_path / "own.ss3")
    declared = study_of(STRESS + '[text.stress]\nmodel = "own.ss3"')
    study = folded(labels=declared.labels, text=declared.text)
    study.send([Post("leaver", "1", NOON, "I feel tired today")])
    partition = study.store.partition(0)
    assert [name for _, name in TEXT_STATE.leaders(partition, "stress", 0)] == ["leaver"]
    outcome = BehaviorResult(date(2026, 5, 31), 0.5, True, None, 0, False, None)
    commit = partition.begin()
    JOB_STATE.save(commit, {"leaver": JobState({"undeclared/relevance": outcome})})
    commit.run()

    study.send([Withdrawal("leaver")])
    assert b"leaver" not in study.dump(outbox=False)
    latest = {message.key: message.value for message in study.published(topics.SCORES)}
    assert latest[score_key("leaver", "text", "stress")] is None
    assert latest[score_key("leaver", "behavior", "undeclared")] is None
