"""Finds the ids that another may be a slip for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from unicodedata import category, normalize

from lowtide.store import Store

from .audit import everyone


def plain_id(participant: str) -> str:
    """Return an id without its letter case, spaces, invisible characters and Unicode form."""
    folded = "".join(normalize("NFKC", normalize("NFKC", participant).casefold()).split())
    return folded if folded.isascii() else "".join(c for c in folded if category(c) != "Cf")


def lookalikes(new: Collection[str], known: Iterable[str]) -> dict[str, list[str]]:
    """Return, for each new id that has any, the other ids with the same `plain_id`."""
    by_plain = _by_plain_id({*new, *known})
    others = {each: [*filter(each.__ne__, by_plain[plain_id(each)])] for each in new}
    return {each: alike for each, alike in others.items() if alike}


def similar_ids(store: Store, typed: str) -> list[str]:
    """Return up to three known ids that `typed` may be a slip for, likeliest first."""
    by_plain = _by_plain_id(everyone(store))
    close = get_close_matches(plain_id(typed), by_plain, cutoff=0.5)
    return [person for plain in close for person in by_plain[plain]][:3]


def _by_plain_id(people: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for person in sorted(people):
        found[plain_id(person)].append(person)
    return found
