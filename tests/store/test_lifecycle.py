"""Every declared kind of a participant's state, through every operation on all of it.

The checks read Redis itself, so they share nothing with the declarations but a kind's place.
"""

from datetime import date

import pytest
from msgspec.structs import replace

from lowtide.admin.rebuild import request_rebuild
from lowtide.client import (
    App,
    AppSample,
    Bluetooth,
    BluetoothSample,
    DailyFeatures,
    Enrolment,
    Label,
    Post,
    PostDeleted,
    Timezone,
    Withdrawal,
)
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.inputs import TakeBack
from lowtide.events.outputs import score_key
from lowtide.features.catalog import Catalog
from lowtide.job import run_once
from lowtide.job.predictions import PredictionRecorder
from lowtide.results.reader import ResultReader
from lowtide.store import lifecycle
from lowtide.store.alerts import ALERTS
from lowtide.store.features import FEATURES, OUTDATED, Outdated
from lowtide.store.gateway import pool_call_states
from lowtide.store.job import BEHAVIOR_HISTORY
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from lowtide.store.sensors import SENSOR_STATE, current_consent
from lowtide.store.table import Narrowing, Record, Table
from lowtide.store.waiting_posts import WAITING_POSTS, Received
from tests.backups import back_up, restore
from tests.faults.staff import act
from tests.job.test_run import AS_OF, LOW, PATTERNS, WELL, walk
from tests.samples import LOW_POST, at, posts

pytestmark = pytest.mark.xdist_group("lifecycle")

TABLES = lifecycle.TABLES
PERSON = next(person for person in LOW if topics.partition_of(person, 2))
WHOLE = Enrolment(PERSON, 1, date(2026, 3, 1))


def name(table):
    return getattr(table, "field", table.name)


def cohort(folded):
    events = []
    for group, pattern in zip((LOW, WELL), PATTERNS, strict=True):
        events += [walk(person, pattern) for person in group]
        events += [Label(person, "depression", 0, group is LOW) for person in group]
    study = folded().send(events)
    run_once(study.store, study.study, AS_OF)
    return study


@pytest.fixture(scope="module")
def filled(folded):
    """A study that holds every kind on PERSON, and a copy of its keys."""
    study = cohort(folded)
    written = posts(PERSON, [LOW_POST] * 7)
    study.send([*written[:6], App(PERSON, [AppSample(written[0].time, "chess")])]).archive()
    phone = [Timezone(PERSON, 0, "UTC"), App(PERSON, [AppSample(written[0].time, "chess")])]
    study.send([*(replace(each, sender="device:a") for each in phone), TakeBack(PERSON, 1, ["b"])])
    seen = Bluetooth(PERSON, [BluetoothSample(written[0].time, "watch")])
    study.send([written[6], seen, PostDeleted(PERSON, "post-5")])
    study.send([DailyFeatures(PERSON, date(2026, 3, day), {"hrv": day}) for day in (5, 12, 29)])
    # This sets the score of 29 March aside, and the job then scores the days that are left.
    study.send([replace(WHOLE, end=date(2026, 3, 28))])
    run_once(study.store, study.study, date(2026, 3, 28))
    act(study.store, "changes")
    pool_call_states(study.lease.partition, PERSON, [(1, 2, 3.0, "call")], 14)
    committed(study, OUTDATED.add_since, {"steps": 20_540})
    waiting = Received(posts(PERSON, [LOW_POST], first=9)[0], 0, True, None, ("posts", 0, 0))
    committed(study, WAITING_POSTS.append, [waiting], 1)
    study.published(topics.SCORES)
    redis = study.store.redis
    return study, {key: redis.dump(key) for key in redis.scan_iter(f"{study.store.prefix}:*")}


@pytest.fixture
def study(filled):
    study, saved = filled
    redis = study.store.redis
    redis.delete(*redis.scan_iter(f"{study.store.prefix}:*", count=10_000))
    for key, value in saved.items():
        redis.restore(key, 0, value)
    study.store.reread_registration()
    return study


