"""Links to outside services: whose they are, how far each has been polled, and what it has sent.

No writer here holds the partition's lease. Each commit checks instead that what it read is
unchanged, which a withdrawal, an unlinking and another poller all change.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lowtide.features.participants import Consent

from .commit import Commit, Conflict
from .partition import Partition
from .reader import Reader
from .table import Summary, Table

_ACCOUNTS, _UNLINKED, _DECLINED = "accounts", "unlinked", "declined/"
_PEOPLE_AT_ONCE = 200


class LinkedAccount(Struct, frozen=True):
    id: str
    handle: str
    server: str
    token: bytes
    """Encrypted, and empty if the service needs none."""
    linked_at: int
    marker: str
    """A keyed hash that is the same for every link to this account."""


class Revocation(Struct, frozen=True):
    """A token whose link has ended. It names neither the participant nor the account."""

    service: str
    token: bytes
    since: int


class Scope(Struct, frozen=True):
    """What may be fetched: these sources, from `since` up to `until`, in Unix milliseconds."""

    since: int
    until: int
    sources: frozenset[str]

    def exceeds(self, other: Scope) -> bool:
        """Tell whether it holds anything that `other` does not."""
        is_longer = self.since < other.since or self.until > other.until
        return is_longer or not self.sources <= other.sources


class PollState(Struct, frozen=True):
    """How far a link, or a study's own service, has been polled. Only add fields, with defaults."""

    link_id: str = ""
    """New at each linking, so that a poll which began before it cannot store anything."""
    cursor: bytes | None = None
    scope: Scope | None = None
    """What `cursor` was reached under."""
    has_more: bool = True
    """Whether the last poll stopped before its last page."""
    succeeded_at: int | None = None
    failures: int = 0
    """Polls that have failed since then."""
    problem: str | None = None
    not_before: int = 0
    """The end of a pause that the service asked for."""
    counted_by: str | None = None
    """What the service counted the refused request by, such as its host."""
    idle: str | None = None
    """Why nothing is being fetched, if the enrolment allows nothing."""


class Link(NamedTuple):
    participant: str
    service: str
    account: LinkedAccount
    state: PollState
    stored: bytes
    """`state` as Redis holds it."""


def sender_name(service: str, account: LinkedAccount) -> str:
    """Return the `sender` of a linked account's samples and zones."""
    return f"{service}:{account.marker}"


def decode_state(raw: bytes | None) -> PollState:
    return msgspec.msgpack.decode(raw, type=PollState) if raw else PollState()


def _decode_accounts(raw: bytes | None) -> dict[str, LinkedAccount]:
    return msgspec.msgpack.decode(raw, type=dict[str, LinkedAccount]) if raw else {}


