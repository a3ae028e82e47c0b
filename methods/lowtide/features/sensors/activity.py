"""How the phone was moving, as its operating system recognised it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from ..declaration import Column, Digest, Feature, Fields, Sensor, codes
from ..local_days import Pieces
from ..settings import FeatureSettings
from ..timeline import MINUTE, Floats, Ints, held_states

# Of two activities at one time, the later in this list counts.
ACTIVITIES = (
    "unknown",
    "tilting",
    "still",
    "on_foot",
    "walking",
    "running",
    "on_bicycle",
    "in_vehicle",
)

_BY_MOTION = "As the phone's motion sensors judged it."
# Each class's activities, label and meaning.
_CLASSES = {
    "stationary": (("still", "tilting"), "time keeping still", _BY_MOTION),
    "mobile": (
        ("on_foot", "walking", "running", "on_bicycle"),
        "time walking or cycling",
        "Running too, as the phone judged it.",
    ),
    "vehicle": (("in_vehicle",), "time in a vehicle", _BY_MOTION),
}
_LONGEST_STATE = 5 * MINUTE
_RAPIDS = "phone_activity_recognition_rapids_"


class Activity(Sensor):
    name = "activity"
    device = "phone"
    dtype = np.dtype([("time", "<i8"), ("activity", "u1")])
    readable = MappingProxyType({"activity": Column("activity", labels=ACTIVITIES)})
    precedence = ("activity",)

    @staticmethod
    def columns(field: Fields, digest: Digest) -> dict[str, Any]:
        return {"activity": codes(ACTIVITIES, field("activity"))}

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[Activity]]:
        return [*_COUNTS, *map(_minutes_feature, _CLASSES)]

    @staticmethod
    def reach(settings: FeatureSettings) -> tuple[int, int]:
        return 0, _LONGEST_STATE

    def signs(self) -> tuple[Ints, Ints]:
        return self.time, self.held[0]

    @cached_property
    def held(self) -> tuple[Ints, Ints]:
        return held_states(self.time, self.rows["activity"], _LONGEST_STATE)

    @cached_property
    def pieces(self) -> Pieces:
        return self.calendar.file(*self.signs())

    def minutes(self, activities: Sequence[str]) -> Floats:
        chosen = np.array([name in activities for name in ACTIVITIES])
        return self.pieces.minutes_of(chosen.take(self.rows["activity"]))


_COUNTS: Sequence[Feature[Activity]] = (
    Feature(
        "activity_episode_count",
        "spells of activity",
        "Stretches of keeping still, walking or riding.",
        "Episodes of one recognised activity.",
        lambda activity: activity.pieces.tally(activity.held[1]).count,
        f"{_RAPIDS}count",
    ),
    Feature(
        "activity_distinct_count",
        "kinds of activity",
        "Such as keeping still, walking and cycling.",
        "Distinct activities.",
        lambda activity: activity.pieces.tally(activity.rows["activity"]).count,
        f"{_RAPIDS}countuniqueactivities",
    ),
)


def _minutes_feature(name: str) -> Feature[Activity]:
    activities, label, meaning = _CLASSES[name]
    return Feature(
        f"activity_{name}_minutes",
        label,
        meaning,
        f"Time recognised as {' or '.join(f'`{each}`' for each in activities)}.",
        lambda activity: activity.minutes(activities),
        f"{_RAPIDS}duration{name}",
    )
