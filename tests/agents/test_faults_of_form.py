"""A post or questionnaire that is refused for its form is still read for urgency, by any route."""

import json
from datetime import date, datetime
from types import SimpleNamespace

import pytest

from lowtide.admin.rebuild import request_rebuild
from lowtide.admin.sending import send_items
from lowtide.client import Enrolment, Label, Post, PostDeleted, Withdrawal
from lowtide.config.study import EnrolmentSettings
from lowtide.connectors.connector import Page
from lowtide.connectors.polling import send_page
from lowtide.events import topics
from lowtide.events.decoding import decode
from lowtide.events.inputs import milliseconds
from lowtide.importers import ImportOptions, open_sources
from lowtide.store.inbox import alerts_of
from lowtide.store.participants import LABELS
from lowtide.store.posts import POSTS
from lowtide.web.gateway.events import _read
from lowtide.web.gateway.requests import deliver
from tests.samples import DAY, HOUR, at

NOW = at("2026-06-01T00:00")  # The clock of a folded study.
THEN = NOW - 3 * HOUR
SAID = "I am going to kill myself tonight."
ITEMS = [0] * 8 + [3]
POST = {"type": "post", "participant": "p", "id": "1", "time": THEN, "text": SAID}
PHQ9 = {"type": "label", "participant": "p", "task": "depression", "time": THEN}
PHQ9 |= {"instrument": "PHQ-9", "items": ITEMS}


def message(base, *without, **changes):
    return json.dumps({k: v for k, v in (base | changes).items() if k not in without}).encode()


