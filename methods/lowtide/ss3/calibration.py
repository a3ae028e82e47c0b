"""From a post's vector to a step of the CUSUM, and from a false-alert budget to its threshold."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

MAX_RATIO = 4.0
"""No post counts for more than odds of e^4, about 55 to 1. The regression gives a few ordinary
posts far more, and a threshold high enough for those would delay every true alert."""

SAFETY_FACTOR = 10
"""The threshold aims this far under the budget. The rate depends on a few rare posts, so on new
posts it can be several times what the training posts predict."""

_FLOOR, _REGRESSION_FLOOR = 0.001, 0.01  # keep the logarithm of an empty sum finite
_FEW_POSTS = 100  # a source with this many posts of a length has half the weight of a large one
_FIRST, _SECOND = np.array([0, 0, 1]), np.array([1, 2, 2])  # the factors of each product
_BINS_PER_UNIT = 20
_LEVELS = 200
_THRESHOLDS = [twentieths / 20 for twentieths in range(1, 1001)]

_Three = tuple[float, float, float]
Histogram = Annotated[
    tuple[tuple[float, Annotated[int, msgspec.Meta(ge=1)]], ...], msgspec.Meta(min_length=1)
]
"""(r rounded up, number of posts)."""


class _Calibrated(msgspec.Struct, frozen=True):
    """Turns a post's log-likelihood ratio r into steps and thresholds, in either format."""

    def ratios(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return r for each row of `Scorer.rows`."""
        raise NotImplementedError

    @property
    def writers(self) -> tuple[Histogram, ...]:
        """How r is spread over the posts of each kind of ordinary writer."""
        raise NotImplementedError

    def steps(self, rows: NDArray[np.float64], q: float) -> NDArray[np.float64]:
        """log(1 - q + q e^r) for each row; 0 for one with no known term."""
        is_known = np.logical_or(rows[:, 0], rows[:, 1])
        return np.where(is_known, _mixture_ratio(self.ratios(rows), q), 0.0)

    def threshold(self, false_alerts_per_10000_posts: float, q: float) -> float:
        """The lowest h, in steps of 0.05, that keeps every kind of writer within the budget.

        Their posts are taken as independent. Raises ValueError if there is none up to 50.
        """
        allowed = false_alerts_per_10000_posts / 10_000 / SAFETY_FACTOR
        index = 0
        for histogram in self.writers:
            index = _first_within(allowed, histogram, q, index)
        if index == len(_THRESHOLDS):
            raise ValueError(
                f"The model cannot keep to {false_alerts_per_10000_posts:g} false alerts per "
                "10,000 posts. Train it on more documents, or allow more false alerts."
            )
        return _THRESHOLDS[index]


class Calibration(_Calibrated, frozen=True, forbid_unknown_fields=True):
    """Format 1: r, and how it is spread over posts by people not at risk.

    r = intercept + positive * log(0.001 + the post's positive sum) + the same for negative,
    and at most `MAX_RATIO`, scaled down for a post whose two sums are under `full_weight`.
    """

    intercept: float
    positive: float
    negative: float
    full_weight: Annotated[float, msgspec.Meta(gt=0)]
    """The positive + negative that 95% of training posts reach. The regression knows nothing of
    shorter ones, and would take a lone "ok" for as strong a sign as a page of despair."""
    controls: Histogram
    """The negative training posts."""

    @classmethod
    def fit(cls, vectors: NDArray[np.float64], at_risk: NDArray[np.bool_]) -> Self | None:
        """Fit to (positive, negative) vectors from models that had not seen their posts.

        Returns None unless both classes have a post with a known term.
        """
        known = vectors.any(axis=1)
        vectors, at_risk = vectors[known], at_risk[known]
        if at_risk.all() or not at_risk.any():
            return None

        from sklearn.linear_model import LogisticRegression

        # With balanced classes the log-odds are a log-likelihood ratio.
        fitted = LogisticRegression(class_weight="balanced", tol=1e-8, max_iter=1000)
        fitted.fit(np.log(_FLOOR + vectors), at_risk)
        # Rounded, so that a machine's last bits do not reach the model's id.
        intercept, positive, negative = np.round([*fitted.intercept_, *fitted.coef_[0]], 4).tolist()
        full_weight = max(round(float(np.quantile(vectors.sum(axis=1), 0.05)), 4), _FLOOR)
        regression = cls(intercept, positive, negative, full_weight, controls=())
        return msgspec.structs.replace(
            regression, controls=_histogram(regression.ratios(vectors[~at_risk]))
        )

    def ratios(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        logs = np.log(_FLOOR + rows[:, :2])
        ratios = self.intercept + self.positive * logs[:, 0] + self.negative * logs[:, 1]
        weights = np.minimum(1.0, (rows[:, 0] + rows[:, 1]) / self.full_weight)
        return np.minimum(ratios, MAX_RATIO * weights)

    @property
    def writers(self) -> tuple[Histogram, ...]:
        return (self.controls,)

    def for_writers(self, writers: Iterable[NDArray[np.float64]]) -> Self:
        """Return a copy whose threshold is set by the first group of rows. Format 1 stores one."""
        return msgspec.structs.replace(self, controls=_histogram(self.ratios(next(iter(writers)))))


class Regression(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Format 2's log-likelihood ratio, from the logarithms of positive, negative and words."""

    intercept: float
    singles: _Three
    """The weight of each logarithm."""
    products: _Three
    """The weights of positive by negative, positive by words, and negative by words."""
    largest: _Three
    """The training posts' greatest logarithms. Products extrapolate badly beyond those,
    so a post that exceeds any of them is scaled down as a whole."""

    @classmethod
    def fit(
        cls, rows: NDArray[np.float64], at_risk: NDArray[np.bool_], sources: NDArray[np.intp]
    ) -> Self | None:
        """Fit to `Scorer.rows`, each with the number of its source. None if a class is missing."""
        if at_risk.all() or not at_risk.any():
            return None

        from sklearn.linear_model import LogisticRegression

        logs = _logs(rows)
        fitted = LogisticRegression(solver="newton-cholesky", tol=1e-8)
        fitted.fit(_features(logs), at_risk, _weights(rows[:, 2], at_risk, sources))
        # Rounded, so that a machine's last bits do not reach the model's id.
        found = np.round([*fitted.intercept_, *fitted.coef_[0], *logs.max(axis=0)], 4).tolist()
        return cls(found[0], tuple(found[1:4]), tuple(found[4:7]), tuple(found[7:]))

    def ratios(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """The ratio of each row, in which no bit depends on the other rows."""
        largest, weights = _as_arrays(self)
        counts = rows[:, :3]
        excess = np.maximum.reduce(counts / largest, axis=1, initial=1.0, keepdims=True)
        terms = _features(_logs(counts / excess)) * weights
        terms[:, 0] += self.intercept
        # Unlike a sum or a matrix product, this adds in a fixed order.
        return np.add.accumulate(terms, axis=1)[:, -1]


class LengthCalibration(_Calibrated, frozen=True, forbid_unknown_fields=True):
    """Format 2: r for a post of any length, and how it is spread for several kinds of writer.

    r is at most 0 for a post of `few_words`, and that limit rises evenly to `MAX_RATIO` at
    `full_words`. "Eating pizza with friends" names a topic, and has no room to say more about it.
    """

    regression: Regression
    few_words: float
    full_words: float
    controls: tuple[Histogram, ...]

    def __post_init__(self) -> None:
        if not 0 <= self.few_words < self.full_words:
            raise ValueError("full_words must be more than few_words")

    def ratios(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        weights = np.interp(rows[:, 2], (self.few_words, self.full_words), (0, 1))
        return np.minimum(self.regression.ratios(rows), MAX_RATIO * weights)

    @property
    def writers(self) -> tuple[Histogram, ...]:
        return self.controls

    def for_writers(self, writers: Iterable[NDArray[np.float64]]) -> Self:
        """Return a copy whose threshold keeps each of these groups of rows within the budget."""
        controls = dict.fromkeys(_histogram(self.ratios(rows)) for rows in writers)
        return msgspec.structs.replace(self, controls=tuple(controls))


AnyCalibration = Calibration | LengthCalibration


def _histogram(ratios: NDArray[np.float64]) -> Histogram:
    bins, posts = np.unique(np.ceil(ratios * _BINS_PER_UNIT).astype(int), return_counts=True)
    return tuple(zip((bins / _BINS_PER_UNIT).tolist(), posts.tolist(), strict=True))


@lru_cache(maxsize=256)
def _first_within(allowed: float, histogram: Histogram, q: float, start: int) -> int:
    """The index of the lowest threshold, from `start` on, that is crossed at most this often."""
    # One more post, as alarming as can be: no sample shows that such posts never occur.
    ratios, posts = np.array([*histogram, (MAX_RATIO, 1)]).T
    steps, shares = _mixture_ratio(ratios, q), posts / posts.sum()

    def holds(h: float) -> bool:
        return crossing_rate(steps, shares, h) <= allowed

    if 0 < start < len(_THRESHOLDS) and holds(_THRESHOLDS[start]):
        return start
    return bisect_left(_THRESHOLDS, True, lo=start, key=holds)


def alerts_per_10000_posts(steps: NDArray[np.float64], h: float) -> float:
    """The rate of crossings of h for a writer who draws posts with these steps at random."""
    rounded, posts = np.unique(steps.round(2), return_counts=True)
    return 10_000 * max(crossing_rate(rounded, posts / posts.sum(), h), 0.0)


def crossing_rate(steps: NDArray[np.float64], shares: NDArray[np.float64], h: float) -> float:
    """Crossings of h per post, for a CUSUM that restarts there and draws steps with these shares.

    The statistic is taken as a Markov chain on a grid from 0 to h, and a step that ends between
    two levels is split between them. An excursion starts at 0 and ends back there or over h, so
    the rate is its chance of ending over h, divided by its mean length.
    """
    levels = np.arange(_LEVELS + 1)
    landing = np.maximum(levels[:, None] + steps * (_LEVELS / h), 0)
    crosses = landing > _LEVELS
    lower = np.minimum(landing, _LEVELS - 1).astype(int)
    stays = shares * ~crosses
    moves = np.zeros((_LEVELS + 1, _LEVELS + 1))
    np.add.at(moves, (levels[:, None], lower), stays * (lower + 1 - landing))
    np.add.at(moves, (levels[:, None], lower + 1), stays * (landing - lower))
    moves[:, 0] = 0
    per_post = np.column_stack([crosses @ shares, np.ones(_LEVELS + 1)])
    chance, length = np.linalg.solve(np.eye(_LEVELS + 1) - moves, per_post)[0]
    return float(chance / length)


def _mixture_ratio(ratios: NDArray[np.float64], q: float) -> NDArray[np.float64]:
    """The ratio, given that only a share q of an at-risk person's posts show the risk."""
    return np.log(1 - q + q * np.exp(ratios))


@lru_cache(maxsize=64)
def _as_arrays(regression: Regression) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return np.exp(regression.largest), np.array(regression.singles + regression.products)


def _logs(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.log(_REGRESSION_FLOOR + rows[:, :3])


def _features(logs: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.concatenate((logs, logs.take(_FIRST, axis=1) * logs.take(_SECOND, axis=1)), axis=1)


def _weights(
    words: NDArray[np.float64], at_risk: NDArray[np.bool_], sources: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Weights that balance the classes among posts of like length, and the sources within a class.

    With balanced classes the log-odds are a log-likelihood ratio. Balancing them at each length
    keeps length itself from being evidence, which it would be if one class came from a forum and
    the other from comments. Balancing sources keeps a large, easy one from hiding a hard one.
    """
    bands = np.log2(1 + words).astype(int)
    cells = bands * (sources.max() + 1) + sources
    shares = 1 / (np.bincount(cells)[cells] + _FEW_POSTS)
    posts, totals = np.zeros((2, bands.max() + 1, 2))
    places = bands, at_risk.astype(int)
    np.add.at(posts, places, 1)
    np.add.at(totals, places, shares)
    # A band that lacks a class counts as one post, so that classes of unlike lengths still fit.
    weights: NDArray[np.float64] = np.maximum(posts.min(axis=1), 1)[bands] * shares / totals[places]
    return weights
