"""Reads the files of sleep in one command together, so that each sleep is sent once.

One sleep may lie in several files, and in several versions. Logs that overlap would otherwise each
add the moments in which only they show sleep.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, timedelta, tzinfo
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

from lowtide.events.inputs import DAY_MS, Sleep, SleepSample, milliseconds, moment

from ..base import Events, ImportOptions, RefusedRow, Source, validated
from ..batches import Items, Parsed, name_sender
from ..tables import Table, TableFile, TableSource
from ..zones import Night
from .fitbit_json import EXPORTED_SLEEP
from .google_health import POINTS
from .responses import DocumentSource
from .sleep_samples import day_total, no_sleep, span_of
from .tables import FITABASE_STAGES, MINUTE_SLEEP, TAKEOUT_SLEEPS, TAKEOUT_STAGES
from .takeout_times import Starts, sleep_rows
from .wall_clock import date_at, readings

_MINUTE_MS = 60_000
_TAKEOUT_KINDS = TAKEOUT_STAGES.kind, TAKEOUT_SLEEPS.kind


def counted_once(sources: Sequence[Source], options: ImportOptions) -> list[Source]:
    """Return the sources, with those of sleep made to give way to each other.

    The offsets of their nights join `options.zones`, and the first file with any sends those zones.
    Raises `UnreadableFile` if a Takeout's table of sleep is ambiguous.
    """
    tables = [source for source in sources if isinstance(source, TableSource)]
    documents = [source for source in sources if isinstance(source, DocumentSource)]
    fitabase = [each.table_file for each in tables if each.table_file.table is FITABASE_STAGES]
    of_takeout = [source for source in tables if source.kind in _TAKEOUT_KINDS]
    takeout = _TakeoutSleep(sleep_rows(of_takeout, partial(_starts, documents)), options)

    nights: defaultdict[str, list[Night]] = defaultdict(list)
    senders: dict[str, Source] = {}
    for source in sources:
        for participant, night in _nights(source, takeout):
            nights[participant].append(night)
            senders.setdefault(participant, source)
    options.zones.add_nights(lambda participant: nights.get(participant, ()))

    @cache  # Local times must wait until all zones are known.
    def staged() -> _Spans:
        return _Spans(chain(takeout.local_spans(), *map(_fitabase_spans, fitabase)))

    def unless_staged(source: Source) -> Events:
        for item in source.read():
            if isinstance(item, Sleep) and (winners := staged().over(_Span.of(item))):
                yield from (
                    []
                    if item.log_id is None
                    else (
                        name_sender(each, item.sender) for each in _voided(_Span.of(item), winners)
                    )
                )
            else:
                yield item

    def read(source: Source) -> Events:
        for participant in (each for each, sender in senders.items() if sender is source):
            for report in options.zones.inferred(participant, options.timezone):
                report.sender = takeout.sender_at(participant, milliseconds(report.time))
                yield from validated(1, participant, report, options)
        if source.kind in (EXPORTED_SLEEP, MINUTE_SLEEP.kind):
            yield from unless_staged(source)
        elif isinstance(source, TableSource) and source.kind in _TAKEOUT_KINDS:
            yield from takeout.events(source.table_file)
        else:
            yield from source.read()

    kinds = EXPORTED_SLEEP, MINUTE_SLEEP.kind, POINTS, *_TAKEOUT_KINDS
    has_stages = any(each.kind in (TAKEOUT_STAGES.kind, FITABASE_STAGES.kind) for each in tables)

    def joined(source: Source) -> Source:
        # Beside stages, every sleep of a file may rightly give way.
        holds = (lambda: False) if has_stages else source.holds_records
        # The other `minutes_` of `UserSleeps` are only sums of the stages.
        unread = tuple(title for title in source.unread if not title.startswith("minutes_"))
        return replace(source, read=partial(read, source), holds_records=holds, unread=unread)

    return [joined(source) if source.kind in kinds else source for source in sources]


def _starts(documents: Iterable[DocumentSource]) -> Starts:
    exported = (source for source in documents if source.kind == EXPORTED_SLEEP)
    return {
        (source.participant, milliseconds(log.samples[0].time))
        for source in exported
        for log in source.logs(UTC)
    }


def _nights(source: Source, takeout: _TakeoutSleep) -> Iterator[tuple[str, Night]]:
    if isinstance(source, TableSource) and source.kind in _TAKEOUT_KINDS:
        yield from takeout.nights(source.table_file)
    elif isinstance(source, DocumentSource) and source.kind == POINTS:
        for log in source.logs(UTC):
            yield source.participant, night_of(log.samples, log.offset)


def night_of(samples: Iterable[SleepSample], offset: timedelta | None) -> Night:
    """Return the night that lasts from the first of a sleep's samples to the end of the last."""
    starts, ends = zip(*map(span_of, samples), strict=True)
    return Night(min(starts), max(ends), offset)


