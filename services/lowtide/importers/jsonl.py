"""Events as JSON Lines: one message of the wire format on each line."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import msgspec

from lowtide.events.decoding import decode, whole_characters
from lowtide.events.inputs import Event, Timezone
from lowtide.events.legible import legible_in

from .base import ImportOptions, RefusedRow, Source
from .files import InputFile, original_bytes

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def recognise(file: InputFile, options: ImportOptions) -> Source | None:
    """Return the file as events if any of its first lines is an object with a `type`.

    In a folder or zip it needs a `participant` too, since much other JSON has a `type`.
    """
    keys = {"type", "participant"} if file.found else {"type"}
    if any(_has(keys, line) for line in file.head):
        return Source("events", file, partial(_read, file, options), partial(_zones, file, options))
    return None


def _has(keys: set[str], line: str) -> bool:
    try:
        fields = _decode_fields(whole_characters(original_bytes(line)))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return bool(legible_in(original_bytes(line)))
    return keys <= fields.keys() and "features" not in fields  # GeoJSON has a `type` too.


def _read(file: InputFile, options: ImportOptions) -> Iterator[Event | RefusedRow]:
    for number, line in enumerate(file.lines(), 1):
        # Files that were joined keep their byte-order marks.
        if message := line.removeprefix("\ufeff").strip():
            event, refusals = decode(original_bytes(message), options.now_ms)
            if event is not None:
                yield event
            for refusal in refusals:
                yield RefusedRow(number, refusal)


def _zones(file: InputFile, options: ImportOptions) -> Iterator[Timezone]:
    for line in file.lines(track=False):
        if "timezone" in line:  # Most lines then need no decoding.
            event, _ = decode(original_bytes(line.removeprefix("\ufeff").strip()), options.now_ms)
            if isinstance(event, Timezone):
                yield event
