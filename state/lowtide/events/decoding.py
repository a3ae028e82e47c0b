"""Turns bytes into an event, or into the reasons why they cannot be used."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from datetime import date
from functools import cache
from typing import Any, NamedTuple, get_args, get_type_hints
from zoneinfo import available_timezones

import msgspec

from lowtide.invalid import msgspec_fault

from .consent import consented
from .daily_features import fault_in_any_study
from .inputs import (
    DAY_MS,
    EARLIEST_TIME_MS,
    LATEST_TIME_MS,
    MAX_MESSAGE_BYTES,
    MAX_SAMPLES,
    DailyFeatures,
    Enrolment,
    Event,
    Label,
    LabelRemoved,
    Location,
    ParticipantEvent,
    Post,
    PostDeleted,
    Revisable,
    SenderAccepted,
    SensorEvent,
    Sleep,
    TakeBack,
    Time,
    Timezone,
    Withdrawal,
    milliseconds,
    moment,
)
from .label_dates import is_on_date, utc_offset_s
from .legible import Legible, legible_in

_IN_SECONDS = (
    "bad_time",
    "`time` looks like Unix seconds; send milliseconds. Or the device's clock was reset to 1970.",
)
_RESET = "bad_time", "`time` is before the year 2000: the device's clock was reset to 1970."
_ROLLED_OVER = "bad_time", "`time` is 1,024 weeks early, as after a GPS week rollover."

RESET_CLOCK_BELOW_MS = 100_000_000_000
"""What a clock shows in the three years after it has been reset to 1970."""
_YEAR_MS = 366 * DAY_MS
_ROLLOVER_MS = 1024 * 7 * DAY_MS
SAFE_AGE_MS = _ROLLOVER_MS - _YEAR_MS
"""A sample at most this long before the latest time allowed cannot have rolled over."""
_FIRST_ROLLED_OVER_MS = 1_546_300_800_000 - _ROLLOVER_MS  # 2019-01-01, as such a receiver has it.
# 2011-01-01. Phones' real fixes exist from then on, so a date alone never condemns a later one.
_REAL_FIXES_FROM_MS = 1_293_840_000_000
_HALF_A_CHARACTER = re.compile(
    rb"(\\\\|\\u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2})"  # These are whole.
    rb"|\\u[dD][89a-fA-F][\da-fA-F]{2}"  # A lone surrogate, escaped
    rb"|\xed[\xa0-\xbf][\x80-\xbf]"  # or as bytes.
    rb'|[\xf0-\xf4][\x80-\xbf]{1,2}(?=")'  # A string that was cut inside an emoji's bytes.
)


class Excluded(msgspec.Struct, frozen=True):
    """What an enrolment must cover for refused input to come back. With no source, any will do."""

    source: str | None = None
    days: tuple[date, ...] = ()
    """The first and the last local date of what was refused."""


class InvalidRecord(NamedTuple):
    """Input that cannot be used. `original` can be sent again once the cause is fixed."""

    code: str
    reason: str
    original: bytes
    participant: str | None = None
    legible: tuple[Legible, ...] = ()
    """The posts and questionnaires in it, which must still be read for urgency."""
    excluded: Excluded | None = None


class _Envelope(msgspec.Struct):
    type: Any = None
    participant: Any = None
    samples: list[msgspec.Raw] = []


_decode_event = msgspec.json.Decoder(Event).decode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_EVENTS = {event.__struct_config__.tag: event for event in get_args(Event)}
_SAMPLE_DECODERS = {
    event.__struct_config__.tag: msgspec.json.Decoder(get_args(get_type_hints(event)["samples"])[0])
    for event in get_args(SensorEvent)
}
_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_known_zones = cache(available_timezones)

encode = msgspec.json.Encoder().encode


def encode_input(message: object) -> bytes:
    """Encode what `decode` is to judge. Unlike `encode`, it takes text with half a character."""
    try:
        return encode(message)
    except UnicodeEncodeError:
        return whole_characters(json.dumps(msgspec.to_builtins(message)).encode())


def whole_characters(document: bytes) -> bytes:
    """Put U+FFFD for each half of a character in JSON, as a text that was cut short may end."""
    return _HALF_A_CHARACTER.sub(lambda found: found[1] or rb"\ufffd", document)


def decode(value: bytes | None, now_ms: int) -> tuple[Event | None, list[InvalidRecord]]:
    """Return the usable event in `value`, if any, and what was refused. Never raises.

    An impossible sample is refused alone and the rest of its message counts. Sample and post
    times come back as Unix milliseconds, and may be at most a day after `now_ms`.
    """
    if not value:
        return None, [InvalidRecord("empty", "The message is empty.", b"")]
    if len(value) > MAX_MESSAGE_BYTES:
        reason = f"The message has {len(value):,} bytes; split it to {MAX_MESSAGE_BYTES:,} at most."
        return None, [_refusal("too_large", reason, value)]
    refusals: list[InvalidRecord] = []
    event: Event | None
    try:
        event = _decode_event(value)
    except _MALFORMED as error:
        if (mended := whole_characters(value)) != value:
            return decode(mended, now_ms)
        if not isinstance(error, msgspec.ValidationError):
            return None, [_not_json(value, error)]
        event, refusals = _salvage(value, error)
    return check(event, value, now_ms, refusals) if event else (None, refusals)


def well_formed(values: Iterable[bytes | None]) -> list[Any]:
    """Return each message's event before `check`, or None where `decode` has to say more."""
    events: list[Any] = []
    rest = map(_decode_event, [v if v and len(v) <= MAX_MESSAGE_BYTES else b"" for v in values])
    while True:
        try:
            events += rest  # What came before an error stays.
        except _MALFORMED:
            events.append(None)
        else:
            return events


