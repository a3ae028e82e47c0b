"""Calls, by direction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..declaration import Digest, Feature, Fields, Sensor, codes, whole_milliseconds
from ..local_days import Pieces
from ..settings import FeatureSettings
from ..timeline import DAY, Ints

DIRECTIONS = ("incoming", "outgoing", "missed")


class Call(Sensor):
    name = "call"
    device = "phone"
    dtype = np.dtype(
        [("time", "<i8"), ("direction", "u1"), ("duration", "<i4"), ("contact", "<i8")]
    )
    key = ("direction",)
    precedence = ("duration", "contact")

    @staticmethod
    def columns(field: Fields, digest: Digest) -> dict[str, Any]:
        return {
            "direction": codes(DIRECTIONS, field("direction")),
            "duration": whole_milliseconds(field("duration_s")),
            "contact": digest(field("contact")),
        }

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[Call]]:
        return [feature for direction in DIRECTIONS for feature in _features(direction)]

    @staticmethod
    def reach(settings: FeatureSettings) -> tuple[int, int]:
        return 0, DAY

    def signs(self) -> tuple[Ints, Ints]:
        # Some phones log a missed call's ringing as its duration.
        answered = self.rows["direction"] != DIRECTIONS.index("missed")
        return self.time, self.time + self.rows["duration"] * answered

    @cached_property
    def calls(self) -> dict[str, Pieces]:
        calls = self.calendar.file(*self.signs())
        return {
            direction: calls.where(self.rows["direction"] == code)
            for code, direction in enumerate(DIRECTIONS)
        }


def _features(direction: str) -> Iterator[Feature[Call]]:
    stem, rapids = f"call_{direction}", f"phone_calls_rapids_{direction}"
    yield Feature(
        f"{stem}_count",
        "count",
        f"Calls that were {direction}.",
        lambda call: call.calls[direction].count,
        f"{rapids}_count",
        zero_when_silent=True,
    )
    if direction != "missed":
        yield Feature(
            f"{stem}_seconds",
            "seconds",
            f"Time in {direction} calls.",
            lambda call: call.calls[direction].minutes.sum * 60,
            f"{rapids}_sumduration",
            additive=True,
            zero_when_silent=True,
        )
