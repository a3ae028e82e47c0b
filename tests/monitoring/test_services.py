"""Real processes: their metrics and health, what they say of losses, and how they stop."""

import json
import re
from contextlib import ExitStack

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from lowtide.events import topics
from lowtide.status.summary import read_status
from tests.monitoring.services import Service, eventually
from tests.samples import LOW_POST, posts


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda study, command: stack.enter_context(Service(study, command))


def send_raw(study, topic, values):
    producer = KafkaProducer(bootstrap_servers=study.connections.kafka)
    for value in values:
        producer.send(study.connections.topics.full(topic), value, partition=0).get()
    producer.close()


def test_all_three_report_and_stop_cleanly(live, start):
    study = live(partitions=1)
    study.send(posts("someone", [LOW_POST] * 25))
    send_raw(study, topics.POSTS, [b"{private"])
    worker, job = start(study, "worker"), start(study, "classify")
    study.tracker.settle()
    serve = start(study, "serve")
    alerts = len(study.records(topics.TEXT_ALERTS))
    worker.says("/metrics", f'lowtide_alert_delay_seconds_count{{kind="text"}} {alerts}.0')
    assert alerts and re.search(r'refusals_total{code="\w+"} 1.0', worker.get("/metrics").text)
    serve.says("/metrics", 'lowtide_records_total{outcome="applied",topic="posts"} 25.0')
    for service in (worker, job, serve):
        service.says("/healthz", "true")
        assert service.get("/readyz").status_code == 200
        shown = service.get("/metrics").text
        assert service.stop() == 0
        log = service.log.read_text()
        assert not re.search("someone|private|depressed", shown + log)
        assert all(json.loads(x)["level"] for x in log.splitlines() if "Listening" not in x)


def test_records_deleted_with_no_worker_running_are_loud(live, start, servers):
    study = live(partitions=1)
    first = start(study, "worker")
    study.tracker.settle()
    first.stop()
    send_raw(study, topics.PHONE, [b" " * 900_000] * 7)
    if not servers.broker:  # The local broker has deleted some already, to stay within its size.
        admin = KafkaAdminClient(bootstrap_servers=servers.kafka)
        admin.delete_records({TopicPartition(study.connections.topics.full(topics.PHONE), 0): 3})
        admin.close()
    lost, _ = study.cluster.extents([topics.PHONE])[topics.PHONE, 0]
    problem = f"Kafka deleted {lost} records before they were applied. To go on"

    serve, status = start(study, "serve"), study.run("status")
    assert status.returncode == 1 and problem in status.stdout
    serve.says("/healthz", problem)
    serve.says("/metrics", "lowtide_stopped_partitions 1.0")
    assert [serve.get(path).status_code for path in ("/healthz", "/readyz")] == [503, 200]
    eventually(lambda: problem in serve.log.read_text())

    assert "phone[0]" in study.run("accept-loss").stdout
    assert read_status(study.cluster, study.store).topics[topics.PHONE].stopped == 0
    start(study, "worker").says("/healthz", "true")
    assert read_status(study.cluster, study.store).topics[topics.PHONE].lost == lost


def test_a_running_worker_notices_another_partition_count(live, start):
    study = live(partitions=2)
    worker = start(study, "worker")
    worker.says("/healthz", "true")
    # The local broker cannot add partitions, so it is the state's count that changes.
    redis, key = study.store.redis, study.store.keys.study
    registration = json.loads(redis.hget(key, "registration")) | {"partitions": 1}
    redis.hset(key, "registration", json.dumps(registration))
    status = study.run("status")
    assert status.returncode == 1 and "docs/recovery.md" in status.stdout
    worker.says("/healthz", "The partition count has changed")
    worker.says("/metrics", "lowtide_owned_partitions 0.0")
    assert "docs/recovery.md" in worker.log.read_text()
