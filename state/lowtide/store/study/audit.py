"""Who saw or changed what. A stored format: only add fields, with defaults.

An entry names participants and alerts only by keyed hashes. So a withdrawal need not rewrite the
log: once the person is off the roster, nothing in Redis says whose the hashes were. What an entry
says about a person is kept among that person's own hashes, and is erased with them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from redis import RedisError

from ..maxmemory import write_despite_maxmemory
from . import Store, UnusableState

Outcome = Literal["unfinished", "waiting", "failed", "done"]
"""In the order in which an entry may pass through them."""
UNKNOWN_PEOPLE = "unknown"
"""Stands for a list that a process without the hash key could not record."""

_ENTRIES_AT_ONCE = 2000
_SHOWN_S = 12 * 3600
_LISTED_BYTES = 8
_HOLDING = """
local found = {}
for at = 2, #ARGV do
  local list = redis.call('HGET', KEYS[1], ARGV[at])
  if list and string.find(list, ARGV[1], 1, true) then found[#found + 1] = ARGV[at] end
end
return found
"""


class AuditEntry(Struct, frozen=True, omit_defaults=True, gc=False):
    """One action by one user. `participant` and `alert` are hashes from `AuditLog.mark`."""

    time_us: int
    user: str
    action: str
    participant: str | None = None
    alert: str | None = None
    people: str | None = None
    """The digest of the list of those whose data it held, if it was about no one person."""
    outcome: Outcome | None = None
    """Only for an action that is logged before it is known to succeed."""
    address: str | None = None


class AuditLog:
    """Appends to and reads the audit log.

    The log is a sorted set, so that a restore can merge a backup's entries with later ones. A list
    of people is stored once, as their shortened hashes, however many entries refer to it.

    Nothing is shown or done without its entry, so entries are written even when Redis is full.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._key = store, store.keys.audit
        self._lists_key = store.keys.audit_lists

    def record(
        self,
        user: str,
        action: str,
        participant: str | None = None,
        alert: str | None = None,
        *,
        people: Iterable[str] = (),
        address: str | None = None,
        outcome: Outcome | None = None,
    ) -> AuditEntry:
        """Append an entry, dated by Redis's clock, and return it.

        Pass the plain ids of the participant, the alert and the `people` on a list, which are
        hashed here. `action` is stored as given, so it must say nothing about a participant.
        """
        seconds, microseconds = self._store.redis.time()
        person, alert = (self.mark(name) if name else None for name in (participant, alert))
        time_us, listed = seconds * 1_000_000 + microseconds, self._keep_list(people)
        entry = AuditEntry(time_us, user, action, person, alert, listed, outcome, address)
        self._append(entry)
        return entry

    @contextmanager
    def attempt(
        self,
        user: str,
        action: str,
        participant: str | None = None,
        alert: str | None = None,
        *,
        people: Iterable[str] = (),
        address: str | None = None,
    ) -> Iterator[Attempt]:
        """Log an action as unfinished, and after the block as done, or as failed if that raised.

        A block that calls `Attempt.settle` has the last word.
        """
        entry = self.record(
            user, action, participant, alert, people=people, address=address, outcome="unfinished"
        )
        attempt = Attempt(self, entry)
        try:
            yield attempt
        except BaseException:
            if attempt.entry is entry:
                with suppress(RedisError):  # It stays unfinished, and the first error is told.
                    attempt.settle("failed")
            raise
        if attempt.entry is entry:
            attempt.settle("done")

    def amend(
        self, entry: AuditEntry, outcome: Outcome, people: Iterable[str] | None
    ) -> AuditEntry:
        """Replace an entry with one that has a later outcome, and return that."""
        listed = entry.people if people is None else self._keep_list(people)
        amended = replace(entry, outcome=outcome, people=listed)
        self._append(amended)
        if amended != entry:
            self._store.redis.zrem(self._key, msgspec.json.encode(entry))
        return amended

    def mark(self, name: str) -> str:
        """Return the keyed hash under which the log holds a participant's or an alert's id."""
        return self._store.partition(0).marker(name)

    def add(self, entries: Iterable[AuditEntry], lists: Mapping[str, bytes] | None = None) -> None:
        """Merge one or more entries and their `lists` into the log, skipping what it holds."""
        if lists:
            self._store.redis.hset(self._lists_key, mapping=lists)
        scored = {msgspec.json.encode(entry): entry.time_us for entry in entries}
        self._store.redis.zadd(self._key, scored)

    def pages(self, before_us: int | None = None, since_us: int = 0) -> Iterator[list[AuditEntry]]:
        """Yield the entries from `since_us` to just before `before_us`, newest first.

        Where a crash or a restore has left two outcomes of one action, only the later is given.
        """
        newest = f"({before_us}" if before_us else "+inf"
        read = self._store.redis.zrevrangebyscore
        while found := read(self._key, newest, since_us, start=0, num=_ENTRIES_AT_ONCE):
            page = _decode(found)
            oldest = page[-1].time_us
            if len(found) == _ENTRIES_AT_ONCE:  # So that no microsecond is split between pages.
                page = [entry for entry in page if entry.time_us > oldest]
                page += _decode(read(self._key, oldest, oldest))
            yield _settled(page)
            newest = f"({oldest}"

    def began_us(self) -> int | None:
        """Return the time of the first entry, if there is one."""
        first = self._store.redis.zrange(self._key, 0, 0, withscores=True)
        return int(first[0][1]) if first else None

    def lists(self, entries: Iterable[AuditEntry]) -> dict[str, bytes]:
        """Return the lists that some entries refer to, as `add` takes them."""
        if not (digests := sorted({entry.people for entry in entries if entry.people})):
            return {}
        found = zip(digests, self._store.redis.hmget(self._lists_key, digests), strict=True)
        return {digest: packed for digest, packed in found if packed}

    def list_size(self, digest: str) -> int:
        return int(self._store.redis.hstrlen(self._lists_key, digest)) // _LISTED_BYTES

    def lists_holding(self, participant: str, digests: Collection[str]) -> set[str]:
        """Return those of the lists that the participant is on."""
        (wanted,) = self._shortened([participant])
        found = self._store.redis.eval(_HOLDING, 1, self._lists_key, wanted, *digests)
        return {digest.decode() for digest in found}

    def not_yet_shown(self, session: str, people: list[str]) -> list[str]:
        """Return those of `people` whom `note_shown` has not been given for this session."""
        shown = self._store.redis.smembers(self._shown_key(session))
        marks = zip(people, self._shortened(people), strict=True)
        return [person for person, mark in marks if mark not in shown]

    def note_shown(self, session: str, people: list[str]) -> None:
        """Remember for twelve hours that the log has an entry that shows a session these people."""
        if people:
            adding = (("SADD", mark) for mark in self._shortened(people))
            key = self._shown_key(session)
            write_despite_maxmemory(self._store.redis, key, *adding, ("EXPIRE", _SHOWN_S))

    def _append(self, entry: AuditEntry) -> None:
        adding = "ZADD", entry.time_us, msgspec.json.encode(entry)
        write_despite_maxmemory(self._store.redis, self._key, adding)

    def _shown_key(self, session: str) -> str:
        return self._store.keys.audit_shown + self.mark(session)

    def _shortened(self, people: Iterable[str]) -> list[bytes]:
        marker = self._store.partition(0).marker
        return [bytes.fromhex(marker(person))[:_LISTED_BYTES] for person in people]

    def _keep_list(self, people: Iterable[str]) -> str | None:
        try:
            packed = b"".join(sorted(self._shortened({*people})))
        except UnusableState:  # An export needs no hash key, and must still be logged.
            return UNKNOWN_PEOPLE
        if not packed:
            return None
        digest = blake2b(packed, digest_size=8).hexdigest()
        write_despite_maxmemory(self._store.redis, self._lists_key, ("HSETNX", digest, packed))
        return digest


class Attempt:
    """An action that is in the log, and whose outcome may still change."""

    def __init__(self, log: AuditLog, entry: AuditEntry) -> None:
        self._log, self.entry = log, entry

    def settle(self, outcome: Outcome, people: Iterable[str] | None = None) -> None:
        """Log the outcome, and whose data it held if that is now better known."""
        self.entry = self._log.amend(self.entry, outcome, people)


def _decode(members: list[bytes]) -> list[AuditEntry]:
    return msgspec.json.decode(b"[%b]" % b",".join(members), type=list[AuditEntry])


def _settled(page: list[AuditEntry]) -> list[AuditEntry]:
    if len({entry.time_us for entry in page}) == len(page):
        return page
    order = (None, *get_args(Outcome))
    latest = {
        (entry.time_us, entry.user, entry.action, entry.participant, entry.alert): entry
        for entry in sorted(page, key=lambda entry: (-entry.time_us, order.index(entry.outcome)))
    }
    return list(latest.values())
