"""One study on a broker and a Redis of its own, which a fault may do anything to."""

import json
import signal
import threading
import time
from contextlib import ExitStack, closing
from functools import cache
from random import Random

import pandas as pd

from lowtide.client import Label, Steps, StepsSample
from lowtide.client.producer import RecordWriter
from lowtide.client.progress import progress_by_place
from lowtide.client.results import Results
from lowtide.client.subscriber import RecordReader
from lowtide.config import Connections, Study
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.features.catalog import Catalog
from lowtide.local.broker import LocalBroker
from lowtide.local.redis_server import LocalRedis
from lowtide.store.keys import Shelf
from tests.faults.processes import Process, classify, work
from tests.samples import DAY, LOW_POST, PLAIN_POST, at, posts, random_events, scrambled

PARTITIONS = 2
SLICES = 20
AS_OF = "2026-03-29"
PATIENCE_S = 120
STUDY = f"[topics]\npartitions = {PARTITIONS}\n[behavior]\npermutations = 0\n"

# Until it has become Redis, a forked child holds every run's sockets. A broker that goes down just
# then cannot bind its port again, and librdkafka aborts the process.
FORKING = threading.Lock()


@cache
def simulated_input():
    """(topic, key, value) of shuffled and repeated samples, labels, posts in order and rubbish."""
    rng, start = Random(0), at("2026-03-02T15:00")
    events = scrambled(random_events(1, ["p0", "p1", "p2"], count=40), 0)
    for group in ("low", "well"):
        steps = [StepsSample(start + day * DAY, rng.randrange(1000, 9000)) for day in range(15, 28)]
        steps += [StepsSample(start + day * DAY, rng.randrange(1000, 9000)) for day in (13, 14)]
        for person in (f"{group}{number}" for number in range(3)):
            events += [Steps(person, steps), Label(person, "depression", 0, group == "low")]
    rng.shuffle(events)
    streams = [events]
    streams += [posts(f"p{n}", [PLAIN_POST] * (3 * n) + [LOW_POST] * 12) for n in range(4)]
    streams = [
        [(topics.TOPIC_OF[type(event)], event.participant, encode(event)) for event in stream]
        for stream in streams
    ]
    streams.append([(topics.PHONE, "p0", b'{"cut off": %d' % number) for number in range(6)])
    spread = [(n / len(stream), each) for stream in streams for n, each in enumerate(stream)]
    return [record for _, record in sorted(spread, key=lambda pair: pair[0])]


