"""The purge, judged by the bytes in the broker's own files."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaProducer

from lowtide.admin import purge as purging
from lowtide.admin.purge import purge, unread
from lowtide.client import Producer, Screen, Subscriber, Withdrawal
from lowtide.events import topics
from lowtide.events.inputs import DAY_MS
from lowtide.kafka.writer import RecordWriter
from lowtide.status.refusals import RefusalIndex
from lowtide.status.summary import read_status
from lowtide.store.erasures import erasure_days
from lowtide.wording import counted
from tests.kafka.waiting import wait_until
from tests.samples import LOW_POST, PLAIN_POST, posts, random_events

pytestmark = pytest.mark.xdist_group("kafka_broker")

HOUR_MS = 3_600_000


@pytest.fixture
def holding(broker):
    """Gives the names of the broker's files that hold some text, its log among them."""

    def search(text):
        while True:
            try:
                files = Path(broker.settings["log.dirs"]).parent.rglob("*")
                # An open index is 10 MB of holes.
                files = [f for f in files if f.is_file() and f.stat().st_blocks]
                return {f.parent.name for f in files if text.encode() in f.read_bytes()}
            except FileNotFoundError:
                continue  # The broker renamed or deleted it meanwhile.

    return search


def run(study, days=0, archived=None, **options):
    archived = study.tracker.ends() if archived is None else archived
    now = study.store.now_ms() + days * DAY_MS
    return purge(study.connections, study.store, study.study, archived, now, **options)


def current_values(study):
    last = {(r.topic, r.key): r.value for r in study.records(*topics.COMPACTED)}
    return {key: value for key, value in last.items() if value}


def subscribe(study, group="clinic"):
    kafka, prefix = study.connections.kafka, study.connections.prefix
    with Subscriber(kafka, prefix=prefix, group=group, follow=False) as subscriber:
        return list(subscriber)


def refuse(study, person):
    writer = RecordWriter(study.connections)
    writer.write(topics.POSTS, person, json.dumps({"participant": person}).encode())
    writer.flush()
    writer.close()


def fill(study, *people):
    for person in people:
        study.send([*random_events(1, [person], [Screen]), *posts(person, [LOW_POST] * 4)])
        refuse(study, person)
    study.tracker.settle()


@pytest.mark.parametrize("when", [{"days": 14}, {"at_once": True}], ids=str)
def test_who_withdrew_is_in_no_file_and_the_study_goes_on(make_study, holding, when):
    study = make_study(partitions=2)
    leaver = f"leaver-{study.connections.prefix[-6:]}"
    study.start("worker")
    fill(study, "stayer")
    assert subscribe(study)  # The purge then takes alerts that this group has not read.
    fill(study, leaver)
    study.send([Withdrawal(leaver, 0)])
    study.tracker.settle()
    index = RefusalIndex(study.connections).update(study.cluster, study.store)
    values, everything = current_values(study), study.records(*topics.ALL)
    assert index.counts.total == 1 and len({topic for topic, _ in values}) == 2
    assert len({name.rpartition("-")[0] for name in holding(leaver)}) >= 7

    assert run(study, **when) == len(everything)
    wait_until(lambda: not holding(leaver), 20)
    assert current_values(study) == values
    assert len(study.records(*topics.ALL)) == len(values)
    # Today may see another erasure, unless the clock says that it is over.
    assert any(map(erasure_days, study.store)) == ("at_once" in when)
    assert index.update(study.cluster, study.store).counts.total == 0
    assert unread(study.connections, study.store) == []

    assert "  stayer  " in study.run("alerts").stdout

    fill(study, "newcomer")
    assert {alert.participant for alert in subscribe(study)} == {"newcomer"}
    status = read_status(study.cluster, study.store, index=index)
    assert (status.problems, status.dead_letters) == ([], 1)


