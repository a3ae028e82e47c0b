"""Section 5 of the paper: a BDI level and 21 answers, guessed from a person's posts.

The estimate is unvalidated. Nothing may alert on it. The BDI-II's wording is under copyright, so
its items are known here only by their numbers and a few keywords.
"""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lowtide.ss3.histories import Post
from lowtide.ss3.measures import (
    CATEGORIES,
    HIGHEST_ANSWER,
    HIGHEST_LEVEL,
    ITEMS,
    QuestionnaireMeasures,
    category,
    questionnaire_measures,
)
from lowtide.ss3.model import Model, Scorer

RUNS = 1000
_Z_95 = 1.96
_FALL_PER_POINT = 3.0
LETTERED = (16, 18)
"""The items on sleep and appetite, whose answers above 0 say which way with an a or b."""

# The paper gives the patterns of items 1 to 4. The others are Lowtide's own.
_HINTS = (
    r"sad|unhappy",
    r"future|work out",
    r"fail",
    r"pleasure|enjoy",
    r"guilt",
    r"punish",
    r"(?:hate|dislike|disappointed in) myself|confidence",
    r"blam|critici[sz]|my fault",
    r"suicid|kill(?:ing)? myself|end my life",
    r"cry\b|crying|cried|cries|tears",
    r"restless|agitat|on edge",
    r"interest|bored",
    r"decid|decision|indecisi",
    r"worthless|useless",
    r"energy|drained",
    r"sleep|slept|insomnia",
    r"irrita|annoy|angry",
    r"appetite|hungry|eat(?:ing)?\b",
    r"concentrat|focus",
    r"tired|fatigue|exhaust",
    r"sex|libido",
)
_PATTERNS = [re.compile(rf"\b(?:{hint})") for hint in _HINTS]
_FIRST_PERSON = re.compile(r"\b(?:i|my)\b")
_SENTENCE_END = re.compile(r"[.!?\n\r]")

_Points = NDArray[np.int64]
"""Answers without their letters, in shape (runs, items)."""


class Estimate(NamedTuple):
    confidence: float
    level: int
    hinted: frozenset[int]
    """The items that the person's posts touch on, numbered from 1."""


class Interval(NamedTuple):
    """Where 95% of runs fall: `margin`, 1.96 standard deviations, either side of the mean."""

    mean: float
    margin: float


def confidence_value(positive: float, negative: float) -> float:
    """Equation 2, kept within [0, 1)."""
    if positive <= negative:
        return 0.0
    return min((positive - negative) / positive, math.nextafter(1, 0))


def depression_level(confidence: float) -> int:
    """Equations 3 and 4: each quarter of [0, 1) is spread over one category's levels.

    >>> depression_level(0.941)
    55
    """
    quarter, within = divmod(confidence * len(CATEGORIES), 1)
    lowest, highest = list(CATEGORIES.values())[int(quarter)]
    return lowest + math.floor((highest - lowest + 1) * within)


def hinted_items(texts: Iterable[str]) -> frozenset[int]:
    """The numbers of the items whose pattern shares a sentence with "I" or "my".

    >>> sorted(hinted_items(["I'm so tired. They failed. My future is sad"]))
    [1, 2, 20]
    """
    sentences = (sentence for text in texts for sentence in _SENTENCE_END.split(text.lower()))
    personal = "\n".join(filter(_FIRST_PERSON.search, sentences))
    return frozenset(item for item, hint in enumerate(_PATTERNS, 1) if hint.search(personal))


def estimate_levels(model: Model, histories: Mapping[str, Sequence[str]]) -> dict[str, Estimate]:
    """Estimate each participant from the texts of all their posts."""
    scorer = Scorer([model])
    estimates = {}
    for participant, texts in histories.items():
        confidence = confidence_value(*scorer.rows(texts)[:, 0, :2].sum(axis=0).tolist())
        estimates[participant] = Estimate(
            confidence, depression_level(confidence), hinted_items(texts)
        )
    return estimates


def fill(
    participant: str, estimate: Estimate, method: str, seed: int, runs: int = 1
) -> list[list[str]]:
    """The 21 answers of each run of one of `METHODS`. Level 0 answers 0 throughout.

    The draws depend on the arguments alone, so adding a person changes nobody else's answers.
    """
    if estimate.level == 0:
        return [["0"] * ITEMS for _ in range(runs)]
    digest = hashlib.sha256(f"{seed}/{method}/{participant}".encode()).digest()
    random = np.random.default_rng(list(digest))
    points = METHODS[method](estimate, random, runs)
    lettered = np.isin(np.arange(1, ITEMS + 1), LETTERED) & (points > 0)
    letters = np.where(lettered, random.choice(["a", "b"], points.shape), "")
    answers: list[list[str]] = np.char.add(points.astype("U1"), letters).tolist()
    return answers


