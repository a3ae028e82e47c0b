"""Adds, corrects and removes a participant's labels, through Kafka like anyone's."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import Annotated, Literal, NamedTuple

from fastapi import Form, HTTPException, Response
from msgspec.structs import replace

from lowtide.alerts.urgent import UrgentRules
from lowtide.config.instruments import plain_name
from lowtide.config.labels import LabelSettings
from lowtide.events.alerts import UrgentAlert, UrgentQuestionnaire
from lowtide.events.decoding import decode, encode
from lowtide.events.inputs import EARLIEST_TIME_MS, Label, LabelRemoved, milliseconds, moment
from lowtide.events.label_dates import DateOf, LabelTime
from lowtide.events.legible import RefusedLabel, legible
from lowtide.results.labels import apply_label, name_of, overwrites
from lowtide.results.reader import partition_for
from lowtide.results.validation import one_to_a_date
from lowtide.store.alerts import ParticipantAlerts
from lowtide.store.participants import LABELS, Labels, StoredLabel
from lowtide.wording import task_name

from ..views.study import StudyView, person_zone
from .editing import Edit, Version
from .requests import (
    BLANK_AS_NONE,
    FORM,
    Administrator,
    Text,
    UserRequest,
    participant_address,
    redirect,
    require_known,
    send,
)
from .routing import page_router

_ITEMS = re.compile(r"((\d{1,4}|-)([\s,;]+|$)){0,200}", re.ASCII)
_VERDICTS = {True: "positive", False: "negative", None: "not usable"}
_NO_ANSWER = StoredLabel(0, None, None, None)

Verdict = Literal["positive", "negative", "total"]

router = page_router()


class AnswerRow(NamedTuple):
    """A label as the participant's page shows it."""

    label: StoredLabel
    day: date | None
    instead: StoredLabel | None
    """The label that counts on its date, if that is another."""
    typed_items: str
    version: Version


def answer_rows(view: StudyView, participant: str, labels: list[StoredLabel]) -> list[AnswerRow]:
    """Return a task's labels, newest first."""
    date_of = view.label_dates(participant)
    counting, rows = _by_date(view.study.labels, date_of, labels), []
    for label in reversed(labels):
        day = date_of(label)
        instead = None if counting.get(day) == label else counting.get(day)
        rows.append(AnswerRow(label, day, instead, _items(label), _version(date_of, label)))
    return rows


