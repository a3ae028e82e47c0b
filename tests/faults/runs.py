"""Seeded runs, and how they differ from an undisturbed one."""

from random import Random

from tests.faults.faults import FAULTS, JOB_FAULTS, PASSING_FAULTS
from tests.faults.rig import Rig


def plan(seed):
    """Seeds take the faults in turn, each after a random one. Every fourth also kills the job."""
    faults = [Random(seed).choice(PASSING_FAULTS), FAULTS[seed % len(FAULTS)]]
    return faults if seed % 4 else [*faults, JOB_FAULTS[seed % len(JOB_FAULTS)]]


def describe(faults):
    return ", ".join(" ".join([fault.__name__, *details]) for fault, *details in faults)


def run(folder, seed=0, faults=()):
    """Return the outcome. The seed fixes the choices; the scheduler still varies the moment."""
    with Rig(folder, seed) as rig:
        rig.start_worker()
        for fault, *details in faults:
            fault(rig, *details)
        rig.finish_input()
        assert rig.run_job() == 0
        rig.catch_up()
        return rig.outcome()


def differences(outcome, undisturbed):
    """Return, for each part of an outcome that differs at all, the keys at which it does."""
    found = {
        part: [
            key for key in expected | outcome[part] if expected.get(key) != outcome[part].get(key)
        ]
        for part, expected in undisturbed.items()
    }
    return {part: keys for part, keys in found.items() if keys}