def held(study, table, number=0):
    """The fields of one kind that Redis holds on PERSON."""
    partition = study.store.partition(number)
    stored = partition.redis.hgetall(partition.keys.person(table.name, PERSON))
    if isinstance(table, Record):
        return {field: raw for field, raw in stored.items() if field == table.field.encode()}
    return stored


def everything(study, number=0):
    return {name(table): held(study, table, number) for table in TABLES}


def indexed(study, number=0):
    """The partition's sets and rankings that name PERSON or one of their alerts."""
    partition, found = study.store.partition(number), set()
    redis, stem = partition.redis, partition.keys.head.removesuffix("head")
    names = {PERSON.encode(), *redis.hkeys(partition.keys.person("cases", PERSON))}
    for key in redis.scan_iter(f"{stem}*", count=10_000):
        if redis.type(key) == b"zset":
            members = redis.zrange(key, 0, -1)
        else:
            members = redis.smembers(key) if redis.type(key) == b"set" else ()
        found |= {(key.decode().removeprefix(stem), each) for each in names.intersection(members)}
    return found


def has_changed(before, after):
    return any(after.get(field) != raw for field, raw in before.items())


def committed(study, operation, *arguments):
    commit = study.store.partition(0).begin()
    operation(commit, PERSON, *arguments)
    commit.run()


def check_withdrawal(study, _):
    alerts, neighbour = everything(study)["alerts"], lifecycle.dump(study.lease.partition, WELL[0])
    keys = {
        f"{PERSON}/2026-03-02",
        *(score_key(PERSON, k, "depression") for k in ("text", "behavior")),
    }
    committed(study, lifecycle.withdraw)
    left = study.dump(outbox=False)
    assert not [word for word in (PERSON.encode(), *alerts) if word in left]
    assert keys <= {m.key for m in study.lease.partition.unpublished(None)[1] if m.value is None}
    assert lifecycle.dump(study.lease.partition, WELL[0]) == neighbour


def check_narrowing(study, _):
    """The dates first take in 29 March again, and then leave out the posts and most days."""
    partition = study.lease.partition
    days, state = FEATURES.days(partition, PERSON), SENSOR_STATE.of(partition, PERSON)
    zones, catalog = ((0, "UTC"),), Catalog(study.study.features)
    for start, end in ((WHOLE.start, None), (date(2026, 3, 10), date(2026, 3, 20))):
        consent = StoredEnrolment(1, start, end).consent(zones)
        committed(
            study,
            lifecycle.narrow,
            Narrowing(consent, StoredEnrolment().consent(zones), state, days, catalog, 28, 0, 0),
        )
        if not end:
            assert len(BEHAVIOR_HISTORY.of(partition, PERSON)) == 2
            committed(study, OUTDATED.replace, Outdated({"steps": 20_540}))
            before = everything(study)
    for table in TABLES:
        is_cut = has_changed(before[name(table)], held(study, table))
        assert is_cut == (overrides(table, "cut") or table is ENROLMENT), name(table)


def check_expiry(study, _):
    """Only one week is left, and nothing can be brought back any more."""
    commit = study.lease.partition.begin()
    earlier = ENROLMENT.of(commit, PERSON).earlier
    week = StoredEnrolment(2, date(2026, 3, 10), date(2026, 3, 16), earlier=earlier)
    ENROLMENT.save(commit, {PERSON: week})
    commit.run()
    before = everything(study)
    committed(study, lifecycle.expire, "UTC", study.log_time + 1)
    for table in CONCERNED[check_expiry]:
        assert has_changed(before[name(table)], held(study, table)), name(table)


