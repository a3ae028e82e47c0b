"""Reads a vendor's JSON document as records that each give one sample or one sleep log."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from lowtide.events.decoding import encode
from lowtide.events.inputs import HeartRateSample, Sleep, SleepSample, StepsSample
from lowtide.invalid import msgspec_fault

from ..base import Events, ImportOptions, Source, validated
from ..batches import Parsed, batched
from ..files import InputFile, UnreadableFile
from ..tabular.cells import Ambiguous, BadCell, Notation, count

# A month of minutes, the most that a vendor puts in one file, is about 3 MB.
MAX_DOCUMENT_BYTES = 32_000_000
_START_CHARACTERS = 20_000

T = TypeVar("T")


class Log(NamedTuple):
    """One sleep, whole."""

    id: str | None
    samples: list[SleepSample]
    revised_at: int | None = None
    offset: timedelta | None = None
    """The wearer's offset from UTC, if the log tells it."""
    minutes_asleep: int | None = None
    """The vendor's own figure."""


class Incomplete(BadCell):
    """The document is one page of several. The message is a whole sentence."""


Record = tuple[Any, Callable[[Any], StepsSample | HeartRateSample | Log | None]]
"""A part of a document and its reader, which may raise `BadCell`."""


@dataclass(frozen=True)
class Format:
    """A kind of document. `start` matches how it begins, and `records` takes it apart."""

    kind: str
    start: str
    records: Callable[[Any, tzinfo], Iterable[Record]]
    name: str = ""
    """Matches the file's name, where the content alone cannot tell."""
    holds_data: bool = True

    def begins(self, file: InputFile) -> bool:
        """Return whether the file's content starts like this kind."""
        start = file.beginning
        is_event = '"participant"' in start and '"samples"' in start
        return not is_event and bool(re.match(self.start, start[:_START_CHARACTERS], re.DOTALL))


@dataclass(frozen=True)
class DocumentSource(Source):
    """A recognised document, whose records can be compared with those of other files."""

    form: Format = dataclasses.field(kw_only=True, compare=False, repr=False)
    participant: str = dataclasses.field(kw_only=True)

    def document(self) -> Any:
        """Return the decoded JSON."""
        return msgspec.json.decode(b"".join(self.file.chunks(track=False)))

    def logs(self, zone: tzinfo) -> Iterator[Log]:
        """Yield the sleeps that can be read, with any local times taken to be in `zone`."""
        for record, read in _records(self.file, self.form, zone, track=False):
            with suppress(BadCell, Ambiguous):
                if isinstance(value := read(record), Log):
                    yield value


def recognise(formats: Iterable[Format], file: InputFile, options: ImportOptions) -> Source | None:
    """Return the file as the first of `formats` that it is, if any."""
    for form in formats:
        if re.search(form.name, file.name) and form.begins(file):
            participant = options.participant_of(file) if form.holds_data else ""
            found = len(_records(file, form, UTC, track=False))  # Fail before anything is sent.
            read, holds = partial(_read, file, form, participant, options), partial(bool, found)
            return DocumentSource(
                form.kind, file, read, holds_records=holds, form=form, participant=participant
            )
    return None


def field(record: Any, key: str, read: Callable[[str, Notation], T], notation: Notation) -> T:
    """Read a value that may be a string or a number. Raises `BadCell`, naming the key."""
    value = record.get(key) if isinstance(record, dict) else None
    try:
        if value is None:
            raise BadCell("is missing")
        return read(str(value).strip(), notation)
    except BadCell as error:
        raise type(error)(f"`{key}` {error}.") from None


def count_in(record: Any, key: str) -> int | None:
    """Return the count under `key`, or None if there is none that can be read."""
    with suppress(BadCell, Ambiguous):
        return field(record, key, count, Notation(UTC))
    return None


def part(record: Any, key: str) -> dict[str, Any]:
    """Return the object under `key`, which is empty if there is none."""
    value = record.get(key) if isinstance(record, dict) else None
    return value if isinstance(value, dict) else {}


def items(record: Any, key: str) -> list[Any]:
    """Return the list under `key`, which is empty if it is absent or null."""
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, list | None):
        raise BadCell(f"`{key}` is not a list.")
    return value or []


def _records(file: InputFile, form: Format, zone: tzinfo, *, track: bool) -> list[Record]:
    file.check_text()
    if not form.holds_data:
        return []
    content = bytearray()
    for chunk in file.chunks(track=track):
        content += chunk
        if len(content) > MAX_DOCUMENT_BYTES:
            cause = f"it holds over {MAX_DOCUMENT_BYTES // 10**6} MB of JSON; split it."
            raise UnreadableFile(file.name, cause)
    try:
        return list(form.records(msgspec.json.decode(content), zone))
    except (msgspec.DecodeError, RecursionError) as error:
        fault = msgspec_fault(error)
        cause = f"it starts like {form.kind} but is not one whole JSON document ({fault})."
        raise UnreadableFile(file.name, cause) from None
    except (BadCell, Ambiguous) as error:
        raise UnreadableFile(file.name, f"{str(error).rstrip('.')}.") from None


def _read(file: InputFile, form: Format, participant: str, options: ImportOptions) -> Events:
    """A refusal's `line` is its record's number, since a response is often a single line."""
    samples: dict[str, list[Parsed]] = {"steps": [], "heart_rate": []}
    zone, whose = options.zone_of(participant), {"participant": participant}
    for number, (record, read) in enumerate(_records(file, form, zone, track=True), 1):
        try:
            value = read(record)
        except (BadCell, Ambiguous) as error:
            reason = f"{error}" if isinstance(error, Incomplete) else f"In record {number}, {error}"
            row = Parsed(number, whose, encode(record).decode())
            yield row.refused(reason, getattr(error, "code", BadCell.code))
            continue
        if isinstance(value, Log):
            log = Sleep(participant, value.samples, log_id=value.id, revised_at=value.revised_at)
            yield from validated(number, participant, log, options)
        elif value is not None:
            kind = "heart_rate" if isinstance(value, HeartRateSample) else "steps"
            samples[kind].append(Parsed(number, whose | msgspec.to_builtins(value)))
    for kind, rows in samples.items():
        yield from batched(kind, rows, options)
