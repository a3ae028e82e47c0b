"""The alerts that Lowtide publishes. Later versions add fields, and never change these."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from lowtide.change.findings import Finding
from lowtide.relevance import Contribution, Vote
from lowtide.relevance.rules import Rule
from lowtide.relevance.trends import Trend
from lowtide.ss3.explanation import Sentence
from lowtide.ss3.model import Word

from .inputs import Task
from .outputs import Output, stable_id

Headers = list[tuple[str, bytes]]


PostChange = Annotated[
    Literal["edited", "deleted", "erased"] | None,
    Meta(description="Since the alert; `erased` if outside their enrolment. Null on Kafka."),
]


AnswerDate = Annotated[
    date | None, Meta(description="The participant's date of the answer. Null if it is undated.")
]
HasTime = Annotated[bool, Meta(description="False if only `date` was given, and no time of day.")]
Offset = Annotated[int | None, Meta(description="The offset that its time was written with.")]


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
    change: PostChange = None


class Excerpt(Struct, frozen=True):
    """The part of a post from `start` to `end`, in code points."""

    text: str
    start: int
    end: int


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
    erased: Annotated[
        bool,
        Meta(description="The lists are empty, since their enrolment has left out these days."),
    ] = False
    findings: Annotated[
        list[Finding], Meta(description="What changed or differs most. Five at most.")
    ] = []


class ChangeEvidence(Struct, kw_only=True):
    since: Annotated[date, Meta(description="The first day of the change.")]
    last_date: Annotated[date, Meta(description="The day on which it had lasted long enough.")]
    findings: Annotated[list[Finding], Meta(description="What changed most. Five at most.")]
    erased: Annotated[
        bool,
        Meta(description="The list is empty, since their enrolment has left out these days."),
    ] = False


class Validation(Struct, kw_only=True):
    """What the model is worth on this study's own labelled people."""

    cohort_size: Annotated[int, Meta(description="Labelled people with enough data.")]
    reference_size: Annotated[int, Meta(description="Labelled people of an earlier study.")]
    balanced_accuracy: Annotated[float | None, Meta(description="On held-out people.")]
    interval: Annotated[tuple[float, float] | None, Meta(description="Its 95% interval.")]
    p_value: Annotated[float | None, Meta(description="Of this window's test, if it had one.")]
    beats_chance: Annotated[bool, Meta(description="Whether it is shown to work, and may alert.")]
    summary: Annotated[str, Meta(description="The same in plain words. Show it with the alert.")]
    tested: Annotated[int | None, Meta(description="People who were left out and scored.")] = None
    right: Annotated[int | None, Meta(description="Those of them for whom it was right.")] = None
    flagged: Annotated[int | None, Meta(description="Those of them whom it flagged.")] = None
    flagged_positive: Annotated[int | None, Meta(description="Those who were positive.")] = None
    shown_on: Annotated[date | None, Meta(description="Since when it beats chance.")] = None
    held: Annotated[str | None, Meta(description="Why its alerts are held, if they are.")] = None
    people: Annotated[
        int | None,
        Meta(
            description="If set, `tested` and its parts count repeated answers of so many people."
        ),
    ] = None


class BaseAlert(Output, tag_field="kind", kw_only=True):
    """The fields that alerts of every kind have."""

    id: Annotated[str, Meta(description="The same whenever this alert is delivered again.")]
    participant: str
    task: Task
    time: Annotated[datetime, Meta(description="Of the deciding post or answer, or window's end.")]
    score: Annotated[
        float, Meta(description="The statistic, share of votes, probability or rise; 1 if urgent.")
    ]
    model: str
    episode: Annotated[int, Meta(description="1 for the first alert of this task and model.")]

    @property
    def kind(self) -> str:
        """The name of the alert's kind, such as `text` or `behavior`."""
        return str(self.__struct_config__.tag)


class TextAlert(BaseAlert, tag="text", kw_only=True):
    """Someone's posts call for a look. It is no diagnosis."""

    posts_read: int
    policy: str
    threshold: float
    evidence: TextEvidence

    def with_posts(self, posts: list[PostEvidence]) -> TextAlert:
        """Return it with other versions of its posts, and steps that still add up to its score."""
        rest = self.score - sum(post.step for post in posts)
        return replace(self, evidence=replace(self.evidence, posts=posts, other_steps=rest))


class BehaviorAlert(BaseAlert, tag="behavior", kw_only=True):
    """Someone's days call for a look. It is no diagnosis."""

    evidence: BehaviorEvidence
    validation: Validation


class ChangeAlert(BaseAlert, tag="change", kw_only=True):
    """Someone's life has shifted from their own usual, and stayed so. It is no diagnosis."""

    threshold: float
    alerts_per_person_year: Annotated[float, Meta(description="The budget behind `threshold`.")]
    evidence: ChangeEvidence