def check_rebuild(study, _):
    """It changes nothing but the requests to work features and readings out again."""
    before = everything(study)
    committed(study, lifecycle.rebuild)
    changed = [table for table in TABLES if has_changed(before[name(table)], held(study, table))]
    assert [*map(name, changed)] == ["outdated", "writing"]


def check_move(study, _):
    before, listed = everything(study), indexed(study)
    request_rebuild(study.store, 2)
    assert not any(everything(study).values()) and not indexed(study)
    assert (everything(study, 1), indexed(study, 1)) == (before, listed)


def check_backup(study, folder):
    before = everything(study), indexed(study)
    back_up(study.store, folder / "backup")
    study.store.redis.delete(*study.store.redis.keys(f"{study.store.prefix}:*"))
    restore(study.store, folder / "backup")
    assert (everything(study), indexed(study)) == before


def check_own_copy(study, _):
    partition = study.lease.partition
    consent, whole = (
        current_consent(partition, PERSON, "UTC"),
        lifecycle.own_copy(partition, PERSON, "UTC"),
    )
    assert all(table.copy(partition, PERSON, consent).keys() <= whole.keys() for table in TABLES)
    for table in TABLES:
        before = encode(lifecycle.own_copy(partition, PERSON, "UTC"))
        partition.redis.hdel(partition.keys.person(table.name, PERSON), *held(study, table))
        assert encode(lifecycle.own_copy(partition, PERSON, "UTC")) != before, name(table)


def overrides(table, method):
    return getattr(type(table), method) is not getattr(Table, method)


CONCERNED = {
    check_withdrawal: TABLES,
    check_narrowing: [table for table in TABLES if overrides(table, "cut")],
    check_expiry: [table for table in TABLES if overrides(table, "expire")],
    check_rebuild: [table for table in TABLES if overrides(table, "rebuild")],
    check_move: TABLES,
    check_backup: TABLES,
    check_own_copy: TABLES,
}


def leaves(kind):
    return {leaf for each in kind.__subclasses__() for leaf in leaves(each)} or {kind}


def test_every_kind_is_listed_filled_and_says_what_an_enrolment_does_to_it(study):
    assert {type(table) for table in TABLES} == leaves(Table)
    assert [kind for kind, fields in everything(study).items() if not fields] == []
    for table in TABLES:
        is_narrowed = overrides(table, "cut") or overrides(table, "expire")
        assert is_narrowed != bool(table.uncut), name(table)
    stored = study.store.redis.scan_iter(f"{study.store.prefix}:*{PERSON}*")
    fields = sum(map(study.store.redis.hlen, stored))
    assert fields == sum(map(len, everything(study).values()))


@pytest.mark.parametrize("check", CONCERNED)
def test_an_operation_reaches_every_kind(study, check, tmp_path):
    check(study, tmp_path)


@pytest.mark.parametrize(
    ("check", "left_out"),
    [
        pytest.param(check, table, id=f"{check.__name__}-{name(table)}")
        for check, tables in CONCERNED.items()
        # Those two write files, which takes seconds for each kind.
        for table in ([*tables][::7] if check in (check_backup, check_own_copy) else tables)
    ],
)
def test_a_kind_that_is_left_out_of_an_operation_is_noticed(
    study, check, left_out, monkeypatch, tmp_path
):
    monkeypatch.setattr(lifecycle, "TABLES", [each for each in TABLES if each is not left_out])
    with pytest.raises(AssertionError):
        check(study, tmp_path)


