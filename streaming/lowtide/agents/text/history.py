"""Folds changes to one person's posts into their readings, and alerts on new episodes.

Late posts, deletions and new settings all move, join and split episodes, so an episode is known by
its time and not by its number.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from lowtide.alerts.text import model_and_policy, text_alert
from lowtide.events.alerts import TextAlert
from lowtide.events.inputs import DAY_MS, Post, Task, milliseconds
from lowtide.ss3.policies import Contribution, Detector, Reading
from lowtide.store import Commit
from lowtide.store.alerts import ParticipantAlerts, raise_alert
from lowtide.store.posts import POSTS, TEXT_STATE, TEXTS, EpisodeAlert, ScoredPost, TextState
from lowtide.store.reviews import Worsening

Stepped = tuple[ScoredPost, list[float]]
"""A post, and its step for each task."""


_LEAST_MARGIN_DAYS = 7
"""Two models can take this much longer, one than the other, to notice the same onset."""


@dataclass
class Episode:
    """A period of signs, in Unix milliseconds, and the reading at the moment when it opened."""

    opened: int
    last_sign: int
    reading: Reading


class RaisedAlert(NamedTuple):
    """An earlier alert, with its deciding post's time and the last sign known to belong to it."""

    id: str
    time: int
    last_sign: int


def match_alerts(
    episodes: Sequence[Episode], alerts: Sequence[RaisedAlert], quiet_days: float
) -> list[str | None]:
    """Return the id of each episode's alert, or None where it needs one. Give both oldest first.

    An alert belongs to the episode in which its deciding post lies. If there is none, it stands for
    the first episode without an alert that is no more than a quiet period away.
    """
    matched: list[str | None] = [None] * len(episodes)
    outside = []
    for alert in alerts:
        for at, episode in enumerate(episodes):
            if episode.opened <= alert.time <= episode.last_sign:
                matched[at] = alert.id
                break
        else:
            outside.append(alert)
    margin = max(quiet_days, _LEAST_MARGIN_DAYS) * DAY_MS
    for alert in outside:
        for at, episode in enumerate(episodes):
            gap = max(episode.opened - alert.last_sign, alert.time - episode.last_sign)
            if matched[at] is None and gap <= margin:
                matched[at] = alert.id
                break
    return matched


@dataclass
class PostChanges:
    """What one batch does to one person's posts."""

    added: list[Stepped] = field(default_factory=list)
    """In reading order."""
    posts: list[Post] = field(default_factory=list)
    """The added posts, and any others whose texts are at hand."""
    removed: set[str] = field(default_factory=set)
    """The ids of stored posts that are deleted, or replaced by an added one."""

    @cached_property
    def texts(self) -> dict[str, str]:
        """Those of `posts`, by id, once that is complete."""
        return {post.id: post.text for post in self.posts}

    def __len__(self) -> int:
        return len(self.added) + len(self.removed)

    def follow(self, text_state: TextState) -> bool:
        """Tell whether they only add to the end of what has been read."""
        if text_state.unread or self.removed:
            return False
        return not text_state.last_post or self.added[0][0][:2] > text_state.last_post


def steps_of(detectors: Mapping[Task, Detector], rows: NDArray[np.float64]) -> list[list[float]]:
    """Return each post's step for each task. A call costs far more than a post does."""
    steps = np.empty((len(rows), len(detectors)))
    for column, detector in enumerate(detectors.values() if len(rows) else ()):
        steps[:, column] = detector.steps(rows[:, column])
    return steps.tolist()


