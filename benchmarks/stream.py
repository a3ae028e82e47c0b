"""Sends an unbroken, evenly paced stream, and times what comes of it from the planned moments."""

import gc
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from threading import Event

import numpy as np
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.cohort import PROBES
from benchmarks.rig import cpu_of
from benchmarks.sender import Sender
from lowtide.events import topics

_BEHIND_S = 0.1
_WHOLE_DAY = {
    sensor: re.compile(rb'"%s":\[[^\]]*,([\d.]+)\]' % feature.encode())
    for sensor, feature in PROBES.items()
}


@dataclass
class Outcome:
    started: float
    cpu_seconds: float
    """Of the worker, the archiver and Redis, until all output is published."""
    peak_bytes: int
    """The resident memory of the worker's two processes, read twice a second."""
    delays: np.ndarray
    """Seconds from each probe's planned time to its feature. Infinite if that never came."""
    alerts: list
    """When each came, with its value."""
    details: dict


def stream(rig, rate, singles, probes, posts=()):
    """Send `singles` at `rate` a second, with `posts` spread evenly over the same time."""
    rig.come_to_rest()
    seconds, before = len(singles) / rate, sum(rig.stack.tracker.ends().values())
    senders = [Sender(rig, singles, rate)]
    if posts:
        senders.append(Sender(rig, posts, len(posts) / seconds))
    with (
        ThreadPoolExecutor(len(senders)) as pool,
        _listening(rig, [topics.FEATURES], _totals) as features,
        _listening(rig, topics.ALERTS, lambda record: record.value()) as alerts,
        _watching_memory(rig.workers[0]) as resident,
        _no_collections(),
    ):
        cpu, worker, broker = rig.cpu_seconds(), cpu_of(rig.workers[0]), cpu_of(rig.broker)
        own, started = time.process_time(), time.monotonic()
        sent, answered = np.hstack([*pool.map(lambda sender: sender.send(started), senders)])
        rig.stack.tracker.settle()
        cpu, worker = rig.cpu_seconds() - cpu, cpu_of(rig.workers[0]) - worker
        details = {
            "seconds": seconds,
            "messages_per_second": rate,
            "delay_s": rig.delay_s,
            "seconds_to_finish_after_the_stream": time.monotonic() - started - seconds,
            "sent_late_ms": _late_ms(sent),
            "acknowledged_late_ms": _late_ms(answered),
            "sender_fell_behind": percentile(answered, 99) > _BEHIND_S,
            "cores": {
                "worker": worker / seconds,
                "redis_and_archiver": (cpu - worker) / seconds,
                "broker": (cpu_of(rig.broker) - broker) / seconds,
                "sender_and_listeners": (time.process_time() - own) / seconds,
            },
        }
    taken = sum(rig.stack.tracker.ends().values()) - before
    assert taken == len(singles) + len(posts), "Kafka does not hold exactly what was sent."
    delays = _delays(features, probes, started, rate)
    return Outcome(started, cpu, max(resident), delays, alerts, details)


def peer_stream(rig, rate, singles):
    """Return the CPU seconds in which Quix Streams counts a stream, on topics of its own."""
    names, count = {t: f"peer.{t}" for t in topics.DEVICES}, rig.stack.store.partitions
    admin = AdminClient(rig.kafka)
    for created in admin.create_topics([NewTopic(name, count) for name in names.values()]).values():
        created.result()
    rig.producer.produce(names[topics.PHONE], singles[0][2], singles[0][1], partition=0)
    rig.producer.flush()
    starts = {(topic, number): 0 for topic in names for number in range(count)}
    with rig.quix(starts | {(topics.PHONE, 0): 1}, len(singles), names) as seconds:
        with _no_collections():
            Sender(rig, singles, rate, names).send(time.monotonic())
        return seconds()


def percentile(delays, percent):
    """It is one of the delays, since nothing can be interpolated towards a lost probe."""
    return float(np.percentile(delays, percent, method="higher")) if len(delays) else np.inf


def spread(delays):
    return {
        "timed": len(delays),
        "lost": int(np.isinf(delays).sum()),
        "median": percentile(delays, 50),
        "most": percentile(delays, 100),
    }


def _late_ms(seconds):
    return {"p99": 1000 * percentile(seconds, 99), "most": 1000 * percentile(seconds, 100)}


def _totals(record):
    value = record.value()
    found = {sensor: pattern.search(value) for sensor, pattern in _WHOLE_DAY.items()}
    return record.key(), {sensor: float(each[1]) for sensor, each in found.items() if each}


def _delays(features, probes, started, rate):
    received = defaultdict(list)
    for now, (key, totals) in features:
        for sensor, total in totals.items():
            received[key, sensor].append((now, total))
    delays = [np.empty(0)]
    for series, (places, totals) in probes.items():
        times, seen = np.array([*received[series], (np.inf, np.inf)]).T
        first = np.searchsorted(np.maximum.accumulate(seen), totals)
        delays.append(times[first] - started - places / rate)
    delays = np.concatenate(delays)
    assert (delays > 0).all(), "A feature came before the sample that it was to show."
    return delays


@contextmanager
def _listening(rig, names, read):
    """Collect (time, `read(record)`) of what the topics get, up to their ends on leaving."""

    def ends():
        extents = rig.stack.cluster.extents(names)
        return {(rig.names[topic], number): end for (topic, number), (_, end) in extents.items()}

    def listen():
        while not done.is_set():
            if (record := consumer.poll(0.2)) is not None and not record.error():
                received.append((time.monotonic(), read(record)))

    received, done, starts = [], Event(), ends()
    settings = rig.kafka | {"group.id": "benchmark", "enable.auto.commit": False}
    with closing(Consumer(settings)) as consumer, ThreadPoolExecutor(1) as pool:
        consumer.assign([TopicPartition(*place, offset) for place, offset in starts.items()])
        listening = pool.submit(listen)
        try:
            time.sleep(0.5)  # It connects before the stream starts.
            yield received
            count, deadline = sum(ends().values()) - sum(starts.values()), time.monotonic() + 10
            while len(received) < count and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            done.set()
        listening.result()


@contextmanager
def _watching_memory(process):
    def watch():
        while not (resident and done.wait(0.5)):
            resident.append(sum(each.memory_info().rss for each in processes))

    resident, done, processes = [], Event(), [process, *process.children()]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            yield resident
        finally:
            done.set()


@contextmanager
def _no_collections():
    """A collection among millions of messages would hold up the sender."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