def test_a_narrower_enrolment_hides_behaviour_results_and_a_wider_one_brings_them_back(folded):
    study = cohort(folded)
    partition, results = study.lease.partition, ResultReader(study.store, [PERSON])
    before = list(results.alerts()), BEHAVIOR_HISTORY.of(partition, PERSON)
    assert study.behavior_scores()[PERSON].positive and b'"erased":false' in before[0][0]

    study.send([replace(WHOLE, end=date(2026, 3, 10))])
    last = {message.key: message.value for message in study.published(topics.SCORES)}
    assert b'"positive":null' in last[score_key(PERSON, "behavior", "depression")]
    assert study.behavior_scores()[PERSON].positive is None
    assert BEHAVIOR_HISTORY.of(partition, PERSON) == [] and b'"erased":true' in next(
        results.alerts()
    )
    study.send([replace(WHOLE, time=2, end=date(2026, 3, 20))])
    assert b'"erased":true' in next(results.alerts())

    study.send([replace(WHOLE, time=3)])
    assert (list(results.alerts()), BEHAVIOR_HISTORY.of(partition, PERSON)) == before
    run_once(study.store, study.study, AS_OF)
    assert study.behavior_scores()[PERSON].positive and len(list(results.alerts())) == 1
    assert PERSON.encode() not in study.send([Withdrawal(PERSON)]).dump(outbox=False)


def test_a_narrower_enrolment_leaves_no_address_or_score_of_an_erased_post(folded):
    written = [replace(post, id=f"https://x/@ann/{post.id}") for post in posts("a", [LOW_POST] * 6)]
    urgent = Post("a", "https://x/@ann/9", at("2026-03-03T00:00"), "I want to die.")
    study = folded().send([*written, urgent]).send([Enrolment("a", 1, date(2026, 4, 1))])
    assert b"@ann" not in study.archive().dump(outbox=False)
    alerts = ALERTS.all(study.lease.partition, "a").values()
    quoted = [post for alert in alerts if alert.kind == "text" for post in alert.evidence.posts]
    assert quoted and {(post.step, post.positive, post.negative) for post in quoted} == {(0, 0, 0)}


NARROW = replace(WHOLE, time=9, end=date(2026, 3, 10))


def shows_behaviour(study):
    partition = study.store.partition(0)
    alerts = ALERTS.all(partition, PERSON).values()
    return bool(BEHAVIOR_HISTORY.of(partition, PERSON)) or not all(
        a.evidence.erased for a in alerts
    )


def test_a_narrowing_hides_behaviour_results_whose_days_are_not_in_redis(folded):
    study = cohort(folded).send([replace(NARROW, time=1)])
    study.starts[topics.FITBIT] = len(study.log[topics.FITBIT])  # Kafka has deleted the samples.
    assert shows_behaviour(study.send([replace(WHOLE, time=2)]))
    assert not shows_behaviour(study.send([NARROW]))

    study = cohort(folded)
    request_rebuild(study.store, 1)
    assert not shows_behaviour(study.restart(study.study).send([NARROW]))
    assert shows_behaviour(study.send([replace(WHOLE, time=10)]))


def test_the_job_records_nothing_on_days_that_were_excluded_while_it_ran(folded, monkeypatch):
    record = PredictionRecorder.record
    studies = []

    def narrow_first(*arguments):
        studies[0].send([NARROW])
        return record(*arguments)

    monkeypatch.setattr(PredictionRecorder, "record", narrow_first)
    study = cohort(lambda: studies.append(folded()) or studies[0])
    assert not shows_behaviour(study) and len(study.alerts()) == len(LOW) - 1


@pytest.mark.parametrize("is_rebuild_first", [True, False])
def test_an_urgent_post_that_an_enrolment_lets_in_alerts_despite_a_rebuild(
    folded, is_rebuild_first
):
    study = folded().send([NARROW])
    study.send([Post(PERSON, "1", study.log_time, "I want to die.")])
    study.append(topics.PARTICIPANTS, [encode(replace(WHOLE, time=10))])
    if not is_rebuild_first:
        study.pipeline.apply(study.lease, topics.PARTICIPANTS, study.log[topics.PARTICIPANTS][-1:])
        assert study.pipeline.tick(study.lease).is_rewound  # The backfill has begun.
    request_rebuild(study.store, 1)
    study.restart(study.study).catch_up()
    assert [alert.kind for alert in study.alerts()] == ["urgent"]
