"""Reads times as Unix milliseconds, and works out how a column writes them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import partial

from dateutil import parser

from lowtide.events.decoding import RESET_CLOCK_BELOW_MS
from lowtide.events.inputs import EARLIEST_TIME_MS, LATEST_TIME_MS, milliseconds
from lowtide.events.label_dates import LabelTime, utc_offset_s

from .cells import Ambiguous, BadCell, BadTime, Notation, TimeUnit, number, quoted

_DIGITS_OF_MILLISECONDS = 13
_ROUNDED_BY_SPREADSHEET = re.compile(r"\d(?:[.,]\d{0,5})?E\+?\d+", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_DATE_CHARACTERS = 13  # All that `_YEAR_LAST` can look at.
_YEAR_AT_EITHER_END = re.compile(r"\d\d-\d\d-\d\d(?!\d)")
# dateutil takes GMT+5 as POSIX does, for five hours behind. Forms and browsers mean ahead.
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)", re.IGNORECASE)
_COMPACT_TIME = re.compile(r"20\d{12}")
_COMPACT_DATES = range(20_000_101, 21_000_000)
_FIGURES = Notation(UTC, decimal_comma=False)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001
_SPREADSHEET_DAYS = range(36_526, 73_051)  # 2000 to 2099
YEARS = range(2000, 2100)
_MONTHS = 12
_LONG_GAP_S = 2 * 86_400
_UNLIKE_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)  # noqa: DTZ001


def instant(cell: str, notation: Notation) -> int:
    """Read a number in its column's unit, or a date with a time of day."""
    if len(cell) == _DIGITS_OF_MILLISECONDS and cell.isdecimal():
        return int(cell)
    value = _read(cell, notation)
    return value if isinstance(value, int) else _in_zone(value, notation)


def day(cell: str, notation: Notation) -> int:
    """Read like `instant`, but take a bare date as local noon, which is safely inside that day."""
    return label_time(cell, notation).time


def label_time(cell: str, notation: Notation) -> LabelTime:
    """Read the time that `day` gives, with the bare date or the offset that was written."""
    value = _read(cell, notation)
    if isinstance(value, int):
        return LabelTime(value)
    if value.tzinfo is None and value.time() == time.min:  # Spreadsheets add 00:00 to a date.
        return LabelTime(_in_zone(value.replace(hour=12), notation), value.date())
    return LabelTime(_in_zone(value, notation), utc_offset_s=utc_offset_s(value))


def calendar_date(cell: str, notation: Notation) -> date:
    """Read the date as it is written, whatever time or offset follows it."""
    try:
        value = _read(cell, replace(notation, time_unit="days"))
    except BadTime:
        value = 0
    if isinstance(value, int):
        raise BadCell(f"is {quoted(cell)}; write a date such as 2026-03-02")
    return value.date()


def study_date(cell: str, notation: Notation) -> date:
    """Read a date that starts or ends an enrolment or a loan, whose year must be beyond doubt."""
    if _YEAR_AT_EITHER_END.match(cell):
        raise BadCell(f"is {quoted(cell)}, whose year could be at either end; write YYYY-MM-DD")
    found = calendar_date(cell, notation)
    if found.year not in YEARS:
        raise BadCell(f"is {quoted(cell)}, which is not between 2000 and 2099")
    return found


def notation_of(
    times: Sequence[str],
    zone: tzinfo = UTC,
    *,
    whole_column: Callable[[], Iterable[str]] | None = None,
    month_first: bool = False,
    is_milliseconds: bool = False,
) -> Notation:
    """Return the order of a column's dates and the unit of its numbers, as its cells prove them.

    Args:
        times: The column's stripped cells, or its first ones if there is a `whole_column`.
        zone: The zone of times with no offset.
        whole_column: Reads every cell. It is called only if `times` have two readings.
        month_first: The vendor writes 4/5/2016 for 5 April. That settles dates which prove no
            order, provided that no spreadsheet has written them anew.
        is_milliseconds: The format says that its numbers are milliseconds.
    """
    column = whole_column or (lambda: times)
    dates = [cell for cell in times if _YEAR_LAST.match(cell)]
    day_first = _is_day_first(column()) if dates else None
    if day_first is None and month_first and all(map(_is_vendors_date, dates)):
        day_first = False
    unit = _time_unit(column() if any(_numbers_in(times)) else (), is_milliseconds)
    return Notation(zone, day_first=day_first, time_unit=unit)


