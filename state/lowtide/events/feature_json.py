"""Writes the `features` of `DayFeatures` messages, without a Python object for each value."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from lowtide.compiled import compiled
from lowtide.features.catalog import SIGNIFICANT_DIGITS, Table
from lowtide.features.timeline import Floats, Ints

Bytes = NDArray[np.uint8]

_POWERS_OF_TEN = 10 ** np.arange(SIGNIFICANT_DIGITS + 45.0)  # The least float32 is 1.4e-45.
_unsigned: Any = np.uint64  # Numba checks a signed index for counting from the end.
_LONGEST_NUMBER = len(_POWERS_OF_TEN) + 4
_OPEN, _CLOSE, _END_OF_LIST, _COMMA, _MINUS, _POINT, _ZERO, _E, _N, _U, _L = b"{}],-.0enul"


def as_json(table: Table, names: Sequence[str]) -> list[Any]:
    """Return each day's features as `msgspec.Raw`, or None if it has no value.

    A feature without values is left out. Decimals that float32 does not hold are dropped.
    """
    if not len(table):
        return []
    labels, label_ends = _labels(tuple(names))
    out = np.empty(len(table) * (len(labels) + 1) + table.size * _LONGEST_NUMBER, np.uint8)
    ends = _write(np.ascontiguousarray(table), labels, label_ends, _POWERS_OF_TEN, out).tolist()
    return [
        msgspec.Raw(out.data[start:end]) if start < end else None for start, end in pairwise(ends)
    ]


@lru_cache(maxsize=4)
def _labels(names: tuple[str, ...]) -> tuple[Bytes, Ints]:
    """Return what stands before each feature's first value, end to end, and where each one ends."""
    labels = [b",%s:[" % msgspec.json.encode(name) for name in names]
    return np.frombuffer(b"".join(labels), np.uint8), np.cumsum([0, *map(len, labels)])


@compiled
def _write(table: Table, labels: Bytes, label_ends: Ints, powers: Floats, out: Bytes) -> Ints:
    """Write the days end to end, and return their borders."""
    days, epochs, features = table.shape
    ends, at = np.empty(days + 1, np.int64), _unsigned(0)
    one, ten = _unsigned(1), _unsigned(10)
    for day in range(days):
        ends[day] = start = at
        for feature in range(features):
            has_value = False
            for epoch in range(epochs):
                has_value |= not np.isnan(table[day, epoch, feature])
            if not has_value:
                continue
            for place in range(_unsigned(label_ends[feature]), _unsigned(label_ends[feature + 1])):
                out[at], at = labels[place], at + one
            for epoch in range(epochs):
                value = np.float64(table[day, epoch, feature])
                if np.isfinite(value):
                    out[at] = _MINUS
                    at, size, decimals, exponent = at + _unsigned(value < 0), abs(value), 0, 0
                    while size >= 1e17:
                        size, exponent = size / 10, exponent + 1
                    if size != np.rint(size):
                        while size * powers[decimals] < powers[SIGNIFICANT_DIGITS - 1]:
                            decimals += 1
                    digits = _unsigned(np.rint(size * powers[decimals]))
                    if not decimals:
                        digits, decimals = digits * ten, 1
                    while decimals > 1 and not digits % ten:
                        digits, decimals = digits // ten, decimals - 1
                    length = decimals + 1
                    while length < len(powers) and digits >= powers[length]:
                        length += 1
                    place = at = at + _unsigned(length + 1)
                    for written in range(length):
                        if written == decimals:
                            place -= one
                            out[place] = _POINT
                        place -= one
                        out[place], digits = _unsigned(_ZERO) + digits % ten, digits // ten
                    if exponent:
                        for letter in (_E, _ZERO + exponent // 10, _ZERO + exponent % 10):
                            out[at], at = letter, at + one
                else:
                    for letter in (_N, _U, _L, _L):
                        out[at], at = letter, at + one
                out[at], at = _COMMA, at + one
            out[at - one] = _END_OF_LIST
        if at > start:
            out[start], out[at], at = _OPEN, _CLOSE, at + one
    ends[days] = at
    return ends
