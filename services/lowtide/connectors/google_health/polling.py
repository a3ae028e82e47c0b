"""Links a participant's Google account, decides how far back each poll reads, and polls it."""

from __future__ import annotations

from base64 import urlsafe_b64encode
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import ClassVar, NamedTuple
from urllib.parse import urlencode

import msgspec

from lowtide.config import Connections, Study
from lowtide.events.inputs import DAY_MS
from lowtide.status.links import sharing

from ..connector import Account, NeedsAttention, NothingShared, Page, Poll, PollError
from .api import SCOPES, Api, Grant, GrantEnded
from .changes import Changes, zone_changes

_WHOLE_EVERY_MS = 30 * DAY_MS


class Reach(NamedTuple):
    """How far before a source's newest sample each poll and each day's first one read, in ms."""

    window: int
    """What is compared at once. Fingerprints are stored by it, so it cannot change."""
    each_poll: int
    each_day: int
    version: int = 0
    """Raise it when points are read in a new way, and the next poll corrects all that was sent."""


REACH = {
    "steps": Reach(DAY_MS, 3 * DAY_MS, 30 * DAY_MS),
    "sleep": Reach(14 * DAY_MS, 7 * DAY_MS, 30 * DAY_MS, version=1),
    # A watch reads the pulse every few seconds, so this is by far the most to fetch.
    "heart_rate": Reach(DAY_MS // 4, DAY_MS // 8, 7 * DAY_MS),
}


class Progress(msgspec.Struct):
    """One source's newest sample, and when its daily and its whole reading last began."""

    newest: int = 0
    newest_at_daily: int = 0
    daily_at: int = 0
    whole_at: int = 0
    version: int = 0


class Cursor(msgspec.Struct):
    """`pending` says where each source's unfinished reading goes on."""

    pending: dict[str, int] = {}
    progress: dict[str, Progress] = {}


class GoogleHealth:
    """An `AccountConnector`. An account's token is its refresh token."""

    sources: ClassVar[tuple[str, ...]] = tuple(SCOPES)
    limit: ClassVar[str] = "150 per 1 minute"  # For each user, while an app is unverified.

    def __init__(self, study: Study, connections: Connections) -> None:
        settings, secret = study.connect.google_health, connections.google_client_secret
        if settings is None or not settings.client_id.strip():
            raise ValueError("Google Health needs `client_id` under [connect.google_health].")
        if secret is None:
            raise ValueError("Google Health needs LOWTIDE_GOOGLE_CLIENT_SECRET.")
        self._settings, self._api = settings, partial(Api, settings, secret.get_secret_value())

    def consent_url(
        self, redirect_uri: str, state: str, verifier: str, sources: Collection[str]
    ) -> str:
        """Return Google's page that asks for lasting access to those of `sources` that it has.

        `verifier` is PKCE's secret (RFC 7636), of 43 to 128 characters. Raises PollError if Google
        has none of the sources.
        """
        if not (wanted := [source for source in self.sources if source in sources]):
            raise NeedsAttention("The participant's consent covers no data of Google Health.")
        challenge = urlsafe_b64encode(sha256(verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": redirect_uri,
            "scope": " ".join(SCOPES[source] for source in wanted),
            "state": state,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
            # Without `consent`, someone who links a second time gets no refresh token.
            "prompt": "consent select_account",
            "access_type": "offline",
        }
        return f"{self._settings.consent_url}?{urlencode(query)}"

    def exchange(self, code: str, redirect_uri: str, verifier: str) -> Account:
        """Return the account that consented, whose handle says what it shares. Raises PollError."""
        with self._api() as api:
            try:
                api.exchange(code, redirect_uri, verifier)
            except GrantEnded:
                raise NeedsAttention("Google's answer has expired. Open the link again.") from None
            if not api.grant.refresh_token:
                raise NeedsAttention("Google gave no lasting permission. Open the link again.")
            if not api.grant.sources:
                raise NothingShared
            try:
                user = api.user_id()
            except NeedsAttention:
                with suppress(PollError):  # No token is kept, so nothing could revoke it later.
                    api.revoke(api.grant.refresh_token)
                raise
        return _with_grant(Account(user), api.grant)

    def poll(self, poll: Poll) -> Iterator[Page]:
        """Yield a page for each window of time, oldest first, of each source that is shared."""
        with self._api(partial(poll.before_request, poll.account.id)) as api:
            api.refresh(poll.account.token)
            if not (shared := [source for source in api.grant.sources if source in poll.sources]):
                raise NothingShared
            account, cursor = _with_grant(poll.account, api.grant), _plan(poll, shared)
            if account != poll.account:  # Keep a rotated token even if the first call fails.
                yield Page([], msgspec.json.encode(cursor), account=account)
            for source in list(cursor.pending):
                for page in _pages(poll, api, source, cursor):
                    before, account = account, _with_grant(account, api.grant)
                    yield replace(page, account=account if account != before else None)

    def revoke(self, token: str) -> None:
        """End the study's access to the account. It is safe to repeat."""
        with self._api() as api:
            api.revoke(token)

    def check(self) -> str:
        """Try the OAuth client with a made-up token. Google checks the client before the token."""
        with self._api() as api, suppress(GrantEnded):
            api.refresh("none")
        return "Google accepts the study's OAuth client. Only a linked account can try the API."


def _with_grant(account: Account, grant: Grant) -> Account:
    return replace(account, handle=sharing(grant.sources), token=grant.refresh_token)


def _plan(poll: Poll, sources: Sequence[str]) -> Cursor:
    """Return the cursor with work to do. Unfinished work comes first, so no source starves."""
    cursor = msgspec.json.decode(poll.cursor, type=Cursor) if poll.cursor else Cursor()
    cursor.pending = {s: cursor.pending[s] for s in sources if s in cursor.pending}
    if not cursor.pending:
        # A watch that is back from a drawer fills in its gap in any order, and a phone's steps
        # may have hidden that gap. So the daily reading goes back to where any source resumed.
        moved = (p for p in cursor.progress.values() if 0 < p.newest_at_daily < p.newest)
        resumed = min((progress.newest_at_daily for progress in moved), default=poll.now)
        for source in sources:
            progress = cursor.progress.setdefault(source, Progress())
            cursor.pending[source] = _begin(progress, REACH[source], poll.now, resumed)
    return cursor


def _begin(progress: Progress, reach: Reach, now: int, resumed: int) -> int:
    newest = min(progress.newest, now)
    if progress.version != reach.version:
        progress.version, progress.daily_at, progress.whole_at = reach.version, 0, 0
    if not progress.newest_at_daily:
        progress.newest_at_daily = newest
    if now - progress.daily_at < DAY_MS:
        return newest - reach.each_poll
    progress.daily_at, progress.newest_at_daily = now, newest
    if now - progress.whole_at < _WHOLE_EVERY_MS:
        return min(newest - reach.each_day, resumed)
    progress.whole_at = now
    return 0


def _pages(poll: Poll, api: Api, source: str, cursor: Cursor) -> Iterator[Page]:
    """Read one source to its end, and move `cursor` along."""
    length, progress = REACH[source].window, cursor.progress[source]
    first, end = max(cursor.pending[source], poll.since), min(poll.until, poll.now + 1)
    was_empty = rest_is_empty = False
    windows = range(poll.since // length, -(-end // length) if poll.since < end else 0)
    for window in range(first // length, windows.stop):
        start, stop = max(window * length, poll.since), min((window + 1) * length, end)
        points = () if rest_is_empty else api.points(source, start, stop)
        changes = Changes(poll, source, window, points)
        progress.newest = max(progress.newest, changes.newest)
        cursor.pending[source] = (window + 1) * length
        if changes.sent or (stop < end and not rest_is_empty):
            sent = {poll.participant: changes.sent} if changes.sent else {}
            yield Page(changes.events, msgspec.json.encode(cursor), sent, refused=changes.refused)
        # One request then covers all the weeks for which a watch has lain in a drawer.
        if not changes.newest and not was_empty and stop + length < end:
            rest_is_empty = not any(True for _ in api.points(source, stop, end, size=1))
        was_empty = not changes.newest
    del cursor.pending[source]
    yield Page(
        zone_changes(poll, windows) if source == "sleep" else [], msgspec.json.encode(cursor)
    )
