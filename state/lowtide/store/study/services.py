"""The notifier's and the poller's own state: each one's lease, heartbeat and progress.

It names no participant. Times are Unix milliseconds by Redis's clock. Calls block, and may raise
RedisError.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

import msgspec

from ..links import PollState, decode_state
from . import Store

LEASE_MS = 10_000
_FAILING, _TOLD, _DIGEST, _STATE = "failing:", "told:", "digest:", "state:"

# ARGV: the caller's token, the time, the lease's length, the caller's problems.
_BEAT = """
local owner, beat = unpack(redis.call('HMGET', KEYS[1], 'owner', 'heartbeat'))
if owner and owner ~= ARGV[1] and math.abs(ARGV[2] - beat) < tonumber(ARGV[3]) then return 0 end
redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'heartbeat', ARGV[2], 'problems', ARGV[4])
return 1
"""


class ServiceLease:
    """Lets one instance of a service work while the others stand by.

    It is kept in the fields `owner`, `heartbeat` and `problems` of the hash `key`.
    """

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key

    def beat(self, token: str, problems: Sequence[str]) -> bool:
        """Take or renew the lease and record a heartbeat, or return False if another holds it."""
        arguments = (token, self._store.now_ms(), LEASE_MS, msgspec.json.encode(problems))
        return bool(self._store.redis.eval(_BEAT, 1, self._key, *arguments))

    def release(self, token: str) -> None:
        """Give up the lease, if `token` holds it, so that the next instance need not wait."""
        self._store.write_if(self._key, "owner", token, "HDEL", "owner")


class NotifierState(NamedTuple):
    on_since: int
    heartbeat: int | None
    problems: list[str]
    """What the notifier found wrong with its settings, at its last heartbeat."""
    failing: dict[str, str]
    """Each recipient that keeps failing, with the cause."""


class NotifierStore(ServiceLease):
    """Which recipients keep failing, and which notices and digests they have had."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, store.keys.notifier)

    def turn_on(self) -> int:
        """Record that the study has recipients, and so needs a notifier. Return since when."""
        if since := self._store.redis.hget(self._key, "on_since"):
            return int(since)
        self._store.redis.hsetnx(self._key, "on_since", self._store.now_ms())
        return self.turn_on()

    def turn_off(self) -> None:
        """Record that the study has no recipients, and forget the rest."""
        if self._store.redis.exists(self._key):
            self._store.redis.delete(self._key)

    def read(self) -> NotifierState | None:
        """Return the state, or None if notifications are off."""
        found = {k.decode(): v.decode() for k, v in self._store.redis.hgetall(self._key).items()}
        if "on_since" not in found:
            return None
        return NotifierState(
            int(found["on_since"]),
            int(found["heartbeat"]) if "heartbeat" in found else None,
            msgspec.json.decode(found.get("problems", "[]")),
            {
                field.removeprefix(_FAILING): cause
                for field, cause in sorted(found.items())
                if field.startswith(_FAILING)
            },
        )

    def set_failing(self, recipient: str, cause: str | None) -> None:
        """Record why a recipient keeps failing, or with None that it does not."""
        if cause is None:
            self._store.redis.hdel(self._key, _FAILING + recipient)
        else:
            self._store.redis.hset(self._key, _FAILING + recipient, cause)

    def last_digest(self, recipient: str) -> date | None:
        """Return the day of the last digest that a recipient took."""
        day = self._store.redis.hget(self._key, _DIGEST + recipient)
        return date.fromisoformat(day.decode()) if day else None

    def set_last_digest(self, recipient: str, day: date) -> None:
        self._store.redis.hset(self._key, _DIGEST + recipient, day.isoformat())

    def told(self, trouble: str) -> set[str]:
        """Return who has been told that a trouble began, and not yet that it has ended."""
        return set(msgspec.json.decode(self._store.redis.hget(self._key, _TOLD + trouble) or "[]"))

    def set_told(self, trouble: str, recipients: Iterable[str]) -> None:
        self._store.redis.hset(self._key, _TOLD + trouble, msgspec.json.encode(sorted(recipients)))


class PollerState(NamedTuple):
    heartbeat: int
    problems: list[str]
    """What the poller found wrong with its settings, at its last heartbeat."""
    services: dict[str, PollState]
    """The study's own services that are being polled, such as REDCap."""


class PollerStore(ServiceLease):
    """How far the study's services are polled. Backups lack it, so a restore reads them anew."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, store.keys.poller)

    def turn_on(self, study_services: Sequence[str]) -> None:
        """Record that the study needs a poller, and which services of its own it has."""
        self._store.redis.hset(self._key, "services", msgspec.json.encode(study_services))

    def turn_off(self) -> None:
        """Record that the study needs no poller. The cursors stay."""
        self._store.redis.hdel(self._key, "services")

    def read(self) -> PollerState | None:
        """Return the state, or None if no poller has run with a service to poll."""
        found = {k.decode(): value for k, value in self._store.redis.hgetall(self._key).items()}
        if "services" not in found:
            return None
        names = msgspec.json.decode(found["services"])
        return PollerState(
            int(found.get("heartbeat", 0)),
            msgspec.json.decode(found.get("problems", "[]")),
            {name: decode_state(found.get(_STATE + name)) for name in names},
        )

    def state_of(self, service: str) -> PollState:
        return decode_state(self._store.redis.hget(self._key, _STATE + service))

    def save(self, token: str, service: str, state: PollState) -> bool:
        """Store a service's state, or return False if `token` does not hold the lease."""
        value = msgspec.msgpack.encode(state)
        return self._store.write_if(self._key, "owner", token, "HSET", _STATE + service, value)

    def note_change(self) -> None:
        """Tell the poller that a link has been made or ended."""
        self._store.redis.hincrby(self._key, "changes", 1)

    def changes(self) -> int:
        """Return a number that differs after each `note_change`."""
        return int(self._store.redis.hget(self._key, "changes") or 0)
