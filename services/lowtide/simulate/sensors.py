"""One simulated person's day, as their phone and wristband would report it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import Literal

from lowtide.events.inputs import (
    Bluetooth,
    BluetoothSample,
    Call,
    CallSample,
    Location,
    LocationSample,
    Screen,
    ScreenSample,
    SensorEvent,
    Sleep,
    SleepSample,
    Steps,
    StepsSample,
)

Place = tuple[float, float]
"""Metres north and east of the campus."""

_SECOND, _MINUTE, _HOUR = 1000, 60_000, 3_600_000
_CAMPUS = (38.0, -70.0)  # In the open Atlantic, so that no simulated home is a real address.
_METRES_PER_DEGREE = 111_195
_DIRECTIONS: tuple[Literal["incoming", "outgoing", "missed"], ...] = (
    "incoming",
    "outgoing",
    "missed",
)
# One cycle of sleep: each level with its shortest and longest stay, in minutes.
_SLEEP_CYCLE: tuple[tuple[Literal["light", "deep", "rem", "awake"], int, int], ...] = (
    ("light", 20, 35),
    ("deep", 10, 25),
    ("light", 10, 20),
    ("rem", 12, 28),
    ("awake", 1, 6),
)


@dataclass(frozen=True)
class Routine:
    """What stays the same about a person. `phone_use` and `activity` are 1 for a typical one."""

    home: Place
    phone_use: float
    activity: float

    @classmethod
    def draw(cls, rng: Random) -> Routine:
        home = (rng.uniform(400, 900), rng.uniform(-900, 900))
        return cls(home, rng.lognormvariate(0, 0.15), rng.lognormvariate(0, 0.15))


@dataclass(frozen=True)
class Day:
    """The outline of one local day, in Unix milliseconds. `leave` to `back` is time from home."""

    start: int
    wake: int
    leave: int
    back: int
    bed: int
    end: int
    weekend: bool
    strain: float

    @classmethod
    def plan(cls, rng: Random, start: int, end: int, *, weekend: bool, strain: float) -> Day:
        strain = min(max(strain, -3), 3)
        wake = start + round((rng.gauss(7.3 + weekend, 0.15) - 0.5 * strain) * _HOUR)
        leave = wake + rng.randint(60, 90) * _MINUTE
        back = leave + round((rng.gauss(8, 0.4) - 1.2 * strain) * _HOUR)
        return cls(start, wake, leave, back, end - 70 * _MINUTE, end, weekend, strain)

    def scale(self, per_strain: float) -> float:
        """Return today's factor for something whose logarithm moves `per_strain` with strain."""
        return math.exp(per_strain * self.strain)

    def is_out(self, time: int) -> bool:
        return self.leave <= time < self.back

    def waking_times(self, rng: Random, count: float) -> list[int]:
        """Return about `count` waking times, in order and at least a minute apart."""
        return sorted(rng.sample(range(self.wake, self.bed, _MINUTE), max(0, round(count))))


def sensor_events(
    rng: Random, participant: str, routine: Routine, day: Day, since: int
) -> Iterator[SensorEvent]:
    """Yield a message per sensor. Sleep is the night that ends on `day`, from `since` at most."""
    yield Screen(participant, list(_screen(rng, routine, day)))
    if calls := list(_calls(rng, day)):
        yield Call(participant, calls)
    yield Bluetooth(participant, list(_bluetooth(rng, participant, day)))
    yield Location(participant, list(_location(rng, routine, day)))
    yield Steps(participant, list(_steps(rng, routine, day)))
    yield Sleep(participant, list(_sleep(rng, day, since)), log_id=day.start)


def _screen(rng: Random, routine: Routine, day: Day) -> Iterator[ScreenSample]:
    glances = day.waking_times(rng, rng.gauss(32, 2) * routine.phone_use * day.scale(0.25))
    for on, following in pairwise([*glances, day.bed + _MINUTE]):
        length = 5 * _SECOND + round(rng.gammavariate(2, 2.5) * day.scale(0.15) * _MINUTE)
        off = min(on + length, following - 10 * _SECOND)
        yield ScreenSample(on, "on")
        yield ScreenSample(on + 2 * _SECOND, "unlocked")
        yield ScreenSample(off, "off")
        yield ScreenSample(off + _SECOND, "locked")


def _calls(rng: Random, day: Day) -> Iterator[CallSample]:
    for time in day.waking_times(rng, rng.gauss(4.5, 0.7) * day.scale(-0.4)):
        (direction,) = rng.choices(_DIRECTIONS, weights=(4, 4, day.scale(0.5)))
        seconds = 0 if direction == "missed" else 10 + round(rng.expovariate(1 / 150))
        yield CallSample(time, direction, seconds, contact=f"contact-{rng.randint(1, 8)}")


def _bluetooth(rng: Random, participant: str, day: Day) -> Iterator[BluetoothSample]:
    for time in range(day.start, day.end, 30 * _MINUTE):
        yield BluetoothSample(time, f"{participant}-wristband", rssi=rng.randint(-60, -40))
        if day.is_out(time):
            nearby = round(rng.uniform(1, 5) * day.scale(-0.25))
            for device in rng.sample(range(400), nearby):
                yield BluetoothSample(time, f"passer-by-{device}", rssi=rng.randint(-95, -65))


def _location(rng: Random, routine: Routine, day: Day) -> Iterator[LocationSample]:
    """The first part of the time out is spent on campus, at weekends in town; then an errand."""
    base: Place = (-600, 500) if day.weekend else (0, 0)
    errand: Place = (base[0] - 1200 * day.scale(-0.45), base[1])
    metres_per_degree_east = _METRES_PER_DEGREE * math.cos(math.radians(_CAMPUS[0]))
    for time in range(day.start, day.end, 20 * _MINUTE):
        north, east = routine.home
        if day.is_out(time):
            north, east = errand if time > day.back - 90 * _MINUTE else base
        yield LocationSample(
            time,
            latitude=round(_CAMPUS[0] + rng.gauss(north, 6) / _METRES_PER_DEGREE, 6),
            longitude=round(_CAMPUS[1] + rng.gauss(east, 6) / metres_per_degree_east, 6),
            accuracy_m=rng.randint(5, 40),
        )


def _steps(rng: Random, routine: Routine, day: Day) -> Iterator[StepsSample]:
    pace = routine.activity * day.scale(-0.22)
    for time in range(day.start, day.end, 15 * _MINUTE):
        moving = day.wake <= time < day.bed and rng.random() < 0.75
        steps = rng.gammavariate(3, 85 if day.is_out(time) else 20) * pace if moving else 0
        yield StepsSample(time, round(steps), duration_s=15 * 60)


def _sleep(rng: Random, day: Day, since: int) -> Iterator[SleepSample]:
    time = max(since, day.start - rng.randint(20, 60) * _MINUTE)
    while True:
        for level, shortest, longest in _SLEEP_CYCLE:
            length = min(rng.randint(shortest, longest) * _MINUTE, day.wake - time) // _SECOND
            if length == 0:
                return
            yield SleepSample(time, level, length)
            time += length * _SECOND
