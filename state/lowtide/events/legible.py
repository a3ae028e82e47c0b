"""Reads what it can of a refused post or questionnaire, so that no fault of form hides a crisis.

What is read here is never stored as a post or a label. Only the urgent rules see it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, tzinfo
from hashlib import sha256
from math import isfinite
from typing import Any

import msgspec
from msgspec.structs import replace

from .inputs import (
    DAY_MS,
    EARLIEST_TIME_MS,
    LATEST_TIME_MS,
    MAX_ANSWER,
    MAX_IDENTIFIER_CHARACTERS,
    MAX_ITEMS,
    MAX_POST_CHARACTERS,
    Label,
    Post,
    Time,
    milliseconds,
)
from .label_dates import is_on_date, utc_offset_s

MAX_ANSWER_CHARACTERS = 300
_OVERLAP = 1_000
"""How many characters the pieces of a long text share, so that each sentence is whole in one."""
_UNKNOWN = 1
"""Stands for a time that cannot be read. 0 would say that a post has never been edited."""
_MILLISECONDS_PER_UNIT = (1, 1000, 1e-3, 1e-6)
_OBJECT = re.compile(r"[\s,\[\]]*\{")
_NAME = re.compile(r'[\s,]*"([^"]*)"\s*:\s*')
_END = re.compile(r"[\s,]*\}")
_PHRASE = re.compile(r"[^\W\d] [^\W\d]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_value_at = json.JSONDecoder(strict=False).raw_decode


class RefusedPost(Post, tag="refused_post"):
    """What can be read of a post. Its times may be unknown or lack an offset until `dated`."""


class RefusedLabel(Label, tag="refused_label"):
    """What can be read of a questionnaire, with a time like a `RefusedPost`'s."""

    words: tuple[str, ...] = ()
    """Each item's answer if it is in words, which only the study's settings can read."""


Legible = RefusedPost | RefusedLabel


def legible_in(value: bytes) -> tuple[Legible, ...]:
    """Return the posts and questionnaires in bytes that need not be sound JSON. Never raises."""
    if b'"text"' not in value and b'"instrument"' not in value:
        return ()
    objects = _objects(value.decode("utf-8-sig", errors="replace"))
    return tuple(event for fields in objects for event in legible(fields))


def legible(fields: Mapping[str, Any]) -> tuple[Legible, ...]:
    """Return the post or questionnaire in a message's fields, if it is clear whose it is."""
    participant = _name(fields.get("participant"))
    if not participant or "\ufffd" in participant:
        return ()
    kind = (_name(fields.get("type")) or "").strip().lower().removeprefix("refused_")
    text, written = fields.get("text"), _time(fields.get("time"))
    if kind in ("post", "") and isinstance(text, str) and text:
        text = _SURROGATE.sub("\ufffd", text)
        name = _name(fields.get("id")) or sha256(f"{written}\n{text}".encode()).hexdigest()[:20]
        revised_at = _time(fields["revised_at"]) if fields.get("revised_at") else None
        return (RefusedPost(participant, name, written, text, revised_at=revised_at),)
    instrument, answers = _name(fields.get("instrument")), _listed(fields.get("items"))
    items = [*map(_answer, answers)] or None
    score = _number(fields.get("score"))
    if kind in ("label", "") and instrument and (items or score is not None):
        task = _name(fields.get("task")) or ""
        words = tuple(map(_words, _listed(fields.get("words"))[: len(answers)] or answers))
        label = RefusedLabel(participant, task, written, None, instrument, score, items)
        label.sender = _name(fields.get("sender"))
        label.date = _date(fields.get("date")) or _date(fields.get("time"))
        label.utc_offset_s = _offset(fields.get("utc_offset_s")) or _offset(fields.get("time"))
        return (replace(label, words=words) if any(words) else label,)
    return ()


def copies(event: Legible) -> Iterator[bytes]:
    """Yield the messages that take it to a worker. A long text goes in several."""
    if isinstance(event, RefusedLabel):
        yield msgspec.json.encode(event)
        return
    for start in range(0, len(event.text), MAX_POST_CHARACTERS):
        piece = event.text[start : start + MAX_POST_CHARACTERS + _OVERLAP]
        yield msgspec.json.encode(replace(event, text=piece))


