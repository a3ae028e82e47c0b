"""Labelled documents to a model."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from lowtide.ss3.calibration import Calibration
from lowtide.ss3.model import FORMAT_VERSION, Contents, Model
from lowtide.ss3.scoring import Scorer
from lowtide.ss3.tokens import tokenise
from lowtide.ss3.values import Hyperparameters

FOLDS = 5


class Document(NamedTuple):
    """A text and its category."""

    label: str
    text: str


def train(
    documents: Sequence[Document],
    hyperparameters: Hyperparameters,
    *,
    positive: str | None = None,
    min_documents: int = 1,
) -> Model:
    """Count the terms of each category, dropping those in fewer than `min_documents` documents.

    `positive` names which of two categories means risk. The model is then calibrated too, if each
    category has at least `FOLDS` documents. The order of the documents does not matter.
    Raises ValueError for fewer than two categories, or no terms.
    """
    categories = sorted({document.label for document in documents})
    if len(categories) < 2:
        found = f"only {categories[0]!r}" if categories else "no documents"
        raise ValueError(f"Training needs at least two categories, and found {found}.")
    if positive is not None and (positive not in categories or len(categories) != 2):
        raise ValueError(
            f"The positive category {positive!r} must be one of exactly two, and the documents "
            f"have {', '.join(categories)}."
        )
    contents = _count(documents, hyperparameters, positive, min_documents)
    if not contents.terms:
        raise ValueError(f"There is nothing to learn: no word is in {min_documents} or more texts.")
    if positive is not None:
        contents = msgspec.structs.replace(contents, calibration=calibrate(contents, documents))
    return Model(contents)


def calibrate(recipe: Contents, documents: Sequence[Document]) -> Calibration | None:
    """Fit to vectors from models that were made like `recipe` without the document they score.

    A model is far surer of its own training posts than of new ones, and a threshold set on those
    would not keep its budget. Returns None if there are too few documents.
    """
    # Copies of a post in different folds would be scored by a model that has seen them.
    distinct = sorted(set(documents))
    if min(Counter(document.label for document in distinct).values()) < FOLDS:
        return None
    vectors = np.empty((len(distinct), 2))
    for fold in range(FOLDS):
        rest = [document for index, document in enumerate(distinct) if index % FOLDS != fold]
        model = Model(_count(rest, recipe.hyperparameters, recipe.positive, recipe.min_documents))
        held_out = [document.text for document in distinct[fold::FOLDS]]
        vectors[fold::FOLDS] = Scorer([model]).vectors(held_out)[:, 0]
    return Calibration.fit(vectors, np.array([label == recipe.positive for label, _ in distinct]))


def _count(
    documents: Sequence[Document],
    hyperparameters: Hyperparameters,
    positive: str | None,
    min_documents: int,
) -> Contents:
    categories = tuple(sorted({document.label for document in documents}))
    counts: dict[str, Counter[bytes]] = {category: Counter() for category in categories}
    documents_with: Counter[bytes] = Counter()
    for label, text in documents:
        terms = tokenise(text)
        counts[label].update(terms)
        documents_with.update(set(terms))
    kept = sorted(term for term, found in documents_with.items() if found >= min_documents)
    return Contents(
        version=FORMAT_VERSION,
        categories=categories,
        terms=tuple(term.decode() for term in kept),
        counts=tuple(tuple(counts[category][term] for term in kept) for category in categories),
        # Checks the bounds, and makes 1 and 1.0 the same model.
        hyperparameters=msgspec.convert(msgspec.to_builtins(hyperparameters), Hyperparameters),
        min_documents=min_documents,
        positive=positive,
    )
