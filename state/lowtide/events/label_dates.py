"""Says on which date a label was answered.

A label's `time` identifies it. If only a date was given, the time is a stand-in within that date in
the study's zone, which may be on another date for the participant.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from typing import NamedTuple, Protocol

from lowtide.features.participants import SensorState, date_in, zone_at, zone_history

from .inputs import DAY_MS, Time, milliseconds, moment

_FURTHEST_AHEAD_MS = 14 * 3_600_000  # No zone is further ahead of UTC.


class Dated(Protocol):
    """What a label, as it is sent or stored, says of when it was answered."""

    @property
    def time(self) -> Time: ...
    @property
    def date(self) -> dt.date | None: ...
    @property
    def utc_offset_s(self) -> int | None: ...


class LabelTime(NamedTuple):
    """Those fields alone."""

    time: int
    date: dt.date | None = None
    utc_offset_s: int | None = None


DateOf = Callable[[Dated], dt.date | None]
"""`label_date` for one person."""


def label_date(timezone: str, state: SensorState, label: Dated) -> dt.date | None:
    """Return a label's date, given the study's zone and the person's, or None if it is undated.

    A date that was given holds in every zone. A time has its date in the zone that the person was
    in. If they have reported none, their days may be the study's or those of the time's own offset.
    The earlier date then counts, so that the answer's own day never passes for one before it.
    """
    if label.date or not (time := milliseconds(label.time)):
        return label.date
    own = zone_at(zone_history("", state), time)
    found = date_in(((0, own or timezone),), time)
    if own or not label.utc_offset_s:
        return found
    return min(found, moment(time + 1000 * label.utc_offset_s).date())


def is_future(label: Dated, now: int) -> bool:
    """Tell whether its time is over a day ahead, unless its date has begun somewhere."""
    if milliseconds(label.time) <= now + DAY_MS:
        return False
    return not label.date or label.date > moment(now + _FURTHEST_AHEAD_MS).date()


def is_on_date(time: int, day: dt.date | None) -> bool:
    """Tell whether a time can stand in for a date, if there is one."""
    return not day or (time > 0 and abs((moment(time).date() - day).days) <= 1)


def utc_offset_s(time: Time) -> int | None:
    """Return the offset that a time is written with. UTC says nothing of where anyone is."""
    offset = time.utcoffset() if isinstance(time, dt.datetime) else None
    return int(offset.total_seconds()) if offset else None
