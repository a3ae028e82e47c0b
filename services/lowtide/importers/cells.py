"""Numbers and codes as people and spreadsheets spell them.

A reader takes a cell's stripped, non-empty text. It raises `BadCell` to refuse the row, or
`Ambiguous` to stop the file.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import tzinfo

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_ONE_MARK_THEN_THREE_DIGITS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(
    r"([+-]?[1-9]\d{0,2}([.,'\s\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?",
)


class BadCell(ValueError):
    """A value that cannot be used. The message continues a sentence that names the column."""


class Ambiguous(ValueError):
    """Input with two readings. The message names the value and the fix."""


@dataclass(frozen=True)
class Spelling:
    """What is known of how one table writes its values."""

    zone: tzinfo
    decimal_comma: bool = False
    day_first: bool | None = None


CellReader = Callable[[str, Spelling], object]


def plain(name: str) -> str:
    """Return a name without case, spacing or punctuation: `Device ID` equals `device_id`."""
    return _NOT_ALPHANUMERIC.sub("", name).lower()


def quoted(cell: str) -> str:
    """Return a cell in a form that is short and safe to print."""
    return repr(cell[:40])


def text(cell: str, spelling: Spelling) -> str:
    """Keep the cell as it is, so that 007 and NA are ids like any other."""
    if not cell.isascii():
        try:
            cell.encode()
        except UnicodeEncodeError:
            raise BadCell("is not UTF-8; save the file as UTF-8") from None
    return cell


def number(cell: str, spelling: Spelling) -> float:
    """Read a finite number, with either decimal mark and any grouping of thousands."""
    try:
        value = float(cell)
    except ValueError:
        value = _local_number(cell.replace("\u2212", "-"), spelling)
    if not math.isfinite(value):
        raise BadCell("is not a number")
    return value


def degrees(cell: str, spelling: Spelling) -> float:
    """Read a coordinate. It has no thousands, so a comma is its decimal mark."""
    return number(cell.replace(",", "."), spelling)


def whole(cell: str, spelling: Spelling) -> float:
    """Read a number that its source records with no fraction, so that 1,234 has one meaning."""
    if _ONE_MARK_THEN_THREE_DIGITS.fullmatch(cell) and not cell.endswith("000"):
        return float(cell[:-4] + cell[-3:])
    return number(cell, spelling)


def one_of(meanings: Mapping[str, object], expected: str) -> CellReader:
    """Return a reader of codes or words, in any case and spacing. A code 1 may be written 1.0."""
    words = {plain(word): meaning for word, meaning in meanings.items() if not word.isdigit()}

    def read(cell: str, spelling: Spelling) -> object:
        if cell in meanings:
            return meanings[cell]
        try:
            return meanings[f"{degrees(cell, spelling):.15g}"]
        except (BadCell, KeyError):
            if plain(cell) in words and "?" not in cell:
                return words[plain(cell)]
        raise BadCell(f"is {quoted(cell)}; expected {expected}")

    return read


def _local_number(cell: str, spelling: Spelling) -> float:
    if "," in cell and _ONE_MARK_THEN_THREE_DIGITS.fullmatch(cell):
        if not spelling.decimal_comma:
            readings = f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
            raise Ambiguous(f"{quoted(cell)} could be {readings}; write it as one of those")
    elif "." in cell and _ONE_MARK_THEN_THREE_DIGITS.fullmatch(cell):
        return float(cell)
    elif grouped := _GROUPED.fullmatch(cell):
        digits, mark, fraction = grouped.groups("0")
        return float(f"{digits.replace(mark, '')}.{fraction}")
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
