"""What has happened since an alert was raised, and what a decision on it would mean."""

from __future__ import annotations

from dataclasses import dataclass
from heapq import nlargest
from typing import NamedTuple

from lowtide.admin.reviews import version_of
from lowtide.alerts.text import post_evidence
from lowtide.events.alerts import TextAlert, UrgentAlert, UrgentPost
from lowtide.events.inputs import milliseconds
from lowtide.results.reader import partition_for
from lowtide.results.safety_log import SafetyEntry, safety_log
from lowtide.ss3.explanation import strongest_weight
from lowtide.ss3.policies import STRONGEST_POSTS, Contribution, Detector
from lowtide.store.inbox import StoredAlert, alerts_of
from lowtide.store.posts import TEXT_STATE, TEXTS, TextState
from lowtide.wording.alerts import in_local_time

from .alerts import ShownPost, shown_post
from .study import PAGE_SIZE, StudyView


class Companion(NamedTuple):
    """Another open alert, which one decision can settle too."""

    entry: StoredAlert
    version: str


@dataclass(frozen=True)
class FollowUp:
    version: str
    later_posts: list[ShownPost]
    """The weighty posts written since the alert's own, newest first."""
    strongest: float
    statistic: float | None
    """The present one, for a text alert."""
    worse_from: float | None
    """Where it would come back after a decision now, or None if its episode is over."""
    others: list[StoredAlert]
    companions: list[Companion]
    """For a text alert, those on some of the same posts."""
    further: list[Companion]
    """For an open urgent alert, the person's other such alerts, whose evidence its page shows."""
    history: list[SafetyEntry]


def follow_up(view: StudyView, entry: StoredAlert) -> FollowUp:
    alert, person = entry.alert, entry.alert.participant
    partition = partition_for(view.store, person)
    text_state = TEXT_STATE.of(partition, person)
    texts = TEXTS.all(partition, person)
    zones = view.zones(person)
    later = [
        in_local_time(post_evidence(detector, post, texts.get(post.id)), zones)
        for post, detector in _weighty_since(view, text_state, alert.task, milliseconds(alert.time))
        if post.id not in _post_ids(entry)
    ]
    statistic = worse_from = None
    if isinstance(alert, TextAlert) and (reading := text_state.readings.get(alert.task)):
        statistic, watched = reading.statistic, text_state.episode_alerts.get(alert.task)
        is_watched = reading.in_episode and (watched is None or watched.id == alert.id)
        if is_watched and alert.task in view.detectors:
            worse_from = view.detectors[alert.task].worse_from(statistic)
    others = [each for each in alerts_of(partition, person) if each.alert.id != alert.id]
    further = [each for each in others if _is_open_urgent(entry) and _is_open_urgent(each)]
    further = nlargest(PAGE_SIZE, further, key=lambda e: (not e.review.is_past, e.alert.time))
    shown = {each.alert.id for each in further}
    return FollowUp(
        version_of(*entry, text_state),
        [shown_post(post) for post in later],
        strongest_weight([word for post in later for word in post.words]),
        statistic,
        worse_from,
        [each for each in others if each.alert.id not in shown],
        [
            Companion(each, version_of(*each, text_state))
            for each in others
            if (each.review.status, each.alert.kind, alert.kind) == ("open", "text", "text")
            and _post_ids(each) & _post_ids(entry)
        ],
        [
            Companion(
                each._replace(alert=in_local_time(each.alert, zones)), version_of(*each, text_state)
            )
            for each in further
        ],
        [each for each in safety_log(partition, person) if each.alert_id == alert.id],
    )


def _is_open_urgent(entry: StoredAlert) -> bool:
    return (entry.review.status, entry.alert.kind) == ("open", "urgent")


def _weighty_since(
    view: StudyView, text_state: TextState, task: str, time: int
) -> list[tuple[Contribution, Detector]]:
    """Return the newest posts that raised any statistic, with `task`'s step where it has one."""
    found: dict[str, tuple[Contribution, Detector]] = {}
    for name, detector in sorted(view.detectors.items(), key=lambda each: each[0] != task):
        reading = text_state.readings.get(name)
        for post in (*reading.latest, *reading.strongest) if reading else ():
            if post.time > time and post.step > 0:
                found.setdefault(post.id, (post, detector))
    return sorted(found.values(), key=lambda each: -each[0].time)[: 2 * STRONGEST_POSTS]


def _post_ids(entry: StoredAlert) -> set[str]:
    alert = entry.alert
    if isinstance(alert, UrgentAlert):
        return {event.id for event in alert.evidence.events if isinstance(event, UrgentPost)}
    return {post.id for post in alert.evidence.posts} if isinstance(alert, TextAlert) else set()
