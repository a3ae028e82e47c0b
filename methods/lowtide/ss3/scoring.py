"""Posts to vectors, a batch at a time: the sum of each post's global values (Equation 1)."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from lowtide.ss3.model import Model
from lowtide.ss3.tokens import tokenise


class Lexicon:
    """Chosen categories of several models in one table, so that a term is looked up once."""

    def __init__(self, columns: Sequence[tuple[Model, str]]) -> None:
        terms = sorted({term for model, _ in columns for term in model.values})
        # Number 0 is every term that no model values.
        self._numbers = {term.encode(): number for number, term in enumerate(terms, 1)}
        self._values = np.zeros((len(columns), len(terms) + 1))
        for column, (model, category) in zip(self._values, columns, strict=True):
            index = model.categories.index(category)
            for term, values in model.values.items():
                column[self._numbers[term.encode()]] = values[index]

    def sums(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """One row per text and one column per category.

        Values are added in reading order, so no bit of a sum depends on the other texts in the
        batch or on the other columns.
        """
        found: list[int] = []
        lengths = []
        for text in texts:
            before = len(found)
            found.extend(filter(None, map(self._numbers.get, tokenise(text), repeat(0))))
            lengths.append(len(found) - before)
        numbers = np.fromiter(found, np.intp, len(found))
        owners = np.repeat(np.arange(len(texts)), np.array(lengths, np.intp))
        sums = np.empty((len(texts), len(self._values)))
        for column, values in enumerate(self._values):
            sums[:, column] = np.bincount(owners, values[numbers], minlength=len(texts))
        return sums


def sides(model: Model) -> tuple[str, str]:
    """The (positive, negative) categories. Raises ValueError if the model names no positive."""
    if model.positive is None:
        raise ValueError(
            f"The model of {', '.join(model.categories)} does not say which category means risk. "
            "Train it with --positive and --negative."
        )
    return model.positive, model.categories[1 - model.categories.index(model.positive)]


class Scorer:
    """Scores posts for several two-category models at once."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = len(models)
        self._lexicon = Lexicon([(model, side) for model in models for side in sides(model)])

    def vectors(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """(positive, negative) per text and model, in shape (texts, models, 2)."""
        return self._lexicon.sums(texts).reshape(len(texts), self._models, 2)
