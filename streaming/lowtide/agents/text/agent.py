"""Scores and stores posts, applies edits and deletions, and has each person's history read."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from time import monotonic

from msgspec.structs import replace

from lowtide.alerts.text import after_change, post_evidence
from lowtide.alerts.urgent import UrgentRules
from lowtide.archive import ArchiveError
from lowtide.config.text_scorers import differs_only_in_starters, fingerprint
from lowtide.events import topics
from lowtide.events.alerts import PostEvidence, TextAlert
from lowtide.events.decoding import encode
from lowtide.events.inputs import Post, PostDeleted, PostEvent, Task, milliseconds
from lowtide.events.legible import RefusedPost
from lowtide.events.outputs import score_key
from lowtide.events.revisions import PostKey, newer_versions, revision, surviving_posts
from lowtide.ss3.model import Scorer
from lowtide.ss3.policies import Contribution, Detector
from lowtide.store import Commit, Lease, Outgoing
from lowtide.store.alerts import ParticipantAlerts
from lowtide.store.erasures import Erasure, note_erasure
from lowtide.store.job import JOB_STATE
from lowtide.store.migrations import migrate_posts
from lowtide.store.posts import (
    DELETED_POSTS,
    NEW_POSTS,
    POSTS,
    TEXT_STATE,
    TEXTS,
    ScoredPost,
    TextState,
    consented_posts,
)
from lowtide.store.progress import LOSS_REMEDY, Progress
from lowtide.store.sensors import current_consent

from ..runtime.agent import Agent
from ..runtime.batch import Batch
from ..runtime.claims import LogRange
from ..runtime.intake import Intake
from .history import HistoryUpdate, PostChanges, steps_of

_TICK_S = 0.25
_REREAD_PER_POST = 8
"""A batch reads a person's history again only if it is at most this many posts for each new one."""


