"""Seeded cohorts for the tests. People are p00, p01, ... and the even ones are positive."""

from dataclasses import replace

import numpy as np

from lowtide.relevance import MODELS, Cohort


def noise(seed, people, days, columns, missing=0.1):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(people, days, columns)).astype(np.float32)
    values[rng.random(values.shape) < missing] = np.nan
    return Cohort(
        participants=[f"p{index:02}" for index in range(people)],
        dates=np.datetime64("2026-03-02") + np.arange(days),
        columns=[f"f{index:03}:day" for index in range(columns)],
        values=values,
    )


def awkward(seed, people=11, days=16, columns=24):
    """Few distinct values, missing days, constant and repeated columns, and a pair of twins."""
    cohort = noise(seed, people, days, columns)
    rng = np.random.default_rng([seed, 1])
    values = cohort.values
    values[:, :, ::2] = values[:, :, ::2].round()
    values[:, :, 1] = values[:, :, 1] > 1
    values[:, :, 3] = values[:, :, 3] * 0 + 7
    values[:, :, 5] = np.nan
    values[:, :, 7] = values[:, :, 6]
    values[3:, :, 9] = np.nan
    values[rng.random((people, days)) < 0.15] = np.nan
    values[1] = values[0]
    values[2, days // 3 :] = np.nan
    return cohort


def labels_of(cohort, count=None):
    return {person: index % 2 == 0 for index, person in enumerate(cohort.participants[:count])}


def only(cohort, rows):
    participants = [cohort.participants[row] for row in rows]
    return replace(cohort, participants=participants, values=cohort.values[rows])


def held_out(model, cohort, labels):
    """Predict each labelled person from the other labelled people."""
    labelled = cohort.only([person for person in cohort.participants if person in labels])
    return MODELS[model](cohort, labels).predict(labelled)
