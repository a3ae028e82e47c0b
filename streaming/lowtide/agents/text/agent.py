"""Scores and stores posts, applies edits and deletions, and has each person's history read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial

from msgspec.structs import replace

from lowtide.alerts.stored import ParticipantAlerts
from lowtide.alerts.text import after_change
from lowtide.alerts.urgent import UrgentRules
from lowtide.config.study import TASKS
from lowtide.config.text_scorers import differs_only_in_starters, fingerprint
from lowtide.events import topics
from lowtide.events.alerts import TextAlert
from lowtide.events.decoding import encode
from lowtide.events.inputs import PostDeleted, PostEvent, Task, milliseconds
from lowtide.events.legible import RefusedPost
from lowtide.events.outputs import score_key
from lowtide.events.revisions import PostKey, newer_versions, revision, surviving_posts
from lowtide.results.messages import text_scores
from lowtide.ss3.policies import Detector
from lowtide.ss3.scoring import Scorer
from lowtide.store import Commit, Lease, Outgoing, Partition
from lowtide.store.participant_state import JOB_STATE, TEXT_STATE, TextState
from lowtide.store.posts import PostStore, ScoredPost
from lowtide.store.progress import LOSS_REMEDY, Progress

from ..runtime.agent import Agent
from ..runtime.batch import Batch
from ..runtime.claims import LogRange, rewind
from ..runtime.intake import Intake
from .history import HistoryUpdate, PostChanges, steps_of

_REREAD_PER_POST = 8
"""A batch reads a person's history again only if it is at most this many posts for each new one."""


