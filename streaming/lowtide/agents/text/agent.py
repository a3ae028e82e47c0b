"""Decides when each post is read, so that a flood of them holds up nobody's current ones.

A batch reads only a little of what is past, and only a little of any one person's. It stores the
rest in each writer's queue, which ticks read in small steps. A person's events are read in the
order of the log, so waiting changes no result. The one exception is that a new, current post
overtakes past ones, with which it shares no urgent alert. The readings then wait for all of them.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from time import monotonic
from typing import NamedTuple

from msgspec.structs import replace

from lowtide.alerts.urgent import UrgentRules
from lowtide.archive import ArchiveError
from lowtide.config.text_scorers import differs_only_in_starters, fingerprint
from lowtide.events import topics
from lowtide.events.decoding import InvalidRecord, encode
from lowtide.events.inputs import Task
from lowtide.events.outputs import DeadLetter, Origin
from lowtide.events.revisions import revision
from lowtide.ss3.policies import Detector
from lowtide.store import Commit, Lease, Outgoing
from lowtide.store.migrations import migrate_posts
from lowtide.store.post_ids import pseudonymous
from lowtide.store.posts import POSTS, TEXT_STATE, TEXTS, TextState, note_taken_back
from lowtide.store.progress import LOSS_REMEDY, Progress
from lowtide.store.waiting_posts import STEP, WAITING_POSTS, Received, RereadFor, size_of

from ..runtime.agent import Agent
from ..runtime.batch import Batch
from ..runtime.claims import LogRange
from ..runtime.faults import MOST_FAULTS_A_DAY, NOT_THE_RECORDS, log_fault, with_fault
from ..runtime.intake import Intake
from .reading import PostReader

_MOST_STEPS = 30
"""Of everyone's posts in one batch, during which the worker sends no heartbeat."""
_ENCODER_COST = 6
"""A step is so many times smaller with the encoder."""
_TICK_S = 0.025
"""For the queues, and again for the histories. A tick ends with the first step that passes it."""


class _Unfinished(NamedTuple):
    """A history that a tick has left half read. It is begun again if anything has changed."""

    lease: Lease
    participant: str
    text_state: TextState
    steps: Iterator[None]


