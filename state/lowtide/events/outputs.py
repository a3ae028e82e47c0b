"""The messages that Lowtide publishes. Later versions add fields, and never change these."""

from __future__ import annotations

from base64 import b64decode, b64encode
from datetime import date, datetime
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from .decoding import Excluded, InvalidRecord
from .inputs import FORMAT_VERSION, MAX_MESSAGE_BYTES


class Output(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION


class Review(Output, kw_only=True):
    """A decision that someone took on an alert in the console."""

    id: Annotated[str, Meta(description="The same whenever this review is delivered again.")]
    alert_id: str
    alert_kind: str
    participant: str
    task: str
    number: Annotated[int, Meta(description="1 for an alert's first. The greatest counts.")]
    decision: Literal["acknowledged", "escalated", "dismissed", "reopened"]
    note: str
    reviewer: str
    time: datetime
    action: Annotated[
        Literal["reached", "not_reached", "referred"] | None,
        Meta(description="What was done about the participant, if the reviewer said."),
    ] = None
    leaves_open: Annotated[
        bool, Meta(description="It reopens the alert, or records no outcome on an urgent one.")
    ] = False


class DayFeatures(Output, kw_only=True):
    """All features of one participant's local day."""

    participant: str
    date: date
    revision: Annotated[int, Meta(description="Grows, in steps of any size, with each change.")]
    epochs: tuple[str, ...]
    features: Annotated[
        dict[str, list[float | None]],
        Meta(description="One value per epoch, null where missing. Empty features are left out."),
    ]


class TextScore(Output, tag_field="kind", tag="text", kw_only=True):
    participant: str
    task: str
    model: str
    posts: int
    positive: float
    negative: float
    score: Annotated[float, Meta(description="`positive` less `negative`.")]
    statistic: Annotated[float, Meta(description="What the policy compares with its threshold.")]
    not_being_read: Annotated[
        bool, Meta(description="The model does not know their language, so a low score is no sign.")
    ] = False


class BehaviorScore(Output, tag_field="kind", tag="behavior", kw_only=True):
    participant: str
    task: str
    model: str
    as_of: Annotated[date, Meta(description="The window's last day.")]
    score: float | None
    positive: bool | None
    reason: Annotated[str | None, Meta(description="Why there is no score.")]
    beats_chance: Annotated[bool, Meta(description="Whether the model did when last validated.")]


class Origin(Struct, kw_only=True, omit_defaults=True):
    """Where input came from: a record of a topic, or a line of a file."""

    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    file: str | None = None
    line: int | None = None


class DeadLetter(Output, kw_only=True):
    """Input that could not be used."""

    id: str
    code: Annotated[str, Meta(description="The kind of fault, for counting.")]
    reason: str
    origin: Origin
    participant: str | None
    original: Annotated[str, Meta(description="The input; for one sample, a message of only it.")]
    encoding: Literal["utf-8", "base64"]
    truncated: Annotated[bool, Meta(description="Whether `original` was cut to the size limit.")]
    excluded: Annotated[Excluded | None, Meta(description="For `outside_enrolment`.")] = None

    @classmethod
    def of(cls, refusal: InvalidRecord, origin: Origin) -> DeadLetter:
        kept = refusal.original[:MAX_MESSAGE_BYTES]
        text = kept.decode(errors="replace")
        # JSON spells a control character in six bytes, which could pass the topic's limit.
        as_text = (
            text.encode() == kept and len(msgspec.json.encode(text)) <= 1.5 * MAX_MESSAGE_BYTES
        )
        return cls(
            id=stable_id(msgspec.to_builtins(origin), refusal.reason, kept),
            code=refusal.code,
            reason=refusal.reason,
            origin=origin,
            participant=refusal.participant,
            original=text if as_text else b64encode(kept).decode(),
            encoding="utf-8" if as_text else "base64",
            truncated=len(kept) < len(refusal.original),
            excluded=refusal.excluded,
        )

    @property
    def original_bytes(self) -> bytes:
        return self.original.encode() if self.encoding == "utf-8" else b64decode(self.original)


def stable_id(*parts: object) -> str:
    """Return a hash of `parts` that is the same in every process and release."""
    return sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def feature_key(participant: str, day: date) -> str:
    return f"{participant}/{day}"


def score_key(participant: str, kind: str, task: str) -> str:
    return f"{participant}/{kind}/{task}"


decode_dead_letter = msgspec.json.Decoder(DeadLetter).decode