class TextAgent(Agent):
    """Scores each post for every text task, and alerts when a task's policy opens an episode.

    A post that cannot wait raises an urgent alert in its own commit, however late it is.
    """

    def __init__(
        self, detectors: Mapping[Task, Detector], urgent: UrgentRules, timezone: str
    ) -> None:
        self._urgent, self._timezone = urgent, timezone
        self._detectors = detectors
        self.settings_id = fingerprint(detectors)
        self._scorer = Scorer([detector.model for detector in detectors.values()])

    def apply(self, batch: Batch, intake: Intake) -> None:
        commit = batch.commit
        known = POSTS.revisions(commit, ((event.participant, event.id) for event in intake.events))
        events = list(newer_versions(intake.events, known))
        records = dict(zip(map(id, intake.events), intake.records, strict=True))
        checked = [e for e in events if isinstance(e, PostDeleted) or not batch.is_upgrade]
        if batch.backfilled_at:  # An upgrade may have stored, unchecked, what an enrolment let in.
            checked += (e for e in intake.events if revision(e) == known.get((e.participant, e.id)))
        alerts_of = cache(partial(ParticipantAlerts, commit))
        for event, statements in zip(checked, self._urgent.statements(checked), strict=True):
            if isinstance(event, PostDeleted):
                DELETED_POSTS.add(commit, event.participant, event.id)
            is_refused = type(event) is RefusedPost
            if isinstance(event, Post) and revision(event) and not is_refused:
                post = commit.post_marker(event.participant, event.id)
                edit = Erasure(
                    "post", commit.marker(event.participant), post, None, int(revision(event))
                )
                note_erasure(commit, edit)
            if is_refused and not statements:  # It may raise an alert, but takes nothing back.
                continue
            alerts = alerts_of(event.participant)
            if (revision(event) or batch.is_reread) and not is_refused:
                self._revise_evidence(alerts, event)
            self._urgent.check_post(alerts, event, statements, batch.arrival(records[id(event)]))

        changed = self._changes([e for e in events if type(e) is not RefusedPost], known)
        text_states, read = TEXT_STATE.load(commit, changed), {}
        for participant, changes in changed.items():
            text_state = text_states[participant]
            for table in (POSTS, TEXTS) if changes.removed else ():
                table.put(commit, participant, dict.fromkeys(changes.removed))
            POSTS.add(commit, participant, (post for post, _ in changes.added))
            NEW_POSTS.add(commit, participant, changes.posts)
            if batch.is_reread or _must_wait(text_state, changes):
                _put_off(batch, participant, text_state, changes)
            else:
                update = HistoryUpdate(commit, participant, self._detectors, text_state)
                update.read(changes, batch.log_time)
                read[participant] = text_state
        TEXT_STATE.save(commit, text_states)
        self._publish_scores(commit, read)

    def on_upgrade(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        migrate_posts(commit)
        return progress.rewound_to(log.start)

    def on_claim(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        if progress.models == self.settings_id or progress.problem:
            return progress
        without_text = {person: POSTS.without_text(commit, person) for person in commit.roster()}
        come_back = not (progress.has_all_input or progress.needs_more_than(log.start))
        # A study that only upgrades has chosen no change, and has no earlier models to put back.
        may_lose = progress.loss_accepted or differs_only_in_starters(
            progress.models, self._detectors
        )
        if any(without_text.values()) and not (come_back or may_lose):
            problem = (
                "The text models have changed, but neither Kafka nor the archive has some older "
                f"posts, so they cannot be scored again. {LOSS_REMEDY} Or put the earlier models "
                "back."
            )
            return replace(progress, problem=problem)
        now = commit.redis.time()[0] * 1000
        for participant, ids in without_text.items():
            for table in (POSTS, TEXTS):
                table.put(commit, participant, dict.fromkeys(ids))
            TEXT_STATE.discard_readings(commit, participant, now)
        return replace(progress, models=self.settings_id)

    def on_tick(self, lease: Lease) -> bool:
        """Read the whole history of some of those whose posts have waited, in one commit each.

        While the topic is being read again they go on waiting, since half a history could show an
        episode that the whole does not.
        """
        progress = lease.progress[topics.POSTS]
        if progress.models != self.settings_id or progress.is_rereading or not progress.keeps_input:
            return False
        people, deadline = TEXT_STATE.late(lease.partition), monotonic() + _TICK_S
        random.shuffle(people)
        failure = None
        for participant in people:
            try:
                self._read_again(commit := lease.begin(), participant)
                lease.finish(commit, {})
            except ArchiveError as error:  # The others' alerts must not wait for this.
                failure = error
            if monotonic() > deadline:
                break
        if failure:
            raise failure
        return bool(people)

    def _read_again(self, commit: Commit, participant: str) -> None:
        text_state, changes = TEXT_STATE.of(commit, participant), PostChanges()
        TEXT_STATE.mark_late(commit, participant, is_late=False)
        if text_state.needs_scoring:
            changes.posts = self._score_again(commit, participant, text_state.unread_at)
            text_state.needs_scoring = False
        if text_state.unread:
            update = HistoryUpdate(commit, participant, self._detectors, text_state)
            update.read(changes, text_state.unread_at)
            TEXT_STATE.save(commit, {participant: text_state})
            self._publish_scores(commit, {participant: text_state})

    def _score_again(self, commit: Commit, participant: str, now: int) -> list[Post]:
        """Score all of a participant's posts, and give those that were hidden back to alerts."""
        consent = current_consent(commit, participant, self._timezone)
        posts, stored = (
            consented_posts(commit, participant, consent),
            POSTS.all(commit, participant),
        )
        back, alerts = (
            [p for p in posts if p.id not in stored],
            ParticipantAlerts(commit, participant),
        )
        for post, statements in zip(back, self._urgent.statements(back), strict=True):
            self._revise_evidence(alerts, post)
            self._urgent.check_post(alerts, post, statements, now)
        POSTS.add(commit, participant, (p for p, _ in self._changes(posts, ())[participant].added))
        return posts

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
            changes.posts.append(post)
        return changed

    def _revise_evidence(self, alerts: ParticipantAlerts, event: PostEvent) -> None:
        if any(detector.fixed_threshold is None for detector in self._detectors.values()):
            # The job raises the `cohort` policy's alerts, and may be quoting this post right now.
            JOB_STATE.watch(alerts.commit, event.participant)
        for alert in alerts.quoting(TextAlert, event.id):
            posts = [
                self._revised(post, event, alert.task) if alerts.quotes(post, event.id) else post
                for post in alert.evidence.posts
            ]
            alerts.revise(alert.with_posts(posts))

    def _revised(self, post: PostEvidence, event: PostEvent, task: Task) -> PostEvidence:
        detector = self._detectors.get(task)
        if post.change == "erased" and isinstance(event, Post):  # An enrolment has widened.
            counted = Contribution(event.id, milliseconds(post.time), 0, 0, 0)
            if detector:
                row = self._scorer.rows([event.text])[:, [*self._detectors].index(task)]
                sums = *row[0, :2].tolist(), *detector.steps(row).tolist()
                counted = Contribution(event.id, counted.time, *sums)
            return post_evidence(detector.model if detector else None, counted, event.text)
        model = detector.model if detector else None
        return after_change(post, event, model) if revision(event) else post

    def _publish_scores(self, commit: Commit, text_states: Mapping[str, TextState]) -> None:
        TEXT_STATE.rank(commit, text_states)
        for person, text_state in text_states.items():
            scores = {score.task: encode(score) for score in text_state.scores(person)}
            for task in self._detectors:
                key = score_key(person, "text", task)
                commit.publish(Outgoing(topics.SCORES, key, scores.get(task)))
            if not scores:
                TEXT_STATE.unindex(commit, person)


def _must_wait(text_state: TextState, changes: PostChanges) -> bool:
    """Tell whether to leave posts to `on_tick`, so that a stream of late ones shares the work."""
    history = max((reading.posts for reading in text_state.readings.values()), default=0)
    is_long = history > _REREAD_PER_POST * (text_state.unread + len(changes))
    return text_state.needs_scoring or (is_long and not changes.follow(text_state))


def _put_off(batch: Batch, participant: str, text_state: TextState, changes: PostChanges) -> None:
    """Leave changes to `on_tick`, with the texts that it may need as evidence."""
    if batch.is_reread:  # A whole topic's texts would not fit in Redis, so the tick fetches them.
        text_state.needs_scoring = True
    else:
        TEXTS.put(batch.commit, participant, changes.texts)
    text_state.unread += len(changes)
    text_state.unread_at = batch.log_time
    TEXT_STATE.mark_late(batch.commit, participant, is_late=True)
