"""Algorithms 1 to 3 of Xu et al. 2021, loop for loop, with the decisions of docs/behavior.md.

It shares no code with the product. A profile is `{participant: [value or None, per day]}`.
"""

import math
import statistics
from collections import defaultdict
from functools import cache

import numpy as np

TIE = 1e-9


def has_enough_data(days_by_columns):
    varying = [c for c in days_by_columns.T if len(set(c[~np.isnan(c)])) > 1]
    days = sum(any(not np.isnan(c[day]) for c in varying) for day in range(len(days_by_columns)))
    return days >= len(days_by_columns) / 2


def tertiles(series):
    seen = [float(x) for x in series if not np.isnan(x)]
    if len(seen) < 3:
        return [None] * len(series)
    cuts = statistics.quantiles(seen, n=3, method="inclusive")
    levels = [None if np.isnan(x) else 1 + sum(float(x) > c + TIE for c in cuts) for x in series]
    return levels if len(set(levels) - {None}) > 1 else [None] * len(series)


@cache
def correlation(a, b):
    pairs = [(x, y) for x, y in zip(a, b, strict=True) if x is not None and y is not None]
    if len(pairs) < 3 or any(len(set(side)) == 1 for side in zip(*pairs, strict=True)):
        return 0
    r = statistics.correlation(*zip(*pairs, strict=True))
    return r if abs(r) > TIE else 0


def impute(levels, donors):
    """Algorithm 1, for one person."""
    imputed = list(levels)
    for day, level in enumerate(levels):
        if level is None:
            terms = [
                (correlation(tuple(levels), tuple(donor)), donor[day])
                for donor in donors
                if donor[day] is not None
            ]
            weight = sum(abs(r) for r, _ in terms)
            imputed[day] = 2 + sum(r * (x - 2) for r, x in terms) / weight if weight else 2
    return tuple(imputed)


def relevances(series, profile, people):
    return {person: correlation(series, profile[person]) ** 2 for person in people}


def label_score(weights, labels):
    if not any(weights.values()):
        return None
    return sum(w if labels[p] else -w for p, w in weights.items()) / sum(weights.values())


def select(profiles, labels):
    """Algorithm 2. Returns the threshold of each selected profile, best first."""
    points, total_correct, thresholds = defaultdict(int), defaultdict(int), defaultdict(list)
    for validating in labels:
        people = [person for person in labels if person != validating]
        passing = {}
        for name, profile in profiles.items():
            scores = {}
            for person in people:
                others = [other for other in people if other != person]
                score = label_score(relevances(profile[person], profile, others), labels)
                if score is not None:
                    scores[person] = score
            classes = [[s for p, s in scores.items() if labels[p] == c] for c in (True, False)]
            if not all(classes):
                continue
            threshold = statistics.fmean(map(statistics.fmean, classes))
            thresholds[name].append(threshold)
            correct = sum((s > threshold + TIE) == labels[p] for p, s in scores.items())
            total_correct[name] += correct
            if correct / len(people) >= 0.5:
                passing[name] = correct
        for name, correct in passing.items():
            better = sum(other > correct for other in passing.values())
            points[name] += max(0, math.ceil(len(passing) / 10) - better)
    ranked = sorted(profiles, key=lambda name: (-points[name], -total_correct[name], name))
    best = ranked[: math.ceil(len(profiles) / 20)]
    return {name: statistics.fmean(thresholds[name]) for name in best if points[name]}


def vote(series, profile, labels, threshold):
    """The body of Algorithm 3's loop. Returns (score, threshold, positive), or None."""
    weights = relevances(series, profile, labels)
    quartile = np.percentile(list(weights.values()), 25)
    score = label_score({p: w for p, w in weights.items() if w >= quartile - TIE}, labels)
    return None if score is None else (score, threshold, score > threshold + TIE)


def fold_profiles(cohort, data, known, person):
    """Return the profiles of the `known` people and one more, who is no donor and keeps none."""
    weekend = np.array([day.weekday() >= 5 for day in cohort.dates.tolist()])
    profiles = {}
    for index, column in enumerate(cohort.columns):
        for days, mask in (("weekdays", ~weekend), ("weekends", weekend)):
            levels = {p: tertiles(data[p][mask, index]) for p in [*known, person]}
            profile = {p: impute(levels[p], [levels[donor] for donor in known]) for p in levels}
            if any(correlation(profile[a], profile[b]) for a in known for b in known if a != b):
                profiles[column, days] = profile
    return profiles


def classify(cohort, labels):
    """Return `{participant: {(column, days): vote}}`, with no votes where there is no score."""
    data = dict(zip(cohort.participants, cohort.values, strict=True))
    data = {person: values for person, values in data.items() if has_enough_data(values)}
    labels = {person: label for person, label in labels.items() if person in data}
    results = {person: {} for person in cohort.participants}
    for person in data:
        known = {other: label for other, label in labels.items() if other != person}
        if min(list(known.values()).count(label) for label in (True, False)) < 2:
            continue
        profiles = fold_profiles(cohort, data, known, person)
        for name, threshold in select(profiles, known).items():
            if cast := vote(profiles[name][person], profiles[name], known, threshold):
                results[person][name] = cast
    return results
