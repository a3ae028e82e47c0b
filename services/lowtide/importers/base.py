"""What every importer takes and gives."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import TYPE_CHECKING, NamedTuple, Self
from zoneinfo import available_timezones

from lowtide.events.decoding import InvalidRecord, decode, encode_input
from lowtide.events.inputs import Event, Timezone
from lowtide.events.legible import Legible, legible

from .devices import DeviceMap
from .files import InputFile, UnreadableFile
from .tabular.delimited import Header, rows
from .zones import ParticipantZones

if TYPE_CHECKING:
    from lowtide.config.study import Study


@dataclass(frozen=True)
class ImportOptions:
    """What a file may leave unsaid.

    `timezone` is the zone of times with no offset, `participant` the person in a table with no
    participant column, and `now_ms` the moment that samples may be at most a day ahead of.
    With `devices`, a device's rows go to whoever had it that day, and are refused if nobody did.
    A wearable's local times follow their wearer's own `zones`, and `timezone` where none is known.
    The `study` holds the field map of a REDCap export, its names for columns, and its own
    wordings and codes of answers.
    """

    timezone: str = "UTC"
    participant: str | None = None
    now_ms: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    devices: DeviceMap | None = None
    zones: ParticipantZones = field(default_factory=ParticipantZones, compare=False, repr=False)
    study: Study | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.timezone != "UTC" and self.timezone not in available_timezones():
            raise ValueError(f"{self.timezone!r} is not an IANA zone such as Europe/Oslo.")

    @property
    def columns(self) -> Mapping[str, str]:
        """The study's names for columns, which `possible_headers` takes."""
        return self.study.columns if self.study else {}

    def zone_of(self, participant: str) -> tzinfo:
        """Return the zone of this person's wearable."""
        return self.zones.zone(participant, self.timezone)

    def participant_of(self, file: InputFile) -> str:
        """Return the person in a file that names nobody, or raise `UnreadableFile`."""
        if self.participant is None:
            cause = "it names no participant; say whose it is with --participant."
            raise UnreadableFile(file.name, cause)
        return self.participant


class RefusedRow(NamedTuple):
    """Input that cannot be used, and the line where it starts, counted from 1."""

    line: int
    refusal: InvalidRecord

    @classmethod
    def uncopied(cls, line: int, reason: str, participant: str | None = None) -> Self:
        """Refuse a row with no copy of it, since it may hold what must not be kept."""
        return cls(line, InvalidRecord("invalid_row", reason, b"", participant))

    def with_legible(self, **fields: object) -> Self:
        """Add what can be read of a post or questionnaire in it, as the fields of a message."""
        return self.with_copies(legible(fields))

    def with_copies(self, events: Iterable[Legible]) -> Self:
        """Add what has been read of it already."""
        found = (*self.refusal.legible, *events)
        return self._replace(refusal=self.refusal._replace(legible=found))


Events = Iterator[Event | RefusedRow]


def decoded(line: int, message: bytes, now_ms: int, participant: str | None = None) -> Events:
    """Pass a message through the agents' own decoder, so that the limits are stated once.

    Give the `participant` if it is known: a message that is too large is refused unread.
    """
    event, refusals = decode(message, now_ms)
    if event is not None:
        yield event
    for refusal in refusals:
        yield RefusedRow(line, refusal._replace(participant=participant or refusal.participant))


def validated(line: int, participant: str, message: object, options: ImportOptions) -> Events:
    """Do as `decoded` does, for a message that an importer has made."""
    return decoded(line, encode_input(message), options.now_ms, participant)


def has_rows(file: InputFile, header: Header) -> bool:
    """Tell whether a table has anything below its header."""
    return any(rows(file.lines(), header))


@dataclass(frozen=True)
class Source:
    """A recognised file. `kind` says what it holds, in words for a summary."""

    kind: str
    file: InputFile
    read: Callable[[], Events]
    """Streams valid events and refused rows from the file's start, in bounded memory.

    Refused rows may come out of line order. Raises `UnreadableFile` if the disk fails or a value
    turns out to be ambiguous.
    """
    reported_zones: Callable[[], Iterable[Timezone]] = tuple
    """Reads just the file's valid `timezone` events."""
    zones: ParticipantZones = field(default_factory=ParticipantZones, compare=False, repr=False)
    """What all the files that were opened with this one know of people's zones."""
    unread: tuple[str, ...] = field(default=(), kw_only=True)
    """The titles of the columns that look like answers or measures, and are not read."""
    holds_records: Callable[[], bool] = field(default=lambda: True, kw_only=True)
    """Tells whether it has any record that should give an event, so that giving none is a fault."""

    def checked(self) -> Self:
        """Return the source after reading it through once, so that a broken file sends nothing."""
        for _ in self.read():
            pass
        self.file.position = 0
        return self

    @property
    def name(self) -> str:
        """The path as the user gave it."""
        return self.file.name
