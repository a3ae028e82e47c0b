"""Says in plain words which field msgspec or pydantic has refused, and what it needs.

Each result is a clause with no full stop. It names a field as `name` and never quotes a value,
which could be a post, a position or a secret.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from datetime import date
from difflib import get_close_matches
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

_PLACE = re.compile(r"(.*?)(?: - at (`key` in )?`\$([^`]*)`)?", re.S)
_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\[\.\.\.\]")
_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.S)
_DATE = "a date such as 2026-03-01"
# By the first word of the type of pydantic's error.
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "date": _DATE,
    "string": "text",
}
_MOST_KEYS = 1000  # Searching a hostile message's keys would hold a worker up.
_pattern_words: dict[str, str] = {}
_type_info = cache(inspect.type_info)

_Path = list[str | int | None]
"""Names of fields and keys, and positions in lists. None is a key that is not known."""


def pattern(regex: str, words: str) -> str:
    """Return a field's regular expression, and keep the `words` that follow "must be" for it."""
    _pattern_words[regex] = words
    return regex


def renamed(reason: str, names: Mapping[str, str]) -> str:
    """Put the name that a form or file has for a field in the place of each `field` in a reason."""
    return re.sub(r"`(\w+)`", lambda found: names.get(found[1], found[0]), reason)


def pydantic_fault(errors: Sequence[Mapping[str, Any]]) -> str:
    """Return what follows a field's name, such as "is missing", given that field's `errors`."""
    first = errors[0]
    kind, limits = first["type"], first.get("ctx", {})
    if kind == "missing":
        return "is missing"
    if kind == "value_error":
        return f"cannot be used: {limits['error']}"
    if kind == "literal_error":  # A union has an error for each of its parts.
        parts = (each for each in errors if each["type"] == kind)
        choices = (re.findall("'([^']*)'", each["ctx"]["expected"]) for each in parts)
        return f"must be {_one_of(choice for some in choices for choice in some if choice)}"
    if bounds := _bounds(*map(limits.get, ("ge", "gt", "le", "lt"))):
        return f"must be {bounds}"
    if limits.keys() & {"min_length", "max_length", "pattern"}:
        return f"must be {_text(*map(limits.get, ('min_length', 'max_length', 'pattern')))}"
    needs = _KINDS.get(kind.partition("_")[0])
    return f"must be {needs}" if needs else "cannot be read"


def msgspec_fault(
    error: Exception,
    expected: Any = Any,
    document: bytes | dict[str, Any] | None = None,
    *,
    whole: str = "it",
    is_toml: bool = False,
) -> str:
    """Say why msgspec could not decode or convert a document to the `expected` type.

    Give the `document` so that a key of a dictionary can be named. `whole` names the document.
    """
    if isinstance(error, RecursionError):
        return f"{whole} nests too deeply"
    if isinstance(error, UnicodeError):
        return f"{whole} is not in UTF-8"
    if not isinstance(error, msgspec.ValidationError):
        byte = re.search(r"\(byte (\d+)\)", str(error))
        return f"{whole} goes wrong at byte {byte[1]}" if byte else f"{whole} is cut off"
    found = _PLACE.fullmatch(str(error))
    assert found, "The pattern matches any text."
    message, is_key, place = found.groups("")
    path: _Path = [int(at) if at else name or None for name, at in _STEP.findall(place)]
    types = _options(_type_info(expected))
    for step in path:
        types = [option for each in types for part in _at(each, step) for option in _options(part)]
    if is_key:
        types = [o for t in types if isinstance(t, inspect.DictType) for o in _options(t.key_type)]
        path.append(None)
    if None in path and document is not None:
        path = _with_keys(path, document, expected, str(error))

    def name(*more: str) -> str:
        return _name([*path, *more], is_toml) or whole

    if error.__cause__:  # A `__post_init__` has said it in its own words.
        message = message.rstrip(".")
        is_placed = not path or f"[{path[0]}" in message
        return message if is_placed else f"{_within(path, is_toml)}, {message}"
    if not (field := _FIELD.fullmatch(message)):
        needs = _either(_needs(each, is_toml) for each in types)
        return f"{'the name ' if is_key else ''}{name()} must be {needs or 'something else'}"
    if field[1] == "missing required":
        return f"{name(field[2])} is missing"
    known = [f.encode_name for t in types if isinstance(t, inspect.StructType) for f in t.fields]
    close = get_close_matches(field[2], known, 1)
    advice = f"the nearest name is `{close[0]}`" if close else f"the names are {', '.join(known)}"
    return f"{name(field[2])} is unknown; {advice}"


def _options(kind: inspect.Type) -> list[inspect.Type]:
    if isinstance(kind, inspect.Metadata):
        return _options(kind.type)
    if isinstance(kind, inspect.UnionType):
        return [option for each in kind.types for option in _options(each)]
    return [kind]


