"""Ridge logistic regression for few people and many inputs, tuned on its training people alone.

A ridge penalty is a normal prior on the weights, so tuning chooses each weight's prior variance.
"""

from __future__ import annotations

import numpy as np

from lowtide.relevance.cohort import Flags, Floats, Rows

_SIGNAL_TO_NOISE = np.array([0.25, 1, 4, 16])
_NOISE = 4  # The variance, in log-odds, of one label at even odds.
_FALSE_STANDOUT = 0.05
_MAX_STEPS = 50


def probability(log_odds: Floats) -> Floats:
    """The logistic function, in a form that cannot overflow."""
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


class Regression:
    """Fits any labelling of the same people, sharing the work that needs no label.

    Args:
        inputs: `[people, inputs]`, each with mean 0 and variance 1.
        groups: The group of each input. Tuning keeps one group or all of them.
    """

    def __init__(self, inputs: Floats, groups: Rows) -> None:
        from scipy.special import betaincinv  # Slow to import, and every worker imports us.

        self._inputs = inputs
        people, count = inputs.shape
        masks = [groups == group for group in np.unique(groups)]
        products = [(part := inputs[:, mask]) @ part.T for mask in masks]
        masks.append(np.ones(count, dtype=np.bool_))
        products.append(sum(products, np.zeros((people, people))))
        sizes = np.maximum(np.sum(masks, axis=1), 1)
        self._shares = np.array(masks) / sizes[:, None]
        self._kernels = np.array(products) / sizes[:, None, None]
        spectra, self._axes = np.linalg.eigh(self._kernels)
        self._variances = 1 + _SIGNAL_TO_NOISE[:, None, None] * spectra
        self._log_volumes = np.log(self._variances).sum(axis=-1)
        # Under chance, a squared correlation follows Beta(1/2, (n - 2) / 2). Bonferroni's bound.
        self._standout = 1 - betaincinv((people - 2) / 2, 0.5, _FALSE_STANDOUT / max(count, 1))

    def fit(self, positive: Flags) -> tuple[Floats, float]:
        """Return the weights and the intercept. Both classes count the same."""
        prior, kernel = self._tune(positive)
        dual, intercept, held_out = solve(kernel, positive)
        # The smaller class is overfitted more, which biases the intercept towards the larger one:
        # in leave-one-out, always the wrong one. Held-out log-odds have no such bias.
        intercept -= (held_out[positive].mean() + held_out[~positive].mean()) / 2
        return prior * (dual @ self._inputs), float(intercept)

    def _tune(self, positive: Flags) -> tuple[Floats, Floats]:
        """Return each weight's prior variance, and the covariance of log-odds that follows."""
        target = (positive - positive.mean()) / positive.std()
        # The marginal likelihood of a linear model has a closed form, and needs no inner folds.
        misfit = ((target @ self._axes) ** 2 / self._variances).sum(axis=-1)
        deviance = (len(target) - 1) * np.log(misfit) + self._log_volumes
        strength, group = np.unravel_index(deviance.round(6).argmin(), deviance.shape)
        variance = _NOISE * _SIGNAL_TO_NOISE[strength]
        prior, kernel = variance * self._shares[group], variance * self._kernels[group]
        # Among thousands of inputs a ridge shrinks a few strong ones too far: widen their prior.
        standouts = (target @ self._inputs / len(target)) ** 2 > self._standout
        if standouts.any():
            extra, inputs = _NOISE / standouts.sum(), self._inputs[:, standouts]
            return prior + extra * standouts, kernel + extra * inputs @ inputs.T
        return prior, kernel


def solve(kernel: Floats, positive: Flags) -> tuple[Floats, float, Floats]:
    """Fit class-balanced logistic regression with a free intercept, by Newton's method.

    Returns the dual weights and intercept, for which the log-odds are `kernel @ dual + intercept`,
    and each person's log-odds one Newton step into a fit without them.
    """
    people = len(positive)
    weight = 0.5 / np.where(positive, positive.mean(), 1 - positive.mean())
    odds, working = np.zeros(people), np.zeros(people + 1)
    system = np.ones((people + 1, people + 1))  # The last row makes the dual weights sum to 0.
    system[-1, -1] = 0
    for _ in range(_MAX_STEPS):
        fitted = probability(odds)
        noise = 1 / np.maximum(weight * fitted * (1 - fitted), 1e-12)
        working[:-1] = odds + weight * (positive - fitted) * noise
        system[:-1, :-1] = kernel + np.diag(noise)
        solution = np.linalg.solve(system, working)
        previous, odds = odds, kernel @ solution[:-1] + solution[-1]
        if np.abs(odds - previous).max() < 1e-4:  # The error left is about the square of this.
            break
    dual = np.asarray(solution[:-1], dtype=np.float64)
    return dual, solution[-1], working[:-1] - dual / np.linalg.inv(system).diagonal()[:-1]
