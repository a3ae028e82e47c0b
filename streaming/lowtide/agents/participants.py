"""Applies what arrives on the participants topic."""

from __future__ import annotations

from functools import cache, partial

from lowtide.alerts.stored import ParticipantAlerts
from lowtide.alerts.urgent import UrgentRules
from lowtide.config import Study
from lowtide.config.study import TASKS
from lowtide.events.inputs import (
    Label,
    LabelRemoved,
    Withdrawal,
)
from lowtide.events.legible import RefusedLabel
from lowtide.results.messages import feature_tombstones, tombstones
from lowtide.store import Commit, Partition
from lowtide.store.keys import PersonKey
from lowtide.store.participant_state import scored_tasks
from lowtide.store.progress import Progress

from .enrolments import apply_enrolments_and_zones
from .labels import apply_labels, refuse_unreadable_labels
from .runtime.agent import Agent
from .runtime.batch import Batch
from .runtime.intake import Intake
from .sensors.feature_update import FeatureConfig


class ParticipantsAgent(Agent):
    """Applies enrolments, zones, labels and withdrawals. A withdrawal outranks all the others."""

    def __init__(
        self, config: FeatureConfig, study: Study, urgent: UrgentRules, prefix: str
    ) -> None:
        self._is_required = study.enrolment.required
        self._config, self._labels, self._urgent, self._prefix = (
            config,
            study.labels,
            urgent,
            prefix,
        )

    def apply(self, batch: Batch, intake: Intake) -> None:
        leaving = {event.participant for event in intake.events if isinstance(event, Withdrawal)}
        alerts_of = cache(
            partial(ParticipantAlerts, batch.partition, batch.commit, prefix=self._prefix)
        )
        for event, record in zip(intake.events, intake.records, strict=True):
            if batch.is_rebuild or event.participant in leaving:
                continue
            alerts, arrived = alerts_of(event.participant), batch.arrival(record)
            if isinstance(event, Label):
                self._urgent.check_label(alerts, event, arrived)
            elif isinstance(event, LabelRemoved):
                self._urgent.check_removal(alerts, event, arrived)
        intake.keep_where(lambda event, _: not isinstance(event, RefusedLabel))
        refuse_unreadable_labels(batch, intake, self._labels, leaving)
        staying = [event for event in intake.events if event.participant not in leaving]
        apply_enrolments_and_zones(
            batch, staying, self._config, alerts_of, required=self._is_required
        )
        apply_labels(batch, staying, self._labels)
        for participant in sorted(leaving):
            _withdraw(batch, participant)

    def on_rebuild(self, partition: Partition, commit: Commit, progress: Progress) -> Progress:
        # Under other zones or settings a day may not come back, whichever device it came from.
        for person in partition.roster():
            days = partition.fields(PersonKey.FEATURES, person)
            for message in feature_tombstones(person, days):
                commit.publish(message)
        return progress


def _withdraw(batch: Batch, participant: str) -> None:
    batch.partition.erase(batch.commit, participant, TASKS)
    # Read after `erase`, whose commit fails if the job has scored another task since.
    records = batch.partition.fetch_all(PersonKey.RECORDS, participant)
    days = batch.partition.fields(PersonKey.FEATURES, participant)
    for message in tombstones(participant, days, scored_tasks(records)):
        batch.commit.publish(message)