def test_a_day_goes_on_its_purge_day_and_a_file_goes_with_its_last_record(
    study, configure, holding
):
    def text(hours):
        return f"{study.connections.prefix} at {hours} h"

    day = study.store.now_ms() // DAY_MS - 14
    configure(topics.REVIEWS, {"message.timestamp.type": "CreateTime"})
    with closing(KafkaProducer(bootstrap_servers=study.connections.kafka)) as producer:
        # Files span 6 hours, so these make three: 23 and 28, 30 and 35, and 37.
        for hours in (23, 28, 30, 35, 37):
            name, time = (
                study.connections.topics.full(topics.REVIEWS),
                day * DAY_MS + hours * HOUR_MS,
            )
            producer.send(name, text(hours).encode(), timestamp_ms=time).get(30)

    def purge_at(time):
        return purge(study.connections, study.store, study.study, {}, time)

    midnight = study.study.purge_day(day * DAY_MS) * DAY_MS
    assert [purge_at(midnight - 1), purge_at(midnight), purge_at(midnight)] == [0, 2, 0]
    wait_until(lambda: not holding(text(23)))
    assert holding(text(30)) and len(study.records(topics.REVIEWS)) == 3


@pytest.mark.slow
def test_input_stays_until_it_is_archived_and_applied(study, holding, monkeypatch):
    def held():
        return [record.offset for record in study.records(topics.POSTS)]

    person = f"person-{study.connections.prefix[-6:]}"
    study.send(posts(person, [PLAIN_POST] * 5))
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No worker.*keeps 5 rec"):
        patch.setattr(purging, "_PATIENCE_S", 0)
        run(study, 14)
    study.start("worker")
    study.tracker.settle()
    for archived, left in (({}, [0, 1, 2, 3, 4]), ({(topics.POSTS, 0): 3}, [3, 4])):
        with pytest.raises(OSError, match=r"posts that the archive or the workers have not"):
            run(study, 14, archived)
        assert held() == left
    # An archive need not have passed the markers that these purges have left.
    assert run(study, 14, {(topics.POSTS, 0): 5}) == 2
    assert run(study, 14) == 0
    # With no erasure, the scores are left alone.
    wait_until(lambda: holding(person) == {f"{study.connections.prefix}.scores-0"})
    assert read_status(study.cluster, study.store).problems == []


@pytest.mark.slow
def test_a_purge_at_once_erases_the_files_of_a_study_that_is_being_sent_to(study, holding):
    def keep_sending():
        with Producer(study.connections.kafka, prefix=study.connections.prefix) as producer:
            while not stop.wait(0.02):
                producer.send(*posts("stayer", [PLAIN_POST], first=len(sent)))
                sent.append(None)

    leaver, stop, sent = f"leaver-{study.connections.prefix[-6:]}", threading.Event(), []
    study.start("worker")
    fill(study, leaver)
    study.send([Withdrawal(leaver, 0)])
    study.tracker.settle()
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(keep_sending)
        try:
            wait_until(lambda: sent)
            run(study, archived=study.tracker.ends, at_once=True)
            wait_until(lambda: not holding(leaver), 20)
        finally:
            stop.set()
        sending.result()
    study.tracker.settle()
    assert study.text_scores()["stayer", "depression"].posts == len(sent)


def test_older_topics_and_those_of_a_killed_purge_gain_their_settings(study, configure):
    configure(topics.POSTS, {"retention.ms": str(365 * DAY_MS), "segment.ms": "1000"})
    configure(topics.SCORES, {"cleanup.policy": "compact", "retention.ms": str(7 * DAY_MS)})
    assert run(study) == 0
    wait_until(lambda: not study.cluster.wrong_configs())
    found = study.cluster.configs([topics.POSTS, topics.SCORES])
    assert {(each["retention.ms"], each["segment.ms"]) for each in found.values()} == {
        ("-1", str(6 * HOUR_MS))
    }
    assert found[topics.SCORES]["cleanup.policy"] == "compact,delete"


def test_unread_alerts_and_unresolved_dead_letters_are_named(study):
    study.start("worker")
    fill(study, "ann")
    read = subscribe(study)
    fill(study, "bob")
    new, prefix = len(subscribe(study, None)) - len(read), study.connections.prefix
    assert unread(study.connections, study.store) == [
        f"The group clinic has not read {counted(new, 'alert')} in {prefix}.alerts.text.",
        "The study has 2 unresolved dead letters.",
    ]


def test_kafka_tells_the_size_of_its_disk(study, broker):
    ((_, total),) = study.cluster.disks().values()
    assert total == shutil.disk_usage(broker.settings["log.dirs"]).total
