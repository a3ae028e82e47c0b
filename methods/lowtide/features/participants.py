"""The people of one computation: their slots on the shared time axis, zones and consents."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from itertools import groupby
from math import inf
from operator import itemgetter
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct

from .timeline import STRIDE, STRIDE_DAYS, Ints, Mask, Zones, run_ends, run_starts

MOST_REPEATS = 32

Report = tuple[int, str]
"""A time in Unix milliseconds, and the zone from then on."""
Stay = tuple[int, str, int]
"""A report that holds only until a second time."""


class Consent(NamedTuple):
    """What may be used: these sources, from `since` up to `until`, in Unix milliseconds."""

    since: float
    until: float
    sources: frozenset[str]
    first_day: int
    last_day: int
    """The same dates as local days, both included."""

    def allows(self, source: str, time: float) -> bool:
        return source in self.sources and self.since <= time < self.until

    def allows_day(self, source: str, day: int) -> bool:
        return source in self.sources and self.first_day <= day <= self.last_day

    def allows_each(self, source: str, times: Ints) -> Mask:
        return (self.since <= times) & (times < self.until) & (source in self.sources)

    def covers(self, days: Ints) -> Mask:
        """Mark the local days that lie within its dates."""
        return (self.first_day <= days) & (days <= self.last_day)

    def exceeds(self, other: Consent) -> bool:
        """Tell whether it allows anything that `other` does not."""
        is_longer = self.since < other.since or self.until > other.until
        return is_longer or not self.sources <= other.sources


class SensorState(Struct):
    """What is kept on a participant beside samples and features. A stored format."""

    zones: list[Report] = []
    """Changes of zone, as (Unix milliseconds, name)."""
    latest: dict[str, int] = {}
    """The time of the newest sample of each sensor that has ever given one."""
    arrivals: int = 0
    """How many wearable messages have come, which numbers them in the order of the log."""
    sealed_days: dict[str, list[tuple[int, int]]] = {}
    """By sensor: the first and last of each run of local days whose samples are lost, as
    when an earlier release had deleted them and Kafka had too. They keep the values they had.

    Format version 1 has them by device. `store/migrations.py` converts them.
    """
    stays: list[Stay] = []
    """Zones that hold for a time. They are in order, and none overlaps another."""

    def add_zones(self, new: Sequence[Report | Stay]) -> None:
        """Add reports and stays, given in the order in which they came."""
        self.zones = with_reports(self.zones, (each for each in new if len(each) == 2))
        self.stays = with_stays(self.stays, (each for each in new if len(each) == 3))

    def add_sealed(self, sensor: str, days: Iterable[int]) -> None:
        """Count local days as sealed."""
        if runs := with_runs(self.sealed_days.get(sensor, ()), days):
            self.sealed_days[sensor] = runs


class Participants:
    """Some people's `SensorState`, which its methods change in place.

    A person's slot is their position in `states`. Times and days are on the shared time axis, on
    which each slot has a range of its own (see `timeline.py`).
    """

    def __init__(
        self, states: Sequence[SensorState], timezone: str, consents: Sequence[Consent] = ()
    ) -> None:
        """Without `consents`, every sample and day counts."""
        self.states, self._consents = states, consents
        self.zones = [zone_history(timezone, state) for state in states]
        limits = [(c.first_day, c.last_day, c.since, c.until) for c in consents]
        table = np.array(limits or [(0, STRIDE_DAYS, -inf, inf)] * len(states)).reshape(-1, 4)
        self._first, self._last, self._since, self._until = table.clip(0, STRIDE).astype(np.int64).T

    def have_sent(self, sensor: str) -> Mask:
        """Return, by slot, whether the person has ever sent a sample of a sensor."""
        return np.array([sensor in state.latest for state in self.states], dtype=bool)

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

    def consented(self, sensor: str, slots: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        """Cut intervals of the people in `slots` to the time for which a sensor has consent."""
        since, until = self._since, self._until
        if self._consents:
            until = np.where([sensor in each.sources for each in self._consents], until, since)
        limits = since[slots] + slots * STRIDE, until[slots] + slots * STRIDE
        return start.clip(*limits), end.clip(*limits)

    def record_latest(self, sensor: str, times: Ints) -> None:
        """Record each person's newest of these sorted times."""
        for time in times[run_ends(run_starts(times // STRIDE))].tolist():
            slot, newest = divmod(time, STRIDE)
            latest = self.states[slot].latest
            latest[sensor] = max(newest, latest.get(sensor, 0))


def with_runs(earlier: Iterable[tuple[int, int]], days: Iterable[int]) -> list[tuple[int, int]]:
    """Return the first and last day of each run, in order, once `days` have joined some runs."""
    runs: list[tuple[int, int]] = []
    for first, last in sorted([*earlier, *((day, day) for day in days)]):
        if runs and runs[-1][1] + 1 >= first:
            first, last = runs[-1][0], max(last, runs.pop()[1])
        runs.append((first, last))
    return runs


def days_in(runs: Iterable[tuple[int, int]]) -> Ints:
    """Undo `with_runs`."""
    return np.array([day for first, last in runs for day in range(first, last + 1)], np.int64)


def zone_history(default: str, state: SensorState) -> Zones:
    """Return a person's zones, given the study's. Of two changes at one time, the later wins.

    Stays count only before the first report after time 0, and the zone of time 0 lies between them.
    """
    reports = {0: default, **dict(state.zones)}
    if state.stays:
        home, first = reports[0], min(filter(None, reports), default=inf)
        for since, zone, until in state.stays:
            reports |= {at: name for at, name in ((since, zone), (until, home)) if at < first}
    return tuple(next(run) for _, run in groupby(sorted(reports.items()), key=itemgetter(1)))


def date_in(zones: Zones, time: int) -> date:
    """Return a person's local date at a time in Unix milliseconds."""
    return datetime.fromtimestamp(time // 1000, ZoneInfo(zone_at(zones, time))).date()


def zone_at(zones: Zones, time: int) -> str:
    """Return the name of the zone that holds at a time."""
    return zones[max(bisect_right(zones, time, key=itemgetter(0)) - 1, 0)][1]


def with_stays(stays: Iterable[Stay], new: Iterable[Stay]) -> list[Stay]:
    """Return the stays with each new one in turn, in order of time.

    It replaces what it overlaps, and is joined to those of its zone that it touches.
    """
    kept = list(stays)
    for since, zone, until in new:
        first = bisect_left(kept, since, key=itemgetter(2))
        end = bisect_right(kept, until, key=itemgetter(0))
        touched = kept[first:end]
        for start, name, stop in touched:
            if name == zone:
                since, until = min(since, start), max(until, stop)
        kept[first:end] = [
            *((start, name, since) for start, name, _ in touched if start < since),
            (since, zone, until),
            *((until, name, stop) for _, name, stop in touched if until < stop),
        ]
    return kept


def with_reports(reports: Iterable[Report], new: Iterable[Report]) -> list[Report]:
    """Return the reports with each new one in turn, in order of time. It replaces one of its time.

    Some phones name their zone in every upload. A repeat matters only if an earlier change
    arrives late, which then lasts until that repeat. So every change of zone and the last report
    before the next are kept, but only `MOST_REPEATS` of those in between, densest near the present.
    The first after time 0 is kept too, since it ends the time in which stays count.
    """
    zones = dict(reports)
    times = sorted(zones)

    def repeats_among(places: range) -> set[int]:
        inner = (at for at in places if 0 < at < len(times) - 1 and times[at - 1])
        return {times[at] for at in inner if len({*map(zones.get, times[at - 1 : at + 2])}) == 1}

    def gap_without(at: int) -> float:
        """Return the gap that dropping a report would leave, as a share of the report's age."""
        return (times[at + 1] - times[at - 1]) / (times[-1] - times[at])

    repeats = repeats_among(range(len(times)))
    for since, zone in new:
        at = bisect_left(times, since)
        if since not in zones:
            times.insert(at, since)
        zones[since] = zone
        repeats -= {*times[max(at - 1, 0) : at + 2]}
        repeats |= repeats_among(range(at - 1, at + 2))
        while len(repeats) > MOST_REPEATS:
            at = min((bisect_left(times, time) for time in sorted(repeats)), key=gap_without)
            repeats.remove(times[at])
            del zones[times.pop(at)]
    return [(time, zones[time]) for time in times]
