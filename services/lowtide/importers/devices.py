"""Says whose each phone or wearable is, and when. People change phones, and studies lend them."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, tzinfo
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import LATEST_TIME_MS, MAX_IDENTIFIER_CHARACTERS

from .files import InputFile, UnreadableFile, naming
from .tabular import periods
from .tabular.cells import Ambiguous, quoted
from .tabular.delimited import Header, only_column, possible_headers
from .workbooks import LINE_BREAK, sheets

DEVICE = re.compile(r"(?:(?:aware)?device|fitbit)(?:s|ids?)?\d*|phoneids?\d*")
_BETWEEN_DEVICES = re.compile(f"[;,|\n{LINE_BREAK}]")
_NO_DEVICE = frozenset({"", "na", "n/a", "nan", "null", "none", "-"})


class Loan(NamedTuple):
    """Who carried a device between two local dates, both included."""

    participant: str
    first: date = date.min
    last: date = date.max


class DeviceMap:
    """Device ids, in any letter case, and the participants who carried them."""

    def __init__(self, loans: Mapping[str, Sequence[Loan]]) -> None:
        self._loans = {folded(device): each for device, each in loans.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._loans)

    def loans(self, device: str) -> Sequence[Loan]:
        """Return nothing if the map does not have the device."""
        return self._loans.get(folded(device), ())

    def participant(self, device: str, day: date | None = None) -> str | None:
        """Return who had the device that day. With no day, return its only holder, if one."""
        holders = {
            loan.participant
            for loan in self.loans(device)
            if day is None or loan.first <= day <= loan.last
        }
        return holders.pop() if len(holders) == 1 else None


def folded(device: str) -> str:
    """Undo what typing does to an id, lest one device's loans be taken for two devices'."""
    return unicodedata.normalize("NFKC", device).casefold().strip().rstrip(".")


def device_sender(device: str) -> str:
    """Return the `sender` of what a device map gives to anyone of a device's rows."""
    return f"device:{folded(device)}"[:MAX_IDENTIFIER_CHARACTERS]


def local_date(time_ms: int, zone: tzinfo) -> date | None:
    """Return the date by which a row finds its loan, or None if its time is impossible."""
    return (
        datetime.fromtimestamp(time_ms // 1000, zone).date()
        if 0 <= time_ms <= LATEST_TIME_MS
        else None
    )


def outside_loans(device: str, day: date | None) -> InvalidRecord:
    """Refuse a row that is nobody's. It is not copied, since no withdrawal could find the copy."""
    reason = f"The device map gives device {quoted(device)} to nobody on {day}."
    if day is None:
        reason = f"Device {quoted(device)} has had several holders, and the row has no usable time."
    return InvalidRecord("unknown_device", reason, b"", None)


def load_devices(path: Path) -> DeviceMap:
    """Read `device_id`, `participant` and any `from` and `until`, or RAPIDS' participants CSV.

    Raises `UnreadableFile`, naming the lines, for a device with no holder or with two on one day.
    """
    loans: defaultdict[str, dict[Loan, int]] = defaultdict(dict)
    tables = [(file, found) for file in sheets(InputFile(path)) if (found := _header(file))]
    if not tables:
        cause = "a device map is a UTF-8 table with the columns `device_id` and `participant`."
        raise UnreadableFile(str(path), cause)
    if tables[1:]:
        raise UnreadableFile(str(path), "several of its sheets are device maps; keep one.")
    file, header = tables[0]
    with naming(file):
        for line, device, loan in _loans(file, header):
            loans[device].setdefault(loan, line)
        for device, lines in loans.items():
            _check_apart(device, lines)
    if not loans:
        raise UnreadableFile(file.name, "it names no device.")
    return DeviceMap({device: list(lines) for device, lines in loans.items()})


def _header(file: InputFile) -> Header | None:
    for header in possible_headers(file.head):
        if any(map(DEVICE.fullmatch, header.names)) and {*periods.PERSON} & {*header.names}:
            return header
    return None


def _loans(file: InputFile, header: Header) -> Iterator[tuple[int, str, Loan]]:
    table = dict(periods.checked_rows(file.lines(), header))
    person = only_column(header.names, periods.PERSON) or 0
    held = [(line, each) for line, row in table.items() for each in _devices(header, row)]
    holders = defaultdict(set)
    for line, device in held:
        if not periods.participant(line, table[line], person):
            raise Ambiguous(f"line {line} gives device {quoted(device)} no participant")
        holders[device].add(table[line][person])

    # `start` and `end` are a person's dates in the study, which are the roster's to enforce.
    # They matter here only if nothing else tells a device's holders apart.
    places = [periods.column(header, name) for name in (periods.FROM, periods.UNTIL)]
    are_loans = places != [None, None]
    if are_loans or any(len(people) > 1 for people in holders.values()):
        places = [
            periods.column(header, name) if place is None else place
            for place, name in zip(places, (periods.START, periods.END), strict=True)
        ]
    dates = periods.PeriodReader(list(table.values()), places[0], places[1])
    for line, device in held:
        is_dated = are_loans or len(holders[device]) > 1
        first, last = dates.read(line, table[line]) if is_dated else (None, None)
        yield line, device, Loan(table[line][person], first or date.min, last or date.max)


def _devices(header: Header, row: periods.Cells) -> Iterator[str]:
    for index, name in enumerate(header.names):
        if DEVICE.fullmatch(name):
            listed = _BETWEEN_DEVICES.split(row.get(index, ""))
            yield from (each for each in map(folded, listed) if each not in _NO_DEVICE)


def _check_apart(device: str, lines: Mapping[Loan, int]) -> None:
    for one, other in combinations(lines, 2):
        first = max(one.first, other.first)
        if one.participant != other.participant and first <= min(one.last, other.last):
            both = f"{quoted(one.participant)} and {quoted(other.participant)}"
            when = "" if first == date.min else f" on {first}"
            raise Ambiguous(
                f"line {lines[one]} and line {lines[other]} leave device {quoted(device)} with "
                f"both {both}{when}; give them `from` and `until` dates that do not overlap"
            )
