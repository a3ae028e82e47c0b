"""The short run: each fault once, side by side. docs/failures.md cites these tests by name."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.faults import FAULTS, JOB_FAULTS
from tests.faults.runs import describe, differences, plan, run

pytestmark = pytest.mark.xdist_group("faults")  # So that only one pytest worker makes the runs.


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The undisturbed outcome, and a future one for each fault's name."""
    root, by_name = tmp_path_factory.mktemp("faults"), {}
    # First and alone, or on a fresh machine every run's job would compile the kernels at once.
    undisturbed = run(root / "undisturbed")
    with ThreadPoolExecutor(len(FAULTS)) as pool:
        for seed, fault in enumerate(FAULTS):
            faults = [fault, *JOB_FAULTS[seed : seed + 1]]
            future = pool.submit(run, root / str(seed), seed, faults)
            by_name |= {describe([each]): future for each in faults}
        yield undisturbed, by_name


@pytest.fixture
def harm(runs):
    undisturbed, by_name = runs
    return lambda fault: differences(by_name[fault].result(), undisturbed)


def test_every_part_of_the_outcome_holds_something_and_is_compared(runs):
    undisturbed, _ = runs
    for part, items in undisturbed.items():
        key = next(iter(items))
        assert differences(undisturbed | {part: items | {key: "?"}}, undisturbed) == {part: [key]}
        assert differences(undisturbed | {part: items | {"+": 1}}, undisturbed) == {part: ["+"]}
        assert differences(undisturbed | {part: {}}, undisturbed) == {part: list(items)}


def test_the_soak_covers_every_fault():
    assert {fault for seed in range(100) for fault in plan(seed)} == {*FAULTS, *JOB_FAULTS}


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


@pytest.mark.parametrize("fault", ["broker_down", "broker_slow", "broker_errors"])
def test_work_outlasts_a_failing_broker(harm, fault):
    assert not harm(fault)


@pytest.mark.parametrize("fault", [describe([each]) for each in JOB_FAULTS])
def test_the_next_run_completes_a_killed_job(harm, fault):
    assert not harm(fault)
