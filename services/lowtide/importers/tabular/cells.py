"""Numbers and codes as people and spreadsheets spell them.

A reader takes a cell's stripped, non-empty text. It raises `BadCell` to refuse the row, or
`Ambiguous` to stop the file.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Literal

NO_VALUE = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", "."})

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_ONE_MARK_THEN_THREE_DIGITS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"[+-]?\d+([.,])\d+")
_GROUPED = re.compile(
    r"([+-]?[1-9]\d{0,2}([.,'\s\u2019\u066c])(?:(?:\d\d\2)+\d{3}|\d{3}(?:\2\d{3})*))"
    r"(?:(?!\2)[.,](\d+))?",
)
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_WITH_POINT = re.compile(r"(\d+)[.,]0+")
_THREE_ZEROS = re.compile(r"[+-]?\d+[.,]000")

TimeUnit = Literal["milliseconds", "seconds", "days"]


class BadCell(ValueError):
    """A value that cannot be used. The message continues a sentence that names the column."""

    code = "invalid_row"


class BadTime(BadCell):
    """A time that is well written, but that no sound clock gave."""

    code = "bad_time"


class Ambiguous(ValueError):
    """Input with two readings. The message names the value and the fix."""


@contextmanager
def on_line(line: int) -> Iterator[None]:
    """Add the line to the message of an `Ambiguous`."""
    try:
        yield
    except Ambiguous as error:
        raise Ambiguous(f"on line {line}, {error}") from None


@dataclass(frozen=True)
class Notation:
    """What is known of how one table writes its values. None means not known."""

    zone: tzinfo
    decimal_comma: bool | None = None
    day_first: bool | None = None
    time_unit: TimeUnit = "milliseconds"
    """What a time counts if it is a bare number."""
    padded_counts: bool | None = False
    """Whether whole numbers are written with three decimals, so that 10.000 is ten."""


_DECIMAL_POINT = Notation(UTC, decimal_comma=False)

CellReader = Callable[[str, Notation], object]


def plain(name: str) -> str:
    """Return a name without case, spacing or punctuation: `Device ID` equals `device_id`."""
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", name)).lower()


def quoted(cell: str) -> str:
    """Return a cell in a form that is short and safe to print."""
    return repr(cell[:40])


def without_cells(error: Exception) -> str:
    """Return an error's words for a log, less each cell that it has `quoted`, such as an id."""
    return re.sub(r"""(?<!\w)(['"])(\\.|(?!\1)[^\\])*\1""", "(not shown)", str(error))


def text(cell: str, notation: Notation) -> str:
    """Keep the cell as it is, so that 007 and NA are ids like any other."""
    return cell


def is_rounded_id(cell: str) -> bool:
    """Return whether a spreadsheet has made a long id into a number such as 1.5E+17."""
    return _ROUNDED_ID.fullmatch(cell) is not None


def numeric_id(cell: str, notation: Notation) -> str:
    """Read an id that its vendor writes in figures, which other tools then take for a number."""
    if is_rounded_id(cell):
        raise BadCell(f"is {quoted(cell)}, which a spreadsheet has rounded; use the original file")
    return match[1] if (match := _WITH_POINT.fullmatch(cell)) else cell


def number(cell: str, notation: Notation) -> float:
    """Read a finite number, with either decimal mark and any grouping of thousands."""
    try:
        value = _local_number(cell, notation) if notation.decimal_comma else float(cell)
    except ValueError:
        value = _local_number(cell, notation)
    if not math.isfinite(value):
        raise BadCell("is not a number")
    return value


def degrees(cell: str, notation: Notation) -> float:
    """Read a number with no thousands, such as a coordinate, so that a comma is a decimal mark."""
    return number(cell.replace(",", "."), _DECIMAL_POINT)


def whole(cell: str, notation: Notation) -> float:
    """Read a number that its source records with no fraction, so that 1,234 has one meaning."""
    if not _ONE_MARK_THEN_THREE_DIGITS.fullmatch(cell):
        return number(cell, notation)
    units, thousands = cell[:-4], cell[:-4] + cell[-3:]
    if cell.endswith("000") and notation.padded_counts is None:
        raise Ambiguous(
            f"{quoted(cell)} could be {thousands}, with grouped thousands, or {units}; "
            "write it as one of those"
        )
    return float(units if cell.endswith("000") and notation.padded_counts else thousands)


def count(cell: str, notation: Notation) -> int:
    """Read a whole number that is not negative."""
    value = whole(cell, notation)
    if value < 0 or not value.is_integer():
        raise BadCell(f"is {quoted(cell)}; expected a whole number, 0 or more")
    return int(value)


def has_padded_counts(cells: Iterable[str]) -> bool | None:
    """Return whether whole numbers all have three decimals, as 0.000 and 1234.000 prove.

    Return None if every one of them could as well be so many thousands.
    """
    counts = [cell for cell in cells if cell[-1:].isdigit()]
    if not counts or not all(map(_THREE_ZEROS.fullmatch, counts)):
        return False
    return None if all(map(_ONE_MARK_THEN_THREE_DIGITS.fullmatch, counts)) else True


def one_of(meanings: Mapping[str, object], expected: str) -> CellReader:
    """Return a reader of codes or words, in any case and spacing. A code 1 may be written 1.0."""
    words = {plain(word): meaning for word, meaning in meanings.items() if not word.isdigit()}

    def read(cell: str, notation: Notation) -> object:
        if cell in meanings:
            return meanings[cell]
        try:
            return meanings[f"{degrees(cell, notation):.15g}"]
        except (BadCell, KeyError):
            if plain(cell) in words and "?" not in cell:
                return words[plain(cell)]
        raise BadCell(f"is {quoted(cell)}; expected {expected}")

    return read


yes_or_no = one_of(
    dict.fromkeys(("1", "true", "yes", "t", "y"), True)
    | dict.fromkeys(("0", "false", "no", "f", "n"), False),
    "1 or 0, true or false, or yes or no",
)


def has_decimal_comma(cells: Iterable[str]) -> bool | None:
    """Return the mark that numbers such as 12,5 prove, or None if they prove neither or both."""
    decimals = (cell for cell in cells if not _ONE_MARK_THEN_THREE_DIGITS.fullmatch(cell))
    marks = {match[1] for match in map(_DECIMAL.fullmatch, decimals) if match}
    return marks == {","} if len(marks) == 1 else None


def _local_number(cell: str, notation: Notation) -> float:
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if _ONE_MARK_THEN_THREE_DIGITS.fullmatch(cell):
        digits, mark = cell[:-4] + cell[-3:], cell[-4]
        if mark == "," and notation.decimal_comma is None:
            readings = f"{digits} or {cell.replace(',', '.')}"
            raise Ambiguous(f"{quoted(cell)} could be {readings}; write it as one of those")
        if (mark == ",") != bool(notation.decimal_comma):
            return float(digits)
    elif grouped := _GROUPED.fullmatch(cell):
        digits, mark, fraction = grouped.groups("0")
        return float(f"{digits.replace(mark, '')}.{fraction}")
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