class _Links(Table[PollState]):
    """Under `accounts`, linked accounts with encrypted tokens. By service, its `PollState`.

    Under `declined/<service>` is the time at which the person declined to link it.
    Under `unlinked` are earlier accounts that were polled, without tokens, for a take-back.
    """

    name = "links"
    type = PollState
    uncut = "The poller asks the enrolment what it may fetch."

    def accounts(self, commit: Commit, participant: str) -> dict[str, LinkedAccount]:
        """Return a person's accounts by service. The commit raises Conflict if they change."""
        commit.watch(self.key(commit, participant), _ACCOUNTS)
        return _decode_accounts(*self.read(commit, [(participant, (_ACCOUNTS,))]))

    def of(self, source: Reader, participant: str) -> dict[str, Link]:
        """Return a participant's links by service."""
        stored = source.read_all(self.key(source, participant))
        return {
            name: Link(participant, name, account, self.decode(stored[name]), stored[name])
            for name, account in sorted(_decode_accounts(stored.get(_ACCOUNTS)).items())
        }

    def declined(self, source: Reader, people: Sequence[str], service: str) -> dict[str, int]:
        """Return when each of these people declined a link, unless they have linked since."""
        found = self.read(source, ((person, (_DECLINED + service,)) for person in people))
        return {person: int(raw) for person, raw in zip(people, found, strict=True) if raw}

    def unlinked(self, source: Reader, participant: str) -> dict[str, tuple[str, LinkedAccount]]:
        """Return each earlier account and its service, by marker. It may be linked again too."""
        (raw,) = self.read(source, [(participant, (_UNLINKED,))])
        return msgspec.msgpack.decode(raw, type=dict[str, tuple[str, LinkedAccount]]) if raw else {}

    def remember(
        self, commit: Commit, participant: str, service: str, account: LinkedAccount
    ) -> None:
        """Add an account to `unlinked`, unless it is there."""
        new = {account.marker: (service, replace(account, token=b""))}
        self._save_unlinked(commit, participant, new | self.unlinked(commit, participant))

    def forget(self, commit: Commit, participant: str, account: LinkedAccount) -> None:
        """Take an account out of `unlinked`."""
        (unlinked := self.unlinked(commit, participant)).pop(account.marker, None)
        self._save_unlinked(commit, participant, unlinked)

    def start_again(self, commit: Commit, participant: str, service: str) -> None:
        """Have the poller fetch and send all of a linked account again."""
        self.put(commit, participant, {service: PollState(uuid.uuid4().hex)})
        SentItems(commit, participant, service).clear(commit)

    def _save_unlinked(self, commit: Commit, participant: str, value: Mapping[str, object]) -> None:
        commit.watch(key := self.key(commit, participant), _UNLINKED)
        commit.put(key, {_UNLINKED: msgspec.msgpack.encode(value) if value else None})

    def summary(self, source: Reader, participant: str) -> Summary | None:
        links = self.of(source, participant)
        rest = f" to an outside account: {', '.join(links)}"
        return Summary("link", len(links), rest) if links else None

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        """The token is left out, since whoever has the copy and the key could read the account."""
        links = {
            name: {
                "account": msgspec.to_builtins(link.account) | {"token": bool(link.account.token)},
                "polling": msgspec.to_builtins(link.state, order="deterministic"),
            }
            for name, link in self.of(source, participant).items()
        }
        declined = {
            field.removeprefix(_DECLINED): int(raw)
            for field, raw in source.read_all(self.key(source, participant)).items()
            if field.startswith(_DECLINED)
        }
        unlinked = [(name, a.handle) for name, a in self.unlinked(source, participant).values()]
        return {"links": links, "declined_links": declined, "unlinked": unlinked}


class _Sent(Table[bytes]):
    """Under `<service>/<item>`, the fingerprint of what a connector has sent of that item."""

    name = "sent"
    uncut = "A connector needs it to notice that an item was deleted."

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        stored = source.read_all(self.key(source, participant))
        return {"fetched": {item: fingerprint.hex() for item, fingerprint in stored.items()}}


LINKS, SENT = _Links(), _Sent()


def request_revocations(commit: Commit, accounts: Mapping[str, LinkedAccount]) -> None:
    """Leave the tokens of these accounts, given by service, for `lowtide connect` to revoke."""
    for service, account in accounts.items():
        if account.token:
            revocation = Revocation(service, account.token, commit.redis.time()[0] * 1000)
            commit.put(
                commit.keys.revocations, {account.marker: msgspec.msgpack.encode(revocation)}
            )


class SentItems:
    """The fingerprints of what one connector has sent for one participant."""

    def __init__(self, partition: Reader, participant: str, service: str) -> None:
        self._redis, self._stem = partition.redis, f"{service}/"
        self._key = SENT.key(partition, participant)

    def get(self, items: Sequence[str]) -> list[bytes | None]:
        return self._redis.hmget(self._key, [self._stem + item for item in items]) if items else []

    def scan(self, cursor: int, count: int) -> tuple[int, dict[str, bytes]]:
        cursor, found = self._redis.hscan(self._key, cursor, f"{self._stem}*", count)
        return cursor, {k.decode().removeprefix(self._stem): value for k, value in found.items()}

    def put(self, commit: Commit, fingerprints: Mapping[str, bytes | None]) -> None:
        """Store fingerprints, and forget those given as None."""
        commit.put(self._key, {self._stem + item: value for item, value in fingerprints.items()})

    def clear(self, commit: Commit) -> None:
        found = self._redis.hscan_iter(self._key, f"{self._stem}*", 1000)
        commit.put(self._key, {field.decode(): None for field, _ in found})


