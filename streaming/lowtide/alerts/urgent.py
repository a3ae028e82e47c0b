"""Raises an urgent alert on one post or questionnaire, or adds it to one that is open."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date
from functools import cached_property
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from lowtide.config.instruments import plain_name
from lowtide.config.labels import LabelSettings
from lowtide.config.study import UrgentSettings
from lowtide.events.alerts import (
    Answers,
    Excerpt,
    UrgentAlert,
    UrgentEvent,
    UrgentEvidence,
    UrgentPost,
    UrgentQuestionnaire,
    alert_id,
    joining_id,
)
from lowtide.events.inputs import (
    DAY_MS,
    Label,
    LabelRemoved,
    Post,
    PostEvent,
    Task,
    milliseconds,
    moment,
)
from lowtide.events.revisions import revision
from lowtide.store.alerts import ParticipantAlerts, publish_alert
from lowtide.store.reviews import Change, Update
from lowtide.urgent import Statement, StatementFinder

from .text import MOST_CHARACTERS

MODEL = "rules"
_MOST_VERSIONS = 10


class _Risk(NamedTuple):
    """An event that staff must be told of."""

    event: UrgentEvent
    task: Task
    time: int
    is_past: bool
    cause: tuple[object, ...]
    """What tells it from every other, for the alert's id."""


class UrgentRules:
    """Applies a study's settings. Giving it the same event twice changes nothing.

    `arrived` is always when Kafka got the event, in Unix milliseconds.
    """

    def __init__(self, settings: UrgentSettings, labels: LabelSettings) -> None:
        self._settings, self._labels = settings, labels
        self._reads_posts = settings.enabled and settings.posts
        self._past_after_ms = settings.past_after_days * DAY_MS

    @cached_property
    def finder(self) -> StatementFinder:
        """It is made at the first use, since checking questionnaires needs no encoder."""
        settings = self._settings
        return StatementFinder(settings.phrases, encoder=settings.encoder and self._reads_posts)

    def statements(self, events: Sequence[PostEvent]) -> list[list[Statement]]:
        """Return what `check_post` needs to know of each event's text."""
        texts = [
            event.text if isinstance(event, Post) and (self._reads_posts or revision(event)) else ""
            for event in events
        ]
        return self.finder.find_all(texts)

    def is_past(self, event: PostEvent, arrived: int) -> bool:
        """Tell whether it is a post that was written too long ago for its alert to page anyone."""
        return isinstance(event, Post) and arrived - _written(event) > self._past_after_ms

    def check_post(
        self, alerts: ParticipantAlerts, event: PostEvent, statements: list[Statement], arrived: int
    ) -> None:
        """Act on a new post, an edit or a deletion.

        Alerts that quote an earlier version get the new one. An edit alerts again only if it says
        something new.
        """
        is_urgent = self._reads_posts and bool(statements)
        if not (is_urgent or revision(event)):
            return
        new = risk = None
        if isinstance(event, Post):
            new = _evidence(event, statements)
            if is_urgent:
                cause = new.id, new.revised_at
                risk = self._risk(new, "self_harm", _written(event), arrived, *cause)
        is_news, holders = True, []
        for alert, at, old in _events(alerts.quoting(UrgentAlert, event.id)):
            if isinstance(old, UrgentPost) and alerts.quotes(old, event.id):
                revised = _revised_post(old, new)
                said = {each.text for each in old.sentences}
                is_news &= old.change != "erased" and not said >= {
                    s.text for s in revised.sentences
                }
                holders.append(_with_event(alerts, alert, at, revised))
        if risk and is_news and not _add_to_any(alerts, holders, risk, "edited", arrived):
            _raise_or_join(alerts, risk, arrived)

    def check_label(
        self, alerts: ParticipantAlerts, label: Label, arrived: int, day: date | None = None
    ) -> None:
        """Act on a questionnaire of `day`, even one whose other answers make it no label.

        Alerts that show an earlier version get the new one. A correction alerts again only if it
        adds risk.
        """
        if not (name := label.instrument):
            return
        time = moment(milliseconds(label.time))
        score = self._labels.total(name, label.score, label.items)
        answers = Answers(time=time, score=score, items=label.items)
        held = _versions_held(alerts, name, label, score)
        old = held[-1][2] if held else None
        if old and _is_repeat(answers, old):
            return
        if old and not label.items and self._urgent_items(name, old):
            answers.items = old.items  # A total alone does not take an answer back.
        found = self._findings(name, answers)
        is_usable = answers.score is not None and not self._labels.impossibility(
            name, label.score, label.items
        )
        if not (found or (old and is_usable)):
            return
        new = UrgentQuestionnaire(
            time=time,
            instrument=name,
            score=answers.score,
            items=answers.items,
            date=day,
            has_time=not label.date,
            utc_offset_s=label.utc_offset_s,
            reasons=[reason for _, reason in found.values()],
            earlier=_versions(old) if old else [],
        )
        task = "self_harm" if self._urgent_items(name, new) else self._task_of(label)
        # The same answers can come back after a correction, and must then get another id.
        corrected = [(alert.id, len(alerts.review(alert.id).updates)) for alert, _, _ in held]
        # One with no date may well be today's.
        dated = milliseconds(time) or arrived
        risk = self._risk(new, task, dated, arrived, plain_name(name), answers, corrected)
        before = self._findings(name, old) if old else {}
        holders = [_with_event(alerts, alert, at, new) for alert, at, _ in held]
        is_news = any(value > before.get(key, (-inf,))[0] for key, (value, _) in found.items()) or (
            bool(found) and not risk.is_past and all(alert.past for alert in holders)
        )
        is_news &= self._settings.enabled and self._settings.questionnaires
        told = _add_to_any(alerts, holders, risk, "corrected", arrived) if is_news else None
        for alert in holders:
            if alert is not told:
                _record(alerts, alert, Update(arrived, "corrected", name, adds_risk=False))
        if is_news and not told:
            _raise_or_join(alerts, risk, arrived)

    def check_removal(self, alerts: ParticipantAlerts, event: LabelRemoved, arrived: int) -> None:
        """Show that a questionnaire is no longer a label. Its answers were given all the same."""
        for alert, at, old in _questionnaires(alerts, event.instrument or ""):
            if milliseconds(old.time) == milliseconds(event.time) and not old.removed:
                alert = _with_event(alerts, alert, at, replace(old, removed=True))
                _record(alerts, alert, Update(arrived, "removed", old.instrument, adds_risk=False))

    def _risk(
        self, event: UrgentEvent, task: Task, time: int, arrived: int, *cause: object
    ) -> _Risk:
        is_past = arrived - time > self._past_after_ms
        return _Risk(event, task, min(time, arrived), is_past, cause)

    def _task_of(self, label: Label) -> Task:
        if label.task in self._labels.all_tasks:
            return label.task
        known = self._labels.instrument(label.instrument)
        return known.task if known else "self_harm"

    def _findings(self, name: str, answers: Answers) -> dict[str, tuple[float, str]]:
        """Return the value of each urgent item and total, and why it is urgent."""
        return self._urgent_items(name, answers) | self._urgent_total(name, answers)

    def _urgent_items(self, name: str, answers: Answers) -> dict[str, tuple[float, str]]:
        known, given = self._labels.instrument(name), dict(enumerate(answers.items or (), 1))
        greatest = known.greatest_answer if known else inf
        subjects = {known.risk_item: ", on thoughts of death or self-harm,"} if known else {}
        return {
            f"item {number}": (
                answer,
                f"Item {number}{subjects.get(number, '')} was answered {answer}, which is above 0.",
            )
            for number in self._settings.urgent_items(name, known.risk_item if known else None)
            if 0 < (answer := given.get(number) or 0) <= greatest
        }

    def _urgent_total(self, name: str, answers: Answers) -> dict[str, tuple[float, str]]:
        known, least = self._labels.instrument(name), self._settings.urgent_total(name)
        score, items = answers.score, answers.items or []
        # Skipped items and codes for them can only hide a higher total.
        answered = sum(known.points(items) if known else filter(None, items))
        if score is None or score < answered or (known and score > known.greatest_total):
            score = answered
        if least is None or score < least:
            return {}
        return {
            "total": (score, f"The total is {score:g}, and {least:g} or more calls for a look.")
        }


