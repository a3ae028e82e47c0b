"""After a take-back, a study must be what one that never got the wrong data is."""

import random
from datetime import date

import msgspec
import pandas as pd
import pytest
from msgspec.structs import replace

from lowtide.admin.backups.journal import Recorder
from lowtide.admin.rebuild import request_rebuild
from lowtide.admin.reviews import decide
from lowtide.client import (
    DailyFeatures,
    Enrolment,
    Label,
    LabelRemoved,
    PostDeleted,
    Sleep,
    SleepSample,
    Steps,
    StepsSample,
    Timezone,
    Withdrawal,
)
from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.inputs import SenderAccepted, TakeBack
from lowtide.job import run_once
from lowtide.job.predictions import PredictionRecorder
from lowtide.senders.accounts import known_accounts
from lowtide.store import lifecycle
from lowtide.store.alerts import ALERTS
from lowtide.store.inbox import Inbox, alerts_of
from lowtide.store.job import BEHAVIOR_HISTORY
from lowtide.store.links import LINKS, LinkedAccount, LinkStore
from lowtide.store.notifications import due_alerts
from lowtide.store.reviews import Decision
from lowtide.store.senders import sender_marker
from tests.backups import back_up, restore
from tests.job.test_run import AS_OF, LOW, PATTERNS, WELL, walk
from tests.samples import (
    ALL_SENSORS,
    DAY,
    HOUR,
    LOW_POST,
    PLAIN_POST,
    at,
    posts,
    random_events,
)
from tests.studies import Folded

pytestmark = pytest.mark.xdist_group("take_back")

ANA, WRONG, STATEMENT = "ana", "device:wrong", "I am going to kill myself tonight."
MARCH = at("2026-03-01T12:00") - DAY


@pytest.fixture(scope="module")
def folded(new_connections):
    """Studies with one hash key, so that their hashes and posts' ids can be compared."""
    return lambda: Folded(new_connections(hash_key="k" * 32), Study())


def sent_by(sender, events):
    return [replace(event, sender=sender) for event in events]


def take_back(study, sender=WRONG, person=ANA, time=1):
    return TakeBack(person, time, [sender_marker(study.lease.partition, sender)])


def phq(day, *items):
    return Label(ANA, "depression", MARCH + day * DAY, instrument="PHQ-9", items=[*items])


def seen(study, person=ANA):
    """The person's own copy, less what only counts or dates the study's own work."""
    copy = msgspec.to_builtins(lifecycle.own_copy(study.store.partition(0), person, "UTC"))
    for columns in copy["samples"].values():
        columns.pop("arrival", None)
    copy["sensing"].pop("arrivals") if copy["sensing"] else None
    copy["labels"] = copy["labels"] and copy["labels"]["answers"]
    copy["writing"] = copy["writing"] and copy["writing"]["readings"]
    for reading in (copy["writing"] or {}).values():
        del reading["episodes"]
    copy["alerts"] = sorted(encode({**alert, "id": ""}) for alert in copy["alerts"].values())
    copy["cases"] = sorted((each["kind"], each["task"]) for each in copy["cases"].values())
    copy["senders"] = sorted(each["label"] for each in copy["senders"].values() if each["label"])
    for name in ("taken_back", "reports", "archive_files", "topics_with_excluded_records"):
        del copy[name]
    # JSON makes NaN equal to itself.
    found = {name: msgspec.json.decode(encode(value)) or None for name, value in copy.items()}
    return found | {"inbox": +Inbox(study.store).counts()}


def assert_same(study, clean):
    found, expected = seen(study), seen(clean)
    for name in expected:
        assert found[name] == expected[name], name
    if expected["days_with_features"]:
        pd.testing.assert_frame_equal(study.features(), clean.features())
    assert study.text_scores() == clean.text_scores()


