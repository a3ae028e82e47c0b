"""Whether cost grows faster than the work, or with the length of a person's history.

Time is CPU seconds of the pipeline and Redis together, without Kafka. Memory is the most that the
pipeline allocates at once, plus all that Redis then holds. Tracing allocations is slow, so memory
has a run of its own, and only one: it does not depend on how busy the machine is.
"""

import tracemalloc
from collections.abc import Sequence
from functools import partial
from statistics import mean
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.direct import Direct, direct
from benchmarks.posts import WORDS, texts
from benchmarks.rows import Row
from benchmarks.workload import DAY, FIRST_MIDNIGHT, participant_day
from lowtide.client import Post
from lowtide.events.inputs import MAX_SAMPLES, Event

GROWTH = 10
FIRST_DAYS, LAST_DAY = 4, 400
EARLY_DAY, LATE_DAY, DAYS_AVERAGED = 10, 365, 5


class Work(NamedTuple):
    """People who each send a day's samples, at some density, and posts, once a day."""

    people: int = 10
    days: int = 1
    density: int = 1
    posts: int = 5
    words: int = WORDS

    def events(self, name: str, day: int) -> list[Event]:
        people = [f"{name}-{number}" for number in range(self.people)]
        events: list[Event] = []
        for person in people if self.density else ():
            events += [
                replace(event, samples=event.samples[first : first + MAX_SAMPLES])
                for event in participant_day(person, day, self.density)
                for first in range(0, len(event.samples), MAX_SAMPLES)
            ]
        written = texts(self.people * self.posts, words=self.words, seed=day) if self.posts else []
        for number, text in enumerate(written):
            moment = FIRST_MIDNIGHT + day * DAY + number
            events.append(Post(people[number % self.people], f"{day}-{number}", moment, text))
        return events


# What grows, the smaller work, and the field that is multiplied. The last three leave out the input
# that does not grow, which would flatter them. Posts grow from 50 a person to 500.
DIMENSIONS = (
    ("people", Work(people=10), "people"),
    ("posts", Work(days=10, density=0), "days"),
    ("samples per day", Work(people=5, posts=0), "density"),
    ("post length", Work(people=50, posts=10, density=0), "words"),
)


def daily_seconds(study: Direct, work: Work, name: str) -> list[float]:
    study.empty()
    seconds = []
    for day in range(work.days):
        seconds.append(study.cpu_seconds(study.apply, study.batches(work.events(name, day), day)))
        study.archive(day + 1)
    return seconds


def peak_bytes(study: Direct, work: Work) -> int:
    study.empty()
    before, peak = study.redis_bytes(), 0
    for day in range(work.days):
        batches = study.batches(work.events("traced", day), day)
        tracemalloc.start()
        study.apply(batches)
        peak = max(peak, tracemalloc.get_traced_memory()[1] + study.redis_bytes() - before)
        tracemalloc.stop()
        study.archive(day + 1)
    return peak


def growth(what: str, unit: str, pairs: Sequence[Sequence[float]]) -> Row:
    return Row(
        f"{what}, per unit of work",
        "x",
        [large / small / GROWTH for small, large in pairs],
        must=1.5,
        aim=1,
        higher_is_better=False,
        details={f"{unit}_before_and_after": pairs},
    )


def history_rows(study: Direct, repeats: int) -> list[Row]:
    """A short history is the start of a long one. Only the first repeat goes on to the last day."""
    work, few = Work(people=2, days=LAST_DAY), (FIRST_DAYS, GROWTH * FIRST_DAYS)
    whole = daily_seconds(study, work, "p0")
    runs = [whole] + [
        daily_seconds(study, work._replace(days=few[1]), f"p{n}") for n in range(1, repeats)
    ]
    peaks = [peak_bytes(study, work._replace(days=days)) for days in few]
    # Each is the mean of the few days up to the one named, since one day is too brief.
    early, late = (mean(whole[day - DAYS_AVERAGED : day]) for day in (EARLY_DAY, LATE_DAY))
    return [
        *(
            growth(
                f"Ten times the days ({days} to {GROWTH * days})",
                "cpu_seconds",
                [
                    [sum(run[:days]), sum(run[: GROWTH * days])]
                    for run in runs
                    if len(run) >= GROWTH * days
                ],
            )
            for days in few
        ),
        growth("Memory at ten times the days", "bytes", [peaks]),
        Row(
            f"Day {LATE_DAY} of a participant, beside day {EARLY_DAY}",
            "x",
            [late / early],
            must=2,
            aim=1,
            higher_is_better=False,
            details={"work": work._asdict(), "cpu_seconds_early_and_late": [[early, late]]},
        ),
    ]


def measure(repeats: int = 3) -> list[Row]:
    with direct() as study:
        daily_seconds(study, Work(), "warm")
        rows = history_rows(study, repeats)
        for name, small, field in DIMENSIONS:
            works = small, small._replace(**{field: GROWTH * getattr(small, field)})
            seconds = [
                [sum(daily_seconds(study, work, f"p{repeat}")) for work in works]
                for repeat in range(repeats)
            ]
            peaks = [*map(partial(peak_bytes, study), works)]
            rows.append(growth(f"Ten times the {name}", "cpu_seconds", seconds))
            rows.append(growth(f"Memory at ten times the {name}", "bytes", [peaks]))
    return rows