def _written(post: Post) -> int:
    time = milliseconds(post.time)
    return max(time, milliseconds(post.revised_at)) if post.revised_at else time


def _raise_or_join(alerts: ParticipantAlerts, risk: _Risk, arrived: int) -> None:
    for alert in alerts.with_room(risk.time):
        if alert.past == risk.is_past and alerts.review(alert.id).status == "open":
            joined = _with_event(alerts, alert, len(alert.evidence.events), risk.event)
            _add_to_any(alerts, [joined], risk, "joined", arrived)
            return
    # Numbered apart, since a current post may be read before past ones that came earlier.
    number = 1 + alerts.count_urgent(risk.task, is_past=risk.is_past)
    alerts.add(_alert(alerts.participant, risk, number), arrived)


def _add_to_any(
    alerts: ParticipantAlerts,
    holders: Sequence[UrgentAlert],
    risk: _Risk,
    change: Change,
    arrived: int,
) -> UrgentAlert | None:
    """Tell staff and subscribers of a risk through an open alert that holds its event.

    Returns that alert, or None if none of `holders` can.
    """
    for alert in holders:
        if alerts.review(alert.id).status == "open" and (risk.is_past or not alert.past):
            own = _alert(alerts.participant, risk, alert.episode)
            publish_alert(
                alerts.commit,
                replace(own, id=joining_id(alert.id, own.id), past=alert.past, joins=alert.id),
            )
            name = "post" if isinstance(risk.event, UrgentPost) else risk.event.instrument
            graver = replace(alert, task="self_harm") if risk.task == "self_harm" else alert
            alerts.revise(graver)
            _record(alerts, graver, Update(arrived, change, name, adds_risk=True))
            return alert
    return None


