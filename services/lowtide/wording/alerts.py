"""An alert and its evidence, in a few lines of plain text.

Dates are those of the alert's own times, so give each function what `in_local_time` has returned.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime
from functools import singledispatch
from heapq import nlargest
from textwrap import shorten
from typing import TypeVar
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from lowtide.change.findings import OTHERS, Finding, finding_sentence, trend_findings
from lowtide.events.alerts import (
    ALERT_KINDS,
    Alert,
    BaseAlert,
    BehaviorAlert,
    ChangeAlert,
    PostEvidence,
    TextAlert,
    UrgentAlert,
    UrgentPost,
    Validation,
    WorseningAlert,
    answer_date,
)
from lowtide.events.inputs import milliseconds
from lowtide.features.participants import zone_at
from lowtide.features.timeline import Zones
from lowtide.wording import counted, printable, task_name

INSEPARABLE_TASKS = frozenset(("depression", "self_harm"))
INSEPARABLE = (
    "The text models cannot tell depression from self-harm, so take alerts for both as one "
    "finding, and an alert for one as no sign against the other."
)

_TAKEN_BACK: dict[str | None, str] = {
    "edited": "edited by its writer",
    "deleted": "deleted by its writer",
    "erased": "erased, as it lies outside their enrolment",
}
_WRITING = {
    "depression": "people with depression",
    "anorexia": "people with anorexia",
    "self_harm": "people who harm themselves",
}
_ERASED = "Its days have been erased, as they lie outside this person's enrolment."
_SHOWN = 3
_EXCERPT_CHARACTERS = 88

_Timed = TypeVar("_Timed", bound=BaseAlert | PostEvidence | UrgentPost)


def in_local_time(timed: _Timed, zones: Zones) -> _Timed:
    """Return a post, or an alert with its posts, by the clock of the participant's `zones`."""
    changes: dict[str, object] = {}
    if isinstance(timed, TextAlert):
        posts = [in_local_time(post, zones) for post in timed.evidence.posts]
        changes["evidence"] = replace(timed.evidence, posts=posts)
    elif isinstance(timed, UrgentAlert):
        events = [
            in_local_time(event, zones) if isinstance(event, UrgentPost) else event
            for event in timed.evidence.events
        ]
        changes["evidence"] = replace(timed.evidence, events=events)
    zone = ZoneInfo(zone_at(zones, milliseconds(timed.time)))
    return replace(timed, time=timed.time.astimezone(zone), **changes)


def alert_date(alert: BaseAlert) -> date:
    """Return the date of the deciding post or answer, or the last of the days that were read."""
    if isinstance(alert, BehaviorAlert | ChangeAlert):
        return alert.evidence.last_date
    return answer_date(alert) or alert.time.date()


def clock(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M %Z}"


def source(alert: BaseAlert) -> str:
    """Complete "an alert from ...", so as to tell it from the person's others, with no quote."""
    if isinstance(alert, BehaviorAlert):
        return f"behaviour ({alert.model} model)"
    if not isinstance(alert, UrgentAlert):
        return ALERT_KINDS[alert.kind].source
    events = alert.evidence.events
    posts = sorted(event.time for event in events if isinstance(event, UrgentPost))
    forms = dict.fromkeys(each.instrument for each in events if not isinstance(each, UrgentPost))
    if forms:
        parts = [*forms, counted(len(posts), "post")] if posts else forms
        return f"{' and '.join(parts)} on {long_date(alert_date(alert))}"
    opening = "a post on" if len(posts) == 1 else f"{len(posts)} posts, the first on"
    return f"{opening} {long_date(posts[0].date())} at {posts[0]:%H:%M}"


def describe_alert(alert: Alert) -> str:
    """Return an alert and its evidence as lines for a terminal."""
    when = answer_date(alert) or clock(alert.time)
    heading = f"{when}  {alert.participant}  {alert.task}  ({alert.kind})"
    return "\n".join(map(printable, [heading, *(f"  {line}" for line in details(alert)), ""]))


@singledispatch
def headline(alert: BaseAlert) -> str:
    """Say briefly, and without quoting a post, what was found. Each kind registers its own."""
    return f"The {alert.model} model gives {alert.score:.2f}."


@singledispatch
def details(alert: BaseAlert) -> Iterator[str]:
    """Yield what was found, with the main evidence. Each kind registers its own."""
    yield headline(alert)


def findings(alert: BaseAlert) -> list[Finding]:
    """Return what changed or differs most in a person's days. Some kinds of alert have none."""
    if not isinstance(alert, BehaviorAlert | ChangeAlert) or alert.evidence.erased:
        return []
    if isinstance(alert, BehaviorAlert) and _is_before_findings(alert):
        evidence = alert.evidence
        return trend_findings(evidence.trends, evidence.first_date, evidence.last_date)
    # An earlier release's sentence did not say who the others were.
    return [replace(each, sentence=finding_sentence(each)) for each in alert.evidence.findings]


