"""Samples and posts as Parquet, for the archive and raw exports. docs/export.md has the columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lowtide.events.inputs import Post, milliseconds
from lowtide.features.declaration import Column, Sensor
from lowtide.features.timeline import Rows

_TIME = pa.timestamp("ms", "UTC")
_RISING = ("time", "arrival")


def sample_table(
    sensor: type[Sensor], participant: str, rows: Rows, names: Mapping[int, str]
) -> pa.Table:
    """Return one person's rows in a message's units. `names` are those of the `named` hashes."""
    columns = {"participant": _coded(np.zeros(len(rows), np.int32), [participant])}
    for stored in sensor.dtype.names or ():
        column = sensor.column(stored)
        columns[column.name] = _readable(column, np.ascontiguousarray(rows[stored]))
    if sensor.named:
        hashes, codes = np.unique(rows[sensor.named], return_inverse=True)
        plain = pa.array(map(names.get, hashes.tolist()), pa.string())
        columns[sensor.named] = plain.take(codes)
    return pa.table(columns)


def read_samples(sensor: type[Sensor], file: Any) -> Rows:
    """Return the very rows that `sample_table` was given. A column that the file lacks is 0."""
    columns = {stored: sensor.column(stored) for stored in sensor.dtype.names or ()}
    parquet = pq.ParquetFile(file, page_checksum_verification=True)
    table = parquet.read([column.name for column in columns.values()], use_threads=False)
    rows = np.zeros(len(table), dtype=sensor.dtype)
    for stored, column in columns.items():
        if column.name in table.schema.names:
            rows[stored] = _stored(column, table[column.name].combine_chunks(), rows.dtype[stored])
    return rows


def post_table(posts: Iterable[Post]) -> pa.Table:
    ordered = sorted(posts, key=lambda post: (milliseconds(post.time), post.id))
    revisions = [milliseconds(post.revised_at) if post.revised_at else None for post in ordered]
    return pa.table(
        {
            "participant": pa.array([post.participant for post in ordered], pa.string()),
            "id": pa.array([post.id for post in ordered], pa.string()),
            "time": pa.array([milliseconds(post.time) for post in ordered], _TIME),
            "revised_at": pa.array(revisions, _TIME),
            "text": pa.array([post.text for post in ordered], pa.large_string()),
        }
    )


def read_posts(file: Any) -> list[Post]:
    table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
    people, ids, texts = (table[name].to_pylist() for name in ("participant", "id", "text"))
    times, revisions = (table[n].cast(pa.int64()).to_pylist() for n in ("time", "revised_at"))
    rows = zip(people, ids, times, texts, revisions, strict=True)
    return [Post(*row, revised_at=revised_at) for *row, revised_at in rows]


def parquet_writer(sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
    """Return a writer for the tables above. The caller closes it."""
    rising = [name for name in schema.names if name in _RISING]
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        use_dictionary=[name for name in schema.names if name not in (*rising, "text")],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        # In a small file these two would outweigh the rows.
        store_schema=False,
        write_statistics=False,
        write_page_checksum=True,
    )


def as_parquet(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with parquet_writer(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _readable(column: Column, values: Rows) -> pa.Array:
    absent = values == 0 if column.is_optional else None
    if column.labels:
        return _coded(values.astype(np.int32), column.labels)
    if column.kind == "hash":  # As text, since pandas would round a number that may be absent.
        coded = pa.array(values, mask=absent).dictionary_encode()
        return pa.DictionaryArray.from_arrays(coded.indices, coded.dictionary.cast(pa.string()))
    if column.kind == "time":
        return pa.array(values, _TIME, mask=absent)
    return pa.array(values if column.per_unit == 1 else values / column.per_unit, mask=absent)


def _stored(column: Column, array: pa.Array, dtype: np.dtype[Any]) -> Any:
    if column.labels:
        coded = array.dictionary_encode()
        codes = [column.labels.index(label) for label in coded.dictionary.to_pylist()]
        return np.array(codes, dtype)[coded.indices.to_numpy()]
    if column.kind != "number":
        array = array.cast(pa.int64())
    values = (array.fill_null(0) if column.is_optional else array).to_numpy(zero_copy_only=False)
    if column.per_unit == 1:
        return values
    return np.rint(values * column.per_unit) if dtype.kind == "i" else values * column.per_unit


def _coded(codes: Rows, labels: Iterable[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes, pa.array(labels, pa.string()), safe=False)
