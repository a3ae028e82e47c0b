"""Posts to (positive, negative) vectors, for every task at once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lowtide.ss3.lexicon import Lexicon
from lowtide.ss3.model import Model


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
        self._lexicon = Lexicon(
            [(model.values, [*map(model.categories.index, sides(model))]) for model in models]
        )

    def vectors(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """(positive, negative) per text and model, in shape (texts, models, 2)."""
        return self._lexicon.sums(texts).reshape(len(texts), self._models, 2)
