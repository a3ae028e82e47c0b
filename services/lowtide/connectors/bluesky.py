"""Reads a participant's Bluesky posts from whichever server holds their account."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct

from lowtide.config import Connections, Study
from lowtide.config.connectors import BlueskySettings
from lowtide.config.notifications import is_web_address
from lowtide.events.inputs import EARLIEST_TIME_MS, milliseconds

from .connector import Account, NeedsAttention, Page, Poll, ServiceDown
from .http import UnexpectedReply, decoded
from .scheduler import RequestLimit
from .social.following import Entry, Follower, Listing
from .social.handles import bluesky_name, is_did
from .social.session import GuardedSession

T = TypeVar("T")
_POSTS = "app.bsky.feed.post"
_DATA_SERVER = "#atproto_pds", "AtprotoPersonalDataServer"
_TID_DIGITS = "234567abcdefghijklmnopqrstuvwxyz"
_CLOCK_SLACK_MS = 300_000
_INACTIVE = frozenset(
    {"RepoNotFound", "RepoTakendown", "RepoSuspended", "RepoDeactivated", "AccountTakedown"}
)


class _Record(Struct):
    uri: str
    value: dict[str, Any]


class _Records(Struct):
    records: list[_Record]
    cursor: str | None = None


class _Service(Struct, rename="camel"):
    id: str
    type: str
    service_endpoint: Any


class _DidDocument(Struct, rename="camel"):
    id: str
    also_known_as: list[str] | None = None
    service: list[_Service] | None = None


class _Identity(Struct):
    did: str


class _Repository(_Identity):
    collections: list[str]


class _Refusal(Struct):
    error: str
    message: str | None = None

    def says(self, error: str, message: str) -> bool:
        """Say whether it is this error, which some servers tell only by their message."""
        return self.error == error or (self.message or "").startswith(message)


class Bluesky:
    """An `AccountConnector`. An account's id is its DID."""

    sources: ClassVar[tuple[str, ...]] = ("posts",)
    limit: ClassVar[str] = "3000 per 5 minutes"

    def __init__(self, study: Study, connections: Connections) -> None:
        self._settings = study.connect.bluesky or BlueskySettings()
        self._allow_private = study.connect.allow_private_addresses
        self._older_limit = RequestLimit(self.limit)
        for setting in ("handle_resolver", "plc_directory"):
            url = urlsplit(getattr(self._settings, setting))
            plain = url.scheme == "http" and self._allow_private
            if not url.hostname or not (url.scheme == "https" or plain):
                raise ValueError(f"[connect.bluesky] {setting} must be an https:// address.")
        self._directory = self._settings.plc_directory.rstrip("/")

    def resolve(self, handle: str) -> Account:
        """Find the account of a handle, a DID or a profile's address. Raises PollError."""
        name = bluesky_name(handle)
        with GuardedSession(self._allow_private) as session:
            did = name if is_did(name) else self._did_of(session, name)
            account = self._locate(session, did)
            if name not in (did, account.handle):
                raise NeedsAttention(
                    f"The account that {name} points to goes by another handle. "
                    "Ask the participant for their current one."
                )
            _describe(session, account)
        return account

    def poll(self, poll: Poll) -> Iterator[Page]:
        with GuardedSession(self._allow_private, poll.before_request) as session:
            # A server that an account has left may go on answering for it, so ask every time.
            try:
                account, located = self._locate(session, poll.account.id), True
            except ServiceDown:
                account, located = poll.account, False
            feed = _Feed(session, account, located, poll.now)
            yield from Follower(feed, poll, self._settings.reread_hours, self._older_limit).pages()

    def check(self) -> str:
        resolver = self._settings.handle_resolver.rstrip("/")
        with GuardedSession(self._allow_private) as session:
            for setting, url in (
                ("handle_resolver", f"{resolver}/xrpc/_health"),
                ("plc_directory", f"{self._directory}/_health"),
            ):
                try:
                    session.get(url).raise_for_status()
                except (ServiceDown, OSError):
                    raise ServiceDown(f"[connect.bluesky] {setting} does not answer.") from None
        return "The handle resolver and the PLC directory answer."

    def _did_of(self, session: GuardedSession, handle: str) -> str:
        found = _query(
            session,
            self._settings.handle_resolver,
            "com.atproto.identity.resolveHandle",
            {"handle": handle},
            _Identity,
        )
        if isinstance(found, _Refusal) or not is_did(found.did):
            raise NeedsAttention(f"Bluesky has no account {handle}. Check the handle.")
        return found.did

    def _locate(self, session: GuardedSession, did: str) -> Account:
        """Return the handle and server that an account's DID document names."""
        if did.startswith("did:web:"):
            host = unquote(did.removeprefix("did:web:"))
            scheme = "http" if self._allow_private and ":" in host else "https"
            reply = session.get(f"{scheme}://{host}/.well-known/did.json")
        else:
            reply = session.get(f"{self._directory}/{did}")
        if reply.status_code == 410:
            raise _inactive()
        if reply.status_code == 404:
            raise ServiceDown("No account with this DID was found.")
        document = decoded(reply, _DidDocument)
        servers = [
            each.service_endpoint
            for each in document.service or ()
            if (each.id.removeprefix(did), each.type) == _DATA_SERVER
        ]
        if document.id != did or not servers or not is_web_address(str(servers[0])):
            raise UnexpectedReply
        handles = (name[5:] for name in document.also_known_as or () if name.startswith("at://"))
        return Account(did, next(handles, did).lower()[:256], servers[0].rstrip("/"))


