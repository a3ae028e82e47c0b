"""Makes a participant's state what it would be if a link or device had never sent anything."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from math import inf

from msgspec.structs import replace

from lowtide.alerts.answer_dates import AnswerDates, sort_answers
from lowtide.alerts.urgent import UrgentRules
from lowtide.alerts.worsening import WorseningRules
from lowtide.config import Study
from lowtide.events.alerts import PostEvidence, UrgentEvent, UrgentQuestionnaire
from lowtide.events.consent import DAILY_FEATURES
from lowtide.events.inputs import Label, LabelRemoved, milliseconds
from lowtide.events.label_dates import label_date
from lowtide.features.catalog import SENSORS, Catalog
from lowtide.features.participants import Consent, days_in, with_runs, zone_history
from lowtide.features.revise import union
from lowtide.features.timeline import DAY, STRIDE_DAYS, Ints
from lowtide.store import Commit, lifecycle
from lowtide.store.alerts import ParticipantAlerts, marker_of
from lowtide.store.erasures import Erasure, note_erasure
from lowtide.store.features import AROUND, FEATURES, OUTDATED
from lowtide.store.gateway import CALL_STATES
from lowtide.store.imported import IMPORTED
from lowtide.store.links import LINKS, replace_link
from lowtide.store.participants import ENROLMENT, LABELS, Labels, StoredEnrolment
from lowtide.store.post_ids import prefix_of
from lowtide.store.senders import REPORTS, SENDERS, TAKEN_BACK, UNNAMED, Reports, TakenBack
from lowtide.store.sensors import NAMES, SENSOR_STATE, current_consent
from lowtide.store.set_aside import SET_ASIDE
from lowtide.store.table import Narrowing

from .accounts import known_accounts, remove_posts
from .reports import remove_labels, remove_zones
from .results import (
    remove_behavior_results,
    remove_text_results,
    remove_urgent_events,
    replace_alerts,
)
from .samples import remove_samples


@dataclass
class Removed:
    """What `take_back` has erased, beside alerts."""

    days: dict[str, Ints] = field(default_factory=dict)
    """By source: the days that had any. Those of samples are UTC's."""
    posts: list[int] = field(default_factory=list)
    """Their times."""
    labels: int = 0
    has_zones: bool = False
    behavior_scores: int = 0


