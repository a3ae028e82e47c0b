"""The one reader of tables of events, whether their rows come from a file, an upload or a database.

A `Table` declares the columns. A `RowReader` reads each row's cells into the fields of a message
and gives the row to its owner. `batched` then gathers the rows into valid events. For a file,
`recognise_table` finds its `Table`, and a `TableFile` takes it through those steps.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import lru_cache
from itertools import islice
from math import isfinite
from typing import NamedTuple
from zoneinfo import ZoneInfo

from lowtide.config.columns import naming_advice
from lowtide.events.inputs import Timezone
from lowtide.events.label_dates import LabelTime

from .base import Events, ImportOptions, RefusedRow, Source
from .batches import Fields, Items, Parsed, batched, each_row
from .devices import DeviceMap, device_sender, local_date, outside_loans
from .files import HEAD_LINES, InputFile, naming
from .tabular.cells import (
    NO_VALUE,
    Ambiguous,
    BadCell,
    CellReader,
    Notation,
    count,
    degrees,
    has_decimal_comma,
    has_padded_counts,
    number,
    on_line,
    plain,
    quoted,
    text,
    whole,
)
from .tabular.delimited import (
    CUT_OFF,
    TOO_WIDE,
    CutOff,
    Header,
    Row,
    find_column,
    only_column,
    possible_headers,
    rows,
    titles,
)
from .tabular.people import NO_PERSON, PEOPLE, check_one_person, may_name_people
from .tabular.times import instant, label_time, notation_of
from .tabular.unread import unread_columns

_REMEMBERED_CELLS = 4096  # Enough for the hours of a term, which each person repeats.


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


@dataclass(frozen=True)
class Table:
    """A kind of table. Each row is a sample of an `event_type` event, or else a whole event."""

    kind: str
    event_type: str
    participant: Column
    columns: tuple[Column, ...]
    rows_are_samples: bool = True
    required: tuple[str, ...] = ()
    """The fields of optional columns that the header must have all the same."""
    convert: Callable[[Parsed], Items] | None = None
    """Stands between a row and its samples where they are not one to one."""

    # The rest concerns only tables in files.
    combine: Callable[[Items], Items] | None = None
    """Makes samples that each take several rows."""
    events: Callable[[TableFile], Events] | None = None
    """Takes the place of `batched` where rows need their owner's zone, or a second pass."""
    applies: Callable[[InputFile, Header], bool] | None = None
    """Tells the table from others with the same columns."""
    lookalike: str = ""
    """What to tell the user of a file that has the columns, but to which it does not apply."""
    hint: Callable[[InputFile, Header], str | None] | None = None
    """What to tell the user of a file that may be this table under other names."""
    check: Callable[[TableFile], None] | None = None
    """Raises `Ambiguous` for a file that would be misread."""
    month_first: bool = False
    """Whether the vendor writes 4/5/2016 for 5 April."""
    has_thousands: bool = False
    """Whether a count of 10.000 is ten thousand when nothing else in the file tells."""

    def missing(self, header: Sequence[str]) -> list[str]:
        """Return the required columns that are not among the `plain` names in `header`."""
        required = (c for c in self.columns if not c.optional or c.field in self.required)
        return [c.names[0] for c in required if find_column(header, c.names) is None]


class Layout(NamedTuple):
    """A table's columns and rows as they are to be read, which may not be as the file has them."""

    names: list[str]
    titles: list[str]
    """What the user knows each column by."""
    reshape: Callable[[Iterator[Row]], Iterator[Row]] = iter
    timezone: str | None = None
    """The zone of its times, if the file states it."""


