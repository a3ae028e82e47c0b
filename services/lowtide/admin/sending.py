"""Sends files and dead letters to a study, and counts what was accepted and what was refused."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from operator import itemgetter
from typing import NamedTuple

from kafka.errors import KafkaError
from msgspec.structs import replace
from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.config.wordings import UNKNOWN_ANSWER
from lowtide.events import topics
from lowtide.events.daily_features import fault_in_study
from lowtide.events.decoding import decode
from lowtide.events.inputs import (
    DailyFeatures,
    Enrolment,
    Event,
    Label,
    LabelRemoved,
    SensorEvent,
    Timezone,
    Withdrawal,
    milliseconds,
    moment,
    type_of,
    zone_report,
)
from lowtide.events.outputs import DeadLetter, Origin, decode_dead_letter
from lowtide.features.catalog import Catalog
from lowtide.features.participants import Report, Stay
from lowtide.importers import RefusedRow, Source
from lowtide.importers.study.roster import KIND as ROSTER
from lowtide.kafka.admin import Cluster
from lowtide.kafka.reader import read_from
from lowtide.kafka.withdrawals import Withdrawals
from lowtide.kafka.writer import Writer, event_record, refusal_records
from lowtide.local.quirks import open_writer
from lowtide.results.reader import partition_for
from lowtide.status.problems import HEARTBEAT_LIMIT_S
from lowtide.status.progress import (
    ProgressTracker,
    TopicPartition,
    progress_by_partition,
    wait_until_published,
)
from lowtide.status.refusals import Refusal
from lowtide.store import Store
from lowtide.store.sensors import SENSOR_STATE
from lowtide.wording import counted, printable

from .audit import everyone
from .dead_letters import read_letters
from .similar_ids import lookalikes

Offsets = Mapping[TopicPartition, int]
Reader = Callable[[Source], Iterable[Event | RefusedRow]]
HasWithdrawn = Callable[[str | None], bool]

_EXAMPLES_SHOWN = 5
_STALL_S = 20
_LONGEST_WAIT_S = 300
# ValueError is for a Redis that holds no study yet, and OSError for a denial, a lost broker or a
# wait that was given up.
_OUT_OF_REACH = (RedisError, KafkaError, ValueError, OSError)


@dataclass
class Tally:
    """What became of one file, or of several together."""

    accepted: Counter[str] = field(default_factory=Counter)
    refused: int = 0
    has_unknown_answers: bool = False
    left_out: int = 0
    """Messages and refused rows that were not sent, because their participant has withdrawn."""
    examples: dict[str, str] = field(default_factory=dict)
    """The first few distinct reasons, and a place that gave each."""
    recipients: set[tuple[str, str]] = field(default_factory=set)
    """Each topic and participant that got a message."""
    by_agents: Counter[str] = field(default_factory=Counter)
    """How many of the refusals were the agents', by code."""
    agents_reasons: dict[str, str] = field(default_factory=dict)

    def add(self, other: Tally, name: str) -> None:
        self.accepted.update(other.accepted)
        self.refused += other.refused
        self.left_out += other.left_out
        self.by_agents.update(other.by_agents)
        self.agents_reasons = other.agents_reasons | self.agents_reasons
        for reason, place in other.examples.items():
            if len(self.examples) < _EXAMPLES_SHOWN:
                self.examples.setdefault(reason, f"{name}, {place}")

    def add_agents_refusal(self, code: str, reason: str) -> None:
        self.refused += 1
        self.by_agents[code] += 1
        self.agents_reasons.setdefault(code, reason)

    def describe(self, name: str, is_check: bool = False) -> str:
        parts = [counted(count, noun) for noun, count in self.accepted.items()] or ["nothing"]
        verb = "found" if is_check else "sent" if self.by_agents else "accepted"
        lines = [f"{name}: {verb} {', '.join(parts)}; refused {self.refused:,}."]
        if self.left_out:
            left_out = counted(self.left_out, "message")
            lines.append(f"  Left out {left_out} of participants who have withdrawn.")
        lines += [f"  {place}: {reason}" for reason, place in self.examples.items()]
        lines += [f"  {line}" for line in self.agents_refusals(is_check)]
        return "\n".join(map(printable, lines))

    def agents_refusals(self, is_check: bool = False) -> Iterator[str]:
        """Yield a sentence for each code, with its first reason."""
        verb = "would refuse" if is_check else "refused"
        for code, count in self.by_agents.items():
            yield f"The agents {verb} {count:,} as {code}: {self.agents_reasons[code]}"


