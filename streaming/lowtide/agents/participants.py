"""Applies what arrives on the participants topic."""

from __future__ import annotations

from lowtide.alerts.urgent import UrgentRules
from lowtide.config import Study
from lowtide.events.inputs import (
    Label,
    LabelRemoved,
    Withdrawal,
)
from lowtide.events.legible import RefusedLabel
from lowtide.store import lifecycle
from lowtide.store.alerts import ParticipantAlerts

from .enrolments import apply_enrolments_and_zones
from .features import FeatureConfig
from .labels import apply_labels, refuse_unreadable_labels
from .runtime.agent import Agent
from .runtime.batch import Batch
from .runtime.intake import Intake


class ParticipantsAgent(Agent):
    """Applies enrolments, zones, labels and withdrawals. A withdrawal outranks all the others."""

    def __init__(self, config: FeatureConfig, study: Study, urgent: UrgentRules) -> None:
        self._config, self._study, self._urgent = config, study, urgent

    def apply(self, batch: Batch, intake: Intake) -> None:
        leaving = {event.participant for event in intake.events if isinstance(event, Withdrawal)}
        for event, record in zip(intake.events, intake.records, strict=True):
            if batch.is_rebuild or event.participant in leaving:
                continue
            alerts, arrived = (
                ParticipantAlerts(batch.commit, event.participant),
                batch.arrival(record),
            )
            if isinstance(event, Label):
                self._urgent.check_label(alerts, event, arrived)
            elif isinstance(event, LabelRemoved):
                self._urgent.check_removal(alerts, event, arrived)
        intake.keep_where(lambda event, _: not isinstance(event, RefusedLabel))
        refuse_unreadable_labels(batch, intake, self._study.labels, leaving)
        staying = [event for event in intake.events if event.participant not in leaving]
        apply_enrolments_and_zones(batch, staying, self._config, self._study)
        apply_labels(batch, staying, self._study.labels)
        for participant in sorted(leaving):
            lifecycle.withdraw(batch.commit, participant)
