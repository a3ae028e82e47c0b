"""Adds, corrects and removes a participant's labels, through Kafka like anyone's."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Annotated

from fastapi import Form, HTTPException, Response
from msgspec.structs import replace

from lowtide.alerts.urgent import UrgentRules
from lowtide.config.instruments import plain_name
from lowtide.config.study import LabelSettings
from lowtide.events.alerts import UrgentAlert, UrgentQuestionnaire
from lowtide.events.inputs import EARLIEST_TIME_MS, Label, LabelRemoved, milliseconds, moment
from lowtide.events.label_dates import LabelTime
from lowtide.events.legible import RefusedLabel, legible
from lowtide.results.reader import partition_for
from lowtide.store.alerts import ParticipantAlerts
from lowtide.store.participants import LABELS, Labels, StoredLabel
from lowtide.wording import task_name

from ..views.study import StudyView
from .requests import FORM, Administrator, Text, UserRequest, redirect, require_known, send
from .routing import page_router

_ITEMS = re.compile(r"((\d{1,2}|-)([\s,;]+|$)){0,200}", re.ASCII)


router = page_router()


@router.post("/participant/label", dependencies=FORM, status_code=303)
def add_label(
    user_request: Administrator,
    participant: Text,
    task: Text,
    answer: Annotated[str, Form(description="`positive`, `negative` or an instrument's name.")],
    score: Annotated[float | None, Form(ge=0, allow_inf_nan=False)] = None,
    day: Annotated[date | None, Form(alias="date", description="Today, if absent.")] = None,
    items: Annotated[str, Form(description="The answers in order, with - if skipped.")] = "",
    corrects: Annotated[str, Form(description="The digest of the label that it replaces.")] = "",
) -> Response:
    """Send a label. It outranks the others of its date, and replaces one on the same instrument."""
    view, stored = user_request.view, _stored(user_request, participant)
    wrong = [_find(stored, task, corrects)] if corrects else []
    day = day or view.today_of(participant)
    try:
        new = _typed(view.study.labels, task, answer, score, items.strip())
        new = replace(new, time=_time_of(view, participant, stored, answer, day), date=day)
    except ValueError as error:
        when = LabelTime(view.store.now_ms())
        with suppress(ValueError):
            when = LabelTime(_time_of(view, participant, stored, answer, day), day)
        fields = {"task": task, "instrument": answer, "score": score, "items": items}
        fields |= when._asdict()
        for refused in legible({"participant": participant, **fields}):
            if isinstance(refused, RefusedLabel) and (done := _raise_alert(user_request, refused)):
                raise HTTPException(422, f"The label was not saved. {error} {done}") from None
        raise HTTPException(422, f"Nothing was saved. {error}") from None
    for other in stored.answers.get(task, []):
        if view.label_dates(participant)(other) == day:
            new = replace(new, time=max(new.time, other.time + 1))
            if plain_name(other.instrument or "") == plain_name(new.instrument or ""):
                wrong.append(other)
    while new.digest(task) in stored.removed:  # Otherwise it would be taken for a repeat.
        new = replace(new, time=new.time + 1)
    answers = list(new.items) if new.items else None
    label = Label(participant, task, new.time, new.positive, new.instrument, new.score, answers)
    label = replace(label, corrects=wrong[0].time if wrong else None, date=day)
    removals = [LabelRemoved(participant, task, old.time, old.instrument) for old in {*wrong}]
    described = (_describe(view, participant, each) for each in dict.fromkeys([new, *wrong]))
    values = ", in place of ".join(described)
    return _send(
        user_request,
        "corrected a label" if corrects else "labelled a participant",
        values,
        [label, *removals],
        lambda now: new in now and {*wrong}.isdisjoint(now),
    )


@router.post("/participant/label/remove", dependencies=FORM, status_code=303)
def remove_label(
    user_request: Administrator,
    participant: Text,
    task: Text,
    label: Annotated[str, Form(description="The label's digest, from the participant's page.")],
) -> Response:
    old = _find(_stored(user_request, participant), task, label)
    value = _describe(user_request.view, participant, old)
    removal = LabelRemoved(participant, task, old.time, old.instrument)
    return _send(user_request, "removed a label", value, [removal], lambda now: old not in now)


def _typed(
    settings: LabelSettings, task: str, answer: str, score: float | None, typed_items: str
) -> StoredLabel:
    """Return the label, as yet undated, or raise ValueError with what to correct."""
    if unknown := settings.unknown_task(task):
        raise ValueError(unknown)
    if answer in ("positive", "negative"):
        if score is not None or typed_items:
            raise ValueError("Choose the score's questionnaire.")
        return StoredLabel(0, answer == "positive", None, None)
    if not _ITEMS.fullmatch(typed_items):
        raise ValueError("Write the items as numbers with spaces between, and - for a skipped one.")
    items = tuple(None if x == "-" else int(x) for x in re.findall(r"\d+|-", typed_items)) or None
    if (known := settings.instrument(answer)) and known.task != task:
        raise ValueError(f"{answer} measures {task_name(known.task)}.")
    if impossible := settings.impossibility(answer, score, items):
        raise ValueError(impossible)
    if (total := settings.total(answer, score, items)) is None and None in (items or ()):
        raise ValueError("An item was skipped, so give the score too.")
    if total is None or settings.cutoff(answer) is None:
        raise ValueError("Choose a questionnaire and give its score.")
    return StoredLabel(0, None, answer, total, items)


def _raise_alert(user_request: UserRequest, refused: RefusedLabel) -> str | None:
    """Send answers that make no label, if they are urgent, and say what came of it."""
    view, participant = user_request.view, refused.participant
    refused = view.study.labels.with_words_read(refused)

    def is_in(alerts: ParticipantAlerts) -> bool:
        return any(
            milliseconds(each.time) == refused.time and refused.items in (None, each.items)
            for each in _urgent_answers(alerts, refused.instrument or "")
        )

    trial = _alerts(view, participant)
    rules = UrgentRules(view.study.urgent, view.study.labels)
    rules.check_label(trial, refused, view.store.now_ms())
    if not is_in(trial):
        return None
    typed = StoredLabel(
        milliseconds(refused.time),
        None,
        refused.instrument,
        refused.score,
        (*(refused.items or ()),),
        date=refused.date,
    )
    outcome = send(
        user_request,
        "entered urgent answers that make no label",
        [refused],
        lambda: is_in(_alerts(view, participant)),
        _describe(view, participant, typed),
    )
    if outcome == "waiting":
        return (
            "These answers are urgent, so act on them now. They are recorded, but nobody is "
            "alerted until the study's data is being read: see System."
        )
    return "These answers are urgent, so they are saved in an urgent alert: see the inbox."


def _alerts(view: StudyView, participant: str) -> ParticipantAlerts:
    """Return their alerts under a commit that is never run, since only a worker raises one."""
    return ParticipantAlerts(partition_for(view.store, participant).begin(), participant)


def _urgent_answers(alerts: ParticipantAlerts, instrument: str) -> list[UrgentQuestionnaire]:
    events = (event for alert in alerts.of_kind(UrgentAlert) for event in alert.evidence.events)
    name = plain_name(instrument)
    return [
        e
        for e in events
        if isinstance(e, UrgentQuestionnaire) and plain_name(e.instrument) == name and not e.removed
    ]


def _time_of(view: StudyView, participant: str, stored: Labels, instrument: str, day: date) -> int:
    """Return a new label's time.

    Answers that correct those of an urgent alert keep their time, so that they count as one.
    """
    time = _time_on(view, participant, day)
    urgent = _urgent_answers(_alerts(view, participant), instrument)
    alerted = {milliseconds(each.time) for each in urgent if each.date == day}
    alerted -= {label.time for labels in stored.answers.values() for label in labels}
    return max(alerted, default=time)


def _time_on(view: StudyView, participant: str, day: date) -> int:
    """Return the time that stands in for a date: now for the study's today, or else its noon."""
    now = view.store.now_ms()
    if day > view.latest_date(participant):
        raise ValueError(f"{day} is in the future.")
    if day < moment(EARLIEST_TIME_MS).date():
        raise ValueError(f"{day} is before the year 2000.")
    noon = datetime(day.year, day.month, day.day, 12, tzinfo=view.zone)
    return now if day == view.local(now).date() else milliseconds(noon)


