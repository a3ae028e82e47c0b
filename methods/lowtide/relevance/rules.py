"""Algorithm 4: rules that say how a person's days differ from those of people unlike them.

Rules are the largest of many differences in few days. They describe, and prove nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from lowtide.relevance.base import Vote
from lowtide.relevance.cohort import (
    LOW,
    MIN_SHARED_DAYS,
    TOLERANCE,
    Cohort,
    Days,
    Floats,
    Levels,
    eligible,
    is_coverage,
    require_same_layout,
)
from lowtide.relevance.contexts import MIN_PEOPLE, Pair, best_pairs
from lowtide.relevance.profiles import impute, standardise, tertiles
from lowtide.relevance.wording import describe_epoch, describe_feature, split

Level = Literal["low", "medium", "high"]
_NAMES: tuple[Level, ...] = ("low", "medium", "high")
# Words by which our own, RAPIDS' and GLOBEM's feature names give away their sensor.
_SENSORS = {
    "screen": "screen",
    "call": "call",
    "calls": "call",
    "bluetooth": "bluetooth",
    "location": "location",
    "locations": "location",
    "campus": "location",
    "steps": "steps",
    "sleep": "sleep",
    "heart": "heart_rate",
    "heartrate": "heart_rate",
    "message": "message",
    "messages": "message",
    "app": "app",
    "applications": "app",
    "activity": "activity",
}


class Condition(Struct, frozen=True):
    """A feature in the low, medium or high third of a person's own days."""

    feature: str
    level: Level


class Side(Struct, frozen=True):
    """What the feature did in a rule's context, for the person or for the group's pooled days.

    Attributes:
        level: Its most common level there. A tie goes to the lower.
        support: `context_days / measured_days`.
        confidence: `level_days / context_days`.
        measured_days: Days on which the feature has a value.
        context_days: Those of them on which the context held.
        level_days: Those of them on which the feature was at `level`.
    """

    level: Level
    support: float
    confidence: float
    measured_days: int
    context_days: int
    level_days: int


class Rule(Struct, frozen=True):
    """A pair of rules with one context. Stored in alerts, and names nobody.

    Attributes:
        epoch: That of the feature and of the whole context; empty if the column names none.
        context: One to three conditions that all hold.
        group_size: The people in the comparison group. Its context days come from three or more.
        gap: The absolute difference between the two confidences.
    """

    feature: str
    epoch: str
    days: Days
    context: list[Condition]
    person: Side
    group: Side
    group_size: int
    gap: float
    sentence: str

    @property
    def contrasts(self) -> bool:
        """Whether the person and the group are at different levels."""
        return self.person.level != self.group.level