class RowReader:
    """Reads the rows of one table."""

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        notation: Notation,
        options: ImportOptions,
        *,
        refuse_ambiguous: bool = False,
    ) -> None:
        """Raise `Ambiguous` unless the `plain` names say which cell is which, and whose it is.

        With `refuse_ambiguous`, an ambiguous cell costs only its row. That is for rows that nobody
        can mend and send again, and that would otherwise hold up all later ones.
        """
        self._refuse_ambiguous = refuse_ambiguous
        self._table, self._zone = table, notation.zone
        self._width = len(names)
        self._defaults: Fields = {
            c.field: c.default for c in table.columns if c.default is not None
        }
        person = replace(table.participant, names=(*table.participant.names, *PEOPLE))
        self._devices = None
        if (whose := find_column(names, person.names)) is None:
            if options.participant is None:
                raise Ambiguous(NO_PERSON)
            self._defaults["participant"] = options.participant
        elif names[whose] == plain("device_id") and options.devices:
            person, self._devices = Column("participant", ("device_id",)), options.devices
        self._plan = []
        self._titles: dict[str, str] = {}
        for column in (person, *table.columns):
            if (index := only_column(names, column.names)) is not None:
                title = next(name for name in column.names if plain(name) == names[index])
                self._plan.append((column.field, index, _cell_reader(column, title, notation)))
                self._titles[column.field] = f"`{title}`"

    @property
    def places(self) -> dict[str, int]:
        """The place of the column that fills each field."""
        return {field: index for field, index, _ in self._plan}

    def owned(self, rows: Iterable[Row]) -> Items:
        """Yield the rows read and combined, with a device's rows given to whoever had it."""
        items = self.parsed(rows)
        if self._table.convert:
            items = each_row(items, self._table.convert)
        if self._table.event_type == "label":
            items = map(_with_label_time, items)
        if self._table.combine:
            items = self._table.combine(items)
        if self._devices:
            items = (_owned(item, self._devices, self._zone) for item in items)
        return items

    def parsed(self, rows: Iterable[Row]) -> Items:
        """Yield each row with its cells read, before it is combined, given an owner or checked."""
        width, plan, defaults = self._width, self._plan, self._defaults
        for line, cells, original in rows:
            row = Parsed(line, fields := defaults.copy(), original, self._titles)
            if type(original) is CutOff:
                yield self._refused(row, cells, f"The row {CUT_OFF}.")
                continue
            padded = cells if len(cells) >= width else cells + [""] * (width - len(cells))
            try:
                for field, index, read in plan:
                    fields[field] = read(padded[index])
                if len(cells) > width and "".join(cells[width:]).strip():
                    raise BadCell(f"The row {TOO_WIDE}.")
            except BadCell as error:
                yield self._refused(row, cells, str(error), error.code)
            except Ambiguous as error:
                if not self._refuse_ambiguous:
                    with on_line(line):
                        raise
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
            row.fields.setdefault("time", None)
            for item in self._table.convert(row) if self._table.convert else [row]:
                if isinstance(item, Parsed):
                    refused = refused.with_legible(**spread_time(item.fields))
                else:
                    refused = refused.with_copies(item.refusal.legible)
        return refused


class TableFile:
    """One file's rows, which can be read more than once."""

    def __init__(
        self,
        file: InputFile,
        header: Header,
        table: Table,
        options: ImportOptions,
        layout: Layout | None = None,
    ) -> None:
        """Raise `UnreadableFile` for what is ambiguous, so that it is found before any is sent."""
        self.table, self.options = table, options
        self._file, self._header = file, header
        self._layout = layout or Layout(header.names, titles(file.head, header))
        with naming(file):
            self._notation = self._find_notation()
            # Tables of samples are too long to read twice, and a program wrote them, so their
            # first rows speak for the rest.
            trial = self._rows(file.lines())
            for _ in self._reader().parsed(
                islice(trial, HEAD_LINES if table.rows_are_samples else None)
            ):
                pass
            self._check_one_person()
            if table.check:
                table.check(self)

    def source(self) -> TableSource:
        """Return the table as a recognised file."""
        layout, read = self._layout, {*self._reader().places.values()}
        with naming(self._file):
            unread = unread_columns(
                layout.titles, layout.names, read, self._rows(self._file.lines())
            )
        return TableSource(
            self.table.kind,
            self._file,
            self.events,
            self.zones,
            unread=unread,
            holds_records=lambda: any(self._rows(self._file.lines())),
            table_file=self,
            names_people="participant" in self._reader().places,
        )

    def parsed(self) -> Iterator[Parsed]:
        """Yield the rows whose cells can be read, before they are converted or combined."""
        found = self._reader().parsed(self._rows(self._file.lines()))
        return (row for row in found if isinstance(row, Parsed))

    def rows(self, *, track: bool = False) -> Items:
        """Yield each row with its owner, or refused. With `track`, they count as progress."""
        with naming(self._file):
            yield from self._reader().owned(self._rows(self._file.lines(track=track)))

    def usable_rows(self) -> Iterator[Parsed]:
        """Yield the rows that are not refused."""
        return (row for row in self.rows() if isinstance(row, Parsed))

    def events(self) -> Events:
        """Yield valid events and refused rows."""
        return self.table.events(self) if self.table.events else self.batched(self.rows(track=True))

    def batched(self, items: Items) -> Events:
        """Gather rows, or the samples that were made of them, into this table's events."""
        return batched(self.table.event_type, items, self.options, self.table.rows_are_samples)

    def zones(self) -> Iterator[Timezone]:
        """Yield the valid `timezone` events, if it is a table of them."""
        if self.table.event_type == "timezone":
            yield from (item for item in self.batched(self.rows()) if isinstance(item, Timezone))

    def _reader(self) -> RowReader:
        """Make a new one, since it caches cells and thousands of files may be waiting."""
        return RowReader(self.table, self._layout.names, self._notation, self.options)

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        return self._layout.reshape(rows(lines, self._header))

    def _check_one_person(self) -> None:
        """Raise `Ambiguous` if the rows would all be one person's, but may be several people's."""
        places, in_answers = self._reader().places, self.table.event_type == "label"
        if "participant" in places:
            return
        doubtful = [
            at
            for at, name in enumerate(self._layout.names)
            if at not in places.values() and may_name_people(name, in_answers=in_answers)
        ]
        check_one_person(self._layout.titles, doubtful, self._rows(self._file.lines()))

    def _find_notation(self) -> Notation:
        """Let the values that have one reading settle those that have two."""
        table, head = self.table, self._file.head
        times = [c for c in table.columns if c.field == "time" or c.read is label_time]
        numbers = [column for column in table.columns if column.read in (number, degrees)]
        counts = [c for c in table.columns if c.read in (whole, count) and not c.optional]
        of_times = notation_of(
            list(self._cells(head, times)),
            ZoneInfo(self._layout.timezone or self.options.timezone),
            whole_column=lambda: self._cells(self._file.lines(), times),
            month_first=table.month_first,
            # AWARE's `timestamp` is in milliseconds even if every row is from a reset clock.
            is_milliseconds="timestamp" in self._layout.names
            and any(column.read is instant for column in times),
        )
        padded = has_padded_counts(self._cells(head, counts))
        return replace(
            of_times,
            decimal_comma=has_decimal_comma(self._cells(head, numbers)),
            padded_counts=bool(padded) if table.has_thousands else padded,
        )

    def _cells(self, lines: Iterable[str], columns: Sequence[Column]) -> Iterator[str]:
        found = (find_column(self._layout.names, column.names) for column in columns)
        places = [place for place in found if place is not None]
        for _, cells, original in self._rows(lines):
            if not isinstance(original, CutOff):
                yield from (cells[place].strip() for place in places if place < len(cells))


