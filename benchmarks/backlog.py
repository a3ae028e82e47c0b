"""Samples that wait in Kafka, through to published features: beside two peers, and two workers."""

import time

import msgspec
import numpy as np

from benchmarks.cohort import BULK
from benchmarks.rows import Row
from lowtide.client import Event

SINGLES_EACH, WARM_UP_EACH = 300, 10


def backlog(cohort, options):
    """Each repeat fills a day in bulk, adds one backlog to it, and leaves one for two workers."""
    rig, runs, left = cohort.rig, [], []
    count, warm_up = (each * len(cohort.people) for each in (SINGLES_EACH, WARM_UP_EACH))
    for _ in range(options.repeats):
        day = cohort.next_day(2 * count + warm_up)
        samples = BULK * len(day.bulk)
        bulk_cpu, _ = rig.drain(day.bulk)
        decoding_cpu = _decoding_cpu(day.bulk)
        rig.drain(day.rest)
        starts = rig.stack.tracker.ends()
        cpu, wall = rig.drain(day.singles[:count])
        with rig.quix(starts, count) as peer_seconds:
            rates = count / cpu, count / peer_seconds(), count / wall
        runs.append((samples / bulk_cpu, samples / decoding_cpu, *rates))
        left.append(day.singles[count:])
    with rig.second_worker():
        rig.drain(message for singles in left for message in singles[:warm_up])
        shared = [rig.drain(singles[warm_up:]) for singles in left]
    cohort.check_features()
    bulk, decoding, ours, quix, one = map(list, zip(*runs, strict=True))
    two = [count / wall for _, wall in shared]
    return [
        Row(
            "Backlog of one-sample messages, beside Quix Streams only counting them",
            "x",
            np.divide(ours, quix).tolist(),
            must=2,
            aim=5,
            details={"messages": count, "per_cpu_second": ours, "peer_per_cpu_second": quix},
        ),
        Row(
            "100-sample messages, beside msgspec only decoding them",
            "%",
            (100 * np.divide(bulk, decoding)).tolist(),
            must=15,
            aim=33,
            details={"samples": samples, "per_cpu_second": bulk, "peer_per_cpu_second": decoding},
        ),
        Row(
            "Two workers beside one: messages a second from a backlog",
            "x",
            np.divide(two, one).tolist(),
            details={
                "messages": count,
                "one_per_second": one,
                "two_per_second": two,
                "one_per_cpu_second": ours,
                "two_per_cpu_second": [count / cpu for cpu, _ in shared],
            },
        ),
    ]


def _decoding_cpu(messages):
    decode, started = msgspec.json.Decoder(Event).decode, time.process_time()
    for _, _, value in messages:
        decode(value)
    return time.process_time() - started