def _time_unit(column: Iterable[str], is_milliseconds: bool) -> TimeUnit:
    """Return the one unit of a column's bare numbers.

    No cell can tell its own: the milliseconds of a clock that was reset to 1970 pass for seconds,
    or for a spreadsheet's days. Where the format says `is_milliseconds`, another unit needs more
    proof: nothing but day numbers with times of day, or seconds that follow each other closely.
    """
    days = seconds = others = long_gaps = 0
    has_fractions, previous = False, None
    for value in _numbers_in(column):
        if EARLIEST_TIME_MS <= value < LATEST_TIME_MS:
            return "milliseconds"
        if int(value) in _SPREADSHEET_DAYS or int(value) in _COMPACT_DATES:
            days += 1
            has_fractions |= not value.is_integer()
        elif EARLIEST_TIME_MS <= value * 1000 < LATEST_TIME_MS:
            seconds += 1
            # Milliseconds that are read as seconds lie a thousand times too far apart.
            long_gaps += abs(value - (previous or value)) > _LONG_GAP_S
            previous = value
        else:
            others += 1
    if not is_milliseconds:
        return "days" if days >= seconds + others else "seconds" if seconds else "milliseconds"
    if not (others or days) and 2 * long_gaps < seconds:
        return "seconds"
    return "days" if has_fractions and not (others or seconds) else "milliseconds"


def _numbers_in(column: Iterable[str]) -> Iterator[float]:
    """Yield the cells that are bare numbers, less 0, which is the same in every unit."""
    for cell in column:
        with suppress(BadCell):
            if not _COMPACT_TIME.fullmatch(cell) and (value := number(cell, _FIGURES)):
                yield value


def _is_day_first(column: Iterable[str]) -> bool | None:
    """Return the order that dates such as 31/05/2013 prove, or None if they prove none or both."""
    orders = set()
    for start in {cell[:_DATE_CHARACTERS] for cell in column}:  # Most rows share their date.
        if match := _YEAR_LAST.match(start):
            first, second = int(match[1]), int(match[3])
            if min(first, second) <= _MONTHS < max(first, second):
                orders.add(first > second)
    return orders.pop() if len(orders) == 1 else None


def _is_vendors_date(cell: str) -> bool:
    return "/" in cell and cell[0] != "0" and (cell[-1] == "M" or ":" not in cell)


def _in_zone(value: datetime, notation: Notation) -> int:
    return milliseconds(value if value.tzinfo else value.replace(tzinfo=notation.zone))


def _read(cell: str, notation: Notation) -> int | datetime:
    if _COMPACT_TIME.fullmatch(cell):
        return _written(cell, notation)
    try:
        value = number(cell, notation)
    except BadCell:
        return _written(cell, notation)
    if _ROUNDED_BY_SPREADSHEET.fullmatch(cell):
        raise BadCell(f"is {quoted(cell)}, which a spreadsheet has rounded; use the original file")
    if notation.time_unit == "days":
        if int(value) in _SPREADSHEET_DAYS:
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(value * 86_400))
        if int(value) in _COMPACT_DATES:
            return _written(cell, notation)
    if notation.time_unit == "seconds" and 0 < value < LATEST_TIME_MS:
        value *= 1000
    if 0 < value < RESET_CLOCK_BELOW_MS:
        reason = f"is {quoted(cell)}, which is too small to be a time: a clock was reset to 1970"
        if notation.time_unit == "milliseconds" and value * 1000 >= EARLIEST_TIME_MS:
            reason += ". If the whole column is in Unix seconds, name it `time`"
        raise BadTime(reason)
    return round(value)


def _written(cell: str, notation: Notation) -> datetime:
    try:
        return datetime.fromisoformat(cell)
    except ValueError:
        year_first = _with_year_first(_BEFORE_OFFSET.sub("", cell), notation)
    try:
        # dateutil fills gaps from a default, so two defaults show whether there were any.
        zone = partial(_zone, notation.zone)
        one, other = (parser.parse(year_first, default=d, tzinfos=zone) for d in _UNLIKE_DEFAULTS)
        if one == other:
            return one
    except (ValueError, ArithmeticError):
        pass
    raise BadCell(f"is {quoted(cell)}; write a time such as 2026-03-02T08:15:00-05:00, or a date")


def _with_year_first(cell: str, notation: Notation) -> str:
    match = _YEAR_LAST.search(cell)
    if match is None or cell[: match.start()][-1:].isdigit():
        return cell
    first, second, year = int(match[1]), int(match[3]), match[4].rjust(3, "0").rjust(4, "2")
    day_first = first > _MONTHS
    if first != second and max(first, second) <= _MONTHS:
        if notation.day_first is None:
            readings = f"{year}-{first:02}-{second:02} or {year}-{second:02}-{first:02}"
            raise Ambiguous(f"{quoted(cell)} could be {readings}; write dates as YYYY-MM-DD")
        day_first = notation.day_first
    month, day_of_month = (second, first) if day_first else (first, second)
    return f"{cell[: match.start()]}{year}-{month:02}-{day_of_month:02}{cell[match.end() :]}"


def _zone(own: tzinfo, name: str | None, offset_s: int | None) -> tzinfo | None:
    if offset_s is not None:
        return timezone(timedelta(seconds=offset_s)) if offset_s else UTC
    for month in (1, 7):  # An abbreviation has one meaning only within the study's `own` zone.
        if name == (moment := datetime(2024, month, 1, tzinfo=own)).tzname():
            return timezone(moment.utcoffset() or timedelta())
    if name:
        raise ValueError(f"{name} may name several zones.")
    return None
