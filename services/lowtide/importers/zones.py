"""The zones in which each participant's local times are read, and those that nights tell."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, cached_property
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from lowtide.events.inputs import (
    DAY_MS,
    EARLIEST_TIME_MS,
    LATEST_TIME_MS,
    Timezone,
    milliseconds,
    moment,
    zone_report,
)
from lowtide.features.participants import Report, SensorState, Stay, with_stays, zone_history

_MILLISECOND = timedelta(milliseconds=1)
# The time before a night is the shorter, lest it cover an earlier night that is not sent with it.
_BEFORE_MS, _AFTER_MS = 8 * 3_600_000, 16 * 3_600_000
_LONGEST_GAP_MS = 7 * DAY_MS


class Night(NamedTuple):
    """When someone slept, in Unix milliseconds, and their wearable's UTC offset if it is known."""

    start: int
    end: int
    offset: timedelta | None


class ParticipantZones:
    """Everyone's reports of their zone. Nothing is read until a local time needs it."""

    def __init__(self, in_files: Callable[[], Iterable[Timezone]] = tuple) -> None:
        self._in_files = in_files
        self._in_study: Callable[[str], Iterable[Report | Stay]] = lambda participant: ()
        self._nights: Callable[[str], Iterable[Night]] = lambda participant: ()
        self._zones: dict[tuple[str, str], tzinfo] = {}

    def add_nights(self, nights: Callable[[str], Iterable[Night]]) -> None:
        """Infer zones from each person's nights too."""
        self._nights = nights
        self._zones.clear()

    def add_study(self, in_study: Callable[[str], Iterable[Report | Stay]]) -> None:
        """Count a running study's reports too. A file's replaces one of the same time."""
        self._in_study = in_study
        self._zones.clear()

    def history(self, participant: str, default: str) -> list[Report]:
        """Return the person's zones in order of time. They begin with `default` at time 0."""
        return list(zone_history(default, self.state(participant, default)))

    def state(self, participant: str, default: str) -> SensorState:
        """Return the person's reports of their zone, as the study will store them."""
        known = self._known(participant)
        known.add_zones([*map(zone_report, self.inferred(participant, default))])
        return known

    def zone(self, participant: str, default: str) -> tzinfo:
        """Return the person's wall clock, which is in `default` until their first report."""
        if (participant, default) not in self._zones:
            reports = self.history(participant, default)
            zone = ZoneInfo(reports[0][1]) if len(reports) == 1 else TravellersZone(reports)
            self._zones[participant, default] = zone
        return self._zones[participant, default]

    def inferred(self, participant: str, default: str) -> list[Timezone]:
        """Return `zones_of_nights` for the nights in the files."""
        nights = self._nights(participant)
        return zones_of_nights(participant, nights, default, self._known(participant))

    def _known(self, participant: str) -> SensorState:
        known = SensorState()
        known.add_zones([*self._in_study(participant), *self._filed[participant]])
        return known

    @cached_property
    def _filed(self) -> defaultdict[str, list[Report | Stay]]:
        reports = defaultdict(list)
        for event in self._in_files():
            reports[event.participant].append(zone_report(event))
        return reports


def zones_of_nights(
    participant: str, nights: Iterable[Night], default: str, known: SensorState
) -> list[Timezone]:
    """Return the events, each with `until`, that put a person's nights at their offsets.

    Only those that change the `known` zones are given. `default` is the study's zone.
    """
    home, history = dict(known.zones).get(0, default), zone_history(default, known)
    return [
        Timezone(participant, *stay)
        for stay in with_stays([], _stays(nights, home))
        if zone_history(default, SensorState(known.zones, stays=with_stays(known.stays, [stay])))
        != history
    ]


def _stays(nights: Iterable[Night], home: str) -> Iterator[Stay]:
    """Yield the zone around each night in turn. Each replaces what it overlaps of those before.

    Nothing says when a journey was, so between two nights that are close it is put halfway.
    """
    woke, last = 0, home
    for night in sorted(each for each in nights if each.offset is not None):
        if zone := _zone_of(night, home):
            since, gap = night.start - _BEFORE_MS, night.start - woke
            if gap < _BEFORE_MS + _AFTER_MS:
                since = min(woke + gap // 2, night.end)
            elif zone == last != home and gap <= _LONGEST_GAP_MS:
                since = woke
            yield since, zone, night.end + _AFTER_MS
            woke, last = max(woke, night.end), zone


def _zone_of(night: Night, home: str) -> str | None:
    """Return `home` if the offset fits it, or else a zone that does, or None if none can."""
    if not EARLIEST_TIME_MS <= night.start <= night.end <= LATEST_TIME_MS - _AFTER_MS:
        return None
    if night.offset in (_offset(ZoneInfo(home), time) for time in (night.start, night.end)):
        return home
    return next((z.key for z in _plainest_zones() if _offset(z, night.start) == night.offset), None)


def _offset(zone: ZoneInfo, time: int) -> timedelta | None:
    return moment(time).astimezone(zone).utcoffset()


@cache
def _plainest_zones() -> list[ZoneInfo]:
    """Whole hours have zones that name no place. Of the rest, those that never change go first."""
    winter, summer = (milliseconds(datetime(2026, month, 1, tzinfo=UTC)) for month in (1, 7))
    return sorted(
        (ZoneInfo(name) for name in sorted(available_timezones()) if "/" in name),
        key=lambda z: (not z.key.startswith("Etc/GMT"), _offset(z, winter) != _offset(z, summer)),
    )


class TravellersZone(tzinfo):
    """Gives offsets to the wall times of someone who changes zones.

    A journey is like a change of the clocks: going west repeats some times, and going east skips
    some. For both, `fold` 0 gives the offset before the change and 1 the one after, as in PEP 495.
    """

    def __init__(self, reports: Sequence[Report]) -> None:
        self._starts = [*(since for since, _ in reports), 2 * LATEST_TIME_MS]
        self._zones = [ZoneInfo(name) for _, name in reports]

    def utcoffset(self, wall: datetime | None) -> timedelta | None:
        if wall is None:
            return None
        face = milliseconds(wall.replace(tzinfo=UTC))
        first, last = (bisect_right(self._starts, face + days * DAY_MS) for days in (-1, 1))
        lived, too_late, too_early = [], [], []
        for stay in range(max(first - 1, 0), min(last, len(self._zones))):
            for fold in (0, 1):
                offset = self._zones[stay].utcoffset(wall.replace(fold=fold)) or timedelta()
                time = face - offset // _MILLISECOND
                if time >= self._starts[stay + 1]:
                    too_late.append(offset)
                elif time < self._starts[stay]:
                    too_early.append(offset)
                else:
                    lived.append(offset)
        offsets = lived or too_late[-1:] + too_early[:1]
        return offsets[-1 if wall.fold else 0] if offsets else timedelta()

    def dst(self, wall: datetime | None) -> None:
        return None

    def tzname(self, wall: datetime | None) -> None:
        return None
