"""Links a participant to their account with a service, and ends such a link."""

from __future__ import annotations

from lowtide.config import Connections
from lowtide.results.reader import partition_for
from lowtide.store import Store
from lowtide.store.keys import linking_lock_key
from lowtide.store.linked_accounts import LinkedAccount
from lowtide.store.links import LinkStore
from lowtide.store.study.poller import PollerStore

from .connector import Account, NeedsAttention

_LOCK_S = 30


def link(
    store: Store, connections: Connections, participant: str, service: str, account: Account
) -> None:
    """Link an account in place of any other of that service, and put the person on the roster.

    Linking the same account again renews its token, and polling goes on where it was. Raises
    ValueError if the person has withdrawn, if the account is another participant's, or if it has
    a token and there is no key to encrypt that with.
    """
    from .tokens import TokenCipher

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
    with store.redis.lock(linking_lock_key(store.prefix), _LOCK_S, blocking_timeout=_LOCK_S):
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
    links = LinkStore(partition_for(store, participant))
    if service in links.of(participant):
        links.replace(participant, service, None)
        PollerStore(store).note_change()