def findings_by_heading(alert: BehaviorAlert | ChangeAlert) -> dict[str, list[str]]:
    """Return the findings' sentences under their headings, or else say that there are none."""
    if not (found := findings(alert)):
        return {_no_finding(alert) if isinstance(alert, BehaviorAlert) else headline(alert): []}
    lines: dict[str, list[str]] = {}
    for each in found:
        whom = "their own earlier days" if each.against == "own_past" else OTHERS
        heading = f"Their days {_period(each.since, each.until)}, against {whom}:"
        lines.setdefault(heading, []).append(each.sentence)
    if len(found) < _SHOWN and isinstance(alert, BehaviorAlert):
        lines["No other measure that was compared clearly differs."] = []
    return lines


def behavior_verdict(alert: BehaviorAlert) -> str:
    period = _period(alert.evidence.first_date, alert.evidence.last_date)
    return f"The model flagged their days {period} as a possible sign of {task_name(alert.task)}."


def _is_before_findings(alert: BehaviorAlert) -> bool:
    """Tell an alert stored before there were findings, which has no counts of people either."""
    return not alert.evidence.findings and alert.validation.tested is None


def trust(alert: BaseAlert) -> str:
    """Say how far to trust an alert, in a few plain sentences."""
    if isinstance(alert, BehaviorAlert):
        return f"{validation_sentence(alert.validation)} It is no diagnosis."
    if isinstance(alert, ChangeAlert):
        return (
            "This compares the person with their own past, and is no diagnosis: illness, exams or "
            "travel can cause it. An average participant gets such an alert "
            f"{_how_often(alert.alerts_per_person_year)}."
        )
    if isinstance(alert, TextAlert):
        return (
            "The model weighs words, and cannot tell whom they are about or whether they are "
            "meant. It has not been tested on this study's people, so read the posts."
        )
    if isinstance(alert, UrgentAlert):
        return "Software raised this, and it can misread a joke or a quotation. Read it now."
    if isinstance(alert, WorseningAlert):
        return (
            f"The study alerts on a rise of {alert.threshold:g} or more above the median of recent "
            f"answers, to a total of {alert.evidence.cutoff:g} or more. These are the person's own "
            "answers, and no diagnosis."
        )
    return "Nothing is known of how often such an alert is right."


def validation_sentence(validation: Validation) -> str:
    """Say for how many people a behaviour model was right, and whether that beats chance."""
    if validation.balanced_accuracy is None:
        return (
            validation.held or "The model could not be tested. Take it as no better than guessing."
        )
    if validation.shown_on:
        verdict = "That beats chance, but it can still be wrong."
    else:  # An earlier release alerted after one test, or none.
        verdict = (
            validation.held or "Luck has not been ruled out, so give its alerts little weight."
        )
    tested = validation.cohort_size if validation.tested is None else validation.tested
    people = f"{tested:,} people with questionnaires"
    if validation.people:
        people = f"{tested:,} answers from {validation.people:,} people"
    if validation.reference_size:
        verdict = f"It also learnt from an earlier study. {verdict}"
    if validation.right is None:
        share = f"{validation.balanced_accuracy * 10:.0f} times in 10"
        return f"On {people} it was right about {share}, weighing both groups alike. {verdict}"
    flagged = "It flagged none of them."
    if validation.flagged:
        were = "was" if validation.flagged_positive == 1 else "were"
        flagged = (
            f"Of those it flagged, {validation.flagged_positive:,} of {validation.flagged:,} "
            f"{were} positive."
        )
    return f"Of {people} it was right for {validation.right:,}. {flagged} {verdict}"


def _how_often(per_year: float) -> str:
    if per_year >= 1.5:
        return f"about {per_year:.0f} times a year"
    if per_year > 2 / 3:
        return "about once a year"
    return f"about once in {1 / per_year:.0f} years" if per_year > 0 else "hardly ever"


