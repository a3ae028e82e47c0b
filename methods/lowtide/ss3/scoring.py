"""What the policies need of a text model, which posts it can read, and scoring with several."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from lowtide.ss3.calibration import AnyCalibration

Vectors = Callable[[Sequence[str]], NDArray[np.float64]]
"""Gives (positive, negative) for each text and model, in shape (texts, models, 2).

A model that counts words gives all four columns of `Scorer.rows`."""

_LEAST_KNOWN = 0.6
"""Languages in one script share short words by chance: German has "die", "was" and "in"."""

_Counts = TypeVar("_Counts", float, NDArray[np.float64])


class Word(msgspec.Struct, frozen=True, gc=False):
    """A word or bigram as written, at `post[start:end]`, and what it added to each sum."""

    text: str
    start: int
    end: int
    positive: float
    negative: float


class Language(NamedTuple):
    """How a model tells its own language from others: by the share of words that it knows."""

    least_known: float = _LEAST_KNOWN
    """A post is foreign if the model knows a smaller share of its words than this."""
    skips_foreign: bool = False
    """Whether a foreign post is left out of a reading. Models of format 1 read every post."""

    def shortfall(self, words: _Counts, known_words: _Counts) -> _Counts:
        """How many more known words a post would need. It is foreign if that is over 0."""
        return self.least_known * words - known_words


def least_known(word_counts: Sequence[int]) -> float:
    """The share for a model that counted its words this often.

    A model of few texts lacks many words of its own language, so less is asked of it. The share of
    new words to expect is that of the words seen once (Good, 1953).

    >>> least_known([6, 2, 1, 1])
    0.48
    """
    return _LEAST_KNOWN * (1 - word_counts.count(1) / max(sum(word_counts), 1))


class TextModel(Protocol):
    """A model that weighs each post for and against a risk. It must never change."""

    @property
    def id(self) -> str:
        """A name that differs between any two models that could score a post differently."""

    @property
    def calibration(self) -> AnyCalibration | None:
        """What turns its sums into steps. Without one it cannot serve the `sequential` policy."""

    def sides(self) -> tuple[str, str]:
        """Return the (positive, negative) categories, or raise ValueError if none means risk."""

    def top_terms(self, category: str, n: int) -> list[tuple[str, float]]:
        """Return the terms that speak most for a category, with their values, largest first."""

    def explain(self, text: str) -> list[Word]:
        """Return the words that gave a text its sums, in reading order and without overlaps."""

    def __hash__(self) -> int: ...

    @classmethod
    def joint_vectors(cls, models: Sequence[Self]) -> Vectors:
        """Return a function that scores texts with all these models in one pass."""


def language_of(model: TextModel) -> Language:
    """The model's `language`, which only one that counts words needs to have."""
    return getattr(model, "language", Language())


class Scorer:
    """Scores posts for several models at once. Models of one class share the work."""

    def __init__(self, models: Sequence[TextModel]) -> None:
        self._models = len(models)
        self._groups: list[tuple[list[int], Vectors]] = []
        for kind in {type(model) for model in models}:
            columns = [at for at, model in enumerate(models) if type(model) is kind]
            self._groups.append((columns, kind.joint_vectors([models[at] for at in columns])))

    def vectors(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Return (positive, negative) for each text and model, in shape (texts, models, 2)."""
        return self.rows(texts)[:, :, :2]

    def rows(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Return (positive, negative, words, known words), in shape (texts, models, 4).

        The words are the writer's own. Both counts are 0 from a model that counts none.
        """
        found = np.zeros((len(texts), self._models, 4))
        for columns, vectors in self._groups:
            given = vectors(texts)
            found[:, columns, : given.shape[2]] = given
        return found
