"""What every importer takes and gives."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import TYPE_CHECKING, NamedTuple, Self
from zoneinfo import available_timezones

from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import Event, Timezone
from lowtide.events.legible import legible

from .devices import DeviceMap
from .files import InputFile
from .zones import ZoneBook

if TYPE_CHECKING:
    from lowtide.config.study import Study


@dataclass(frozen=True)
class ImportOptions:
    """What a file may leave unsaid.

    `timezone` is the zone of times with no offset, `participant` the person in a table with no
    participant column, and `now_ms` the moment that samples may be at most a day ahead of.
    With `devices`, a device's rows go to whoever had it that day, and are refused if nobody did.
    A wearable's local times follow their wearer's own `zones`, and `timezone` where none is known.
    The `study` holds the field map of a REDCap export.
    """

    timezone: str = "UTC"
    participant: str | None = None
    now_ms: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    devices: DeviceMap | None = None
    zones: ZoneBook = field(default_factory=ZoneBook, compare=False, repr=False)
    study: Study | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.timezone != "UTC" and self.timezone not in available_timezones():
            raise ValueError(f"{self.timezone!r} is not an IANA zone such as Europe/Oslo.")

    def zone_of(self, participant: str) -> tzinfo:
        """Return the zone of this person's wearable."""
        return self.zones.zone(participant, self.timezone)


class RefusedRow(NamedTuple):
    """Input that cannot be used, and the line where it starts, counted from 1."""

    line: int
    refusal: InvalidRecord

    def holding(self, **fields: object) -> Self:
        """Add what can be read of a post or questionnaire in it, as the fields of a message."""
        found = (*self.refusal.legible, *legible(fields))
        return self._replace(refusal=self.refusal._replace(legible=found))


@dataclass(frozen=True)
class Source:
    """A recognised file. `kind` says what it holds, in words for a summary."""

    kind: str
    _file: InputFile
    _read: Callable[[], Iterator[Event | RefusedRow]]
    reported_zones: Callable[[], Iterable[Timezone]] = tuple
    """Reads just the file's valid `timezone` events."""
    zones: ZoneBook = field(default_factory=ZoneBook, compare=False, repr=False)
    """What all the files that were opened with this one know of people's zones."""

    @property
    def name(self) -> str:
        """The path as the user gave it."""
        return self._file.name

    @property
    def size(self) -> int:
        """Bytes on disk."""
        return self._file.size

    @property
    def position(self) -> int:
        """Bytes on disk that `read` has consumed: 0 before it starts, `size` once it ends."""
        return self._file.position

    def lines(self) -> Iterator[str]:
        """Stream the file's text, line by line."""
        return self._file.lines(track=False)

    def read(self) -> Iterator[Event | RefusedRow]:
        """Stream valid events and refused rows from the file's start, in bounded memory.

        Refused rows may come out of line order. Raises `UnreadableFile` if the disk fails or a
        value turns out to be ambiguous.
        """
        return self._read()