def intervals(
    truth: Mapping[str, Sequence[str]], estimates: Mapping[str, Estimate], method: str, seed: int
) -> dict[str, Interval]:
    """Each measure's spread over `RUNS` fillings for everyone in `truth`, as in Table 8."""
    # Every measure is a mean over people, so one person's runs are held at a time.
    samples = np.zeros((RUNS, len(QuestionnaireMeasures._fields)))
    for person, real in truth.items():
        fillings = fill(person, estimates[person], method, seed, RUNS)
        samples += [questionnaire_measures({person: real}, {person: one}) for one in fillings]
    return {
        # Rounding clears the 1e-16 that arithmetic leaves on a measure that never varies.
        name: Interval(float(sample.mean()), round(_Z_95 * float(sample.std(ddof=1)), 12))
        for name, sample in zip(QuestionnaireMeasures._fields, samples.T / len(truth), strict=True)
    }


def questionnaire_report(
    model: Model,
    histories: Mapping[str, Sequence[Post]],
    real: Mapping[str, Sequence[str]],
    seed: int,
) -> dict[str, Any]:
    """Estimate each person's BDI answers, and measure them against the `real` ones, if any."""
    estimates = estimate_levels(
        model, {person: [post.text for post in posts] for person, posts in histories.items()}
    )
    answers = {
        method: {person: fill(person, each, method, seed)[0] for person, each in estimates.items()}
        for method in METHODS
    }
    report: dict[str, Any] = {"model": model.id, "seed": seed}
    report["estimates"] = [
        {
            "participant": person,
            "posts": len(histories[person]),
            "confidence": estimate.confidence,
            "level": estimate.level,
            "category": category(estimate.level),
            "answers": {method: answers[method][person] for method in METHODS},
        }
        for person, estimate in estimates.items()
    ]
    if real:
        report |= {"participants": len(real), "runs": RUNS, "measures": {}, "intervals": {}}
        for method in METHODS:
            report["measures"][method] = questionnaire_measures(real, answers[method])._asdict()
            spreads = intervals(real, estimates, method, seed)
            report["intervals"][method] = {name: each._asdict() for name, each in spreads.items()}
    return report


def _even(estimate: Estimate, random: Generator, runs: int) -> _Points:
    """The expected answer everywhere, with the remainder scattered: the total is the level."""
    expected, remainder = divmod(estimate.level, ITEMS)
    return (_shuffled(ITEMS, random, runs) < remainder).astype(np.int64) + expected


def _within_category(estimate: Estimate, random: Generator, runs: int) -> _Points:
    """Any total of the level's category, with its points scattered."""
    totals = random.integers(*CATEGORIES[category(estimate.level)], (runs, 1), endpoint=True)
    taken = _shuffled(HIGHEST_LEVEL, random, runs) < totals
    points: _Points = taken.reshape(runs, ITEMS, HIGHEST_ANSWER).sum(axis=2)
    return points


def _hinted(estimate: Estimate, random: Generator, runs: int) -> _Points:
    """The expected answer where the posts touch on the item, and `_uniform` elsewhere."""
    points = _uniform(estimate, random, runs)
    points[:, [item - 1 for item in estimate.hinted]] = estimate.level // ITEMS
    return points


def _uniform(estimate: Estimate, random: Generator, runs: int) -> _Points:
    """Anything from 0 to the level's share per item, rounded up."""
    return random.integers(0, math.ceil(estimate.level / ITEMS), (runs, ITEMS), endpoint=True)


def _peaked(estimate: Estimate, random: Generator, runs: int) -> _Points:
    """Each point away from the expected answer is a third as likely: our stand-in for Figure 6."""
    answers = np.arange(HIGHEST_ANSWER + 1)
    weights = _FALL_PER_POINT ** -np.abs(answers - estimate.level // ITEMS)
    return random.choice(answers, (runs, ITEMS), p=weights / weights.sum())


def _shuffled(count: int, random: Generator, runs: int) -> _Points:
    return random.permuted(np.tile(np.arange(count), (runs, 1)), axis=1)


METHODS: dict[str, Callable[[Estimate, Generator, int], _Points]] = {
    "UNSLA": _even,
    "UNSLB": _within_category,
    "UNSLC": _hinted,
    "UNSLD": _uniform,
    "UNSLE": _peaked,
}