@router.post("/participant/label", dependencies=FORM, status_code=303)
def add_label(
    user_request: Administrator,
    edit: Edit,
    participant: Text,
    task: Text,
    answer: Annotated[str, Form(description="`positive`, `negative` or an instrument's name.")],
    score: Annotated[float | None, Form(ge=0, allow_inf_nan=False)] = None,
    day: Annotated[
        date | None, BLANK_AS_NONE, Form(alias="date", description="Today, if absent.")
    ] = None,
    items: Annotated[str, Form(description="The answers in order, with - if skipped.")] = "",
    corrects: Annotated[str, Form(description="The digest of the label that it replaces.")] = "",
    verdict: Annotated[
        Verdict | None, Form(description="What a questionnaire says. `total` goes by its cut-off.")
    ] = None,
) -> Response:
    """Send a label, which replaces any on the same instrument and date.

    If a correction would delete another answer, the status is 409, and the page names it and asks.
    """
    view, stored = user_request.view, _current(edit, participant)
    before, date_of = stored.answers.get(task, []), view.label_dates(participant)
    old = _find(edit, date_of, before, task, corrects) if corrects else None
    day = day or (date_of(old) if old and edit.shown else view.today_of(participant))

    def dated() -> LabelTime:
        if old and day == date_of(old):
            return LabelTime(old.time, old.date, old.utc_offset_s)
        typed = day or view.today_of(participant)
        time = _time_of(view, participant, stored, answer, typed)
        return (old and _moved(view, participant, old, typed)) or LabelTime(time, typed)

    try:
        new = _typed(view.study.labels, task, old or _NO_ANSWER, answer, score, items, verdict)
        new = replace(new, **dated()._asdict())
        # A correction that stays where it is leaves the others of its date alone.
        rivals = [each for each in before if (date_of(each), name_of(each)) == (day, name_of(new))]
        others = [] if old in rivals else rivals
        wrong = [old, *others] if old else others
        if new == old or (not old and [*map(_values, others)] == [_values(new)]):
            return redirect("/participant", id=participant, label="unchanged")
        kept = [each for each in before if each not in wrong[:1]]
        new = _set_apart(new, kept, lambda each: each.digest(task) in stored.removed)
        label = _event(view, participant, task, new, wrong[0].time if wrong else None)
    except ValueError as error:
        when = LabelTime(view.store.now_ms())
        with suppress(ValueError):
            when = dated()
        fields = {"task": task, "instrument": answer, "score": score, "items": items}
        fields |= when._asdict()
        for refused in legible({"participant": participant, **fields}):
            if isinstance(refused, RefusedLabel) and (done := _raise_alert(user_request, refused)):
                raise HTTPException(422, f"The label was not saved. {error} {done}") from None
        raise HTTPException(422, f"Nothing was saved. {error}") from None

    describe = partial(_describe, date_of)
    # A program is asked only about an answer whose deletion its request does not imply.
    is_asked = edit.shown is not None or (old and others)
    if is_asked and (losses := [*_losses(view.study.labels, date_of, before, wrong, old, new)]):
        losses, back = [f"You entered: {describe(new)}.", *losses], participant_address(participant)
        if question := edit.question("Save this answer?", losses, "Save the answer", back):
            return question
    removals = [
        LabelRemoved(participant, task, each.time, each.instrument)
        for each in wrong
        if (each.time, name_of(each)) != (new.time, name_of(new))
    ]
    return _send(
        user_request,
        "corrected a label" if corrects else "labelled a participant",
        ", in place of ".join(map(describe, [new, *wrong])),
        [label, *removals],
        lambda now: new in now and {*wrong}.isdisjoint(now),
    )


@router.post("/participant/label/remove", dependencies=FORM, status_code=303)
def remove_label(
    user_request: Administrator,
    edit: Edit,
    participant: Text,
    task: Text,
    label: Annotated[str, Form(description="The label's digest, from the participant's page.")],
) -> Response:
    view, before = user_request.view, _current(edit, participant).answers.get(task, [])
    date_of = view.label_dates(participant)
    old = _find(edit, date_of, before, task, label)
    losses = [*_losses(view.study.labels, date_of, before, [old], None, None)] if edit.shown else []
    back = participant_address(participant)
    if question := edit.question("Remove this answer?", losses, "Remove the answer", back):
        return question
    value = _describe(date_of, old)
    removal = LabelRemoved(participant, task, old.time, old.instrument)
    return _send(user_request, "removed a label", value, [removal], lambda now: old not in now)


