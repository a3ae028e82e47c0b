"""Counts each person's posts and dates their alerts, which is too slow to do for each page."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace

from msgspec import Struct
from msgspec.structs import asdict

from lowtide.events.topics import PARTICIPANTS, POSTS
from lowtide.ss3.policies import Reading
from lowtide.store import Store
from lowtide.store.inbox import Inbox
from lowtide.store.posts import TEXT_STATE

LARGE = 2000
"""From this many participants, whatever reads everyone is too slow to do for each page."""
KINDS = ("change", "text", "behavior")


class Read(Struct, gc=False):
    """The few fields of a `Reading` that are counted. The rest are long."""

    posts: int = 0
    positive: float = 0.0
    negative: float = 0.0
    foreign_lead: float = 0.0

    @property
    def is_unread(self) -> bool:
        return Reading(**asdict(self)).is_unread


class _Writing(Struct):
    last_post: tuple[int, str] | None = None
    readings: dict[str, Read] = {}
    unread: int = 0


@dataclass(frozen=True)
class Tally:
    """It is kept by person, so whoever uses it can leave out those who have withdrawn since."""

    time: int
    writers: dict[str, dict[str, Read]]
    """By task. It is empty for someone whose posts still wait to be read."""
    alerts: dict[tuple[str, str], dict[str, list[int]]]
    """By kind and task, as `Inbox.times` gives them."""


class Tallies:
    """Keeps a large study's last tally. Threads may share one."""

    def __init__(self, store: Store) -> None:
        self._store, self._taking = store, threading.Lock()
        self._kept: Tally | None = None
        self._basis: object = None

    def no_older_than(self, seconds: int) -> Tally:
        """Return the whole study's tally. That of a small study is always new."""
        store = self._store
        if sum(partition.participant_count() for partition in store) < LARGE:
            return self._take()
        oldest = store.now_ms() - seconds * 1000
        if (kept := self._kept) and kept.time > oldest:
            return kept
        with self._taking:
            if not (kept := self._kept) or kept.time <= oldest:
                now, basis = store.now_ms(), self._rests_on()
                kept = replace(kept, time=now) if kept and basis == self._basis else self._take()
                self._kept, self._basis = kept, basis
            return kept

    def _rests_on(self) -> object:
        """Return what changes with the study's posts, enrolments and alerts."""
        inputs = [
            (*map(partition.progress().get, (POSTS, PARTICIPANTS)), partition.waiting()[0][POSTS])
            for partition in self._store
        ]
        return inputs, Inbox(self._store).outline()

    def _take(self) -> Tally:
        now, inbox = self._store.now_ms(), Inbox(self._store)
        writers = {
            person: each.readings
            for partition in self._store
            for person, each in TEXT_STATE.everyones_as(partition, _Writing)
            if each.last_post or each.unread
        }
        names = sorted({index[1:] for index in +inbox.counts() if index.kind in KINDS})
        return Tally(now, writers, {name: inbox.times(*name) for name in names})
