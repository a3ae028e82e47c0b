"""The simulated input of one seed, in stages.

Forwarded and direct records race at their home partition, and topics race with each other. So a
person's records of one topic take one route throughout a stage, and whatever would give another
result in another order has a stage of its own. A stage is applied whole before the next is sent.
"""

import json
from datetime import date
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from lowtide.client import (
    Call,
    CallSample,
    DailyFeatures,
    Enrolment,
    Label,
    Post,
    PostDeleted,
    Screen,
    ScreenSample,
    Steps,
    StepsSample,
    Timezone,
)
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.inputs import TakeBack, Withdrawal, moment
from tests.samples import (
    ALL_SENSORS,
    DAY,
    HOUR,
    LOW_POST,
    MINUTE,
    PLAIN_POST,
    at,
    numbered,
    random_events,
    scrambled,
)

PARTITIONS, MORE_PARTITIONS = 2, 3
AS_OF = "2026-03-29"
STUDY = f"feature_delay_s = 0.5\n[topics]\npartitions = {PARTITIONS}\n"
ZONES = ("America/New_York", "Asia/Kolkata", "Europe/Oslo", "Pacific/Auckland")
CORRECTIONS = 30
NARROWED = "q0"
"""The job raises a behaviour alert on them, and their enrolment then narrows and widens."""
REFUSED_POST = "undated"

_MARCH = at("2026-03-01T00:00") - DAY  # Add a date's number of days.
PASS_TIME = _MARCH + 30 * DAY
"""The clock of every daily pass. By then the first two stages are due to be purged."""
PASS_STAGES = ("archive", "eviction", "purge")
"""Each ends with a pass, and the last purges at once."""
_STATEMENT = "I am going to kill myself tonight."


class Input(NamedTuple):
    topic: str
    partition: int
    key: bytes
    value: bytes
    timestamp: int


class _People(NamedTuple):
    traveller: str
    corrected: str
    leaver: str
    enrolled: str
    slowed: str
    answerer: str
    writers: list[str]
    cohort: dict[str, bool]


def draw(seed):
    """Return each stage's records, with the stages and the records in the order of sending."""
    rng = Random(f"input {seed}")
    people = _people(rng)
    later = PASS_TIME
    stages = {
        "first": (_first_days, _MARCH + 12 * DAY),
        "changes": (_changes, _MARCH + 12 * DAY + HOUR),
        "archive": (_nothing, later),
        "late": (_after_a_silence, later),
        "eviction": (_during_a_pass, later),
        "rebuild": (_nothing, later),
        "job": (_nothing, later),
        "purge": (_nothing, later),
        "backup": (_during_the_backup, later + HOUR),
        "restore": (_after_the_backup, later + 2 * HOUR),
        "widening": (_widening, later + 3 * HOUR),
        "repartition": (_before_the_move, later + 4 * HOUR),
    }
    return {
        name: _routed(rng, _interleaved(rng, streams(rng, people)), people, name, timestamp)
        for name, (streams, timestamp) in stages.items()
    }


def partitions_in(stage):
    """Return the partition count of the input topics. The other topics keep theirs."""
    return MORE_PARTITIONS if stage == "repartition" else PARTITIONS


def withdrawals(records):
    """Return those who withdraw in these records."""
    return {r.key.decode() for r in records if r.value == encode(Withdrawal(r.key.decode()))}


def _people(rng):
    names = [f"p{number}" for number in rng.sample(range(1000), 14)]
    labelled = [*names[5:11], *(f"q{number}" for number in range(10))]  # Enough to beat chance.
    cohort = {name: number % 2 == 0 for number, name in enumerate(labelled)}
    return _People(*names[:3], *names[11:], writers=names[2:5], cohort=cohort)


def _nothing(rng, people):
    return []


def _missed_call(person, day):
    return Call(person, [CallSample(_MARCH + day * DAY + 12 * HOUR, "missed", 0)])


def _first_days(rng, people):
    sensed = [people.traveller, people.leaver, people.enrolled]
    samples = random_events(rng.random(), sensed, ALL_SENSORS, count=rng.randint(12, 24))
    return [
        scrambled(samples, rng.random(), most=12),
        [
            Screen(
                people.traveller,
                [ScreenSample(_MARCH + d * DAY + 9 * HOUR, "on") for d in (8, 9, 11)],
            )
        ],
        [_missed_call(people.traveller, day) for day in (8, 11)],
        [Label(people.leaver, "depression", _MARCH + 11 * DAY, instrument="PHQ-9", score=27)],
        *_corrections(rng, people.corrected, day=8),
        *(_posts(rng, writer, day=2, low=rng.randint(9, 14)) for writer in people.writers[:2]),
        _posts(rng, people.writers[2], day=2, low=rng.randint(1, 4)),
        _statements(people.traveller, day=11),
        _statements(people.enrolled, day=7),
        _bad_messages(rng, people.traveller, day=9),
        [_questionnaire(people.answerer, day=11, item_9=1)],
        [_refused_statement(people.slowed)] * 2,
        [DailyFeatures(p, date(2026, 3, 9), {"hrv": 40, f"x{n}": n}) for n, p in enumerate(sensed)],
        [
            replace(each, sender="device:wrong")
            for each in (
                _missed_call(people.answerer, 8),
                _missed_call(people.answerer, 9),
                Timezone(people.answerer, 0, "UTC"),
            )
        ],
        *(_anxiety(each, {10: 12, 3: 4, 11: 17}) for each in (people.leaver, people.answerer)),
    ]