def _typed(
    settings: LabelSettings,
    task: str,
    old: StoredLabel,
    answer: str,
    score: float | None,
    typed_items: str,
    verdict: Verdict | None,
) -> StoredLabel:
    """Return `old` with the fields that were touched, or raise ValueError with what to correct."""
    if unknown := settings.unknown_task(task):
        raise ValueError(unknown)
    if not _ITEMS.fullmatch(typed_items.strip()):
        raise ValueError("Write the items as numbers with spaces between, and - for a skipped one.")
    items = tuple(None if x == "-" else int(x) for x in re.findall(r"\d+|-", typed_items)) or None
    has_values, had_values = score is not None or bool(items), old.score is not None or old.items
    instrument: str | None
    if answer in ("positive", "negative"):
        if has_values and not had_values:
            raise ValueError("Choose the score's questionnaire.")
        instrument = old.instrument if has_values or not had_values else None
        positive: bool | None = answer == "positive"
    else:
        instrument = (
            old.instrument if plain_name(answer) == name_of(old) and old.instrument else answer
        )
        positive = old.positive if old.instrument else None
        if verdict:
            positive = None if verdict == "total" else verdict == "positive"
    if (instrument, score, items) == (
        old.instrument,
        old.score,
        old.items,
    ) and positive is not None:
        return replace(old, positive=positive)

    known = settings.instrument(instrument)
    if known and known.task != task and instrument != old.instrument:
        raise ValueError(f"{instrument} measures {task_name(known.task)}.")
    # The total of a scale that the study does not know may be no sum, such as a mean.
    is_sum = known or old.score == settings.total(old.instrument, None, old.items)
    if score is None or (score == old.score and items != old.items and is_sum):
        total = settings.total(instrument, None, items)
        score = score if total is None else total
    if impossible := settings.impossibility(instrument, score, items):
        if items and items == old.items and not settings.impossibility(instrument, score):
            impossible += " Correct the items too, or clear them to keep only the score."
        raise ValueError(impossible)
    if positive is None and score is None and items:
        raise ValueError("An item was skipped, so give the score too.")
    if positive is None and (score is None or settings.cutoff(instrument or "") is None):
        raise ValueError("Choose a questionnaire and give its score.")
    return replace(old, positive=positive, instrument=instrument, score=score, items=items)


def _set_apart(
    new: StoredLabel, kept: list[StoredLabel], was_removed: Callable[[StoredLabel], bool]
) -> StoredLabel:
    """Move a label on by milliseconds, until it overwrites none and is not taken for a repeat."""
    while was_removed(new) or any(overwrites(new, each) for each in kept):
        if not new.time:
            raise ValueError(
                "Give it a date, since such an answer with none has been stored before."
            )
        new = replace(new, time=new.time + 1)
    return new


def _event(
    view: StudyView, participant: str, task: str, new: StoredLabel, corrects: int | None
) -> Label:
    """Return a label's event. Raises ValueError if it would be refused, and its removals not."""
    items, now = list(new.items) if new.items else None, view.store.now_ms()
    values = new.positive, new.instrument, new.score, items
    label = Label(participant, task, new.time, *values, corrects, new.utc_offset_s, new.date)
    label.removes_replaced = corrects == new.time
    if refusals := decode(encode(label), now)[1]:
        raise ValueError(refusals[0].reason)
    if fault := view.study.labels.fault(label, now):
        raise ValueError(fault[1])
    return label


def _losses(
    settings: LabelSettings,
    date_of: DateOf,
    before: list[StoredLabel],
    wrong: list[StoredLabel],
    old: StoredLabel | None,
    new: StoredLabel | None,
) -> Iterator[str]:
    """Yield what is deleted and which verdicts change, if `new` takes the place of `wrong`.

    Among those, `old` is the one that it corrects.
    """
    for each in wrong:
        if each != old:
            yield (
                f"This answer is deleted: {_describe(date_of, each)}. Sending its file "
                "again does not bring it back."
            )
    changes: dict[str, tuple[StoredLabel, StoredLabel]] = {}
    if old and new:
        changes["This answer"] = old, new
        if (old.items and not new.items) or (old.score is not None and new.score is None):
            yield f"Some of its values are deleted. It was {_describe(date_of, old)}."
        by_total = [settings.is_positive(replace(each, positive=None)) for each in (old, new)]
        is_given = new.positive is not None and new.positive == old.positive
        if is_given and by_total[1] not in (None, by_total[0], new.positive):
            yield (
                f"It stays {_VERDICTS[new.positive]}, as it was given, though its total is now "
                f"{_VERDICTS[by_total[1]]} by the cut-off. To change that, correct its verdict."
            )
    after = [*(each for each in before if each not in wrong), *([new] if new else [])]
    was, now = (_by_date(settings, date_of, each) for each in (before, after))
    changes |= {
        f"Their label of {day or 'no date'}": (was[day], now[day]) for day in was if day in now
    }
    if was and now and (old or not new):  # A further answer may well differ from the last.
        changes["Their latest label"] = [*was.values()][-1], [*now.values()][-1]
    for pair, name in {pair: name for name, pair in reversed(changes.items())}.items():
        first, second = map(settings.is_positive, pair)
        if first != second:
            yield f"{name} changes from {_VERDICTS[first]} to {_VERDICTS[second]}."
    if not after:
        yield "It is their only label of this kind, so the models no longer learn from them."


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
        _describe(view.label_dates(participant), typed),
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


