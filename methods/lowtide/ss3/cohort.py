"""The `cohort` policy (UNSL, eRisk 2021): alert on those who stand out from everyone else."""

from collections.abc import Sequence

import numpy as np

from lowtide.ss3.policies import Reading

FIRST_POST = 3


def cohort_threshold(readings: Sequence[Reading], gamma: float) -> float:
    """The median of positive less negative, plus `gamma` median absolute deviations.

    People without a known term are left out. With nobody left, it is infinite.

    >>> readings = [Reading(statistic=score, run_posts=1) for score in (-4, -2, -1, 0, 9)]
    >>> cohort_threshold(readings, gamma=2)
    1.0
    """
    scores = np.array([reading.statistic for reading in readings if reading.run_posts])
    if not len(scores):
        return np.inf
    median = np.median(scores)
    return float(median + gamma * np.median(np.abs(scores - median)))


def stands_out(reading: Reading, threshold: float) -> bool:
    """Whether the rule holds. Only posts with a known term count towards the first three."""
    return reading.run_posts >= FIRST_POST and reading.statistic > threshold