def _record(alerts: ParticipantAlerts, alert: UrgentAlert, update: Update) -> None:
    """Bring an alert's review up to date with its evidence."""
    review = alerts.review(alert.id)
    is_corrected = not any(isinstance(e, UrgentPost) or e.reasons for e in alert.evidence.events)
    updates = (*review.updates, update)
    alerts.save_review(
        alert.id, replace(review, task=alert.task, updates=updates, is_corrected=is_corrected)
    )


def _alert(participant: str, risk: _Risk, number: int) -> UrgentAlert:
    return UrgentAlert(
        id=alert_id(participant, risk.task, MODEL, *risk.cause),
        participant=participant,
        task=risk.task,
        time=moment(risk.time),
        score=1.0,
        model=MODEL,
        episode=number,
        past=risk.is_past,
        evidence=UrgentEvidence(events=[risk.event]),
    )


def _events(alerts: Sequence[UrgentAlert]) -> Iterator[tuple[UrgentAlert, int, UrgentEvent]]:
    for alert in alerts:
        for at, event in enumerate(alert.evidence.events):
            yield alert, at, event


def _with_event(
    alerts: ParticipantAlerts, alert: UrgentAlert, at: int, event: UrgentEvent
) -> UrgentAlert:
    """Store an alert with an event put at a position, and return it."""
    events = alert.evidence.events
    revised = replace(
        alert, evidence=UrgentEvidence(events=[*events[:at], event, *events[at + 1 :]])
    )
    alerts.revise(revised)
    return revised


def _questionnaires(
    alerts: ParticipantAlerts, instrument: str
) -> Iterator[tuple[UrgentAlert, int, UrgentQuestionnaire]]:
    name = plain_name(instrument)
    for alert, at, event in _events(alerts.on_questionnaires()):
        if isinstance(event, UrgentQuestionnaire) and plain_name(event.instrument) == name:
            yield alert, at, event


def _versions_held(
    alerts: ParticipantAlerts, instrument: str, label: Label, score: float | None
) -> list[tuple[UrgentAlert, int, UrgentQuestionnaire]]:
    """Return, for each alert that has one, the questionnaire that a label repeats or corrects."""
    found = _questionnaires(alerts, instrument)
    return [*{each[0].id: each for each in found if _is_version(label, each[2], score)}.values()]


def _is_version(label: Label, old: UrgentQuestionnaire, score: float | None) -> bool:
    times = {milliseconds(each.time) for each in (old, *old.earlier)}
    if label.corrects is not None and milliseconds(label.corrects) in times:
        return True
    # Two without a date may be weeks apart, so only the same answers make them one.
    is_told_apart = milliseconds(label.time) or (label.items, score) == (old.items, old.score)
    return milliseconds(label.time) in times and bool(is_told_apart)


def _is_repeat(new: Answers, old: UrgentQuestionnaire) -> bool:
    """A file that is read again brings back a version that was corrected under another time."""
    *earlier, current = (
        Answers(time=each.time, score=each.score, items=each.items) for each in _versions(old)
    )
    is_same_total = (new.time, new.score, new.items) == (old.time, old.score, None)
    return new == current or is_same_total or (new in earlier and new.time != old.time)


def _versions(old: UrgentQuestionnaire) -> list[Answers]:
    current = Answers(**{name: getattr(old, name) for name in Answers.__struct_fields__})
    first, *later = [*old.earlier, current]
    return [first, *later[1 - _MOST_VERSIONS :]]


def _revised_post(old: UrgentPost, new: UrgentPost | None) -> UrgentPost:
    """Return what an alert shows of a post after an edit, or with None after its deletion."""
    if new is None:
        return replace(old, sentences=[], context=None, length=0, change="deleted")
    # A wider enrolment has brought it back, or a restore has left it to wait for this wording.
    if not old.context and old.change != "deleted":
        return new
    if not old.context or milliseconds(new.revised_at or 0) <= milliseconds(old.revised_at or 0):
        return old
    is_same = (old.context, old.sentences) == (new.context, new.sentences)
    return replace(new, change=old.change if is_same else "edited")


def _evidence(post: Post, statements: list[Statement]) -> UrgentPost:
    sentences = [Excerpt(each.text, each.start, each.end) for each in statements]
    middle = sentences[0].start if sentences else 0
    start = max(min(middle - MOST_CHARACTERS // 2, len(post.text) - MOST_CHARACTERS), 0)
    text = post.text[start : start + MOST_CHARACTERS]
    return UrgentPost(
        id=post.id,
        time=moment(milliseconds(post.time)),
        sentences=sentences,
        context=Excerpt(text, start, start + len(text)),
        length=len(post.text),
        revised_at=moment(milliseconds(post.revised_at)) if post.revised_at else None,
    )
