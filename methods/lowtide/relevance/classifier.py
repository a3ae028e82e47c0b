"""Algorithm 3: each selected profile casts a vote, and the majority decides."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lowtide.relevance.base import Classifier, Prediction, Rows
from lowtide.relevance.base import Vote as Vote
from lowtide.relevance.cohort import Cohort
from lowtide.relevance.profiles import (
    TOLERANCE,
    Floats,
    Profile,
    build_profiles,
    relevance,
)
from lowtide.relevance.selection import select

_NO_FEATURE = "No feature tells the positive from the negative labelled participants."
_NO_VOTE = (
    "In the selected features, this participant's days are missing, constant or unrelated to "
    "those of every labelled participant."
)


class RelevanceClassifier(Classifier):
    """Predicts a label from the labelled people whose days are most relevant to a person's own.

    >>> dates = np.arange("2026-03-02", "2026-03-06", dtype="datetime64[D]")
    >>> rising, peaked = [1, 2, 3, 4], [1, 4, 3, 2]
    >>> def cohort(**steps):
    ...     values = np.array(list(steps.values()), dtype=np.float32)[:, :, None]
    ...     return Cohort(list(steps), dates, ["steps_total:day"], values)
    >>> training = cohort(a=rising, b=rising, c=rising, x=peaked, y=peaked, z=peaked)
    >>> classifier = RelevanceClassifier(training, {name: name in "abc" for name in "abcxyz"})
    >>> [p.positive for p in classifier.predict(cohort(new=[10, 25, 30, 90], z=peaked))]
    [True, False]
    """

    def _predict(self, train: Rows, people: Cohort) -> list[Prediction]:
        profiles, positive = build_profiles(self.members, train.tolist()), self.positive[train]
        ballots = []
        for index, threshold in select(profiles, positive).items():
            profile = profiles[index]
            patterns = profile.patterns_of(people, range(len(people.participants)))
            ballots.append(
                _votes(profile, threshold, relevance(patterns, profile.patterns), positive)
            )
        return _count(people.participants, ballots)


def _votes(
    profile: Profile, threshold: float, weights: Floats, positive: NDArray[np.bool_]
) -> list[Vote | None]:
    """Return a vote per row of `weights[people, training people]`, or None if the row is zero."""
    # To reach an interpolated quartile is to reach the observed value at or above it.
    place = -(-(len(positive) - 1) // 4)
    quartile = np.partition(weights, place, axis=1)[:, [place]]
    kept = weights * (weights >= quartile - TOLERANCE)
    totals = kept @ np.where(positive, 1.0, -1.0)
    return [
        Vote(
            profile.column,
            profile.days,
            score=round(total / weight, 6),
            threshold=round(threshold, 6),
            positive=total / weight > threshold + TOLERANCE,
        )
        if weight
        else None
        for total, weight in zip(totals.tolist(), kept.sum(axis=1).tolist(), strict=True)
    ]


def _count(participants: Sequence[str], ballots: list[list[Vote | None]]) -> list[Prediction]:
    """Turn `ballots[selected profiles][people]` into predictions. A tie is negative."""
    predictions = []
    for index, participant in enumerate(participants):
        votes = [vote for ballot in ballots if (vote := ballot[index]) is not None]
        if votes:
            share = sum(vote.positive for vote in votes) / len(votes)
            predictions.append(Prediction(participant, share, share > 0.5, votes=votes))
        else:
            predictions.append(Prediction(participant, reason=_NO_VOTE if ballots else _NO_FEATURE))
    return predictions
