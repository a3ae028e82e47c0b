"""Reads the time and the words of each row of a table of posts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ..files import InputFile, original_bytes
from ..tabular.cells import Ambiguous, BadCell, Spelling, text
from ..tabular.delimited import CUT_OFF, CutOff, Header, rows
from ..tabular.times import calendar_date, day, instant, is_day_first, time_unit
from ..workbooks import LINE_BREAK

_BREAKS = re.compile(f"(?:_x000D_|\r*)[\n{LINE_BREAK}]|\r")  # Excel writes a CR as _x000D_.
_CLOCK = re.compile(r"\d\d?:\d\d[\d:.]*(?: ?[ap]\.?m\.?)?(?: ?(?:z|utc|[+-][\d:]+))?", re.I)
_TOO_WIDE = "The row has more cells than the header; quote any that hold a separator."


class PostRow(NamedTuple):
    """A row's stripped cells by field. With a `fault`, they may be in the wrong fields."""

    line: int
    cells: dict[str, str]
    original: str
    fault: str | None
    is_aligned: bool
    """Whether the cells are in the right fields all the same, and hold no other row's words."""


def places(header: Header, fields: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the column of each field that has one, under the first of its names that is there."""
    found = {}
    for field, names in fields.items():
        if name := next((name for name in names if name in header.names), None):
            if header.names.count(name) > 1:
                raise Ambiguous(f"it has two `{name}` columns; remove one")
            found[field] = header.names.index(name)
    return found


def post_rows(file: InputFile, header: Header, columns: Mapping[str, int]) -> Iterator[PostRow]:
    """Yield each row, with one kind of line break and of space in its cells."""
    for line, cells, original in rows(file.lines(), header):
        chosen = {
            field: _tidy("".join(cells[index : index + 1])) for field, index in columns.items()
        }
        fault = _fault(cells, original, header, max(columns.values()))
        is_aligned = not fault
        if fault == _TOO_WIDE and columns["text"] == max(columns.values()):
            parts = cells[columns["text"] :][: len(cells) - header.width + 1]
            chosen["text"], is_aligned = _tidy(header.separator.join(parts)), True
        try:
            text("".join(chosen.values()), Spelling(ZoneInfo("UTC")))
        except BadCell as error:
            chosen = {f: original_bytes(c).decode(errors="replace") for f, c in chosen.items()}
            fault = f"The row {error}."
        yield PostRow(line, chosen, original, fault, is_aligned)


def _tidy(cell: str) -> str:
    return _BREAKS.sub("\n", cell).replace("\xa0", " ").replace("\0", "").strip()


def _fault(cells: list[str], original: str, header: Header, last_read: int) -> str | None:
    if isinstance(original, CutOff):
        return f"The row {CUT_OFF}."
    before, quote, _ = original.replace('""', "").rpartition('"')
    if quote and original.count('"') % 2 and before.rstrip(" ")[-1:] in ("", header.separator):
        return "The row opens a quotation mark that it never closes."
    if "".join(cells[header.width :]).strip():
        return _TOO_WIDE
    if len(cells) <= last_read and len(cells) < header.width:
        return "The row has fewer cells than the header; quote any that hold a line break."
    return None


class Clock:
    """Reads `time` cells, with `date` cells if there are any, as the whole table spells them."""

    def __init__(
        self, file: InputFile, header: Header, columns: Mapping[str, int], zone: str
    ) -> None:
        sound = (row for row in post_rows(file, header, columns) if not row.fault)
        cells = [cell for row in sound for cell in self._parts(row.cells)[:1] if cell]
        self.spelling = Spelling(
            ZoneInfo(zone), day_first=is_day_first(cells), time_unit=time_unit(cells)
        )
        # A spreadsheet adds 00:00 to dates, but among times of day it is midnight.
        self._has_only_dates = not any(map(self._has_time_of_day, cells))

    def read(self, cells: Mapping[str, str]) -> int:
        """Return the row's time. A bare date is local noon, which is safely inside that day."""
        cell, clock = self._parts(cells)
        if clock:
            return instant(f"{calendar_date(cell, self.spelling)} {clock}", self.spelling)
        is_date = self._has_only_dates or ":" not in cell
        return (day if is_date else instant)(cell, self.spelling)

    def minute(self, cells: Mapping[str, str]) -> int:
        """Return a time that stays the same if a spreadsheet drops seconds or adds 00:00."""
        cell, clock = self._parts(cells)
        if clock:
            cell = f"{calendar_date(cell, self.spelling)} {clock}"
        return day(cell, self.spelling) // 60_000

    def _has_time_of_day(self, cell: str) -> bool:
        try:
            return day(cell, self.spelling) == instant(cell, self.spelling)
        except (BadCell, Ambiguous):  # It is refused when its row is read.
            return False

    @staticmethod
    def _parts(cells: Mapping[str, str]) -> tuple[str, str]:
        date, time = cells.get("date", ""), cells.get("time", "")
        return (date, time) if date and _CLOCK.fullmatch(time) else (time or date, "")


def time_fault(error: BadCell) -> str:
    """Say why a row's time is refused. The cell is not shown, since it may be a part of a post."""
    if "rounded" in str(error).rpartition("'")[2]:
        return "A spreadsheet has rounded the row's time; use the original file."
    return "The row has no usable time; write one such as 2026-03-02T08:15:00-05:00, or a date."


def ambiguous(row: PostRow, error: Ambiguous) -> Ambiguous:
    """Return the error with its line."""
    return Ambiguous(f"on line {row.line}, {error}")
