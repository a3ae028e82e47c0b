"""The baselines that are one library model each, and the inputs that all baselines learn from.

Every scale and filled-in value comes from the training people.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from lowtide.relevance.cohort import TOLERANCE, Cohort, Flags, Floats

# Of the LSTM.
_UNITS = 16
_STEPS = 30
_LEARNING_RATE = 0.01


def moments(values: NDArray[np.floating], axis: int) -> tuple[Floats, Floats]:
    """Return the mean and variance of the finite values, and NaN where there is none.

    >>> moments(np.array([[1, np.nan, 5], [np.nan] * 3]), axis=1)
    (array([ 3., nan]), array([ 4., nan]))
    """
    present = np.isfinite(values)
    count = present.sum(axis)
    with np.errstate(invalid="ignore"):
        mean = values.sum(axis, dtype=np.float64, where=present) / count
        squares = (values - np.expand_dims(mean, axis)) ** 2
        return mean, squares.sum(axis, where=present) / count


def kinds_of_day(cohort: Cohort, days: slice = slice(None)) -> list[NDArray[np.float32]]:
    """Return the values on weekdays and those on weekends."""
    weekdays, values = np.is_busday(cohort.dates[days]), cohort.values[:, days]
    return [values[:, weekdays], values[:, ~weekdays]]


def means(cohort: Cohort) -> Floats:
    """Return each person's mean of every column, on weekdays and on weekends."""
    return np.hstack([moments(values, 1)[0] for values in kinds_of_day(cohort)])


def aggregates(cohort: Cohort, days: slice = slice(None)) -> Floats:
    """Return each person's mean and variance of every column, on weekdays and on weekends."""
    return np.hstack([each for values in kinds_of_day(cohort, days) for each in moments(values, 1)])


def scaled(known: NDArray[np.floating], new: NDArray[np.floating]) -> tuple[Floats, Floats]:
    """Standardise the last axis of both by `known`. Missing and constant values become 0."""
    mean, variance = moments(known.reshape(-1, known.shape[-1]), 0)
    spread = np.where(np.sqrt(variance) > TOLERANCE * (1 + np.abs(mean)), np.sqrt(variance), np.nan)

    def scale(values: NDArray[np.floating]) -> Floats:
        return np.nan_to_num((values - mean) / spread, posinf=0, neginf=0)

    return scale(known), scale(new)


def most_separating(standardised: Floats, positive: Flags, count: int) -> NDArray[np.intp]:
    """Return the `count` columns whose class means lie furthest apart, best first."""
    gap = np.abs(standardised[positive].mean(axis=0) - standardised[~positive].mean(axis=0))
    return np.argsort(-gap, kind="stable")[:count]


def majority(training: Cohort, positive: Flags, test: Cohort) -> Flags:
    """Give everyone the commoner label. A tie is negative."""
    return np.full(len(test.participants), positive.mean() > 0.5)


def single_threshold(training: Cohort, positive: Flags, test: Cohort) -> Flags:
    """Split on the one aggregate that best separates the classes, weighted equally."""
    known, new = scaled(aggregates(training), aggregates(test))
    stump = DecisionTreeClassifier(max_depth=1, class_weight="balanced", random_state=0)
    return np.asarray(stump.fit(known, positive).predict(new))


def nearest_neighbours(training: Cohort, positive: Flags, test: Cohort) -> Flags:
    """Follow the five people who are nearest over every standardised daily value."""
    known, new = (days.reshape(len(days), -1) for days in scaled(training.values, test.values))
    neighbours = KNeighborsClassifier(min(5, len(known)))
    return np.asarray(neighbours.fit(known, positive).predict(new))


def multi_sensor(training: Cohort, positive: Flags, test: Cohort) -> Flags:
    """Ask a forest of 30 trees of depth 5, grown on every feature's mean."""
    known, new = scaled(means(training), means(test))
    forest = RandomForestClassifier(30, max_depth=5, random_state=0)
    return np.asarray(forest.fit(known, positive).predict(new))


def lstm(training: Cohort, positive: Flags, test: Cohort) -> Flags:
    """Classify by the final states of a two-layer bidirectional LSTM over a person's days."""
    import torch  # An optional extra.

    known, new = (torch.tensor(days).float() for days in scaled(training.values, test.values))
    torch.manual_seed(0)
    layers = torch.nn.LSTM(known.shape[2], _UNITS, 2, batch_first=True, bidirectional=True)
    head = torch.nn.Linear(2 * _UNITS, 1)

    def logits(days: torch.Tensor) -> torch.Tensor:
        _, (final, _) = layers(days)
        scores: torch.Tensor = head(torch.cat([final[-2], final[-1]], dim=1))[:, 0]
        return scores

    optimiser = torch.optim.Adam([*layers.parameters(), *head.parameters()], _LEARNING_RATE)
    loss, truth = torch.nn.BCEWithLogitsLoss(), torch.tensor(positive).float()
    for _ in range(_STEPS):
        optimiser.zero_grad()
        loss(logits(known), truth).backward()
        optimiser.step()
    return np.array((logits(new) > 0).tolist())
