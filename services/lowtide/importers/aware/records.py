"""Reads rows that come as named cells, from an upload or a database, as a file's are read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from lowtide.config import Study
from lowtide.events.inputs import Event

from ..base import ImportOptions, RefusedRow
from ..devices import DeviceMap, local_date, outside_loans
from ..tables import Items, Parsed, RowReader, Table
from ..tabular.cells import Ambiguous, BadCell, Notation
from ..tabular.delimited import Row
from ..tabular.times import instant
from . import tables
from .questionnaires import ANSWERED_AT, ESMS, Questionnaires

_SENSOR_TABLES = {
    "timezone": tables.TIMEZONE,
    "screen": tables.SCREEN,
    "calls": tables.CALLS,
    "messages": tables.MESSAGES,
    "battery": tables.BATTERY,
    "applications_foreground": tables.APPS,
    "plugin_google_activity_recognition": tables.ANDROID_ACTIVITY,
    "plugin_ios_activity_recognition": tables.IOS_ACTIVITY,
    "bluetooth": tables.BLUETOOTH,
    "locations": tables.LOCATIONS,
}
_decode_cells = msgspec.json.Decoder(dict[str, object]).decode

Join = Callable[[list[Parsed]], Items]
"""Makes calls or questionnaires of one person's rows, with what is known of their other rows."""


class Record(NamedTuple):
    """One row. `line` is its place in an upload, or its `_id`."""

    line: int
    cells: Mapping[str, object]
    original: str


@dataclass
class DeviceRows:
    """One device's rows, by who had it."""

    owned: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    unowned: list[RefusedRow] = field(default_factory=list)
    is_past_loans: bool = False
    """Whether rows were left out that a loan which is not yet in the map may cover."""


def cells_in(json: msgspec.Raw | str) -> dict[str, object]:
    """Return a JSON object's cells. Anything else has none, and is refused for lacking them."""
    try:
        return _decode_cells(json)
    except (msgspec.DecodeError, RecursionError):
        return {}


def column_names(table: Table) -> list[str]:
    """Return the names of all the cells that are read, the device's aside."""
    names = [name for column in table.columns for name in column.names]
    return [*names, ANSWERED_AT] if table is ESMS else names


class AwareReader:
    """Reads AWARE's rows for a study. Raises ValueError if its map of questions cannot be used."""

    def __init__(self, study: Study) -> None:
        self._notation = Notation(ZoneInfo(study.timezone), decimal_comma=False)
        self.questionnaires = Questionnaires(study)
        asked = dict.fromkeys(("esms", "plugin_ios_esm") if self.questionnaires else (), ESMS)
        self.tables = asked | _SENSOR_TABLES
        """The tables that the study reads, by name, with those that cannot wait first."""

    def is_used(self, table: Table, record: Record) -> bool:
        """Tell whether a row is read. Answers to other questions must be copied nowhere."""
        if table is not ESMS:
            return True
        trigger, question = (_cell(record, name) for name in ("esm_trigger", "esm_json"))
        return bool(self.questionnaires.items_asked(trigger, question))

    def by_owner(
        self, table: Table, device: str, records: Iterable[Record], devices: DeviceMap
    ) -> DeviceRows:
        """Give each row to whoever had the device on its date. The map must have the device."""
        assigned, last_day = DeviceRows(), max(loan.last for loan in devices.loans(device))
        for record in records:
            time = _time(record)
            day = self._day(time)
            if (owner := devices.participant(device, day)) is not None:
                cells = [
                    time if column.field == "time" else _cell(record, *column.names)
                    for column in table.columns
                ]
                assigned.owned[owner].append((record.line, cells, record.original))
            elif day and last_day < day <= datetime.now(self._notation.zone).date():
                assigned.is_past_loans = True
            else:
                assigned.unowned.append(RefusedRow(record.line, outside_loans(device, day)))
        return assigned

    def read(
        self, table: Table, participant: str, rows: list[Row], join: Join | None = None
    ) -> Iterator[Event | RefusedRow]:
        """Yield one person's events and refused rows."""
        if join:
            table = replace(table, combine=lambda items: _joined(items, join))
        return self._reader(table, participant).read(rows)

    def parsed(self, table: Table, participant: str, rows: list[Row]) -> list[Parsed]:
        """Return the rows that can be read, as a `Join` takes them."""
        items = self._reader(table, participant).parsed(rows)
        return [item for item in items if isinstance(item, Parsed)]

    def _reader(self, table: Table, participant: str) -> RowReader:
        header = [column.names[0] for column in table.columns]
        options = ImportOptions(participant=participant)
        return RowReader(table, header, self._notation, options, refuse_ambiguous=True)

    def _day(self, time: str) -> date | None:
        try:
            return local_date(instant(time.strip(), self._notation), self._notation.zone)
        except (BadCell, Ambiguous):
            return None


def _cell(record: Record, *names: str) -> str:
    for name in names:
        if (value := record.cells.get(name)) is not None:
            is_nested = isinstance(value, dict | list)
            return msgspec.json.encode(value).decode() if is_nested else str(value)
    return ""


def _time(record: Record) -> str:
    """A question's `timestamp` is when it was set up, which may be long before its answer."""
    if answered_at := _cell(record, ANSWERED_AT):
        with suppress(ValueError):
            if float(answered_at) > 0:
                return answered_at
    return _cell(record, "timestamp")


def _joined(items: Items, join: Join) -> Items:
    rows = []
    for item in items:
        if isinstance(item, RefusedRow):
            yield item
        else:
            rows.append(item)
    if rows:
        yield from join(rows)
