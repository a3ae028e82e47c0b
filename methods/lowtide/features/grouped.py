"""Takes the statistics of values that are sorted into cells, such as the epochs of days."""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowtide.compiled import compiled

from .timeline import Floats, Ints, Mask, run_starts

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Knuth's multiplicative hashing
_SALT = secrets.randbits(63)  # Or a sender could choose keys that all collide. No result shows it.


def ratio(numerator: NDArray[Any], denominator: NDArray[Any]) -> Floats:
    """Divide, giving NaN where the denominator is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan), np.float64)


class Distinct(NamedTuple):
    """Each cell's distinct keys, in the order in which they first occur."""

    bounds: Ints
    first: Ints
    """Where each first occurs among all the keys."""
    number: Ints
    """For each of all the keys, its position among the distinct ones."""

    def sums(self, values: NDArray[Any] | None = None) -> Grouped:
        """Sum one value per key by distinct key, or count how often each occurs."""
        return Grouped(self.bounds, np.bincount(self.number, values))


@dataclass
class Grouped:
    """Cell `i` holds the values from `bounds[i]` up to `bounds[i + 1]`, and every value has a cell.

    Each statistic has one value per cell. An empty cell has count and sum 0, and NaN else.

    >>> values = Grouped(bounds=np.array([0, 2, 2, 3]), values=np.array([1.0, 3.0, 5.0]))
    >>> values.mean.tolist(), values.std.round(3).tolist()
    ([2.0, nan, 5.0], [1.414, nan, nan])
    """

    bounds: Ints
    values: NDArray[Any]

    @property
    def cell(self) -> Ints:
        """The cell of each value."""
        return np.arange(len(self.bounds) - 1).repeat(sizes(self.bounds))

    @cached_property
    def count(self) -> Floats:
        return sizes(self.bounds).astype(np.float64)

    @property
    def sum(self) -> Floats:
        return self._statistics[0]

    @property
    def mean(self) -> Floats:
        return self._statistics[1]

    @property
    def min(self) -> Floats:
        return self._statistics[2]

    @property
    def max(self) -> Floats:
        return self._statistics[3]

    @property
    def variance(self) -> Floats:
        """The sample variance."""
        return _variances(self.bounds, np.ascontiguousarray(self.values, np.float64), self.mean)

    @property
    def std(self) -> Floats:
        return np.sqrt(self.variance)

    @cached_property
    def entropy(self) -> Floats:
        """The entropy, in nats, of the values' shares of their sum. All must be positive."""
        share = self.values / self.sum[self.cell]
        return np.where(self.count > 0, Grouped(self.bounds, share * np.log(1 / share)).sum, np.nan)

    def where(self, keep: Mask) -> Grouped:
        """Keep some of the values."""
        kept = keep.nonzero()[0]
        return Grouped(kept.searchsorted(self.bounds), self.values[kept])

    def distinct(self) -> Distinct:
        """Find the distinct values of each cell, which must be whole numbers."""
        bounds, keys = (np.ascontiguousarray(each, np.int64) for each in (self.bounds, self.values))
        return Distinct(*_distinct(bounds, keys, _SALT))

    def order(self) -> Ints:
        """Return the order that sorts each cell's values."""
        by_value, size = self.values.argsort(), len(self.values)
        # NumPy sorts plain numbers many times faster than `lexsort` sorts rows.
        return by_value.take(np.sort(self.cell[by_value] * size + np.arange(size)) % size)

    @cached_property
    def _statistics(self) -> tuple[Floats, ...]:
        return _statistics(self.bounds, np.ascontiguousarray(self.values, np.float64))


def sizes(bounds: Ints) -> Ints:
    """Return how many values each cell holds."""
    return bounds[1:] - bounds[:-1]


def bounds_of(counts: Ints) -> Ints:
    """Return the bounds of cells that hold so many values."""
    bounds = np.zeros(len(counts) + 1, dtype=np.int64)
    counts.cumsum(out=bounds[1:])
    return bounds


def run_bounds(values: NDArray[Any]) -> Ints:
    """Return the bounds of the runs of equal values."""
    return np.append(run_starts(values).nonzero()[0], len(values))


def run_lengths(first: Ints, size: int) -> Ints:
    """Return the lengths of the runs that start at `first` and together hold `size` rows."""
    return sizes(np.concatenate((first, [size])))


@compiled
def count_below(ordered: Ints, value: int) -> int:
    """Count the smaller values, as `searchsorted` does, which Numba is slow to compile."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low


@compiled
def _statistics(bounds: Ints, values: Floats) -> tuple[Floats, ...]:
    cells = len(bounds) - 1
    sums, means = np.empty(cells, np.float64), np.empty(cells, np.float64)
    lows, highs = np.empty(cells, np.float64), np.empty(cells, np.float64)
    for cell in range(cells):
        own = values[bounds[cell] : bounds[cell + 1]]
        total = 0.0
        low = high = own[0] if len(own) else np.nan
        for value in own:
            total += value
            low, high = value if value < low else low, value if value > high else high
        sums[cell], means[cell], lows[cell], highs[cell] = total, total / len(own), low, high
    return sums, means, lows, highs


@compiled
def _variances(bounds: Ints, values: Floats, means: Floats) -> Floats:
    variances = np.empty(len(means), np.float64)
    for cell in range(len(means)):
        own, squares = values[bounds[cell] : bounds[cell + 1]], 0.0
        for value in own:
            squares += (value - means[cell]) * (value - means[cell])
        variances[cell] = squares / (len(own) - 1) if len(own) > 1 else np.nan
    return variances


@compiled
def _distinct(bounds: Ints, keys: Ints, salt: int) -> tuple[Ints, Ints, Ints]:
    """Put each cell's keys in a hash table of their numbers, which is at most half full."""
    found_bounds, table = np.empty(len(bounds), np.int64), np.empty(4 * len(keys) + 2, np.int64)
    first, number = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    found = found_bounds[0] = 0
    for cell in range(len(bounds) - 1):
        bits = 1
        while 1 << bits < 2 * (bounds[cell + 1] - bounds[cell]):
            bits += 1
        for slot in range(1 << bits):
            table[slot] = -1
        for row in range(bounds[cell], bounds[cell + 1]):
            slot = np.int64(np.uint64(keys[row] ^ salt) * _GOLDEN >> np.uint64(64 - bits))  # type: ignore[assignment]
            while table[slot] >= 0 and keys[first[table[slot]]] != keys[row]:
                slot = (slot + 1) & ((1 << bits) - 1)
            if table[slot] < 0:
                table[slot], first[found] = found, row
                found += 1
            number[row] = table[slot]
        found_bounds[cell + 1] = found
    return found_bounds, first[:found], number
