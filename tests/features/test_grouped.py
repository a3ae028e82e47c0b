"""The loops that all sensors share give what pandas and plain arithmetic give."""

import numpy as np
import pandas as pd
import pytest

from lowtide.features.grouped import Grouped
from lowtide.features.local_days import Calendar
from lowtide.features.timeline import DAY, HOUR, MINUTE, WHOLE_DAY


def cells(rng, size):
    cell = np.sort(rng.choice([0, 1, 3, 4], size))
    return cell, cell.searchsorted(np.arange(7))


@pytest.mark.parametrize("size", [0, 3, 5000])
@pytest.mark.parametrize("kind", [np.int64, np.float64])
def test_statistics_are_those_of_pandas(size, kind):
    rng = np.random.default_rng(size)
    (cell, bounds), values = cells(rng, size), rng.normal(0, 20, size).astype(kind)
    ours, theirs = Grouped(bounds, values), pd.Series(values).groupby(cell)
    for name in ("count", "sum", "mean", "std", "min", "max"):
        empty = 0 if name in ("count", "sum") else np.nan
        expected = theirs.agg(name).astype(float).reindex(range(6), fill_value=empty)
        np.testing.assert_allclose(getattr(ours, name), expected)


@pytest.mark.parametrize("size", [0, 3, 5000])
@pytest.mark.parametrize("kinds", [9, 100_000])
def test_keys_are_counted_and_sorted_within_their_cells(size, kinds):
    rng = np.random.default_rng(size)
    cell, bounds = cells(rng, size)
    keys = Grouped(bounds, rng.choice(rng.integers(-(1 << 63), 1 << 63, kinds), size))
    found, theirs = keys.distinct(), pd.Series(cell).groupby([cell, keys.values], sort=False)

    assert found.number.tolist() == theirs.ngroup().tolist()
    assert found.first.tolist() == theirs.head(1).index.tolist()
    assert found.sums().values.tolist() == theirs.size().tolist()
    assert found.sums().cell.tolist() == theirs.first().tolist()
    order = keys.order()
    assert [*zip(cell[order], keys.values[order], strict=True)] == sorted(
        zip(cell, keys.values, strict=True)
    )


def test_overlapping_intervals_fill_the_epochs_that_a_traveller_lives_twice():
    day = 20_000
    # Noon in UTC is 01:00 on the next date in Tonga, and 01:00 on this one in Samoa.
    zones = ((0, "Pacific/Tongatapu"), (day * DAY + 12 * HOUR, "Pacific/Pago_Pago"))
    rng = np.random.default_rng(0)
    start = np.sort(rng.integers(-1440, 2 * 1440, 300))
    end = start + rng.choice([0, 1, 50, 900], 300)
    calendar = Calendar(np.array([day, day + 1]), [zones])

    expected = np.zeros((2, 5))
    for minute in np.concatenate([*map(np.arange, start, end)]):
        date, clock = divmod(minute + (13 if minute < 720 else -11) * 60, 1440)
        if 0 <= date < 2:
            expected[date, [clock // 360, WHOLE_DAY]] += 1
    pieces = calendar.file(day * DAY + start * MINUTE, day * DAY + end * MINUTE)
    assert pieces.minutes.sum.tolist() == expected.ravel().tolist()
