"""Reads rows that come as named cells, from an upload or a database, as a file's are read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from lowtide.config import Study
from lowtide.events.decoding import whole_characters

from ..base import Events, ImportOptions, RefusedRow
from ..batches import Items, Parsed, batched, name_sender
from ..devices import DeviceMap, device_sender, local_date, outside_loans
from ..tables import RowReader, Table
from ..tabular.cells import Ambiguous, BadCell, Notation, plain
from ..tabular.delimited import Row
from ..tabular.times import instant
from . import battery, tables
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
JOINED_TABLES = tables.CALLS, ESMS
"""A call or a questionnaire takes several rows, which may come apart."""
_decode_cells = msgspec.json.Decoder(dict[str, object]).decode

Join = Callable[[str, list[Parsed]], Items]
"""Makes calls or questionnaires of one person's rows, with what is known of their other rows."""


class Record(NamedTuple):
    """One row. `line` is its place in an upload, or its `_id`."""

    line: int
    cells: Mapping[str, object]
    original: str


@dataclass
class DeviceRows:
    """One device's rows, by who had it."""

    table: Table
    sender: str | None
    owned: defaultdict[str, list[Parsed]] = field(default_factory=lambda: defaultdict(list))
    refused: list[RefusedRow] = field(default_factory=list)
    lent_until: date | None = None
    """The last loan's end, if later rows were left out. The map may yet get a loan for those."""

    @property
    def needs_others(self) -> bool:
        """Whether the device's earlier and later rows bear on how these are read."""
        if self.table is tables.BATTERY:
            return any(map(battery.needs_others, self.owned.values()))
        return self.table in JOINED_TABLES

    def events(self, join: Join, others: DeviceRows | None = None) -> Events:
        """Yield the refused rows, and then each person's events.

        The device's `others` help to tell which codes its battery has.
        """
        table, options = self.table, ImportOptions()
        yield from (name_sender(each, self.sender) for each in self.refused)
        for owner, rows in self.owned.items():
            items: Iterable[Parsed | RefusedRow] = rows
            if table is tables.BATTERY:
                items = battery.part_of_log(rows, others.owned[owner] if others else ())
            elif table in JOINED_TABLES:
                items = join(owner, rows)
            items = (name_sender(each, self.sender) for each in items)
            for each in batched(table.event_type, items, options, table.rows_are_samples):
                yield name_sender(each, self.sender)


def cells_in(json: msgspec.Raw | str) -> dict[str, object]:
    """Return a JSON object's cells. Anything else has none, and is refused for lacking them."""
    try:
        return _decode_cells(whole_characters(json.encode()) if isinstance(json, str) else json)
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
        self, table: Table, device: str, records: Iterable[Record], devices: DeviceMap | None
    ) -> DeviceRows:
        """Read each row, and give it to whoever had the device on its date.

        The map must have the device. With no map, the device's id is its participant.
        """
        assigned = DeviceRows(table, device_sender(device) if devices else None)
        rows = list[Row]()
        today = datetime.now(self._notation.zone).date()
        last_day = max(loan.last for loan in devices.loans(device)) if devices else date.max
        for record in records:
            time = _time(record)
            day = self._day(time)
            if owner := (devices.participant(device, day) if devices else device):
                cells = [
                    time if column.field == "time" else _cell(record, *column.names)
                    for column in table.columns
                ]
                rows.append((record.line, [owner, *cells], record.original))
            elif day and last_day < day <= today:
                assigned.lent_until = last_day
            else:
                assigned.refused.append(RefusedRow(record.line, outside_loans(device, day)))
        for item in self._reader(table).owned(rows):
            if isinstance(item, RefusedRow):
                assigned.refused.append(item)
            else:
                assigned.owned[item.fields["participant"]].append(item)
        return assigned

    def _reader(self, table: Table) -> RowReader:
        names = [plain(column.names[0]) for column in (table.participant, *table.columns)]
        convert = self.questionnaires.read_row if table is ESMS else table.convert
        table = replace(table, convert=convert, combine=None)
        return RowReader(table, names, self._notation, ImportOptions(), refuse_ambiguous=True)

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
