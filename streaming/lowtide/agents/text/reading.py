"""Reads posts: checks them for urgency, scores and stores them, and applies edits and deletions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, partial
from math import inf

import numpy as np

from lowtide.alerts.text import after_change, post_evidence
from lowtide.alerts.urgent import UrgentRules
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
from lowtide.store.alerts import ParticipantAlerts, fetch_index
from lowtide.store.job import JOB_STATE
from lowtide.store.posts import (
    DELETED_POSTS,
    NEW_POSTS,
    POSTS,
    TEXT_STATE,
    TEXTS,
    ScoredPost,
    TextState,
    consented_posts,
    kept_posts,
    note_taken_back,
)
from lowtide.store.reviews import REVIEWS
from lowtide.store.sensors import current_consent
from lowtide.store.waiting_posts import Received, in_steps

from .history import Fold, HistoryUpdate, Stepped, evidence_ids, steps_of

_FOLDED_AT_ONCE = 500


@dataclass
class _Changes:
    """What some events do to one person's posts."""

    posts: list[Post] = field(default_factory=list)
    """In reading order."""
    scored: list[Stepped] = field(default_factory=list)
    removed: set[str] = field(default_factory=set)
    """The ids of stored posts that are deleted, or replaced by one of `posts`."""

    def follow(self, text_state: TextState) -> bool:
        """Tell whether they only add to the end of what has been read."""
        if text_state.unread or self.removed:
            return False
        return not text_state.last_post or self.scored[0][0][:2] > text_state.last_post