def take_back(
    commit: Commit, participant: str, taken: TakenBack, study: Study, now: int, position: int
) -> Removed | None:
    """Erase what some senders sent and all that came of it, end their link, and keep them out.

    Ticks then work features and text scores out again. `now` is the log time, and `position` that
    of the batch. It returns None if this has been done before, and may raise ArchiveError.
    """
    earlier = TAKEN_BACK.of(commit, participant)
    if any(map(taken.is_same, earlier)):
        return None
    ENROLMENT.watch(commit, participant)  # What expires meanwhile must not be stored again.
    sender = SENDERS.of(commit, participant).get(taken.senders[0])
    label, applied_at = sender.label if sender else "", commit.redis.time()
    done = replace(taken, label=label, applied_at=applied_at[0] * 1000 + applied_at[1] // 1000)
    TAKEN_BACK.save(commit, {participant: [*earlier, done]})
    note_erasure(commit, Erasure("sender", commit.marker(participant), taken_back=taken))
    return _Removal(commit, participant, taken, study, now, position).run()


@dataclass
class _Removal:
    commit: Commit
    person: str
    taken: TakenBack
    study: Study
    now: int
    position: int
    removed: Removed = field(default_factory=Removed)

    def run(self) -> Removed:
        commit, person, taken = self.commit, self.person, self.taken
        own = [a for a in known_accounts(commit, person) if a.senders[0] == taken.senders[0]]
        if any(each.is_linked and each.account.linked_at > taken.time for each in own):
            return self.removed  # It was linked again while this waited in Kafka.
        for each in own:
            if each.is_linked:
                replace_link(commit, person, each.service, None)
            LINKS.forget(commit, person, each.account)
        self._remove_posts(min((each.account.linked_at for each in own), default=0))
        self._remove_measures()
        return self.removed

    def _remove_posts(self, since: int) -> None:
        commit, person, senders = self.commit, self.person, self.taken.senders
        times, markers = remove_posts(commit, person, senders)
        self.removed.posts = [*times.values()]
        prefixes = tuple(filter(prefix_of, senders))

        def is_theirs(each: UrgentEvent | PostEvidence) -> bool:
            if isinstance(each, UrgentQuestionnaire):
                return False
            return each.id.startswith(prefixes) or marker_of(commit, person, each) in markers

        remove_urgent_events(commit, person, is_theirs)
        if markers:
            first = min(times.values(), default=inf)
            remove_text_results(commit, person, is_theirs, first, since, self.now)
        for other in known_accounts(commit, person):
            # Some servers' addresses do not tell two accounts apart, so its own posts went too.
            if other.is_linked and any(id_.startswith(other.senders) for id_ in times):
                LINKS.start_again(commit, person, other.service)

    def _remove_measures(self) -> None:
        """Remove samples, zones and questionnaires, and what the job has made of them."""
        commit, person, taken = self.commit, self.person, self.taken
        senders, marker = SENDERS.of(commit, person), taken.senders[0]
        if marker != UNNAMED and marker not in senders:
            return
        zones = zone_history(self.study.timezone, SENSOR_STATE.of(commit, person))
        days = remove_samples(commit, person, senders, marker, scope := taken.scope(zones))
        since, changed = 0, []
        if marker == UNNAMED:
            for sensor, sealed in self._unseal(scope).items():
                days[sensor] = union(sealed, days.get(sensor, sealed))
        else:
            since, reports = senders.pop(marker).since, REPORTS.of(commit, person)
            changed = self._remove_zones(reports, marker)
            self._remove_answers(reports, marker)
            REPORTS.put(commit, person, {REPORTS.field: reports if reports != Reports() else None})
            CALL_STATES.remove(commit, person, marker)
        SENDERS.put(commit, person, {SENDERS.field: senders if any(senders) else None})
        if any(SENSORS[sensor].named for sensor in days):
            NAMES.expire(commit, person, [StoredEnrolment().consent(zones)])
        outdated = OUTDATED.of(commit, person)
        for sensor, some in days.items():
            outdated.add(sensor, union((some[:, None] + AROUND).ravel()).tolist())
            changed += int(some[0]) - 1, int(some[-1]) + 1
        if changed:
            OUTDATED.replace(commit, person, outdated)
            OUTDATED.add_since(commit, person, dict.fromkeys(SENSORS, 0))
        if len(imported := IMPORTED.remove(commit, person, marker, scope)):
            days[DAILY_FEATURES] = imported
            changed += int(imported[0]), int(imported[-1])
        self.removed.days = days
        if changed:
            self.removed.behavior_scores = remove_behavior_results(
                commit, person, (min(changed), max(changed)), since, self.study.behavior.window_days
            )

    def _unseal(self, scope: Consent) -> dict[str, Ints]:
        """Let days whose samples were lost be computed again, as empty, and return them."""
        state, found = SENSOR_STATE.of(self.commit, self.person), {}
        for sensor in state.sealed_days.keys() & scope.sources:
            days = days_in(state.sealed_days[sensor])
            if (goes := scope.covers(days)).any():
                found[sensor] = days[goes]
                state.sealed_days[sensor] = with_runs([], days[~goes].tolist())
                SET_ASIDE.release(self.commit, self.person, FEATURES, map(str, days[goes].tolist()))
                SENSOR_STATE.save(self.commit, {self.person: state})
        return found

    def _remove_zones(self, reports: Reports, marker: str) -> list[int]:
        """Return the first and last local day that the change may move, if there is one."""
        commit, person, study = self.commit, self.person, self.study
        if marker not in reports.zones:
            return []
        state, old = (
            SENSOR_STATE.of(commit, person),
            current_consent(commit, person, study.timezone),
        )
        before = zone_history(study.timezone, state)
        remove_zones(reports, state, marker)
        SENSOR_STATE.save(commit, {person: state})
        self.removed.has_zones = True
        if (new := current_consent(commit, person, study.timezone)) != old:
            days, catalog = FEATURES.days(commit, person), Catalog(study.features)
            window = study.behavior.window_days
            narrowing = Narrowing(new, old, state, days, catalog, window, self.now, self.position)
            lifecycle.narrow(commit, person, narrowing)
            ENROLMENT.request_backfill(commit, person)
        moved = {*before} ^ {*zone_history(study.timezone, state)}
        return [min(moved)[0] // DAY - 1, STRIDE_DAYS] if moved else []

    def _remove_answers(self, reports: Reports, marker: str) -> None:
        """Remove its questionnaires, and judge the others again, whose dates a zone may move."""
        commit, person, study = self.commit, self.person, self.study
        times = reports.answered.pop(marker, set())
        remove_urgent_events(
            commit,
            person,
            lambda each: isinstance(each, UrgentQuestionnaire) and milliseconds(each.time) in times,
        )
        labels, alerts = LABELS.of(commit, person), ParticipantAlerts(commit, person)
        urgent, worsening = UrgentRules(study.urgent, study.labels), WorseningRules(study)
        date_of = partial(label_date, study.timezone, SENSOR_STATE.of(commit, person))
        undone = {alert.id for alert in alerts.on_worsenings() if alert.evidence.undone}
        for task in sorted({*labels.answers, *(each.task for each in reports.labels)}):
            before = worsening.series(labels.answers)
            self.removed.labels += remove_labels(reports, labels, task, marker)
            sort_answers(answers := labels.answers.get(task, []), date_of, study.labels)
            dates = AnswerDates(date_of, chain.from_iterable(labels.answers.values()))
            after = worsening.series(labels.answers)
            worsening.check(alerts, LabelRemoved(person, task, 0), before, after, self.now, dates)
            for own in (each for each in answers if each.time in times):
                items = [*own.items] if own.items else None
                label = Label(person, task, own.time, None, own.instrument, own.score, items)
                urgent.check_label(alerts, label, self.now, date_of(own))
        AnswerDates(date_of, chain.from_iterable(labels.answers.values())).revise(alerts)
        LABELS.put(commit, person, {LABELS.field: labels if labels != Labels() else None})
        gone = [
            alert.id
            for alert in alerts.on_worsenings()
            if (shown := alert.evidence).undone
            and (
                alert.id not in undone
                or any(milliseconds(each.time) in times for each in (shown.answer, *shown.recent))
            )
        ]
        replace_alerts(commit, person, dict.fromkeys(gone))
