"""The sources of data to which a participant can consent."""

from __future__ import annotations

from collections.abc import Iterable

from lowtide.features.catalog import SENSORS

POSTS = "posts"
SOURCES = (*SENSORS, POSTS)

_MEANINGS = {
    **{source: {source} for source in SOURCES},
    **{
        device: {name for name, sensor in SENSORS.items() if sensor.device == device}
        for device in (sensor.device for sensor in SENSORS.values())
    },
    "post": {POSTS},
    "calls": {"call"},
    "messages": {"message"},
    "apps": {"app"},
    **{name: {"heart_rate"} for name in ("heart rate", "heartrate")},
    # Staff enter these, so an enrolment may list them but does not govern them.
    **{name: set() for name in ("label", "labels", "questionnaires")},
}


def consented(names: Iterable[str] | None) -> set[str]:
    """Return the `SOURCES` that an enrolment's `sources` stand for, in any letter case.

    A device stands for all its sensors, and None for everything. Raises ValueError for an unknown
    name, since a typing slip must not withdraw a consent.
    """
    found = set(SOURCES) if names is None else set()
    for name in names or ():
        if (meant := _MEANINGS.get(name.strip().casefold())) is None:
            known = ", ".join(("phone", "fitbit", *SOURCES))
            raise ValueError(f"There is no source {name!r}. The sources are {known}.")
        found |= meant
    return found
