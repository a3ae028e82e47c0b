"""The purge, judged by the bytes in the broker's own files."""

import json
from pathlib import Path

import pytest

from lowtide.admin.purge import purge, unread
from lowtide.client import Screen, Subscriber, Withdrawal
from lowtide.events import topics
from lowtide.events.inputs import DAY_MS
from lowtide.kafka.writer import RecordWriter
from lowtide.status.refusals import RefusalIndex
from lowtide.status.summary import read_status
from lowtide.store.erasures import erasure_days
from tests.kafka.waiting import wait_until
from tests.samples import LOW_POST, posts, random_events

pytestmark = pytest.mark.xdist_group("kafka_broker")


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
    fill(study, "stayer", leaver)
    study.send([Withdrawal(leaver, 0)])
    study.tracker.settle()
    assert subscribe(study)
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

    fill(study, "newcomer")
    assert {alert.participant for alert in subscribe(study)} == {"newcomer"}
    status = read_status(study.cluster, study.store, index=index)
    assert (status.problems, status.dead_letters) == ([], 1)
