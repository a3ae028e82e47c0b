"""The faults. Each strikes in mid-stream, asserts that it was felt, and ends before returning."""

import shutil
import time
from contextlib import ExitStack
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

from tests.faults.processes import COMMIT_STEPS, JOB_STEPS, RELAY_STEPS, SESSION_S
from tests.faults.rig import FORKING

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
    assert rig.end_worker(rig.catch_worker(step, SIGKILL)) == -SIGKILL
    rig.start_worker()


def worker_frozen(rig):
    rig.reach_mid_stream()
    rig.workers[0].signal(SIGSTOP)
    _resume_once_replaced(rig, rig.workers[0])


def worker_frozen_at(rig, step):
    _resume_once_replaced(rig, rig.catch_worker(step, SIGSTOP))


def _resume_once_replaced(rig, frozen):
    """It wakes when another worker has done everything, so nothing later can hide its harm."""
    owners = rig.owners()
    rig.start_worker()
    rig.finish_input()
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
    with FORKING:
        rig.redis.start()
    assert rig.store.redis.delete("before the crash")


def redis_restored(rig):
    files = rig.folder / "redis"
    rig.reach_mid_stream()
    rig.store.redis.save()
    rig.store.redis.set("after the snapshot", 1)
    saved = rig.applied()
    rig.reach_mid_stream()
    assert rig.applied() > saved
    rig.redis.kill()
    shutil.rmtree(files / "appendonlydir")
    (files / "dump.rdb").rename(files / "appendonly.aof")  # Such a file may begin with a snapshot.
    with FORKING:
        rig.redis.start()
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


def broker_down(rig):
    rig.reach_mid_stream()
    with ExitStack() as outage:
        with FORKING:
            outage.enter_context(rig.broker.outage())
        time.sleep(rig.rng.uniform(1, 2 * SESSION_S))


def broker_slow(rig):
    rig.reach_mid_stream()
    delay_ms = rig.rng.randrange(300, 2000)
    with rig.broker.delay(delay_ms):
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
        rig.broker.fail_requests(api, rig.rng.sample(codes, 2))
    rig.workers[0].signal(SIGCONT)
    rig.wait("the errors to be met", lambda: not any(map(rig.broker.failures_left, ERRORS)))


def job_killed_at(rig, step):
    """The job waits for all input, since what it predicts depends on how much has come."""
    rig.finish_input()
    rig.set_trap(step, SIGKILL)
    assert rig.run_job() == -SIGKILL
    assert rig.store.job_ran_at() is None


PASSING_FAULTS = [
    (worker_killed,),
    (workers_join_and_leave,),
    (redis_killed,),
    (redis_restored,),
    (redis_out_of_memory,),
    (redis_scripts_flushed,),
    (broker_down,),
    (broker_slow,),
    (broker_errors,),
    *((worker_killed_at, step) for step in (*COMMIT_STEPS, *RELAY_STEPS)),
]
# The rest use up the input, so no other fault of the stream can follow them.
FAULTS = [
    *PASSING_FAULTS,
    (worker_frozen,),
    *((worker_frozen_at, step) for step in ("before-commit", "after-reading-outbox")),
]
JOB_FAULTS = [(job_killed_at, step) for step in JOB_STEPS]
