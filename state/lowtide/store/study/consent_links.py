"""The links with which participants give consent to Google Health, until used or expired.

A record names its participant only by a keyed hash, as the audit log does, and Redis expires it.
Once the person is off the roster it leads to nobody. A restore deletes them all.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256

from . import Store

_LOCK_S = 60


@dataclass(frozen=True)
class ConsentLink:
    """A link that still works. `digest` identifies it, and cannot be turned into its token."""

    participant: str
    digest: str
    expires_at: int
    problem: str
    """Why the participant's last attempt failed, if it did."""


class ConsentLinks:
    """Keeps at most one link for each participant. Writes take effect at once."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def make(self, participant: str, expires_at: int) -> str:
        """Return the token of a new link, which replaces the participant's earlier one."""
        token, marker = secrets.token_urlsafe(), self._marker(participant)
        digest = _digest(token)
        records: dict[str, dict[str, str | int]] = {
            self._store.keys.consent_token + digest: {"marker": marker},
            self._key(participant): {"digest": digest, "expires_at": expires_at, "problem": ""},
        }
        for key, fields in records.items():
            with self._store.redis.pipeline(transaction=True) as writes:
                writes.hset(key, mapping=fields).pexpireat(key, expires_at).execute()
        return token

    def of(self, participant: str) -> ConsentLink | None:
        if not (found := self._store.redis.hgetall(self._key(participant))):
            return None
        digest, problem = found[b"digest"].decode(), found[b"problem"].decode()
        return ConsentLink(participant, digest, int(found[b"expires_at"]), problem)

    def find(self, token: str) -> ConsentLink | None:
        """Return a token's link, unless it is over or its participant has withdrawn."""
        digest = _digest(token)
        marker = self._store.redis.hget(self._store.keys.consent_token + digest, "marker")
        if marker is None:
            return None
        self._store.reread_registration()
        for partition in self._store:
            for participant in partition.roster():
                if partition.marker(participant) == marker.decode():
                    link = self.of(participant)
                    return link if link and link.digest == digest else None
        return None

    @contextmanager
    def held(self, link: ConsentLink) -> Iterator[bool]:
        """Make others who hold this link wait, and tell whether it still works."""
        name = f"{self._store.keys.consent_token}{link.digest}:lock"
        with self._store.redis.lock(name, _LOCK_S, blocking_timeout=_LOCK_S):
            current = self.of(link.participant)
            yield current is not None and current.digest == link.digest

    def use(self, link: ConsentLink) -> bool:
        """End a link, and return whether it still worked. Only one caller is told that it did."""
        self._store.redis.delete(self._store.keys.consent_token + link.digest)
        return self._store.write_if(self._key(link.participant), "digest", link.digest, "DEL")

    def note_problem(self, link: ConsentLink, problem: str) -> None:
        """Record for staff why an attempt failed. The link goes on working."""
        key = self._key(link.participant)
        self._store.write_if(key, "digest", link.digest, "HSET", "problem", problem)

    def cancel(self, participant: str) -> None:
        if link := self.of(participant):
            self.use(link)

    def _marker(self, participant: str) -> str:
        return self._store.partition(0).marker(participant)

    def _key(self, participant: str) -> str:
        return self._store.keys.consent_link + self._marker(participant)


def _digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()
