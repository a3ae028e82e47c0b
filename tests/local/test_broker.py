import asyncio
import shutil
import socket
import subprocess

import aiokafka
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from lowtide.local.broker import LocalBroker

READING = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 20, "consumer_timeout_ms": 20_000}


@pytest.fixture
def broker():
    with LocalBroker() as broker:
        broker.create_topic("events", 3)
        yield broker


def send(broker, values, **options):
    """Send each value to partition 0 as a batch of its own."""
    with KafkaProducer(bootstrap_servers=broker.address, **options) as producer:
        for value in values:
            producer.send("events", value, partition=0).get(20)


def connect(broker):
    host, port = broker.address.split(":")
    return socket.create_connection((host, int(port)), timeout=20)


@pytest.mark.parametrize("options", [{}, {"api_version": (2, 3)}], ids=["plain", "pinned"])
def test_a_kafka_python_group_reads_and_commits(broker, options):
    send(broker, [b"a", b"b"], **options)
    with KafkaConsumer(
        "events", bootstrap_servers=broker.address, group_id="readers", **READING, **options
    ) as consumer:
        assert [next(consumer).value, next(consumer).value] == [b"a", b"b"]
        consumer.commit()
        assert consumer.committed(TopicPartition("events", 0)) == 2


def test_an_assigned_consumer_seeks(broker):
    send(broker, [b"a", b"b", b"c"])
    partitions = [TopicPartition("events", number) for number in range(3)]
    with KafkaConsumer(bootstrap_servers=broker.address, **READING) as consumer:
        consumer.assign(partitions)
        assert consumer.end_offsets(partitions) == dict(zip(partitions, [3, 0, 0], strict=True))
        consumer.seek(partitions[0], 2)
        assert next(consumer).value == b"c"


def test_aiokafka_sees_the_key_headers_and_timestamp_that_were_sent(broker):
    async def round_trip():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=broker.address) as producer:
            await producer.send_and_wait(
                "events", b"a", key=b"p1", headers=[("h", b"1")], timestamp_ms=1000
            )
        async with aiokafka.AIOKafkaConsumer(
            "events", bootstrap_servers=broker.address, group_id="g", auto_offset_reset="earliest"
        ) as consumer:
            return await asyncio.wait_for(consumer.getone(), 20)

    record = asyncio.run(round_trip())
    assert (record.key, record.value, record.timestamp) == (b"p1", b"a", 1000)
    assert list(record.headers) == [("h", b"1")]


@pytest.mark.skipif(not shutil.which("kcat"), reason="kcat is not installed")
def test_kcat_writes_and_reads(broker):
    kcat = ["kcat", "-b", broker.address, "-t", "events"]
    subprocess.run([*kcat, "-P"], input=b"hello\n", check=True, timeout=20)
    assert subprocess.check_output([*kcat, "-C", "-c1"], timeout=20) == b"hello\n"


def test_creating_a_topic_again_changes_nothing(broker):
    send(broker, [b"a"])
    broker.create_topic("events", 5)
    with KafkaConsumer("events", bootstrap_servers=broker.address, **READING) as consumer:
        assert next(consumer).value == b"a"
        assert consumer.partitions_for_topic("events") == {0, 1, 2}


def test_a_partition_keeps_the_batches_that_fit_in_five_mebibytes(broker):
    async def fill():  # With aiokafka, whose checksums are compiled.
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=broker.address) as producer:
            for _ in range(60):
                await producer.send_and_wait("events", bytes(100_000), partition=0)

    asyncio.run(fill())
    partition = TopicPartition("events", 0)
    with KafkaConsumer(bootstrap_servers=broker.address) as consumer:
        assert consumer.beginning_offsets([partition]) == {partition: 60 - 5 * 2**20 // 100_000}


def test_it_hangs_up_on_another_protocol_and_carries_on(broker):
    with connect(broker) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert connection.recv(1) == b""
    send(broker, [b"a"])


def test_it_is_silent_listens_on_loopback_and_stops(capfd):
    with LocalBroker() as broker, KafkaConsumer(bootstrap_servers=broker.address) as consumer:
        assert broker.address.startswith("127.0.0.1:")
        assert consumer.topics() == set()
    with pytest.raises(ConnectionRefusedError):
        connect(broker)
    with pytest.raises(OSError, match="not running"):
        broker.create_topic("late", 1)
    assert capfd.readouterr() == ("", "")


def test_a_topic_needs_a_partition(broker):
    with pytest.raises(ValueError, match="at least one partition"):
        broker.create_topic("empty", 0)
