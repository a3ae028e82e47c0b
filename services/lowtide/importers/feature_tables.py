"""Tables of finished features and of labels, for the commands that need no running study."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lowtide.events.inputs import Label
from lowtide.features.epochs import NAME, TAKEN
from lowtide.features.timeline import EPOCHS

from .base import ImportOptions, RefusedRow, Source
from .files import InputFile, UnreadableFile, naming
from .folders import recognise_all
from .study import globem, labels
from .tables import nearest_table, recognise_table
from .tabular.cells import (
    NO_VALUE,
    Ambiguous,
    BadCell,
    Notation,
    has_decimal_comma,
    has_padded_counts,
    number,
    one_of,
    plain,
    quoted,
    whole,
)
from .tabular.delimited import Header, possible_headers, titles, whole_rows
from .tabular.times import calendar_date, notation_of

KEYS = ["participant", "date", "epoch"]

_PERSON = ("participant", "participantid", "pid")
_ROW_NUMBERS = re.compile(r"|unnamed\d+")  # What R and pandas call a saved index.
_NOT_FEATURES = (
    "it is neither a table with `participant`, `date`, `epoch` and features nor one of GLOBEM's."
)
_NOT_DAILY = "it is not one of GLOBEM's tables, and lacks `participant`, `date` or any of {}."
_built_in = one_of(
    {epoch: epoch for epoch in EPOCHS} | {"allday": "day", "daily": "day"},
    f"one of {', '.join(EPOCHS)}, or a name such as small_hours",
)
_FORMULA_STARTS = ("=", "+", "-", "@")
_PLAIN = Notation(UTC)
_COUNT_TITLE = re.compile(r"(?:count|steps.?total|sumsteps|^steps)(?::\w+)?$", re.IGNORECASE)
_GROUPED_COUNT = re.compile(r"\d{1,3}|[1-9]\d{0,2}(?:[.,]\d{3})+")


def read_feature_table(paths: Sequence[Path], daily: Sequence[str] = ()) -> pd.DataFrame:
    """Return one row per `participant`, `date` (datetime64) and `epoch`, in that order.

    The other columns are floats, NaN where missing. Files may share out the people, the days or
    the features. Other files in folders and zips are skipped. Raises `ValueError` for a value
    that cannot be read, or that is given twice differently.

    The features in `daily` are known however their titles are spelt, and a table with one of them
    needs no `epoch`: its rows are then whole days.
    """
    spellings = {plain(name + end): name for name in daily for end in ("", ":day")}
    why_not = _NOT_DAILY.format(", ".join(daily)) if daily else _NOT_FEATURES
    recognise = partial(_features, daily=spellings)
    table = pd.concat(recognise_all(paths, recognise, lambda file: why_not)).copy()
    days = table.groupby(level=KEYS)
    least = days.min()
    if table.index.has_duplicates:
        clashes = least < days.max()
        if clashes.to_numpy().any():
            name = clashes.any().idxmax()
            person, date, epoch = clashes.index[clashes[name]][0]
            where = f"{quoted(person)} on {date:%Y-%m-%d} ({epoch})"
            raise ValueError(f"The tables give {where} two values of {quoted(str(name))}.")
    epochs = [*EPOCHS, *sorted({*least.index.unique("epoch")} - {*EPOCHS})]
    ordered = least.sort_index(
        key=lambda level: level.map(epochs.index) if level.name == "epoch" else level
    )
    return ordered.copy().reset_index()


def read_label_table(
    paths: Sequence[Path], timezone: str = "UTC", *, weekly: bool = False
) -> list[Label]:
    """Return the labels in label tables and in GLOBEM's `dep_endterm.csv`, in the files' order.

    With `weekly` it reads GLOBEM's `dep_weekly.csv` too. Times with no offset are in `timezone`.
    Raises `UnreadableFile`, naming the line, for a row that cannot be used.
    """
    found = []
    options = ImportOptions(timezone)
    recognise = partial(_labels, options=options, weekly=weekly)
    for source in recognise_all(paths, recognise, _why_not_labels):
        for item in source.read():
            if isinstance(item, RefusedRow):
                raise UnreadableFile(source.name, f"line {item.line}: {item.refusal.reason}")
            if isinstance(item, Label):
                found.append(item)
    return found


def _labels(file: InputFile, options: ImportOptions, weekly: bool) -> Source | None:
    if globem.is_weekly_survey(file):
        return recognise_table((globem.WEEKLY,), file, options) if weekly else None
    tables = (*labels.TABLES, globem.END_TERM)
    return labels.recognise(file, options) or recognise_table(tables, file, options)


def _why_not_labels(file: InputFile) -> str:
    if globem.is_weekly_survey(file):
        return "it is GLOBEM's weekly survey; give dep_endterm.csv, or use `evaluate --repeated`."
    unknown = "it is neither a table with `participant`, `task` and `positive` nor dep_endterm.csv."
    return nearest_table(labels.TABLES, file) or unknown


def _features(file: InputFile, daily: Mapping[str, str]) -> pd.DataFrame | None:
    read = _parquet if "".join(file.head[:1]).startswith("PAR1") else _delimited
    with naming(file):
        if (cells := read(file, daily)) is None:
            return None
        if _is_daily(list(cells.columns), daily):
            cells = cells.assign(epoch="day")
        return _typed(cells.rename(columns=lambda title: daily.get(plain(title), title)))


def _is_features(columns: Sequence[str], daily: Mapping[str, str]) -> bool:
    names = set(map(plain, columns))
    has_epochs = "epoch" in names or any(map(globem.is_feature_column, columns))
    has_keys = "date" in names and not names.isdisjoint(_PERSON)
    return has_keys and (has_epochs or _is_daily(columns, daily))


def _is_daily(columns: Sequence[str], daily: Mapping[str, str]) -> bool:
    """The export's `windows.csv` has features by date too, but they are means over `days`."""
    names = set(map(plain, columns))
    return "epoch" not in names and not names.isdisjoint(daily) and not names >= {"task", "days"}


