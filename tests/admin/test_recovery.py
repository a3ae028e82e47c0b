import json
from datetime import date

import pytest
from kafka import KafkaProducer
from pandas.testing import assert_frame_equal

from lowtide.admin.rebuild import request_rebuild
from lowtide.client import Label, Steps, StepsSample, Withdrawal
from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.features.catalog import Catalog
from lowtide.job import run_once
from lowtide.results.reader import ResultReader
from lowtide.results.text_scores import top_ranked
from lowtide.store import lifecycle
from lowtide.store.features import FEATURES
from lowtide.store.inbox import Inbox
from lowtide.store.posts import POSTS as POST_SCORES
from lowtide.store.reviews import REVIEWS
from tests.backups import back_up, restore
from tests.faults.outcome import outcome
from tests.faults.reference import Fold
from tests.faults.staff import act
from tests.samples import DAY, LOW_POST, at, offline, posts, random_events, scrambled
from tests.studies import Folded

PEOPLE = ["ann", "bob", "cyd", "dee", "leaver"]
SAMPLES = random_events(2, PEOPLE, count=20)
POSTS = [post for person in PEOPLE for post in posts(person, [LOW_POST] * 5)]
STAYING = [event for event in SAMPLES if event.participant != "leaver"]


def rebuilt(study, settings=None):
    request_rebuild(study.store, 1)
    study.restart(settings or study.study).catch_up()
    return study


def test_a_rebuild_applies_new_settings_and_repeats_no_alert_or_letter(folded):
    study = folded().send([*SAMPLES, *POSTS]).send([Withdrawal("leaver", 0)])
    study.send_raw(topics.PHONE, [b"{"])
    alerts, scores = study.alerts(), study.text_scores()
    revision = max(
        json.loads(m.value)["revision"] for m in study.published(topics.FEATURES) if m.value
    )
    seen = len(study.published(topics.FEATURES))

    rebuilt(study.archive(), Study(timezone="Pacific/Auckland"))
    assert_frame_equal(study.features(), offline(STAYING, timezone="Pacific/Auckland"))
    assert (study.alerts(), study.text_scores(), len(study.dead_letters())) == (alerts, scores, 1)
    assert b"leaver" not in study.dump()
    latest = {m.key: m.value for m in study.published(topics.FEATURES)}
    assert sum(map(bool, latest.values())) == len(study.features()) / 5
    again = [json.loads(m.value) for m in study.published(topics.FEATURES)[seen:] if m.value]
    assert max(day["revision"] for day in again) > revision


def test_a_rebuild_brings_back_results_that_redis_has_lost(folded):
    study = folded().send([*SAMPLES, *POSTS]).archive()
    scores, alerts = study.text_scores(), study.alerts()
    for table in (FEATURES, POST_SCORES):
        study.store.redis.delete(table.key(study.lease.partition, "ann"))
    assert_frame_equal(rebuilt(study).features(), offline(SAMPLES))
    assert (study.text_scores(), study.alerts()) == (scores, alerts)


def test_the_job_waits_for_a_rebuild(folded):
    study = folded().send(SAMPLES)
    request_rebuild(study.store, 1)
    with pytest.raises(ValueError, match="rebuild is under way"):
        run_once(study.store, study.study, date(2026, 3, 9))


def test_a_backup_taken_under_traffic_catches_up_to_the_same_state(folded, tmp_path, monkeypatch):
    study = folded()
    waiting = [*scrambled(SAMPLES, 0, most=30), *POSTS]
    study.send(waiting[:40] + POSTS[::5])
    read_person = lifecycle.dump

    def read_while_busy(partition, participant):
        study.send([waiting.pop(40) for _ in range(10)] + posts(participant, [LOW_POST] * 2))
        return read_person(partition, participant)

    monkeypatch.setattr(lifecycle, "dump", read_while_busy)
    assert back_up(study.store, tmp_path / "backup") == 5
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0
    study.send(waiting)
    before = study.features(), study.text_scores(), top_ranked(study.store, "depression", 9)

    study.store.redis.delete(*study.store.redis.keys(f"{study.store.prefix}:*"))
    restore(study.store, tmp_path / "backup")
    study.restart(study.study).catch_up()
    assert_frame_equal(study.features(), before[0])
    assert (study.text_scores(), top_ranked(study.store, "depression", 9)) == before[1:]


@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: b"hello"])
def test_a_damaged_backup_deletes_nothing(folded, tmp_path, damage):
    study, path = folded().send(POSTS), tmp_path / "backup"
    back_up(study.store, path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="not a whole Lowtide backup"):
        restore(study.store, path, replace=True)
    assert len(study.text_scores()) == 15


