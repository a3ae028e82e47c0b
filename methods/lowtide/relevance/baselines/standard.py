"""The four baselines that are one scikit-learn estimator each."""

from __future__ import annotations

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from lowtide.relevance.base import Flags
from lowtide.relevance.baselines.inputs import aggregates, means, scaled
from lowtide.relevance.cohort import Cohort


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
