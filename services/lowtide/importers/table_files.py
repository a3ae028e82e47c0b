"""Recognises a delimited file by its columns and streams it through a `RowReader`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from zoneinfo import ZoneInfo

from lowtide.events.inputs import Event

from .base import ImportOptions, RefusedRow, Source
from .cells import Ambiguous, Spelling
from .delimited import Header, possible_headers, rows
from .files import HEAD_LINES, InputFile, UnreadableFile
from .tables import RowReader, Table
from .times import is_day_first, is_year_last


def recognise(tables: Sequence[Table], file: InputFile, options: ImportOptions) -> Source | None:
    """Return the file as the first of `tables` whose columns it has, if any."""
    for header in possible_headers(file.head):
        for table in tables:
            if not table.missing(header.names):
                with _naming(file):
                    return _source(file, header, table, options)
    return None


def nearest_miss(tables: Sequence[Table], file: InputFile) -> str | None:
    """Say what the file lacks to be the table that it most resembles, if it resembles one."""
    best, hint = 1, None
    for header in possible_headers(file.head):
        for table in tables:
            found = sum(column.index(header.names) is not None for column in table.columns)
            if found > best:
                lacks = " and ".join(f"`{name}`" for name in table.missing(header.names))
                best, hint = found, f"it looks like {table.kind}, but its header lacks {lacks}."
    return hint


def _source(file: InputFile, header: Header, table: Table, options: ImportOptions) -> Source:
    has_year_last = any(map(is_year_last, islice(_times(file, header, table), HEAD_LINES)))
    spelling = Spelling(
        ZoneInfo(options.timezone),
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        decimal_comma=header.separator == ";",
        day_first=is_day_first(_times(file, header, table)) if has_year_last else None,
    )
    reader = RowReader(table, header.names, spelling, options)
    if table.check:
        table.check((row[1] for row in rows(file.lines(track=False), header)), header.names)
    # A trial run finds ambiguous values while nothing has been sent. Sensor tables are too long
    # to read twice, and a program wrote them, so their first rows speak for the rest.
    trial = rows(file.lines(track=False), header)
    for _ in reader.read(islice(trial, HEAD_LINES if table.rows_are_samples else None)):
        pass

    def read() -> Iterator[Event | RefusedRow]:
        with _naming(file):
            yield from reader.read(rows(file.lines(), header))

    return Source(table.kind, file, read)


def _times(file: InputFile, header: Header, table: Table) -> Iterator[str]:
    index = next(column for column in table.columns if column.field == "time").index(header.names)
    if index is not None:
        for _, cells, _ in rows(file.lines(track=False), header):
            if index < len(cells):
                yield cells[index].strip()


@contextmanager
def _naming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except Ambiguous as error:
        raise UnreadableFile(file.name, f"{error}.") from None