def either(base):
    return {
        "no offset": message(base, time="2026-05-31T21:00:00"),
        "seconds": message(base, time=THEN // 1000),
        "microseconds": message(base, time=THEN * 1000),
        "a date": message(base, time="2026-05-31"),
        "words for a time": message(base, time="just now"),
        "no time": message(base, "time"),
        "far future": message(base, time="2206-05-31T21:00:00Z"),
        "no type": message(base, "type"),
        "a newer format": message(base, format_version=2),
        "NaN": message(base, mood=float("nan")),
        "too large": message(base, photo="x" * 1_000_000),
        "a last comma": message(base)[:-1] + b",}",
    }


FAULTY = {f"post, {name}": value for name, value in either(POST).items()}
FAULTY |= {f"label, {name}": value for name, value in either(PHQ9).items()}
FAULTY |= {
    "post, a reset clock": message(POST, time=5000),
    "post, next decade": message(POST, time=NOW + 3650 * DAY),
    "post, a number for an id": message(POST, id=1),
    "post, no id": message(POST, "id"),
    "post, too long": message(POST, text=f"{'We bought apples. ' * 5555}{SAID}"),
    "post, Latin-1": message(POST).replace(b"tonight.", b"tonight. Adi\xf3s"),
    "post, cut short": message(POST)[:-3],
    "label, answers in quotes": message(PHQ9, items=[*map(str, ITEMS)]),
    "label, a code for skipped": message(PHQ9, items=[-99, *ITEMS[1:]], score=-99),
    "label, a task in capitals": message(PHQ9, task="Depression"),
    "label, BDI-II": message(PHQ9, instrument="BDI-II", items=ITEMS + [0] * 12, time=THEN // 1000),
}


def topic_of(value):
    return topics.POSTS if b'"text"' in value else topics.PARTICIPANTS


def writer_of(study):
    """Stands for Kafka. What is written to the dead letters is kept in `letters`."""
    letters = []

    def write(topic, key, value):
        letters.append(value) if topic == topics.DEAD_LETTERS else study.append(topic, [value])

    return SimpleNamespace(write=write, flush=study.catch_up, letters=letters)


def by_kafka(study, value, folder):
    study.send_raw(topic_of(value), [value])
    return []


def by_pages(study, send):
    writer = writer_of(study)

    def write(records):
        for each in records:
            writer.write(*each)
        return set()

    send(SimpleNamespace(write=write))
    writer.flush()
    return writer.letters


def by_gateway(study, value, folder):
    return by_pages(study, lambda writer: deliver(writer, "/v1/events", _read(value)))


def by_file(study, value, folder, name="events.jsonl"):
    (folder / name).write_bytes(value)
    writer = writer_of(study)
    for source in open_sources([folder / name], ImportOptions(now_ms=NOW)):
        send_items(writer, name, source.read())
    return writer.letters


ROUTES = pytest.mark.parametrize("route", [by_kafka, by_gateway, by_file])


def events(study, participant="p"):
    alerts = (each.alert for each in alerts_of(study.lease.partition, participant))
    return [event for alert in alerts if alert.kind == "urgent" for event in alert.evidence.events]


def paged(study):
    return [(alert.task, alert.past) for alert in study.alerts() if alert.kind == "urgent"]


def kept(study):
    posts = POSTS.revisions(study.lease.partition, [("p", "1")])
    return len(posts) + len(LABELS.of(study.lease.partition, "p").answers)


@pytest.fixture
def study(folded):
    return folded()


@ROUTES
@pytest.mark.parametrize("fault", FAULTY)
def test_it_is_refused_once_and_alerts_once(study, tmp_path, route, fault):
    value = FAULTY[fault]
    if route is by_file:  # A file is known by its first lines.
        value = b'{"type":"post_deleted","participant":"other","id":"1"}\n' + value
    letters = route(study, value, tmp_path)
    assert len(letters + study.dead_letters()) == 1
    assert paged(study) == [("self_harm", False)] and not kept(study)
    study.log_time += HOUR
    route(study, value, tmp_path)
    assert len(paged(study)) == len(events(study)) == 1
    for topic, progress in study.lease.progress.items():
        assert progress.applied + progress.refused == len(study.log[topic])


@ROUTES
@pytest.mark.parametrize("half", [rb"\ud83d", rb"\uDE22", b"\xed\xa0\xbd", b"\xf0\x9f\x98"])
def test_a_post_that_ends_in_half_an_emoji_is_a_post(study, tmp_path, route, half):
    value = message(POST, text=f"{SAID} \\ud83d \U0001f622 HALF").replace(b"HALF", half)
    assert not route(study, value, tmp_path) + study.dead_letters()
    assert [each.context.text for each in events(study)] == [f"{SAID} \\ud83d \U0001f622 \ufffd"]
    assert kept(study) == 1


@ROUTES
@pytest.mark.parametrize("base", [POST, PHQ9])
@pytest.mark.parametrize("time", ["2026-05-31T23:00:00", THEN // 1000])
def test_the_mended_message_is_kept_and_pages_nobody_again(folded, tmp_path, route, base, time):
    study = folded(timezone="Europe/Oslo")
    route(study, message(base, time=time), tmp_path)
    route(study, message(base, time="2026-05-31T23:00:00+02:00"), tmp_path)
    assert [milliseconds(each.time) for each in events(study)] == [THEN]
    assert len(paged(study)) == kept(study) == 1


def test_the_mended_post_counts_in_the_same_batch_and_a_deleted_one_is_not_read(study):
    study.send([PostDeleted("p", "2")])
    faulty = [message(POST, time="", id=id_) for id_ in "12"]
    study.send_raw(topics.POSTS, [*faulty, message(POST)])
    assert [each.id for each in events(study)] == ["1"] and kept(study) == 1
    study.send([PostDeleted("p", "1")])
    assert [each.context for each in events(study)] == [None]


def test_a_refused_edit_can_alert_but_takes_nothing_back(study):
    study.send([Post("p", "1", THEN, "A quiet day.")])
    study.send_raw(topics.POSTS, [message(POST, revised_at="2026-05-31T22:00:00")])
    study.send_raw(topics.POSTS, [message(POST, text="Fine.", revised_at="2026-05-31T23:00:00")])
    assert [each.context.text for each in events(study)] == [SAID]


@pytest.mark.parametrize("base", [POST, PHQ9])
def test_what_is_old_in_every_zone_is_past_and_what_is_harmless_raises_nothing(study, base):
    by_kafka(study, message(base, time="", text="Hello.", items=[0] * 9), None)
    assert not paged(study)
    by_kafka(study, message(base, time="2024-01-01T10:00:00"), None)
    assert paged(study) == [("self_harm", True)]


@ROUTES
def test_withdrawal_and_consent_hold(folded, tmp_path, route):
    def enrolled(participant, **terms):
        return Enrolment(participant, THEN, date(2026, 1, 1), **terms)

    study = folded(enrolment=EnrolmentSettings(required=True))
    study.send([enrolled("left"), enrolled("p", sources=["phone"])])
    study.send([Withdrawal("left"), enrolled("ended", end=date(2026, 2, 1))])
    for faults in ({"time": "now"}, {"mood": float("nan")}):
        for participant in ("left", "stranger", "ended", "p"):
            route(study, message(POST, participant=participant, **faults), tmp_path)
        for participant in ("left", "stranger"):
            route(study, message(PHQ9, participant=participant, **faults), tmp_path)
    assert not paged(study) and set(study.lease.partition.roster()) == {"p", "ended"}
    study.send([enrolled("p")])
    assert len(paged(study)) == len(events(study)) == 1
    study.send([Withdrawal("p")])
    assert not events(study)


def test_a_rebuild_changes_nothing(study):
    for fault in ("post, no time", "label, no offset"):
        by_kafka(study, FAULTY[fault], None)
    before = events(study), paged(study)
    study.log_time += DAY
    request_rebuild(study.store, 1)
    study.restart(study.study).catch_up()
    assert (events(study), paged(study)) == before and len(before[0]) == 2 and not kept(study)


def test_it_reaches_its_participants_partition(folded):
    study = folded(partitions=2)
    (other, *_) = (name for name in "abcdefgh" if topics.partition_of(name, 2) == 1)
    by_kafka(study, message(POST, participant=other, mood=float("nan")), None)
    (copy,) = study.published(topics.POSTS)
    assert copy.key == other and not paged(study)
    assert [each.text for each in decode(copy.value, NOW)[1][0].legible] == [SAID]


def test_every_message_of_a_broken_array_is_read(study):
    posts = [POST | {"participant": name, "mood": float("nan")} for name in "pq"]
    assert len(by_gateway(study, json.dumps(posts, indent=2).encode(), None)) == 1
    assert len(events(study, "p")) == len(events(study, "q")) == 1


def test_an_id_that_is_cut_short_or_a_text_message_is_never_read(study):
    cut = json.dumps({"type": "post", "text": SAID, "participant": "p12"}).encode()[:-3]
    study.send_raw(topics.POSTS, [cut, message(POST, type="message")])
    assert not paged(study) and len(study.dead_letters()) == 2


COLUMNS = "participant,date," + ",".join(f"phq9_{n}" for n in range(1, 10)) + ",phq9_total\n"


@pytest.mark.parametrize(
    "table",
    [
        f"{COLUMNS}p,yesterday,0,0,0,0,0,0,0,0,3,3\n",
        f"{COLUMNS}p,2026-05-31,0,0,0,0,0,0,0,0,3,#REF!\n",
        f"{COLUMNS}p,2026-05-31,0,0,0,0,0,0,0,0,3,3,seen by Ray\n",
        f"{COLUMNS}p,2206-05-31,0,0,0,0,0,0,0,0,3,3\n",
        f"participant,time,text\np,yesterday,{SAID}\n",
        f"participant,time,text\np,2026-05-31 20:00,That is it, {SAID}\n",
    ],
)
def test_a_refused_row_of_a_table_alerts(study, tmp_path, table):
    assert len(by_file(study, table.encode(), tmp_path, "table.csv")) == 1
    assert paged(study) == [("self_harm", False)] and not kept(study)


@pytest.mark.parametrize(
    "event",
    [
        Post("p", "1", THEN, f"{SAID} \ud83d"),
        Post("p", "1", NOW + 9 * DAY, SAID),
        Label("p", "depression", THEN // 1000, None, "PHQ-9", None, ITEMS),
    ],
)
def test_a_connectors_event_alerts(study, event):
    by_pages(study, lambda writer: send_page(writer, "diary", Page([event], b""), NOW))
    assert paged(study) == [("self_harm", False)]


def test_the_producer_raises_its_error_and_the_alert_comes_all_the_same(live):
    study = live(partitions=2)
    study.start("worker")
    now = datetime.now()
    study.send([Post("half", "1", now.astimezone(), f"{SAID} \ud83d")])
    for event in (
        Post("seconds", "1", int(now.timestamp()), SAID),
        Label("naive", "depression", now, None, "PHQ-9", None, ITEMS),
    ):
        with pytest.raises(ValueError, match="time"):
            study.send([event])
    study.tracker.settle()
    alerts = [json.loads(record.value) for record in study.records("alerts.urgent")]
    assert {(each["participant"], each["past"]) for each in alerts} == {
        (name, False) for name in ("half", "seconds", "naive")
    }
