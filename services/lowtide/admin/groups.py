"""Checks the groups that a reviewer is given, and finds those that no reviewer sees."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lowtide.events.inputs import MAX_IDENTIFIER_CHARACTERS
from lowtide.store import Store
from lowtide.store.groups import Groups, group_key
from lowtide.store.study.accounts import Account, AccountStore

from .accounts import whom_it_sees


class GroupChoice(NamedTuple):
    groups: tuple[str, ...]
    """Each once, in order, and spelt as in the enrolments."""
    doubts: list[str]
    """A sentence for each that nobody is in and the account does not have yet."""


def choose_groups(study: Groups, typed: Iterable[str], had: Iterable[str] | None) -> GroupChoice:
    """Read the names of groups, less blank ones. Raises ValueError for one that is too long."""
    names = {group_key(name): name.strip() for name in typed if name.strip()}
    if any(len(name) > MAX_IDENTIFIER_CHARACTERS for name in names.values()):
        raise ValueError(f"A group's name has at most {MAX_IDENTIFIER_CHARACTERS} characters.")
    sizes = study.sizes()
    known = {group_key(name): name for name in (*sizes, *(had or ()))}
    listed = ", ".join(f"“{name}”" for name in sizes)
    there_are = f"The study's groups are {listed}." if sizes else "The study has no groups yet."
    return GroupChoice(
        tuple(known.get(key, names[key]) for key in sorted(names)),
        [f"Nobody is in a group “{names[key]}”. {there_are}" for key in names if key not in known],
    )


def groups_version(account: Account) -> dict[str, str]:
    """Return, in words, what a change of an account's groups rests on."""
    return {"Role": account.role, "Whom they see": whom_it_sees(account.limit)}


class Coverage(NamedTuple):
    group: str | None
    """None for the people who are in no group."""
    people: int
    reviewers: list[str]


def coverage(store: Store, study: Groups) -> list[Coverage]:
    """Return who reviews each group that has people or a reviewer, and those in no group."""
    reviewers = [each for each in AccountStore(store).accounts() if each.role == "reviewer"]
    sizes = study.sizes()
    given = (name for each in reviewers for name in each.groups or ())
    names = {group_key(name): name for name in (*given, *sizes)}

    def row(name: str | None, people: int) -> Coverage:
        key = group_key(name or "")
        seeing = (r.name for r in reviewers if r.groups is None or key in map(group_key, r.groups))
        return Coverage(name, people, list(seeing))

    rows = [row(name, sizes.get(name, 0)) for _, name in sorted(names.items())]
    others = sum(partition.participant_count() for partition in store) - sum(sizes.values())
    return [*rows, row(None, others)] if others > 0 else rows
