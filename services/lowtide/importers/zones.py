"""The zones in which each participant's local times are read."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from zoneinfo import ZoneInfo

from lowtide.events.inputs import DAY_MS, LATEST_TIME_MS, Timezone, milliseconds

Report = tuple[int, str]
"""Unix milliseconds from which a zone holds, and its IANA name."""

_MILLISECOND = timedelta(milliseconds=1)


class ParticipantZones:
    """Everyone's reports of their zone. Nothing is read until a local time needs it."""

    def __init__(self, in_files: Callable[[], Iterable[Timezone]] = tuple) -> None:
        self._in_files = in_files
        self._in_study: Callable[[str], Iterable[Report]] = lambda participant: ()
        self._zones: dict[tuple[str, str], tzinfo] = {}

    def add_study(self, in_study: Callable[[str], Iterable[Report]]) -> None:
        """Count a running study's reports too. A file's replaces one of the same time."""
        self._in_study = in_study
        self._zones.clear()

    def zone(self, participant: str, default: str) -> tzinfo:
        """Return the person's wall clock, which is in `default` until their first report."""
        if (participant, default) not in self._zones:
            reports = dict([(0, default), *self._in_study(participant), *self._filed[participant]])
            is_one = len(set(reports.values())) == 1
            zone = ZoneInfo(reports[0]) if is_one else TravellersZone(sorted(reports.items()))
            self._zones[participant, default] = zone
        return self._zones[participant, default]

    @cached_property
    def _filed(self) -> defaultdict[str, list[Report]]:
        reports = defaultdict(list)
        for event in self._in_files():
            reports[event.participant].append((milliseconds(event.time), event.zone))
        return reports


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
