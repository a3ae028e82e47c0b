"""Cuts an array of rows into compressed blobs, and joins them again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from cramjam import zstd

from lowtide.features.timeline import Ints, Rows


def compress(data: bytes) -> bytes:
    return bytes(zstd.compress(data, level=1))


def decompress(blob: bytes) -> bytes:
    return bytes(zstd.decompress(blob))


def pack_rows(rows: Rows, starts: Ints) -> Iterator[bytes | None]:
    """Yield the rows from each start to the next, or None where there are none."""
    packed, size = rows.tobytes(), rows.itemsize
    for start, end in pairwise([*starts.tolist(), len(rows)]):
        yield compress(packed[start * size : end * size]) if end > start else None


def unpack_rows(blobs: Sequence[bytes | None], dtype: np.dtype[Any]) -> tuple[Rows, Ints]:
    """Return all rows, and how many each blob held."""
    parts = [decompress(blob) if blob else b"" for blob in blobs]
    counts = np.array([len(part) for part in parts], dtype=np.int64) // dtype.itemsize
    return np.frombuffer(bytearray().join(parts), dtype=dtype), counts
