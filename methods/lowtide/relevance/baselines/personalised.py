"""Personalized Logistic Regression, after Lengerich et al. 2019: coefficients for each person."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsRegressor

from lowtide.relevance.baselines.standard import aggregates, scaled
from lowtide.relevance.cohort import Cohort, Flags, Floats
from lowtide.relevance.profiles import ratio

_RANK = 10
_NEIGHBOURS = 3


def personalised_regression(training: Cohort, positive: Flags, test: Cohort) -> Flags:
    """Place people by the first half of their days, and classify them by the second.

    A test person takes the mean coefficients of the three training people placed nearest.
    """
    middle = len(training.dates) // 2
    early, late = slice(middle), slice(middle, None)
    places, new_places = _embed(*scaled(aggregates(training, early), aggregates(test, early)))
    known, new = scaled(aggregates(training, late), aggregates(test, late))
    population = LogisticRegression(max_iter=1000).fit(known, positive)
    own = _departures(known, positive, population.decision_function(known), places)
    nearest = cdist(new_places, places).argsort(axis=1)[:, :_NEIGHBOURS]
    logits = population.decision_function(new) + (own[nearest].mean(axis=1) * new).sum(axis=1)
    return np.asarray(logits > 0)


def _embed(known: Floats, new: Floats) -> tuple[Floats, Floats]:
    """t-SNE cannot place a newcomer, so each goes among their nearest training people."""
    perplexity = min(30, (len(known) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, method="exact", init="random", random_state=0)
    places = tsne.fit_transform(known)
    placer = KNeighborsRegressor(_NEIGHBOURS, weights="distance").fit(known, places)
    return places, placer.predict(new)


def _departures(features: Floats, positive: Flags, base: Floats, places: Floats) -> Floats:
    """Fit each person's departure from the population's coefficients, as loadings @ dictionary.

    The loss is the log loss, a ridge on the dictionary, and the squared mismatch between
    neighbours' squared distances in loadings and in places.
    """
    people = len(features)
    distances = cdist(places, places, "sqeuclidean")
    near = distances.argsort(axis=1).argsort(axis=1) <= _NEIGHBOURS
    near |= near.T
    distances = ratio(distances, distances[near].mean())

    def unpack(flat: Floats) -> tuple[Floats, Floats]:
        return flat[: people * _RANK].reshape(-1, _RANK), flat[people * _RANK :].reshape(_RANK, -1)

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        loadings, dictionary = unpack(flat)
        projected = features @ dictionary.T
        logits = base + (loadings * projected).sum(axis=1)
        residuals = (expit(logits) - positive)[:, None]
        mismatch = near * (cdist(loadings, loadings, "sqeuclidean") - distances)
        loss = (np.logaddexp(0, logits) - positive * logits).sum()
        loss += (dictionary**2).sum() / 2 + (mismatch**2).sum() / 8
        pull = mismatch.sum(axis=1, keepdims=True) * loadings - mismatch @ loadings
        gradients = residuals * projected + pull, (residuals * loadings).T @ features + dictionary
        return loss, np.concatenate([gradient.ravel() for gradient in gradients])

    start = np.zeros((people + features.shape[1]) * _RANK)
    start[: people * _RANK] = np.random.default_rng(0).normal(scale=0.1, size=people * _RANK)
    fit = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 50})
    loadings, dictionary = unpack(fit.x)
    return loadings @ dictionary
