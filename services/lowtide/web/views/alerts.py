"""One alert, and the evidence on which it was raised."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import singledispatch
from typing import NamedTuple

from msgspec.structs import replace

from lowtide.alerts.text import MOST_CHARACTERS
from lowtide.change.findings import Finding
from lowtide.events.alerts import (
    BaseAlert,
    BehaviorAlert,
    ChangeAlert,
    Excerpt,
    PostEvidence,
    TextAlert,
    UrgentPost,
)
from lowtide.relevance.trends import Trend
from lowtide.ss3.explanation import strongest_weight
from lowtide.ss3.model import Word
from lowtide.wording.alerts import findings, findings_by_heading, in_local_time

from .charts import Chart, finding_chart, score_history_chart, trend_chart
from .study import ScoreHistory, StudyView, person_zone, score_histories

_TRENDS_DRAWN = 4
_READ_AT_A_GLANCE = 1_500


@dataclass(frozen=True)
class Evidence:
    alert: BaseAlert
    chart: Chart | None
    posts: list[ShownPost]
    strongest: float = 0
    """The greatest weight of any word in the posts, which gets the deepest colour."""
    score_history: ScoreHistory | None = None
    opening: dict[str, list[str]] = field(default_factory=dict)
    """What an alert on someone's days opens with: each line, and the findings listed under it."""
    findings: list[tuple[Finding, Chart]] = field(default_factory=list)
    trends: list[tuple[Trend, Chart]] = field(default_factory=list)
    """Drawn only for a behaviour alert in which nothing was found."""


def evidence(alert: BaseAlert, view: StudyView) -> Evidence:
    """Gather what an alert's page shows, in its participant's local time."""
    return _evidence(in_local_time(alert, view.zones(alert.participant)), view)


@singledispatch
def _evidence(alert: BaseAlert, view: StudyView) -> Evidence:
    """A kind with charts or posts registers its own."""
    return Evidence(alert, None, [])


@_evidence.register
def _daily_life_evidence(alert: BehaviorAlert | ChangeAlert, view: StudyView) -> Evidence:
    opening = findings_by_heading(alert)
    drawn, trends = [(each, finding_chart(each)) for each in findings(alert)], []
    if isinstance(alert, BehaviorAlert) and not drawn:
        window = alert.evidence.first_date, alert.evidence.last_date
        moving = [each for each in alert.evidence.trends if each.moves]
        trends = [(each, trend_chart(each, *window)) for each in moving[:_TRENDS_DRAWN]]
    return Evidence(alert, None, [], opening=opening, findings=drawn, trends=trends)


@_evidence.register
def _text_evidence(alert: TextAlert, view: StudyView) -> Evidence:
    posts = [shown_post(post) for post in alert.evidence.posts]
    strongest = strongest_weight([word for post in alert.evidence.posts for word in post.words])
    zone = person_zone(view, alert.participant)
    score_history = score_histories(view, alert.participant, [alert.task], zone).get(alert.task)
    chart = (
        score_history_chart(score_history, alert.time.astimezone(zone)) if score_history else None
    )
    return Evidence(alert, chart, posts, strongest, score_history)


class Passage(NamedTuple):
    """Some of a post's text, and its weighed words with their offsets into that part."""

    text: str
    words: list[Word]


class ShownPost(NamedTuple):
    post: PostEvidence
    start: Passage
    """The whole text, unless `is_cut`."""
    is_cut: bool
    sentences: list[Passage]
    """For a long post only: the sentences that counted for the alert, in reading order."""


def shown_post(post: PostEvidence) -> ShownPost:
    def passage(text: str, start: int) -> Passage:
        within = (w for w in post.words if start <= w.start and w.end <= start + len(text))
        return Passage(text, [replace(w, start=w.start - start, end=w.end - start) for w in within])

    text = post.text or ""
    counted = [each for each in post.sentences if each.positive > each.negative]
    strongest = (counted or post.sentences[:1]) if len(text) > _READ_AT_A_GLANCE else []
    sentences = [passage(s.text, s.start) for s in sorted(strongest, key=lambda s: s.start)]
    return ShownPost(post, passage(text, 0), len(text) >= MOST_CHARACTERS, sentences)


def marked_sentences(post: UrgentPost) -> Iterator[tuple[str, bool]]:
    """Cut an urgent post into parts, and tell of each whether it is a sentence that alerted.

    An ellipsis stands for text that was not kept.
    """
    if not (context := post.context):
        return
    position = 0
    for sentence in post.sentences:
        yield _between(context, position, sentence.start), False
        yield sentence.text, True
        position = sentence.end
    yield _between(context, position, post.length), False


def _between(context: Excerpt, start: int, end: int) -> str:
    kept = context.text[max(start - context.start, 0) : max(end - context.start, 0)]
    before, after = start < min(context.start, end), max(context.end, start) < end
    return f"{'… ' * before}{kept}{' … ' * after}"