def is_copy(value: bytes | None) -> bool:
    """Tell whether a message is one of `copies`, whose sender has reported the refusal already."""
    return (value or b"").startswith(b'{"type":"refused_')


def dated(event: Legible, arrived: int, zone: tzinfo) -> Legible:
    """Give it times in Unix milliseconds. Those with no offset are taken to be in `zone`.

    A post with no readable time is as new as its arrival. A questionnaire is then undated, as
    one from a file may be, so that a repeat is known for one.
    """

    def known(sent: Time) -> int | None:
        if isinstance(sent, datetime) and sent.tzinfo is None:
            sent = sent.replace(tzinfo=zone)
        found = milliseconds(sent)
        return found if EARLIEST_TIME_MS <= found <= LATEST_TIME_MS else None

    if isinstance(event, RefusedLabel):
        when = known(event.time) or 0
        return replace(event, time=when, date=event.date if is_on_date(when, event.date) else None)
    revised_at = event.revised_at and min(known(event.revised_at) or arrived, arrived)
    return replace(event, time=min(known(event.time) or arrived, arrived), revised_at=revised_at)


def _objects(document: str) -> Iterator[dict[str, Any]]:
    """Yield the fields of each object that is in no other, as far as the JSON is sound."""
    at = 0
    while opening := _OBJECT.match(document, at):
        fields, at = {}, opening.end()
        while name := _NAME.match(document, at):
            try:
                fields[name[1]], at = _value_at(document, name.end())
            except (ValueError, RecursionError):
                # Its words count even if it is cut short or badly escaped. Half an id would not.
                if name[1] == "text" and '"participant"' not in document[name.end() :]:
                    fields["text"] = document[name.end() + 1 :]
                break
        yield fields
        if not (end := _END.match(document, at)):
            return
        at = end.end()


def _name(value: object) -> str | None:
    name = _SURROGATE.sub("\ufffd", str(value)) if type(value) in (str, int) else ""
    return name if name.strip() and len(name) <= MAX_IDENTIFIER_CHARACTERS else None


def _number(value: object) -> float | None:
    if isinstance(value, str | int | float):
        with suppress(ValueError, OverflowError):
            if isfinite(number := float(value)) and number >= 0:
                return number
    return None


def _listed(value: object) -> Sequence[object]:
    if isinstance(value, str):
        parts = value.split(";" if ";" in value else ",")
        value = parts if parts[1:] and _PHRASE.search(value) else re.findall(r"[^\s,;]+", value)
    return value[:MAX_ITEMS] if isinstance(value, list | tuple) else ()


def _answer(value: object) -> int | None:
    """An answer that cannot be read counts as skipped, so that the others keep their places."""
    number = _number(value)
    return None if number is None or number % 1 or number > MAX_ANSWER else int(number)


def _words(value: object) -> str:
    if isinstance(value, str) and len(value) <= MAX_ANSWER_CHARACTERS and _number(value) is None:
        return _SURROGATE.sub("\ufffd", value)
    return ""


def _time(value: object) -> Time:
    if (number := _number(value)) is not None:
        times = (number * unit for unit in _MILLISECONDS_PER_UNIT)
        return next((round(t) for t in times if EARLIEST_TIME_MS <= t <= LATEST_TIME_MS), _UNKNOWN)
    if isinstance(value, str):
        if day := _date(value):
            return datetime.combine(day, time(12))  # As for a date in a file.
        with suppress(ValueError):
            found = datetime.fromisoformat(value.strip())
            return (milliseconds(found) or _UNKNOWN) if found.tzinfo else found
    return _UNKNOWN


def _date(value: object) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(str(value).strip()) if isinstance(value, str | date) else None
    return None


def _offset(value: object) -> int | None:
    if isinstance(value, str):
        with suppress(ValueError):
            return utc_offset_s(datetime.fromisoformat(value.strip()))
    return value if type(value) is int and abs(value) * 1000 < DAY_MS else None