class TextAgent(Agent):
    """Has `PostReader` read each post, in its batch or in a later tick."""

    def __init__(
        self, detectors: Mapping[Task, Detector], urgent: UrgentRules, timezone: str
    ) -> None:
        self._detectors, self._urgent = detectors, urgent
        self._models = fingerprint(detectors)
        self.settings_id = f"{self._models} {urgent.finder.lacks_encoder}"
        self._step = STEP // _ENCODER_COST if urgent.finder.has_encoder else STEP
        self._reader = PostReader(detectors, urgent, timezone)
        self._unfinished: dict[int, _Unfinished] = {}  # By partition.

    def apply(self, batch: Batch, intake: Intake) -> None:
        commit, people = batch.commit, [*intake.participants]
        states = ((TEXT_STATE.key(commit, person), [TEXT_STATE.field]) for person in people)
        next(commit.read([(commit.keys.post_queues, people), *states]), None)  # One request.
        queues = WAITING_POSTS.queues(commit, people)
        # For each person who has a queue, whether a current post may overtake it.
        is_all_past = {person: queue.is_all_past for person, queue in queues.items()}
        now, later = list[Received](), defaultdict[str, list[Received]](list)
        sizes, total, overtaking = Counter[str | None](), 0, set[str]()
        for each in self._received(batch, intake):
            person = each.event.participant
            is_held = person in is_all_past and (
                each.is_past or not is_all_past[person] or revision(each.event)
            )
            allowance = None if each.is_past else person  # All past posts share one.
            if is_held or sizes[allowance] >= self._step or total >= _MOST_STEPS * self._step:
                later[person].append(each)
                is_all_past[person] = each.is_past and is_all_past.get(person, True)
            else:
                now.append(each)
                if person in is_all_past:
                    overtaking.add(person)
                sizes[allowance] += (size := size_of(each.event))
                total += size
        for person, events in later.items():
            WAITING_POSTS.append(commit, person, events, self._step)
            for each in events:  # A restore must not undo these, even if they are never read.
                note_taken_back(commit, each.event)
        self._reader.read(commit, now, batch.log_time, overtaking)

    def on_upgrade(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        migrate_posts(commit)
        return progress.rewound_to(log.start)

    def on_claim(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        if not progress.keeps_input:  # A problem holds the upgrade up, but this need not wait.
            migrate_posts(commit)
        if progress.lacks_encoder and self._urgent.finder.has_encoder:
            now = commit.redis.time()[0] * 1000
            for person, text_state in TEXT_STATE.load(commit, commit.roster()).items():
                if text_state.unencoded_from:
                    TEXT_STATE.request_scoring(commit, person, text_state, now)
        progress = replace(progress, lacks_encoder=self._urgent.finder.lacks_encoder)
        if progress.models == self._models or progress.problem:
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
        return replace(progress, models=self._models)

    def on_tick(self, lease: Lease) -> bool:
        """Read some of the queues, and some of the late histories of those who have none.

        While the topic is being read again histories go on waiting, since half of one could show
        an episode that the whole does not.
        """
        progress = lease.progress[topics.POSTS]
        if progress.models != self._models or not progress.keeps_input:
            return False
        if _has_too_many_faults(lease):
            return False
        queued = self._read_queues(lease)
        with suppress(ArchiveError) if queued else nullcontext():  # The queues must go on at once.
            if not progress.is_rereading and self._read_histories(lease, queued):
                return True
        return bool(queued)

    def _received(self, batch: Batch, intake: Intake) -> Iterator[Received]:
        reread_for: RereadFor = (
            "upgrade" if batch.is_upgrade else "backfill" if batch.is_reread else None
        )
        for sent, record in zip(intake.events, intake.records, strict=True):
            arrived, origin = batch.arrival(record), (record.topic, record.partition, record.offset)
            is_past = self._urgent.is_past(sent, arrived)
            for event in pseudonymous(batch.commit, sent):
                yield Received(event, arrived, is_past, reread_for, origin)

    def _read_queues(self, lease: Lease) -> set[str]:
        """Return those who had a queue. Any that holds more than past posts is served first."""
        queues, deadline = WAITING_POSTS.everyones(lease.partition), monotonic() + _TICK_S
        people = sorted(queues, key=lambda person: (queues[person].is_all_past, random.random()))
        turns = (p for p in people for _ in range(queues[p].end - queues[p].first))
        while queues and not _has_too_many_faults(lease):
            commit, taken, step, size = lease.begin(), list[str](), list[Received](), 0
            while size < self._step / 2 and (person := next(turns, None)):
                taken.append(person)
                step += (part := WAITING_POSTS.pop(commit, person))
                size += sum(size_of(each.event) for each in part)
            if not taken:
                break
            if self._try_to_read(commit, step):
                self._read_around_faults(lease, taken)
            else:
                lease.finish(commit, {})
            if monotonic() > deadline:
                break
        return {*queues}

    def _try_to_read(self, commit: Commit, events: Sequence[Received]) -> Exception | None:
        """Return the fault that the events trip, if any. The commit must not be run then."""
        try:
            self._reader.read(commit, events, max((each.arrived for each in events), default=0))
        except NOT_THE_RECORDS:
            raise
        except Exception as error:
            return error
        return None

    def _read_around_faults(self, lease: Lease, taken: Sequence[str]) -> None:
        """Commit a step in which each event that trips a bug becomes a dead letter."""
        commit, sound, progress = lease.begin(), list[Received](), lease.progress[topics.POSTS]
        step = [each for person in taken for each in WAITING_POSTS.pop(commit, person)]
        for each in step:
            if not (error := self._try_to_read(lease.begin(), [*sound, each])):
                sound.append(each)
                continue
            reason, (topic, partition, offset) = log_fault(error, *each.origin), each.origin
            person = each.event.participant
            origin = Origin(topic=topic, partition=partition, offset=offset)
            progress = with_fault(progress, each.arrived, error)
            letter = DeadLetter.of(
                InvalidRecord("internal_error", reason, encode(each.event), person), origin
            )
            commit.publish(Outgoing(topics.DEAD_LETTERS, person, encode(letter)))
        if error := self._try_to_read(commit, sound):
            raise error
        letters = progress.dead_letters + len(step) - len(sound)
        lease.finish(commit, {topics.POSTS: replace(progress, dead_letters=letters)})

    def _read_histories(self, lease: Lease, queued: set[str]) -> bool:
        """Return whether there were any to read."""
        partition, deadline = lease.partition, monotonic() + _TICK_S
        people = [person for person in TEXT_STATE.late(partition) if person not in queued]
        begun, failure = self._unfinished.pop(partition.number, None), None
        people.sort(key=lambda p: (not begun or p != begun.participant, random.random()))
        for participant in people:
            current = lease, participant, TEXT_STATE.of(partition, participant)
            if not begun or begun[:-1] != current:
                begun = _Unfinished(*current, self._reader.read_history(lease, participant))
            try:
                for _ in begun.steps:
                    if monotonic() > deadline:
                        self._unfinished[partition.number] = begun
                        break
            except ArchiveError as error:  # The others' alerts must not wait for this.
                failure = error
            if monotonic() > deadline:
                break
        if failure:
            raise failure
        return bool(people)


def _has_too_many_faults(lease: Lease) -> bool:
    progress = lease.progress[topics.POSTS]
    return bool(progress.problem) and progress.faults[1] > MOST_FAULTS_A_DAY
