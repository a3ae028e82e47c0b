"""Counts how often each kind of alert came before a worsening, and before other answers."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct, msgpack

from lowtide.change.worsening import judge
from lowtide.config import Study
from lowtide.events.inputs import DAY_MS
from lowtide.store import Store
from lowtide.store.inbox import Inbox
from lowtide.store.participants import LABELS

from .scales import Scales

DAYS_BEFORE = 14
_ENOUGH = 10


class _Label(Struct, frozen=True, gc=False):
    time: int
    instrument: str | None
    score: float | None


class _Labels(Struct):
    answers: dict[str, list[_Label]] = {}


_decode = msgpack.Decoder(_Labels).decode
_Judged = tuple[Sequence[int], Sequence[int]]
"""The sorted times of a person's worsenings, and of their other answers that have recent ones."""


@dataclass(frozen=True)
class AlertsBefore:
    """Answers that have recent ones, and those with an alert of one kind in the days before."""

    kind: str
    worsenings: int
    others: int
    before_worsenings: int
    before_others: int

    @property
    def is_too_few(self) -> bool:
        """Whether the two shares cannot be compared."""
        alerted = self.before_worsenings + self.before_others
        return min(self.worsenings, self.others, alerted) < _ENOUGH


class WorseningHistory:
    """A study's stored answers, whether or not they raised an alert. Threads may share one.

    It remembers what it has judged, so a further count costs only as much as has changed.
    """

    def __init__(self, store: Store, study: Study) -> None:
        self._store, self._scales = store, Scales(study)
        self._judged: dict[int, _Judged] = {}

    def alerts_before(self, shown: Store | None = None) -> list[AlertsBefore]:
        """Return the counts for change and text alerts, and for behaviour alerts if there are any.

        An answer that has no recent ones could not have been a worsening, and is left out. So is
        whoever is not in `shown`, a store that is limited to some groups.
        """
        shown, judged = shown or self._store, self._everyone()
        inbox, rosters = Inbox(shown), (partition.roster() for partition in shown)
        everyone = {person: judged[person] for some in rosters for person in judged.keys() & some}
        totals = [sum(len(each[side]) for each in everyone.values()) for side in (0, 1)]
        rows = []
        for kind in ("change", "text", "behavior"):
            if (times := inbox.times(kind)) or kind != "behavior":
                people = times.keys() & everyone.keys()
                worse, other = (
                    sum(_preceded(everyone[person][side], times[person]) for person in people)
                    for side in (0, 1)
                )
                rows.append(AlertsBefore(kind, totals[0], totals[1], worse, other))
        return rows

    def _everyone(self) -> dict[str, _Judged]:
        everyone, judged = {}, {}
        for partition in self._store:
            roster = partition.roster()
            stored = LABELS.read(partition, ((person, (LABELS.field,)) for person in roster))
            for person, raw in zip(roster, stored, strict=True):
                if raw:
                    key = hash(raw)
                    everyone[person] = judged[key] = self._judged.get(key) or self._judge(raw)
        self._judged = judged
        return everyone

    def _judge(self, raw: bytes) -> _Judged:
        worse: list[int] = []
        other: list[int] = []
        for scale, totals in self._scales.series(_decode(raw).answers).items():
            for (time, _), recent, is_worse in judge(totals, scale.points, scale.cutoff):
                if recent:
                    (worse if is_worse else other).append(time)
        return array("q", sorted(worse)), array("q", sorted(other))


def _preceded(answers: Sequence[int], alerts: list[int]) -> int:
    """Count the answers, whose times are sorted, that have any of these alerts before them."""
    found: set[int] = set()
    for time in alerts:
        last = time + DAYS_BEFORE * DAY_MS
        found.update(range(bisect_left(answers, time), bisect_right(answers, last)))
    return len(found)
