"""The short run: nearly every fault once, side by side.

docs/testing.md cites some of these tests by name.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain

import pytest

from tests.faults import faults, soak
from tests.faults.brokers import ApacheKafka, Mock
from tests.faults.faults import (
    FAULTS,
    JOB_FAULTS,
    MOCK_FAULTS,
    PASS_FAULTS,
    RECOVERY_FAULTS,
    STAGE_FAULTS,
)
from tests.faults.processes import FORWARDING_STEPS
from tests.faults.runs import describe, plan, run, run_wave
from tests.faults.waves import BROKER_FAULTS, all_brokers_killed, brokers_fail
from tests.servers import kafka_back_end

pytestmark = pytest.mark.xdist_group("faults")  # So that only one pytest worker makes the runs.


def lose_patience(rig):
    """A run that is meant to stall need not wait for minutes."""
    rig.patience_s = 30


NEEDS_APACHE_KAFKA = (faults.output_refused,)
EXPOSED_BY = {
    "producer-kept": [(faults.output_refused,), (lose_patience,)],
    "repeats-applied": [(faults.worker_frozen_at, "before-forwarding-participants")],
    "offset-before-outbox": [(faults.outbox_refused,)],
}


SHORT_RECOVERY = RECOVERY_FAULTS[:6]
"""Two runs share these, three each. The soak has the others."""
SHORT_PASSES = [(stage, fault) for stage, some in PASS_FAULTS.items() for fault in some[:3]]
"""Three runs share these."""


def plans(stream_faults, is_real):
    """Every run has two faults of the stream, and the first few also some of the later stages."""
    for seed, first in enumerate(range(0, len(stream_faults), 2)):
        chosen = {
            "first": stream_faults[first : first + 1],
            "late": stream_faults[first + 1 : first + 2],
            "job": JOB_FAULTS[seed : seed + 1],
        }
        for stage, fault in STAGE_FAULTS[seed : seed + 1] + SHORT_RECOVERY[3 * seed : 3 * seed + 3]:
            chosen[stage] = [fault, *chosen.get(stage, ())]
        chosen |= {stage: [fault] for stage, fault in SHORT_PASSES[seed::3] if seed < 3}
        if not is_real:  # The mock can neither add partitions nor delete records.
            chosen.pop("repartition", None)
            chosen.pop("purge", None)
        yield {stage: some for stage, some in chosen.items() if some}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, request):
    """The future of the run that has each fault, by its name."""
    root, by_name, is_real = tmp_path_factory.mktemp("faults"), {}, kafka_back_end() == "java"
    usable = [fault for fault in FAULTS if is_real or fault != NEEDS_APACHE_KAFKA]
    on_mock = [*MOCK_FAULTS] if is_real else [*MOCK_FAULTS, (faults.broker_down,)]

    def run_on(kafka, name, seed, chosen, put_back=None):
        with ExitStack() as stack:
            kafka = kafka or stack.enter_context(Mock())
            return run(root / name, seed, chosen, kafka, put_back=put_back)

    def run_with_broker_killed():
        with ApacheKafka(root / "killed", 1) as kafka:
            chosen = {0: {"first": [(brokers_fail,)]}}
            return run_wave(root / "killed", chosen, kafka, all_brokers_killed)[0].result()

    with ExitStack() as stack:
        shared = stack.enter_context(ApacheKafka(root, 1)) if is_real else None
        pool = stack.enter_context(ThreadPoolExecutor(len(FAULTS)))
        if is_real:
            by_name["broker_down"] = pool.submit(run_with_broker_killed)
        wanted = [(None, {"first": [fault]}) for fault in on_mock]
        wanted += [(shared, each) for each in plans(usable, is_real)]
        for seed, (kafka, chosen) in enumerate(wanted):
            future = pool.submit(run_on, kafka, str(seed), seed, chosen)
            for stage, fault in ((s, f) for s, some in chosen.items() for f in some):
                name = describe([fault])
                if (stage, fault) in STAGE_FAULTS + RECOVERY_FAULTS + SHORT_PASSES:
                    name = f"{stage}: {name}"
                by_name[name] = future
        wants_slow = any(item.get_closest_marker("slow") for item in request.session.items)
        for name, exposing in EXPOSED_BY.items() if wants_slow else ():
            if is_real or NEEDS_APACHE_KAFKA not in exposing:
                by_name[name] = pool.submit(run_on, shared, name, 0, {"first": exposing}, name)
        yield by_name


@pytest.fixture
def harm(runs):
    def outcome_of(fault):
        if fault not in runs and kafka_back_end() != "java":
            pytest.skip("the mock cannot inject this fault")
        return runs[fault].result()

    return outcome_of


def test_the_soak_covers_every_fault():
    settings = {seed: soak.setting(seed) for seed in soak.SEEDS}
    planned = {
        f for seed, (*_, stage) in settings.items() for f in chain(*plan(seed, stage).values())
    }
    of_stages = (fault for _, fault in STAGE_FAULTS + RECOVERY_FAULTS)
    assert planned == {
        *FAULTS,
        *JOB_FAULTS,
        *of_stages,
        *chain(*PASS_FAULTS.values()),
        (brokers_fail,),
    }
    assert {(soak.CLUSTERS[cluster], *rest) for cluster, *rest in settings.values()} == {
        (size, fault, stage)
        for size, some in BROKER_FAULTS.items()
        for fault in some
        for stage in ("first", "late")
    }


@pytest.mark.slow
def test_a_relay_that_keeps_a_failed_producer_is_caught(harm):
    with pytest.raises(AssertionError, match="gave up waiting for all input"):
        harm("producer-kept")


@pytest.mark.slow
def test_a_repeated_forward_that_undoes_a_correction_is_caught(harm):
    _, found = harm("repeats-applied")
    assert any(part == "Redis" and key[1] == b"labels" for part, key in found)


@pytest.mark.slow
def test_an_offset_that_is_written_before_the_outbox_is_caught(harm):
    _, found = harm("offset-before-outbox")
    assert found


@pytest.mark.slow
def test_a_worker_may_be_killed_at_any_moment(harm):
    assert not harm("worker_killed")


def test_a_crash_before_the_commit_loses_nothing(harm):
    assert not harm("worker_killed_at before-commit")


def test_a_crash_after_the_commit_counts_nothing_twice(harm):
    assert not harm("worker_killed_at after-commit")


@pytest.mark.parametrize("step", ["after-reading-outbox", "after-one-send", "before-deleting"])
def test_a_crash_while_publishing_leaves_the_outbox_to_the_next_owner(harm, step):
    assert not harm(f"worker_killed_at {step}")


def test_a_crash_after_deleting_an_entry_loses_no_message(harm):
    assert not harm("worker_killed_at after-deleting")


@pytest.mark.parametrize("fault", ["worker_frozen", "worker_frozen_at before-commit"])
def test_a_frozen_worker_wakes_and_changes_nothing(harm, fault):
    assert not harm(fault)


def test_old_values_from_a_frozen_relay_are_replaced(harm):
    assert not harm("worker_frozen_at after-reading-outbox")


@pytest.mark.parametrize("step", FORWARDING_STEPS)
def test_old_records_forwarded_by_a_frozen_relay_undo_no_correction(harm, step):
    assert not harm(f"worker_frozen_at {step}")


@pytest.mark.parametrize("fault", [f"{stage}: {describe([each])}" for stage, each in STAGE_FAULTS])
def test_a_worker_may_be_killed_in_a_withdrawal_on_a_late_day_or_in_a_rebuild(harm, fault):
    assert not harm(fault)


@pytest.mark.parametrize("fault", [f"{stage}: {describe([f])}" for stage, f in SHORT_RECOVERY])
def test_a_backup_a_restore_and_a_new_partition_count_outlast_faults(harm, fault):
    assert not harm(fault)


@pytest.mark.parametrize("fault", [f"{stage}: {describe([f])}" for stage, f in SHORT_PASSES])
def test_a_daily_pass_may_be_killed_or_overtaken(harm, fault):
    assert not harm(fault)


def test_output_goes_on_after_kafka_has_refused_a_batch(harm):
    assert not harm("output_refused")


def test_nothing_is_lost_while_redis_refuses_the_outbox(harm):
    assert not harm("outbox_refused")


def test_work_goes_on_when_a_frozen_redis_wakes(harm):
    assert not harm("redis_frozen")


def test_workers_may_join_and_leave(harm):
    assert not harm("workers_join_and_leave")


def test_work_goes_on_when_redis_restarts_from_its_aof(harm):
    assert not harm("redis_killed")


def test_input_is_read_again_when_redis_returns_to_a_snapshot(harm):
    assert not harm("redis_restored")


def test_work_waits_while_redis_is_out_of_memory(harm):
    assert not harm("redis_out_of_memory")


def test_a_flushed_script_is_loaded_again(harm):
    assert not harm("redis_scripts_flushed")


@pytest.mark.parametrize(
    "fault", [pytest.param("broker_down", marks=pytest.mark.slow), "broker_slow", "broker_errors"]
)
def test_work_outlasts_a_failing_broker(harm, fault):
    assert not harm(fault)


@pytest.mark.parametrize("fault", [describe([each]) for each in JOB_FAULTS])
def test_the_next_run_completes_a_killed_job(harm, fault):
    assert not harm(fault)
