"""Tables of finished features and of labels, for the commands that need no running study."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from lowtide.events.inputs import Label
from lowtide.features.timeline import EPOCHS

from . import table_files
from .base import ImportOptions, RefusedRow, Source
from .files import InputFile, UnreadableFile
from .folders import recognise_all
from .study import globem, labels
from .study.feature_cells import dates, epochs, numbers, participants
from .tabular.cells import Ambiguous, plain, quoted
from .tabular.delimited import Header, possible_headers, titles, whole_rows

KEYS = ["participant", "date", "epoch"]

_PERSON = ("participant", "participantid", "pid")
_LABEL_TABLES = (labels.VERDICTS, labels.SCORES, globem.END_TERM)
_ROW_NUMBERS = re.compile(r"|unnamed\d+")  # What R and pandas call a saved index.
_NOT_FEATURES = (
    "it is neither a table with `participant`, `date`, `epoch` and features nor one of GLOBEM's."
)
_NOT_DAILY = "it is not one of GLOBEM's tables, and lacks `participant`, `date` or any of {}."


def read_feature_table(
    paths: Sequence[Path],
    skip: Callable[[str], None] = lambda name: None,
    daily: Sequence[str] = (),
) -> pd.DataFrame:
    """Return one row per `participant`, `date` (datetime64) and `epoch`, in that order.

    The other columns are floats, NaN where missing. Files may share out the people, the days or
    the features. `skip` is told of other files in folders and zips. Raises `ValueError` for a
    value that cannot be read, or that is given twice differently.

    The features in `daily` are known however their titles are spelt, and a table with one of them
    needs no `epoch`: its rows are then whole days.
    """
    spellings = {plain(name + end): name for name in daily for end in ("", ":day")}
    why_not = _NOT_DAILY.format(", ".join(daily)) if daily else _NOT_FEATURES
    recognise = partial(_features, daily=spellings)
    table = pd.concat(recognise_all(paths, recognise, lambda file: why_not, skip)).copy()
    days = table.groupby(level=KEYS)
    least = days.min()
    if table.index.has_duplicates:
        clashes = least < days.max()
        if clashes.to_numpy().any():
            name = clashes.any().idxmax()
            person, date, epoch = clashes.index[clashes[name]][0]
            where = f"{quoted(person)} on {date:%Y-%m-%d} ({epoch})"
            raise ValueError(f"The tables give {where} two values of {quoted(str(name))}.")
    ordered = least.sort_index(
        key=lambda level: level.map(EPOCHS.index) if level.name == "epoch" else level
    )
    return ordered.copy().reset_index()


def read_label_table(
    paths: Sequence[Path], timezone: str = "UTC", skip: Callable[[str], None] = lambda name: None
) -> list[Label]:
    """Return the labels in label tables and in GLOBEM's `dep_endterm.csv`, in the files' order.

    Raises `UnreadableFile`, naming the line, for a row that cannot be used.
    """
    recognise = partial(_labels, options=ImportOptions(timezone))
    found = []
    for source in recognise_all(paths, recognise, _why_not_labels, skip):
        for item in source.read():
            if isinstance(item, RefusedRow):
                raise UnreadableFile(source.name, f"line {item.line}: {item.refusal.reason}")
            if isinstance(item, Label):
                found.append(item)
    return found


def _labels(file: InputFile, options: ImportOptions) -> Source | None:
    if globem.is_weekly_survey(file):
        return None
    return labels.recognise(file, options) or table_files.recognise(_LABEL_TABLES, file, options)


def _why_not_labels(file: InputFile) -> str:
    if globem.is_weekly_survey(file):
        return "it is GLOBEM's weekly survey; give dep_endterm.csv."
    unknown = "it is neither a table with `participant`, `task` and `positive` nor dep_endterm.csv."
    return table_files.nearest_miss(_LABEL_TABLES[:2], file) or unknown


def _features(file: InputFile, daily: Mapping[str, str]) -> pd.DataFrame | None:
    read = _parquet if "".join(file.head[:1]).startswith("PAR1") else _delimited
    try:
        if (cells := read(file, daily)) is None:
            return None
        if _is_daily(list(cells.columns), daily):
            cells = cells.assign(epoch="day")
        return _typed(cells.rename(columns=lambda title: daily.get(plain(title), title)))
    except Ambiguous as error:
        raise UnreadableFile(file.name, f"{error}.") from None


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
        cells = pd.read_parquet(io.BytesIO(file.read_bytes()))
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
    keys: list[Any] = [participants(cells[person]), dates(cells[title_of["date"]])]
    if "epoch" in title_of:
        index = pd.MultiIndex.from_arrays([*keys, epochs(cells[title_of["epoch"]])], names=KEYS)
        features = cells.drop(columns=[person, title_of["date"], title_of["epoch"]])
        return numbers(features).set_axis(index)
    by_epoch: dict[str, dict[str, str]] = {}
    for title in cells.columns:
        if feature := globem.feature_of(title):
            by_epoch.setdefault(feature[1], {})[title] = feature[0]
    if not by_epoch:
        raise Ambiguous("all its columns are derived ones, which use later days")
    return pd.concat(
        numbers(cells[list(names)])
        .rename(columns=names)
        .set_axis(pd.MultiIndex.from_arrays([*keys, [epoch] * len(cells)], names=KEYS))
        for epoch, names in by_epoch.items()
    )
