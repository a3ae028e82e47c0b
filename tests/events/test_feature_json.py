import json

import numpy as np
import pytest

from lowtide.events.feature_json import as_json


def test_features_without_values_and_days_without_features_are_left_out():
    table = np.full((3, 2, 3), np.nan, np.float32)
    table[0] = [[12, np.nan, np.nan], [-0.25, np.nan, 0.1]]
    table[2, :, 1] = [0, np.inf]
    first, second, third = as_json(table, ["a", 'é"', "c"])
    assert bytes(first) == b'{"a":[12.0,-0.25],"c":[null,0.1]}'
    assert second is None
    assert json.loads(bytes(third)) == {'é"': [0.0, None]}


def test_any_number_keeps_seven_digits_and_all_of_its_whole_part():
    bits = np.random.default_rng(0).integers(2**32, size=20_000).astype(np.uint32)
    tens = (10.0 ** np.arange(-45, 39)).astype(np.float32)
    values = np.concatenate([bits.view(np.float32), tens, np.nextafter(tens, 0), -tens])
    values = values[np.isfinite(values)]
    (day,) = as_json(values.reshape(1, -1, 1), ["a"])
    for value, written in zip(values.tolist(), json.loads(bytes(day))["a"], strict=True):
        expected = float(f"{value:.6e}") if abs(value) < 1e6 else round(value)
        assert written == pytest.approx(expected, rel=1e-14, abs=0)
