"""Scores posts with several models at once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lowtide.ss3.lexicon import Lexicon
from lowtide.ss3.model import Model


class Scorer:
    """Looks each term up once for all its models of one format.

    Raises ValueError if a model does not say which category means risk.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = len(models)
        self._lexicons: list[tuple[list[int], Lexicon]] = []
        formats = [model.contents.own_words_only for model in models]
        for own in set(formats):
            columns = [at for at, each in enumerate(formats) if each == own]
            entries = [models[at].entry for at in columns]
            self._lexicons.append((columns, Lexicon(entries, own_words_only=own)))

    def rows(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Return (positive, negative, words, known words), in shape (texts, models, 4).

        The words are the writer's own.
        """
        found = np.empty((len(texts), self._models, 4))
        for columns, lexicon in self._lexicons:
            found[:, columns] = lexicon.sums(texts).reshape(len(texts), len(columns), 4)
        return found