class RuleMiner:
    """Explains votes by comparing a person with the negative-labelled people least like them.

    Like the classifier, it uses the people who have a label and data on at least half the days.
    `name` puts a feature into words for the rules' sentences.
    """

    def __init__(
        self,
        training: Cohort,
        labels: Mapping[str, bool],
        name: Callable[[str], str] = describe_feature,
    ) -> None:
        self._name = name
        usable = set(eligible(training, labels))
        rows = [row for row, p in enumerate(training.participants) if p in usable]
        self._training = training
        self._rows = np.array(rows, dtype=np.intp)
        members = [training.participants[row] for row in rows]
        self._negative = {p: index for index, p in enumerate(members) if not labels[p]}
        self._positions = {column: index for index, column in enumerate(training.columns)}
        # Kept for later alerts: the tertiles of an epoch's conditions, `[people, features, days]`,
        # and a profile's tertiles with their imputed, standardised series.
        self._levels: dict[tuple[str, Days], Levels] = {}
        self._profiles: dict[tuple[str, Days], tuple[Levels, Floats]] = {}
        # By epoch and then name, so that the order of the columns decides no tie.
        self._conditions: dict[str, list[tuple[str, str, int]]] = {}
        for column, position in sorted(self._positions.items()):
            feature, epoch = split(column)
            if not is_coverage(feature):
                self._conditions.setdefault(epoch, []).append((feature, _sensor(feature), position))

    def rules(self, cohort: Cohort, participant: str, votes: Sequence[Vote]) -> list[Rule]:
        """Return up to three rules for each vote's profile, all sorted by gap, largest first.

        Equal gaps keep the order of the votes. A profile has no rule if fewer than three people
        can be compared, or no context has enough days. The person's own label plays no part.

        Raises:
            ValueError: If the dates or columns are not those of the training cohort, or the
                participant or a vote's column is unknown.
        """
        require_same_layout(cohort, self._training)
        own = cohort.values[cohort.row(participant)]
        others = [index for other, index in self._negative.items() if other != participant]
        rules = []
        for column, days in dict.fromkeys((vote.column, vote.days) for vote in votes):
            if column not in self._positions:
                raise ValueError(f"The cohort has no column {column!r}.")
            rules += self._mine(own, np.array(others, dtype=np.intp), column, days)
        return sorted(rules, key=lambda rule: -rule.gap)

    def _mine(
        self, own: NDArray[np.float32], others: NDArray[np.intp], column: str, days: Days
    ) -> list[Rule]:
        values, position = self._training.values, self._positions[column]
        dates = np.flatnonzero(np.is_busday(self._training.dates) == (days == "weekdays"))
        feature, epoch = split(column)
        sensor = _sensor(feature)
        conditions = self._conditions.get(epoch, [])
        is_candidate = [each[1] != sensor for each in conditions]
        candidates = list(compress(conditions, is_candidate))
        if len(dates) < MIN_SHARED_DAYS or len(others) < MIN_PEOPLE or not candidates:
            return []
        person = tertiles(own[None, dates, position])
        if (column, days) not in self._profiles:
            donors = tertiles(values[self._rows[:, None], dates, position])
            self._profiles[column, days] = donors, standardise(impute(donors, donors))
        donors, patterns = self._profiles[column, days]
        group = others[_most_opposed(patterns[others] @ standardise(impute(person, donors))[0])]
        if len(group) < MIN_PEOPLE:
            return []

        positions = [place for _, _, place in candidates]
        if (epoch, days) not in self._levels:
            places = [place for _, _, place in conditions]
            series = values.take(places, axis=2)[self._rows[:, None], dates]
            self._levels[epoch, days] = tertiles(series.mT.copy())
        theirs = self._levels[epoch, days][group][:, is_candidate].swapaxes(0, 1)
        own_levels = tertiles(own[dates].T[positions])
        features = np.concatenate([own_levels[:, None], theirs], axis=1)
        outcome = np.concatenate([person, donors[group]])
        measured = np.count_nonzero(outcome, axis=1).tolist()
        names = [name for name, _, _ in candidates]
        return [
            _rule(column, days, names, pair, measured, self._name)
            for pair in best_pairs(features, outcome)
        ]


def _most_opposed(correlations: Floats) -> NDArray[np.intp]:
    """Return the top quartile of the negatively correlated, or three if that is more.

    Everyone who ties with the last is taken too, so that no id or order decides.
    """
    negative = np.sort(correlations[correlations < -TOLERANCE])
    if len(negative) < MIN_PEOPLE:
        return np.array([], dtype=np.intp)
    last = negative[max(MIN_PEOPLE, -(-len(negative) // 4)) - 1]
    return np.flatnonzero(correlations <= last + TOLERANCE)


def _sensor(feature: str) -> str:
    """Return the sensor that a feature's name mentions first, or else the name itself."""
    words = re.split(r"[\W_]+", feature.lower())
    return next((_SENSORS[word] for word in words if word in _SENSORS), feature)


def _side(counts: list[int], measured: int) -> Side:
    most, total = max(counts), sum(counts)
    level = _NAMES[counts.index(most)]
    return Side(level, round(total / measured, 6), round(most / total, 6), measured, total, most)


def _rule(
    column: str,
    days: Days,
    names: list[str],
    pair: Pair,
    measured: list[int],
    name: Callable[[str], str],
) -> Rule:
    """Word a pair. `measured` counts the days of the person and then of each of the group."""
    feature, epoch = split(column)
    context = [Condition(names[index], _NAMES[level - LOW]) for index, level in pair.context]
    person, group = _side(pair.person, measured[0]), _side(pair.group, sum(measured[1:]))
    size = len(measured) - 1
    gap = abs(person.level_days / person.context_days - group.level_days / group.context_days)
    opening = f"On {days} {describe_epoch(epoch)}".strip()
    when = " and ".join(f"{name(each.feature)} was {each.level}" for each in context)
    sentence = (
        f"{opening}, when {when}, this person's {name(feature)} was {person.level} "
        f"{_figures(person)}. On such days in a comparison group of {size} people labelled "
        f"negative, it was {group.level} {_figures(group)}. "
        "Levels are relative to each person's own days."
    )
    return Rule(feature, epoch, days, context, person, group, size, round(gap, 6), sentence)


def _figures(side: Side) -> str:
    return f"on {side.level_days} of {side.context_days} days"
