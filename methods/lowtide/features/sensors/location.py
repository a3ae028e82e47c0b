"""Movement, from position fixes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..declaration import Digest, Feature, Fields, Sensor
from ..settings import FeatureSettings
from ..timeline import Floats, Ints
from ..track import LONGEST_LEG, UNITS_PER_DEGREE, Track


class Location(Sensor):
    name = "location"
    device = "phone"
    dtype = np.dtype(
        [
            ("time", "<i8"),
            ("latitude", "<i4"),
            ("longitude", "<i4"),
            ("sharpness", "<f4"),  # minus the accuracy, so that the best of rival fixes is kept
            ("altitude", "<f4"),
        ]
    )
    precedence = ("sharpness", "latitude", "longitude", "altitude")

    @staticmethod
    def columns(field: Fields, digest: Digest) -> dict[str, Any]:
        accuracy = np.nan_to_num(np.array(field("accuracy_m"), dtype=np.float64))
        return {
            "latitude": np.rint(np.array(field("latitude")) * UNITS_PER_DEGREE),
            "longitude": np.rint(np.array(field("longitude")) * UNITS_PER_DEGREE),
            "sharpness": -np.minimum(accuracy, np.finfo(np.float32).max),
            "altitude": np.array(field("altitude_m"), dtype=np.float64),
        }

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[Location]]:
        return FEATURES

    @staticmethod
    def reach(settings: FeatureSettings) -> tuple[int, int]:
        # A fix can show its neighbour to be wild, which changes the leg beyond that neighbour.
        return 2 * LONGEST_LEG, 2 * LONGEST_LEG

    def signs(self) -> tuple[Ints, Ints]:
        return self.track.time, self.track.end

    @cached_property
    def track(self) -> Track:
        return Track(self.rows, self.settings)

    @property
    def distance(self) -> Floats:
        track = self.track
        return self.calendar.file(track.time).where(track.moving).of(track.metres).sum


FEATURES: Sequence[Feature[Location]] = (
    Feature(
        "location_distance_m",
        "metres",
        "Straight-line distance from each fix to the next, where that means 1 km/h or more.",
        lambda location: location.distance,
        "phone_locations_doryab_totaldistance",
        additive=True,
    ),
)
