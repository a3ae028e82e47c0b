"""Packs rows column by column, which takes less time and less room than Zstandard does.

A packed day is a mark (1 byte), its number of rows (4 bytes) and each column in turn. A column is
read as signed integers, whatever its type, and goes through the steps that pay, as in Parquet:

1. Values that never fall become the first one and the differences.
2. Repeats become the lengths of their runs and one value for each.
3. A few distinct values become a dictionary and positions in it.
4. What is left is stored less its minimum and its common low zeros, in as few bits as it needs.

This is a stored format. Numba is slow to import, so import this module where it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from lowtide.compiled import compiled
from lowtide.features.timeline import Ints, Rows

Bytes = NDArray[np.uint8]

_DIFFERENCES, _RUNS, _DICTIONARY = 1, 2, 4
_HEADER = 5
_PADDING = bytes(64)
"""Memory is read and written eight bytes at a time, and a check comes after a few such reads."""
_DAMAGED = "Stored samples are damaged."
_u = np.uint64  # Unlike a signed number, it may overflow.
_signed: Any = np.int64  # Around a literal, it keeps Numba from compiling for that value too.
_intrinsic: Callable[[Any], Any] = intrinsic


def pack(rows: Rows, first: Ints, after: Ints, origins: Ints, mark: int) -> list[bytes | None]:
    """Pack the rows from each `first` up to its `after`, or give None where there are none.

    The first column must have eight bytes. It is stored less the range's origin.
    """
    sizes, counts = _sizes(rows.dtype), after - first
    # No step makes a column longer by more than its few numbers.
    out = np.empty(8 * len(sizes) * int((counts + 12).sum()) + len(_PADDING), np.uint8)
    memory, ends = np.ascontiguousarray(rows).view(np.uint8), np.zeros(len(first) + 1, np.int64)
    _pack(memory, sizes, first, counts, origins, mark, out, ends, _scratch(counts))
    packed = out.data
    return [bytes(packed[start:end]) or None for start, end in pairwise(ends.tolist())]


def unpack(
    blobs: Sequence[bytes], dtype: np.dtype[Any], origins: Ints, start: Ints, end: Ints
) -> Rows:
    """Return each blob's rows whose sorted first column lies from its `start` up to its `end`.

    An empty blob has none. Raises ValueError for one that `pack` cannot have made.
    """
    ends = np.array([0, *map(len, blobs)]).cumsum()
    data = np.frombuffer(b"".join([*blobs, _PADDING]), np.uint8)
    counts = np.ndarray(len(data) - 4, "<u4", data, 1, (1,))[ends[:-1]] * (ends[1:] > ends[:-1])
    counts = counts.astype(np.int64)
    out = np.empty(int(counts.sum()) * dtype.itemsize + len(_PADDING), np.uint8)
    size = _unpack(data, _sizes(dtype), ends, counts, origins, start, end, out, _scratch(counts))
    return out[:size].view(dtype)


@cache
def _sizes(dtype: np.dtype[Any]) -> Ints:
    """Return each column's bytes. Each element of an array is a column."""
    fields = [dtype[name] for name in dtype.names or ()]
    return np.array([f.base.itemsize for f in fields for _ in range(f.itemsize // f.base.itemsize)])


def _scratch(counts: Ints) -> Ints:
    return np.empty((4, 2 * int(counts.max(initial=0)) + 2), np.int64)


def _word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    pointer = context.get_value_type(types.int64).as_pointer()
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), pointer)


@_intrinsic
def _load(_: Any, memory: Any, at: Any) -> Any:
    """Read eight bytes at any address, which Numba has no words for."""

    def build(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_word(context, builder, *call), align=1)

    return types.int64(memory, types.int64), build


@_intrinsic
def _store(_: Any, memory: Any, at: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, *call: Any) -> Any:
        builder.store(call[1][2], _word(context, builder, *call), align=1)

    return types.void(memory, types.int64, types.int64), build


@compiled
def _pack(
    memory: Bytes,
    sizes: Ints,
    first: Ints,
    counts: Ints,
    origins: Ints,
    mark: int,
    out: Bytes,
    ends: Ints,
    scratch: Ints,
) -> None:
    values, stride, at = scratch[0], 0, _signed(0)
    for size in sizes:
        stride += size
    for day in range(len(first)):
        count = counts[day]
        if count:
            _store(out, at, mark | count << 8)
            at, column_end = at + _HEADER, first[day] * stride
            for column in range(len(sizes)):
                column_end += sizes[column]
                unused, origin = 64 - 8 * sizes[column], 0 if column else origins[day]
                for row in range(count):
                    values[row] = (_load(memory, column_end - 8 + row * stride) >> unused) - origin
                at = _put_column(out, at, count, values, scratch[1], scratch[2], scratch[3])
        ends[day + 1] = at


@compiled
def _put_column(
    out: Bytes, at: int, count: int, values: Ints, other: Ints, words: Ints, table: Ints
) -> int:
    """Write the first `count` values, and return where they end. It overwrites all four arrays."""
    rises, falls = 0, 0
    for row in range(count - 1):
        rises += values[row + 1] > values[row]
        falls += values[row + 1] < values[row]
    if not rises + falls:
        out[at] = 0
        return _put_bits(out, at + 1, _signed(1), values)
    steps_at, steps, at, runs = at, 0, at + 1, rises + falls + 1
    if not falls:
        steps, at, count, runs = (
            _DIFFERENCES,
            _put_number(out, at, values[0]),
            count - 1,
            _signed(1),
        )
        for row in range(count):
            values[row] = _u(values[row + 1]) - _u(values[row])
        for row in range(count - 1):
            runs += values[row + 1] != values[row]
    if 2 * runs < count:
        run = 0
        for row in range(count - 1):  # It has no branch, which the processor would guess wrong.
            other[run], values[run] = row + 1, values[row]
            run += values[row + 1] != values[row]
        other[run], values[run] = count, values[count - 1]
        for run in range(runs - 1, 0, -1):
            other[run] -= other[run - 1]
        steps, count = steps | _RUNS, runs
        at = _put_bits(out, _put_number(out, at, runs), runs, other)
    end = _put_bits(out, at, count, values)
    width = _signed(out[at])
    distinct = _number(count, values, other, words, table) if width > 10 else 0
    if distinct and count * (width - _width(_u(distinct))) > distinct * width + 64:
        steps |= _DICTIONARY
        at = _put_bits(out, _put_number(out, at, distinct), distinct, words)
        end = _put_bits(out, at, count, other)
    out[steps_at] = steps
    return end


@compiled
def _number(count: int, values: Ints, positions: Ints, words: Ints, table: Ints) -> int:
    """List the distinct values in `words` and return how many, or 0 once they prove too many."""
    bits, distinct, misses = _width(_u(count)), 0, 0
    for place in range(1 << bits):
        table[place] = -1
    for row in range(count):
        place = _signed(_u(values[row]) * _u(0x9E3779B97F4A7C15) >> _u(64 - bits))
        while table[place] >= 0 and words[table[place]] != values[row]:
            place, misses = (place + 1) & ((1 << bits) - 1), misses + 1
        if table[place] < 0:
            table[place], words[distinct] = distinct, values[row]
            distinct += 1
        if 2 * distinct > count or misses > 4 * count:
            return 0
        positions[row] = table[place]
    return distinct


@compiled
def _put_bits(out: Bytes, at: int, count: int, values: Ints) -> int:
    least, used = values[0], _u(0)
    for row in range(count):
        least = values[row] if values[row] < least else least
    for row in range(count):
        used |= _u(values[row]) - _u(least)
    zeros = _width(used ^ (used - _u(1))) - 1 if used else 0
    width = _width(used >> _u(zeros))
    width = 64 if width > 56 else width  # More would not fit in a word beside a begun byte.
    out[at], out[at + 1] = width, zeros
    at, word, filled = _put_number(out, at + 2, least), _u(0), 0
    for row in range(count):
        word |= (_u(values[row]) - _u(least)) >> _u(zeros) << _u(filled)
        _store(out, at, word)
        filled += width
        word = word >> _u(filled & 56) if width < 64 else _u(0)
        at, filled = at + (filled >> 3), filled & 7
    return at + (filled > 0)


@compiled
def _put_number(out: Bytes, at: int, number: int) -> int:
    """Write how many bytes a number has, and those."""
    out[at] = size = (_width(_u(number)) + 7) >> 3
    _store(out, at + 1, number)
    return at + 1 + size


@compiled
def _width(number: np.uint64) -> int:
    width = 0
    while number:
        number, width = number >> _u(1), width + 1
    return width


@compiled
def _unpack(
    data: Bytes,
    sizes: Ints,
    ends: Ints,
    counts: Ints,
    origins: Ints,
    start: Ints,
    end: Ints,
    out: Bytes,
    scratch: Ints,
) -> int:
    values, firsts, stride, filled = scratch[0], scratch[3], 0, 0
    for size in sizes:
        stride += size
    for day in range(len(counts)):
        count, at, limit = counts[day], ends[day] + _HEADER, ends[day + 1]
        if limit == ends[day]:
            continue
        at = _get_column(data, at, limit, count, firsts, scratch[1], scratch[2])
        first, after, origin = 0, 0, origins[day]
        low, high = start[day] - origin, end[day] - origin
        for row in range(count):
            first, after = first + (firsts[row] < low), after + (firsts[row] < high)
        falls = 0
        for row in range(count - 1):
            falls += firsts[row + 1] < firsts[row]
        if falls:  # The features' loops size their arrays by the first and last time.
            raise ValueError(_DAMAGED)
        if after <= first:
            continue
        # Each word spills into the next column, so the one at the row's start is written last.
        offset = filled + 8
        for column in range(1, len(sizes)):
            at = _get_column(data, at, limit, count, values, scratch[1], scratch[2])
            for row in range(after - first):
                _store(out, offset + row * stride, values[_u(first + row)])
            offset += sizes[column]
        for row in range(after - first):
            _store(out, filled + row * stride, firsts[_u(first + row)] + origin)
        filled += (after - first) * stride
        if at != limit:
            raise ValueError(_DAMAGED)
    return filled


@compiled
def _get_column(
    data: Bytes, at: int, limit: int, count: int, values: Ints, lengths: Ints, words: Ints
) -> int:
    """Read what `_put_column` wrote into `values`, and return where it ends."""
    if at >= limit or not count:
        raise ValueError(_DAMAGED)
    steps, at, total, distinct = data[at], at + 1, 0, 0
    if steps & _DIFFERENCES:
        (total, at), count = _get_number(data, at), count - 1
    runs = count
    if steps & _RUNS:
        runs, at = _get_number(data, at)
        at = _get_bits(data, at, limit, runs, count, lengths)
    if steps & _DICTIONARY:
        distinct, at = _get_number(data, at)
        at = _get_bits(data, at, limit, distinct, count, words)
    at = _get_bits(data, at, limit, runs, count, values)
    for row in range(runs if steps & _DICTIONARY else 0):
        if _u(values[row]) >= _u(distinct):
            raise ValueError(_DAMAGED)
        values[row] = words[_u(values[row])]
    after = count
    for run in range(runs - 1 if steps & _RUNS else -1, -1, -1):
        if not 0 < lengths[run] <= after - run or (not run and lengths[run] != after):
            raise ValueError(_DAMAGED)
        value, after = values[run], after - lengths[run]
        for row in range(lengths[run]):
            values[_u(after + row)] = value
    for row in range(count + 1 if steps & _DIFFERENCES else 0):
        values[row], total = total, _signed(_u(total) + _u(values[row]))
    return at


@compiled
def _get_bits(data: Bytes, at: int, limit: int, count: int, most: int, values: Ints) -> int:
    width, zeros = _signed(data[at]), _u(data[at + 1] & 63)
    least, at = _get_number(data, at + 2)
    end: int = at + (count * width + 7 >> 3)
    if not 0 < count <= most or width > 64 or end > limit:
        raise ValueError(_DAMAGED)
    if width:
        mask = ~_u(0) >> _u(64 - width)
        for row in range(count):
            word = _u(_load(data, at + (row * width >> 3))) >> _u(row * width & 7)
            values[row] = ((word & mask) << zeros) + _u(least)
    else:
        for row in range(count):
            values[row] = least
    return end


@compiled
def _get_number(data: Bytes, at: int) -> tuple[int, int]:
    size = _signed(data[at]) if data[at] < 8 else 8
    number = _u(_load(data, at + 1)) & ~_u(0) >> _u(64 - 8 * size) if size else _u(0)
    return _signed(number), at + 1 + size
