"""Goes through each person's answers once, and remembers what the study's counts need of them."""

from __future__ import annotations

import threading
from array import array
from collections.abc import Iterator, Sequence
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


class JudgedAnswers:
    """Remembers by the stored answers' hash, so it is never out of date and names nobody.

    Threads may share one.
    """

    def __init__(self, store: Store, study: Study) -> None:
        self._store, self._settings, self._scales = store, study.labels, Scales(study)
        self._judged: dict[int, Judged] = {}
        self._judging = threading.Lock()

    def of(self, store: Store) -> dict[str, Judged]:
        """Return the answers of each person in `store`, which may be a part of the study."""
        with self._judging:
            return {person: judged for person, _, judged in self._read(store)}

    def refresh(self) -> None:
        """Judge what is new in the whole study, and forget what is no longer stored."""
        with self._judging:
            stored = {key for _, key, _ in self._read(self._store)}
            self._judged = {key: each for key, each in self._judged.items() if key in stored}

    def _read(self, store: Store) -> Iterator[tuple[str, int, Judged]]:
        now = store.now_ms()
        for partition in store:
            roster = partition.roster()
            stored = LABELS.read(partition, ((person, (LABELS.field,)) for person in roster))
            for person, raw in zip(roster, stored, strict=True):
                if raw:
                    key = hash(raw)
                    yield person, key, self._judged.get(key) or self._judge(key, raw, now)

    def _judge(self, key: int, raw: bytes, now: int) -> Judged:
        answers = LABELS.decode(raw).answers
        worse: list[int] = []
        other: list[int] = []
        for scale, totals in self._scales.series(answers).items():
            for (time, _), recent, is_worse in judge(totals, scale.points, scale.cutoff):
                if recent:
                    (worse if is_worse else other).append(time)
        found = verdicts(answers, self._settings, now)
        judged = Judged(array("q", sorted(worse)), array("q", sorted(other)), found)
        # A label from the future counts once its time has come, with no change to what is stored.
        if all(label_that_counts(own[-1:], now) for own in answers.values() if own):
            self._judged[key] = judged
        return judged