def mixed(seed):
    """Three senders on one coarse grid of times, so that their samples replace each other's."""
    phone = ALL_SENSORS[seed % 2 :: 2]  # The wrong device alone has the other sensors.
    own = random_events(seed, [ANA], phone, count=12)
    own += sent_by("device:own", random_events(seed + 10, [ANA], phone, count=12, days=3))
    own += [Timezone(ANA, MARCH, "Europe/Oslo"), phq(1, *[1] * 8, 0), phq(9, *[1] * 8, 0)]
    own += [DailyFeatures(ANA, date(2026, 3, 7), {"hrv": 40, "rest": 1})]
    wrong = random_events(seed + 20, [ANA], ALL_SENSORS, count=12, days=9)
    wrong += [replace(each) for each in random.Random(seed).sample(own[:-4], 3)]
    wrong += [Timezone(ANA, MARCH, "Asia/Tokyo"), Timezone(ANA, MARCH + 7 * DAY, "Asia/Kolkata")]
    wrong += [phq(9, *[3] * 9), phq(12, *[3] * 9), phq(14, *[None] * 8, 2)]
    wrong += [DailyFeatures(ANA, date(2026, 3, day), {"hrv": 9, "x": 2}) for day in (7, 8)]
    everything = [*own, *sent_by(WRONG, wrong)]
    random.Random(seed).shuffle(everything)
    return [each for each in everything if each.sender != WRONG], everything


@pytest.mark.parametrize("seed", [0, 1])
def test_a_device_is_taken_back_from_redis_the_archive_and_every_later_reading(
    folded, seed, tmp_path
):
    own, everything = mixed(seed)
    clean, study, half = folded().send(own), folded(), len(everything) // 2
    study.send(everything[:half], batch=7 if seed else 1000).archive().send(everything[half:])
    if seed:
        study.archive()
    assert {"urgent", "worsening"} <= {each.alert.kind for each in alerts(study)}
    back_up(study.store, tmp_path / "backup")

    # These are in Kafka before the take-back, and are read after it.
    for event in sent_by(WRONG, random_events(seed, [ANA], count=3)):
        study.append(topics.TOPIC_OF[type(event)], [encode(event)])
    assert_same(study.send([take_back(study)]), clean)
    assert not due_alerts(study.lease.partition, float("inf"))
    assert {(each.code, each.original) for each in study.dead_letters()} >= {("taken_back", "")}

    Recorder(study.store, None).record()
    for name in study.store.archive.names():
        if name.endswith(".parquet"):
            study.store.archive.delete(name)
    study.store.redis.delete(*study.store.redis.keys(f"{study.store.prefix}:*"))
    restore(study.store, tmp_path / "backup")
    assert not alerts(study)  # The journal has done that, before any worker has read Kafka.
    request_rebuild(study.store, 1)
    study.restart(study.study).catch_up()
    assert_same(study.archive(), clean.archive())
    assert archived(study) == archived(clean)


def alerts(study, person=ANA):
    return alerts_of(study.store.partition(0), person)


def archived(study):
    """The rows of each sensor's files in the archive."""
    found = {}
    for name in sorted(study.store.archive.names()):
        if name.endswith(".parquet") and not name.startswith("senders/"):
            with study.store.archive.reading(name) as stream:
                table = pd.read_parquet(stream).drop(columns="arrival", errors="ignore")
            found.setdefault(name.partition("/")[0], []).append(table.to_csv())
    return found


def test_a_sleep_that_a_wrong_log_replaced_across_midnight_comes_back(folded):
    night = at("2026-03-05T22:00")
    own = [Sleep(ANA, [SleepSample(night, "asleep", 3600)], "log")]
    wrong = Sleep(ANA, [SleepSample(night + 5 * HOUR, "asleep", 60)], "log", sender=WRONG)
    study = folded().send(own).send([wrong])
    assert seen(study)["samples"]["sleep"]["time"] == [night + 5 * HOUR]
    assert_same(study.send([take_back(study)]), folded().send(own))


def test_a_devices_answer_that_staff_remove_is_kept_nowhere(folded):
    answer = Label(ANA, "depression", MARCH, instrument="BDI-II", score=17, sender=WRONG)
    study = folded().send([answer, LabelRemoved(ANA, "depression", MARCH, "BDI-II")])
    assert b"BDI-II" not in study.dump(outbox=False)