def _stored(user_request: UserRequest, participant: str) -> Labels:
    require_known(user_request, participant)
    store = user_request.view.store
    return LABELS.of(partition_for(store, participant), participant)


def _find(stored: Labels, task: str, digest: str) -> StoredLabel:
    for answer in stored.answers.get(task, []):
        if answer.digest(task) == digest:
            return answer
    raise HTTPException(409, "Nothing was changed: that label has been corrected or removed since.")


def _describe(view: StudyView, participant: str, label: StoredLabel) -> str:
    parts = [label.instrument] if label.instrument else []
    if label.score is not None:
        parts.append(f"{label.score:g}")
    if label.items:
        parts.append(f"(items {' '.join('-' if x is None else str(x) for x in label.items)})")
    if label.positive is not None:
        parts.append("positive" if label.positive else "negative")
    day = view.label_dates(participant)(label)
    return f"{' '.join(parts)}, {f'dated {day}' if day else 'with no date'}"


def _send(
    user_request: UserRequest,
    action: str,
    values: str,
    events: Sequence[Label | LabelRemoved],
    is_applied: Callable[[list[StoredLabel]], bool],
) -> Response:
    """Send events on one person and task, and wait a few seconds for their labels to show them."""
    participant, task = events[0].participant, events[0].task

    def is_shown() -> bool:
        return is_applied(_stored(user_request, participant).answers.get(task, []))

    if send(user_request, action, events, is_shown, f"{task_name(task)}: {values}") == "waiting":
        return redirect("/participant", id=participant, label="waiting")
    done = "applied" if isinstance(events[0], Label) else "removed"
    return redirect("/participant", id=participant, label=done)
