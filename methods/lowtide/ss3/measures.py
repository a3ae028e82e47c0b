"""The measures of eRisk 2019 (Losada, Crestani and Parapar): decisions, rankings, questionnaires.

All are fractions, not percentages. A ratio with nothing to divide by is 0.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RANKED_AFTER = (1, 100, 500, 1000)
ITEMS = 21
HIGHEST_ANSWER = 3
HIGHEST_LEVEL = ITEMS * HIGHEST_ANSWER
CATEGORIES = {"minimal": (0, 9), "mild": (10, 18), "moderate": (19, 29), "severe": (30, 63)}
"""The lowest and highest questionnaire total of each."""

_PENALTY_RATE = 0.0078


class DecisionMeasures(NamedTuple):
    precision: float
    recall: float
    f1: float
    erde_5: float
    erde_50: float
    latency: float | None
    """The median number of posts read at a true alert. Like `speed`, None without one."""
    speed: float | None
    latency_weighted_f1: float
    latency_weighted_f2: float


class RankingMeasures(NamedTuple):
    p_at_10: float
    ndcg_at_10: float
    ndcg_at_100: float


class QuestionnaireMeasures(NamedTuple):
    ahr: float
    """Average hit rate: the share of answers that are exactly right, letter included."""
    acr: float
    """Average closeness rate: (3 - |difference|) / 3 per answer, letters dropped."""
    adodl: float
    """Average difference between overall depression levels: (63 - |difference|) / 63."""
    dchr: float
    """Depression category hit rate: the share of people put in the right category."""


def decision_measures(
    truth: Mapping[str, bool], alerts: Mapping[str, Sequence[int]]
) -> DecisionMeasures:
    """Judge everyone in `truth` by their first alert. `alerts` holds the posts read at each.

    >>> decision_measures({"a": True, "b": False}, {"a": [5], "b": []}).erde_5
    0.25
    """
    _require_people(truth)
    first = {person: min(alerts[person]) for person in truth if alerts.get(person)}
    delays = [posts for person, posts in first.items() if truth[person]]
    people, positives = len(truth), sum(truth.values())
    hits, misses, false_alerts = len(delays), positives - len(delays), len(first) - len(delays)

    def f(beta: int) -> float:
        weighted_hits = (1 + beta**2) * hits
        return _ratio(weighted_hits, weighted_hits + beta**2 * misses + false_alerts)

    def erde(deadline: int) -> float:
        # The logistic function as a tanh, which cannot overflow.
        lateness = sum((1 + math.tanh((posts - deadline) / 2)) / 2 for posts in delays)
        return (misses + false_alerts * positives / people + lateness) / people

    penalties = [math.tanh(_PENALTY_RATE * (posts - 1) / 2) for posts in delays]
    speed = 1 - median(penalties) if delays else None
    return DecisionMeasures(
        precision=_ratio(hits, len(first)),
        recall=_ratio(hits, positives),
        f1=f(1),
        erde_5=erde(5),
        erde_50=erde(50),
        latency=float(median(delays)) if delays else None,
        speed=speed,
        latency_weighted_f1=f(1) * (speed or 0),
        latency_weighted_f2=f(2) * (speed or 0),
    )


def ranking_measures(
    truth: Mapping[str, bool], scores: Mapping[str, Sequence[float]], after: int
) -> RankingMeasures:
    """Rank everyone in `truth` by their score after `after` posts, or after their last.

    `scores` holds each person's score after each post; with no posts it is 0. People who tie
    share their relevance, which gives the mean over every order of them, so names never matter.
    """
    _require_people(truth)
    so_far = [scores.get(person, ())[:after] for person in truth]
    latest = np.array([history[-1] if len(history) else 0.0 for history in so_far])
    relevant = np.array(list(truth.values()), float)
    _, tie, sizes = np.unique(-latest, return_inverse=True, return_counts=True)
    gains = np.repeat(np.bincount(tie, relevant) / sizes, sizes)
    ideal = np.sort(relevant)[::-1]
    return RankingMeasures(
        p_at_10=float(gains[:10].sum()) / 10,
        ndcg_at_10=_ratio(_dcg(gains[:10]), _dcg(ideal[:10])),
        ndcg_at_100=_ratio(_dcg(gains[:100]), _dcg(ideal[:100])),
    )


def questionnaire_measures(
    truth: Mapping[str, Sequence[str]], answers: Mapping[str, Sequence[str]]
) -> QuestionnaireMeasures:
    """Judge the answers of everyone in `truth`. An answer is a digit and maybe a letter: `2a`."""
    _require_people(truth)
    people = []
    for person, real in truth.items():
        pairs = list(zip(real, answers[person], strict=True))
        real_level, level = total(real), total(answers[person])
        distance = sum(abs(int(one[0]) - int(other[0])) for one, other in pairs)
        people.append(
            (
                sum(one == other for one, other in pairs) / ITEMS,
                1 - distance / HIGHEST_LEVEL,
                1 - abs(real_level - level) / HIGHEST_LEVEL,
                category(real_level) == category(level),
            )
        )
    return QuestionnaireMeasures(*map(fmean, zip(*people, strict=True)))


def total(answers: Sequence[str]) -> int:
    """A questionnaire's overall level, from 0 to 63."""
    return sum(int(answer[0]) for answer in answers)


def category(level: int) -> str:
    """The name in `CATEGORIES` of a level from 0 to 63."""
    return next(name for name, (_, highest) in CATEGORIES.items() if level <= highest)


def _dcg(gains: NDArray[np.float64]) -> float:
    """Järvelin and Kekäläinen's form, which discounts neither of the first two places."""
    places = np.arange(1, len(gains) + 1)
    return float((gains / np.log2(np.maximum(places, 2))).sum())


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _require_people(truth: Mapping[str, object]) -> None:
    if not truth:
        raise ValueError("There is nobody to measure: the truth is empty.")