def steps(day, count, sender=WRONG, person=ANA):
    return Steps(person, [StepsSample(MARCH + day * DAY, count)], sender=sender)


def test_a_device_stays_out_until_it_is_accepted_and_then_only_its_new_data_counts(folded):
    study = folded().send([Enrolment(ANA, 1, date(2026, 3, 2)), steps(1, 10), steps(2, 20)])
    study.send([event := take_back(study), steps(3, 30), steps(3, 31, person="bo")])
    study.log_time += HOUR
    # The new steps are read before the message that accepts their sender.
    study.append(topics.FITBIT, [encode(steps(4, 40))])
    study.catch_up().send([SenderAccepted(ANA, 2, event.senders[0])])
    study.send([Enrolment(ANA, 2, date(2026, 3, 1)), steps(5, 50), event])
    assert seen(study)["samples"]["steps"]["steps"] == [40, 50]
    assert seen(study, "bo")["samples"]["steps"]["steps"] == [31]


def test_a_take_back_that_waits_for_the_archive_holds_up_no_withdrawal(folded):
    own = [steps(1, 10, "device:own"), steps(40, 5, "device:own")]
    study = folded().send([steps(1, 20), *own, steps(1, 30, person="bo")]).archive()
    files = {
        path: path.read_bytes() for path in study.store.archive.folder.glob("senders/**/*.parquet")
    }
    for path in files:
        path.unlink()
    study.send([take_back(study), Withdrawal("bo")])
    assert study.lease.progress[topics.PARTICIPANTS].archive_problem
    assert study.store.partition(0).roster() == [ANA]
    for path, content in files.items():
        path.write_bytes(content)
    assert seen(study.restart(study.study).catch_up())["samples"]["steps"]["steps"] == [10, 5]
    assert study.store.partition(0).roster() == [ANA]


def test_samples_of_no_known_sender_are_taken_back_by_source_and_local_dates(folded):
    def hourly(sender, source):
        times = range(at("2026-03-02T00:00"), at("2026-03-08T00:00"), HOUR)
        return Steps(ANA, [StepsSample(time, 5) for time in times], source, sender=sender)

    unknown, watch = hourly(None, "a"), replace(hourly("device:own", "b"))
    watch.samples = watch.samples[:60]
    first, end = at("2026-03-03T00:00+09:00"), at("2026-03-07T00:00+09:00")
    left = replace(unknown, samples=[s for s in unknown.samples if not first <= s.time < end])
    own = [Timezone(ANA, 0, "Asia/Tokyo"), watch, *random_events(0, [ANA], ALL_SENSORS[:1], 5)]
    study = folded().send([*own, unknown]).archive()
    study.append(topics.FITBIT, [encode(unknown)])
    study.log_time += HOUR
    study.send([TakeBack(ANA, 1, [], date(2026, 3, 3), date(2026, 3, 6), ["steps"])])
    clean = folded().send([*own, left])
    assert_same(study, clean)
    assert_same(study.send([unknown]), clean.send([unknown]))


def link(study, name, time=1):
    account = LinkedAccount(f"did:plc:{name}", name, "", b"", time, name)
    LinkStore(study.lease.partition).replace(ANA, "bluesky", account)
    return known_accounts(study.lease.partition, ANA)[-1].senders


def written(name, texts, first=0):
    return [replace(p, id=f"at://did:plc:{name}/{p.id}") for p in posts(ANA, texts, first=first)]


