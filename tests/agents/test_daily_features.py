"""Features that were worked out elsewhere, from their event to each reader."""

import json
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from lowtide.admin.lag import Lag
from lowtide.admin.rebuild import request_rebuild
from lowtide.client import DailyFeatures, Enrolment, Label, Steps, StepsSample, Withdrawal
from lowtide.events import topics
from lowtide.events.consent import as_answered
from lowtide.export.files import write_results
from lowtide.export.folder import new_export
from lowtide.features.valid_days import ValidDays
from lowtide.job import run_once
from lowtide.status.study_days import last_busy_day
from lowtide.store import lifecycle
from lowtide.store.imported import imported_names
from lowtide.web.views.exclusions import exclusions
from lowtide.web.views.person import person
from lowtide.web.views.study import StudyView
from tests.samples import DAY, at

FIRST = date(2026, 3, 2)
SECOND = FIRST + timedelta(1)


def held(study, participant="p"):
    return lifecycle.own_copy(study.lease.partition, participant, "UTC")["daily_features"]


def exported(study, folder, name="features.csv", layout="long"):
    with new_export(folder / layout) as draft:
        write_results(draft, study.store, study.study, Lag({}, []), layout=layout)
    return pd.read_csv(folder / layout / name)


@pytest.mark.parametrize("batch", [1, 100])
def test_a_later_value_replaces_null_deletes_and_the_rest_stay(folded, batch):
    events = [
        DailyFeatures("p", FIRST, {"a": 1, "b": 2, "c": 3}),
        DailyFeatures("p", FIRST, {"a": 0.1}, "night"),
        DailyFeatures("p", SECOND, {"d": 4}),
        DailyFeatures("p", FIRST, {"a": 5, "b": None}),
        DailyFeatures("p", SECOND, {"d": None}),
    ]
    study = folded().send(events, batch)
    assert held(study) == {"2026-03-02": {"day": {"a": 5, "c": 3}, "night": {"a": 0.1}}}
    assert imported_names(study.store) == {"a", "c"} and last_busy_day(study.store) == FIRST
    assert StudyView(study.store, study.study).census().people[0].newest == {
        "daily_features": at("2026-03-03T00:00") - 1
    }


@pytest.fixture(scope="module")
def new_york(folded):
    return folded(timezone="America/New_York")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"features": {"steps_total": 1}}, "such as my_steps_total"),
        ({"features": {"campus_gym_minutes": 1}}, "Lowtide's own"),
        ({"features": {"epoch": 1}}, "key column"),
        ({"features": {"=cmd()": 1}}, "no name for a feature"),
        ({"features": {"a\n": 1}}, "no name for a feature"),
        ({"features": {"a": 1e39}}, "finite"),
        ({"features": {"a": "1"}}, "must be a number"),
        ({"features": {f"f{n}": 1 for n in range(501)}}, "500 is the most"),
        ({"epoch": "noon"}, "no epoch 'noon'"),
        ({"date": "2026-06-01"}, "future"),  # It is still 31 May in New York.
        ({"date": "1999-12-31"}, "before the year 2000"),
    ],
)
def test_what_cannot_be_a_feature_is_refused(new_york, change, said):
    study, before = new_york, len(new_york.dead_letters())
    event = {"type": "daily_features", "participant": "p", "date": str(FIRST), "features": {"a": 1}}
    study.send_raw(topics.FITBIT, [json.dumps(event | change).encode()])
    (letter,) = study.dead_letters()[before:]
    assert said in letter.reason and not held(study)


def test_nan_is_not_sent_as_a_deletion():
    with pytest.raises(ValueError, match="finite"):
        DailyFeatures("p", FIRST, {"a": float("nan")})