def replace_link(
    commit: Commit, participant: str, service: str, account: LinkedAccount | None
) -> None:
    """Do what `LinkStore.replace` does, in a commit."""
    key = LINKS.key(commit, participant)
    commit.watch(key, service)
    commit.require_not_withdrawn(participant)
    accounts, state = LINKS.accounts(commit, participant), PollState()
    old = accounts.pop(service, None)
    if old and account and old.marker == account.marker:
        account = replace(account, linked_at=old.linked_at)
        state = replace(
            LINKS.get(commit, participant, service) or state,
            has_more=True,
            failures=0,
            problem=None,
        )
    elif old:
        request_revocations(commit, {service: old})
        SentItems(commit, participant, service).clear(commit)
        if (polled := LINKS.get(commit, participant, service)) and polled.cursor is not None:
            LINKS.remember(commit, participant, service, old)
    if account:
        accounts[service] = account
        commit.add_to_roster([participant])
    new_state = msgspec.msgpack.encode(replace(state, link_id=uuid.uuid4().hex))
    commit.put(
        key,
        {
            _ACCOUNTS: msgspec.msgpack.encode(accounts) if accounts else None,
            service: new_state if account else None,
            _DECLINED + service: None,
        },
    )


class LinkStore:
    """The links of one partition's participants."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def everyones(self) -> Iterator[Link]:
        """Yield every link, in the order of the roster."""
        roster = self._partition.roster()
        found = LINKS.read(self._partition, ((person, (_ACCOUNTS,)) for person in roster))
        linked = ((p, _decode_accounts(raw)) for p, raw in zip(roster, found, strict=True) if raw)
        while some := dict(islice(linked, _PEOPLE_AT_ONCE)):
            pairs = [(person, service) for person in some for service in sorted(some[person])]
            states = LINKS.read(self._partition, ((person, (name,)) for person, name in pairs))
            for (person, service), raw in zip(pairs, states, strict=True):
                if raw:  # It may have been unlinked between the two reads.
                    yield Link(person, service, some[person][service], decode_state(raw), raw)

    def replace(self, participant: str, service: str, account: LinkedAccount | None) -> None:
        """Link an account, or with None unlink. Raises ValueError if the person has withdrawn.

        Linking the same account again takes its new token and keeps its place. Otherwise the old
        account's token is left to be revoked, and its cursor and fingerprints are erased.
        """
        while True:
            if self._partition.withdrawn([participant]):
                raise ValueError("This participant has withdrawn.")
            with suppress(Conflict):
                replace_link(commit := self._partition.begin(), participant, service, account)
                return commit.run()

    def note_declined(self, participant: str, service: str, time: int) -> None:
        """Record that someone has declined to link a service, unless they have withdrawn."""
        commit = self._partition.begin()
        commit.require_not_withdrawn(participant)
        commit.put(self._key(participant), {_DECLINED + service: b"%d" % time})
        with suppress(Conflict):
            commit.run()

    def advance(
        self,
        link: Link,
        state: PollState,
        sent: Mapping[str, bytes | None] | None = None,
        account: LinkedAccount | None = None,
    ) -> Link:
        """Store a poll's step, and return the link as it then is.

        Raises Conflict, and stores nothing, if the link has changed or ended since it was read.
        """
        commit, key = self._partition.begin(), self._key(link.participant)
        stored = msgspec.msgpack.encode(state)
        commit.require(key, link.service, link.stored)
        commit.put(key, {link.service: stored})
        SentItems(self._partition, link.participant, link.service).put(commit, sent or {})
        if account:
            accounts = LINKS.accounts(commit, link.participant) | {link.service: account}
            commit.put(key, {_ACCOUNTS: msgspec.msgpack.encode(accounts)})
        commit.run()
        return link._replace(account=account or link.account, state=state, stored=stored)

    def keep_sent(self, participant: str, service: str, sent: Mapping[str, bytes | None]) -> None:
        """Store fingerprints that belong to no link, unless the participant has withdrawn."""
        partition = self._partition
        commit = partition.begin()
        commit.require_not_withdrawn(participant)
        SentItems(partition, participant, service).put(commit, sent)
        commit.add_to_roster([participant])
        with suppress(Conflict):
            commit.run()

    def revocations(self) -> dict[str, Revocation]:
        """Return the tokens that wait to be revoked, by their accounts' markers."""
        found = self._partition.redis.hgetall(self._partition.keys.revocations)
        return {k.decode(): msgspec.msgpack.decode(v, type=Revocation) for k, v in found.items()}

    def forget_revocation(self, marker: str) -> None:
        self._partition.redis.hdel(self._partition.keys.revocations, marker)

    def _key(self, participant: str) -> str:
        return LINKS.key(self._partition, participant)
