"""Applies the participants topic: enrolments, zones, questionnaires and withdrawals."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from math import inf

from lowtide.alerts.answer_dates import AnswerDates, sort_answers
from lowtide.alerts.urgent import UrgentRules
from lowtide.alerts.worsening import WorseningRules
from lowtide.config import Study
from lowtide.config.labels import LabelSettings
from lowtide.events import topics
from lowtide.events.inputs import (
    Enrolment,
    Label,
    LabelRemoved,
    ParticipantEvent,
    SenderAccepted,
    TakeBack,
    Timezone,
    Withdrawal,
    milliseconds,
    zone_report,
)
from lowtide.events.label_dates import DateOf, label_date
from lowtide.events.legible import RefusedLabel
from lowtide.features.catalog import SENSORS
from lowtide.features.participants import Consent, zone_history
from lowtide.features.timeline import DAY, STRIDE_DAYS
from lowtide.results.labels import apply_label, was_removed
from lowtide.senders.reports import forget_removed, record_label, record_reports
from lowtide.senders.taking_back import take_back
from lowtide.store import Commit, lifecycle
from lowtide.store.alerts import ParticipantAlerts
from lowtide.store.erasures import Erasure, note_erasure
from lowtide.store.features import FEATURES, OUTDATED
from lowtide.store.migrations import migrate_alerts, migrate_erasures, migrate_labels
from lowtide.store.participants import ENROLMENT, LABELS, Labels
from lowtide.store.progress import Progress
from lowtide.store.senders import TAKEN_BACK, TakenBack
from lowtide.store.sensors import SENSOR_STATE
from lowtide.store.table import Narrowing

from .features import FeatureConfig
from .runtime.agent import Agent
from .runtime.batch import Batch
from .runtime.claims import LogRange
from .runtime.intake import Intake
from .taken_back import refuse_taken_back

Arrivals = Mapping[int, int]
"""When the study got each of a batch's events, by the event's `id()`."""


class ParticipantsAgent(Agent):
    """Applies enrolments, zones, labels and withdrawals. A withdrawal outranks all the others."""

    def __init__(self, config: FeatureConfig, study: Study, urgent: UrgentRules) -> None:
        self._config, self._study, self._urgent = config, study, urgent
        self._worsening = WorseningRules(study)

    def on_upgrade(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        migrate_alerts(commit)
        for person, labels in LABELS.everyones(commit):
            alerts, timezone = ParticipantAlerts(commit, person), self._study.timezone
            dated = migrate_labels(alerts, labels, timezone)
            date_of = partial(label_date, timezone, SENSOR_STATE.of(commit, person))
            for answers in labels.answers.values():
                sort_answers(answers, date_of, self._study.labels)
            if labels.answers:
                LABELS.save(commit, {person: labels})
            AnswerDates(date_of, dated).revise(alerts)
        if progress.applied:
            migrate_erasures(commit)
        return progress

    def apply(self, batch: Batch, intake: Intake) -> None:
        batch.commit.exempt_from_maxmemory()  # Neither a withdrawal nor what precedes it may wait.
        leaving = {event.participant for event in intake.events if isinstance(event, Withdrawal)}
        self._apply_senders(batch, intake, leaving)
        taken = zip(intake.events, intake.records, strict=True)
        arrivals = {id(event): batch.arrival(record) for event, record in taken}
        staying = [event for event in intake.events if event.participant not in leaving]
        apply_enrolments_and_zones(batch, staying, arrivals, self._config, self._study)
        alerts_of = cache(partial(ParticipantAlerts, batch.commit))
        states = SENSOR_STATE.load(batch.commit, {event.participant for event in staying})
        dates_of = {p: partial(label_date, self._study.timezone, own) for p, own in states.items()}
        if not batch.is_upgrade:
            self._check_urgent(batch, staying, arrivals, alerts_of, dates_of)
        intake.keep_where(lambda event, _: not isinstance(event, RefusedLabel))
        refuse_unreadable_labels(batch, intake, arrivals, self._study.labels, leaving)
        staying = [event for event in intake.events if event.participant not in leaving]
        self._apply_labels(batch, staying, arrivals, alerts_of, dates_of)
        for participant in sorted(leaving):
            lifecycle.withdraw(batch.commit, participant)

    def _apply_senders(self, batch: Batch, intake: Intake, leaving: set[str]) -> None:
        """Take senders back first, so that nothing of theirs in the same batch raises an alert."""
        commit = batch.commit
        for event, record in zip(intake.events, intake.records, strict=True):
            person, arrived = event.participant, batch.arrival(record)
            if isinstance(event, TakeBack) and person not in leaving:
                taken = TakenBack.of(event, record.timestamp)
                take_back(commit, person, taken, self._study, arrived, batch.position)
            elif isinstance(event, SenderAccepted):
                time = milliseconds(event.time)
                TAKEN_BACK.accept(commit, person, event.sender, time, record.timestamp)
                ENROLMENT.request_backfill(commit, person)
        refuse_taken_back(batch, topics.PARTICIPANTS, intake, self._study.timezone)
        record_reports(commit, intake.events, batch.log_time)

    def _check_urgent(
        self,
        batch: Batch,
        events: Sequence[ParticipantEvent],
        arrivals: Arrivals,
        alerts_of: Callable[[str], ParticipantAlerts],
        dates_of: Mapping[str, DateOf],
    ) -> None:
        """Check even the answers that will be refused, but none that staff have taken out."""
        wanted = [event for event in events if isinstance(event, Label | LabelRemoved)]
        trial = LABELS.load(batch.commit, {event.participant for event in wanted})
        settings = self._study.labels
        for event in wanted:
            person, arrived = event.participant, arrivals[id(event)]
            if isinstance(event, LabelRemoved):
                self._urgent.check_removal(alerts_of(person), event, arrived)
            elif isinstance(event, RefusedLabel):
                read = settings.with_words_read(event)
                self._urgent.check_label(alerts_of(person), read, arrived, dates_of[person](read))
                continue
            elif not was_removed(trial[person], event, settings):
                self._urgent.check_label(alerts_of(person), event, arrived, dates_of[person](event))
            if not (isinstance(event, Label) and settings.fault(event, arrived)):
                apply_label(trial[person], event, settings)

    def _apply_labels(
        self,
        batch: Batch,
        accepted: Sequence[ParticipantEvent],
        arrivals: Arrivals,
        alerts_of: Callable[[str], ParticipantAlerts],
        dates_of: Mapping[str, DateOf],
    ) -> None:
        """Store what a batch says about labels and their dates, and pass over its other events.

        Each is checked for a worsening by itself, so that the alerts do not depend on the batches.
        """
        events = [each for each in accepted if isinstance(each, Label | LabelRemoved | Timezone)]
        stored = LABELS.load(batch.commit, {event.participant for event in events})
        for event in events:
            person = event.participant
            labels, date_of = stored[person], dates_of[person]
            # A zone can change the order of any task's answers.
            for task in [*labels.answers] if isinstance(event, Timezone) else [event.task]:
                before = self._worsening.series(labels.answers)
                held = labels.answers.get(task, [])
                apply_label(labels, event, self._study.labels)
                if isinstance(event, Label):
                    record_label(batch.commit, event, held, labels.answers.get(task, []))
                sort_answers(labels.answers.get(task, []), date_of, self._study.labels)
                if not batch.is_upgrade:
                    cause = Label(person, task, 0) if isinstance(event, Timezone) else event
                    after, dates = self._worsening.series(labels.answers), _dates(labels, date_of)
                    arrived = arrivals[id(event)]
                    self._worsening.check(alerts_of(person), cause, before, after, arrived, dates)
        for person, labels in stored.items():
            _dates(labels, dates_of[person]).revise(alerts_of(person))
        forget_removed(batch.commit, stored)
        LABELS.save(batch.commit, {p: own for p, own in stored.items() if own != Labels()})


def apply_enrolments_and_zones(
    batch: Batch,
    accepted: Sequence[ParticipantEvent],
    arrivals: Arrivals,
    config: FeatureConfig,
    study: Study,
) -> None:
    """Store both, hide what falls outside, and ask for what now falls inside to be read again."""
    # The latest enrolment is stored already, so the earlier ones must not hide anything again.
    kinds = Timezone if batch.is_reread else Timezone | Enrolment
    events = [event for event in accepted if isinstance(event, kinds)]
    commit, names = batch.commit, sorted({event.participant for event in events})
    states, enrolments = SENSOR_STATE.load(commit, names), ENROLMENT.load(commit, names)
    old_enrolments, reports = dict(enrolments), defaultdict(list)
    changed_at = {event.participant: arrivals[id(event)] for event in events}
    for event in events:
        person = event.participant
        if isinstance(event, Timezone):
            reports[person].append(zone_report(event))
        elif isinstance(event, Enrolment):
            enrolments[person] = enrolments[person].after(event)
            ENROLMENT.save(commit, {person: enrolments[person]})

    for person, state in states.items():
        old_zones = zone_history(config.timezone, state)
        state.add_zones(reports[person])
        SENSOR_STATE.save(commit, {person: state})
        zones = zone_history(config.timezone, state)
        old_enrolment, enrolment = old_enrolments[person], enrolments[person]
        old, new = old_enrolment.consent(old_zones), enrolment.consent(zones)
        if enrolment.start and not batch.is_upgrade:
            newest = max([batch.log_time, *state.latest.values()])
            if _up_to(new, newest) != _up_to(old, newest):
                narrowing = Narrowing(
                    new,
                    old,
                    state,
                    FEATURES.days(commit, person),
                    config.catalog,
                    study.behavior.window_days,
                    changed_at[person],
                    batch.position,
                )
                lifecycle.narrow(commit, person, narrowing)
            if old_enrolment.start and enrolment != old_enrolment:  # It may bear on later data.
                changed = ENROLMENT.of(commit, person)
                note_erasure(commit, Erasure("enrolment", commit.marker(person), enrolment=changed))
            # Before a first enrolment, a study that requires one has refused everything.
            if new.exceeds(old) or (study.enrolment.required and not old_enrolment.start):
                ENROLMENT.request_backfill(commit, person)
        if moved := {*old_zones} ^ {*zones}:
            OUTDATED.add_since(commit, person, dict.fromkeys(SENSORS, min(moved)[0] // DAY - 2))


def _up_to(consent: Consent, newest: int) -> Consent:
    """Leave out an end that is too far ahead to bear on anything that is stored."""
    if consent.until < newest + 4 * DAY:
        return consent
    return consent._replace(until=inf, last_day=STRIDE_DAYS)


def refuse_unreadable_labels(
    batch: Batch, intake: Intake, arrivals: Arrivals, labels: LabelSettings, leaving: set[str]
) -> None:
    """Refuse the labels that say nothing, except those of people who are withdrawing.

    The decoder leaves these checks to the agent, so that an urgent answer is seen before them.
    """

    def fault(event: ParticipantEvent) -> tuple[str, str] | None:
        if not isinstance(event, Label) or event.participant in leaving:
            return None
        return labels.fault(event, arrivals[id(event)])

    intake.refuse_where(batch, fault)


def _dates(labels: Labels, date_of: DateOf) -> AnswerDates:
    return AnswerDates(date_of, chain.from_iterable(labels.answers.values()))
