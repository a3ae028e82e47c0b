"""A worker in this process, so that the test can hold up its commits and see its backlogs."""

import asyncio
import logging
import signal
import threading

from kafka import KafkaProducer

from lowtide.agents.runtime import ownership as owned
from lowtide.agents.runtime.consumer import BatchingConsumer
from lowtide.agents.runtime.ownership import FetchBuffer, with_room
from lowtide.agents.runtime.sample_process import SampleProcess
from lowtide.agents.runtime.worker import Worker
from lowtide.agents.topology import build_pipeline
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.local.quirks import group_tuning
from lowtide.store import Lease
from tests.samples import LOW_POST, posts
from tests.studies import ConsumerRecord


def test_many_partitions_stay_within_the_total():
    fetch, buffers = (
        [ConsumerRecord("t", 0, 0, 0, None, bytes(1000))] * 1000,
        [FetchBuffer() for _ in range(48)],
    )
    while wanted := with_room(dict(enumerate(buffers))):
        for number in wanted:
            buffers[number].add(fetch)
    held = sum(len(buffer.records) for buffer in buffers)
    assert held <= owned.MOST_MEMORY // 1000 + 48 * 1000
    for buffer in buffers:
        buffer.take()  # They are held until they are applied.
    assert with_room({**dict(enumerate(buffers)), "quiet": FetchBuffer()}) == {"quiet"}


def test_a_flood_on_slow_redis_is_bounded_and_lets_others_by(live, monkeypatch, caplog):
    study, flood = live(partitions=2), 4000
    heavy, quiet = (
        next(f"p{n}" for n in range(99) if topics.partition_of(f"p{n}", 2) == number)
        for number in (0, 1)
    )
    producer = KafkaProducer(bootstrap_servers=study.connections.kafka, batch_size=16_000)
    for post in posts(heavy, ["bus " * 25] * flood):  # Under 100 posts in a producer's batch.
        producer.send(study.connections.topics.full(topics.POSTS), encode(post), key=heavy.encode())
    producer.close()

    redis_answers, commits, polls = threading.Event(), [], []
    finish, fetch, options = Lease.finish, BatchingConsumer._fetch, Worker.consumer_options

    def slow_finish(lease, commit, progress):
        if list(progress) == [topics.POSTS]:
            redis_answers.wait(60)
            commits.append(lease.partition.number)
        finish(lease, commit, progress)

    async def counted_fetch(consumer):
        polls.append(consumer)
        consumer.app.end_poll()
        await fetch(consumer)

    monkeypatch.setattr(owned, "MOST_RECORDS", 200)
    monkeypatch.setattr(Lease, "finish", slow_finish)
    monkeypatch.setattr(BatchingConsumer, "_fetch", counted_fetch)
    monkeypatch.setattr(
        Worker, "consumer_options", lambda w: options(w) | {"max_poll_records": 100}
    )
    caplog.set_level(logging.INFO, "aiokafka.consumer.group_coordinator")

    async def until(condition):
        async with asyncio.timeout(40):
            while not condition():
                await asyncio.sleep(0.01)

    async def scenario(samples):
        tuning = group_tuning(study.cluster)
        worker = Worker(study.connections, study.study, build_pipeline, tuning, samples)
        running = asyncio.create_task(worker.run())
        try:
            await until(lambda: len(worker.owned_partitions) == 2)
            flooded, other = (worker.owned_partitions[n].buffers[topics.POSTS] for n in (0, 1))
            await until(lambda: flooded.is_full and flooded.handed_over)
            await asyncio.to_thread(study.send, posts(quiet, [LOW_POST] * 25))
            seen = len(polls)
            await until(lambda: other.handed_over and len(polls) > seen + 50)
            assert len(flooded.records) < 200 + 100
        finally:
            redis_answers.set()
        await asyncio.to_thread(study.tracker.settle)
        signal.raise_signal(signal.SIGTERM)
        await running

    with SampleProcess(study.connections, study.study, build_pipeline) as samples:
        asyncio.run(scenario(samples))
    assert commits[:2] == [0, 1] and commits.count(0) >= flood / 300
    assert commits[-1] == 0
    assert quiet.encode() in {record.key for record in study.records(topics.TEXT_ALERTS)}
    assert study.text_scores()[heavy, "depression"].posts == flood
    assert "LeaveGroup request succeeded" in caplog.text