def send_items(
    writer: Writer,
    name: str,
    items: Iterable[Event | RefusedRow],
    has_withdrawn: HasWithdrawn = lambda _: False,
) -> Tally:
    """Send events to their topics and refused rows to the dead letters, and wait for Kafka."""
    tally, is_left_out = Tally(), cache(has_withdrawn)
    for item in _oldest_answers_first(items):
        if isinstance(item, RefusedRow):
            records = [*refusal_records(item.refusal, Origin(file=name, line=item.line))]
        else:
            records = [event_record(item)]
        for record in records:
            if not is_left_out(record.key):
                writer.write(*record)
        if is_left_out(records[0].key):
            tally.left_out += 1
        elif isinstance(item, RefusedRow):
            tally.refused += 1
            tally.has_unknown_answers |= item.refusal.code == UNKNOWN_ANSWER
            if len(tally.examples) < _EXAMPLES_SHOWN:
                tally.examples.setdefault(item.refusal.reason, f"line {item.line:,}")
        else:
            tally.recipients.add((records[0].topic, item.participant))
            if isinstance(item, SensorEvent):
                tally.accepted[f"{type_of(item)} sample"] += len(item.samples)
            elif isinstance(item, DailyFeatures):
                tally.accepted["daily feature value"] += len(item.features)
            else:
                tally.accepted[type_of(item)] += 1
    writer.flush()
    return tally


def _oldest_answers_first(items: Iterable[Event | RefusedRow]) -> Iterator[Event | RefusedRow]:
    """Yield each person's questionnaires in order of time, after the other items.

    A worsening is judged as each answer arrives, so the order of rows would otherwise raise alerts
    that a later row undoes. Nothing is moved past a removal, a change of date or a withdrawal.
    """
    held: defaultdict[str, list[tuple[int, Event | RefusedRow]]] = defaultdict(list)

    def release(people: Iterable[str]) -> Iterator[Event | RefusedRow]:
        for person in people:
            yield from (item for _, item in sorted(held.pop(person, ()), key=itemgetter(0)))

    try:
        for item in items:
            # A refused row keeps its place among the versions of its questionnaire.
            event = next(iter(item.refusal.legible), None) if isinstance(item, RefusedRow) else item
            if isinstance(event, Label) and event.corrects is None:
                dated = event.time
                if isinstance(dated, datetime) and not dated.tzinfo:  # Only a refused one lacks it.
                    dated = dated.replace(tzinfo=UTC)
                held[event.participant].append((milliseconds(dated), item))
                continue
            if isinstance(event, Label | LabelRemoved | Withdrawal):
                yield from release([event.participant])
            yield item
    except (OSError, ValueError):  # What came before a file's fault may be urgent.
        yield from release([*held])
        raise
    yield from release([*held])


def send_sources(
    writer: Writer,
    sources: Sequence[Source],
    wait_for_rosters: Callable[[], None],
    read: Reader,
    has_withdrawn: HasWithdrawn = lambda _: False,
) -> Iterator[tuple[Source, Tally]]:
    """Send each source, and yield its tally once Kafka has it.

    Rosters go first and are waited for, so that data outside them is never stored: a worker reads
    the topics in no set order.
    """
    rosters = [source for source in sources if source.kind == ROSTER]
    others = [source for source in sources if source.kind != ROSTER]
    for source in (*rosters, *others):
        if rosters and others and source is others[0]:
            wait_for_rosters()
        yield source, send_items(writer, source.name, read(source), has_withdrawn)


def refuse_lookalikes(connections: Connections, sources: Sequence[Source]) -> None:
    """Raise ValueError if a roster has a new id that looks like another. Redis may be down."""
    rows = (row for source in sources if source.kind == ROSTER for row in source.read())
    if not (listed := {row.participant for row in rows if isinstance(row, Enrolment)}):
        return
    known: set[str] = set()
    with suppress(*_OUT_OF_REACH):
        store = connections.open_store(timeout_s=2)
        store.reread_registration()
        known = {*everyone(store)}
    if alike := sorted(lookalikes(listed - known, known).items()):
        pairs = ", ".join(f"{new!r} and {others[0]!r}" for new, others in alike[:_EXAMPLES_SHOWN])
        raise ValueError(
            f"Nothing was sent. The roster has {counted(len(alike), 'new id')} that only letter "
            f"case, spacing or Unicode form tells from another, such as {pairs}. Correct it, or "
            "give --similar-ids if these are different people."
        )