def _changes(rng, people):
    """One change to each history that has yet to alert, or the batching would decide its alert."""
    since = _MARCH + 7 * DAY + rng.randrange(48) * HOUR
    late = _MARCH + 2 * DAY + 30 * MINUTE
    return [
        [Timezone(people.traveller, since, rng.choice(ZONES))] * 2,
        [  # They overlap each other, and the second overlaps the report above.
            Timezone(people.traveller, since - 2 * DAY, "Etc/GMT-9", since - HOUR),
            Timezone(people.traveller, since - DAY, "Etc/GMT+3", since + DAY),
        ],
        [Withdrawal(people.leaver)],
        [_missed_call(people.answerer, 8)],  # The day then has two senders.
        [DailyFeatures(people.traveller, date(2026, 3, 9), {"hrv": 41, "x0": None})],
        _anxiety(people.answerer, {11: 13}),  # It undoes the second worsening.
        [_questionnaire(people.answerer, day=11, item_9=answer) for answer in (0, 2)],
        [Enrolment(people.enrolled, 1, date(2026, 3, 8), sources=["phone", "steps", "posts"])],
        [PostDeleted(people.traveller, "urgent 11-1")],
        [
            Post(people.writers[1], "2-0", _MARCH + 2 * DAY, f"{LOW_POST} Edited.", revised_at=1),
            PostDeleted(people.writers[1], "2-1"),
            PostDeleted(people.writers[1], "20-0"),  # It comes in the next stage.
        ],
        *([Post(writer, "late", late, LOW_POST)] for writer in people.writers[1:]),
    ]


def _after_a_silence(rng, people):
    def screen(person, days):
        times = [_MARCH + day * DAY + rng.randrange(9 * 60, 10 * 60) * MINUTE for day in days]
        return Screen(person, [ScreenSample(time, rng.choice(["on", "off"])) for time in times])

    def steps(person, days, period=1):
        counts = {day: rng.randrange(1000, 1500) + 2000 * (day % period) for day in days}
        return Steps(
            person, [StepsSample(_MARCH + d * DAY + 9 * HOUR, n) for d, n in counts.items()]
        )

    events = [screen(people.traveller, [day]) for day in rng.choices(range(20, 29), k=20)]
    events += [screen(people.traveller, [8]), screen(people.traveller, [9, 28])]  # Evicted days.
    events += [_missed_call(people.traveller, 8)]
    events += [steps(people.traveller, [8, 27]), screen(people.leaver, [28])]
    events += [Label(people.leaver, "depression", 1, False), screen(people.enrolled, [5, 28])]
    for person, is_low in people.cohort.items():
        events += [Label(person, "depression", 0, is_low)]
        events += [steps(person, range(day, day + 5), 3 + is_low) for day in (15, 20, 25)]
    # Four weeks of walking, and then nine days of a third as much, make a change alert.
    walked = [
        StepsSample(_MARCH + d * DAY + 9 * HOUR, 9000 if d < 21 else 3000) for d in range(-7, 30)
    ]
    events += [Steps(people.slowed, walked)]
    rng.shuffle(events)
    return [
        events,
        *_corrections(rng, people.corrected, day=27),
        *(_posts(rng, writer, day=20, low=rng.randint(3, 9)) for writer in people.writers[::2]),
        _posts(rng, people.writers[1], day=20, low=9),  # Enough to bring a dismissed alert back.
        _statements(people.traveller, day=28),
        _bad_messages(rng, people.traveller, day=27),
    ]


def _during_a_pass(rng, people):
    """Samples for the very days that the pass is evicting, and changes to archived posts."""
    samples = random_events(rng.random(), [people.traveller], ALL_SENSORS, count=4)
    return [
        scrambled(samples, rng.random(), most=2),
        [Post(people.traveller, f"plain {n}", _MARCH + n * DAY, PLAIN_POST) for n in range(6)],
        [PostDeleted(people.enrolled, "never sent"), PostDeleted(people.traveller, "plain 2")],
        [TakeBack(people.answerer, 1, [], date(2026, 3, 7), date(2026, 3, 8), ["call"])],
    ]


def _during_the_backup(rng, people):
    """A restore may apply these twice. That would renumber Fitbit messages, so none is here."""
    minutes = rng.choices(range(9 * 60, 10 * 60), k=20)
    samples = [ScreenSample(_MARCH + 29 * DAY + minute * MINUTE, "on") for minute in minutes]
    return [
        [Enrolment(NARROWED, 1, date(2026, 3, 22))],
        [Screen(rng.choice([people.traveller, people.enrolled]), [each]) for each in samples],
        *(_posts(rng, writer, day=28, low=1) for writer in people.writers[1:]),
        _statements(people.enrolled, day=29),
        [_missed_call(people.enrolled, 4)],  # It is refused until their enrolment widens.
        [bad for bad in _bad_messages(rng, people.traveller, day=29) if type(bad) is not Steps],
    ]


