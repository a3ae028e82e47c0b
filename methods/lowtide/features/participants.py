"""The people of one computation: their slots on the shared time axis, zones, dates and days."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
from msgspec import Struct

from .timeline import DAY, STRIDE, STRIDE_DAYS, Ints, Mask, Zones, run_ends, run_starts

MOST_REPEATS = 32
MOVED_PAST_DAYS = 2
"""A sensor has moved past a day once it has a sample this many dates later, in UTC."""

Report = tuple[int, str]
"""A time in Unix milliseconds, and the zone from then on."""


class SensorState(Struct):
    """What is kept on a participant beside samples and features. A stored format."""

    zones: list[Report] = []
    """Changes of zone, as (Unix milliseconds, name)."""
    latest: dict[str, int] = {}
    """The time of the newest sample of each sensor that has ever given one."""
    arrivals: int = 0
    """How many wearable messages have come, which numbers them in the order of the log."""
    open_days: dict[str, dict[int, int]] = {}
    """By sensor: each local day that will be sealed, and the log's day from which it waits."""
    sealed_days: dict[str, list[tuple[int, int]]] = {}
    """By sensor: the first and last of each run of sealed local days.

    Format version 1 has both of these by device. `store/migrations.py` converts them.
    """

    def add_sealed(self, sensor: str, days: Iterable[int]) -> None:
        """Count local days that are not sealed yet as sealed."""
        runs: list[tuple[int, int]] = []
        for first, last in sorted([*self.sealed_days.get(sensor, ()), *((d, d) for d in days)]):
            if runs and runs[-1][1] + 1 == first:
                first = runs.pop()[0]
            runs.append((first, last))
        if runs:
            self.sealed_days[sensor] = runs


class Participants:
    """Some people's `SensorState`, which its methods change in place.

    A person's slot is their position in `states`. Times and days are on the shared time axis, on
    which each slot has a range of its own (see `timeline.py`).
    """

    def __init__(
        self, states: Sequence[SensorState], timezone: str, dates: Sequence[tuple[int, int]] = ()
    ) -> None:
        """`dates` has each one's first and last local day in the study. Without it, all count."""
        self.states, self._timezone = states, timezone
        self.zones = [zone_history(timezone, state.zones) for state in states]
        self._first, self._last = (
            np.array(dates or [(0, STRIDE_DAYS)] * len(states)).reshape(-1, 2).T
        )

    def add_zone(self, slot: int, since: int, zone: str) -> bool:
        """Record a report of a zone, and return whether any of the person's days move."""
        state, before = self.states[slot], self.zones[slot]
        state.zones = with_report(state.zones, since, zone)
        self.zones[slot] = zone_history(self._timezone, state.zones)
        return self.zones[slot] != before

    def have_sent(self, sensor: str) -> Mask:
        """Return, by slot, whether the person has ever sent a sample of a sensor."""
        return np.array([sensor in state.latest for state in self.states], dtype=bool)

    def has_sealed(self, sensor: str) -> bool:
        return any(sensor in state.sealed_days for state in self.states)

    def is_sealed(self, days: Ints, sensor: str) -> Mask:
        borders = [
            slot * STRIDE_DAYS + border
            for slot, state in enumerate(self.states)
            for first, last in state.sealed_days.get(sensor, ())
            for border in (first, last + 1)
        ]
        return np.asarray(np.array(borders, np.int64).searchsorted(days, "right") % 2 == 1)

    def revisable(self, days: Ints, sensor: str) -> Ints:
        """Return those of the days that lie within their person's dates and are not sealed."""
        slots, local = np.divmod(days, STRIDE_DAYS)
        is_enrolled = (self._first[slots] <= local) & (local <= self._last[slots])
        return days.compress(is_enrolled & ~self.is_sealed(days, sensor))

    def record_latest(self, sensor: str, time: Ints, log_day: int) -> None:
        """Record each person's newest of these sorted times.

        Days that the sensor had not moved past wait from `log_day`. A device that comes back after
        weeks thus has the full wait in which to send its backlog.
        """
        for slot, newest in _by_slot(time[run_ends(run_starts(time // STRIDE))], STRIDE):
            state = self.states[slot]
            first, waiting = _first_unpassed_day(state, sensor), state.open_days.get(sensor, {})
            for day in waiting:
                if day >= first:
                    waiting[day] = max(waiting[day], log_day)
            state.latest[sensor] = max(newest, state.latest.get(sensor, 0))

    def open(self, days: Ints, sensor: str, log_day: int, *, renew: bool) -> None:
        """Count days as open from `log_day`. Those already open keep their date, unless `renew`."""
        for slot, day in _by_slot(days, STRIDE_DAYS):
            open_days = self.states[slot].open_days.setdefault(sensor, {})
            if renew or day not in open_days:
                open_days[day] = max(log_day, open_days.get(day, 0))

    def open_days(self, sensor: str, last_quiet_day: int) -> tuple[Ints, Mask]:
        """Return a sensor's open days in order, and which of them are due to be sealed.

        A day is due if the sensor has moved past it, and its wait began by `last_quiet_day`.
        """
        is_due = {
            slot * STRIDE_DAYS + day: since <= last_quiet_day
            and day < _first_unpassed_day(state, sensor)
            for slot, state in enumerate(self.states)
            for day, since in sorted(state.open_days.get(sensor, {}).items())
        }
        return np.array(list(is_due), dtype=np.int64), np.array(list(is_due.values()), dtype=bool)

    def seal(self, days: Ints, sensor: str) -> None:
        for slot, day in _by_slot(days, STRIDE_DAYS):
            del self.states[slot].open_days[sensor][day]
            self.states[slot].add_sealed(sensor, [day])


def _by_slot(values: Ints, stride: int) -> Iterator[tuple[int, int]]:
    return (divmod(value, stride) for value in values.tolist())


def _first_unpassed_day(state: SensorState, sensor: str) -> int:
    return state.latest.get(sensor, 0) // DAY - MOVED_PAST_DAYS + 1


def zone_history(default: str, changes: Sequence[tuple[int, str]]) -> Zones:
    """Return a person's zones, given the study's. Of two changes at one time, the later wins."""
    reports = sorted({0: default, **dict(changes)}.items())
    return tuple(next(run) for _, run in groupby(reports, key=itemgetter(1)))


def with_report(reports: list[Report], since: int, zone: str) -> list[Report]:
    """Return the reports with one more, in order of time. It replaces one of the same time.

    Some phones name their zone in every upload. A repeat matters only if an earlier change
    arrives late, which then lasts until that repeat. So every change of zone and the last report
    before the next are kept, but only `MOST_REPEATS` of those in between, densest near the present.
    """
    kept: list[Report] = []
    repeats: list[int] = []
    for report in sorted({**dict(reports), since: zone}.items()):
        kept.append(report)
        if len(kept) >= 3 and kept[-3][1] == kept[-2][1] == report[1]:
            repeats.append(len(kept) - 2)
        if len(repeats) > MOST_REPEATS:
            dropped = min(repeats, key=lambda at: _gap_without(kept, at))
            del kept[dropped]
            repeats = [at - (at > dropped) for at in repeats if at != dropped]
    return kept


def _gap_without(reports: list[Report], at: int) -> float:
    """Return the gap that dropping a report would leave, as a share of the report's age."""
    return (reports[at + 1][0] - reports[at - 1][0]) / (reports[-1][0] - reports[at][0])
