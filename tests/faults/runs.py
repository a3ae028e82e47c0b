"""Seeded runs, and how they differ from their references."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.faults.faults import FAULTS, JOB_FAULTS, PASS_FAULTS, RECOVERY_FAULTS, STAGE_FAULTS
from tests.faults.inputs import PASS_STAGES, draw, withdrawals
from tests.faults.outcome import differences, losses
from tests.faults.rig import Rig
from tests.faults.waves import Wave, brokers_fail

KEEPING_STAGES = ("rebuild", "purge", "restore", "repartition")
"""What they must keep is checked against the stage before, as the reference could lose it too."""


def plan(seed, brokers_fail_in):
    """Return each stage's faults. Seeds take those of the stream and of recovery in turn."""
    rng = Random(f"plan {seed}")
    first, late = rng.sample([FAULTS[seed % len(FAULTS)], rng.choice(FAULTS)], 2)
    faults = {"first": [first], "changes": [], "late": [late], "rebuild": [], "job": []}
    faults |= {stage: [rng.choice(some)] for stage, some in PASS_FAULTS.items()}
    faults[brokers_fail_in].insert(0, (brokers_fail,))
    stage, fault = rng.choice(STAGE_FAULTS)
    faults[stage].insert(0, fault)
    if rng.random() < 0.25:
        faults["job"].append(rng.choice(JOB_FAULTS))
    if seed % 2 == 0:  # The stages after the job cost more than half as much as the others do.
        stage, fault = RECOVERY_FAULTS[seed // 2 % len(RECOVERY_FAULTS)]
        faults |= {"repartition": []} | {stage: [fault]}
    return faults


def describe(faults):
    return ", ".join(" ".join([fault.__name__, *details]) for fault, *details in faults)


def run(folder, seed, faults, kafka, wave=None, put_back=None):
    """Return the first stage that ends unlike the reference, with the differences, or None.

    It goes on to the rebuild, or to the last stage that `faults` names. The seed fixes the input
    and the choices. The scheduler still varies the moments.
    """
    stages = draw(seed)
    while next(reversed(stages)) not in {"rebuild", *faults}:
        stages.popitem()
    try:
        with Rig(folder, seed, stages, kafka, wave, put_back) as rig:
            rig.start_worker()
            after = None
            for stage, expected in rig.expected.items():
                rig.begin(stage)
                for fault, *details in faults.get(stage, ()):
                    fault(rig, *details)
                if stage == "job":
                    assert rig.run_job() == 0, "the job failed"
                rig.finish_stage()
                if stage in PASS_STAGES:
                    assert rig.exit_code(rig.start_pass()) == 0, "the pass failed"
                    rig.catch_up()
                before, after = after, rig.outcome()
                found = differences(after, expected)
                if stage in KEEPING_STAGES:
                    found |= losses(before, after, withdrawals(stages[stage]))
                if found:
                    return stage, found
            return None
    finally:
        if wave:
            wave.leave()


def run_wave(root, plans, kafka, broker_fault, put_back=None):
    """Run some seeds' plans side by side, and return each seed's ended future."""
    wave = Wave(len(plans))
    with ThreadPoolExecutor(len(plans)) as pool:
        futures = {
            seed: pool.submit(run, root / str(seed), seed, faults, kafka, wave, put_back)
            for seed, faults in plans.items()
        }
        wave.strike(broker_fault, kafka, Random(min(plans)))
    return futures
