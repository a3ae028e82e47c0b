"""The faults. Each strikes in mid-stream, asserts that it was felt, and ends before returning."""

import os
import shutil
import time
from contextlib import ExitStack
from functools import partial
from itertools import count
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest
from redis import ConnectionError as RedisConnectionError

from lowtide.events import topics
from lowtide.kafka.admin import MAX_RECORD_BYTES
from tests.faults.brokers import FORKING
from tests.faults.processes import (
    ARCHIVE_STEPS,
    COMMIT_STEPS,
    FORWARDING_STEPS,
    JOB_STEPS,
    PURGE_STEPS,
    RELAY_STEPS,
    SESSION_S,
)

# Kafka's API keys, and errors that a broker gives for them while leaders and coordinators move.
PRODUCE, FETCH, HEARTBEAT = 0, 1, 12
ERRORS = {
    PRODUCE: [6, 7, 19, 29],  # Not leader, timed out, too few replicas, not authorised.
    FETCH: [1, 6, 7],  # Offset out of range, not leader, timed out.
    HEARTBEAT: [16, 25, 27],  # Not coordinator, unknown member, rebalancing.
}


def worker_killed(rig):
    rig.reach_mid_stream()
    assert rig.end_worker(rig.workers[0], SIGKILL) == -SIGKILL
    rig.start_worker()


def worker_killed_at(rig, step):
    rig.reach_mid_stream()
    worker_killed_first_at(rig, step)


def worker_killed_first_at(rig, step):
    """For what happens as a stage begins, such as a rebuild."""
    assert rig.end_worker(rig.catch_worker(step, SIGKILL)) == -SIGKILL
    rig.start_worker()


def worker_frozen(rig):
    rig.reach_mid_stream()
    rig.workers[0].signal(SIGSTOP)
    _resume_once_replaced(rig, rig.workers[0])


def worker_frozen_at(rig, step):
    rig.reach_mid_stream()
    worker_frozen_first_at(rig, step)


def worker_frozen_first_at(rig, step):
    _resume_once_replaced(rig, rig.catch_worker(step, SIGSTOP))


def _resume_once_replaced(rig, frozen):
    """It wakes when another worker has finished the stage, so nothing later can hide its harm."""
    owners = rig.owners()
    rig.start_worker()
    rig.finish_stage()
    assert set(owners).isdisjoint(rig.owners())
    owners = rig.owners()
    frozen.signal(SIGCONT)
    rig.wait("it to rejoin", lambda: set(owners).isdisjoint(rig.owners()))


def workers_join_and_leave(rig):
    rig.reach_mid_stream()
    owners = rig.owners()
    rig.start_worker()
    rig.feed()
    rig.wait("a rebalance", lambda: set(owners).isdisjoint(rig.owners()))
    rig.reach_mid_stream()
    assert rig.end_worker(rig.rng.choice(rig.workers), SIGTERM) == 0


def redis_killed(rig):
    rig.store.redis.set("before the crash", 1)
    rig.reach_mid_stream()
    rig.redis.kill()
    rig.feed()
    time.sleep(rig.rng.uniform(0, 3))
    rig.restart_redis()
    assert rig.store.redis.delete("before the crash")


def redis_frozen(rig):
    pid = rig.store.redis.info("server")["process_id"]
    rig.reach_mid_stream()
    os.kill(pid, SIGSTOP)
    try:
        rig.feed()
        time.sleep(rig.rng.uniform(1, 2 * SESSION_S))
    finally:
        os.kill(pid, SIGCONT)


def redis_restored(rig):
    files = rig.folder / "redis"
    rig.reach_mid_stream()
    saved = rig.applied()
    rig.store.redis.save()
    rig.store.redis.set("after the snapshot", 1)
    rig.reach_mid_stream()
    assert rig.applied() > saved
    rig.redis.kill()
    shutil.rmtree(files / "appendonlydir")
    (files / "dump.rdb").rename(files / "appendonly.aof")  # Such a file may begin with a snapshot.
    rig.restart_redis()
    assert rig.applied() > 0
    assert not rig.store.redis.exists("after the snapshot")