def check(
    event: Event, value: bytes, now_ms: int, earlier: Iterable[InvalidRecord] = ()
) -> tuple[Event | None, list[InvalidRecord]]:
    """Finish `decode` for the event in `value`, which has lost the samples in `earlier`."""
    latest, refusals = min(now_ms + DAY_MS, LATEST_TIME_MS), list(earlier)
    if problem := _message_problem(event, latest):
        return None, [_refusal(*problem, value, event.participant)]
    if not isinstance(event, Post) and isinstance(event, SensorEvent):  # A union is slow to miss.
        refusals += _drop_untimely_samples(event, latest)
        if refusals and not event.samples:
            return None, refusals
    return event, refusals


def only_sample(event: SensorEvent, index: int) -> bytes:
    """Return a message like `event` that holds just one of its samples."""
    return encode(msgspec.structs.replace(event, samples=[event.samples[index]]))


def _refusal(code: str, reason: str, value: bytes, participant: str | None = None) -> InvalidRecord:
    return InvalidRecord(code, reason, value, participant, legible_in(value))


def _not_json(value: bytes, error: Exception) -> InvalidRecord:
    return _refusal("not_json", f"The message is not JSON: {msgspec_fault(error)}.", value)


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _salvage(value: bytes, error: Exception) -> tuple[Event | None, list[InvalidRecord]]:
    """Keep the good samples of a message that did not pass whole."""
    participant, expected = None, Event
    try:
        fields = _decode_fields(value)
        named = msgspec.json.decode(fields.get("participant", b"null"))
        participant = named[:256] if isinstance(named, str) else None
        envelope = _decode_envelope(value)
        expected = _EVENTS.get(str(envelope.type), expected)
        if "samples" in fields and isinstance(envelope.type, str):
            event = _decode_event(encode({**fields, "samples": []}))
            if isinstance(event, SensorEvent):
                if len(envelope.samples) > MAX_SAMPLES:
                    return None, [
                        InvalidRecord(*_too_many(len(envelope.samples)), value, participant)
                    ]
                return event, _add_good_samples(event, envelope, fields)
    except msgspec.ValidationError:
        pass
    except _MALFORMED as malformed:
        return None, [_not_json(value, malformed)]
    reason = _sentence(msgspec_fault(error, expected, value, whole="the message"))
    return None, [_refusal("invalid_message", reason, value, participant)]


def _add_good_samples(
    event: SensorEvent, envelope: _Envelope, fields: dict[str, msgspec.Raw]
) -> list[InvalidRecord]:
    # Unknown fields stay out of each refusal, or 10,000 of them could each repeat a megabyte.
    known = {name: fields[name] for name in ("type", *event.__struct_fields__) if name in fields}
    refusals, decoder = [], _SAMPLE_DECODERS[envelope.type]
    for index, sample in enumerate(envelope.samples):
        try:
            event.samples.append(decoder.decode(sample))
        except _MALFORMED as error:
            reason = f"Sample {index + 1}: {_sentence(msgspec_fault(error, decoder.type))}"
            original = encode({**known, "samples": [sample]})
            refusals.append(InvalidRecord("invalid_sample", reason, original, event.participant))
    return refusals


def _too_many(samples: int) -> tuple[str, str]:
    return "too_large", f"The message has {samples:,} samples; split it to {MAX_SAMPLES:,} at most."


def _message_problem(event: Event, latest: int) -> tuple[str, str] | None:
    if event.participant.isspace():
        return "invalid_message", "`participant` is blank."
    if isinstance(event, Revisable) and event.revised_at and not is_representable(event.revised_at):
        return "bad_time", "`revised_at` must lie between 1970 and 2100."
    if isinstance(event, PostDeleted):
        return None
    if isinstance(event, Post):
        event.time = milliseconds(event.time)
        return _time_problem(event.time, latest)
    if isinstance(event, ParticipantEvent):
        return _participant_event_problem(event, latest)
    if isinstance(event, DailyFeatures):
        return fault_in_any_study(event, latest - DAY_MS)
    if len(event.samples) > MAX_SAMPLES:
        return _too_many(len(event.samples))
    if isinstance(event, Sleep) and event.log_id is not None and not event.samples:
        return "invalid_message", "A sleep log needs a sample; send level `unknown` to void one."
    return None


