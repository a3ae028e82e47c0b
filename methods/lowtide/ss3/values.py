"""SS3's global value, gv = lv * sg * sn: how much a term speaks for a category."""

from collections.abc import Sequence
from operator import add
from typing import Annotated, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from lowtide.invalid import msgspec_fault

Values = dict[str, tuple[float, ...]]
"""Terms, each with its global value per category."""


class Hyperparameters(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What turns counts into values. The counts do not depend on any of these."""

    sigma: Annotated[float, msgspec.Meta(gt=0, le=100)] = 0.455
    """Smoothness: the lower, the less a term's frequency matters."""
    lambda_: Annotated[float, msgspec.Meta(gt=0, le=100)] = msgspec.field(
        default=1.0, name="lambda"
    )
    """Significance: how far a term must stand out from the other categories."""
    rho: Annotated[float, msgspec.Meta(ge=0, le=100)] = 1.0
    """Sanction: the penalty on a term that stands out in several categories."""
    cutoff: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.3
    """Values under this share of their category's largest become 0."""
    raw_cutoff: bool = False
    """Compare the cut-off with the value itself, as the paper does."""
    min_count: Annotated[int, msgspec.Meta(ge=1)] = 2
    """A term seen fewer times in a category has no local value there."""

    def checked(self) -> Self:
        """A copy in which 1 and 1.0 are alike. Raises ValueError for a value out of range."""
        try:
            # A search with NumPy hands over its own kinds of number.
            return msgspec.convert(msgspec.to_builtins(self, enc_hook=np.generic.item), type(self))
        except msgspec.ValidationError as error:
            fault = msgspec_fault(error, type(self))
            raise ValueError(f"A hyperparameter is out of range: {fault}.") from None


def term_values(
    terms: Sequence[str], counts: Sequence[Sequence[int]], settings: Hyperparameters
) -> Values:
    """The terms that count in a text, from a row of counts per category.

    Words and bigrams are valued apart, each against its own commonest term and its own cut-off.
    A bigram counts only if its largest value exceeds the largest of its two words' sums.
    """
    table = np.array(counts, dtype=np.int64).T
    # Most terms are too rare to have a value, and they bear on no other term's.
    frequent = np.flatnonzero(table.max(axis=1) >= settings.min_count)
    paired = np.array([" " in terms[row] for row in frequent.tolist()], np.bool_)

    def valued(rows: NDArray[np.intp]) -> Values:
        values = global_values(table[rows], settings).tolist()
        return {terms[r]: tuple(v) for r, v in zip(rows.tolist(), values, strict=True) if any(v)}

    words, nothing = valued(frequent[~paired]), (0.0,) * len(counts)

    def apart(bigram: str) -> float:
        first, _, second = bigram.partition(" ")
        return float(max(map(add, words.get(first, nothing), words.get(second, nothing))))

    bigrams = valued(frequent[paired])
    return words | {term: values for term, values in bigrams.items() if max(values) > apart(term)}


def global_values(counts: NDArray[np.int64], settings: Hyperparameters) -> NDArray[np.float64]:
    """The value of each term (row) for each category (column), from counts of the same shape.

    >>> global_values(np.array([[8, 0], [2, 0], [0, 3]]), Hyperparameters(sigma=0.5)).tolist()
    [[1.0, 0.0], [0.5, 0.0], [0.0, 1.0]]
    """
    share = counts / counts.max(axis=0, initial=1)
    local = np.where(counts >= settings.min_count, share**settings.sigma, 0.0)
    significance = np.where(counts > 0, _significance(local, settings.lambda_), 0.0)
    values = local * significance * _sanction(significance) ** settings.rho
    scale = 1.0 if settings.raw_cutoff else values.max(axis=0, initial=0.0)
    return np.where(values >= settings.cutoff * scale, values, 0.0)


def _significance(local: NDArray[np.float64], lambda_: float) -> NDArray[np.float64]:
    categories = local.shape[1]
    median = np.sort(local, axis=1)[:, [(categories - 1) // 2]]
    # The deviation of two values says nothing about which stands out, so the smaller is the scale.
    spread = median if categories == 2 else np.abs(local - median).mean(axis=1, keepdims=True)
    distance = (local - median) / (lambda_ * np.where(spread > 0, spread, 1.0))
    return np.where(spread > 0, 0.5 + 0.5 * np.tanh(3 * distance - 3), local > 0)


def _sanction(significance: NDArray[np.float64]) -> NDArray[np.float64]:
    others = significance.shape[1] - 1
    elsewhere = significance.sum(axis=1, keepdims=True) - significance
    # Rounding can put the sum a hair over its bound, and a negative base has no fractional power.
    sanction: NDArray[np.float64] = np.maximum(others - elsewhere, 0) / (others * (elsewhere + 1))
    return sanction
