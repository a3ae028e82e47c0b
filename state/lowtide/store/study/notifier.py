"""The notifier's own state: its lease and heartbeat, failing recipients and the notices sent.

It names recipients, and no participant. Times are Unix milliseconds by Redis's clock.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

import msgspec

from ..keys import notifier_key
from . import Store
from .service_lease import ServiceLease

_FAILING, _TOLD, _DIGEST = "failing:", "told:", "digest:"


class NotifierState(NamedTuple):
    on_since: int
    heartbeat: int | None
    problems: list[str]
    """What the notifier found wrong with its settings, at its last heartbeat."""
    failing: dict[str, str]
    """Each recipient that keeps failing, with the cause."""


class NotifierStore(ServiceLease):
    """Calls block, and may raise RedisError."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, notifier_key(store.prefix))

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
