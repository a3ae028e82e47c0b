"""Sorts values into cells and takes their statistics. A cell is one epoch of one person's day."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .timeline import Floats, Ints, Mask, run_starts

_FEW_ROWS = 600
_WIDEST_RANGE = 1 << 28
_MANY_VALUES = 4000
"""From this many on, it pays to take neighbours that share a cell together."""


def ratio(numerator: NDArray[Any], denominator: NDArray[Any]) -> Floats:
    """Divide, giving NaN where the denominator is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan), np.float64)


@dataclass
class Grouped:
    """Each statistic has one value per cell. An empty cell has count and sum 0, and NaN else.

    >>> values = Grouped(cell=np.array([0, 0, 2]), values=np.array([1.0, 3.0, 5.0]), cells=3)
    >>> values.mean.tolist(), values.std.round(3).tolist()
    ([2.0, nan, 5.0], [1.414, nan, nan])
    """

    cell: Ints
    values: NDArray[Any]
    cells: int

    @cached_property
    def count(self) -> Floats:
        if len(self.cell) < _MANY_VALUES:
            return np.bincount(self.cell, minlength=self.cells).astype(np.float64)
        lengths = run_lengths(self._runs, len(self.cell))
        return np.asarray(np.bincount(self.cell[self._runs], lengths, self.cells), np.float64)

    @cached_property
    def sum(self) -> Floats:
        if self.values.dtype == np.int64 and len(self.cell) >= _MANY_VALUES:
            # Only the sum of whole numbers does not depend on the order of adding.
            sums = np.add.reduceat(self.values, self._runs)
            return np.asarray(np.bincount(self.cell[self._runs], sums, self.cells), np.float64)
        return self._total(self.values)

    @cached_property
    def mean(self) -> Floats:
        return ratio(self.sum, self.count)

    @property
    def variance(self) -> Floats:
        """The sample variance."""
        squares = self.mean[self.cell]
        squares -= self.values
        squares *= squares
        return ratio(self._total(squares), self.count - 1)

    @property
    def std(self) -> Floats:
        return np.sqrt(self.variance)

    @property
    def min(self) -> Floats:
        return self._extreme(np.minimum)

    @property
    def max(self) -> Floats:
        return self._extreme(np.maximum)

    @property
    def median(self) -> Floats:
        ordered = self._ordered.values if len(self.values) else np.zeros(1)
        count = self.count.astype(np.int64)
        first = np.cumsum(count) - count
        low, high = ordered.take([first + (count - 1) // 2, first + count // 2], mode="clip")
        return np.where(count > 0, (low + high) / 2, np.nan)

    @property
    def whole_mode(self) -> Floats:
        """The commonest value after rounding, and the lowest of several."""
        ordered = self._ordered
        value = np.rint(ordered.values)
        first = np.flatnonzero(run_starts(ordered.cell, value))
        counts = Grouped(ordered.cell[first], run_lengths(first, len(value)), self.cells)
        commonest = counts.values == counts.max[counts.cell]
        return Grouped(counts.cell, value[first], self.cells).where(commonest).min

    @cached_property
    def entropy(self) -> Floats:
        """The entropy, in nats, of the values' shares of their sum. All must be positive."""
        share = self.values / self.sum[self.cell]
        return np.where(self.count > 0, self._total(share * np.log(1 / share)), np.nan)

    def where(self, keep: Mask) -> Grouped:
        """Keep some of the values."""
        kept = keep.nonzero()[0]
        return Grouped(self.cell[kept], self.values[kept], self.cells)

    def by(self, keys: NDArray[Any]) -> Grouped:
        """Sum the values that share a cell and a key: one value per distinct key of each cell."""
        order, first = self._pairs(keys)
        sums = np.add.reduceat(self.values[order], first)
        return Grouped(self.cell[order[first]], sums, self.cells)

    def tally(self) -> Grouped:
        """Count how often each distinct value of each cell occurs."""
        order, first = self._pairs(self.values)
        counts = run_lengths(first, len(order)).astype(np.float64)
        return Grouped(self.cell[order[first]], counts, self.cells)

    def _pairs(self, keys: NDArray[Any]) -> tuple[Ints, Ints]:
        """Return the order by cell and key, and where in it each distinct pair starts."""
        order = sort_order(self.cell, keys)
        return order, run_starts(self.cell[order], keys[order]).nonzero()[0]

    @cached_property
    def _ordered(self) -> Grouped:
        """The values in order of cell and size."""
        values, count = self.values[self.cell.argsort(kind="stable")], self.count.astype(np.int64)
        for first, after in pairwise([0, *count[count > 0].cumsum().tolist()]):
            values[first:after].sort()
        return Grouped(np.arange(self.cells).repeat(count), values, self.cells)

    @cached_property
    def _runs(self) -> Ints:
        return run_starts(self.cell).nonzero()[0]

    def _total(self, values: NDArray[Any]) -> Floats:
        return np.bincount(self.cell, values, self.cells).astype(np.float64, copy=False)

    def _extreme(self, pick: np.ufunc) -> Floats:
        cell, values = self.cell, self.values
        if len(cell) >= _MANY_VALUES:
            cell, values = cell[self._runs], pick.reduceat(values, self._runs)
        result = np.empty(self.cells)
        result.fill(np.nan)
        result[cell] = values
        pick.at(result, cell, values.astype(np.float64, copy=False))
        return result


def sort_order(*columns: NDArray[Any]) -> Ints:
    """Return the order of rows by the first column, then the next. Equal rows keep their order.

    NumPy sorts plain numbers many times faster than `lexsort` sorts rows, so where they fit, a
    row's columns and its position are packed into one number.

    >>> sort_order(np.array([1, 0, 1]), np.array([5, 9, 2])).tolist()
    [1, 2, 0]
    """
    size = len(columns[0])
    if size < _FEW_ROWS:
        return np.lexsort(columns[::-1])
    packed, used = np.arange(size), size.bit_length()
    for column in reversed(columns):
        code = _codes(column)
        bits = int(code.max()).bit_length()
        if used + bits > 63:
            return np.lexsort(columns[::-1])
        code <<= used
        packed |= code
        used += bits
    packed.sort()
    packed &= (1 << size.bit_length()) - 1
    return packed


def run_numbers(order: Ints, first: Ints) -> Ints:
    """Return each row's run, given the rows' order and where in that order each run starts."""
    numbers = np.empty(len(order), dtype=np.int64)
    numbers[order] = np.arange(len(first)).repeat(run_lengths(first, len(order)))
    return numbers


def run_lengths(first: Ints, size: int) -> Ints:
    """Return the lengths of the runs that start at `first` and together hold `size` rows."""
    after = np.empty_like(first)
    after[:-1], after[-1:] = first[1:], size
    return after - first


def _codes(column: NDArray[Any]) -> Ints:
    """Return small whole numbers from 0 that sort as the values do, none of which may be NaN."""
    if column.dtype.kind != "f":
        least = int(column.min())
        if int(column.max()) - least < _WIDEST_RANGE:
            return np.asarray(np.subtract(column, least, dtype=np.int64))
    order = column.argsort()
    return run_numbers(order, np.flatnonzero(run_starts(column[order])))