def _fitabase_spans(file: TableFile) -> Iterator[_Span]:
    times: dict[tuple[str, str], tuple[int, int]] = {}
    for fields in (row.fields for row in file.usable_rows()):
        key = fields["participant"], fields["log_id"]
        time, _ = readings(fields["time"], file.options.zone_of(key[0]))
        first, last = times.get(key, (time, time))
        times[key] = min(first, time), max(last, time)
    return (_Span(*key, first, last + 30_000, rank=1) for key, (first, last) in times.items())


class _Span(NamedTuple):
    """When a log lasts, in Unix milliseconds. Of two logs of a sleep, the greater `rank` counts."""

    participant: str
    log_id: str
    start: int
    end: int
    rank: int = 0

    @classmethod
    def of(cls, log: Sleep) -> _Span:
        return cls(log.participant, str(log.log_id), *night_of(log.samples, None)[:2])

    def is_same_sleep(self, other: _Span) -> bool:
        """Tell whether they share their id, or over half of the shorter one's time."""
        shared = min(self.end, other.end) - max(self.start, other.start)
        shorter = min(self.end - self.start, other.end - other.start)
        return self.log_id == other.log_id or 2 * shared > shorter


class _Spans:
    """Logs, found by the sleep that they record."""

    def __init__(self, spans: Iterable[_Span]) -> None:
        self._by_day: defaultdict[tuple[str, int], list[_Span]] = defaultdict(list)
        for span in spans:
            self._by_day[span.participant, span.start // DAY_MS].append(span)

    def of_same_sleep(self, span: _Span) -> list[_Span]:
        days = ((span.participant, span.start // DAY_MS + n) for n in (-1, 0, 1))
        return [
            each for day in days for each in self._by_day.get(day, ()) if span.is_same_sleep(each)
        ]

    def over(self, span: _Span) -> list[_Span]:
        """Return the logs that count in place of this one."""
        return [each for each in self.of_same_sleep(span) if each.rank > span.rank]


def _voided(span: _Span, winners: Iterable[_Span]) -> list[Sleep]:
    """Return what takes a log back, lest an earlier command has sent it.

    That is nothing if a winner has its id, and so replaces it.
    """
    if any(winner.log_id == span.log_id for winner in winners):
        return []
    return [Sleep(span.participant, [no_sleep(span.start)], log_id=span.log_id)]


class _Piece(NamedTuple):
    """A stage and its level, or a whole sleep and its minutes asleep."""

    start: int
    end: int
    value: Any
    line: int


@dataclass
class _Log:
    span: _Span
    pieces: list[_Piece]
    offset: timedelta | None
    table: TableFile
    """The last file that has any of it, which is the one to send it."""
    sender: str | None


class _TakeoutSleep:
    """The sleeps of all `UserSleepStages` and `UserSleeps` tables, held in memory."""

    def __init__(self, rows: Mapping[TableFile, Sequence[Parsed]], options: ImportOptions) -> None:
        self._rows, self._options = rows, options

    # A local time with no offset must wait until all zones are known.
    @cached_property
    def _sleeps(self) -> list[_Log]:
        return self._logs(TAKEOUT_SLEEPS, {})

    @cached_property
    def _staged(self) -> list[_Log]:
        return self._logs(TAKEOUT_STAGES, {log.span[:2]: log.span.rank for log in self._sleeps})

    @cached_property
    def _staged_spans(self) -> _Spans:
        return _Spans(log.span for log in self._staged)

    def nights(self, table: TableFile) -> Iterable[tuple[str, Night]]:
        """Return whose each sleep of a table is, and its offset."""
        nights: dict[tuple[str, str], Night] = {}
        for row in self._rows[table]:
            key, piece = (row.fields["participant"], row.fields["log_id"]), _piece(row, UTC)
            if not _problem(piece, table):
                night = Night(piece.start, piece.end, row.fields.get("offset"))
                first = min(nights.get(key, night), night, key=lambda each: each.start)
                nights[key] = first._replace(end=max(nights.get(key, night).end, night.end))
        return [(participant, night) for (participant, _), night in nights.items()]

    def sender_at(self, participant: str, time: int) -> str | None:
        """Return the sender of the person's sleep that is the nearest to a time."""
        logs = (
            log for log in (*self._sleeps, *self._staged) if log.span.participant == participant
        )
        nearest = min(logs, key=lambda log: abs(log.span.start - time), default=None)
        return nearest.sender if nearest else None

    def local_spans(self) -> Iterator[_Span]:
        """Yield the logs with stages where a file of local times would put them."""
        for log in self._staged:
            span, shift = log.span, 0
            if log.offset is not None:
                wall = moment(span.start) + log.offset
                zone = self._options.zone_of(span.participant)
                shift = milliseconds(wall.replace(tzinfo=zone)) - span.start
            yield span._replace(start=span.start + shift, end=span.end + shift)

    def events(self, table: TableFile) -> Events:
        """Yield what is this table's to send."""
        yield from (row for row in table.rows(track=True) if isinstance(row, RefusedRow))
        for row in self._rows[table]:
            if problem := _problem(self._placed(row), table):
                yield row.refused(problem)
        for log in (log for log in self._staged if log.table is table):
            participant = log.span.participant
            if winners := self._staged_spans.over(log.span):
                messages = _voided(log.span, winners)
            else:
                samples = [
                    SleepSample(start, name, (end - start) / 1000)
                    for start, end, name, _ in sorted(log.pieces)
                ]
                messages = [Sleep(participant, samples, log_id=log.span.log_id)]
            for message in (name_sender(each, log.sender) for each in messages):
                yield from validated(log.pieces[0].line, participant, message, self._options)
        if any(log.table is table for log in self._sleeps):
            yield from table.batched(self._totals(table))

    def _totals(self, table: TableFile) -> Items:
        """A sleep with no stages does not say when it was asleep, so it gives only a total."""
        spans = _Spans(log.span for log in self._sleeps)
        days: defaultdict[tuple[str, date], list[_Log]] = defaultdict(list)
        for log in self._sleeps:
            if not (spans.over(log.span) or self._staged_spans.of_same_sleep(log.span)):
                zone = self._options.zone_of(log.span.participant)
                days[log.span.participant, date_at(log.span.end, zone)].append(log)
        for (participant, day), logs in days.items():
            if logs[-1].table is table:
                sleeps = [log.pieces[-1] for log in logs]
                asleep, in_bed = sum(s.value for s in sleeps), sum(map(_minutes, sleeps))
                zone = self._options.zone_of(participant)
                total = day_total(day, zone, asleep, in_bed, len(sleeps))
                yield Parsed(
                    sleeps[-1].line, {"participant": participant, **total}, sender=logs[-1].sender
                )

    def _placed(self, row: Parsed) -> _Piece:
        return _piece(row, self._options.zone_of(row.fields["participant"]))

    def _logs(self, kind: Table, versions: dict[tuple[str, str], int]) -> list[_Log]:
        """A later file's rows replace those of the same log that they overlap."""
        logs: dict[tuple[str, str, int], _Log] = {}
        for table in (table for table in self._rows if table.table is kind):
            found: defaultdict[tuple[str, str, int], dict[int, _Piece]] = defaultdict(dict)
            offsets: dict[tuple[str, str, int], timedelta | None] = {}
            senders: dict[tuple[str, str, int], str | None] = {}
            for row in self._rows[table]:
                fields, log = row.fields, (row.fields["participant"], row.fields["log_id"])
                piece = self._placed(row)
                if piece.start < piece.end and not _problem(piece, table):
                    key = *log, fields.get("version") or versions.get(log, 1)
                    found[key][piece.start], senders[key] = piece, row.sender
                    offsets.setdefault(key, fields.get("offset"))
            for key, by_start in found.items():
                new = list(by_start.values())
                old = logs[key].pieces if key in logs else []
                pieces = [p for p in old if not any(_overlap(p, each) for each in new)] + new
                start, end = min(p.start for p in pieces), max(p.end for p in pieces)
                span = _Span(key[0], key[1], start, end, key[2])
                logs[key] = _Log(span, pieces, offsets[key], table, senders[key])
        return list(logs.values())


def _piece(row: Parsed, zone: tzinfo) -> _Piece:
    start, end = (readings(row.fields[key], zone) for key in ("time", "end"))
    # A stage that ends before it starts has run into the second pass of a repeated hour.
    return _Piece(start[0], end[end[0] < start[0]], row.fields["value"], row.line)


def _overlap(one: _Piece, other: _Piece) -> bool:
    return one.start < other.end and other.start < one.end


def _minutes(piece: _Piece) -> int:
    return -((piece.start - piece.end) // _MINUTE_MS)


def _problem(piece: _Piece, table: TableFile) -> str | None:
    if not 0 <= piece.end - piece.start <= DAY_MS:
        return "The row must end after it starts, and within 24 hours."
    if table.table is TAKEOUT_SLEEPS and piece.value > _minutes(piece):
        return "`minutes_asleep` is more than the time from `sleep_start` to `sleep_end`."
    return None