def _at(kind: inspect.Type, step: str | int | None) -> list[inspect.Type]:
    """Return the type of a part of `kind`, if it has that part."""
    match kind, step:
        case inspect.StructType(tag_field=field, tag=str(tag)), str() if field == step:
            return [inspect.LiteralType((tag,))]
        case inspect.StructType(fields=fields), str():
            return [each.type for each in fields if each.encode_name == step]
        case inspect.CollectionType(item_type=item), int():
            return [item]
        case inspect.TupleType(item_types=items), int(at):
            return [*items[at : at + 1]]
        case inspect.DictType(value_type=value), None:
            return [value]
    return []


def _with_keys(path: _Path, document: bytes | dict[str, Any], expected: Any, error: str) -> _Path:
    """Fill in the keys, which msgspec leaves out, by finding the one with which the error comes."""

    def fails() -> bool:
        try:
            msgspec.convert(root, expected)
        except msgspec.ValidationError as again:
            return str(again) == error
        return False

    found: _Path = []
    try:
        part: Any
        part = root = json.loads(document) if isinstance(document, bytes) else deepcopy(document)
        for step in path:
            found.append(_first_failing(part, fails) if step is None else step)
            part = part[found[-1]]
    except (ValueError, LookupError, TypeError, RecursionError):
        return path
    return found


def _first_failing(part: dict[str, Any], fails: Callable[[], bool]) -> str:
    """Cut a dictionary after the first key with which its document `fails`, and return that."""
    items = [*dict(part).items()][:_MOST_KEYS]

    def fails_up_to(last: int) -> bool:
        part.clear()
        part.update(items[: last + 1])
        return fails()

    fails_up_to(at := bisect_left(range(len(items)), True, key=fails_up_to))
    return items[at][0]


def _name(path: _Path, is_toml: bool) -> str:
    if not path:
        return ""
    *outer, last = path
    if isinstance(last, int):
        return f"item {last + 1} of {_name(outer, is_toml) or 'the list'}"
    own = "an entry" if last is None else f"`{last[:100]}`"
    return f"{own} {_within(outer, is_toml)}" if outer else own


def _within(path: _Path, is_toml: bool) -> str:
    if is_toml and all(isinstance(step, str) for step in path):
        return f"under [{'.'.join(map(str, path))}]"
    return f"in {_name(path, is_toml)}"


def _needs(kind: inspect.Type, is_toml: bool) -> str | tuple[object, ...]:
    """Return what a value must be, or its choices. Null and the like are not worth a mention."""
    match kind:
        case inspect.IntType() | inspect.FloatType():
            if kind.ge is not None and kind.ge == kind.le:
                return (kind.ge,)
            noun = _KINDS["int" if isinstance(kind, inspect.IntType) else "float"]
            bounds = _bounds(kind.ge, kind.gt, kind.le, kind.lt)
            needs_of = bounds.endswith("or more") or bounds.startswith("at most")
            return f"{noun} {'of ' * needs_of}{bounds}".strip()
        case inspect.StrType():
            return _text(kind.min_length, kind.max_length, kind.pattern)
        case inspect.BoolType():
            return _KINDS["bool"]
        case inspect.DateType():
            return _DATE
        case inspect.DateTimeType():
            return "a time with its offset such as 2026-03-01T08:15:00Z"
        case inspect.LiteralType():
            return kind.values
        case inspect.CollectionType():
            return f"a list{_length(kind.min_length, kind.max_length, 'item')}"
        case inspect.TupleType():
            return f"a list of {len(kind.item_types)} items"
        case inspect.StructType() | inspect.DictType():
            return "a table" if is_toml else "an object"
    return ()


def _either(needs: Iterable[str | tuple[object, ...]]) -> str:
    distinct = dict.fromkeys(needs)
    if _KINDS["float"] in distinct:
        distinct.pop(_KINDS["int"], None)
    choices = [choice for each in distinct if isinstance(each, tuple) for choice in each]
    kinds = [each for each in distinct if isinstance(each, str)]
    return ", or ".join([*kinds, _one_of(choices)] if choices else kinds)


def _one_of(choices: Iterable[object]) -> str:
    *others, last = dict.fromkeys(map(str, choices)) or ["empty"]
    return f"one of {', '.join(others)} or {last}" if others else last


def _bounds(ge: object, gt: object, le: object, lt: object) -> str:
    if ge is not None and le is not None:
        return f"from {_plain(ge)} to {_plain(le)}"
    is_date = isinstance(ge or le, str | date)
    least, most = ("{} or later", "{} or earlier") if is_date else ("{} or more", "at most {}")
    limits = (least, ge), ("above {}", gt), (most, le), ("below {}", lt)
    return " and ".join(words.format(_plain(at)) for words, at in limits if at is not None)


def _plain(limit: object) -> str:
    return f"{limit:.15g}" if isinstance(limit, float) else str(limit)


def _text(least: int | None, most: int | None, regex: str | None) -> str:
    return _pattern_words.get(regex or "") or f"text{_length(least, most, 'character')}"


def _length(least: int | None, most: int | None, noun: str) -> str:
    if least and most:
        return f" of {least:,} to {most:,} {noun}s"
    limit = least or most
    return (
        f" of at {'least' if least else 'most'} {limit:,} {noun}{'s' * (limit > 1)}"
        if limit
        else ""
    )
