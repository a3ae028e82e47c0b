"""The messages that Lowtide publishes. Later versions add fields, and never change these."""

from __future__ import annotations

from base64 import b64decode, b64encode
from datetime import date, datetime
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from lowtide.relevance import Contribution, Vote
from lowtide.relevance.rules import Rule
from lowtide.relevance.trends import Trend
from lowtide.ss3.explanation import Word
from lowtide.ss3.sentences import Sentence

from .decoding import Refusal
from .inputs import FORMAT_VERSION, MAX_MESSAGE_BYTES, Task

Headers = list[tuple[str, bytes]]


class Output(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION


class PostEvidence(Struct, kw_only=True):
    """A post that helped to raise an alert."""

    id: str
    time: datetime
    step: Annotated[float, Meta(description="What the post added to the policy's statistic.")]
    positive: float
    negative: float
    text: Annotated[
        str | None,
        Meta(description="Its start, if it is long. Null if a late post brought it into the run."),
    ]
    sentences: Annotated[list[Sentence], Meta(description="Five at most, strongest first.")]
    words: Annotated[list[Word], Meta(description="The weightiest words, in reading order.")]
    other_positive: Annotated[float, Meta(description="`positive` less that of `words`.")]
    other_negative: Annotated[float, Meta(description="`negative` less that of `words`.")]


class TextEvidence(Struct, kw_only=True):
    """The steps of `posts`, plus `other_steps`, add up to the alert's score."""

    posts: Annotated[list[PostEvidence], Meta(description="Ten at most, strongest first.")]
    other_posts: int
    other_steps: float


class BehaviorEvidence(Struct, kw_only=True):
    first_date: date
    last_date: date
    votes_cast: int
    votes: Annotated[list[Vote], Meta(description="The best-ranked features that voted for it.")]
    rules: Annotated[list[Rule], Meta(description="Where the person differs most from others.")]
    contributions: Annotated[list[Contribution], Meta(description="For `levels`, not votes.")]
    trends: Annotated[list[Trend], Meta(description="The person's own days in those features.")]


class Validation(Struct, kw_only=True):
    """What the model is worth on this study's own labelled people."""

    cohort_size: Annotated[int, Meta(description="Labelled people with enough data.")]
    reference_size: Annotated[int, Meta(description="Labelled people of an earlier study.")]
    balanced_accuracy: Annotated[float | None, Meta(description="Leaving one person out.")]
    interval: Annotated[tuple[float, float] | None, Meta(description="Its 95% interval.")]
    p_value: Annotated[float | None, Meta(description="Of a test that shuffles the labels.")]
    beats_chance: Annotated[bool, Meta(description="Whether that is under 0.05.")]
    summary: Annotated[str, Meta(description="The same in plain words. Show it with the alert.")]


class _Alert(Output, tag_field="kind", kw_only=True):
    id: Annotated[str, Meta(description="The same whenever this alert is delivered again.")]
    participant: str
    task: Task
    time: Annotated[datetime, Meta(description="Of the deciding post, or the window's end.")]
    score: Annotated[float, Meta(description="The statistic, share of votes or probability.")]
    model: str
    episode: Annotated[int, Meta(description="1 for the first alert of this task and model.")]

    @property
    def kind(self) -> str:
        """`text` or `behavior`."""
        return str(self.__struct_config__.tag)


class TextAlert(_Alert, tag="text", kw_only=True):
    """Someone's posts call for a look. It is no diagnosis."""

    posts_read: int
    policy: str
    threshold: float
    evidence: TextEvidence


class BehaviorAlert(_Alert, tag="behavior", kw_only=True):
    """Someone's days call for a look. It is no diagnosis."""

    evidence: BehaviorEvidence
    validation: Validation


Alert = TextAlert | BehaviorAlert


class Review(Output, kw_only=True):
    """A decision that someone took on an alert in the console."""

    id: Annotated[str, Meta(description="The same whenever this review is delivered again.")]
    alert_id: str
    alert_kind: str
    participant: str
    task: str
    number: Annotated[int, Meta(description="1 for an alert's first. The greatest counts.")]
    decision: Literal["acknowledged", "escalated", "dismissed"]
    note: str
    reviewer: str
    time: datetime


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

    @classmethod
    def of(cls, refusal: Refusal, origin: Origin) -> DeadLetter:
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
        )

    @property
    def original_bytes(self) -> bytes:
        return self.original.encode() if self.encoding == "utf-8" else b64decode(self.original)


def stable_id(*parts: object) -> str:
    return sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def alert_id(participant: str, task: str, model: str, episode: int) -> str:
    return stable_id(participant, task, model, episode)


def cloud_event_headers(alert: Alert, prefix: str) -> Headers:
    """Return the headers of CloudEvents 1.0's Kafka binding, in binary mode."""
    attributes = {
        "ce_specversion": "1.0",
        "ce_id": alert.id,
        "ce_source": f"/{prefix}",
        "ce_type": f"lowtide.alert.{alert.kind}.v{alert.format_version}",
        "ce_subject": alert.participant,
        "ce_time": alert.time.isoformat(),
        "content-type": "application/json",
    }
    return [(name, value.encode()) for name, value in attributes.items()]


def feature_key(participant: str, day: date) -> str:
    return f"{participant}/{day}"


def score_key(participant: str, kind: str, task: str) -> str:
    return f"{participant}/{kind}/{task}"


decode_alert = msgspec.json.Decoder(Alert).decode
decode_dead_letter = msgspec.json.Decoder(DeadLetter).decode