class Rig:
    def __init__(self, folder, seed):
        self.folder, self.rng = folder, Random(seed)
        self.input, self.sent = simulated_input(), 0
        self.workers = []

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "study.toml").write_text(STUDY)
        with ExitStack() as self._stack:
            enter = self._stack.enter_context
            self.broker = enter(LocalBroker())
            with FORKING:
                self.redis = enter(LocalRedis(self.folder / "redis", durable=True))
            self.connections = Connections(
                kafka=self.broker.address,
                redis=self.redis.url,
                prefix="faults",
                study=self.folder / "study.toml",
            )
            for topic in topics.ALL:
                self.broker.create_topic(self.connections.topics.full(topic), PARTITIONS)
            self.store = self.connections.open_store()
            self._stack.callback(self.store.redis.close)
            self.store.register(PARTITIONS)
            self._writer = enter(closing(RecordWriter(self.connections)))
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def start_worker(self):
        self.workers.append(self._start(work))
        return self.workers[-1]

    def end_worker(self, worker, number=None):
        """Wait for a worker to end, of this signal if one is given, and return its exit code."""
        self.workers.remove(worker)
        if number:
            worker.signal(number)
        return self._exit_code(worker)

    def run_job(self):
        return self._exit_code(self._start(classify, AS_OF))

    def feed(self):
        """Send the next slice of the input."""
        assert self.sent < len(self.input), "the input ran out before the fault landed"
        for record in self.input[self.sent : self.sent + len(self.input) // SLICES + 1]:
            self._writer.write(*record)
            self.sent += 1
        self._writer.flush()

    def applied(self):
        return sum(progress.offset for progress in progress_by_place(self.store).values())

    def owners(self):
        return [self.store.redis.hget(partition.keys.head, "owner") for partition in self.store]

    def reach_mid_stream(self):
        """Return at a moment when Kafka holds input of which some is applied and some is not."""
        self.feed()
        self.catch_up()
        pause = self.rng.uniform(0, 0.4)
        while True:
            self.feed()
            time.sleep(pause)
            if 0 < self.applied() < self.sent:
                return
            pause /= 4

    def set_trap(self, step, number):
        draft = self.folder / "draft"
        draft.write_text(str(int(number)))
        draft.rename(self.folder / f"{step}.trap")

    def catch_worker(self, step, number):
        """Have a worker signal itself at a step, in mid-stream, and return it."""
        self.reach_mid_stream()
        self.set_trap(step, number)
        self.feed()
        self.wait(f"a worker to reach {step}", lambda: not (self.folder / f"{step}.trap").exists())
        assert 0 < self.applied() < len(self.input)
        return next(w for w in self.workers if (self.folder / f"{w.pid}.caught").exists())

    def catch_up(self):
        self.wait("the input to be applied", lambda: self.applied() == self.sent)
        self.wait("an empty outbox", lambda: not any(p.outbox_depth() for p in self.store))

    def finish_input(self):
        while self.sent < len(self.input):
            self.feed()
        self.catch_up()

    def wait(self, what, is_done):
        """Nothing restarts a worker here, so one that ends of its own accord fails the run."""
        deadline = time.monotonic() + PATIENCE_S
        while not is_done():
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            for worker in self.workers:
                assert worker.exit_code in (None, -signal.SIGKILL), f"worker {worker.pid} ended"
            time.sleep(0.1)

    def outcome(self):
        """Everything that must not depend on faults, as mappings that can be compared."""
        results = Results(self.store)
        features = pd.concat(results.features(Catalog(Study().features)))
        published = self._published()
        return {
            "features": dict(enumerate(features.to_csv(index=False).splitlines())),
            "text vectors": {
                (person, post): vectors
                for partition in self.store
                for person in partition.roster()
                for post, vectors in partition.fetch_all(Shelf.POSTS, person).items()
            },
            "text statistics": {(s.participant, s.task): s for s in results.text_scores()},
            "behaviour scores": {(s.participant, s.task): s for s in results.behavior_scores()},
            "counts": {
                place: (each.applied, each.refused, each.dropped, each.dead_letters)
                for place, each in progress_by_place(self.store).items()
            },
            "stored alerts": {json.loads(alert)["id"]: True for alert in results.alerts()},
            **{f"{topic} topic": _last_values(published[topic]) for topic in topics.COMPACTED},
            **{
                f"{topic} topic": {
                    json.loads(record.value)["id"]: True for record in published[topic]
                }
                for topic in (*topics.ALERTS, topics.DEAD_LETTERS)
            },
        }

    def _published(self):
        published = {topic: [] for topic in topics.ALL if topic not in topics.INPUTS}
        with closing(RecordReader(self.connections, published)) as reader:
            for record in reader.read(follow=False):
                published[self.connections.topics.short(record.topic)].append(record)
        return published

    def _start(self, command, *arguments):
        process = Process(command, self.connections.as_environment(), self.folder, *arguments)
        self._stack.callback(process.signal, signal.SIGKILL)
        return process

    def _exit_code(self, process):
        self.wait(f"process {process.pid} to end", lambda: process.exit_code is not None)
        return process.exit_code


def _last_values(records):
    """What compaction leaves, less `revision`: a log position, which moves with the batching."""
    last = {record.key: record.value for record in records}
    return {key: json.loads(value) | {"revision": None} for key, value in last.items() if value}
