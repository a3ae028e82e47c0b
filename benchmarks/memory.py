"""What a participant-day takes in Redis while it is recent, and once it is archived."""

from benchmarks.direct import Direct, direct
from benchmarks.rows import Row
from benchmarks.workload import participant_day
from lowtide.store.features import FEATURES

PEOPLE, DAYS = 30, 14


def kilobytes_per_day(study: Direct, people: list[str]) -> tuple[float, float]:
    """Recent, then archived. Each person's records are shared among their days."""
    study.empty()
    # Redis allocates for a command at its first use, and that is no participant's.
    study.send(participant_day("first"), 0)
    before = study.redis_bytes()
    for day in range(DAYS):
        study.send((event for person in people for event in participant_day(person, day)), day)
    while_recent = study.redis_bytes() - before

    study.archive(DAYS + 14)
    once_archived = study.redis_bytes() - before
    assert all(len(FEATURES.fields(study.store.partition(0), each)) >= DAYS for each in people)
    return while_recent / len(people) / DAYS / 1000, once_archived / len(people) / DAYS / 1000


def measure(repeats: int = 3) -> list[Row]:
    with direct() as study:
        runs = [
            kilobytes_per_day(study, [f"p{repeat}-{number}" for number in range(PEOPLE)])
            for repeat in range(repeats)
        ]
    return [
        Row(
            f"Redis memory per participant-day, {state}",
            "kB",
            list(values),
            must=must,
            aim=must / 2,
            higher_is_better=False,
            details={"people": PEOPLE, "days": DAYS},
        )
        for state, must, values in zip(
            ("recent", "archived"), (25, 8), zip(*runs, strict=True), strict=True
        )
    ]
