from contextlib import suppress

import numpy as np
import pytest

from lowtide.store.packing import pack, unpack

DTYPE = np.dtype([("time", "<i8"), ("a", "u1"), ("b", "<f4"), ("c", "<i8", (2,)), ("d", "<i4")])
LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def any_column(rng, count):
    """Constant, rising, in runs, from a few or all different, and of any width."""
    values = rng.integers(LEAST, MOST, count, endpoint=True) >> rng.choice([0, 0, 7, 8, 30, 52, 62])
    values = (values << rng.choice([0, 0, 17]))[
        rng.integers(0, rng.choice([1, 4, count]), count) % count
    ]
    values[rng.random(count) < rng.choice([0, 0, 0.1])] = rng.choice([LEAST, MOST, 0])
    values = values.repeat(rng.choice([1, 1, 2, 9]))[:count]
    return np.sort(values) if rng.random() < 0.3 else values


def any_rows(rng, count):
    rows = np.zeros(count, DTYPE)
    rows["time"] = rng.choice([0, 60_000, 60_000, rng.integers(10**6)], count).cumsum()
    rows["a"], rows["d"] = any_column(rng, count), any_column(rng, count)
    rows["b"] = any_column(rng, count).astype(np.int32).view(np.float32)
    rows["c"] = np.array([any_column(rng, count), any_column(rng, count)]).T
    return rows


def one(*numbers):
    return [np.array([number]) for number in numbers]


def test_every_bit_comes_back_from_any_origin_and_within_any_interval():
    rng = np.random.default_rng(0)
    for _ in range(1500):
        rows = any_rows(rng, count := rng.choice([1, 2, 3, 8, 50, 700]))
        borders = np.sort([0, *rng.integers(0, count + 1, 2), count])
        blobs = pack(rows, borders[:-1], borders[1:], np.full(3, 5), 64)
        assert [blob is None for blob in blobs] == (np.diff(borders) == 0).tolist()

        rows["time"] += 1000
        start, end = (0, 2**60) if rng.random() < 0.5 else np.sort(rng.choice(rows["time"], 2))
        found = unpack(
            [b or b"" for b in blobs], DTYPE, *(np.full(3, n) for n in (1005, start, end))
        )
        wanted = (start <= rows["time"]) & (rows["time"] < end)
        assert found.tobytes() == rows.view(np.uint8).reshape(count, -1)[wanted].tobytes()


def test_the_stored_form_is_as_described():
    rows = np.zeros(8, [("time", "<i8"), ("level", "u1"), ("source", "<i4")])
    rows["time"], rows["level"], rows["source"] = 1300 + 60 * np.arange(8), [9, 5, 7, 11] * 2, 3
    header = [64, 8, 0, 0, 0]
    # Differences and runs: the first is 300, and then one run, of length 7, of the value 60.
    time = [3, *(2, 44, 1), *(1, 1), *(0, 0, 1, 7), *(0, 0, 1, 60)]
    # Less 5 and halved they are 2, 0, 1 and 3, of two bits each, from the lowest bit up.
    level = [0, *(2, 1, 1, 5), 0b11_01_00_10, 0b11_01_00_10]
    source = [0, *(0, 0, 1, 3)]
    assert pack(rows, *one(0, 8, 1000), 64) == [bytes([*header, *time, *level, *source])]


def test_a_damaged_day_is_refused_or_stays_within_its_rows():
    rng = np.random.default_rng(1)
    for _ in range(300):
        (blob,) = pack(any_rows(rng, 60), *one(0, 60, 0), 64)
        with pytest.raises(ValueError, match="damaged"):
            unpack([blob[: rng.integers(1, len(blob))]], DTYPE, *one(0, 0, 2**60))
        changed = bytearray(blob)
        changed[rng.integers(5, len(blob))] = rng.integers(256)
        with suppress(ValueError):
            assert len(unpack([bytes(changed)], DTYPE, *one(0, 0, 2**60))) <= 60


def test_a_day_whose_times_fall_is_refused():
    (blob,) = pack(any_rows(np.random.default_rng(2), 60)[::-1], *one(0, 60, 0), 64)
    with pytest.raises(ValueError, match="damaged"):
        unpack([blob], DTYPE, *one(0, 0, 2**60))