def _parquet(file: InputFile, daily: Mapping[str, str]) -> pd.DataFrame | None:
    try:
        cells = pd.read_parquet(io.BytesIO(b"".join(file.chunks())))
    except (ValueError, OSError):
        raise Ambiguous("the Parquet data is damaged or cut short; copy the file again") from None
    cells = cells.reset_index(drop=not any(cells.index.names)).rename(columns=str)
    cells.index = pd.RangeIndex(1, len(cells) + 1, name="row")
    return cells if _is_features(list(cells.columns), daily) else None


def _delimited(file: InputFile, daily: Mapping[str, str]) -> pd.DataFrame | None:
    for header in possible_headers(file.head):
        if "date" in header.names and _is_features(columns := titles(file.head, header), daily):
            return _cells(file, header, columns)
    return None


def _cells(file: InputFile, header: Header, columns: list[str]) -> pd.DataFrame:
    """Return the table as text, indexed by line, less GLOBEM's derived columns."""
    width = max(index for index, title in enumerate(columns, 1) if title)
    kept = [
        index
        for index, title in enumerate(columns[:width])
        if globem.feature_of(title) or not globem.is_feature_column(title)
    ]
    table = {}
    for line, cells, _ in whole_rows(file.lines(), header):
        if len(cells) < width or "".join(cells[width:]).strip():
            raise Ambiguous(f"line {line} has {len(cells)} cells, but the header has {width}")
        table[line] = [cells[index] for index in kept]
    lines = pd.Index(list(table), name="line")
    return pd.DataFrame(list(table.values()), lines, [columns[i] for i in kept], dtype=object)


def _typed(cells: pd.DataFrame) -> pd.DataFrame:
    cells = cells.loc[:, [not _ROW_NUMBERS.fullmatch(plain(title)) for title in cells.columns]]
    if cells.columns.has_duplicates:
        twice = cells.columns[cells.columns.duplicated()][0]
        raise Ambiguous(f"it has two {quoted(twice)} columns; remove one")
    title_of = {plain(title): title for title in cells.columns}
    person = next(title_of[name] for name in _PERSON if name in title_of)
    keys: list[Any] = [_participants(cells[person]), _dates(cells[title_of["date"]])]
    if "epoch" in title_of:
        epochs = _each(cells[title_of["epoch"]], _epoch)
        index = pd.MultiIndex.from_arrays([*keys, epochs], names=KEYS)
        features = cells.drop(columns=[person, title_of["date"], title_of["epoch"]])
        return _numbers(features).set_axis(index)
    by_epoch: dict[str, dict[str, str]] = {}
    for title in cells.columns:
        if feature := globem.feature_of(title):
            by_epoch.setdefault(feature[1], {})[title] = feature[0]
    if not by_epoch:
        raise Ambiguous("all its columns are derived ones, which use later days")
    return pd.concat(
        _numbers(cells[list(names)])
        .rename(columns=names)
        .set_axis(pd.MultiIndex.from_arrays([*keys, [epoch] * len(cells)], names=KEYS))
        for epoch, names in by_epoch.items()
    )