class _Nowhere:
    """A `Writer` that drops everything."""

    def write(self, topic: str, key: str | None, value: bytes) -> None: ...
    def flush(self) -> None: ...


def check_sources(
    connections: Connections, study: Study, sources: Sequence[Source], read: Reader
) -> Iterator[tuple[Source, Tally]]:
    """Yield the tallies that sending would give, with the events that the agents would refuse.

    Redis is asked for zones, and may be down.
    """
    with suppress(*_OUT_OF_REACH):
        store = connections.open_store(timeout_s=2)
        store.reread_registration()
        for zones in {source.zones for source in sources}:
            zones.add_study(partial(_stored_zones, store))
    faults, now = list[tuple[str, str]](), time.time_ns() // 1_000_000
    epochs = tuple(Catalog(study.features).epochs)

    def judged(source: Source) -> Iterator[Event | RefusedRow]:
        for item in read(source):
            if isinstance(item, Label) and (fault := study.labels.fault(item, now)):
                faults.append(fault)
            elif isinstance(item, DailyFeatures):
                today = moment(now).astimezone(source.zones.zone(item.participant, study.timezone))
                faults.extend(filter(None, [fault_in_study(item, epochs, today.date())]))
            yield item

    for source, tally in send_sources(_Nowhere(), sources, lambda: None, judged):
        while faults:
            tally.add_agents_refusal(*faults.pop(0))
        yield source, tally


def _stored_zones(store: Store, participant: str) -> list[Report | Stay]:
    state = SENSOR_STATE.of(partition_for(store, participant), participant)
    return [*state.zones, *state.stays]