@dataclass
class HistoryUpdate:
    """Reads one person's posts in one commit. It changes `text_state`, which the caller saves.

    The commit must hold the changed posts already.
    """

    commit: Commit
    participant: str
    detectors: Mapping[Task, Detector]
    text_state: TextState
    _peaks: dict[str, float] = field(default_factory=dict, init=False)
    """By task: the greatest statistic that staff could have seen, had each post come alone."""

    @property
    def alerts(self) -> ParticipantAlerts:
        return ParticipantAlerts(self.commit, self.participant)

    def read(self, changes: PostChanges, log_time: int) -> None:
        """Bring the readings up to date, raise alerts, and keep the texts that may be evidence."""
        participant = self.participant
        held = self._evidence_ids()
        before = {task: reading.statistic for task, reading in self.text_state.readings.items()}
        episodes = self._fold(changes.added) if changes.follow(self.text_state) else None
        if episodes is None or any(self._depends_on_earlier(*each) for each in episodes.items()):
            held = set(TEXTS.fields(self.commit, participant))
            TEXT_STATE.mark_late(self.commit, participant, is_late=False)
            episodes = self._fold_whole_history()
        for task, some in episodes.items():
            if some:
                self._alert(task, some, changes, log_time)
            if (reading := self.text_state.readings[task]).in_episode:
                self._reopen_if_worse(task, before.get(task, reading.statistic), log_time)
        wanted = self._evidence_ids()
        keep = {post: changes.texts[post] for post in wanted & changes.texts.keys()}
        if texts := {**dict.fromkeys(held - wanted), **keep}:
            TEXTS.put(self.commit, participant, texts)

    def _depends_on_earlier(self, task: Task, opened: Sequence[Episode]) -> bool:
        """Tell whether it takes the whole history to say which alert the open episode has."""
        if opened:
            return bool(self._raised(task))
        state = self.text_state  # Format 1 did not record the episode's alert.
        return state.readings[task].in_episode and task not in state.episode_alerts

    def _fold_whole_history(self) -> dict[Task, list[Episode]]:
        stored = POSTS.history(self.commit, self.participant)
        steps = steps_of(self.detectors, np.array([post.vectors for post in stored]))
        state = self.text_state
        state.readings, state.last_post, state.unread, state.unread_at = {}, None, 0, 0
        posts = list(zip(stored, steps, strict=True))
        episodes = self._fold(posts) if posts else {}
        self._peaks = {task: reading.statistic for task, reading in state.readings.items()}
        return episodes

    def _fold(self, posts: Sequence[Stepped]) -> dict[Task, list[Episode]]:
        """Add posts to the readings, and return the episodes that they open."""
        self.text_state.last_post = posts[-1][0][:2]
        opened: dict[Task, list[Episode]] = {}
        for column, (task, detector) in enumerate(self.detectors.items()):
            self.text_state.models[task] = detector.model.id
            reading = self.text_state.readings.setdefault(task, Reading())
            episodes = opened[task] = []
            peak = -inf
            for post, steps in posts:
                positive, negative, words, known = post.vectors[column]
                counted = Contribution(
                    post.id, post.time, positive, negative, steps[column], words, known
                )
                if detector.read(reading, counted):
                    at_opening = replace(reading, strongest=[*reading.strongest])
                    episodes.append(Episode(post.time, post.time, at_opening))
                elif episodes and reading.in_episode:
                    episodes[-1].last_sign = reading.quiet_since or post.time
                peak = max(peak, reading.statistic)
            self._peaks[task] = peak
        return opened

    def _alert(
        self, task: Task, episodes: Sequence[Episode], changes: PostChanges, log_time: int
    ) -> None:
        detector, participant = self.detectors[task], self.participant
        matched = match_alerts(episodes, self._raised(task), detector.settings.quiet_days)
        series, counts = f"{task}/{model_and_policy(detector)}", self.text_state.alerted
        alert_id = ""
        for episode, earlier in zip(episodes, matched, strict=True):
            if not (alert_id := earlier or ""):
                counts[series] = episode.reading.episodes = counts.get(series, 0) + 1
                texts = changes.texts
                if any(post.id not in texts for post in episode.reading.strongest):
                    texts = TEXTS.all(self.commit, participant) | texts
                alert = text_alert(
                    participant, task, detector, episode.reading, episode.opened, texts
                )
                raise_alert(self.commit, alert, log_time)
                alert_id = alert.id
        if self.text_state.episode_alerts.get(task, EpisodeAlert("")).id != alert_id:
            self.text_state.episode_alerts[task] = EpisodeAlert(alert_id)

    def _reopen_if_worse(self, task: Task, before: float, log_time: int) -> None:
        """Bring the episode's alert back if the statistic is now well past where it was decided."""
        watched = self.text_state.episode_alerts[task]
        review = self.alerts.review(watched.id)
        if review.status == "open":
            return
        if watched.decisions != len(review.decisions):
            # Staff decided since the last post, so `before` is what they saw.
            watched.decisions, watched.decided_on = len(review.decisions), before
        limit = self.detectors[task].worse_from(watched.decided_on)
        if self._peaks[task] > limit:
            worse = Worsening(log_time, watched.decisions, watched.decided_on, limit)
            self.alerts.save_review(
                watched.id, replace(review, worsenings=(*review.worsenings, worse))
            )

    def _raised(self, task: Task) -> list[RaisedAlert]:
        """Return the task's earlier alerts, from whichever model and policy."""
        times = {
            a.id: milliseconds(a.time) for a in self.alerts.of_kind(TextAlert) if a.task == task
        }
        until = self.text_state.signs_until.get(task, 0)
        was_open = max((time for time in times.values() if time <= until), default=None)
        return [
            RaisedAlert(alert_id, time, until if time == was_open else time)
            for alert_id, time in times.items()
        ]

    def _evidence_ids(self) -> set[str]:
        return {post for each in self.text_state.readings.values() for post in each.kept_ids}
