"""Real workers, jobs and daily passes, as processes with traps between their steps.

They are forked from a server that has imported Lowtide, since importing costs more than a run.
A trap is a file named after a step. The first process to reach that step takes the file and sends
itself the signal written in it.
"""

import functools
import multiprocessing
import os
import signal
import threading
from dataclasses import replace
from datetime import datetime

from aiokafka import AIOKafkaProducer

from lowtide.admin import archiver
from lowtide.admin.archiver import DailyPass
from lowtide.agents.features import StoredFeatures
from lowtide.agents.runtime.consumer import BatchingConsumer
from lowtide.archive import Archive
from lowtide.cli.deployment import services
from lowtide.config import load_settings
from lowtide.events import topics
from lowtide.job.predictions import PredictionRecorder
from lowtide.kafka.admin import Cluster
from lowtide.local import quirks
from lowtide.store import Lease, Partition, Store, archiving
from tests.faults.inputs import PASS_TIME
from tests.faults.put_back import PUT_BACK

COMMIT_STEPS = ("before-commit", "after-commit")
RELAY_STEPS = ("after-reading-outbox", "after-one-send", "before-deleting", "after-deleting")
FORWARDING_STEPS = tuple(f"before-forwarding-{t}" for t in (topics.PARTICIPANTS, topics.FITBIT))
JOB_STEPS = (
    "before-validation",
    "after-validation",
    "before-scores",
    "after-scores",
    "before-recording-run",
)
ARCHIVE_STEPS = ("after-one-file", "after-evicting", "before-snapshot", "after-snapshot")
PURGE_STEPS = ("while-rolling", "while-deleting-records", "while-republishing")
SESSION_S = 4

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.faults.preload"])
_lock = threading.Lock()  # Starting a process polls all others, which is not safe among threads.


class Process:
    def __init__(self, command, environment, folder, *arguments):
        arguments = command, environment, folder, arguments
        self._process = _context.Process(target=_main, args=arguments, daemon=True)
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    @property
    def exit_code(self):
        with _lock:
            return self._process.exitcode

    def signal(self, number):
        if self.exit_code is None:
            try:
                os.killpg(self.pid, number)
            except ProcessLookupError:  # It has not made its group yet.
                os.kill(self.pid, number)


def work(folder, put_back):
    if put_back:
        PUT_BACK[put_back]()
    _trap_commits(folder)
    _trap_relay(folder)
    _mark_joining(folder)
    # Shorter rebalances and cheaper idling, so that many runs fit on one machine.
    tuning = quirks.group_tuning
    quirks.group_tuning = lambda cluster: replace(
        tuning(cluster),
        session_timeout_ms=SESSION_S * 1000,
        heartbeat_interval_ms=1000,
        fetch_max_wait_ms=250,
    )
    services.worker()


def _mark_joining(folder):
    assigned = BatchingConsumer.on_partitions_assigned

    async def mark(*arguments, **options):
        await assigned(*arguments, **options)
        (folder / f"{os.getpid()}.joined").touch()

    BatchingConsumer.on_partitions_assigned = mark


def _trap_commits(folder):
    _trap(folder, StoredFeatures, "catch_up", after="while-computing-again")
    _trap(folder, Archive, "reading", before="before-reading-the-archive")
    finish = Lease.finish

    def finish_commit(lease, commit, progress):
        _reach(folder, "before-commit")
        finish(lease, commit, progress)
        _reach(folder, "after-commit")

    Lease.finish = finish_commit


def _trap_relay(folder):
    _trap(folder, Partition, "mark_published", before="before-deleting", after="after-deleting")
    unpublished, send_batch = Partition.unpublished, AIOKafkaProducer.send_batch

    def read_outbox(*arguments):
        entries, messages = unpublished(*arguments)
        if entries:
            _reach(folder, "after-reading-outbox")
        for topic in {message.topic for message in messages}.intersection(topics.INPUTS):
            _reach(folder, f"before-forwarding-{topic}")
        return entries, messages

    async def send_one(*arguments, **options):
        receipt = await send_batch(*arguments, **options)
        receipt.add_done_callback(lambda _: _reach(folder, "after-one-send"))
        return receipt

    Partition.unpublished, AIOKafkaProducer.send_batch = read_outbox, send_one


def classify(folder, as_of):
    _trap(folder, Store, "keep_validation", before="before-validation", after="after-validation")
    _trap(folder, PredictionRecorder, "record", before="before-scores", after="after-scores")
    _trap(folder, Store, "record_job_run", before="before-recording-run")
    services.classify(once=True, as_of=datetime.fromisoformat(as_of))


def daily_pass(folder, at_once):
    _trap(folder, Archive, "write", after="after-one-file")
    _trap(folder, archiving, "_archive_participant", after="after-evicting")
    _trap(folder, archiver, "write_snapshot", before="before-snapshot", after="after-snapshot")
    _trap(folder, Archive, "delete", after="while-deleting-files")
    _trap(folder, Cluster, "set_configs", after="while-rolling")
    _trap(folder, Cluster, "delete_before", after="while-deleting-records")
    _trap(folder, Partition, "request_republish", after="while-republishing")
    Cluster.correct_configs = lambda _: {}  # It would replace the input's own timestamps.
    connections, study = load_settings(None)
    DailyPass(connections, connections.open_store(), study, now=PASS_TIME).run(at_once=at_once)


def _main(command, environment, folder, arguments):
    os.setpgid(0, 0)  # A signal strikes both of a worker's processes.
    multiprocessing.set_start_method("fork", force=True)  # The second gets the traps too.
    multiprocessing.current_process().daemon = False  # A daemon may not start one.
    os.chdir(folder)
    log = os.open(folder / f"{command.__name__}-{os.getpid()}.log", os.O_WRONLY | os.O_CREAT, 0o600)
    for stream in (1, 2):
        os.dup2(log, stream)
    for name in [name for name in os.environ if name.startswith("LOWTIDE_")]:
        del os.environ[name]
    os.environ.update(environment)
    threading.Thread(target=_die_with_harness, daemon=True).start()
    command(folder, *arguments)


def _die_with_harness():
    multiprocessing.parent_process().join()
    os.killpg(0, signal.SIGKILL)


def _trap(folder, owner, name, before=None, after=None):
    method = getattr(owner, name)

    @functools.wraps(method)
    def trapped(*arguments, **options):
        _reach(folder, before)
        result = method(*arguments, **options)
        _reach(folder, after)
        return result

    setattr(owner, name, trapped)


def _reach(folder, step):
    if step is None:
        return
    trap = folder / f"{step}.trap"
    try:
        number = int(trap.read_text())  # Once it is taken, the harness may move it at any moment.
        trap.rename(folder / f"{os.getpgrp()}.caught-at-{step}")
    except FileNotFoundError:
        return
    os.killpg(0, number)