@pytest.mark.parametrize(
    "own_texts", [[PLAIN_POST] * 2, [LOW_POST] * 7 + [STATEMENT]], ids=["well", "unwell"]
)
def test_an_account_is_taken_back_with_its_scores_and_alerts(folded, own_texts):
    own = written("ana", own_texts, first=20)
    wrong = written("stranger", [*[LOW_POST + " Zebra."] * 6, STATEMENT, STATEMENT + " Zebra."])
    clean, study = folded().send(own), folded()
    senders = link(study, "stranger")
    study.send(wrong).send([PostDeleted(ANA, wrong[6].id)]).archive().send(own)
    assert {"text", "urgent"} == {each.alert.kind for each in alerts(study)}
    # A flood of its past is still in the person's queue.
    study.append(topics.POSTS, map(encode, written("stranger", [LOW_POST] * 300, first=-400)))
    study.pipeline.apply(study.lease, topics.POSTS, study.log[topics.POSTS][-300:-50])

    study.send([TakeBack(ANA, 2, [*senders])])
    assert not LINKS.of(study.lease.partition, ANA)
    assert_same(study, clean)
    request_rebuild(study.store, 1)
    assert_same(study.restart(study.study).catch_up().archive(), clean.archive())
    assert archived(study) == archived(clean)
    assert not [w for w in (b"Zebra", b"stranger") if w in study.dump(outbox=False)]

    link(study, "stranger", time=3)
    assert study.send(wrong).text_scores()[ANA, "depression"].posts == len(own) + len(wrong)


def test_an_alert_that_their_own_posts_call_for_keeps_its_decision(folded):
    own, study = written("ana", [LOW_POST] * 7, first=20), folded()
    senders = link(study, "stranger")
    study.send([*written("stranger", [PLAIN_POST] * 3), *own])
    before = {each.alert.id for each in alerts(study)}
    for each in alerts(study):
        decide(study.store, each.alert, Decision("acknowledged", "ray", "", study.log_time), 0)
    study.send([TakeBack(ANA, 2, [*senders])])
    assert {(each.alert.id, each.review.status) for each in alerts(study)} == {
        (alert_id, "acknowledged") for alert_id in before
    }
    assert before and seen(study)["alerts"] == seen(folded().send(own))["alerts"]


def cohort():
    events = []
    for group, pattern in zip((LOW, WELL), PATTERNS, strict=True):
        events += [walk(person, pattern) for person in group]
        events += [Label(person, "depression", 0, group is LOW) for person in group]
    return [*events, walk(ANA, PATTERNS[1])]


def test_behaviour_results_that_rest_on_a_device_go_even_while_the_job_runs(folded, monkeypatch):
    study, earlier = folded().send(cohort()), date(2026, 3, 28)
    run_once(study.store, study.study, earlier)
    run_once(study.store, study.study, AS_OF)
    partition = study.lease.partition
    expected = study.behavior_scores()[ANA], BEHAVIOR_HISTORY.of(partition, ANA)
    study.log_time = study.store.now_ms() + 1
    study.send([replace(walk(ANA, PATTERNS[0]), sender=WRONG)])
    run_once(study.store, study.study, AS_OF)
    assert study.behavior_scores()[ANA].positive and alerts(study)

    record = PredictionRecorder.record
    with monkeypatch.context() as patched:
        patched.setattr(
            PredictionRecorder, "record", lambda *a: study.send([take_back(study)]) and record(*a)
        )
        run_once(study.store, study.study, AS_OF)
    assert study.behavior_scores()[ANA].score is None and not ALERTS.all(partition, ANA)
    assert [each.as_of for each in BEHAVIOR_HISTORY.of(partition, ANA)] == [earlier]
    run_once(study.store, study.study, AS_OF)
    assert (study.behavior_scores()[ANA], BEHAVIOR_HISTORY.of(partition, ANA)) == expected
    assert not ALERTS.all(partition, ANA)


def test_a_change_that_only_a_wrong_device_shows_goes_and_the_persons_own_is_found(folded):
    def walked(first_slow_day, days, sender=None):
        counts = {day: 9000 if day < first_slow_day else 3000 for day in days}
        samples = [StepsSample(MARCH + day * DAY, count) for day, count in counts.items()]
        return Steps(ANA, samples, sender=sender)

    def changes(study):
        run_once(study.store, study.study, AS_OF)
        return seen(study)["alerts"]

    own = [walked(21, range(-7, 30))]
    expected = changes(folded().send(own))
    study = folded().send([*own, walked(19, range(15, 30), WRONG)])
    assert expected and changes(study) not in (None, expected)
    assert changes(study.send([take_back(study)])) == expected