def _moved(view: StudyView, participant: str, old: StoredLabel, day: date) -> LabelTime | None:
    """Return an answer's time of day on another date, or None if it has none."""
    date_of = view.label_dates(participant)
    if old.date or not (earlier := date_of(old)):
        return None
    local = moment(old.time).astimezone(person_zone(view, participant))
    moved = LabelTime(milliseconds(local + (day - earlier)), None, old.utc_offset_s)
    # They may have been in another zone then.
    return moved if date_of(moved) == day else moved._replace(date=day)


def _by_date(
    settings: LabelSettings, date_of: DateOf, labels: list[StoredLabel]
) -> dict[date | None, StoredLabel]:
    usable = (each for each in labels if settings.is_positive(each) is not None)
    return one_to_a_date(usable, date_of, settings)


def _stored(view: StudyView, participant: str) -> Labels:
    return LABELS.of(partition_for(view.store, participant), participant)


def _current(edit: Edit, participant: str) -> Labels:
    """Return a person's labels as they will be once what waits in Kafka is applied."""
    require_known(edit.user_request, participant)
    view, waiting = edit.user_request.view, edit.waiting(participant)
    labels, settings, now = _stored(view, participant), view.study.labels, view.store.now_ms()
    for event in (each for each in waiting if each.participant == participant):
        if not (isinstance(event, Label) and settings.fault(event, now)):
            apply_label(labels, event, settings)
    return labels


def _find(
    edit: Edit, date_of: DateOf, labels: list[StoredLabel], task: str, digest: str
) -> StoredLabel:
    """Return the label that a form is about, or refuse the form with what has become of it."""
    if found := next((each for each in labels if each.digest(task) == digest), None):
        return found
    now = {name: said for each in labels for name, said in _version(date_of, each).items()}
    gone = "removed, or has another date or questionnaire"
    edit.require_current({name: now.get(name, gone) for name in edit.shown or ()})
    raise HTTPException(409, "Nothing was changed: that label has been corrected or removed since.")


def _items(label: StoredLabel) -> str:
    return " ".join("-" if each is None else str(each) for each in label.items or ())


def _values(label: StoredLabel) -> str:
    parts = [] if label.score is None else [f"{label.score:.10g}"]
    if label.items:
        parts.append(f"(items {_items(label)})")
    if label.positive is not None:
        parts.append(_VERDICTS[label.positive])
    return " ".join(parts)


def _version(date_of: DateOf, label: StoredLabel) -> Version:
    return {f"The {label.instrument or 'label'} of {date_of(label) or 'no date'}": _values(label)}


def _describe(date_of: DateOf, label: StoredLabel) -> str:
    said, day = f"{label.instrument or ''} {_values(label)}".strip(), date_of(label)
    return f"{said}, {f'dated {day}' if day else 'with no date'}"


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
        return is_applied(_stored(user_request.view, participant).answers.get(task, []))

    if send(user_request, action, events, is_shown, f"{task_name(task)}: {values}") == "waiting":
        return redirect("/participant", id=participant, label="waiting")
    done = "applied" if isinstance(events[0], Label) else "removed"
    return redirect("/participant", id=participant, label=done)