def redis_out_of_memory(rig):
    rig.reach_mid_stream()
    rig.store.redis.config_resetstat()
    rig.store.redis.config_set("maxmemory", 1)
    rig.feed()
    rig.wait("a refused write", lambda: "errorstat_OOM" in rig.store.redis.info("errorstats"))
    time.sleep(rig.rng.uniform(0, 2))
    rig.store.redis.config_set("maxmemory", 0)


def redis_scripts_flushed(rig):
    rig.reach_mid_stream()
    rig.store.redis.config_resetstat()
    rig.store.redis.script_flush()
    rig.wait("a missing script", lambda: "errorstat_NOSCRIPT" in rig.store.redis.info("errorstats"))


def outbox_refused(rig):
    """Redis refuses one command in the middle of the commit's script."""
    rig.reach_mid_stream()
    failures = rig.failures_logged()
    rig.store.redis.execute_command("ACL", "SETUSER", "default", "-xadd")
    rig.feed_until("a refused commit", lambda: rig.failures_logged() > failures)
    time.sleep(rig.rng.uniform(0, 2))
    rig.store.redis.execute_command("ACL", "SETUSER", "default", "+xadd")


def output_refused(rig):
    """Kafka refuses a batch for good, from a producer that has written to the topic before."""
    rig.reach_mid_stream()
    rig.reach_mid_stream()
    failures, topic = rig.failures_logged(), rig.names.full(topics.FEATURES)
    rig.kafka.configure(topic, "max.message.bytes", 100)
    rig.feed_until("a refused batch", lambda: rig.failures_logged() > failures)
    time.sleep(rig.rng.uniform(0, 2))
    rig.kafka.configure(topic, "max.message.bytes", MAX_RECORD_BYTES)


def broker_down(rig):
    rig.reach_mid_stream()
    with ExitStack() as outage:
        with FORKING:
            outage.enter_context(rig.kafka.broker.outage())
        time.sleep(rig.rng.uniform(1, 2 * SESSION_S))


def broker_slow(rig):
    rig.reach_mid_stream()
    delay_ms = rig.rng.randrange(300, 2000)
    with rig.kafka.broker.delay(delay_ms):
        began = time.monotonic()
        rig.feed()
        assert time.monotonic() - began > 0.9 * delay_ms / 1000
        time.sleep(SESSION_S)


def broker_errors(rig):
    rig.reach_mid_stream()
    # The worker waits while more input is sent, so that the errors all go to it and none to us.
    rig.workers[0].signal(SIGSTOP)
    rig.feed()
    for api, codes in ERRORS.items():
        rig.kafka.broker.fail_requests(api, rig.rng.sample(codes, 2))
    rig.workers[0].signal(SIGCONT)
    rig.wait("the errors to be met", lambda: not any(map(rig.kafka.broker.failures_left, ERRORS)))


def worker_killed_in_the_backup_at(rig, step):
    rig.operation = partial(rig.operation, lambda: worker_killed_first_at(rig, step))
    rig.feed()


def redis_lost(rig):
    rig.store.redis.flushall()


def redis_killed_after_the_command(rig):
    """It strikes as the new worker makes its first commit."""
    worker = rig.catch_worker("after-commit", SIGSTOP)
    rig.redis.kill()
    worker.signal(SIGCONT)
    rig.restart_redis()


def command_interrupted(rig):
    """The operator's command loses Redis among the people. The stage then runs it again."""
    left = count(rig.rng.randrange(1, 12), -1)

    def lose_connection():
        if not next(left):
            raise RedisConnectionError

    with pytest.raises(RedisConnectionError):
        rig.operation(lose_connection)


def job_killed_at(rig, step):
    rig.set_trap(step, SIGKILL)
    assert rig.run_job() == -SIGKILL
    assert rig.store.job_ran_at() is None


def _catch_pass(rig, step, number):
    """Start a pass while the input comes, and return it once it is at a step."""
    rig.set_trap(step, number)
    started, trap = rig.start_pass(), rig.folder / f"{step}.trap"

    def is_caught():
        has_ended = started.exit_code is not None
        assert not (has_ended and trap.exists()), f"the pass never reached {step}"
        if rig.has_input():
            rig.feed()
        return not trap.exists()

    rig.wait(f"the pass to reach {step}", is_caught)
    return started


