"""Gathers rows that have been read, from any kind of input, into valid events."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from lowtide.events.decoding import InvalidRecord, decode, encode
from lowtide.events.inputs import Event, SensorEvent
from lowtide.invalid import renamed

from .base import Events, ImportOptions, RefusedRow

MESSAGE_SAMPLES = 1_000
MAX_HELD_SAMPLES = 100_000
_REVISED_SAMPLES = frozenset({"steps", "sleep", "heart_rate"})

Fields = dict[str, Any]
Item = TypeVar("Item")


class Parsed(Struct, gc=False):
    """A row whose cells have been read. `fields` includes `participant`, as the row names it.

    `original` is the text that a dead letter keeps. With none, it keeps the refused message.
    """

    line: int
    fields: Fields
    original: str = ""
    titles: Mapping[str, str] | None = None
    """How a reason is to name each field, where its column has another name."""
    sender: str | None = None

    def refused(self, reason: str, code: str = "invalid_row") -> RefusedRow:
        """Return the row as one that cannot be used."""
        refusal = InvalidRecord(code, reason, b"", self.fields.get("participant"))
        return self.refused_as(refusal)

    def refused_as(self, refusal: InvalidRecord) -> RefusedRow:
        """Return a refusal with this row's line and text."""
        original = self.original.rstrip("\r\n").encode() or refusal.original
        return RefusedRow(self.line, refusal._replace(original=original))


Items = Iterator[Parsed | RefusedRow]


def name_sender(item: Item, sender: str | None) -> Item:
    """Give a sender, in place, to a row, an event that can have one, or a refused row's answers."""
    if sender:
        for each in item.refusal.legible if isinstance(item, RefusedRow) else [item]:
            if hasattr(each, "sender"):
                each.sender = sender
    return item


def each_row(items: Items, convert: Callable[[Parsed], Iterator[Any]]) -> Iterator[Any]:
    """Yield what `convert` makes of each usable row, and the other rows' refusals."""
    for item in items:
        if isinstance(item, RefusedRow):
            yield item
        elif item.sender:
            yield from (name_sender(each, item.sender) for each in convert(item))
        else:
            yield from convert(item)


def batched(
    event_type: str,
    items: Iterable[Parsed | RefusedRow],
    options: ImportOptions,
    are_samples: bool = True,
) -> Events:
    """Gather samples into each person's valid events, in bounded memory, and pass refusals on.

    Unless they `are_samples`, each row is a whole event.
    """

    def decoded(participant: str, batch: list[Parsed]) -> tuple[Event | None, list[InvalidRecord]]:
        rows = [row.fields for row in batch]
        body = {"samples": rows} if are_samples else rows[0]
        message = {"type": event_type, "participant": participant, **body}
        if sender := batch[0].sender:
            message["sender"] = sender
        return decode(encode(message), options.now_ms)

    def flush(whose: tuple[str, str | None]) -> Events:
        batch = held.pop(whose)
        if is_revised and len({row.fields["time"] for row in batch}) < len(batch):
            # Within a message order does not count, so let the later of two rows win here.
            batch = list({_identity(row.fields): row for row in batch}.values())
        return _checked(batch, partial(decoded, whose[0]))

    held: defaultdict[tuple[str, str | None], list[Parsed]] = defaultdict(list)
    is_revised = event_type in _REVISED_SAMPLES
    total, per_message = 0, MESSAGE_SAMPLES if are_samples else 1
    for item in items:
        if isinstance(item, RefusedRow):
            yield item
            continue
        whose = item.fields.pop("participant"), item.sender
        batch = held[whose]
        batch.append(item)
        total += 1
        if len(batch) == per_message or total == MAX_HELD_SAMPLES:
            for name in [whose] if len(batch) == per_message else list(held):
                total -= len(held[name])
                yield from flush(name)
    for name in list(held):
        yield from flush(name)


def _identity(sample: Fields) -> object:
    """A day's total of sleep is known by its date alone, whatever its length."""
    if "in_bed_s" in sample:
        return sample["time"]
    return sample["time"], sample.get("duration_s"), sample.get("source")


def _checked(
    batch: list[Parsed], decoded: Callable[[list[Parsed]], tuple[Event | None, list[InvalidRecord]]]
) -> Events:
    """Yield what the agents' decoder accepts of a batch, and each other row with its refusal."""
    event, refusals = decoded(batch)
    if event is not None and not refusals:
        yield event
    elif len(batch) == 1:
        reason = renamed(refusals[0].reason.removeprefix("Sample 1: "), batch[0].titles or {})
        yield batch[0].refused_as(refusals[0]._replace(reason=reason))
    else:
        good = []
        for row in batch:
            if decoded([row])[1]:
                yield from _checked([row], decoded)
            else:
                good.append(row)
        if len(good) == len(batch) and isinstance(event, SensorEvent):
            # These times are wrong only beside the others.
            yield event
            kept = {sample.time for sample in event.samples}
            wrong = (row for row in batch if row.fields["time"] not in kept)
            for row, refusal in zip(wrong, refusals, strict=True):
                yield row.refused_as(refusal)
        elif len(good) == len(batch):  # No row is at fault, so together they are too large.
            yield from _checked(good[: len(good) // 2], decoded)
            yield from _checked(good[len(good) // 2 :], decoded)
        elif good:
            yield from _checked(good, decoded)
