"""The questionnaires that Lowtide knows, and which answers to them are possible."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from lowtide.events.inputs import Task

Value = TypeVar("Value")
Items = Sequence[int | None]


class Instrument(Struct, frozen=True, forbid_unknown_fields=True):
    """A questionnaire whose total is the sum of its items."""

    items: Annotated[int, Meta(ge=1, le=200)]
    greatest_answer: Annotated[int, Meta(ge=1, le=100)]
    cutoff: float
    """The least total that is positive."""
    task: Task
    risk_item: int | None = None
    """The number of the item that asks about thoughts of death or self-harm."""
    reversed_items: tuple[int, ...] = ()
    """The numbers of the items whose greatest answer scores least."""
    least_answer: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        named = {*self.reversed_items, self.risk_item} - {None}
        if not named <= {*range(1, self.items + 1)}:
            raise ValueError(f"the items are numbered from 1 to {self.items}")
        if not self.least_total < self.cutoff <= self.greatest_total:
            span = f"above {self.least_total} and {self.greatest_total} at most"
            raise ValueError(f"`cutoff` must be {span}")
        if self.risk_item and (self.least_answer or self.risk_item in self.reversed_items):
            raise ValueError("a `risk_item` must be one on which 0 means no risk")

    @property
    def least_total(self) -> int:
        return self.items * self.least_answer

    @property
    def greatest_total(self) -> int:
        return self.items * self.greatest_answer

    def points(self, items: Items) -> list[int]:
        """Return what each possible answer scores, leaving out skipped items and codes for them."""
        least, greatest = self.least_answer, self.greatest_answer
        return [
            least + greatest - answer if number in self.reversed_items else answer
            for number, answer in enumerate(items[: self.items], 1)
            if answer is not None and least <= answer <= greatest
        ]

    def impossibility(self, name: str, score: float | None, items: Items | None) -> str | None:
        """Say why answers cannot be. A code for a missing answer, such as 99, would be positive."""
        if score is not None and score > self.greatest_total:
            return f"A {name} score is {self.greatest_total} at most."
        if score is not None and score < self.least_total:
            return f"A {name} score is {self.least_total} at least."
        if score is not None and score % 1:
            return f"A {name} score is a whole number, not {score:g}."
        if not items:
            return None
        if len(items) < self.items or any(each is not None for each in items[self.items :]):
            return f"{name} has {self.items} items, not {len(items)}."
        answers, points = [each for each in items if each is not None], self.points(items)
        if len(points) < len(answers):
            is_high = max(answers) > self.greatest_answer
            limit = (
                f"{self.greatest_answer} at most" if is_high else f"{self.least_answer} at least"
            )
            return f"A {name} item is {limit}. Leave a skipped one empty, or send null."
        most = sum(points) + (self.items - len(points)) * self.greatest_answer
        if score is not None and not sum(points) <= score <= most:
            return f"The {name} score is not the sum of its items."
        return None


# docs/participants.md names the sources.
INSTRUMENTS = {
    "PHQ-9": Instrument(9, 3, 10, "depression", risk_item=9),
    "PHQ-8": Instrument(8, 3, 10, "depression"),
    "PHQ-4": Instrument(4, 3, 3, "depression"),
    "PHQ-2": Instrument(2, 3, 3, "depression"),
    "BDI-II": Instrument(21, 3, 14, "depression", risk_item=9),
    "CES-D": Instrument(20, 3, 16, "depression", reversed_items=(4, 8, 12, 16)),
    "GAD-7": Instrument(7, 3, 10, "anxiety"),
}


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Return a name without the case and punctuation in which people's spellings differ."""
    return "".join(filter(str.isalnum, name.casefold())).replace("bdi2", "bdiii")


def look_up(table: Mapping[str, Value], name: str | None) -> Value | None:
    """Return the last entry for an instrument, however either spells its name."""
    return {plain_name(key): value for key, value in table.items()}.get(plain_name(name or ""))