class PostReader:
    """Scores each post for every text task, and alerts when a task's policy opens an episode."""

    def __init__(
        self, detectors: Mapping[Task, Detector], urgent: UrgentRules, timezone: str
    ) -> None:
        self._detectors, self._urgent, self._timezone = detectors, urgent, timezone
        self._scorer = Scorer([detector.models for detector in detectors.values()])
        # The first use of each loads machine code and tables, for which no post must wait.
        self._scorer.rows([""])
        urgent.statements([Post("", "", 0, "")])
        for detector in detectors.values():
            detector.model_for(" ")
            for model in detector.models:
                model.explain("")

    def read(
        self,
        commit: Commit,
        received: Sequence[Received],
        log_time: int,
        overtaking: Set[str] = frozenset(),
    ) -> None:
        """Apply events in the order given. An urgent post raises its alert in this commit.

        A person's readings follow too if the posts only extend their history, and they are not
        `overtaking` their own queue. Otherwise they are marked as late, for `read_history`.
        """
        known = POSTS.revisions(commit, ((r.event.participant, r.event.id) for r in received))
        events = list(newer_versions((each.event for each in received), known))
        alerts_of = cache(partial(ParticipantAlerts, commit))
        self._check(commit, alerts_of, received, events, known)

        changed = self._changes([e for e in events if type(e) is not RefusedPost], known)
        reread = {each.event.participant for each in received if each.reread_for}
        text_states, read = TEXT_STATE.load(commit, changed), {}
        REVIEWS.get_each(commit, _open_episodes(text_states))  # One request for all, ahead of use.
        for participant, changes in changed.items():
            text_state = text_states[participant]
            for table in (POSTS, TEXTS) if changes.removed else ():
                table.put(commit, participant, dict.fromkeys(changes.removed))
            POSTS.add(commit, participant, (post for post, _ in changes.scored))
            NEW_POSTS.add(commit, participant, changes.posts)
            if (
                participant not in reread
                and participant not in overtaking
                and changes.follow(text_state)
            ):
                if self._extend(alerts_of(participant), text_state, changes, log_time):
                    read[participant] = text_state
                    continue
                text_state = text_states[participant] = TEXT_STATE.of(commit, participant)
            text_state.needs_scoring |= participant in reread
            text_state.unread += len(changes.posts) + len(changes.removed)
            text_state.unread_at = log_time
            TEXT_STATE.mark_late(commit, participant, is_late=True)
        for participant, changes in changed.items() if self._urgent.finder.lacks_encoder else ():
            if changes.scored:
                text_state, first = text_states[participant], changes.scored[0][0].time
                text_state.unencoded_from = min(first, text_state.unencoded_from or first)
        TEXT_STATE.save(commit, text_states)
        self._publish_scores(commit, read)

    def read_history(self, lease: Lease, participant: str) -> Iterator[None]:
        """Read all of a late person's posts again, and yield after each few milliseconds of it.

        Go on only while their stored `TextState` is as it was. It may raise ArchiveError.
        """
        text_state, posts = TEXT_STATE.of(lease.partition, participant), list[ScoredPost]()
        log_time, known_texts = text_state.unread_at, dict[str, str]()
        if text_state.needs_scoring:
            since = None
            if self._urgent.finder.has_encoder:
                since, text_state.unencoded_from = text_state.unencoded_from, None
            yield from self._score_again(lease, participant, log_time, since, known_texts)
            text_state.needs_scoring = False
        for some in POSTS.scan(lease.partition, participant):
            posts += some
            yield
        posts.sort()
        fold = Fold(self._detectors, text_state)
        fold.restart()
        for first in range(0, len(posts), _FOLDED_AT_ONCE):
            some = posts[first : first + _FOLDED_AT_ONCE]
            steps = steps_of(self._detectors, np.array([post.vectors for post in some]))
            fold.add([*zip(some, steps, strict=True)])
            yield
        commit = lease.begin()
        archived = cache(partial(kept_posts, commit, participant))

        def texts(ids: Collection[str]) -> dict[str, str]:
            found = _texts(commit, participant, known_texts, ids)
            pairs = [(participant, id_) for id_ in ids if id_ not in found]
            for (_, id_), new in zip(pairs, NEW_POSTS.get_each(commit, pairs), strict=True):
                if new or id_ in archived():
                    found[id_] = new[-1] if new else archived()[id_].text
            return found

        TEXT_STATE.mark_late(commit, participant, is_late=False)
        if text_state.alerts_to_check:
            HistoryUpdate(ParticipantAlerts(commit, participant), fold, texts).check_alerts()
        update = HistoryUpdate(ParticipantAlerts(commit, participant), fold, texts)
        update.finish({*TEXTS.fields(commit, participant)}, log_time)
        TEXT_STATE.save(commit, {participant: text_state})
        self._publish_scores(commit, {participant: text_state})
        lease.finish(commit, {})

    def _check(
        self,
        commit: Commit,
        alerts_of: Callable[[str], ParticipantAlerts],
        received: Sequence[Received],
        newer: Sequence[PostEvent],
        known: Mapping[PostKey, float],
    ) -> None:
        """Raise urgent alerts, and take out of alerts and backups what has been taken back."""
        of_event = {id(each.event): each for each in received}
        checked = [
            each
            for each in map(of_event.__getitem__, map(id, newer))
            if each.reread_for != "upgrade" or isinstance(each.event, PostDeleted)
        ]
        checked += (  # An upgrade may have stored, unchecked, what an enrolment let in.
            each
            for each in received
            if each.reread_for == "backfill"
            and revision(each.event) == known.get((each.event.participant, each.event.id))
        )
        found = self._urgent.statements([each.event for each in checked])
        due = [pair for pair in zip(checked, found, strict=True) if pair[1] or _takes_back(pair[0])]
        fetch_index(commit, (each.event for each, _ in due))
        for each, statements in due:
            event, takes_back = each.event, _takes_back(each)
            alerts = alerts_of(event.participant)
            if isinstance(event, PostDeleted):
                DELETED_POSTS.add(commit, event.participant, event.id)
            else:
                note_taken_back(commit, event)
            if takes_back:
                self._revise_evidence(alerts, event)
            self._urgent.check_post(alerts, event, statements, each.arrived)

    def _extend(
        self, alerts: ParticipantAlerts, text_state: TextState, changes: _Changes, log_time: int
    ) -> bool:
        """Add posts to the readings. After False, `text_state` is spoilt and nothing is written."""
        held, fold = evidence_ids(text_state), Fold(self._detectors, text_state)
        fold.add(changes.scored)
        at_hand = {post.id: post.text for post in changes.posts}
        update = HistoryUpdate(
            alerts, fold, partial(_texts, alerts.commit, alerts.participant, at_hand)
        )
        if update.needs_whole_history:
            return False
        update.finish(held, log_time)
        return True

    def _score_again(
        self, lease: Lease, participant: str, now: int, since: int | None, texts: dict[str, str]
    ) -> Iterator[None]:
        """Score all of a person's posts, give hidden ones back to alerts, and fill `texts`.

        Those from `since` on are checked for urgency again.
        """
        consent = current_consent(lease.partition, participant, self._timezone)
        posts = consented_posts(lease.partition, participant, consent)
        stored = {*POSTS.fields(lease.partition, participant)}
        for part in in_steps(posts, lambda post: post):
            yield
            alerts = ParticipantAlerts(commit := lease.begin(), participant)
            # A batch may have deleted one of them since they were loaded.
            known = POSTS.revisions(commit, ((participant, post.id) for post in part))
            some = [p for p in part if revision(p) >= known.get((participant, p.id), 0)]
            texts |= {post.id: post.text for post in some}
            back = [
                post
                for post in some
                if post.id not in stored or milliseconds(post.time) >= (since or inf)
            ]
            for post, statements in zip(back, self._urgent.statements(back), strict=True):
                self._revise_evidence(alerts, post)
                self._urgent.check_post(alerts, post, statements, now)
            scored = self._changes(some, ())[participant].scored
            POSTS.add(commit, participant, (post for post, _ in scored))
            lease.finish(commit, {})

    def _changes(
        self, events: Sequence[PostEvent], stored: Collection[PostKey]
    ) -> dict[str, _Changes]:
        changed: dict[str, _Changes] = defaultdict(_Changes)
        for event in events if stored else ():
            if (event.participant, event.id) in stored:
                changed[event.participant].removed.add(event.id)
        posts = sorted(surviving_posts(events), key=lambda post: (milliseconds(post.time), post.id))
        rows = self._scorer.rows([post.text for post in posts])
        steps = steps_of(self._detectors, rows)
        for post, vectors, step in zip(posts, rows.tolist(), steps, strict=True):
            scored = ScoredPost(milliseconds(post.time), post.id, vectors, int(revision(post)))
            changes = changed[post.participant]
            changes.scored.append((scored, step))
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
                (counted,) = detector.contributions([(event.id, counted.time, event.text)])
            return post_evidence(detector, counted, event.text)
        return after_change(post, event, detector) if revision(event) else post

    def _publish_scores(self, commit: Commit, text_states: Mapping[str, TextState]) -> None:
        TEXT_STATE.rank(commit, text_states)
        for person, text_state in text_states.items():
            scores = {score.task: encode(score) for score in text_state.scores(person)}
            for task in self._detectors:
                key = score_key(person, "text", task)
                commit.publish(Outgoing(topics.SCORES, key, scores.get(task)))
            if not scores:
                TEXT_STATE.unindex(commit, person)


def _takes_back(each: Received) -> bool:
    """Tell whether it may replace a stored version. A refused post only ever raises an alert."""
    return type(each.event) is not RefusedPost and bool(revision(each.event) or each.reread_for)


def _open_episodes(text_states: Mapping[str, TextState]) -> Iterator[tuple[str, str]]:
    for person, state in text_states.items():
        for task, alert in state.episode_alerts.items():
            if task in state.readings and state.readings[task].in_episode:
                yield person, alert.id


def _texts(
    commit: Commit, participant: str, at_hand: Mapping[str, str], ids: Collection[str]
) -> dict[str, str]:
    """Return the texts of those of these posts that are at hand or kept as evidence."""
    found = {id_: at_hand[id_] for id_ in ids if id_ in at_hand}
    if pairs := [(participant, id_) for id_ in ids if id_ not in found]:
        kept = zip(pairs, TEXTS.get_each(commit, pairs), strict=True)
        found |= {id_: text for (_, id_), text in kept if text is not None}
    return found