@pytest.mark.slow
def test_a_restore_brings_no_one_back(live):
    study = live()
    worker = study.start("worker")
    study.send([*SAMPLES, *POSTS, Label("leaver", "depression", 0, True)])
    study.tracker.settle()
    assert study.run("backup", "state.backup").returncode == 0
    assert study.run("withdraw", "leaver").returncode == 0
    assert "--replace" in study.run("restore", "state.backup").stderr
    assert "A worker is running" in study.run("restore", "state.backup", "--replace").stderr
    worker.stop()

    assert "Restored 4 participants" in study.run("restore", "state.backup", "--replace").stdout
    assert b"leaver" not in study.dump(outbox=False)
    study.start("worker")
    study.send(SAMPLES)
    assert "complete" in study.run("rebuild").stdout
    assert b"leaver" not in study.dump()
    assert_frame_equal(study.features(), offline(STAYING))


def test_a_rebuild_spreads_people_over_more_partitions(live):
    """The topics have three partitions now, and everything was written when they had one."""
    study = live()
    study.store.set_partitions(1)
    old = (
        Folded(study.connections, study.study)
        .send([*SAMPLES, *POSTS])
        .send([Withdrawal("leaver", 0)])
    )
    old.published(topics.SCORES)
    alerts = sorted(ResultReader(old.store).alerts())
    producer = KafkaProducer(bootstrap_servers=study.connections.kafka)
    for event in [*SAMPLES, *POSTS, Withdrawal("leaver", 0)]:
        topic = study.connections.topics.full(topics.TOPIC_OF[type(event)])
        producer.send(topic, encode(event), partition=0)
    producer.close()

    assert study.run("rebuild", "--no-wait").returncode == 0
    study.store.register(3)
    study.start("worker")
    study.tracker.settle()
    assert sum(bool(partition.roster()) for partition in study.store) > 1
    assert_frame_equal(study.features(), offline(STAYING))
    assert sorted(ResultReader(study.store).alerts()) == alerts
    assert Inbox(study.store).counts().total() == len(alerts)
    assert study.records(topics.TEXT_ALERTS) == []
    assert b"leaver" not in study.dump()


@pytest.mark.parametrize("is_rebuilding", [False, True])
def test_a_changed_partition_count_repeats_nothing_and_keeps_the_history(
    new_connections, is_rebuilding
):
    store, time = new_connections().open_store(), at("2026-03-02T12:00")
    store.register(2)
    fold = Fold(store, Study(), topics.TopicNames(store.prefix), batch=5)

    def send(number, *events):  # q1 moves from partition 0 to 2.
        for event in events:
            fold.append(topics.TOPIC_OF[type(event)], number, b"q1", encode(event), time + DAY)

    def answer(last):
        return Label("q1", "depression", time, instrument="PHQ-9", items=[0] * 8 + [last])

    def results():
        reader = ResultReader(store)
        steps = next(reader.features(Catalog(Study().features))).steps_total.max()
        return steps, [score.posts for score in reader.text_scores()]

    def rebuild(partitions):
        request_rebuild(store, partitions)
        fold.claim()
        fold.settle()

    send(1, answer(3), answer(1))  # These must be forwarded.
    send(0, Steps("q1", [StepsSample(time, 3)]), *posts("q1", [LOW_POST] * 15))
    fold.append(topics.PHONE, 0, b"q1", b'{"participant": "q1"}', time + DAY)
    fold.settle()
    act(store, "changes")
    before = outcome(store.redis, topics.TopicNames(store.prefix), fold.logs)
    reviews = REVIEWS.all(store.partition(0), "q1")
    if is_rebuilding:
        request_rebuild(store, 2)
    send(2, Steps("q1", [StepsSample(time, 12)]))  # It reaches Kafka before they have moved.
    request_rebuild(store, 3)
    store.set_partitions(2)  # The command was interrupted, and is given again.
    rebuild(3)
    assert results() == (12, [15] * 3)
    if not is_rebuilding:
        after = outcome(store.redis, topics.TopicNames(store.prefix), fold.logs)
        assert REVIEWS.all(store.partition(2), "q1") == reviews
        assert all(after[each] == before[each] for each in (*topics.ALERTS, topics.DEAD_LETTERS))
    send(2, Steps("q1", [StepsSample(time, 20)]))
    fold.settle()
    rebuild(3)
    assert results() == (20, [15] * 3)
