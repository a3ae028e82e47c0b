"""Input from a transactional producer, which leaves markers and aborted records in the log."""

import json

import pytest
from confluent_kafka import Producer

from lowtide.admin.backups.restoring import Log
from lowtide.client import Withdrawal
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.export.files import sent_messages
from lowtide.status.problems import positions
from tests.kafka.waiting import wait_until
from tests.samples import PLAIN_POST, posts

pytestmark = pytest.mark.xdist_group("kafka_broker")

HISTORY = posts("ann", [PLAIN_POST] * 6)
COMMITTED = [*HISTORY[:2], HISTORY[4]]


@pytest.fixture(autouse=True)
def transactions(study):
    connections = study.connections
    producer = Producer(
        {"bootstrap.servers": connections.kafka, "transactional.id": connections.prefix}
    )
    producer.init_transactions(60)
    for events, end in (
        (HISTORY[:2], producer.commit_transaction),
        ([*HISTORY[2:4], Withdrawal("ann", 0)], producer.abort_transaction),
        ([HISTORY[4], Withdrawal("leaver", 0)], producer.commit_transaction),
        (HISTORY[5:], producer.abort_transaction),
    ):
        producer.begin_transaction()
        for event in events:
            topic = connections.topics.full(topics.TOPIC_OF[type(event)])
            producer.produce(topic, encode(event), event.participant)
        assert producer.flush(60) == 0  # Or an abort would drop them before they reach the log.
        end(60)
    wait_until(lambda: study.tracker.ends()[topics.POSTS, 0] == len(HISTORY) + 4)


def test_a_persons_copy_and_a_restore_read_no_aborted_record(study):
    messages = sent_messages(study.connections, study.store, study.study, "ann")
    assert [json.loads(line)["id"] for line in messages] == [post.id for post in COMMITTED]
    assert [event.participant for event, _ in Log.read(study.connections).events] == ["leaver"]


def test_workers_apply_what_was_committed_and_leave_nothing_waiting(study):
    study.start("worker")
    wait_until(lambda: not any(p.waiting for p in positions(study.cluster, study.store).values()))
    assert study.text_scores()["ann", "depression"].posts == len(COMMITTED)
    status = study.run("status", "--json")
    counts = json.loads(status.stdout)["topics"][topics.POSTS]
    assert [counts[name] for name in ("applied", "waiting", "lost")] == [3, 0, 0]
    assert status.returncode == 0
