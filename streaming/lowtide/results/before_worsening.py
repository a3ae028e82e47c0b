"""Counts how often each kind of alert came before a worsening, and before other answers."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowtide.events.inputs import DAY_MS

from .answers import Judged
from .tally import KINDS, Tally

DAYS_BEFORE = 14
_ENOUGH = 10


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


def alerts_before(
    tally: Tally, everyone: Mapping[str, Judged], *, with_text: bool = True
) -> list[AlertsBefore]:
    """Return the counts for change and text alerts, and for behaviour alerts if there are any.

    An answer that has no recent ones could not have been a worsening, and is left out.
    """
    worsenings = sum(len(each.worsenings) for each in everyone.values())
    others = sum(len(each.others) for each in everyone.values())
    rows = []
    for kind in KINDS:
        times: dict[str, list[int]] = {}
        for found in (each for (of_kind, _), each in tally.alerts.items() if of_kind == kind):
            for person, own in found.items():
                times.setdefault(person, []).extend(own)
        if times or kind == "change" or (kind == "text" and with_text):
            alerted = [(everyone[person], times[person]) for person in times.keys() & everyone]
            worse = sum(_preceded(each.worsenings, own) for each, own in alerted)
            other = sum(_preceded(each.others, own) for each, own in alerted)
            rows.append(AlertsBefore(kind, worsenings, others, worse, other))
    return rows


def _preceded(answers: Sequence[int], alerts: list[int]) -> int:
    """Count the answers, whose times are sorted, that have any of these alerts before them."""
    found: set[int] = set()
    for time in alerts:
        last = time + DAYS_BEFORE * DAY_MS
        found.update(range(bisect_left(answers, time), bisect_right(answers, last)))
    return len(found)