def _participant_event_problem(event: ParticipantEvent, latest: int) -> tuple[str, str] | None:
    if isinstance(event, Withdrawal):
        return None
    if not is_representable(event.time):
        return "bad_time", "`time` must lie between 1970 and 2100."
    if isinstance(event, Label):
        event.utc_offset_s = utc_offset_s(event.time) or event.utc_offset_s
    event.time = milliseconds(event.time)
    if _looks_like_seconds(event.time):
        return _IN_SECONDS
    if isinstance(event, Enrolment | TakeBack):
        return _enrolment_problem(event, latest)
    if isinstance(event, LabelRemoved | SenderAccepted):
        return None
    if isinstance(event, Timezone):
        return _timezone_problem(event)
    if not is_on_date(event.time, event.date):
        return "bad_time", "`time` must lie within a day of `date`."
    if event.positive is None and (
        event.instrument is None or (event.score is None and event.items is None)
    ):
        return (
            "invalid_message",
            "A label needs `positive`, or `instrument` and `score` or `items`.",
        )
    return None


def _timezone_problem(event: Timezone) -> tuple[str, str] | None:
    if event.zone not in _known_zones():
        return "unknown_zone", f"{event.zone!r} is not an IANA zone such as Europe/Oslo."
    if event.until is None:
        return None
    event.until = milliseconds(event.until)
    if not EARLIEST_TIME_MS <= event.until <= LATEST_TIME_MS:
        return "bad_time", "`until` must lie between 2000 and 2100; check its unit."
    if event.until <= milliseconds(event.time):
        return "bad_time", "`until` must be after `time`."
    return None


def _enrolment_problem(event: Enrolment | TakeBack, latest: int) -> tuple[str, str] | None:
    if milliseconds(event.time) > latest:
        return "bad_time", "`time` is over a day ahead, so no later enrolment could correct this."
    first, last = moment(EARLIEST_TIME_MS).date(), moment(LATEST_TIME_MS).date()
    if not all(first <= each < last for each in (event.start, event.end) if each):
        return "bad_time", "`start` and `end` must lie between 2000 and 2100."
    if event.start and event.end and event.end < event.start:
        return "invalid_message", "`end` is before `start`."
    try:
        consented(event.sources)
    except ValueError as error:
        return "invalid_message", str(error)
    return None


def is_representable(time: Time) -> bool:
    return 0 <= milliseconds(time) <= LATEST_TIME_MS


def _looks_like_seconds(time_ms: int) -> bool:
    return EARLIEST_TIME_MS <= time_ms * 1000 <= LATEST_TIME_MS


def _time_problem(time_ms: int, latest: int) -> tuple[str, str] | None:
    if _looks_like_seconds(time_ms):
        return _IN_SECONDS
    if -DAY_MS < time_ms < RESET_CLOCK_BELOW_MS:  # Local midnight may be in 1969 in UTC.
        return _RESET
    if time_ms < EARLIEST_TIME_MS:
        return "bad_time", "`time` is before the year 2000; check the device's clock."
    if time_ms > latest:
        return "bad_time", "`time` is over a day ahead; check the device's clock and the unit."
    return None


def _is_rolled_over(event: SensorEvent, time_ms: int, newest: int, latest: int) -> bool:
    """A fix shows it by its date. Any sample shows it beside the `newest` of its message."""
    if isinstance(event, Location) and (
        _FIRST_ROLLED_OVER_MS <= time_ms < min(_REAL_FIXES_FROM_MS, latest - _ROLLOVER_MS)
    ):
        return True
    return abs(newest - time_ms - _ROLLOVER_MS) < _YEAR_MS and time_ms >= _FIRST_ROLLED_OVER_MS


def _drop_untimely_samples(event: SensorEvent, latest: int) -> list[InvalidRecord]:
    earliest = max(EARLIEST_TIME_MS, latest - SAFE_AGE_MS)
    for each in event.samples:
        if type(sent := each.time) is not int or not earliest <= sent <= latest:
            break
    else:
        return []
    times = [milliseconds(sample.time) for sample in event.samples]
    newest = max((time for time in times if time <= latest), default=0)
    refusals, refused = [], set()
    for index, (sample, time) in enumerate(zip(event.samples, times, strict=True)):
        sample.time = time
        if earliest <= time <= latest:
            continue
        is_rolled_over = _is_rolled_over(event, time, newest, latest)
        if problem := _ROLLED_OVER if is_rolled_over else _time_problem(time, latest):
            refusals.append(InvalidRecord(*problem, only_sample(event, index), event.participant))
            refused.add(index)
    if refused:
        kept: list[Any] = [s for index, s in enumerate(event.samples) if index not in refused]
        event.samples = kept
    return refusals