class TextAgent(Agent):
    """Scores each post for every text task, and alerts when a task's policy opens an episode.

    A post that cannot wait raises an urgent alert in its own commit, however late it is.
    """

    def __init__(
        self, detectors: Mapping[Task, Detector], urgent: UrgentRules, prefix: str
    ) -> None:
        self._urgent = urgent
        self._detectors = detectors
        self._prefix = prefix
        self.settings_id = fingerprint(detectors)
        self._scorer = Scorer([detector.model for detector in detectors.values()])

    def apply(self, batch: Batch, intake: Intake) -> None:
        partition, commit, post_store = batch.partition, batch.commit, PostStore(batch.partition)
        alerts_of = cache(partial(ParticipantAlerts, partition, commit, prefix=self._prefix))
        known, loaded = post_store.load((event.participant, event.id) for event in intake.events)
        events = list(newer_versions(intake.events, known))
        records = dict(zip(map(id, intake.events), intake.records, strict=True))
        checked = [e for e in events if isinstance(e, PostDeleted) or not batch.is_rebuild]
        for event, statements in zip(checked, self._urgent.statements(checked), strict=True):
            if isinstance(event, PostDeleted):
                post_store.mark_deleted(commit, event.participant, event.id)
            is_refused = type(event) is RefusedPost
            if is_refused and not statements:  # It may raise an alert, but takes nothing back.
                continue
            alerts = alerts_of(event.participant)
            self._urgent.check_post(alerts, event, statements, batch.arrival(records[id(event)]))
            if (revision(event) or batch.is_reread) and not is_refused:
                self._revise_evidence(batch, alerts, event)

        changed = self._changes([e for e in events if type(e) is not RefusedPost], known)
        text_states, read = {participant: loaded[participant] for participant in changed}, {}
        for participant, changes in changed.items():
            text_state = text_states[participant]
            if changes.removed:
                post_store.remove(commit, participant, changes.removed)
            post_store.add(commit, participant, (post for post, _ in changes.added))
            if batch.is_reread or _must_wait(text_state, changes):
                _put_off(batch, participant, text_state, changes)
            else:
                alerts = alerts_of(participant)
                update = HistoryUpdate(partition, commit, self._detectors, text_state, alerts)
                update.read(changes, batch.log_time)
                read[participant] = text_state
        TEXT_STATE.save(partition, commit, text_states)
        self._publish_scores(partition, commit, read)

    def on_claim(
        self, partition: Partition, commit: Commit, progress: Progress, log: LogRange
    ) -> Progress:
        if progress.models == self.settings_id or progress.problem:
            return progress
        # A study that only upgrades has chosen no change, and has no earlier models to put back.
        may_lose = progress.loss_accepted or differs_only_in_starters(
            progress.models, self._detectors
        )
        if progress.needs_more_than(log.start) and not may_lose:
            problem = (
                "The text models have changed, but the posts topic has lost its oldest posts, so "
                f"they cannot be scored again. {LOSS_REMEDY} Or put the earlier models back."
            )
            return replace(progress, problem=problem)
        return self.on_rebuild(partition, commit, rewind(progress, log))

    def on_rebuild(self, partition: Partition, commit: Commit, progress: Progress) -> Progress:
        text_states = TEXT_STATE.load(partition, partition.roster())
        scored = {
            person: each for person, each in text_states.items() if each.last_post or each.unread
        }
        PostStore(partition).forget(commit, scored, TASKS)
        for person, text_state in scored.items():
            TEXT_STATE.save(partition, commit, {person: text_state.without_readings()})
            for task in text_state.readings:
                commit.publish(Outgoing(topics.SCORES, score_key(person, "text", task), None))
        return replace(progress, models=self.settings_id)

    def on_tick(self, lease: Lease) -> None:
        """Read the whole history of everyone whose posts have waited, in one commit each.

        While the topic is being read again they go on waiting, since half a history could show an
        episode that the whole does not.
        """
        progress = lease.progress[topics.POSTS]
        if progress.models != self.settings_id or progress.is_rereading:
            return
        partition, post_store = lease.partition, PostStore(lease.partition)
        for participant, text_state in TEXT_STATE.load(partition, post_store.late()).items():
            commit = lease.begin()
            post_store.mark_late(commit, participant, is_late=False)
            if text_state.unread:  # Unless a rebuild or a change of model has cleared them since.
                alerts = ParticipantAlerts(partition, commit, participant, self._prefix)
                update = HistoryUpdate(partition, commit, self._detectors, text_state, alerts)
                update.read(PostChanges(), text_state.unread_at)
                TEXT_STATE.save(partition, commit, {participant: text_state})
                self._publish_scores(partition, commit, {participant: text_state})
            lease.finish(commit, {})

    def _changes(
        self, events: Sequence[PostEvent], stored: Collection[PostKey]
    ) -> dict[str, PostChanges]:
        changed: dict[str, PostChanges] = defaultdict(PostChanges)
        for event in events:
            if (event.participant, event.id) in stored:
                changed[event.participant].removed.add(event.id)
        posts = sorted(surviving_posts(events), key=lambda post: (milliseconds(post.time), post.id))
        rows = self._scorer.rows([post.text for post in posts])
        steps = steps_of(self._detectors, rows)
        for post, vectors, step in zip(posts, rows.tolist(), steps, strict=True):
            scored = ScoredPost(milliseconds(post.time), post.id, vectors, int(revision(post)))
            changes = changed[post.participant]
            changes.added.append((scored, step))
            changes.texts[post.id] = post.text
        return changed

    def _revise_evidence(self, batch: Batch, alerts: ParticipantAlerts, event: PostEvent) -> None:
        if any(detector.fixed_threshold is None for detector in self._detectors.values()):
            # The job raises the `cohort` policy's alerts, and may be quoting this post right now.
            (raw,) = JOB_STATE.load_raw(batch.partition, [event.participant]).values()
            JOB_STATE.require_unchanged(batch.partition, batch.commit, event.participant, raw)
        for alert in alerts.of_kind(TextAlert):
            detector = self._detectors.get(alert.task)
            alerts.revise(after_change(alert, event, detector.model if detector else None))

    def _publish_scores(
        self, partition: Partition, commit: Commit, text_states: Mapping[str, TextState]
    ) -> None:
        scored = {person: each for person, each in text_states.items() if each.readings}
        emptied = sorted(text_states.keys() - scored.keys())
        for participant, text_state in scored.items():
            for score in text_scores(participant, text_state):
                key = score_key(participant, "text", score.task)
                commit.publish(Outgoing(topics.SCORES, key, encode(score)))
        if scored:
            statistics = {
                task: {person: each.readings[task].statistic for person, each in scored.items()}
                for task in self._detectors
            }
            PostStore(partition).rank_each(commit, statistics)
        for task in self._detectors if emptied else ():
            PostStore(partition).unrank(commit, task, emptied)
            for participant in emptied:
                commit.publish(Outgoing(topics.SCORES, score_key(participant, "text", task), None))


def _must_wait(text_state: TextState, changes: PostChanges) -> bool:
    """Tell whether to leave posts to `on_tick`, so that a stream of late ones shares the work."""
    history = max((reading.posts for reading in text_state.readings.values()), default=0)
    is_long = history > _REREAD_PER_POST * (text_state.unread + len(changes))
    return is_long and not changes.follow(text_state)


def _put_off(batch: Batch, participant: str, text_state: TextState, changes: PostChanges) -> None:
    """Leave changes to `on_tick`, with the texts that it may need as evidence."""
    post_store, texts = PostStore(batch.partition), changes.texts
    if batch.is_reread:  # A whole topic's texts would not fit in Redis.
        rising = (post.id for post, steps in changes.added if max(steps, default=0) > 0)
        texts = {post: texts[post] for post in rising}
    text_state.unread += len(changes)
    text_state.unread_at = batch.log_time
    post_store.put_texts(batch.commit, participant, texts)
    post_store.mark_late(batch.commit, participant, is_late=True)
