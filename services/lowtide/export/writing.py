"""Writes rows as CSV that is safe in a spreadsheet, as Parquet or as lines."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lowtide.features.catalog import SIGNIFICANT_DIGITS
from lowtide.results.reader import FeatureTable, column_names
from lowtide.wording import printable

# The writer holds each row group's metadata to the end, so a group per person would be too many.
_PEOPLE_PER_ROW_GROUP = 32


def inert(text: str, keep_lines: bool = False) -> str:
    """Return text that a spreadsheet will not run as a formula, nor a terminal as a command."""
    text = printable(re.sub(r"\r\n?", "\n", text) if keep_lines else text, keep_lines)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_lines(path: Path, lines: Iterable[bytes]) -> int:
    """Write each item as a line, and return how many there were."""
    with path.open("wb") as file:
        return sum(bool(file.write(line + b"\n")) for line in lines)


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table. Only a `note` keeps its line breaks."""
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(map(inert, columns))
        for row in rows:
            table.writerow(
                inert(cell, keep_lines=column == "note") if isinstance(cell, str) else cell
                for column, cell in zip(columns, row, strict=True)
            )


def write_csv(path: Path, tables: Iterator[FeatureTable]) -> None:
    """Write what `feature_tables` yields. pandas would take several times as long."""
    empty = next(tables)
    is_long, names = empty.layout == "long", column_names(empty.catalog, empty.layout)
    header = ["participant", *empty.keys(), *names] if is_long else [*empty.keys(), *names, "pid"]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(map(_quoted, header)) + "\n")
        for table in tables:
            person = _quoted(inert(table.participant))
            start, end = (f"{person},", "\n") if is_long else ("", f",{person}\n")
            keys = zip(*(map(_quoted, column) for column in table.keys().values()), strict=True)
            rows = spelled(table.values.reshape(-1, len(names))).tolist()
            file.writelines(
                f"{start}{','.join(key)},{','.join(row)}{end}"
                for key, row in zip(keys, rows, strict=True)
            )


def spelled(values: NDArray[np.float32], missing: str = "") -> NDArray[np.object_]:
    """Return features' values as `features.csv` has them. Most are missing, or are repeats."""
    is_present = ~np.isnan(values)
    bits, places = np.unique(values[is_present].view(np.int32), return_inverse=True)
    texts = map(f"%.{SIGNIFICANT_DIGITS}g".__mod__, bits.view(np.float32).tolist())
    chosen = np.full(values.shape, len(bits))
    chosen[is_present] = places
    return np.array([*texts, missing], dtype=np.object_).take(chosen)


def _quoted(cell: str) -> str:
    """Quote a cell that has no line break, if it needs that."""
    return '"' + cell.replace('"', '""') + '"' if "," in cell or '"' in cell else cell


def write_parquet(path: Path, tables: Iterator[FeatureTable]) -> None:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    frames = (table.frame() for table in tables)
    schema = pa.schema(
        (name, {"f": pa.float32(), "M": pa.date32()}.get(dtype.kind, pa.string()))
        for name, dtype in next(frames).dtypes.items()
    )
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(frames, _PEOPLE_PER_ROW_GROUP)):
            people = pd.concat(group, ignore_index=True)
            writer.write_table(pa.Table.from_pandas(people, preserve_index=False).cast(schema))