@dataclass(frozen=True)
class TableSource(Source):
    """A recognised table, whose rows can be compared with those of other files."""

    table_file: TableFile = dataclasses.field(kw_only=True, compare=False, repr=False)
    names_people: bool = dataclasses.field(kw_only=True)


def recognise_table(
    tables: Sequence[Table], file: InputFile, options: ImportOptions
) -> Source | None:
    """Return the file as the first of `tables` whose columns it has, if any."""
    for header in possible_headers(file.head, options.columns):
        for table in tables:
            if table.missing(header.names) or (table.applies and not table.applies(file, header)):
                continue
            return TableFile(file, header, table, options).source()
    return None


def nearest_table(
    tables: Sequence[Table], file: InputFile, columns: Mapping[str, str] | None = None
) -> str | None:
    """Say why a file that is none of `tables` is not the one that it resembles, if any."""
    best, hint, headers = 1, None, [*possible_headers(file.head, columns)]
    for header in headers:
        for table in tables:
            if not (missing := table.missing(header.names)):
                return table.lookalike
            found = sum(find_column(header.names, c.names) is not None for c in table.columns)
            if found > best:
                lacks = " and ".join(f"`{name}`" for name in missing)
                best = found
                hint = (
                    f"it looks like {table.kind}, but its header lacks {lacks}. If that column has "
                    f"another title, then with it for TITLE {naming_advice('TITLE', missing[0])}."
                )
    hints = (table.hint(file, header) for table in tables if table.hint for header in headers)
    return next(filter(None, hints), hint)


def spread_time(fields: Fields) -> Fields:
    """Return a label's fields, with those of a `LabelTime` in its place."""
    time = fields["time"]
    return fields | time._asdict() if isinstance(time, LabelTime) else fields


def _with_label_time(item: Parsed | RefusedRow) -> Parsed | RefusedRow:
    if isinstance(item, Parsed):
        item.fields = spread_time(item.fields)
    return item


def _owned(item: Parsed | RefusedRow, devices: DeviceMap, zone: tzinfo) -> Parsed | RefusedRow:
    if isinstance(item, RefusedRow):
        return _under_holder(item, devices)
    device = item.fields["participant"]
    if not devices.loans(device):
        return item.refused(f"Device {quoted(device)} is not in the device map.", "unknown_device")
    time = item.fields["time"]  # A wearable's is still the time that its clock showed.
    day = time.date() if isinstance(time, datetime) else local_date(time, zone)
    if (owner := devices.participant(device, day)) is None:
        return RefusedRow(item.line, outside_loans(device, day))
    item.fields["participant"], item.sender = owner, device_sender(device)
    return item


def _under_holder(row: RefusedRow, devices: DeviceMap) -> RefusedRow:
    """File a device's refused row under its holder, since a withdrawal finds dead letters so.

    If the device has had several holders, the row is nobody's and is not copied.
    """
    device = row.refusal.participant or ""
    if not devices.loans(device):
        return row
    owner = devices.participant(device)
    original = row.refusal.original if owner else b""
    return row._replace(refusal=row.refusal._replace(participant=owner, original=original))


def _cell_reader(column: Column, title: str, notation: Notation) -> Callable[[str], object]:
    @lru_cache(_REMEMBERED_CELLS)  # Ids, codes and the time of one scan repeat from row to row.
    def read(padded: str) -> object:
        if cell := padded.strip():
            try:
                return column.read(cell, notation)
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

    is_plain_number = column.read in (number, degrees) and not notation.decimal_comma
    return read_measurement if is_plain_number else read
