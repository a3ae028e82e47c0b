"""Keeps the answers to questionnaires that arrive on the participants topic."""

from __future__ import annotations

from collections.abc import Sequence

from lowtide.config.instruments import plain_name, precedence
from lowtide.config.study import LabelSettings
from lowtide.events.inputs import (
    DAY_MS,
    Label,
    LabelRemoved,
    ParticipantEvent,
    milliseconds,
    moment,
)
from lowtide.store.participants import LABELS, Labels, StoredLabel

from .runtime.batch import Batch
from .runtime.intake import Intake


def refuse_unreadable_labels(
    batch: Batch, intake: Intake, labels: LabelSettings, leaving: set[str]
) -> None:
    """Refuse the labels that say nothing, except those of people who are withdrawing.

    The decoder leaves these checks to the agent, so that an urgent answer is seen before them.
    """
    taken = zip(intake.events, intake.records, strict=True)
    arrivals = {id(event): batch.arrival(record) for event, record in taken}

    def fault(event: ParticipantEvent) -> tuple[str, str] | None:
        if not isinstance(event, Label) or event.participant in leaving:
            return None
        return _fault(labels, event, arrivals[id(event)])

    intake.refuse_where(batch, fault)


def _fault(labels: LabelSettings, event: Label, arrived: int) -> tuple[str, str] | None:
    if reason := labels.unknown_task(event.task):
        return "unknown_task", reason
    if (time := milliseconds(event.time)) > arrived + DAY_MS:
        return "bad_time", f"The label is dated {moment(time).date()}, which is in the future."
    if event.positive is not None:
        return None
    if reason := labels.impossibility(event.instrument, event.score, event.items):
        return "impossible_score", reason
    if labels.total(event.instrument, event.score, event.items) is None:
        return "impossible_score", "An item was skipped, so the label needs its `score`."
    if labels.cutoff(event.instrument or "") is not None:
        return None
    advice = "Add one to the study file's [labels.cutoffs], or send `positive`."
    return "unknown_instrument", f"There is no cut-off for {event.instrument!r}. {advice}"


def apply_labels(
    batch: Batch, accepted: Sequence[ParticipantEvent], settings: LabelSettings
) -> None:
    """Store what a batch says about labels, and pass over its other events."""
    events = [event for event in accepted if isinstance(event, Label | LabelRemoved)]
    stored = LABELS.load(batch.commit, {event.participant for event in events})
    for event in events:
        if isinstance(event, Label):
            _add(stored[event.participant], event, settings)
        else:
            _remove(stored[event.participant], event)
    LABELS.save(batch.commit, stored)


def _add(labels: Labels, event: Label, settings: LabelSettings) -> None:
    answer = StoredLabel(
        milliseconds(event.time),
        event.positive,
        event.instrument,
        settings.total(event.instrument, event.score, event.items),
        tuple(event.items) if event.items else None,
    )
    if answer.digest(event.task) not in labels.removed:
        others = [old for old in labels.answers.get(event.task, []) if not _corrects(answer, old)]
        labels.answers[event.task] = sorted([*others, answer], key=precedence)


def _corrects(new: StoredLabel, old: StoredLabel) -> bool:
    """A label for the same time corrects the first, unless they are two questionnaires."""
    return new.time == old.time and len({_name(new), _name(old)} - {""}) < 2


def _remove(labels: Labels, event: LabelRemoved) -> None:
    answers = labels.answers.pop(event.task, [])
    for answer in answers:
        if (answer.time, _name(answer)) == (milliseconds(event.time), _name(event)):
            labels.removed.append(answer.digest(event.task))
        else:
            labels.answers.setdefault(event.task, []).append(answer)


def _name(label: StoredLabel | LabelRemoved) -> str:
    return plain_name(label.instrument or "")