def _inactive() -> NeedsAttention:
    return NeedsAttention(
        "The Bluesky account is deactivated, suspended or closed. Its posts so far are kept. "
        "Ask the participant whether they have another."
    )


def _query(
    session: GuardedSession, server: str, method: str, params: dict[str, Any], kind: type[T]
) -> T | _Refusal:
    """Call an XRPC method. Raises NeedsAttention if the server says the account is inactive."""
    reply = session.get(f"{server.rstrip('/')}/xrpc/{method}", params=params)
    if reply.ok:
        return decoded(reply, kind)
    refusal = decoded(reply, _Refusal)
    if refusal.error in _INACTIVE or refusal.says("RepoNotFound", "Could not find repo"):
        raise _inactive()
    return refusal


def _describe(session: GuardedSession, account: Account) -> _Repository:
    params = {"repo": account.id}
    found = _query(session, account.server, "com.atproto.repo.describeRepo", params, _Repository)
    if isinstance(found, _Refusal) or found.did != account.id:
        raise UnexpectedReply
    return found


class _Feed:
    def __init__(self, session: GuardedSession, account: Account, located: bool, now: int) -> None:
        self._session, self._located, self._now = session, located, now
        self.account = account

    def page(self, position: str | None) -> Listing:
        params = {"repo": self.account.id, "collection": _POSTS, "limit": 100, "cursor": position}
        found = self._query("com.atproto.repo.listRecords", params, _Records)
        if isinstance(found, _Refusal):
            raise UnexpectedReply
        entries = [self._entry(record) for record in found.records]
        return Listing(entries, found.cursor if entries else None)

    def entry(self, key: str) -> Entry | None:
        params = {"repo": self.account.id, "collection": _POSTS, "rkey": key}
        found = self._query("com.atproto.repo.getRecord", params, _Record)
        if not isinstance(found, _Refusal):
            return self._entry(found)
        if found.says("RecordNotFound", "Could not locate record"):
            return None
        raise UnexpectedReply

    def has_posts(self) -> bool:
        if not self._located:
            raise ServiceDown("The directory did not say which server holds this account.")
        return _POSTS in _describe(self._session, self.account).collections

    def rank(self, key: str) -> tuple[int, str]:
        return 0, key

    def _query(self, method: str, params: dict[str, Any], kind: type[T]) -> T | _Refusal:
        return _query(self._session, self.account.server, method, params, kind)

    def _entry(self, record: _Record) -> Entry:
        collection, _, key = record.uri.rpartition("/")
        if collection != f"at://{self.account.id}/{_POSTS}" or not 0 < len(key) <= 512:
            raise UnexpectedReply
        # The writer's app sets both times, and either can be wrong.
        times = [
            time
            for time in (_created_at(record.value.get("createdAt")), _key_time(key))
            if time and EARLIEST_TIME_MS <= time <= self._now + _CLOCK_SLACK_MS
        ] or [self._now - 1]
        text = record.value.get("text")
        return Entry(
            key, record.uri, times[0], text.strip() if isinstance(text, str) else None, max(times)
        )


def _created_at(value: object) -> int | None:
    with suppress(msgspec.ValidationError):
        time = msgspec.convert(value, datetime)
        return milliseconds(time.replace(tzinfo=time.tzinfo or UTC))
    return None


def _key_time(key: str) -> int | None:
    """Return the time in a TID: microseconds, then ten bits that tell clocks apart."""
    if len(key) != 13 or not set(key) <= set(_TID_DIGITS):
        return None
    number = sum(_TID_DIGITS.index(digit) << 5 * place for place, digit in enumerate(key[::-1]))
    return (number >> 10) // 1000
