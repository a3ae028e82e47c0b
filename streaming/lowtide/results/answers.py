"""Goes through each person's answers once, and remembers what the study's counts need of them."""

from __future__ import annotations

import threading
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from lowtide.change.worsening import judge
from lowtide.config import Study
from lowtide.store import Store
from lowtide.store.participants import LABELS, label_that_counts

from .scales import Scales
from .validation import verdicts


class Judged(NamedTuple):
    """One person's answers, whether or not they raised an alert."""

    worsenings: Sequence[int]
    others: Sequence[int]
    """Both are sorted times. An answer that has no recent ones is in neither."""
    verdicts: dict[str, bool]
    """By task, whether the label that counts is positive."""
    is_settled: bool
    """False if a label lies in the future, and will count once its time has come."""


class JudgedAnswers:
    """Remembers by the stored answers' hash, so it is never out of date and names nobody.

    Threads may share one.
    """

    def __init__(self, store: Store, study: Study) -> None:
        self._store, self._settings, self._scales = store, study.labels, Scales(study)
        self._judged: dict[int, Judged] = {}
        self._judging = threading.Lock()

    def everyones(self) -> dict[str, Judged]:
        """Return the answers of each person who has any. Only what has changed is judged again."""
        with self._judging:
            now, found, kept = self._store.now_ms(), {}, {}
            for partition in self._store:
                roster = partition.roster()
                stored = LABELS.read(partition, ((person, (LABELS.field,)) for person in roster))
                for person, raw in zip(roster, stored, strict=True):
                    if raw:
                        judged = self._judged.get(key := hash(raw)) or self._judge(raw, now)
                        found[person] = judged
                        if judged.is_settled:
                            kept[key] = judged
            self._judged = kept
            return found

    def _judge(self, raw: bytes, now: int) -> Judged:
        answers = LABELS.decode(raw).answers
        worse: list[int] = []
        other: list[int] = []
        for scale, totals in self._scales.series(answers).items():
            for (time, _), recent, is_worse in judge(totals, scale.points, scale.cutoff):
                if recent:
                    (worse if is_worse else other).append(time)
        return Judged(
            array("q", sorted(worse)),
            array("q", sorted(other)),
            verdicts(answers, self._settings, now),
            all(label_that_counts(own[-1:], now) for own in answers.values() if own),
        )
