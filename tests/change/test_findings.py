from datetime import UTC, date, datetime

import msgspec
import numpy as np
import pandas as pd
import pytest

from lowtide.change import glossary
from lowtide.change.findings import change_findings, trend_findings, window_findings
from lowtide.events.alerts import ChangeAlert, ChangeEvidence, Validation
from lowtide.features import FeatureSettings, compute_features
from lowtide.features.catalog import Catalog
from lowtide.relevance import Cohort
from lowtide.relevance.trends import trend
from lowtide.simulate import ZONE, simulate_study
from lowtide.wording.alerts import details, headline, validation_sentence

DATES = np.arange("2026-03-02", "2026-03-30", dtype="datetime64[D]")  # From a Monday.
HALVES = date(2026, 3, 16), date(2026, 3, 29), date(2026, 3, 2), date(2026, 3, 15)
LATER, WEEKDAY = np.arange(28) >= 14, np.is_busday(DATES)
WOBBLE = np.tile([-1, 1, 0, -2, 2, -0.5, 0.5], 4)  # Its median is 0 on either kind of day.
STEPS, PHONE, SLEEP = "steps_total:day", "screen_unlock_minutes:day", "sleep_asleep_minutes:day"
PLANTED = {
    STEPS: -1,
    PHONE: 1,
    SLEEP: -1,
    "location_home_minutes:day": 1,
    "location_distance_m:day": -1,
    "call_outgoing_count:day": -1,
    "bluetooth_other_device_count:day": -1,
}


def person(columns):
    return Cohort(["p"], DATES, list(columns), np.float32(list(columns.values())).T[None])


def sentences(findings):
    return [finding.sentence for finding in findings]


def test_changes_are_worded_by_effect_and_what_is_steady_is_left_out():
    cohort = person(
        {
            SLEEP: np.where(LATER, 390, 450) + 20 * WOBBLE,
            PHONE: 150 + 10 * WOBBLE,
            STEPS: np.where(WEEKDAY, np.where(LATER, 5966, 7716), 3000) + 100 * WOBBLE,
        }
    )
    found = change_findings(cohort, "p", *HALVES)
    assert sentences(found) == [
        "About 5,970 steps on weekdays, down from 7,720.",
        "About 6.5 hours of sleep a day, down from 7.5.",
    ]
    assert (found[0].value, found[0].usual, len(found[0].values)) == (5966, 7716, 20)
    assert window_findings(cohort, "p") == found
    kept = [trend(cohort, "p", STEPS, "weekdays"), trend(cohort, "p", PHONE, None)]
    assert sentences(trend_findings(kept, HALVES[2], HALVES[1])) == sentences(found[:1])

    alert = ChangeAlert(
        id="a",
        participant="p",
        task="depression",
        model="change",
        episode=1,
        time=datetime.now(UTC),
        score=9,
        threshold=8,
        alerts_per_person_year=0.5,
        evidence=ChangeEvidence(since=HALVES[0], last_date=HALVES[1], findings=found),
    )
    assert headline(alert) == "Since 16 March 2026: about 5,970 steps on weekdays, down from 7,720."
    *lines, trust = details(alert)
    assert lines[1:] == [f"- {sentence}" for sentence in sentences(found)]
    assert "no diagnosis" in trust and "about once in 2 years" in trust


@pytest.mark.parametrize(
    "steps",
    [
        np.where(LATER, 0, 8000),  # An unworn watch.
        np.where(LATER, [np.nan] * 24 + [900, 900, np.nan, np.nan], 8000),
        np.where(LATER, 7900, 8000),
        np.where(WEEKDAY, np.where(LATER, np.nan, 9000), 3000),  # Only weekends are left.
        np.full(28, np.nan),
    ],
)
def test_missing_days_and_trifles_are_no_finding(steps):
    cohort = person({STEPS: steps})
    assert change_findings(cohort, "p", *HALVES) == window_findings(cohort, "p") == []


def test_other_columns_only_fill_up_and_never_repeat_a_sensor():
    drop = np.where(LATER, 1, 2) + WOBBLE / 20
    columns = {
        "steps_total:evening": 900 * drop,
        "sleep_main_bedtime_minute:day": np.where(LATER, 75, -30) + WOBBLE,
        STEPS: 4000 * drop,
    }
    assert sentences(window_findings(person(columns), "p", also=columns)) == [
        "About 4,000 steps a day, down from 8,000.",
        "Bedtime: about 01:15, later than their usual 23:30.",
    ]