def _after_the_backup(rng, people):
    return [
        *_corrections(rng, people.corrected, day=29, times=5),
        [_questionnaire(people.answerer, day=29, item_9=answer) for answer in (1, 3)],
        [Withdrawal(rng.choice([each for each in people.cohort if each != NARROWED]))],
    ]


def _widening(rng, people):
    """They bring back what the first enrolments hid, and from Kafka what they refused."""
    return [[Enrolment(person, 2, date(2026, 3, 1)) for person in (people.enrolled, NARROWED)]]


def _before_the_move(rng, people):
    """Each partition gets samples before anyone has moved to it."""
    time = _MARCH + 29 * DAY + 15 * HOUR
    homes = {topics.partition_of(person, MORE_PARTITIONS): person for person in people.cohort}
    return [
        [Screen(person, [ScreenSample(time, "on")]) for person in homes.values()],
        [Steps(person, [StepsSample(time, rng.randrange(200))]) for person in homes.values()],
    ]


def _corrections(rng, person, day, times=CORRECTIONS):
    """A label and a step count, each sent again and again with a value that it never had."""
    time = _MARCH + day * DAY + 12 * HOUR
    scores, counts = rng.sample(range(64), times), rng.sample(range(200), times)
    return [
        [Label(person, "depression", time, instrument="BDI-II", score=n) for n in scores],
        [Steps(person, [StepsSample(time, count)]) for count in counts],
    ]


def _posts(rng, person, day, low):
    """Posts in order, of which some are sent twice."""
    texts = [
        numbered(f"{LOW_POST} {rng.choice(PLAIN_POST.split())}", 16 * day + n) for n in range(low)
    ]
    texts += [PLAIN_POST] * rng.randrange(3)
    start = _MARCH + day * DAY
    posts = [Post(person, f"{day}-{n}", start + n * HOUR, text) for n, text in enumerate(texts)]
    return [post for post in posts for _ in range(rng.choice([1, 1, 1, 2]))]


def _statements(person, day):
    """Two posts that make one urgent alert, and a repeat."""
    start = _MARCH + day * DAY
    texts = _STATEMENT, "Quiero suicidarme esta noche."  # The second needs the encoder.
    return [Post(person, f"urgent {day}-{n}", start + n * HOUR, texts[n]) for n in (0, 1, 0)]


def _refused_statement(person):
    """A post whose time cannot be read, which must raise an urgent alert all the same."""
    post = {"participant": person, "id": REFUSED_POST, "time": "tonight", "text": _STATEMENT}
    return topics.POSTS, person, json.dumps({"type": "post", **post}).encode()


def _questionnaire(person, day, item_9):
    """A PHQ-9 that only item 9 can make urgent. Another for the same day corrects it."""
    items = [1] * 8 + [item_9]
    time = _MARCH + day * DAY
    dated = {"date": moment(time).date()} if day % 2 else {"utc_offset_s": -8 * 3600}
    return Label(person, "depression", time, instrument="PHQ-9", items=items, **dated)


def _anxiety(person, totals):
    """GAD-7 totals by day, in the order given."""
    return [
        Label(person, "anxiety", _MARCH + day * DAY, instrument="GAD-7", score=score)
        for day, score in totals.items()
    ]


def _bad_messages(rng, person, day):
    time = _MARCH + day * DAY + 9 * HOUR
    half_good = Steps(person, [StepsSample(time + MINUTE, 7), StepsSample(time + 2 * MINUTE, -1)])
    bad = [
        *((topic, person, b'{"cut off": %d' % rng.randrange(1000)) for topic in topics.INPUTS),
        (topics.PHONE, person, b"\xff" + rng.randbytes(8)),
        (topics.PHONE, person, encode(Label(person, "depression", time, True))),
        Label(person, "depression", time, instrument="PHQ-9", score=99),
        Timezone(person, time, "Nowhere/Land"),
        half_good,
    ]
    return rng.sample(bad, len(bad))


def _interleaved(rng, streams):
    """Spread every stream evenly over the stage, in its own order."""
    spread = [
        ((number + rng.random()) / len(stream), item)
        for stream in streams
        for number, item in enumerate(stream)
    ]
    return [item for _, item in sorted(spread, key=lambda pair: pair[0])]


def _routed(rng, items, people, stage, timestamp):
    records, is_astray, partitions = [], {}, partitions_in(stage)
    for item in items:
        if not isinstance(item, tuple):
            item = topics.TOPIC_OF[type(item)], item.participant, encode(item)
        topic, person, value = item
        is_always = person == people.corrected or (stage, topic) == ("repartition", topics.FITBIT)
        astray = is_astray.setdefault((person, topic), is_always or rng.random() < 0.75)
        partition = (topics.partition_of(person, partitions) + astray) % partitions
        records.append(Input(topic, partition, person.encode(), value, timestamp))
    return records
