"""Folds changes to one person's posts into their readings, and alerts on new episodes.

Late posts, deletions and new settings all move, join and split episodes, so an episode is known by
its time and not by its number.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from lowtide.alerts.text import model_and_policy, text_alert
from lowtide.events.inputs import DAY_MS, Task, milliseconds
from lowtide.senders.results import remove_text_alerts, replace_alerts
from lowtide.ss3.policies import Contribution, Detector, Reading
from lowtide.store.alerts import ParticipantAlerts
from lowtide.store.posts import TEXTS, EpisodeAlert, ScoredPost, TextState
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


def steps_of(detectors: Mapping[Task, Detector], rows: NDArray[np.float64]) -> list[list[float]]:
    """Return each post's step for each task. A call costs far more than a post does."""
    steps = np.empty((len(rows), len(detectors)))
    for column, detector in enumerate(detectors.values() if len(rows) else ()):
        steps[:, column] = detector.steps(rows[:, column])
    return steps.tolist()


@dataclass
class Fold:
    """Adds one person's posts to `text_state`, in reading order. It reads and writes no store."""

    detectors: Mapping[Task, Detector]
    text_state: TextState
    episodes: dict[Task, list[Episode]] = field(default_factory=dict)
    """By task: those that the posts have opened."""
    peaks: dict[Task, float] = field(default_factory=dict)
    """By task: the greatest statistic that staff could have seen, had each new post come alone."""

    def __post_init__(self) -> None:
        state = self.text_state
        self.before = {task: reading.statistic for task, reading in state.readings.items()}
        self._last_read = state.last_post or (inf, "")

    def restart(self) -> None:
        """Forget the readings, so that the whole history can be added."""
        state = self.text_state
        state.readings, state.last_post, state.unread, state.unread_at = {}, None, 0, 0

    def add(self, posts: Sequence[Stepped]) -> None:
        state = self.text_state
        state.last_post = posts[-1][0][:2]
        first_new = bisect_right(posts, self._last_read, key=lambda each: each[0][:2])
        for column, (task, detector) in enumerate(self.detectors.items()):
            state.models[task] = detector.id
            reading = state.readings.setdefault(task, Reading())
            episodes, peak = self.episodes.setdefault(task, []), self.peaks.get(task, -inf)
            for at, (post, steps) in enumerate(posts):
                counted = Contribution.of(post.id, post.time, post.vectors[column], steps[column])
                if detector.read(reading, counted):
                    at_opening = replace(reading, strongest=[*reading.strongest])
                    episodes.append(Episode(post.time, post.time, at_opening))
                elif episodes and reading.in_episode:
                    episodes[-1].last_sign = reading.quiet_since or post.time
                if at >= first_new and reading.statistic > peak:
                    peak = reading.statistic
            self.peaks[task] = peak


def evidence_ids(text_state: TextState) -> set[str]:
    """Return the posts whose texts are kept for it."""
    return {post for reading in text_state.readings.values() for post in reading.kept_ids}


@dataclass
class HistoryUpdate:
    """Stores what follows from a fold in one commit, except its state, which the caller saves."""

    alerts: ParticipantAlerts
    fold: Fold
    texts: Callable[[Collection[str]], Mapping[str, str]]
    """Returns the texts of these posts, as far as it has them."""

    @property
    def needs_whole_history(self) -> bool:
        """Whether it takes the earlier posts to say which alert an open episode has."""
        state = self.fold.text_state
        return any(
            self._raised(task)
            if opened  # Format 1 did not record the episode's alert.
            else state.readings[task].in_episode and task not in state.episode_alerts
            for task, opened in self.fold.episodes.items()
        )

    def finish(self, held: set[str], log_time: int) -> None:
        """Raise alerts, and keep the texts that may be evidence in place of those `held`."""
        alerts, state = self.alerts, self.fold.text_state
        for task, some in self.fold.episodes.items():
            if some:
                self._alert(task, some, log_time)
            if state.readings[task].in_episode:
                self._reopen_if_worse(task, log_time)
        wanted = evidence_ids(state)
        if texts := {**dict.fromkeys(held - wanted), **self.texts(wanted - held)}:
            TEXTS.put(alerts.commit, alerts.participant, texts)

    def check_alerts(self) -> None:
        """Give `alerts_to_check` their episodes' evidence, and erase those that have no episode.

        The fold must be of the whole history. `alerts` is out of date afterwards.
        """
        state, commit, person = self.fold.text_state, self.alerts.commit, self.alerts.participant
        due = {each.id: each for each in self.alerts.on_text() if each.id in state.alerts_to_check}
        revised = {}
        for task, episodes in self.fold.episodes.items():
            detector = self.fold.detectors[task]
            matched = match_alerts(episodes, self._raised(task), detector.settings.quiet_days)
            for episode, alert_id in zip(episodes, matched, strict=True):
                if old := due.pop(alert_id or "", None):
                    texts = self.texts([post.id for post in episode.reading.strongest])
                    new = text_alert(person, task, detector, episode.reading, episode.opened, texts)
                    revised[old.id] = replace(new, id=old.id, episode=old.episode)
        replace_alerts(commit, person, revised)
        remove_text_alerts(commit, person, state, due)
        state.alerts_to_check = []

    def _alert(self, task: Task, episodes: Sequence[Episode], log_time: int) -> None:
        detector, state = self.fold.detectors[task], self.fold.text_state
        matched = match_alerts(episodes, self._raised(task), detector.settings.quiet_days)
        series, counts = f"{task}/{model_and_policy(detector)}", state.alerted
        alert_id = ""
        for episode, earlier in zip(episodes, matched, strict=True):
            if not (alert_id := earlier or ""):
                reading, participant = episode.reading, self.alerts.participant
                counts[series] = reading.episodes = counts.get(series, 0) + 1
                texts = self.texts([post.id for post in reading.strongest])
                alert = text_alert(participant, task, detector, reading, episode.opened, texts)
                self.alerts.add(alert, log_time)
                alert_id = alert.id
        if state.episode_alerts.get(task, EpisodeAlert("")).id != alert_id:
            state.episode_alerts[task] = EpisodeAlert(alert_id)

    def _reopen_if_worse(self, task: Task, log_time: int) -> None:
        """Bring the episode's alert back if the statistic is now well past where it was decided."""
        fold, state = self.fold, self.fold.text_state
        watched, statistic = state.episode_alerts[task], state.readings[task].statistic
        review = self.alerts.review(watched.id)
        if review.status == "open":
            return
        if watched.decisions != len(review.decisions):
            # Staff decided since the last post, so the statistic before it is what they saw.
            watched.decisions = len(review.decisions)
            watched.decided_on = fold.before.get(task, statistic)
        limit = fold.detectors[task].worse_from(watched.decided_on)
        if max(fold.peaks[task], statistic) > limit:
            worse = Worsening(log_time, watched.decisions, watched.decided_on, limit)
            self.alerts.save_review(
                watched.id, replace(review, worsenings=(*review.worsenings, worse))
            )

    def _raised(self, task: Task) -> list[RaisedAlert]:
        """Return the task's earlier alerts, from whichever model and policy."""
        times = {a.id: milliseconds(a.time) for a in self.alerts.on_text() if a.task == task}
        until = self.fold.text_state.signs_until.get(task, 0)
        was_open = max((time for time in times.values() if time <= until), default=None)
        return [
            RaisedAlert(alert_id, time, until if time == was_open else time)
            for alert_id, time in times.items()
        ]