def test_noise_seldom_gives_a_finding():
    values = np.random.default_rng(0).lognormal(8, 0.3, (40, 28, 7)).astype(np.float32)
    cohort = Cohort([f"p{n}" for n in range(40)], DATES, list(PLANTED), values)
    found = [window_findings(cohort, who, cohort) for who in cohort.participants]
    # Seven measures, each with five tests at p = 0.007, and a pattern test at 0.025.
    assert sum(map(bool, found)) <= 40 * (7 * 5 * 0.007 + 0.025)


def test_the_demos_people_at_risk_show_what_was_planted():
    rows, last_day = {}, date(2026, 3, 27)
    for event in simulate_study(last_day=last_day):
        for sample in getattr(event, "samples", ()):
            row = {"participant": event.participant, "log_id": getattr(event, "log_id", None)}
            rows.setdefault(event.__struct_config__.tag, []).append(
                row | msgspec.structs.asdict(sample)
            )
    table = compute_features({k: pd.DataFrame(v) for k, v in rows.items()}, timezone=ZONE)
    table = table[table.epoch == "day"].sort_values(["participant", "date"])
    people = list(table.participant.unique())
    values = table[[glossary.parse(column)[0] for column in PLANTED]].to_numpy(np.float32)
    cohort = Cohort(people, DATES - 2, list(PLANTED), values.reshape(24, 28, -1))
    at_risk = people[1::4]
    others = cohort.only([who for who in people if who not in at_risk])
    for who in at_risk:
        found = window_findings(cohort, who, others)
        assert 3 <= len(found) <= 5
        for finding in found:
            assert np.sign(finding.value - finding.usual) == PLANTED[finding.column]
            own = table[table.participant == who]
            days = pd.to_datetime(own.date)
            own = own[
                (days.dt.date >= finding.since) & (days.dt.day_of_week < (5 if finding.days else 7))
            ]
            assert finding.value == pytest.approx(own[finding.column.split(":")[0]].median())


def test_every_feature_has_its_own_plain_label_and_a_meaning():
    names = Catalog(FeatureSettings()).names
    assert len({glossary.label(name) for name in names}) == len(names)
    for name in names:
        assert glossary.meaning(name).endswith(".")
        assert not {"entropy", "nats", "std", "bout", "gyration"} & {*glossary.label(name).split()}


def test_a_name_alone_finds_the_declaration_of_a_studys_own_category(tmp_path):
    apps = tmp_path / "apps.csv"
    apps.write_text("package,category\norg.example.a,Word games\norg.example.b,count\n")
    features = Catalog(FeatureSettings(app_categories=str(apps))).features
    assert glossary.label("app_category_word_games_minutes") == "time in word games apps"
    for feature in features:
        assert glossary.label(feature.name) == feature.label
        assert glossary.meaning(feature.name) == feature.meaning
        assert feature.unit


@pytest.mark.parametrize(
    ("column", "label", "value", "amount"),
    [
        ("location_distance_m:evening", "distance travelled in the evening", 3568, "3.6 km"),
        ("f_loc:phone_locations_doryab_timeathome:allday", "time at home", 990, "16.5 hours"),
        ("sleep_efficiency_share", "share of time in bed asleep", 0.914, "91%"),
        ("campus_own_minutes:day", "time in own areas", 1, "1 minute"),
        ("call_new_thing_minutes:day", "call new thing minutes", 12.4, "12 minutes"),
        ("Mood {0}", "Mood {0}", 2.5, "2.5"),
    ],
)
def test_any_column_has_a_label_and_a_unit(column, label, value, amount):
    assert (glossary.label(column), glossary.unit(column).amount(value)) == (label, amount)
    assert glossary.meaning(column)


def test_trust_is_told_in_people_even_for_a_validation_without_counts():
    old = Validation(
        cohort_size=18,
        reference_size=0,
        balanced_accuracy=0.7,
        interval=None,
        p_value=0.2,
        beats_chance=False,
        summary="",
    )
    assert "18 people" in validation_sentence(old) and "7 times in 10" in validation_sentence(old)
    new = msgspec.structs.replace(old, tested=18, right=14, flagged=9, flagged_positive=6)
    assert validation_sentence(new) == (
        "Of 18 people with questionnaires it was right for 14. Of those it flagged, 6 of 9 were "
        "positive. Luck has not been ruled out, so give its alerts little weight."
    )
