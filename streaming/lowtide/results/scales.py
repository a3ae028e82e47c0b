"""Sorts a person's labels into a series of totals for each instrument that can show a worsening."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from heapq import merge
from math import ceil
from operator import attrgetter
from typing import NamedTuple, Protocol

from lowtide.change.worsening import Total
from lowtide.config import Study
from lowtide.config.instruments import look_up


class Scale(NamedTuple):
    """An instrument, under the study's spelling of its name, and what a worsening on it takes."""

    name: str
    points: float
    cutoff: float


class Answered(Protocol):
    """What is needed of a stored label."""

    @property
    def time(self) -> int: ...
    @property
    def instrument(self) -> str | None: ...
    @property
    def score(self) -> float | None: ...


class Scales:
    """A study's instruments that have points for a worsening."""

    def __init__(self, study: Study) -> None:
        self._labels, self._settings = study.labels, study.worsening
        self._scale_of = lru_cache(maxsize=4096)(self._find)

    def series(self, answers: Mapping[str, Iterable[Answered]]) -> dict[Scale, list[Total]]:
        """Return the dated, possible totals in `Labels.answers`, oldest first.

        An answer that is filed under two tasks counts once.
        """
        found: dict[Scale, dict[int, float]] = {}
        # Each task's are in order of date, which need not be that of their times.
        for each in merge(*(answers[task] for task in sorted(answers)), key=attrgetter("time")):
            score = each.score if each.time else None
            if score is not None and (scale := self._scale_of(each.instrument, score)):
                found.setdefault(scale, {})[each.time] = score
        return {scale: [*totals.items()] for scale, totals in found.items()}

    def _find(self, instrument: str | None, score: float) -> Scale | None:
        names = (*self._labels.cutoffs, *self._labels.all_instruments)
        name = look_up({name: name for name in names}, instrument)
        if not name or self._labels.impossibility(name, ceil(score)):
            return None
        points, cutoff = self._settings.points_of(name), self._labels.cutoff(name)
        return Scale(name, points, cutoff) if points and cutoff is not None else None
