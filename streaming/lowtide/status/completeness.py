"""Who is in the study, on which days each of their sources gave data, and who has gone quiet."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cache, cached_property, partial
from itertools import groupby
from statistics import median_high
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct

from lowtide.config import Study
from lowtide.events.consent import DAILY_FEATURES, POSTS, SOURCES, consented
from lowtide.events.inputs import milliseconds, moment
from lowtide.events.label_dates import DateOf, label_date
from lowtide.features.catalog import SENSORS, Catalog, Table
from lowtide.features.participants import Report, SensorState, Stay, zone_at, zone_history
from lowtide.features.timeline import DAY, WHOLE_DAY, Floats, date_of, day_of
from lowtide.store import Partition, Store
from lowtide.store import posts as stored_posts
from lowtide.store.features import FeatureStore
from lowtide.store.imported import IMPORTED
from lowtide.store.participants import ENROLMENT, LABELS, Status, StoredEnrolment
from lowtide.store.posts import TEXT_STATE
from lowtide.store.sensors import SENSOR_STATE

from .overdue import find_overdue
from .study_days import LOGS, last_busy_day, without_strays

SPARSE_SOURCES, SPARSE_DAYS = ("call", "message", POSTS, DAILY_FEATURES), 14
"""A week without a call, text or post is normal, and so is one between two imports of daily
features, so these take longer to count as silent."""
FINISHED_AFTER_DAYS = 14
"""No weekend or short outage is as long."""
_ANDROID_ONLY = frozenset({"message", "app"})
_OPTIONAL = _ANDROID_ONLY | {"battery", "activity", "heart_rate", DAILY_FEATURES}
"""Consent to a device covers these, but many studies do not collect them."""
_PEOPLE_AT_ONCE = 200
_QUARTER_HOUR = 900_000
"""Every zone's days begin on one."""

State = Literal["silent", "never", "reporting", "finished", "not started", "no consent"]


class _Latest(Struct):
    """The few fields of `SensorState` and `TextState` that a census needs. The rest are long."""

    zones: list[Report] = []
    stays: list[Stay] = []
    latest: dict[str, int] = {}
    last_post: tuple[int, str] | None = None


