"""Declares a kind of table, and turns its rows into valid events. Knows nothing of files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import lru_cache
from math import isfinite
from typing import Any, NamedTuple

from lowtide.events.decoding import InvalidRecord, decode, encode
from lowtide.events.inputs import Event, SensorEvent

from .base import ImportOptions, RefusedRow
from .devices import DeviceMap, local_date, outside_loans
from .files import original_bytes
from .tabular.cells import (
    NO_VALUE,
    Ambiguous,
    BadCell,
    CellReader,
    Spelling,
    degrees,
    number,
    plain,
    quoted,
    text,
)
from .tabular.delimited import CUT_OFF, CutOff, Row

MESSAGE_SAMPLES = 1_000
MAX_HELD_SAMPLES = 100_000
_REMEMBERED_CELLS = 512
_NAMES_OF_PEOPLE = frozenset({"participant", "participantid", "pid"})

Fields = dict[str, Any]


class Parsed(NamedTuple):
    """A row whose cells have been read. `fields` includes `participant`, as the row names it."""

    line: int
    fields: Fields
    original: str

    def refused(self, reason: str, code: str = "invalid_row") -> RefusedRow:
        """Return the row as one that cannot be used."""
        whose = self.fields.get("participant")
        return RefusedRow(
            self.line, InvalidRecord(code, reason, original_bytes(self.original), whose)
        )


Items = Iterator[Parsed | RefusedRow]


@dataclass(frozen=True)
class Column:
    """Fills one `field` of the wire format from the first of `names` that the table has.

    An optional column may be absent or empty. Its field is then `default`.
    """

    field: str
    names: tuple[str, ...]
    read: CellReader = text
    optional: bool = False
    default: object = None

    def index(self, header: Sequence[str]) -> int | None:
        """Return the column's place among `plain` names."""
        return next((header.index(name) for name in map(plain, self.names) if name in header), None)


@dataclass(frozen=True)
class Table:
    """A kind of table. Each row is a sample of an `event_type` event, or else a whole event.

    `marks` are the fields of optional columns that the header must have all the same.
    `combine` stands between rows and samples, for a table where they are not one to one.
    """

    kind: str
    event_type: str
    participant: tuple[str, ...]
    columns: tuple[Column, ...]
    rows_are_samples: bool = True
    marks: tuple[str, ...] = ()
    combine: Callable[[Items], Items] | None = None

    def missing(self, header: Sequence[str]) -> list[str]:
        """Return the required columns that are not among the `plain` names in `header`."""
        required = (c for c in self.columns if not c.optional or c.field in self.marks)
        return [column.names[0] for column in required if column.index(header) is None]


