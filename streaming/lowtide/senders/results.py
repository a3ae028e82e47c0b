"""Removes the alerts and behaviour scores that rest on what a sender sent.

Whatever the rest of the person's data calls for is then raised again, by the workers or the job.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from operator import attrgetter

from msgspec.structs import replace

from lowtide.events.alerts import (
    Alert,
    BehaviorAlert,
    ChangeAlert,
    PostEvidence,
    TextAlert,
    UrgentAlert,
    UrgentEvent,
    UrgentEvidence,
)
from lowtide.events.inputs import milliseconds
from lowtide.features.timeline import day_of
from lowtide.store import Commit
from lowtide.store.alerts import ALERTS, days_behind
from lowtide.store.job import BEHAVIOR_HISTORY, JOB_STATE, ChangeState
from lowtide.store.notifications import DELIVERIES
from lowtide.store.posts import TEXT_STATE, TextState
from lowtide.store.reviews import OPENINGS, REVIEWS
from lowtide.store.set_aside import SET_ASIDE

_NO_SCORE = "The last score rested on data that has been taken back."


def replace_alerts(commit: Commit, participant: str, changed: Mapping[str, Alert | None]) -> None:
    """Store alerts by id, and erase those given as None with all that was done about them.

    A `ParticipantAlerts` that was made before does not see it.
    """
    if not changed:
        return
    gone = [alert_id for alert_id, alert in changed.items() if alert is None]
    JOB_STATE.watch(commit, participant)
    ALERTS.unindex(commit, participant)
    ALERTS.put(commit, participant, changed)
    ALERTS.index(commit, participant)
    REVIEWS.remove(commit, participant, gone)
    DELIVERIES.put(commit, participant, dict.fromkeys(gone))
    opened = (f for f in OPENINGS.fields(commit, participant) if f.partition("/")[0] in gone)
    OPENINGS.put(commit, participant, dict.fromkeys(opened))
    SET_ASIDE.release(commit, participant, ALERTS, gone)


def remove_urgent_events(
    commit: Commit, participant: str, is_theirs: Callable[[UrgentEvent], bool]
) -> None:
    """Take events out of urgent alerts. An alert that has others stays, with its decisions."""
    alerts = [
        each for each in ALERTS.all(commit, participant).values() if type(each) is UrgentAlert
    ]
    changed: dict[str, Alert | None] = {}
    numbers = Counter[tuple[str, bool]]()
    for alert in sorted(alerts, key=attrgetter("episode")):
        if not (events := [each for each in alert.evidence.events if not is_theirs(each)]):
            changed[alert.id] = None
            continue
        numbers[alert.task, alert.past] += 1
        time = events[0].time if is_theirs(alert.evidence.events[0]) else alert.time
        revised = replace(
            alert,
            time=time if milliseconds(time) else alert.time,
            episode=numbers[alert.task, alert.past],
            evidence=UrgentEvidence(events=events),
        )
        if revised != alert:
            changed[alert.id] = revised
    if any(is_theirs(event) for alert in alerts for event in alert.evidence.events):
        replace_alerts(commit, participant, changed)


def remove_text_results(
    commit: Commit,
    participant: str,
    is_theirs: Callable[[PostEvidence], bool],
    first_post: float,
    since: int,
    now: int,
) -> None:
    """Erase the text alerts that quote a sender, and have the person's posts read again.

    That reading judges the others that were raised from `since` on, and after its `first_post`.
    """
    if not (state := TEXT_STATE.get(commit, participant, TEXT_STATE.field)):
        return
    reviews, gone, tasks = REVIEWS.all(commit, participant), [], set()
    for alert in ALERTS.all(commit, participant).values():
        if not isinstance(alert, TextAlert):
            continue
        review = reviews[alert.id]
        if any(map(is_theirs, alert.evidence.posts)):
            gone.append(alert.id)
            tasks.add(alert.task)
            continue
        if review.raised_at >= since and milliseconds(alert.time) >= first_post:
            state.alerts_to_check = sorted({*state.alerts_to_check, alert.id})
            tasks.add(alert.task)
        own = tuple(each for each in review.worsenings if each.time < max(since, first_post))
        if own != review.worsenings:
            REVIEWS.save(commit, participant, alert.id, replace(review, worsenings=own))
    remove_text_alerts(commit, participant, state, gone)
    TEXT_STATE.request_scoring(commit, participant, state, now)
    JOB_STATE.watch(commit, participant)
    job_state = JOB_STATE.of(commit, participant)
    for name, standing in job_state.standings.items():
        if name.partition("/")[0] in tasks:
            job_state.standings[name] = replace(standing, in_episode=False, quiet_since=None)
            JOB_STATE.save(commit, {participant: job_state})


def remove_text_alerts(
    commit: Commit, participant: str, state: TextState, ids: Collection[str]
) -> None:
    """Erase text alerts, and what `state` has of them. The caller saves it."""
    replace_alerts(commit, participant, dict.fromkeys(ids))
    state.episode_alerts = {
        t: each for t, each in state.episode_alerts.items() if each.id not in ids
    }
    state.alerted = {}
    for alert in ALERTS.all(commit, participant).values():
        if isinstance(alert, TextAlert):
            series = f"{alert.task}/{alert.model}/{alert.policy}"
            state.alerted[series] = max(alert.episode, state.alerted.get(series, 0))


def remove_behavior_results(
    commit: Commit, participant: str, days: tuple[int, int], since: int, window_days: int
) -> int:
    """Erase what the job has made of any of these local days from `since` on.

    Returns how many daily scores that was.
    """

    def overlaps(first: int, last: int) -> bool:
        return first <= days[1] and days[0] <= last

    def is_in_window(last: int) -> bool:
        return overlaps(last - window_days + 1, last)

    held = SET_ASIDE.held(commit, participant, BEHAVIOR_HISTORY)
    scores = {name: BEHAVIOR_HISTORY.decode(raw) for name, raw in held.items() if raw}
    scores |= BEHAVIOR_HISTORY.all(commit, participant)
    due = [n for n, s in scores.items() if s.made_at >= since and is_in_window(day_of(s.as_of))]
    BEHAVIOR_HISTORY.put(commit, participant, dict.fromkeys(due))
    SET_ASIDE.release(commit, participant, BEHAVIOR_HISTORY, due)

    JOB_STATE.watch(commit, participant)
    reviews, state = REVIEWS.all(commit, participant), JOB_STATE.of(commit, participant)
    gone = [
        alert
        for alert in ALERTS.all(commit, participant).values()
        if isinstance(alert, BehaviorAlert | ChangeAlert)
        and reviews[alert.id].raised_at >= since
        and overlaps(*days_behind(alert))
    ]
    replace_alerts(commit, participant, {alert.id: None for alert in gone})
    for name, outcome in state.outcomes.items():
        numbers = {alert.episode for alert in gone if f"{alert.task}/{alert.model}" == name}
        if outcome.episodes in numbers:
            left = max({*range(outcome.episodes)} - numbers)
            outcome = replace(outcome, episodes=left, in_episode=False)
        if outcome.score is not None and is_in_window(day_of(outcome.as_of)):
            outcome = replace(outcome, score=None, positive=None, reason=_NO_SCORE)
        state.outcomes[name] = outcome
    starts = [alert.evidence.since for alert in gone if isinstance(alert, ChangeAlert)]
    episodes = [e for e in state.changes.episodes if not any(e[0] <= s <= e[1] for s in starts)]
    state.changes = ChangeState(episodes)
    if JOB_STATE.get(commit, participant, JOB_STATE.field):
        JOB_STATE.save(commit, {participant: state})
        commit.request_republish(JOB_STATE.published(commit, participant))
    return len(due)
