"""What events do to a person's labels. The agents store it, and the console foresees it."""

from __future__ import annotations

from lowtide.config.instruments import plain_name
from lowtide.config.labels import LabelSettings
from lowtide.events.inputs import Event, Label, LabelRemoved, milliseconds
from lowtide.store.participants import Labels, StoredLabel


def apply_label(labels: Labels, event: Event, settings: LabelSettings) -> None:
    """Add or remove a label as an accepted event says. Any other event changes nothing."""
    if isinstance(event, Label):
        _add(labels, event, settings)
    elif isinstance(event, LabelRemoved):
        _remove(labels, event)


def was_removed(labels: Labels, event: Label, settings: LabelSettings) -> bool:
    """Tell whether an event only repeats a label that has since been corrected or removed."""
    return _stored(event, settings).digest(event.task) in labels.removed


def _stored(event: Label, settings: LabelSettings) -> StoredLabel:
    return StoredLabel.of(event, settings.total(event.instrument, event.score, event.items))


def _add(labels: Labels, event: Label, settings: LabelSettings) -> None:
    if not was_removed(labels, event, settings):
        answer = _stored(event, settings)
        earlier = labels.answers.get(event.task, [])
        others = [old for old in earlier if not overwrites(answer, old)]
        if event.removes_replaced:  # A removal at this time would take the new answer.
            replaced = (old.digest(event.task) for old in earlier if old not in others)
            labels.removed += [each for each in replaced if each != answer.digest(event.task)]
        labels.answers[event.task] = [*others, answer]


def overwrites(new: StoredLabel, old: StoredLabel) -> bool:
    """A label for the same time corrects the first, unless they are two questionnaires."""
    return new.time == old.time and len({name_of(new), name_of(old)} - {""}) < 2


def _remove(labels: Labels, event: LabelRemoved) -> None:
    answers = labels.answers.pop(event.task, [])
    for answer in answers:
        if (answer.time, name_of(answer)) == (milliseconds(event.time), name_of(event)):
            labels.removed.append(answer.digest(event.task))
        else:
            labels.answers.setdefault(event.task, []).append(answer)


def name_of(label: StoredLabel | LabelRemoved) -> str:
    """Return the instrument's name however it is spelt, or nothing for a plain label."""
    return plain_name(label.instrument or "")