class UrgentPost(Struct, tag_field="type", tag="post", kw_only=True):
    """A post in which the writer speaks of dying or of hurting themselves."""

    id: str
    time: datetime
    sentences: Annotated[list[Excerpt], Meta(description="Those that say so. Five at most.")]
    context: Annotated[
        Excerpt | None,
        Meta(description="The post, or of a long one 5,000 characters round the first sentence."),
    ]
    length: Annotated[int, Meta(description="Of the whole post, in characters.")]
    revised_at: datetime | None = None
    change: PostChange = None


class Answers(Struct, kw_only=True):
    """One version of a questionnaire."""

    time: datetime
    score: float | None
    items: list[int | None] | None
    date: AnswerDate = None
    has_time: HasTime = True
    utc_offset_s: Offset = None


class UrgentQuestionnaire(Answers, tag_field="type", tag="questionnaire", kw_only=True):
    """A questionnaire with an answer or a total that cannot wait."""

    instrument: str
    reasons: Annotated[
        list[str], Meta(description="In plain words. Empty if a correction has left none.")
    ]
    earlier: Annotated[
        list[Answers],
        Meta(description="What it said before corrections: the first and the latest nine."),
    ] = []
    removed: Annotated[bool, Meta(description="It has since been removed as a label.")] = False


UrgentEvent = UrgentPost | UrgentQuestionnaire


class UrgentEvidence(Struct, kw_only=True):
    """A message has one event. The stored alert gains those that join it."""

    events: Annotated[list[UrgentEvent], Meta(description="In order of arrival; 50 at most.")]


class UrgentAlert(BaseAlert, tag="urgent", kw_only=True):
    """One post or questionnaire calls for a look now. It is no diagnosis."""

    past: Annotated[bool, Meta(description="The event was weeks old on arrival: page nobody.")]
    evidence: UrgentEvidence
    joins: Annotated[
        str | None, Meta(description="The id of the open alert to which this one adds its event.")
    ] = None


class DatedTotal(Struct, frozen=True):
    """A questionnaire's total, and when it was answered."""

    time: datetime
    score: float
    date: AnswerDate = None
    has_time: HasTime = True
    utc_offset_s: Offset = None


class WorseningEvidence(Struct, kw_only=True):
    """The alert's score is the total of `answer` less `baseline`."""

    instrument: str
    answer: DatedTotal
    recent: Annotated[list[DatedTotal], Meta(description="Oldest first; three at most.")]
    baseline: Annotated[float, Meta(description="The median of `recent`.")]
    cutoff: float
    undone: Annotated[
        str | None,
        Meta(description="Why it is no worsening any more, in plain words. Null on Kafka."),
    ] = None


class WorseningAlert(BaseAlert, tag="worsening", kw_only=True):
    """A questionnaire's total is reliably above the person's recent ones. It is no diagnosis."""

    threshold: Annotated[float, Meta(description="The least rise that alerts, in points.")]
    past: Annotated[bool, Meta(description="The answer was weeks old by then: page nobody.")]
    evidence: WorseningEvidence


def answer_date(alert: BaseAlert) -> date | None:
    """Return the date of the answer that raised an alert, if a dated one did."""
    if isinstance(alert, WorseningAlert):
        return alert.evidence.answer.date
    first = alert.evidence.events[0] if isinstance(alert, UrgentAlert) else None
    return first.date if isinstance(first, UrgentQuestionnaire) else None


@dataclass(frozen=True)
class AlertKind:
    """One kind of alert. Its topic, schema, filters and metrics all follow from this."""

    message: type[BaseAlert]
    label: str
    """The kind's name on a page."""
    source: str
    """What it is raised from, to complete "an alert from ..."."""

    @property
    def name(self) -> str:
        return str(self.message.__struct_config__.tag)

    @property
    def topic(self) -> str:
        """Each kind has its own, so that no consumer meets a message that it cannot read."""
        return f"alerts.{self.name}"


Alert = TextAlert | BehaviorAlert | UrgentAlert | ChangeAlert | WorseningAlert
ALERT_KINDS = {
    kind.name: kind
    for kind in (
        AlertKind(TextAlert, "Text", "posts"),
        AlertKind(BehaviorAlert, "Behaviour", "behaviour"),
        AlertKind(UrgentAlert, "Urgent", "one post or questionnaire"),
        AlertKind(ChangeAlert, "Change", "a change in daily life"),
        AlertKind(WorseningAlert, "Worsening", "worsening answers"),
    )
}


def alert_id(participant: str, task: str, model: str, *cause: object) -> str:
    """Return the id of the alert that `cause` raises.

    A count alone is no cause: a restore puts counts back, and the next alert would take an id that
    subscribers have already seen.
    """
    return stable_id(participant, task, model, *cause)


def joining_id(open_id: str, own_id: str) -> str:
    """Return the id of a message that joins an alert, from which `stored_id` finds that alert."""
    return f"{open_id}_{own_id}"


def stored_id(message_id: str) -> str:
    """Return the id under which the alert of any message is stored."""
    return message_id.partition("_")[0]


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


decode_alert = msgspec.json.Decoder(Alert).decode