def long_date(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def _period(first: date, last: date) -> str:
    if first == last:
        return f"on {long_date(last)}"
    start = f"{first.day} {first:%B}" if first.year == last.year else long_date(first)
    return f"from {start} to {long_date(last)}"


@headline.register
def _text_headline(alert: TextAlert) -> str:
    evidence = alert.evidence
    writing = f"the writing of {_WRITING.get(alert.task, f'people labelled {alert.task}')}"
    days = sorted(post.time.date() for post in evidence.posts if post.step > 0)
    if not days:
        return f"Their posts up to {long_date(alert.time.date())} resemble {writing}."
    # Only the strongest posts are kept, so the others may count either way.
    posts = f"{'At least ' if evidence.other_posts else ''}{counted(len(days), 'post')}"
    verb = "resembles" if len(days) == 1 else "resemble"
    return f"{posts} {_period(days[0], days[-1])} {verb} {writing}."


@headline.register
def _behavior_headline(alert: BehaviorAlert) -> str:
    evidence = alert.evidence
    period = _period(evidence.first_date, evidence.last_date)
    if not (found := findings(alert)):
        return f"The model flagged their days {period}. {_no_finding(alert)}"
    first = next((each for each in found if each.against == "own_past"), found[0])
    if first.against == "own_past":
        return f"Since {long_date(first.since)}: {_continued(first)}"
    return f"F{period[1:]}: {_continued(first)}"


def _no_finding(alert: BehaviorAlert) -> str:
    kept = "that this alert kept " if _is_before_findings(alert) else ""
    return _ERASED if alert.evidence.erased else f"But no measure {kept}clearly differs."


@headline.register
def _change_headline(alert: ChangeAlert) -> str:
    since = long_date(alert.evidence.since)
    if found := findings(alert):
        return f"Since {since}: {_continued(found[0])}"
    rest = _ERASED if alert.evidence.erased else "No one measure clearly differs by itself."
    return f"Their days have been unlike their usual since {since}. {rest}"


def _continued(finding: Finding) -> str:
    return finding.sentence[0].lower() + finding.sentence[1:]


@details.register
def _text_lines(alert: TextAlert) -> Iterator[str]:
    yield headline(alert)
    for post in alert.evidence.posts[:_SHOWN]:
        yield f"{post.step:+.1f}  {_excerpt(post)}"
        if words := _top_words(post):
            yield f"      words: {', '.join(words)}"
    yield trust(alert)
    if alert.task in INSEPARABLE_TASKS:
        yield INSEPARABLE


def _excerpt(post: PostEvidence) -> str:
    if post.text is None:
        return f"({_TAKEN_BACK.get(post.change, 'text not kept')})"
    is_further_on = post.sentences and post.sentences[0].start > _EXCERPT_CHARACTERS / 2
    text = f"... {post.sentences[0].text}" if is_further_on else post.text
    edited = " (edited since)" if post.change else ""
    return f'"{shorten(text, _EXCERPT_CHARACTERS, placeholder=" ...")}"{edited}'


def _top_words(post: PostEvidence) -> list[str]:
    weights: dict[str, float] = defaultdict(float)
    for word in post.words:
        weights[word.text.lower()] += word.positive - word.negative
    return [word for word in nlargest(6, weights, key=weights.__getitem__) if weights[word] > 0]


@details.register
def _daily_life_lines(alert: BehaviorAlert | ChangeAlert) -> Iterator[str]:
    if isinstance(alert, BehaviorAlert):
        yield from (behavior_verdict(alert), trust(alert))
    for heading, sentences in findings_by_heading(alert).items():
        yield from (heading, *(f"- {each}" for each in sentences))
    if isinstance(alert, BehaviorAlert):
        yield f"In detail: {alert.validation.summary}"
    else:
        yield trust(alert)


def _past(alert: UrgentAlert | WorseningAlert) -> str:
    return f"This is past: it dates from {alert_date(alert)}, and paged nobody."


@headline.register
def _urgent_headline(alert: UrgentAlert) -> str:
    events = alert.evidence.events
    posts = sum(isinstance(event, UrgentPost) for event in events)
    forms = sum(not isinstance(event, UrgentPost) and bool(event.reasons) for event in events)
    corrected = len(events) - posts - forms
    found = [
        posts
        and f"The writer may speak of dying or of hurting themselves in {counted(posts, 'post')}.",
        forms and f"Answers call for a look in {counted(forms, 'questionnaire')}.",
        corrected
        and f"Corrections have left nothing urgent in {counted(corrected, 'questionnaire')}.",
        alert.past and _past(alert),
    ]
    return " ".join(sentence for sentence in found if isinstance(sentence, str))


@details.register
def _urgent_lines(alert: UrgentAlert) -> Iterator[str]:
    yield headline(alert)
    for event in alert.evidence.events:
        if not isinstance(event, UrgentPost):
            name = event.instrument + (", as corrected" if event.earlier else "")
            yield f"- {name}: {' '.join(event.reasons) or 'Nothing in it is urgent.'}"
        elif event.sentences:
            yield from (f'- "{sentence.text}"' for sentence in event.sentences)
        else:
            yield f"- The post that said so has been {_TAKEN_BACK[event.change]}."


@headline.register
def _worsening_headline(alert: WorseningAlert) -> str:
    found = alert.evidence
    rise = f"from a recent {found.baseline:g} to {found.answer.score:g}"
    if found.undone:
        return f"Their {found.instrument} total's rise {rise} is undone. {found.undone}"
    past = f" {_past(alert)}" * alert.past
    return f"Their {found.instrument} total rose {rise}.{past}"


@details.register
def _worsening_lines(alert: WorseningAlert) -> Iterator[str]:
    yield headline(alert)
    for each in (*alert.evidence.recent, alert.evidence.answer):
        yield f"- {each.date or each.time.date()}: {each.score:g}"
    yield trust(alert)