def resend(
    connections: Connections, refusals: Iterable[Refusal], with_wrong_topic: bool
) -> list[str]:
    """Send again each letter whose bytes are a valid event today, and return their ids.

    The sender of a letter on the wrong topic may have had no right to the topic where it belongs,
    so it goes only `with_wrong_topic`. Nothing goes for someone who has withdrawn.
    """
    sent, has_withdrawn = [], cache(Withdrawals(connections, needs_redis=True).includes)
    with Cluster(connections) as cluster:
        tracker = ProgressTracker(cluster, connections.open_store())
        with closing(open_writer(connections, cluster, tracker)) as writer:
            for letter in list(read_letters(connections, refusals)):
                event, invalid = decode(letter.original_bytes, time.time_ns() // 1_000_000)
                is_allowed = with_wrong_topic or letter.code != "wrong_topic"
                is_whole = not invalid and not letter.truncated
                if event and is_allowed and is_whole and not has_withdrawn(event.participant):
                    topic = topics.TOPIC_OF[type(event)]
                    writer.write(topic, event.participant, letter.original_bytes)
                    sent.append(letter.id)
            writer.flush()
    return sent


class _Sent(NamedTuple):
    """A file's tally, and the offsets between which its messages lie."""

    tally: Tally
    starts: Offsets
    ends: Offsets


class FileSender:
    """Sends files to a study that is running elsewhere.

    The study's zones place local times, and what its agents refuse is counted against each file.
    Kafka alone is enough to send, so nothing here fails for want of Redis or a worker: `warn` is
    told instead.
    """

    def __init__(
        self, connections: Connections, cluster: Cluster, warn: Callable[[str], None]
    ) -> None:
        self._connections, self._cluster, self._warn = connections, cluster, warn
        self._store = connections.open_store()
        self._tracker = ProgressTracker(cluster, self._store)
        self._has_redis = True
        self.is_checked = False
        """Whether the tallies of the last `send` include the agents' refusals."""

    def send(self, sources: Sequence[Source], read: Reader) -> Iterator[tuple[Source, Tally]]:
        """Send as `send_sources` does. The agents' refusals join the tallies after the last one."""
        sent: list[_Sent] = []
        letters_from: Offsets = {}
        with closing(open_writer(self._connections, self._cluster, self._tracker)) as writer:
            with suppress(*_OUT_OF_REACH):
                letters_from = self._tracker.ends([topics.DEAD_LETTERS])
            for zones in {source.zones for source in sources}:
                zones.add_study(self._zones)
            ends = self._tracker.ends()
            wait, has_withdrawn = self._wait_for_rosters, Withdrawals(self._connections).includes
            for source, tally in send_sources(writer, sources, wait, read, has_withdrawn):
                starts, ends = ends, self._tracker.ends()
                sent.append(_Sent(tally, starts, ends))
                yield source, tally
        with suppress(*_OUT_OF_REACH):
            self.is_checked = self._add_agents_refusals(sent, letters_from)

    def _wait_for_rosters(self) -> None:
        try:
            self._wait_for(self._tracker.ends([topics.PARTICIPANTS]))
        except _OUT_OF_REACH:
            self._warn(
                "No worker has applied the roster yet. Data outside it is erased when one does."
            )

    def _add_agents_refusals(self, sent: Sequence[_Sent], letters_from: Offsets) -> bool:
        """Count each against its file. Return False if the dead letters may not be read."""
        files_of: defaultdict[tuple[str, str | None], list[_Sent]] = defaultdict(list)
        for each in sent:
            for recipient in each.tally.recipients:
                files_of[recipient].append(each)
        if not files_of or not letters_from:
            return not files_of
        used = {topic for topic, _ in files_of}
        starts, ends = sent[0].starts, sent[-1].ends
        self._wait_for({at: end for at, end in ends.items() if at[0] in used and end > starts[at]})
        wait_until_published(self._store, self._patience(), _STALL_S)
        letters: dict[str, DeadLetter] = {}  # By id, since a worker may publish one twice.
        for record in read_from(
            self._connections, self._cluster, topics.DEAD_LETTERS, letters_from
        ):
            letter = decode_dead_letter(record.value)
            letters[letter.id] = replace(letter, original="")  # The input may be a megabyte.
        for letter in letters.values():
            topic = self._connections.topics.short(letter.origin.topic or "")
            at, offset = (topic, letter.origin.partition or 0), letter.origin.offset or 0
            for each in files_of.get((topic, letter.participant), ()):
                if each.starts[at] <= offset < each.ends[at]:
                    each.tally.add_agents_refusal(letter.code, letter.reason)
        return True

    def _wait_for(self, ends: Offsets) -> None:
        ProgressTracker(self._cluster, self._store, self._patience(), _STALL_S).wait_for(ends)

    def _patience(self) -> Callable[[], None]:
        """Return a check that ends a wait once it has lasted too long, or no worker is running."""
        deadline = time.monotonic() + _LONGEST_WAIT_S

        def check() -> None:
            silent_ms = self._store.now_ms() - max(self._store.heartbeats().values(), default=0)
            if silent_ms >= HEARTBEAT_LIMIT_S * 1000 or time.monotonic() > deadline:
                raise TimeoutError

        return check

    def _zones(self, participant: str) -> list[Report | Stay]:
        """Return the person's reports of their zone, with those still in Kafka last."""
        waiting = self._waiting_zones[participant]  # First, or one applied meanwhile is in neither.
        if self._has_redis:
            try:
                return [*_stored_zones(self._store, participant), *waiting]
            except _OUT_OF_REACH:
                self._do_without_redis()
        return waiting

    @cached_property
    def _waiting_zones(self) -> defaultdict[str, list[Report | Stay]]:
        applied: Offsets = {}
        try:
            applied = {at: each.offset for at, each in progress_by_partition(self._store).items()}
        except _OUT_OF_REACH:
            self._do_without_redis()
        reports: defaultdict[str, list[Report | Stay]] = defaultdict(list)
        try:
            for record in read_from(self._connections, self._cluster, topics.PARTICIPANTS, applied):
                event, _ = decode(record.value, record.timestamp)
                if isinstance(event, Timezone):
                    reports[event.participant].append(zone_report(event))
        except PermissionError:
            self._lack_zones("Kafka's ACLs hide the zones that no worker has applied yet")
        return reports

    def _do_without_redis(self) -> None:
        self._has_redis = False
        self._lack_zones("the zones that the study keeps in Redis cannot be read")

    def _lack_zones(self, cause: str) -> None:
        self._warn(f"Warning: {cause}, so local times follow only the other zones.")
