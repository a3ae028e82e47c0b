"""What a participant-day takes in Redis while it can be revised, and once it is sealed."""

from benchmarks.direct import Direct, direct
from benchmarks.rows import Row
from benchmarks.workload import participant_day
from lowtide.config import Study
from lowtide.features.participants import MOVED_PAST_DAYS
from lowtide.store.features import FEATURES
from lowtide.store.sensors import SENSOR_STATE

PEOPLE, DAYS = 30, 14


def kilobytes_per_day(study: Direct, people: list[str]) -> tuple[float, float]:
    """Open, then sealed. Each person's records and last open days are shared among their days."""
    study.empty()
    # Redis allocates for a command at its first use, and that is no participant's.
    study.send(participant_day("first"), 0)
    before = study.redis_bytes()
    for day in range(DAYS):
        study.send((event for person in people for event in participant_day(person, day)), day)
    while_open = study.redis_bytes() - before

    later = DAYS + Study().revision_days + 2
    study.send(participant_day("first", later), later)
    once_sealed = study.redis_bytes() - before
    partition = study.store.partition(0)
    for person, sensing in SENSOR_STATE.load(partition, people).items():
        assert all(len(days) <= MOVED_PAST_DAYS + 1 for days in sensing.open_days.values())
        assert len(FEATURES.fields(partition, person)) >= DAYS
    return while_open / len(people) / DAYS / 1000, once_sealed / len(people) / DAYS / 1000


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
            ("open", "sealed"), (25, 8), zip(*runs, strict=True), strict=True
        )
    ]
