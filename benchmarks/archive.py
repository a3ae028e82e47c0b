"""The archive's size, and the CPU of its daily pass beside the worker's, per participant-day.

A pass archives, evicts, writes the snapshot and deletes replaced files. Its cost does not depend on
how the samples came, and the worker's does. So one person in twenty uploads each hour, as a phone
does, and the others send a whole day at once, which is the least work that a worker can have. All
figures include Redis's CPU. `python -m benchmarks.archive PEOPLE DAYS` measures one size.
"""

import sys
from collections import Counter
from functools import lru_cache

from msgspec.structs import replace

from benchmarks.direct import Direct, direct
from benchmarks.rows import Row
from benchmarks.workload import DAY, participant_day

SIZES = ((1000, 14), (100, 140))
PATTERNS, PEOPLE_AT_ONCE, HOURLY_SHARE = 10, 100, 20


@lru_cache(2 * PATTERNS)
def uploads(pattern: int, day: int, count: int) -> list[list]:
    """A day's events, in so many uploads."""
    parts: list[list] = [[] for _ in range(count)]
    for event in participant_day(f"pattern{pattern}", day):
        for number, part in enumerate(parts):
            if samples := [s for s in event.samples if s.time % DAY * count // DAY == number]:
                part.append(replace(event, samples=samples))
    return parts


def send_day(study: Direct, people: range, day: int, count: int) -> float:
    seconds = 0.0
    for first in range(0, len(people), PEOPLE_AT_ONCE):
        for upload in range(count):
            events = [
                replace(event, participant=f"p{number}")
                for number in people[first : first + PEOPLE_AT_ONCE]
                for event in uploads(number % PATTERNS, day, count)[upload]
            ]
            seconds += study.cpu_seconds(study.apply, study.batches(events, day))
    return seconds


def rows(people: int, days: int) -> list[Row]:
    # Batches of a few people would flatter the archive, since they cost a worker more for each.
    hourly = max(people // HOURLY_SHARE, min(people // 2, 25))
    ms, sizes = Counter(), Counter()
    with direct() as study:
        for day in range(days):
            ms["hourly"] += 1000 * send_day(study, range(hourly), day, 24) / hourly / days
            others = range(hourly, people)
            ms["daily"] += 1000 * send_day(study, others, day, 1) / len(others) / days
            ms["pass"] += 1000 * study.cpu_seconds(study.archive, day + 1) / people / days
        # One more pass writes the last days.
        ms["pass"] += 1000 * study.cpu_seconds(study.archive, days + 14) / people / days
        for path in study.store.archive.folder.rglob("*.*"):
            sizes[path.suffix] += path.stat().st_size / people / days / 1000
    size = f"{people:,} people and {days} days"
    details = {"kilobytes": dict(sizes), "milliseconds": dict(ms)}
    shares = {name: [100 * ms["pass"] / ms[name]] for name in ("hourly", "daily")}
    return [
        Row(f"The archive per participant-day, {size}", "kB", [sizes.total()], 30, None, False),
        Row("Its CPU beside a worker's on hourly uploads", "%", shares["hourly"], 20, None, False),
        Row("The same on whole days", "%", shares["daily"], None, 20, False, details),
    ]


def measure(repeats: int = 1) -> list[Row]:
    """Each is one run of thousands of participant-days."""
    return [row for size in SIZES for row in rows(*size)]


if __name__ == "__main__":
    for row in rows(*map(int, sys.argv[1:])):
        print(f"{row.work}: {row.value:.1f} {row.unit}", row.details or "")
