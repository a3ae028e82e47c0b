"""From a post's vector to a step of the CUSUM, and from a false-alert budget to its threshold."""

import math
from typing import Annotated, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

_FLOOR = 0.001  # keeps the logarithm of an empty component finite
_BINS_PER_UNIT = 20


class Calibration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A post's log-likelihood ratio r, and how r is spread over posts by people not at risk.

    r = intercept + positive * log(0.001 + the post's positive sum) + the same for negative
    """

    intercept: float
    positive: float
    negative: float
    controls: Annotated[
        tuple[tuple[float, Annotated[int, msgspec.Meta(ge=1)]], ...], msgspec.Meta(min_length=1)
    ]
    """A histogram of the negative training posts: (r rounded up, number of posts)."""

    @classmethod
    def fit(cls, vectors: NDArray[np.float64], at_risk: NDArray[np.bool_]) -> Self | None:
        """Fit to (positive, negative) vectors from models that had not seen their posts.

        Returns None unless both classes have a post with a known term.
        """
        known = vectors.any(axis=1)
        features, at_risk = np.log(_FLOOR + vectors[known]), at_risk[known]
        if at_risk.all() or not at_risk.any():
            return None

        from sklearn.linear_model import LogisticRegression

        # With balanced classes the log-odds are a log-likelihood ratio.
        fitted = LogisticRegression(class_weight="balanced", tol=1e-8, max_iter=1000)
        fitted.fit(features, at_risk)
        # Rounded, so that a machine's last bits do not reach the model's id.
        intercept, positive, negative = np.round([*fitted.intercept_, *fitted.coef_[0]], 4).tolist()
        ratios = intercept + features[~at_risk] @ [positive, negative]
        bins, posts = np.unique(np.ceil(ratios * _BINS_PER_UNIT).astype(int), return_counts=True)
        controls = zip((bins / _BINS_PER_UNIT).tolist(), posts.tolist(), strict=True)
        return cls(intercept, positive, negative, tuple(controls))

    def steps(self, vectors: NDArray[np.float64], q: float) -> NDArray[np.float64]:
        """log(1 - q + q e^r) for each (positive, negative) row; 0 for one with no known term."""
        logs = np.log(_FLOOR + vectors)
        ratios = self.intercept + self.positive * logs[:, 0] + self.negative * logs[:, 1]
        return np.where(vectors.any(axis=1), _dilute(ratios, q), 0.0)

    def threshold(self, false_alerts_per_10000_posts: float, q: float) -> float:
        """The h that keeps independent control posts within the budget, rounded up to 0.01.

        If the mean of e^(theta * step) over such posts is at most 1, the CUSUM needs on average at
        least e^(theta * h) of them to cross h. A true likelihood ratio has theta = 1; where the
        control posts show a heavier tail, theta is lowered until they meet the condition.

        Raises ValueError if control posts push the statistic up, since then no h is enough.
        """
        ratios, posts = np.array(self.controls).T
        steps = _dilute(ratios, q)
        for theta in np.arange(100, 0, -1) / 100:
            if np.logaddexp.reduce(theta * steps + np.log(posts / posts.sum())) <= 0:
                return (
                    math.ceil(100 * math.log(10_000 / false_alerts_per_10000_posts) / theta) / 100
                )
        raise ValueError(
            "This model tells its two categories apart too poorly to keep any false-alert budget. "
            "Train it on more documents."
        )


def _dilute(ratios: NDArray[np.float64], q: float) -> NDArray[np.float64]:
    """The ratio when only a share q of an at-risk person's posts show the risk."""
    return np.logaddexp(math.log1p(-q), math.log(q) + ratios)
