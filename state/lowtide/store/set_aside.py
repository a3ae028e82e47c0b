"""Keeps, unseen, the results that a narrower enrolment excludes and nothing can work out again."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from lowtide.events.consent import Consent

from .commit import Commit
from .table import Narrowing, Table


class Basis(Struct, frozen=True):
    """The local days, both included, and the sensors on which a result rests."""

    first_day: int
    last_day: int
    sensors: tuple[str, ...]

    def lies_within(self, consent: Consent) -> bool:
        is_in_dates = consent.first_day <= self.first_day and self.last_day <= consent.last_day
        return is_in_dates and consent.sources.issuperset(self.sensors)


def excluded_basis(narrowing: Narrowing, first_day: int, last_day: int) -> Basis | None:
    """Return the basis of a result on these days, if the new consent does not cover it."""
    days = narrowing.days[(first_day <= narrowing.days) & (narrowing.days <= last_day)]
    if not len(days):
        return None
    basis = Basis(int(days[0]), int(days[-1]), tuple(sorted(narrowing.sensors.latest)))
    return None if basis.lies_within(narrowing.consent) else basis


class _Excluded(Struct, frozen=True):
    basis: Basis
    value: bytes


class _SetAside(Table[_Excluded]):
    """Under `<table>/<field>`, behaviour scores and alerts' evidence that an enrolment excludes."""

    name = "set-aside"
    type = _Excluded
    is_derived = False

    def add(
        self, commit: Commit, participant: str, table: Table[Any], field: str, basis: Basis
    ) -> None:
        """Keep another table's field as it is now, until a consent covers `basis` again."""
        (raw,) = table.read(commit, [(participant, (field,))])
        self.put(commit, participant, {f"{table.name}/{field}": _Excluded(basis, raw or b"")})

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        """Put back what the consent covers again."""
        for place, excluded in self.all(commit, participant).items():
            if excluded.basis.lies_within(narrowing.consent):
                table, _, field = place.partition("/")
                commit.put(commit.keys.person(table, participant), {field: excluded.value})
                self.put(commit, participant, {place: None})


SET_ASIDE = _SetAside()
