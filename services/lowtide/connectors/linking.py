"""Makes and ends links to participants' accounts, and encrypts and revokes their tokens."""

from __future__ import annotations

import logging
from base64 import urlsafe_b64encode
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from hashlib import sha256

from cryptography.fernet import Fernet, InvalidToken

from lowtide.config import Connections
from lowtide.events.inputs import DAY_MS
from lowtide.results.reader import partition_for
from lowtide.store import Store
from lowtide.store.links import LINKS, Link, LinkedAccount, LinkStore
from lowtide.store.study.services import PollerStore

from .connector import Account, NeedsAttention
from .scheduler import Outcome, Task, retry_after

logger = logging.getLogger(__name__)

_LOCK_S = 30
REVOKE_WITHIN_MS = 7 * DAY_MS
"""After this a token is erased all the same."""
NO_KEY = (
    "LOWTIDE_TOKEN_KEY is not set, so participants' tokens can be neither stored nor read. Give "
    "the console and `lowtide connect` the same key, of 32 random characters or more."
)
WRONG_KEY = (
    "LOWTIDE_TOKEN_KEY is not the key that the token was stored under. Give `lowtide connect` "
    "that key, or link the account again."
)


class TokenCipher:
    """Encrypts tokens under a key that Redis never sees. An empty token stays empty.

    Any other raises NeedsAttention if the key is missing or wrong.
    """

    def __init__(self, connections: Connections) -> None:
        self._key = connections.token_key

    def encrypt(self, token: str) -> bytes:
        return self._fernet().encrypt(token.encode()) if token else b""

    def decrypt(self, stored: bytes) -> str:
        try:
            return self._fernet().decrypt(stored).decode() if stored else ""
        except InvalidToken:
            raise NeedsAttention(WRONG_KEY) from None

    def _fernet(self) -> Fernet:
        if self._key is None:
            raise NeedsAttention(NO_KEY)
        return Fernet(urlsafe_b64encode(sha256(self._key.get_secret_value().encode()).digest()))


def link(
    store: Store, connections: Connections, participant: str, service: str, account: Account
) -> None:
    """Link an account in place of any other of that service, and put the person on the roster.

    Linking the same account again renews its token, and polling goes on where it was. Raises
    ValueError if the person has withdrawn, if the account is another participant's, or if it has
    a token and there is no key to encrypt that with.
    """
    try:
        token = TokenCipher(connections).encrypt(account.token)
    except NeedsAttention as error:
        raise ValueError(str(error)) from None
    partition = partition_for(store, participant)
    marker = partition.marker(f"{service} {account.id}")
    linked = LinkedAccount(
        account.id, account.handle, account.server, token, store.now_ms(), marker
    )
    # People are in different partitions, so no one commit can check them all.
    with store.redis.lock(store.keys.linking_lock, _LOCK_S, blocking_timeout=_LOCK_S):
        everyones = [LinkStore(each) for each in store]
        for other in (each for links in everyones for each in links.everyones()):
            if other.account.marker == marker and other.participant != participant:
                raise ValueError(
                    "This account is linked to another participant. If that is a mistake, "
                    "unlink it there first."
                )
        LinkStore(partition).replace(participant, service, linked)
        for links in everyones:  # To revoke the account's old token would end the new one too.
            links.forget_revocation(marker)
    PollerStore(store).note_change()


def unlink(store: Store, participant: str, service: str) -> None:
    """End a link, if there is one. What it has fetched stays, and the poller revokes its token."""
    partition = partition_for(store, participant)
    if service in LINKS.of(partition, participant):
        LinkStore(partition).replace(participant, service, None)
        PollerStore(store).note_change()


def link_problems(
    links: Iterable[Link], services: Collection[str], cipher: TokenCipher
) -> Counter[str]:
    """Count the links that cannot be polled with these services and this key, by the cause."""
    causes: Counter[str] = Counter()
    for link in links:
        if link.service not in services:
            causes[f"The study file has no [connect.{link.service}]. Add it, or unlink them."] += 1
            continue
        try:
            cipher.decrypt(link.account.token)
        except NeedsAttention as error:
            causes[str(error)] += 1
    return causes


@dataclass
class Revocation(Task):
    """Revokes the token of a link that has ended and then erases it, with back-off on failure."""

    host: str
    links: LinkStore
    marker: str
    revoke: Callable[[str], None]
    """Ends the grant of a token. It is safe to repeat, and raises PollError."""
    cipher: TokenCipher
    every_s: float
    failures: int = 0

    def run(self) -> Outcome:
        # Read again, since linking the account anew calls its revocation off.
        if (waiting := self.links.revocations().get(self.marker)) is None:
            return Outcome(self.every_s)
        try:
            self.revoke(self.cipher.decrypt(waiting.token))
        except Exception as error:
            self.failures += 1
            logger.warning("A token of %s is not yet revoked.", waiting.service, exc_info=True)
            return retry_after(error, self.failures, self.every_s)
        self.links.forget_revocation(self.marker)
        return Outcome(self.every_s, has_answered=True)
