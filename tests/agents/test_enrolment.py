"""Only what an enrolment covers is kept, whatever the order of arrival."""

import random
from datetime import date

import pandas as pd
import pytest
from msgspec.structs import replace

from lowtide.admin.rebuild import request_rebuild
from lowtide.client import (
    App,
    AppSample,
    Enrolment,
    Label,
    Post,
    Steps,
    StepsSample,
    Timezone,
    Withdrawal,
)
from lowtide.config.study import EnrolmentSettings
from lowtide.events import topics
from lowtide.events.decoding import decode, encode
from lowtide.export.files import stored_details
from lowtide.results.reader import ResultReader
from lowtide.store.participants import ENROLMENT, LABELS
from tests.backups import back_up, restore
from tests.samples import DAY, LOW_POST, at, offline, posts, random_events, scrambled

ZONE = "America/New_York"
DATES = Enrolment("a", 1, date(2026, 3, 7), date(2026, 3, 8))
WIDE = Enrolment("a", 2, date(2026, 1, 1))
EVENTS = random_events(0, count=40)
SINCE, UNTIL = at("2026-03-07T00:00-05:00"), at("2026-03-09T00:00-04:00")
REQUIRED = EnrolmentSettings(required=True)


def expected_features(without=()):
    """By the offline code, from the samples that lie within the dates."""
    kept = [
        replace(event, samples=[s for s in event.samples if SINCE <= s.time < UNTIL])
        for event in EVENTS
        if event.participant == "a" and event.__struct_config__.tag not in without
    ]
    return offline(kept, timezone=ZONE).loc["a"].loc["2026-03-07":"2026-03-08"]


def steps(*days):
    return Steps("a", [StepsSample(at(f"2026-03-{day:02}T12:00"), day) for day in days])


def step_days(study):
    return study.features().xs("day", level="epoch").steps_total.loc["a"].tolist()


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_data_zone_and_enrolments_gives_the_same_features(folded, seed):
    mistyped = Enrolment("a", 0, date(2026, 3, 8), date(2026, 3, 8), sources=["screen"])
    without = ("call", "sleep") if seed % 2 else ()
    sources = ["Screen", "bluetooth", "location", "steps"] if without else None
    data = scrambled(EVENTS, seed, most=40)
    parts = [
        data[::2],
        data[1::2],
        [Timezone("a", 0, ZONE)],
        [mistyped],
        [replace(DATES, sources=sources)],
    ]
    study = folded(enrolment=EnrolmentSettings(required=seed > 3))
    for part in random.Random(seed).sample(parts, len(parts)):
        study.send(part)
        if seed == 1 and part is parts[0]:
            study.archive().starts.clear()
    pd.testing.assert_frame_equal(study.features().loc["a"], expected_features(without))
    times = [
        t
        for rows in stored_details(study.store, study.study, "a")["samples"].values()
        for t in rows["time"]
    ]
    assert min(times) >= SINCE and max(times) < UNTIL
    last = {message.key: message.value for message in study.published(topics.FEATURES)}
    assert {key for key in last if last[key] and key[0] == "a"} == {"a/2026-03-07", "a/2026-03-08"}


def test_a_refusal_keeps_no_copy_and_the_rest_of_the_message_counts(folded):
    study = folded().send([replace(DATES, sources=["fitbit"])])
    study.send([steps(6, 7, 8, 9), Post("a", "1", at("2026-03-07T12:00"), "marzipan")])
    assert step_days(study) == [7, 8]
    assert [(each.code, each.original) for each in study.dead_letters()] == [
        ("outside_enrolment", "")
    ] * 2
    assert b"marzipan" not in study.dump()


@pytest.mark.parametrize(("zone", "offset"), [("Etc/GMT-14", "+14:00"), ("Etc/GMT+12", "-12:00")])
def test_the_dates_hold_to_the_millisecond_in_the_furthest_zones(folded, zone, offset):
    since, until = at(f"2026-03-02T00:00{offset}"), at(f"2026-03-09T00:00{offset}")
    times = [since - 1, since, since + 3 * DAY, until - 1, until]
    study = folded().send([Timezone("a", 0, zone), replace(DATES, start=date(2026, 3, 2))])
    study.send([Steps("a", [StepsSample(time, 1)]) for time in times])
    assert (
        list(stored_details(study.store, study.study, "a")["samples"]["steps"]["time"])
        == times[1:4]
    )
    assert [each.code for each in study.dead_letters()] == ["outside_enrolment"] * 2


def test_narrowing_hides_posts_and_evidence_and_widening_brings_them_back(folded):
    written = posts("a", [f"{LOW_POST} Marzipan."] * 6 + ["I want to die, Marzipan."])
    study = folded().send(written)
    scores, alerts = study.text_scores(), sorted(ResultReader(study.store).alerts())
    study.archive().send([DATES]).published(topics.SCORES)
    assert study.text_scores() == {} and b"Marzipan" not in study.dump()
    study.send([WIDE])
    assert (study.text_scores(), sorted(ResultReader(study.store).alerts())) == (scores, alerts)
    assert len(study.alerts()) == len(alerts) == 3 and not study.dead_letters()