def test_a_study_has_500_names_and_a_name_goes_with_its_last_value(folded):
    many, more = {f"f{n}": 1 for n in range(500)}, DailyFeatures("q", FIRST, {"more": 1})
    study = folded().send([DailyFeatures("p", FIRST, many), more])
    assert [letter.code for letter in study.dead_letters()] == ["too_many_features"]
    study.send([DailyFeatures("q", FIRST, {"f1": 2})]).send([Withdrawal("p")]).send([more])
    assert imported_names(study.store) == {"f1", "more"}
    request_rebuild(study.store, 3)
    assert imported_names(study.store) == {"f1", "more"}


def test_an_enrolment_refuses_hides_brings_back_and_purges(folded):
    study = folded().send(
        [DailyFeatures("p", FIRST, {"a": 1}), DailyFeatures("p", SECOND, {"b": 2})]
    )
    devices = Enrolment("p", 1, FIRST, sources=["phone", "fitbit"])
    assert [*exclusions(StudyView(study.store, study.study), devices)] == ["daily_features"]
    study.send([devices, DailyFeatures("p", SECOND, {"b": 3})])
    assert not held(study) and not imported_names(study.store)
    assert [letter.code for letter in study.dead_letters()] == ["outside_enrolment"]

    study.send([Enrolment("p", 2, SECOND, sources=["daily_features"])])
    assert held(study) == {"2026-03-03": {"day": {"b": 3}}}
    study.log_time += 20 * DAY
    study.archive().send([Enrolment("p", 3, FIRST)])
    assert held(study) == {"2026-03-03": {"day": {"b": 3}}}


def test_someone_who_declines_a_source_must_say_yes_to_daily_features():
    assert as_answered(None, {"phone": True}) is None
    assert "daily_features" not in as_answered(None, {"location": False})
    assert "daily_features" in as_answered(None, {"location": False, "daily_features": True})


def test_they_are_exported_and_charted_beside_ours_even_on_days_that_are_not_valid(
    folded, tmp_path
):
    rapids = "fitbit_steps_intraday_rapids_sumsteps"
    events = [
        Steps("p", [StepsSample(at("2026-03-02T10:00"), 40)]),
        DailyFeatures("p", FIRST, {"steps_goal": 6, rapids: 41}),
        DailyFeatures("p", SECOND, {"steps_goal": 8}),
        DailyFeatures("q", SECOND, {"steps_goal": 1}, "night"),
        Label("p", "depression", at("2026-03-05T12:00"), True),
    ]
    study = folded(valid_days=ValidDays(fitbit_hours=10)).send(events)
    table = exported(study, tmp_path).set_index(["participant", "date", "epoch"])
    assert table["steps_goal"].dropna().to_dict() == {
        ("p", "2026-03-02", "day"): 6,
        ("p", "2026-03-03", "day"): 8,
        ("q", "2026-03-03", "night"): 1,
    }
    assert pd.read_csv(tmp_path / "long/windows.csv")["steps_goal"].tolist() == [7]
    assert "steps_goal" in {*pd.read_csv(tmp_path / "long/data_dictionary.csv")["column"]}
    theirs = exported(study, tmp_path, layout="rapids")
    assert (theirs["steps_total"].max(), theirs[rapids].max()) == (40, 41)
    page = person(StudyView(study.store, study.study), "q", "", None)
    assert page.feature.name == "steps_goal" and page.chart


def test_a_study_with_nothing_else_is_scored_and_an_enrolment_hides_the_score(folded):
    rng, events = np.random.default_rng(0), []
    for number in range(12):
        name, is_low = f"p{number}", number % 2 == 1
        events.append(Label(name, "depression", 0, is_low))
        for day in range(28):
            values = {f"m{n}": rng.normal() + (day % 7 if is_low else -day) for n in range(3)}
            events.append(DailyFeatures(name, FIRST + timedelta(day), values))
    study = folded(valid_days=ValidDays(phone_hours=8)).send(events)
    run_once(study.store, study.study, last_busy_day(study.store))
    assert [s.positive for s in study.behavior_scores().values()].count(True) == 6
    study.send([Enrolment("p1", 1, FIRST, sources=["phone"])])
    assert study.behavior_scores()["p1"].score is None
