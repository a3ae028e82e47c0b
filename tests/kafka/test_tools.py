"""Kafka's own command-line tools, on a study's topics."""

import json
import subprocess

import pytest

from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.results.reader import ResultReader
from tests.kafka.waiting import wait_until
from tests.samples import LOW_POST, PLAIN_POST, posts

pytestmark = pytest.mark.xdist_group("kafka_broker")


@pytest.fixture
def study(make_study):
    return make_study(partitions=3)


@pytest.fixture
def tool(apache_kafka, broker):
    def run(name, *arguments, lines=()):
        command = apache_kafka.command(
            f"org.apache.kafka.tools.{name}", "--bootstrap-server", broker.address, *arguments
        )
        done = subprocess.run(command, input=b"\n".join(lines), capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().splitlines()

    return run


@pytest.mark.slow
def test_the_console_producer_feeds_a_study_and_the_console_consumer_reads_its_alerts(study, tool):
    produce = ("ConsoleProducer", "--topic", study.connections.topics.full(topics.POSTS))
    keyed, unkeyed = ["ann", "bob", "zoë"], ["cyd", "dee", "eve", "fay"]
    study.start("worker")
    lines = [f"{p}\t".encode() + encode(post) for p in keyed for post in posts(p, [LOW_POST] * 4)]
    tool(*produce, "--reader-property", "parse.key=true", lines=lines)
    study.tracker.settle()
    assert not any(each.progress()[topics.POSTS].forwarded for each in study.store)
    tool(*produce, lines=[encode(post) for p in unkeyed for post in posts(p, [LOW_POST] * 4)])
    study.tracker.settle()
    assert any(each.progress()[topics.POSTS].forwarded for each in study.store)
    scores = study.text_scores()
    assert {scores[person, "depression"].posts for person in keyed + unkeyed} == {4}

    ids = {json.loads(alert)["id"] for alert in ResultReader(study.store).alerts()}
    printed = tool(
        *("consumer.ConsoleConsumer", "--from-beginning", "--max-messages", str(len(ids))),
        *("--topic", study.connections.topics.full(topics.TEXT_ALERTS)),
    )
    alerts = [json.loads(line) for line in printed if line.startswith("{")]
    assert {alert["id"] for alert in alerts} == ids
    assert {alert["participant"] for alert in alerts} == {*keyed, *unkeyed}


@pytest.mark.slow
def test_the_consumer_groups_tool_shows_the_workers_lag(study, tool):
    def lag():
        group = f"{study.connections.prefix}.workers"
        printed = tool("consumer.group.ConsumerGroupCommand", "--describe", "--group", group)
        place = [group, study.connections.topics.full(topics.POSTS), str(home)]
        return [line.split()[3:6] for line in printed if line.split()[:3] == place]

    history, home = posts("ann", [PLAIN_POST] * 7), topics.partition_of("ann", 3)
    worker = study.start("worker")
    study.send(history[:3])
    study.tracker.settle()
    wait_until(lambda: lag() == [["3", "3", "0"]])
    worker.stop()
    study.send(history[3:])
    assert lag() == [["3", "7", "4"]]