@dataclass
class Participant:
    """One person's enrolment, and when each of their sources last gave data."""

    id: str
    partition: Partition
    enrolment: StoredEnrolment
    zone: ZoneInfo
    today: date
    sources: set[str]
    """Those to which they have consented."""
    latest: dict[str, int]
    """Each source's newest sample, which may hold no data: a Fitbit in a drawer sends zeros."""
    label_date: DateOf
    newest: dict[str, int] = field(default_factory=dict)
    """Each source's newest data on an enrolled day."""
    states: dict[str, State] = field(default_factory=dict)
    """Of each source that the study uses."""
    study_has_finished: bool = False

    @property
    def is_enrolled(self) -> bool:
        return self.enrolment.start is not None

    @cached_property
    def status(self) -> Status:
        return self.enrolment.status(self.today, study_has_finished=self.study_has_finished)

    def date_at(self, unix_ms: int) -> date:
        return datetime.fromtimestamp(unix_ms // 1000, self.zone).date()

    def end_of(self, day: date) -> int:
        """Return the last millisecond of one of their days."""
        return int(datetime.combine(day + timedelta(1), time(), self.zone).timestamp()) * 1000 - 1

    def counts(self, day: date) -> bool:
        """Tell whether a day is an enrolled one, up to today."""
        return day <= self.today and self.enrolment.covers(day)

    def newest_of_device(self, device: str) -> int | None:
        times = (t for s, t in self.newest.items() if s in SENSORS and SENSORS[s].device == device)
        return max(times, default=None)


class History(NamedTuple):
    """A participant's enrolled days, from `first` to `last`, and those that have data."""

    first: date | None
    """None for someone with no enrolment and no data."""
    last: date
    shares: Mapping[str, Mapping[date, float]]
    """By consented source and day: the share of the day's hours with data. It is 0 for a day
    whose data has no hours: a daily total of steps, or no calls on a phone that was reporting."""

    @property
    def days(self) -> int:
        return max(0, (self.last - self.first).days + 1) if self.first else 0


class Census:
    """Everyone in a study at one moment, and whether each of their sources is giving data.

    Taking one reads every participant's state, and a day or two of most people's features.
    """

    def __init__(
        self,
        store: Store,
        study: Study,
        silent_after: timedelta,
        people: list[Participant] | None = None,
    ) -> None:
        """With `people`, it reads only those, and knows nothing of what the others send."""
        self._store, self._catalog = store, Catalog(study.features)
        self.now = store.now_ms()
        self.silent_before = self.now - silent_after // timedelta(milliseconds=1)
        self.people = participants(store, study) if people is None else people
        for partition, some in groupby(self.people, lambda person: person.partition):
            people = list(some)
            for first in range(0, len(people), _PEOPLE_AT_ONCE):
                self._find_newest(partition, people[first : first + _PEOPLE_AT_ONCE])
        self.people.sort(key=lambda person: person.id)
        self.is_finished = any(person.study_has_finished for person in self.people)
        self._find_sources()
        for person in self.people:
            person.states = {source: self._state(person, source) for source in self.sources}
        self.overdue = find_overdue(self.people, study.labels, self.now)

    def _find_sources(self) -> None:
        self.senders = Counter(source for person in self.people for source in person.latest)
        self.sources = [source for source in SOURCES if self.senders[source]]
        """Those that the study uses. Consent to a source is no sign that it does."""
        begun = (person for person in self.people if person.status != "not started")
        consenting = Counter(source for person in begun for source in person.sources)
        self._common = {s for s in self.sources if 2 * self.senders[s] > consenting[s]}

    def of_those_in(self, store: Store) -> Census:
        """Return a copy without those who have withdrawn since, or whom `store` does not show."""
        here = {person for partition in store for person in partition.roster()}
        census = copy(self)
        census._store = store
        census.people = [person for person in self.people if person.id in here]
        census.overdue = [each for each in self.overdue if each.participant in here]
        census._find_sources()
        return census

    def withdrawn(self) -> int:
        # A repartition copies every marker to every partition.
        return len({marker for partition in self._store for marker in partition.markers()})

    def state(self, person: Participant, source: str) -> State:
        return person.states.get(source) or self._state(person, source)

    def _state(self, person: Participant, source: str) -> State:
        if source not in person.sources:
            return "no consent"
        if (status := person.status) != "active":
            return status
        if (newest := person.newest.get(source)) is None:
            return "never"
        if source in SPARSE_SOURCES and newest >= self.now - SPARSE_DAYS * DAY:
            if source not in SENSORS:
                return "reporting"
            if newest < self.silent_before:
                newest = person.newest_of_device(SENSORS[source].device) or newest
        return "silent" if newest < self.silent_before else "reporting"

    def silent(self, person: Participant) -> list[str]:
        """Return the sources that have given data, but none lately."""
        return [source for source, state in person.states.items() if state == "silent"]

    def missing(self, person: Participant) -> list[str]:
        """Return the sources that should have given data by now, and never have.

        A source is expected of someone whose device has sent samples of it. With an enrolment,
        so is one that most of those who consent to it send, unless an iPhone cannot give it. Of
        someone who has given no data at all, each source that the study uses is expected.
        """
        expected = set(person.latest)
        if person.is_enrolled and person.newest:
            expected |= self._common - _ANDROID_ONLY
        elif person.is_enrolled and not expected:
            usual = person.sources - _OPTIONAL
            in_use = person.sources.intersection(self.sources) or usual or person.sources
            expected = (in_use - _ANDROID_ONLY) or in_use
        expected.difference_update(person.newest)
        return [s for s in SOURCES if s in expected and self.state(person, s) == "never"]

    def is_quiet(self, person: Participant) -> bool:
        """Tell whether an active person has a silent source, or has given no data at all."""
        return bool(self.silent(person) if person.newest else self.missing(person))

    def history(self, person: Participant) -> History:
        """Read all of a person's days.

        With no enrolment, they count from their first data, and with no end date in a finished
        study, to its last busy day or their later data. Stray days date nobody, and nor do calls
        and messages if the study has another sensor.
        """
        found, enrolment = self._days_with_data(person), person.enrolment
        ignored = LOGS if self.senders.keys() - LOGS - {POSTS} else ()
        own = without_strays(day for s, days in found.items() if s not in ignored for day in days)
        first, last = enrolment.start or min(own, default=None), enrolment.end or person.today
        if self.is_finished and not enrolment.end:
            # Ending at their own last data would hide those who dropped out.
            last = max(filter(None, (self.last_busy_day, first, *own[-1:])), default=last)
        counted = {
            source: {day: share for day, share in days.items() if first and first <= day <= last}
            for source, days in found.items()
        }
        return History(first, min(last, person.today), counted)

    @cached_property
    def last_busy_day(self) -> date | None:
        """A finished study's: the job's, or with only posts, the day by which half had stopped."""
        if not self.is_finished:
            return None
        stops = [p.date_at(max(p.newest.values())) for p in self.people if p.newest]
        return last_busy_day(self._store.whole) or (median_high(stops) if stops else None)

    def _days_with_data(self, person: Participant) -> dict[str, dict[date, float]]:
        days, table = FeatureStore(person.partition, self._catalog.names).read_person(person.id)
        found: dict[str, dict[date, float]] = {}
        for sensor in person.sources & SENSORS.keys():
            shares = self._shares(table, sensor)
            known = ~np.isnan(shares)
            dates = map(date_of, days[known].tolist())
            found[sensor] = dict(zip(dates, shares[known].tolist(), strict=True))
        if DAILY_FEATURES in person.latest:
            imported = IMPORTED.days(person.partition, person.id).tolist()
            found[DAILY_FEATURES] = dict.fromkeys(map(date_of, imported), 0)
        elif DAILY_FEATURES in person.sources:
            found[DAILY_FEATURES] = {}
        if POSTS in person.sources:
            posts = stored_posts.POSTS.history(person.partition, person.id)
            times = (moment(post.time).astimezone(person.zone) for post in posts)
            hours = Counter(day for day, _ in {(each.date(), each.hour) for each in times})
            found[POSTS] = {day: count / 24 for day, count in hours.items()}
        return {
            source: {day: share for day, share in by_day.items() if person.counts(day)}
            for source, by_day in found.items()
        }

    def _find_newest(self, partition: Partition, people: list[Participant]) -> None:
        """Look on the day of each newest sample, and read further only if that day has no data."""
        rows: dict[tuple[str, date], int] = {}
        wanted = [
            (person, source, last, rows.setdefault((person.id, last), len(rows)))
            for person in people
            for source, latest in person.latest.items()
            for last in [person.date_at(latest)]
        ]
        pairs = [(name, day_of(day)) for name, day in rows]
        table = FeatureStore(partition, self._catalog.names).read_pairs(pairs)
        shares = {sensor: self._shares(table, sensor).tolist() for sensor in SENSORS}
        histories: dict[str, dict[str, dict[date, float]]] = {}
        for person, source, last, row in wanted:
            if person.counts(last) and (source not in SENSORS or shares[source][row] > 0):
                person.newest[source] = person.latest[source]
                continue
            if person.id not in histories:
                histories[person.id] = self._days_with_data(person)
            # A daily total is dated by its day's start, but tells of the whole day.
            if earlier := [each for each in histories[person.id][source] if each <= last]:
                person.newest[source] = min(person.end_of(max(earlier)), self.now)

    def _shares(self, table: Table, sensor: str) -> Floats:
        """Return each day's share as `History.shares` has it, or NaN for a day without data."""
        block = table[:, WHOLE_DAY, self._catalog.blocks[sensor]].astype(np.float64)
        if sensor in SPARSE_SOURCES:
            return np.where(np.isnan(block).all(axis=1), np.nan, np.nan_to_num(block[:, 0]))
        return block[:, 0]


def has_finished(store: Store, study: Study) -> bool:
    """Tell whether a study has finished, and with it everyone who has no end date.

    It has once every end date has passed, and nobody without one has started or sent a sample or
    post for `FINISHED_AFTER_DAYS`, or answered a questionnaire that is due again in that time or
    later. New data or a new enrolment makes it a running study again.
    """
    store, now = store.whole, store.now_ms()  # One site's silence does not end a study.
    return _has_finished(_everyone(store, study, now), study, now)


class Finished:
    """Answers as `has_finished` does, and asks it again only after new input or a new date.

    Threads may share one.
    """

    def __init__(self, store: Store, study: Study) -> None:
        self._store, self._study = store, study
        self._known: tuple[object, bool] = None, False

    def __call__(self) -> bool:
        store, known = self._store, self._known
        inputs = [(partition.progress(), partition.participant_count()) for partition in store]
        basis = inputs, store.now_ms() // _QUARTER_HOUR
        if known[0] != basis:
            known = self._known = basis, has_finished(store, self._study)
        return known[1]


def participants(store: Store, study: Study) -> list[Participant]:
    """Return everyone, partition by partition, without the `newest` and `states` of a census."""
    now = store.now_ms()
    people = list(_everyone(store, study, now))
    if _has_finished(people, study, now):
        for person in people:
            person.study_has_finished = True
    return people


def _has_finished(people: Iterable[Participant], study: Study, now: int) -> bool:
    lately, has_begun = now - FINISHED_AFTER_DAYS * DAY, False
    open_ended: defaultdict[Partition, list[str]] = defaultdict(list)
    for person in people:
        start, end = person.enrolment.start, person.enrolment.end
        if end:
            goes_on = end >= person.today
        else:
            is_new = start is not None and start >= person.date_at(lately)
            goes_on = is_new or max(person.latest.values(), default=0) >= lately
            open_ended[person.partition].append(person.id)
        if goes_on:
            return False
        has_begun |= bool(end or person.latest)
    if not (has_begun and (due_days := study.labels.due_days.values())):
        return has_begun
    labels = (each for part, ids in open_ended.items() for each in LABELS.load(part, ids).values())
    answers = (answer for each in labels for own in each.answers.values() for answer in own)
    return not any(answer.time >= lately - max(due_days) * DAY for answer in answers)


def _everyone(store: Store, study: Study, now: int) -> Iterator[Participant]:
    """Read a few at a time, since one person who goes on shows that the study does."""
    for partition in store:
        roster = partition.roster()
        for first in range(0, len(roster), _PEOPLE_AT_ONCE):
            some = roster[first : first + _PEOPLE_AT_ONCE]
            yield from read_people(partition, some, study.timezone, now)


def read_people(
    partition: Partition, names: Sequence[str], timezone: str, now: int
) -> Iterator[Participant]:
    """Yield these people, without what takes a census or the whole study to know."""
    enrolments = ENROLMENT.load(partition, names)
    last_posts = {
        name: record.last_post for name, record in TEXT_STATE.load_as(partition, names, _Latest)
    }
    imported, sources_of = IMPORTED.last_days(partition, names), cache(consented)
    for name, record in SENSOR_STATE.load_as(partition, names, _Latest):
        enrolment = enrolments[name]
        state = SensorState(record.zones, stays=record.stays)
        zone = ZoneInfo(zone_at(zone_history(timezone, state), now))
        sources, last_post = sources_of(enrolment.sources), last_posts.get(name)
        latest = record.latest | ({POSTS: last_post[0]} if last_post else {})
        if name in imported:
            end = datetime.combine(date_of(imported[name]), time.max, zone)
            latest[DAILY_FEATURES] = min(milliseconds(end), now)
        yield Participant(
            name,
            partition,
            enrolment,
            zone,
            datetime.fromtimestamp(now // 1000, zone).date(),
            sources,
            {source: newest for source, newest in latest.items() if source in sources},
            partial(label_date, timezone, state),
        )
