"""Long arrays take other routes than short ones, and must give what plain code gives."""

import numpy as np
import pandas as pd
import pytest

from lowtide.features.grouped import Grouped, sort_order


@pytest.mark.parametrize("size", [0, 50, 5000])
def test_rows_are_sorted_as_lexsort_sorts_them(size):
    rng = np.random.default_rng(size)
    small, wide = rng.integers(-3, 3, size), rng.choice([0, 1 << 27], size)
    hashes = rng.choice(rng.integers(-(1 << 63), 1 << 63, 9), size)
    shares, flags = rng.random(size).round(1), rng.random(size) < 0.5
    for columns in ((small, hashes), (flags, shares, small), (wide, small, -wide, wide)):
        assert sort_order(*columns).tolist() == np.lexsort(columns[::-1]).tolist()


@pytest.mark.parametrize("size", [50, 5000])
@pytest.mark.parametrize("kind", [np.int64, np.float64])
def test_statistics_are_those_of_pandas(size, kind):
    rng = np.random.default_rng(size)
    cell = rng.choice([0, 1, 3, 4], size // 5).repeat(5)
    values = rng.normal(0, 20, size).astype(kind)
    ours, theirs = Grouped(cell, values, 6), pd.Series(values).groupby(cell)
    for name in ("count", "sum", "mean", "std", "min", "max", "median"):
        empty = 0 if name in ("count", "sum") else np.nan
        expected = theirs.agg(name).reindex(range(6), fill_value=empty)
        np.testing.assert_allclose(getattr(ours, name), expected)
    modes = theirs.agg(lambda some: some.round().mode().min()).reindex(range(6))
    np.testing.assert_array_equal(ours.whole_mode, modes)
