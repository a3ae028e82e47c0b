"""One study with a prefix and a Redis of its own, which a fault may do anything to."""

import signal
import time
import uuid
from contextlib import ExitStack
from random import Random

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.status.progress import progress_by_partition
from tests.faults import staff
from tests.faults.brokers import FORKING, PATIENCE_S
from tests.faults.inputs import AS_OF, PARTITIONS, STUDY
from tests.faults.operations import OPERATIONS
from tests.faults.outcome import outcome
from tests.faults.processes import Process, classify, daily_pass, work
from tests.faults.reference import expected_outcomes
from tests.faulty_servers import FaultyRedis as LocalRedis

SLICES = 20
_LEAST_SLICE = 8
_HASH_KEY = "the same for a run and its reference"


class Rig:
    def __init__(self, folder, seed, stages, kafka, wave=None, put_back=None):
        self.folder, self.rng, self.kafka, self.wave = folder, Random(seed), kafka, wave
        self.stages, self._put_back = stages, put_back
        self.workers, self.sent, self.patience_s = [], 0, PATIENCE_S
        self.partitions, self.operation = PARTITIONS, None
        self._unsent, self._failures, self._read = [], [], {}

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "study.toml").write_text(STUDY)
        with ExitStack() as self._stack:
            enter = self._stack.enter_context
            with FORKING:
                self.redis = enter(LocalRedis(self.folder / "redis", durable=True))
            self.connections = Connections(
                kafka=self.kafka.address,
                redis=self.redis.url,
                prefix=f"faults-{uuid.uuid4().hex[:8]}",
                study=self.folder / "study.toml",
                hash_key=_HASH_KEY,
                archive=str(self.folder / "archive"),
            )
            self.names = self.connections.topics
            self.store = self.connections.open_store()
            self._stack.callback(self.store.redis.close)
            self._write_through()
            self.expected = expected_outcomes(
                self.connections, self.stages, purges=self.kafka.can_delete
            )
            enter(self.kafka.topics(self.names))
            self.store.register(PARTITIONS)
            self._producer = self.kafka.producer()
            self._stack.callback(delattr, self, "_producer")
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def restart_redis(self):
        with FORKING:
            self.redis.start()
        self._write_through()

    def _write_through(self):
        # Redis puts writes off while a slow disk syncs, and a kill would then undo an ended stage.
        self.store.redis.config_set("appendfsync", "no")

    def start_worker(self):
        self.workers.append(self._start(work, self._put_back))
        return self.workers[-1]

    def end_worker(self, worker, number=None):
        """Wait for a worker to end, of this signal if one is given, and return its exit code."""
        self.workers.remove(worker)
        if number:
            worker.signal(number)
        return self.exit_code(worker)

    def stop_workers(self):
        for worker in list(self.workers):
            # One that is still starting has no handler yet.
            assert self.end_worker(worker, signal.SIGTERM) in (0, -signal.SIGTERM)

    def add_partitions(self, partitions):
        self.kafka.add_partitions(self.names, partitions)
        self.partitions = partitions
        self._producer = self.kafka.producer()  # The old one would take minutes to learn of them.

    def run_job(self):
        return self.exit_code(self._start(classify, AS_OF))

    def start_pass(self):
        return self._start(daily_pass, self.stage == "purge")

    def begin(self, stage):
        """Make a stage's input the next to be fed, and prepare its operation if it has one."""
        self.stage, self._unsent = stage, list(self.stages[stage])
        self._slice = max(len(self._unsent) // SLICES + 1, _LEAST_SLICE)
        staff.act(self.store, stage)
        if stage in OPERATIONS:
            self.operation = OPERATIONS[stage](self)

    def feed(self, *, wait=True):
        """Send the stage's next slice. Without `wait`, Kafka may get it only later.

        The stage's operation takes the place of its first slice.
        """
        if operation := self.operation:
            self.operation = None
            operation()
            return
        assert self._unsent, "the input ran out before the fault landed"
        records, self._unsent = self._unsent[: self._slice], self._unsent[self._slice :]
        for topic, partition, key, value, timestamp in records:
            self._producer.produce(
                self.names.full(topic),
                value,
                key,
                partition,
                timestamp=timestamp,
                on_delivery=lambda error, _: error and self._failures.append(error),
            )
        self.sent += len(records)
        if wait:
            self.flush()

    def has_input(self):
        return bool(self._unsent or self.operation)

    def feed_the_rest(self):
        while self.has_input():
            self.feed(wait=False)
        self.flush()

    def flush(self):
        assert not self._producer.flush(PATIENCE_S), "Kafka did not take the input"
        assert not self._failures, self._failures

    def feed_until(self, what, is_done):
        """Not every slice has the effect that a fault waits for, so send as many as it takes."""
        while not is_done():
            self.feed()
            self.wait(what, lambda: is_done() or self._is_settled())

    def applied(self):
        """Count the records that have been dealt with at their own partition."""
        progress = progress_by_partition(self.store).values()
        return sum(each.applied + each.refused + each.dropped for each in progress)

    def owners(self):
        return [self.store.redis.hget(partition.keys.head, "owner") for partition in self.store]

    def have_all_joined(self):
        return all((self.folder / f"{worker.pid}.joined").exists() for worker in self.workers)

    def failures_logged(self):
        logs = self.folder.glob("work-*.log")
        return sum(log.read_bytes().count(b"Failed on partition") for log in logs)

    def reach_mid_stream(self):
        """Return at a moment when Kafka holds input of which some is applied and some is not."""
        self.feed()
        self.catch_up()
        pause, before = self.rng.uniform(0, 0.4), self.applied() - self.sent
        while True:
            self.feed()
            time.sleep(pause)
            if self.applied() - self.sent < before:
                return
            pause /= 4

    def set_trap(self, step, number):
        draft = self.folder / "draft"
        draft.write_text(str(int(number)))
        draft.rename(self.folder / f"{step}.trap")

    def catch_worker(self, step, number):
        """Have a worker signal itself when more input brings it to a step, and return it."""
        self.set_trap(step, number)
        trap = self.folder / f"{step}.trap"
        self.feed_until(f"a worker to reach {step}", lambda: not trap.exists())
        (caught,) = self.folder.glob(f"*.caught-at-{step}")
        caught.rename(caught.with_suffix(".was-caught"))
        return next(worker for worker in self.workers if worker.pid == int(caught.stem))

    def catch_up(self):
        self.wait("all input to be applied and all output published", self._is_settled)

    def finish_stage(self):
        self.feed_the_rest()
        self.catch_up()

    def _is_settled(self):
        def offsets():
            progress = progress_by_partition(self.store).items()
            return {place: each.offset for place, each in progress if not each.is_rereading}

        # In this order, since a record goes from a log to an outbox, and from there to a log.
        before = offsets()
        return (
            sum(before.values()) >= self.sent
            and not any(partition.outbox_depth() for partition in self.store)
            and self._ends() == before == offsets()
        )

    def wait(self, what, is_done):
        """Nothing restarts a worker here, so one that ends of its own accord fails the run."""
        deadline = time.monotonic() + self.patience_s
        while not is_done():
            assert time.monotonic() < deadline, f"gave up waiting for {what}. {self._offsets()}"
            for worker in self.workers:
                code = worker.exit_code
                assert code in (None, -signal.SIGKILL), f"worker {worker.pid} ended with {code}"
            time.sleep(0.2)

    def _offsets(self):
        applied = {place: each.offset for place, each in progress_by_partition(self.store).items()}
        return f"Sent {self.sent}, applied {applied}, and Kafka ends at {self._ends()}"

    def _ends(self):
        return self.kafka.ends(self.names, self.partitions)

    def outcome(self):
        """What a purge has deleted was read at an earlier stage, and still counts as published."""
        held = self.kafka.logs(self.names, self.partitions)
        for place, log in held.items():
            earlier = {} if place[0] in topics.COMPACTED else self._read.get(place, {})
            self._read[place] = earlier | {record.offset: record for record in log}
        logs = {place: [*log.values()] for place, log in self._read.items()}
        return outcome(self.store.redis, self.names, logs, self.folder / "archive", held)

    def _start(self, command, *arguments):
        environment = self.connections.as_environment() | {"LOWTIDE_HASH_KEY": _HASH_KEY}
        process = Process(command, environment, self.folder, *arguments)
        self._stack.callback(process.signal, signal.SIGKILL)
        return process

    def exit_code(self, process):
        self.wait(f"process {process.pid} to end", lambda: process.exit_code is not None)
        return process.exit_code