class RowReader:
    """Reads the rows of one table, whether they come from a file or a request."""

    def __init__(
        self,
        table: Table,
        header: Sequence[str],
        spelling: Spelling,
        options: ImportOptions,
        *,
        refuse_ambiguous: bool = False,
    ) -> None:
        """Raise `Ambiguous` unless `header` says which cell is which and whose the rows are.

        With `refuse_ambiguous`, an ambiguous cell costs only its row. That is for rows that nobody
        can mend and send again, and that would otherwise hold up all later ones.
        """
        self._refuse_ambiguous = refuse_ambiguous
        self._table, self._options, self._zone = table, options, spelling.zone
        names = [plain(name) for name in header]
        if missing := table.missing(names):
            raise Ambiguous(f"it lacks the column `{missing[0]}`")
        self._width = len(names)
        self._defaults: Fields = {
            c.field: c.default for c in table.columns if c.default is not None
        }
        person = Column("participant", table.participant)
        self._devices = None
        if (whose := person.index(names)) is None:
            if options.participant is None:
                fix = f"add a `{person.names[0]}` column or give --participant"
                raise Ambiguous(f"it names no participant; {fix}")
            self._defaults["participant"] = options.participant
        elif names[whose] not in _NAMES_OF_PEOPLE:
            self._devices = options.devices
        self._plan = []
        for column in (person, *table.columns):
            if (index := column.index(names)) is not None:
                title = next(name for name in column.names if plain(name) == names[index])
                if names.count(names[index]) > 1:
                    raise Ambiguous(f"it has two `{title}` columns; remove one")
                self._plan.append((column.field, index, _cell_reader(column, title, spelling)))

    def read(self, rows: Iterable[Row]) -> Iterator[Event | RefusedRow]:
        """Yield valid events and refused rows. Raises `Ambiguous`, naming the line."""
        held: defaultdict[str, list[Parsed]] = defaultdict(list)
        count = 0
        per_message = MESSAGE_SAMPLES if self._table.rows_are_samples else 1
        items = self.parsed(rows)
        if self._table.combine:
            items = self._table.combine(items)
        if self._devices:
            items = (_owned(item, self._devices, self._zone) for item in items)
        for item in items:
            if isinstance(item, RefusedRow):
                yield item
                continue
            participant = item.fields.pop("participant")
            batch = held[participant]
            batch.append(item)
            count += 1
            if len(batch) == per_message or count == MAX_HELD_SAMPLES:
                for name in [participant] if len(batch) == per_message else list(held):
                    count -= len(held[name])
                    yield from self._validated(name, held.pop(name))
        for name, batch in held.items():
            yield from self._validated(name, batch)

    def parsed(self, rows: Iterable[Row]) -> Items:
        """Yield each row with its cells read, before it is combined, given an owner or checked."""
        for line, cells, original in rows:
            row = Parsed(line, self._defaults.copy(), original)
            if isinstance(original, CutOff):
                yield self._refused(row, cells, f"The row {CUT_OFF}.")
                continue
            try:
                self._fill(row.fields, cells)
            except BadCell as error:
                yield self._refused(row, cells, str(error), error.code)
            except Ambiguous as error:
                if not self._refuse_ambiguous:
                    raise Ambiguous(f"on line {line}, {error}") from None
                yield self._refused(row, cells, f"The row cannot be read: {error}.")
            else:
                yield row

    def _refused(
        self, row: Parsed, cells: list[str], reason: str, code: str = "invalid_row"
    ) -> RefusedRow:
        """Refuse a row, with whose it is and any questionnaire that its sound cells answer."""
        for field, index, read in self._plan:
            with suppress(BadCell, Ambiguous):
                row.fields[field] = read("".join(cells[index : index + 1]))
        refused = row.refused(reason, code)
        if self._table.event_type == "label" and "participant" in row.fields:
            combine = self._table.combine or iter
            for item in combine(iter([row._replace(fields={"time": None, **row.fields})])):
                if isinstance(item, Parsed):
                    refused = refused.holding(**item.fields)
        return refused

    def _fill(self, fields: Fields, cells: list[str]) -> None:
        if len(cells) < self._width:
            cells = cells + [""] * (self._width - len(cells))
        for field, index, read in self._plan:
            fields[field] = read(cells[index])
        if len(cells) > self._width and "".join(cells[self._width :]).strip():
            raise BadCell(
                "The row has more cells than the header; quote any that hold a separator."
            )

    def _validated(self, participant: str, batch: list[Parsed]) -> Iterator[Event | RefusedRow]:
        """Pass rows through the agents' own decoder, so that the limits are stated once."""
        event, refusals = self._decode(participant, batch)
        if event is not None and not refusals:
            yield event
        elif len(batch) == 1:
            line, _, original = batch[0]
            reason = refusals[0].reason.replace("Sample 1 ", "The row ", 1)
            refusal = refusals[0]._replace(reason=reason, original=original_bytes(original))
            yield RefusedRow(line, refusal)
        else:
            good = []
            for row in batch:
                if self._decode(participant, [row])[1]:
                    yield from self._validated(participant, [row])
                else:
                    good.append(row)
            if len(good) == len(batch) and isinstance(event, SensorEvent):
                # These times are wrong only beside the others.
                yield event
                kept = {sample.time for sample in event.samples}
                wrong = (row for row in batch if row.fields["time"] not in kept)
                for (line, _, original), refusal in zip(wrong, refusals, strict=True):
                    yield RefusedRow(line, refusal._replace(original=original_bytes(original)))
            elif len(good) == len(batch):  # No row is at fault, so together they are too large.
                yield from self._validated(participant, good[: len(good) // 2])
                yield from self._validated(participant, good[len(good) // 2 :])
            elif good:
                yield from self._validated(participant, good)

    def _decode(
        self, participant: str, batch: list[Parsed]
    ) -> tuple[Event | None, list[InvalidRecord]]:
        rows = [fields for _, fields, _ in batch]
        body = {"samples": rows} if self._table.rows_are_samples else rows[0]
        message = {"type": self._table.event_type, "participant": participant, **body}
        return decode(encode(message), self._options.now_ms)


def _owned(item: Parsed | RefusedRow, devices: DeviceMap, zone: tzinfo) -> Parsed | RefusedRow:
    if isinstance(item, RefusedRow):
        return devices_refusal(item, devices)
    device = item.fields["participant"]
    if not devices.loans(device):
        return item.refused(f"Device {quoted(device)} is not in the device map.", "unknown_device")
    day = local_date(item.fields["time"], zone)
    if (owner := devices.participant(device, day)) is None:
        return RefusedRow(item.line, outside_loans(device, day))
    item.fields["participant"] = owner
    return item


def devices_refusal(row: RefusedRow, devices: DeviceMap) -> RefusedRow:
    """File a device's refused row under its holder, since a withdrawal finds dead letters so.

    If the device has had several holders, the row is nobody's and is not copied.
    """
    device = row.refusal.participant or ""
    if not devices.loans(device):
        return row
    owner = devices.participant(device)
    original = row.refusal.original if owner else b""
    return row._replace(refusal=row.refusal._replace(participant=owner, original=original))


def _cell_reader(column: Column, title: str, spelling: Spelling) -> Callable[[str], object]:
    @lru_cache(_REMEMBERED_CELLS)  # Ids, codes and the time of one scan repeat from row to row.
    def read(padded: str) -> object:
        if cell := padded.strip():
            try:
                return column.read(cell, spelling)
            except BadCell as error:
                if not (column.optional and cell.lower() in NO_VALUE):
                    raise type(error)(f"`{title}` {error}.") from None
        elif not column.optional:
            raise BadCell(f"`{title}` is empty.")
        return column.default

    def read_measurement(padded: str) -> object:
        # Measurements seldom repeat and are nearly always plain, so try the quick way first.
        try:
            value = float(padded)
        except ValueError:
            return read(padded)
        return value if isfinite(value) else read(padded)

    is_plain_number = column.read in (number, degrees) and not spelling.decimal_comma
    return read_measurement if is_plain_number else read