def _epoch(cell: str) -> object:
    """Read a built-in epoch in any case, or the name of a study's own."""
    name = cell.lower()
    return name if NAME.fullmatch(name) and name not in TAKEN else _built_in(cell, _PLAIN)


def _participants(column: pd.Series[Any]) -> list[str]:
    """Keep ids as text, less the `'` that stops a spreadsheet from running one as a formula."""

    def read(cell: str) -> str:
        is_guarded = cell.startswith("'") and cell[1:].lstrip().startswith(_FORMULA_STARTS)
        return cell[1:] if is_guarded else cell

    return _each(column, read)


def _dates(column: pd.Series[Any]) -> pd.DatetimeIndex:
    """Read calendar dates. One such as 31/05/2026 settles the order of the rest."""
    notation = notation_of([str(cell).strip() for cell in column.unique()])
    return pd.DatetimeIndex(_each(column, lambda cell: calendar_date(cell, notation))).as_unit("ns")


def _numbers(cells: pd.DataFrame) -> pd.DataFrame:
    """Return floats, NaN where missing. A column of words with no number in it is left out."""
    texts = cells.select_dtypes(exclude="number").to_numpy().ravel()
    has_commas = any(isinstance(cell, str) and "," in cell for cell in texts)
    decimal_comma = has_commas and has_decimal_comma(str(cell).strip() for cell in texts)
    notation = Notation(UTC, decimal_comma)
    read = {title: _column_of_numbers(cells[title], notation) for title in cells.columns}
    return pd.DataFrame(
        {t: values for t, values in read.items() if values is not None}, cells.index
    )


def _column_of_numbers(column: pd.Series[Any], notation: Notation) -> np.ndarray[Any, Any] | None:
    def read(cell: str) -> float:
        return math.nan if cell.lower() in NO_VALUE else number(cell, notation)

    def is_number(cell: str) -> bool:
        try:
            return not math.isnan(read(cell))
        except BadCell:
            return False

    cells = column.to_numpy(dtype=object, na_value="")
    if _COUNT_TITLE.search(str(column.name).strip()):
        counts = {c.strip() for c in cells if isinstance(c, str) and c.strip()[:1].isdigit()}
        if counts and all(map(_GROUPED_COUNT.fullmatch, counts)):
            grouped = Notation(UTC, padded_counts=has_padded_counts(counts))
            found = _each(column, lambda c: whole(c, grouped) if c in counts else read(c), math.nan)
            return np.array(found, dtype=float)
    if not notation.decimal_comma:
        try:  # Nearly every column is plain, and this is many times quicker.
            values = np.where(cells == "", "nan", cells).astype(float)
        except (ValueError, TypeError):
            pass
        else:
            if not np.isinf(values).any():
                return values
    words = {str(cell).strip() for cell in cells}
    is_text = any(word[:1].isalpha() and word.lower() not in NO_VALUE for word in words)
    if is_text and not any(is_number(word) for word in words if word and "," not in word):
        return None
    return np.array(_each(column, read, empty=math.nan), dtype=float)


def _each(
    column: pd.Series[Any], read: Callable[[str], object], empty: float | None = None
) -> list[Any]:
    """Read each distinct cell once, or raise `Ambiguous` naming the first bad one.

    An empty cell is bad, unless `empty` stands for it.
    """
    cells = [str(cell).strip() for cell in column.to_numpy(dtype=object, na_value="")]
    values = {}
    for cell in dict.fromkeys(cells):
        try:
            if not cell and empty is None:
                raise BadCell("is empty")
            values[cell] = read(cell) if cell else empty
        except (BadCell, Ambiguous) as error:
            place = f"{column.index.name} {column.index[cells.index(cell)]}"
            raise Ambiguous(f"on {place}, {quoted(str(column.name))} {error}") from None
    return [values[cell] for cell in cells]