def pass_killed_at(rig, step):
    assert rig.exit_code(_catch_pass(rig, step, SIGKILL)) == -SIGKILL


def pass_frozen_at(rig, step):
    """It wakes once a later pass has archived newer input, and deleted the files that it knew."""
    frozen = _catch_pass(rig, step, SIGSTOP)
    rig.finish_stage()
    assert rig.exit_code(rig.start_pass()) == 0
    frozen.signal(SIGCONT)
    assert rig.exit_code(frozen), "the earlier pass went on"


def input_comes_in_a_pass_at(rig, step):
    frozen = _catch_pass(rig, step, SIGSTOP)
    rig.finish_stage()
    frozen.signal(SIGCONT)
    assert rig.exit_code(frozen) == 0


def redis_killed_in_a_pass_at(rig, step):
    frozen = _catch_pass(rig, step, SIGSTOP)
    rig.redis.kill()
    frozen.signal(SIGCONT)
    rig.restart_redis()
    rig.exit_code(frozen)


def worker_killed_in_a_pass_at(rig, step):
    frozen = _catch_pass(rig, step, SIGSTOP)
    assert rig.end_worker(rig.workers[0], SIGKILL) == -SIGKILL
    frozen.signal(SIGCONT)
    rig.start_worker()
    assert rig.exit_code(frozen) == 0


# Those of the stream. One may use up its stage's input, so none can follow it in that stage.
FAULTS = [
    (worker_killed,),
    (worker_frozen,),
    (workers_join_and_leave,),
    (redis_killed,),
    (redis_frozen,),
    (redis_restored,),
    (redis_out_of_memory,),
    (redis_scripts_flushed,),
    (outbox_refused,),
    (output_refused,),
    *((worker_killed_at, step) for step in (*COMMIT_STEPS, *RELAY_STEPS)),
    *((worker_frozen_at, step) for step in ("before-commit", "after-reading-outbox")),
    *((worker_frozen_at, step) for step in FORWARDING_STEPS),
]
# Each with the only stage that it fits.
STAGE_FAULTS = [
    *(("changes", (worker_killed_first_at, step)) for step in (*COMMIT_STEPS, "after-one-send")),
    ("late", (worker_killed_first_at, "before-reading-the-archive")),
    ("rebuild", (worker_killed_first_at, "while-computing-again")),
    ("rebuild", (worker_killed_first_at, "after-one-send")),
]
PASS_FAULTS = {
    "archive": [
        *((pass_killed_at, step) for step in (*ARCHIVE_STEPS, *PURGE_STEPS[:2])),
        (redis_killed_in_a_pass_at, "after-evicting"),
    ],
    "eviction": [
        (pass_frozen_at, "after-one-file"),
        (input_comes_in_a_pass_at, "after-one-file"),
        (pass_killed_at, "while-deleting-files"),
        (pass_frozen_at, "before-snapshot"),
        *((pass_killed_at, step) for step in ARCHIVE_STEPS),
        (worker_killed_in_a_pass_at, "after-one-file"),
    ],
    "purge": [
        (worker_killed_in_a_pass_at, "while-republishing"),
        *((pass_killed_at, step) for step in reversed(PURGE_STEPS)),
        (redis_killed_in_a_pass_at, "while-deleting-records"),
    ],
}
RECOVERY_FAULTS = [
    ("backup", (worker_killed_in_the_backup_at, "after-reading-outbox")),
    ("restore", (command_interrupted,)),
    ("repartition", (command_interrupted,)),
    ("backup", (worker_killed_in_the_backup_at, "before-commit")),
    ("restore", (redis_lost,)),
    ("repartition", (worker_frozen_first_at, FORWARDING_STEPS[1])),
    ("restore", (worker_killed_first_at, "after-one-send")),
    ("repartition", (worker_killed_first_at, "before-deleting")),
    ("restore", (redis_killed_after_the_command,)),
    ("repartition", (redis_killed_after_the_command,)),
    ("repartition", (worker_killed_first_at, "after-one-send")),
]
MOCK_FAULTS = [(broker_slow,), (broker_errors,)]
JOB_FAULTS = [(job_killed_at, step) for step in JOB_STEPS]
