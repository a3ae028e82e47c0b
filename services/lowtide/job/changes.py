"""Runs the change detector over people's finished days, and raises one alert per episode."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

import numpy as np

from lowtide.change.detector import HISTORY_DAYS, Change, find_changes
from lowtide.change.findings import change_findings
from lowtide.events.alerts import ChangeAlert, ChangeEvidence, alert_id
from lowtide.features.timeline import date_of
from lowtide.relevance import Cohort
from lowtide.service import batched
from lowtide.store import Commit, Partition
from lowtide.store.alerts import raise_alert
from lowtide.store.job import ChangeState, JobState

from .context import PEOPLE_AT_ONCE, Run
from .finished_days import PersonDays, read_measures

TASK, MODEL = "change", "own_usual"

_MOST_DAYS = 200_000  # Of all people together. A study within this is read whole by every run.
_COHORT_SAMPLE = 300  # Enough people to show a holiday.
_RECENT_DAYS = 14  # Every run reads these again, since most late data is for them.
_DRIFT = timedelta(days=14)  # How far late data may move an episode from where it was.


def run_change_alerts(run: Run, people: Sequence[PersonDays]) -> int:
    """Alert on the episodes of `people` that have no alert yet, and return how many there were.

    `people` must have been found before the run's window read anyone. Otherwise it could hold a day
    as it was before it was finished or erased.
    """
    if not people:
        return 0
    last = max(int(each.days[-1]) for each in people)
    search = _Search(run, last - _RECENT_DAYS)
    if sum(len(each.days) for each in people) <= _MOST_DAYS:
        return search.run_on(people, {each.id for each in people}, None)

    # Old days are read again only for those who have gained some, beside a sample of the others.
    behind = {each.id for each in people if _has_gained_old_days(each)}
    step = max(len(people) // _COHORT_SAMPLE, 1)
    beside = [each for at, each in enumerate(people) if each.id in behind or at % step == 0]
    alerts = search.run_on(beside, behind, None) if behind else 0
    if others := {each.id: each.state.settled_day for each in people if each.id not in behind}:
        alerts += search.run_on(people, others, min(others.values()))
    return alerts


def _has_gained_old_days(person: PersonDays) -> bool:
    """Tell whether days before those that every run reads have come or been finished since."""
    before = person.state
    now = _state_after(person, before.settled_day, before.episodes)
    return not before.settled_day or now != before


def _state_after(
    person: PersonDays, settled_day: int, episodes: list[tuple[date, date]]
) -> ChangeState:
    finished = {sensor: min(day, settled_day) for sensor, day in person.finished_before.items()}
    earlier = int(np.searchsorted(person.days, settled_day))
    return ChangeState(episodes, settled_day, earlier, finished)


def _stretches(people: Sequence[PersonDays], first: int) -> Iterator[tuple[int, int]]:
    """Split the calendar where nobody has data for long, since one wrong clock can add decades."""
    days = np.unique(np.concatenate([each.days for each in people]))
    days = days[days >= first]
    for part in np.split(days, 1 + np.flatnonzero(np.diff(days) > HISTORY_DAYS)):
        if len(part):
            yield int(part[0]), int(part[-1])


def without_alert(episodes: list[tuple[date, date]], changes: Sequence[Change]) -> list[Change]:
    """Return the changes that match none of `episodes`, and widen each episode to its matches.

    A change matches an episode that it overlaps, or else a near one that no other change matches.
    """

    def meets(change: Change, at: int, reach: timedelta) -> bool:
        return change.since - reach <= episodes[at][1] and episodes[at][0] <= change.until + reach

    places = range(len(episodes))
    same = {each: [at for at in places if meets(each, at, timedelta())] for each in changes}
    for change in changes:
        if not same[change]:
            taken = {at for found in same.values() for at in found}
            same[change] = [at for at in places if at not in taken and meets(change, at, _DRIFT)]
    for change, found in same.items():
        for at in found:
            episodes[at] = min(episodes[at][0], change.since), max(episodes[at][1], change.until)
    return [change for change, found in same.items() if not found]


@dataclass(frozen=True)
class _Search:
    """Looks for changes. The next run need not read the days before `settled_day` again."""

    run: Run
    settled_day: int

    def run_on(
        self, people: Sequence[PersonDays], judged: Collection[str], since: int | None
    ) -> int:
        """Alert on the `judged` among `people`, for changes from the day `since`, or for all."""
        found: dict[str, dict[Change, Cohort]] = defaultdict(dict)
        for first, last in _stretches(people, since - HISTORY_DAYS if since else 0):
            cohort = read_measures(self.run, people, first, last)
            for change in find_changes(cohort, self.run.study.change):
                # An earlier one has too little history here, and an earlier run has judged it.
                if not since or change.until >= date_of(since):
                    found[change.participant][change] = cohort
        pending: dict[Partition, list[PersonDays]] = defaultdict(list)
        for each in people:
            episodes = [*each.state.episodes]
            if each.id in judged and (
                without_alert(episodes, [*found[each.id]])
                or _state_after(each, self.settled_day, episodes) != each.state
            ):
                pending[each.partition].append(each)
        alerts = 0
        for partition, everyone in pending.items():
            for batch in batched(everyone, PEOPLE_AT_ONCE):
                some = {each.id: each for each in batch}
                alerts += self.run.update_job_state(
                    partition, some, partial(self._update, some, found)
                )
                self.run.beat()
        return alerts

    def _update(
        self,
        people: Mapping[str, PersonDays],
        found: Mapping[str, Mapping[Change, Cohort]],
        commit: Commit,
        participant: str,
        job_state: JobState,
    ) -> int:
        person, episodes = people[participant], [*job_state.changes.episodes]
        if new := without_alert(episodes, [*found[participant]]):
            for change in new:
                episodes.append((change.since, change.until))
                alert = self._alert(found[participant][change], change, len(episodes))
                raise_alert(commit, alert, self.run.started)
        job_state.changes = _state_after(person, self.settled_day, episodes)
        return len(new)

    def _alert(self, cohort: Cohort, change: Change, episode: int) -> ChangeAlert:
        usual = change.baseline_since, change.baseline_until
        findings = change_findings(cohort, change.participant, change.since, change.date, *usual)
        return ChangeAlert(
            id=alert_id(change.participant, TASK, MODEL, episode, change.date),
            participant=change.participant,
            task=TASK,
            time=self.run.end_of(change.date),
            score=change.score,
            model=MODEL,
            episode=episode,
            threshold=change.threshold,
            alerts_per_person_year=self.run.study.change.alerts_per_person_year,
            evidence=ChangeEvidence(since=change.since, last_date=change.date, findings=findings),
        )
