"""What the readers of posts share: whose an archive is, its JSON, and valid events."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from lowtide.events.decoding import InvalidRecord, decode, encode_input
from lowtide.events.inputs import Event

from ..base import ImportOptions, RefusedRow, Source
from ..files import InputFile, UnreadableFile

MAX_JSON_BYTES = 500_000_000
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError)
"""What reading an entry raises if it has another shape than its service gives it."""

Items = Iterator[Event | RefusedRow]

_BETWEEN_ENTRIES = re.compile(r"[\s,]*")


def owner(file: InputFile, options: ImportOptions, service: str) -> str:
    """Return the participant, whom no archive names."""
    if options.participant is None:
        cause = f"it is from an archive of {service}, which names no participant"
        raise UnreadableFile(file.name, f"{cause}; say whose it is with --participant.")
    return options.participant


def checked_source(kind: str, file: InputFile, read: Callable[[], Items]) -> Source:
    """Read the file through now, so that a broken one sends nothing."""
    for _ in read():
        pass
    file.position = 0
    return Source(kind, file, read)


def json_entries(file: InputFile, opening: re.Pattern[str]) -> Iterator[tuple[int, Any]]:
    """Yield the line and value of each entry of the array whose bracket ends `opening`."""
    try:
        text = file.read_bytes(MAX_JSON_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UnreadableFile(file.name, "it is not UTF-8; use the file as it came.") from None
    if (match := opening.search(text)) is None:
        raise UnreadableFile(file.name, "it has no list of posts; download the archive again.")
    decoder = json.JSONDecoder()
    line, counted, end = 1, 0, match.end()
    while gap := _BETWEEN_ENTRIES.match(text, end):
        start = gap.end()
        if text.startswith("]", start):
            break
        line, counted = line + text.count("\n", counted, start), start
        try:
            entry, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            cause = f"its JSON is damaged or cut short, from line {line}; copy the file again."
            raise UnreadableFile(file.name, cause) from None
        file.position = file.size * end // len(text)
        yield line, entry
    file.position = file.size


def post(line: int, options: ImportOptions, text: str, **fields: object) -> Items:
    """Yield the post or its refusal, or nothing if it has no words."""
    if text := text.strip():
        yield from validated(line, options, {"type": "post", **fields, "text": text})


def validated(line: int, options: ImportOptions, message: dict[str, object]) -> Items:
    """Pass a message through the agents' own decoder, so that the limits are stated once."""
    event, refusals = decode(encode_input(message), options.now_ms)
    if event is not None:
        yield event
    for refusal in refusals:
        # A message that is too large is refused before its participant is read.
        yield RefusedRow(line, refusal._replace(participant=str(message["participant"])))


def uncopied(line: int, reason: str, participant: str | None = None) -> RefusedRow:
    """Refuse an entry with no copy of it, since it may hold what must not be kept."""
    return RefusedRow(line, InvalidRecord("invalid_row", reason, b"", participant))
