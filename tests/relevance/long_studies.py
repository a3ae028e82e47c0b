"""Seeded studies that last for months, judged day by day as the job judges them."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from lowtide.config.study import BehaviorSettings
from lowtide.relevance import MODELS, Cohort
from lowtide.relevance.spending import Spending, judge
from tests.relevance.cohorts import noise

SETTINGS = BehaviorSettings()


@dataclass(frozen=True)
class Design:
    """Every label is the toss of a coin, on the day of enrolment and again every `relabel` days.

    On the days in `planted`, those first labelled positive share a daily pattern in a quarter of
    the columns, with a standard deviation of `strength` times that of the noise.
    """

    people: int = 30
    days: int = 90
    columns: int = 8
    enrolling: int = 1
    relabel: int = 10_000
    tasks: int = 1
    models: tuple = ("relevance",)
    planted: range = range(0)
    strength: float = 2.0


def released_days(design, seed):
    """Yield each day, counted from 0, on which some model may raise alerts."""
    cohort = noise(seed, design.people, design.days, design.columns)
    rng = np.random.default_rng([seed, 1])
    values = cohort.values
    coins = rng.random((design.tasks, design.days // design.relabel + 1, design.people)) < 0.5
    # People differ, and follow the study's calendar more or less, whatever their labels.
    values += rng.normal(size=(design.people, 1, design.columns))
    values += rng.random((design.people, 1, 1)) * rng.normal(size=values.shape[1:])
    pattern = design.strength * rng.normal(size=(len(design.planted), design.columns // 4))
    values[np.ix_(coins[0, 0], design.planted, range(design.columns // 4))] += pattern
    starts = rng.integers(design.enrolling, size=design.people)
    values[np.arange(design.days) < starts[:, None]] = np.nan
    before = SETTINGS.window_days - 1
    values = np.pad(values, ((0, 0), (before, 0), (0, 0)), constant_values=np.nan)

    spending, names = Spending(), list(product(range(design.tasks), design.models))
    for day in range(design.days):
        dates = cohort.dates[day] + np.arange(-before, 1)
        window = Cohort(
            cohort.participants, dates, cohort.columns, values[:, day : day + before + 1]
        )
        for task, model in names:
            labels = {
                person: bool(coins[task, (day - start) // design.relabel, row])
                for row, (person, start) in enumerate(zip(cohort.participants, starts, strict=True))
                if start <= day
            }
            verdict = judge(
                spending,
                f"{task}/{model}",
                MODELS[model](window, labels),
                models=len(names),
                permutations=SETTINGS.permutations,
            )
            spending = verdict.spending
            if not verdict.held:
                yield day


def first_release(design, seed):
    return next(released_days(design, seed), None)
