"""Streams events to Kafka with a progress bar, and says what was accepted and refused."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.inputs import Event, SensorEvent, type_of
from lowtide.events.outputs import Origin
from lowtide.importers import RefusedRow, Source
from lowtide.importers.study.roster import KIND as ROSTER
from lowtide.kafka.admin import Cluster
from lowtide.kafka.writer import RecordWriter, refusal_records
from lowtide.local.quirks import PacedWriter, is_local
from lowtide.status.progress import ProgressTracker
from lowtide.wording import counted, printable

from .running_study import Offsets, RunningStudy

_EXAMPLES_SHOWN = 5
_FILES_LISTED = 12
_NOT_CHECKED = (
    "The agents have not checked this yet, or their refusals cannot be read from here. "
    "Once a worker has applied it, `lowtide dead-letters list` shows what they refused."
)


class Writer(Protocol):
    def write(self, topic: str, key: str | None, value: bytes) -> None: ...
    def flush(self) -> None: ...
    def wait_for_enrolments(self) -> None: ...


@dataclass(frozen=True)
class _StudyWriter:
    records: RecordWriter | PacedWriter
    tracker: ProgressTracker
    study: RunningStudy | None
    """The study that is sent to, unless the caller has started it and reads its output."""

    def write(self, topic: str, key: str | None, value: bytes) -> None:
        self.records.write(topic, key, value)

    def flush(self) -> None:
        self.records.flush()

    def wait_for_enrolments(self) -> None:
        """Let a worker apply what was flushed, since it reads the topics in no set order."""
        ends = {at: end for at, end in self.tracker.ends().items() if at[0] == topics.PARTICIPANTS}
        if self.study is None:
            self.tracker.wait_for(ends)
        elif not self.study.has_applied(ends):
            print("No worker has applied the roster yet. Data outside it is erased when one does.")


@dataclass
class Tally:
    accepted: Counter[str] = field(default_factory=Counter)
    refused: int = 0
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
        self.by_agents.update(other.by_agents)
        self.agents_reasons = other.agents_reasons | self.agents_reasons
        for reason, place in other.examples.items():
            if len(self.examples) < _EXAMPLES_SHOWN:
                self.examples.setdefault(reason, f"{name}, {place}")

    def describe(self, name: str) -> str:
        parts = [counted(count, noun) for noun, count in self.accepted.items()] or ["nothing"]
        verb = "sent" if self.by_agents else "accepted"
        lines = [f"{name}: {verb} {', '.join(parts)}; refused {self.refused:,}."]
        lines += [f"  {place}: {reason}" for reason, place in self.examples.items()]
        lines += [
            f"  The agents refused {count:,} as {code}: {self.agents_reasons[code]}"
            for code, count in self.by_agents.items()
        ]
        return "\n".join(map(printable, lines))


@contextmanager
def open_writer(
    connections: Connections,
    cluster: Cluster,
    tracker: ProgressTracker,
    catch_up: Callable[[], None] = lambda: None,
    *,
    has_own_worker: bool = False,
) -> Iterator[Writer]:
    """With `has_own_worker`, the caller has started a worker, which may have no heartbeat yet."""
    partitions = cluster.input_partitions()
    writer = RecordWriter(connections)
    try:
        paced = PacedWriter(writer, tracker, partitions, catch_up) if is_local(cluster) else writer
        study = None if has_own_worker else RunningStudy(connections, cluster)
        yield _StudyWriter(paced, tracker, study)
    finally:
        writer.close()


def send_items(writer: Writer, name: str, items: Iterable[Event | RefusedRow]) -> Tally:
    """Send events to their topics and refused rows to the dead letters, and wait for Kafka."""
    tally = Tally()
    for item in items:
        if isinstance(item, RefusedRow):
            for record in refusal_records(item.refusal, Origin(file=name, line=item.line)):
                writer.write(*record)
            tally.refused += 1
            if len(tally.examples) < _EXAMPLES_SHOWN:
                tally.examples.setdefault(item.refusal.reason, f"line {item.line:,}")
            continue
        writer.write(topics.TOPIC_OF[type(item)], item.participant, encode(item))
        tally.recipients.add((topics.TOPIC_OF[type(item)], item.participant))
        if isinstance(item, SensorEvent):
            tally.accepted[f"{type_of(item)} sample"] += len(item.samples)
        else:
            tally.accepted[type_of(item)] += 1
    writer.flush()
    return tally


class _Sent(NamedTuple):
    """A file, and the offsets between which its messages lie."""

    source: Source
    tally: Tally
    starts: Offsets
    ends: Offsets


def send_sources(writer: Writer, sources: Sequence[Source]) -> None:
    """Send each source and print a summary: by file if they are few, and else by kind.

    Rosters go first and are waited for, so that data outside them is never stored. A running
    study's zones place local times, and the summary has what its agents refused.
    """
    study = writer.study if isinstance(writer, _StudyWriter) else None
    if study:
        for zones in {source.zones for source in sources}:
            zones.consult(study.zones)
    rosters = [source for source in sources if source.kind == ROSTER]
    others = [source for source in sources if source.kind != ROSTER]
    sent: list[_Sent] = []
    try:
        _send_each(writer, study, rosters, sent)
        if rosters and others:
            writer.wait_for_enrolments()
        _send_each(writer, study, others, sent)
        is_checked = study is None or _add_agents_refusals(study, sent)
    finally:  # Whatever stops the command, say what has gone.
        _describe(sent)
    if refused := sum(each.tally.refused for each in sent):
        noun = "refusal" if any(each.tally.by_agents for each in sent) else "refused row"
        print(f"{counted(refused, noun)} went to the dead letters.")
    if study and (mended := study.resolve_mended(sources)):
        print(f"Resolved {counted(mended, 'earlier refusal')}, which this input has mended.")
    if not is_checked:
        print(_NOT_CHECKED)


def _send_each(
    writer: Writer, study: RunningStudy | None, sources: Sequence[Source], sent: list[_Sent]
) -> None:
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=sum(source.size for source in sources))
        ends = study.ends() if study and sources else {}
        for source in sources:
            tally = send_items(writer, source.name, _showing_progress(source, bar, task))
            starts, ends = ends, study.ends() if study else {}
            sent.append(_Sent(source, tally, starts, ends))


def _add_agents_refusals(study: RunningStudy, sent: Sequence[_Sent]) -> bool:
    """Count each against its file. Return whether the agents have seen everything."""
    files_of: defaultdict[tuple[str | None, str | None], list[_Sent]] = defaultdict(list)
    for each in sent:
        for recipient in each.tally.recipients:
            files_of[recipient].append(each)
    if not files_of:
        return True
    used = {topic for topic, _ in files_of}
    starts, ends = sent[0].starts, sent[-1].ends
    moved = {at: end for at, end in ends.items() if at[0] in used and end > starts[at]}
    if not study.has_applied(moved) or (letters := study.refusals()) is None:
        return False
    for letter in letters:
        origin = letter.origin
        at, offset = (origin.topic or "", origin.partition or 0), origin.offset or 0
        for each in files_of.get((origin.topic, letter.participant), ()):
            if each.starts[at] <= offset < each.ends[at]:
                each.tally.refused += 1
                each.tally.by_agents[letter.code] += 1
                each.tally.agents_reasons.setdefault(letter.code, letter.reason)
    return True


def _describe(sent: Sequence[_Sent]) -> None:
    if len(sent) <= _FILES_LISTED:
        for source, tally, *_ in sent:
            print(tally.describe(f"{source.name} ({source.kind})"))
        return
    totals: defaultdict[str, Tally] = defaultdict(Tally)
    for source, tally, *_ in sent:
        totals[source.kind].add(tally, source.name)
    for kind, files in Counter(each.source.kind for each in sent).items():
        print(totals[kind].describe(f"{counted(files, 'file')} ({kind})"))


def _showing_progress(source: Source, bar: Progress, task: TaskID) -> Iterator[Event | RefusedRow]:
    bar.update(task, description=printable(source.name))
    shown = 0
    for item in source.read():
        yield item
        if source.position != shown:
            bar.advance(task, source.position - shown)
            shown = source.position
