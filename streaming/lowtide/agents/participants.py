"""Applies zones, labels and withdrawals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter

from lowtide.config.study import TASKS, LabelSettings
from lowtide.events import topics
from lowtide.events.inputs import Label, ParticipantEvent, Timezone, Withdrawal, milliseconds
from lowtide.events.outputs import feature_key, score_key
from lowtide.features.timeline import date_of
from lowtide.store import Outgoing
from lowtide.store.keys import Shelf
from lowtide.store.records import LABELS, Answer

from .batch import Batch
from .intake import Intake
from .revision import FeatureRules, Revision


def apply_participant_events(
    batch: Batch, intake: Intake, rules: FeatureRules, labels: LabelSettings
) -> None:
    leaving = {event.participant for event in intake.events if isinstance(event, Withdrawal)}
    intake.refuse_where(batch, partial(_unreadable_label, labels, leaving))
    staying = [event for event in intake.events if event.participant not in leaving]
    _add_zones(batch, [event for event in staying if isinstance(event, Timezone)], rules)
    _add_labels(batch, [event for event in staying if isinstance(event, Label)])
    for participant in sorted(leaving):
        _withdraw(batch, participant)


def _unreadable_label(
    labels: LabelSettings, leaving: set[str], event: ParticipantEvent
) -> tuple[str, str] | None:
    if not isinstance(event, Label) or event.participant in leaving:
        return None
    if event.positive is not None:
        return None
    if reason := labels.impossibility(event.instrument, event.score):
        return "impossible_score", reason
    if labels.cutoff(event.instrument or "") is not None:
        return None
    advice = "Add one to the study file's [labels.cutoffs], or send `positive`."
    return "unknown_instrument", f"There is no cut-off for {event.instrument!r}. {advice}"


def _add_zones(batch: Batch, events: Sequence[Timezone], rules: FeatureRules) -> None:
    revision = Revision(batch, {event.participant for event in events}, rules)
    for event in events:
        revision.add_zone(event.participant, milliseconds(event.time), event.zone)
    revision.finish()


def _add_labels(batch: Batch, events: Sequence[Label]) -> None:
    labels = LABELS.load(batch.partition, {event.participant for event in events})
    for event in events:
        answer = Answer(milliseconds(event.time), event.positive, event.instrument, event.score)
        answers = labels[event.participant].answers
        # A label sent again for the same time corrects the first.
        others = [other for other in answers.get(event.task, []) if other.time != answer.time]
        answers[event.task] = sorted([*others, answer], key=attrgetter("time"))
    LABELS.save(batch.partition, batch.commit, labels)


def _withdraw(batch: Batch, participant: str) -> None:
    for message in tombstones(participant, batch.partition.fields(Shelf.FEATURES, participant)):
        batch.commit.publish(message)
    batch.partition.erase(batch.commit, participant, TASKS)


def tombstones(participant: str, days: Iterable[str | bytes]) -> Iterator[Outgoing]:
    """Yield what removes a person from the compacted topics."""
    yield from feature_tombstones(participant, days)
    for task in TASKS:
        for kind in ("text", "behavior"):
            yield Outgoing(topics.SCORES, score_key(participant, kind, task), None)


def feature_tombstones(participant: str, days: Iterable[str | bytes]) -> Iterator[Outgoing]:
    for day in days:
        yield Outgoing(topics.FEATURES, feature_key(participant, date_of(int(day))), None)
