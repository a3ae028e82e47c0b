"""Gives the answers that urgent and worsening alerts show the dates of their labels."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date
from typing import TypeVar

from msgspec.structs import replace

from lowtide.config.labels import LabelSettings
from lowtide.events.alerts import (
    Answers,
    DatedTotal,
    UrgentAlert,
    UrgentEvidence,
    UrgentPost,
    WorseningAlert,
)
from lowtide.events.inputs import milliseconds
from lowtide.events.label_dates import Dated, DateOf, LabelTime
from lowtide.store.alerts import ParticipantAlerts
from lowtide.store.participants import StoredLabel

Answer = TypeVar("Answer", bound=Answers | DatedTotal)


def sort_answers(answers: list[StoredLabel], date_of: DateOf, settings: LabelSettings) -> None:
    """Put a task's labels in the order in which they are stored."""
    answers.sort(key=lambda each: (date_of(each) or date.min, settings.precedence(each)))


class AnswerDates:
    """Dates one person's answers by the last of `labels` that has the same time."""

    def __init__(self, date_of: DateOf, labels: Iterable[Dated]) -> None:
        self._date_of = date_of
        self._labels = {milliseconds(label.time): label for label in labels}

    def revise(self, alerts: ParticipantAlerts) -> None:
        """Bring the stored alerts up to date, since a zone may arrive after an answer."""
        for worsening in alerts.on_worsenings():
            alerts.revise(self.of_worsening(worsening))
        for urgent in alerts.on_questionnaires():
            alerts.revise(self._of_urgent(urgent))

    def of_worsening(self, alert: WorseningAlert) -> WorseningAlert:
        *recent, answer = map(self._dated, (*alert.evidence.recent, alert.evidence.answer))
        return replace(alert, evidence=replace(alert.evidence, answer=answer, recent=recent))

    def _of_urgent(self, alert: UrgentAlert) -> UrgentAlert:
        events = [
            each
            if isinstance(each, UrgentPost)
            else replace(self._dated(each), earlier=[*map(self._dated, each.earlier)])
            for each in alert.evidence.events
        ]
        return replace(alert, evidence=UrgentEvidence(events=events))

    def _dated(self, answer: Answer) -> Answer:
        time = milliseconds(answer.time)
        own = LabelTime(time, None if answer.has_time else answer.date, answer.utc_offset_s)
        label = self._labels.get(time, own)  # One that was refused or removed has no label.
        day, offset = self._date_of(label), label.utc_offset_s
        return replace(answer, date=day, has_time=not label.date, utc_offset_s=offset)