def test_what_a_slip_excludes_comes_back_from_the_archive_for_two_weeks(folded):
    study = folded().send(EVENTS).archive()
    whole = study.features()
    pd.testing.assert_frame_equal(study.send([DATES]).features().loc["b"], whole.loc["b"])
    assert {day for day, _ in study.features().loc["a"].index} == {"2026-03-07", "2026-03-08"}
    summaries = stored_details(study.store, study.study, "a")["habits"].values()
    assert {day for rows in summaries for day in rows["day"]} <= {20519, 20520}  # Since 1970.
    study.log_time += 13 * DAY
    pd.testing.assert_frame_equal(study.archive().send([WIDE]).features(), whole)
    assert not study.dead_letters()


@pytest.mark.parametrize("is_archived_first", [True, False])
def test_what_stays_excluded_for_two_weeks_is_erased(folded, is_archived_first):
    def used(day, package):
        return App("a", [AppSample(at(f"2026-03-{day:02}T12:00"), package)])

    written = [Post("a", str(d), at(f"2026-03-0{d}T12:00"), f"Marzipan {d}.") for d in (6, 7, 9)]
    study = folded(timezone=ZONE).send([*EVENTS, *written, used(6, "early"), used(7, "within")])
    if is_archived_first:
        study.archive()
    narrowed = study.send([DATES]).features()
    study.log_time += 14 * DAY
    folder = study.archive().store.archive.folder
    for sensor in ("screen", "location", "steps", "sleep"):
        times = pd.read_parquet(folder / sensor).query("participant == 'a'").time
        assert SINCE <= times.min().timestamp() * 1000 <= times.max().timestamp() * 1000 < UNTIL
    assert pd.read_parquet(folder / "posts").text.tolist() == ["Marzipan 7."]
    assert pd.read_parquet(folder / "app").package.tolist() == ["within"]
    assert b"early" not in study.dump() and b"Marzipan 6" not in study.dump()
    request_rebuild(study.store, 1)
    pd.testing.assert_frame_equal(study.restart(study.study).catch_up().features(), narrowed)
    assert study.send([WIDE]).text_scores()["a", "depression"].posts == 1


def test_widening_takes_what_kafka_still_has_even_after_a_restore(folded, tmp_path):
    study = folded().send([DATES]).send([steps(3), steps(4), steps(7)])
    back_up(study.store, tmp_path / "backup")
    study.store.redis.delete(*study.store.redis.keys(f"{study.store.prefix}:*"))
    restore(study.store, tmp_path / "backup")
    study.starts[topics.FITBIT] = 1
    assert step_days(study.restart(study.study).send([WIDE])) == [4, 7]
    progress = study.lease.progress[topics.FITBIT]
    assert (progress.problem, progress.applied, progress.refused, progress.backfill_for) == (
        None,
        1,
        2,
        (),
    )
    assert len(study.dead_letters()) == 2


def test_a_required_enrolment_keeps_unknown_ids_out_until_they_have_one(folded):
    study = folded(enrolment=REQUIRED)
    study.send(
        [steps(7), Label("a", "depression", 0, instrument="PHQ-9", score=27), Withdrawal("x")]
    )
    assert study.lease.partition.roster() == [] and study.lease.partition.withdrawn(["x"])
    assert [letter.code for letter in study.dead_letters()] == ["outside_enrolment"] * 2
    assert step_days(study.send([DATES])) == [7]
    assert LABELS.of(study.lease.partition, "a").answers
    assert [alert.kind for alert in study.alerts()] == ["urgent"]


def test_a_rebuild_keeps_the_latest_enrolment_and_a_withdrawal_erases_it(folded):
    study = folded().send([DATES, replace(WIDE, time=0)]).send([steps(6, 7)])
    request_rebuild(study.store, 1)
    study.restart(study.study).catch_up()
    assert step_days(study) == [7] and len(study.dead_letters()) == 1
    assert ENROLMENT.of(study.lease.partition, "a").end == DATES.end
    held = study.send([Withdrawal("a")]).dump(outbox=False)
    assert b"excluded" not in held and b"enrolment" not in held


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"end": date(2026, 3, 6)}, "before `start`"),
        ({"start": date(226, 3, 6)}, "between 2000 and 2100"),
        ({"sources": ["fitbti"]}, "no source 'fitbti'"),
        ({"time": at("2062-01-01T00:00")}, "over a day ahead"),
    ],
)
def test_a_slip_in_an_enrolment_is_refused(change, cause):
    event, (refusal,) = decode(encode(replace(DATES, **change)), at("2026-03-01T00:00"))
    assert event is None and cause in refusal.reason


def test_a_running_worker_reads_again_for_a_wider_enrolment(live):
    study = live(partitions=1)
    study.start("worker")
    for events in ([DATES], [steps(3), steps(7)], [WIDE]):
        study.send(events)
        study.tracker.settle()
    assert step_days(study) == [3, 7]
