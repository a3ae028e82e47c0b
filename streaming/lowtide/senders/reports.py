"""Records who sent each zone and questionnaire, and removes one sender's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from lowtide.events.inputs import Label, Timezone, milliseconds, zone_report
from lowtide.features.participants import SensorState
from lowtide.store import Commit
from lowtide.store.participants import Labels, StoredLabel
from lowtide.store.senders import REPORTS, SENDERS, UNNAMED, Reports, SentLabel, sender_marker
from lowtide.store.sensors import SENSOR_STATE


def record_reports(commit: Commit, events: Iterable[object], log_time: int) -> None:
    """Record the zones and the times of the questionnaires among events, before they are stored."""
    wanted = [event for event in events if isinstance(event, Timezone | Label)]
    everyones = REPORTS.load(commit, {event.participant for event in wanted})
    senders = SENDERS.load(commit, {event.participant for event in wanted if event.sender})
    for event in wanted:
        person, reports, marker = event.participant, everyones[event.participant], UNNAMED
        if event.sender:
            marker = SENDERS.enter(commit, senders[person], event.sender, log_time)
        if isinstance(event, Label):
            if marker:
                reports.answered.setdefault(marker, set()).add(milliseconds(event.time))
        elif marker or reports.zones:
            if not reports.zones:
                state = SENSOR_STATE.of(commit, person)
                earlier = (e for e in wanted[: wanted.index(event)] if e.participant == person)
                state.add_zones([zone_report(e) for e in earlier if isinstance(e, Timezone)])
                reports.zones[UNNAMED] = SensorState(state.zones, stays=state.stays)
            own = reports.zones[marker] = reports.zones.pop(marker, SensorState())
            own.add_zones([zone_report(event)])
    SENDERS.save(commit, senders)
    REPORTS.save(commit, {person: each for person, each in everyones.items() if each != Reports()})


def record_label(
    commit: Commit, event: Label, before: Sequence[StoredLabel], after: Sequence[StoredLabel]
) -> None:
    """Record the label, if any, that an event has added to its task's."""
    if (new := next((a for a in after if not any(a is b for b in before)), None)) is None:
        return
    reports, marker = REPORTS.of(commit, event.participant), sender_marker(commit, event.sender)
    replaced = [each for each in before if each == new or each not in after]
    rivals = [each for each in reports.labels if each.task == event.task and each.label in replaced]
    if not (marker or rivals):
        return
    sent = SentLabel(marker, event.task, new, replaced)
    for own in (each for each in rivals if each.sender == marker):
        reports.labels.remove(own)
        _substitute(sent.replaced, own)
    reports.labels.append(sent)
    REPORTS.save(commit, {event.participant: reports})


def forget_removed(commit: Commit, everyones: Mapping[str, Labels]) -> None:
    """Erase the records of the labels that have been removed, which nothing may bring back."""
    people = [person for person, labels in everyones.items() if labels.removed]
    for person, reports in REPORTS.load(commit, people).items():
        if reports.labels:
            removed = everyones[person].removed
            reports.labels = [s for s in reports.labels if s.label.digest(s.task) not in removed]
            for sent in reports.labels:
                sent.replaced = [e for e in sent.replaced if e.digest(sent.task) not in removed]
            REPORTS.save(commit, {person: reports})


def remove_zones(reports: Reports, state: SensorState, marker: str) -> None:
    """Give `state` the zones of all other senders."""
    del reports.zones[marker]
    state.zones, state.stays = [], []
    for each in reports.zones.values():
        state.add_zones([*each.zones, *each.stays])
    if [*reports.zones] == [UNNAMED]:
        reports.zones.clear()


def remove_labels(reports: Reports, labels: Labels, task: str, marker: str) -> int:
    """Put back what a sender's labels for a task replaced, in no order, and count those gone."""
    answers = labels.answers.pop(task, [])
    before = [*answers]
    for at, sent in reversed([*enumerate(reports.labels)]):
        if sent.task == task and sent.sender == marker:
            del reports.labels[at]
            later = (each.replaced for each in reports.labels[at:] if each.task == task)
            _substitute(next((some for some in later if sent.label in some), answers), sent)
    if answers:
        labels.answers[task] = answers
    return sum(each not in answers for each in before)


def _substitute(labels: list[StoredLabel], sent: SentLabel) -> None:
    if sent.label in labels:
        labels.remove(sent.label)
        labels += sent.replaced
