"""A search for hyperparameters by stratified cross-validation."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from sklearn.metrics import f1_score, roc_auc_score

from lowtide.ss3 import counting
from lowtide.ss3.labels import Document
from lowtide.ss3.model import Model
from lowtide.ss3.values import Hyperparameters

Metric = Literal["f1", "accuracy", "auc"]


class Trial(NamedTuple):
    """How one set of hyperparameters did: the mean and standard deviation over the folds."""

    hyperparameters: Hyperparameters
    mean: float
    deviation: float


def search(
    documents: Sequence[Document],
    candidates: Sequence[Hyperparameters],
    metric: Metric,
    *,
    folds: int,
    ngrams: int,
    min_documents: int,
) -> list[Trial]:
    """Try each candidate, and return them best first; the earlier wins a tie.

    Each fold is counted once, since counts do not depend on hyperparameters. `f1` is the mean over
    categories, and a text with no known term is a miss. `auc` is the mean over categories of how
    well each one's share of a text's vector ranks its texts above the rest.
    """
    template = counting.count(documents, candidates[0], ngrams, min_documents, positive=None)
    if min(Counter(label for label, _ in set(documents)).values()) < folds:
        raise ValueError(
            f"{folds} folds need {folds} or more different documents in every category. "
            "Add documents, or lower --folds."
        )
    scores = []
    for counted, fold in counting.held_out(template, documents, folds):
        truth = np.array([template.categories.index(document.label) for document in fold])
        texts = [document.text for document in fold]
        models = (Model(replace(counted, hyperparameters=each)) for each in candidates)
        scores.append([_score(metric, truth, model.vectors(texts)) for model in models])
    means, deviations = np.mean(scores, axis=0).tolist(), np.std(scores, axis=0).tolist()
    return sorted(map(Trial, candidates, means, deviations), key=lambda trial: -trial.mean)


def _score(metric: Metric, truth: NDArray[np.intp], vectors: NDArray[np.float64]) -> float:
    categories = range(vectors.shape[1])
    if metric == "auc":
        totals = vectors.sum(axis=1, keepdims=True)
        even = np.full_like(vectors, 1 / len(categories))
        shares = np.divide(vectors, totals, out=even, where=totals > 0)
        return float(np.mean([roc_auc_score(truth == c, shares[:, c]) for c in categories]))
    predicted = np.where(vectors.any(axis=1), vectors.argmax(axis=1), -1)
    if metric == "accuracy":
        return float(np.mean(predicted == truth))
    return float(f1_score(truth, predicted, labels=categories, average="macro", zero_division=0))
