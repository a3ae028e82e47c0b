"""The poller's own state: its lease and heartbeat, and how far the study's services are polled.

It names no participant, and is not in backups: a service with no cursor is read from its start.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ..keys import poller_key
from ..links import PollState, decode_state
from . import Store
from .service_lease import ServiceLease

_STATE = "state:"

# ARGV: the caller's token, a field, its value.
_SAVE = """
if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], ARGV[2], ARGV[3])
return 1
"""


class PollerState(NamedTuple):
    heartbeat: int
    problems: list[str]
    """What the poller found wrong with its settings, at its last heartbeat."""
    services: dict[str, PollState]
    """The study's own services that are being polled, such as REDCap."""


class PollerStore(ServiceLease):
    """Calls block, and may raise RedisError."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, poller_key(store.prefix))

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
        return bool(self._store.redis.eval(_SAVE, 1, self._key, token, _STATE + service, value))

    def note_change(self) -> None:
        """Tell the poller that a link has been made or ended."""
        self._store.redis.hincrby(self._key, "changes", 1)

    def changes(self) -> int:
        """Return a number that differs after each `note_change`."""
        return int(self._store.redis.hget(self._key, "changes") or 0)
