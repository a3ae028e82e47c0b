"""Keeps, unseen, the results that a narrower enrolment excludes and nothing can work out again."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from lowtide.events.consent import POSTS, Consent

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


def basis_of(narrowing: Narrowing, first_day: int, last_day: int) -> Basis | None:
    """Return the basis of a result on these days, or None if the old consent covered none."""
    days = narrowing.days[(first_day <= narrowing.days) & (narrowing.days <= last_day)]
    if len(days):
        return Basis(int(days[0]), int(days[-1]), tuple(sorted(narrowing.sensors.latest)))
    # The days are gone, as during a rebuild, so it may rest on anything that was allowed.
    old = narrowing.old_consent
    first, last = max(first_day, old.first_day), min(last_day, old.last_day)
    return Basis(first, last, tuple(sorted(old.sources - {POSTS}))) if first <= last else None


class _Excluded(Struct, frozen=True):
    basis: Basis
    value: bytes | None
    """None once it has been put back. The basis stays, since its days may come back only later."""


class _SetAside(Table[_Excluded]):
    """Unseen, the behaviour scores and evidence that an enrolment excludes, until one covers them.

    A field is named `<table>/<field>`.
    """

    name = "set-aside"
    type = _Excluded
    is_derived = False

    def add_if_excluded(
        self,
        commit: Commit,
        participant: str,
        narrowing: Narrowing,
        place: tuple[Table[Any], str],
        days: tuple[int, int],
    ) -> bool:
        """Keep a copy of a table's field that rests on these days, if the consent excludes them.

        Returns whether it does. The caller must then take the result out of its table.
        """
        table, field = place
        earlier = self.all(commit, participant).get(name := f"{table.name}/{field}")
        basis = earlier.basis if earlier else basis_of(narrowing, *days)
        if basis is None or basis.lies_within(narrowing.consent):
            return False
        if not (earlier and earlier.value):
            (raw,) = table.read(commit, [(participant, (field,))])
            self.put(commit, participant, {name: _Excluded(basis, raw)})
        return True

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        """Put back what the consent covers again."""
        for name, excluded in self.all(commit, participant).items():
            if excluded.value and excluded.basis.lies_within(narrowing.consent):
                table, _, field = name.partition("/")
                commit.put(commit.keys.person(table, participant), {field: excluded.value})
                self.put(commit, participant, {name: _Excluded(excluded.basis, None)})


SET_ASIDE = _SetAside()
