"""Calls Google's OAuth endpoints and the Health API."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

import msgspec

from lowtide.config.connectors import GoogleHealthSettings
from lowtide.events.inputs import moment

from ..connector import NeedsAttention, PollError, RateLimited, ServiceDown
from ..http import BoundedSession, UnexpectedReply, decoded

SCOPES = {
    source: f"https://www.googleapis.com/auth/googlehealth.{name}.readonly"
    for source, name in (
        ("steps", "activity_and_fitness"),
        ("sleep", "sleep"),
        ("heart_rate", "health_metrics_and_measurements"),
    )
}
MAX_REPLY_BYTES = 32_000_000  # 10,000 points, the largest page, are about 10 MB.
_TIMEOUT_S = 30
_PAGE_SIZE = 10_000  # Google cuts it to 25 for sleep.
_MAX_PAGES = 100
"""For one window. A reading each second fills three."""
_TYPES = {
    "steps": ("steps", "steps.interval.start_time"),
    "sleep": ("sleep", "sleep.interval.end_time"),
    "heart_rate": ("heart-rate", "heart_rate.sample_time.physical_time"),
}

T = TypeVar("T")


class GrantEnded(NeedsAttention):
    """Google knows the client, but not this token or code."""

    def __init__(self) -> None:
        super().__init__("Google's permission has ended. Send the participant a new consent link.")


class Grant(msgspec.Struct):
    """The token endpoint's answer."""

    access_token: str
    refresh_token: str = ""
    scope: str | None = None

    def __repr__(self) -> str:
        return f"Grant({self.sources})"

    @property
    def sources(self) -> list[str]:
        """What the person shares. RFC 6749 lets a server omit `scope` if nothing was withheld."""
        granted = SCOPES.values() if self.scope is None else self.scope.split()
        return [source for source, scope in SCOPES.items() if scope in granted]


class _Identity(msgspec.Struct, rename="camel"):
    health_user_id: Annotated[str, msgspec.Meta(min_length=1)]


class _Points(msgspec.Struct, rename="camel"):
    data_points: list[Any] = []
    next_page_token: str | None = None
    error: None = None
    """An error must not decode as an empty page, which would void what was sent."""


class Api(BoundedSession):
    """One person's calls, under the study's OAuth client. Each raises PollError.

    `exchange` or `refresh` must set `grant` before the Health API is called. `before_request` is
    called before each request to that API.
    """

    grant: Grant

    def __init__(
        self,
        settings: GoogleHealthSettings,
        secret: str,
        before_request: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__("Google", _TIMEOUT_S, MAX_REPLY_BYTES)
        self._settings, self._secret, self._before_request = settings, secret, before_request

    def exchange(self, code: str, redirect_uri: str, verifier: str) -> None:
        """Trade the code from the consent page for tokens."""
        self._ask_for_grant(
            "authorization_code", code=code, redirect_uri=redirect_uri, code_verifier=verifier
        )

    def refresh(self, token: str) -> None:
        """Get a new access token. The refresh token stays the same unless Google rotates it."""
        self._ask_for_grant("refresh_token", refresh_token=token)
        self.grant.refresh_token = self.grant.refresh_token or token

    def revoke(self, token: str) -> None:
        """End the grant, unless it has ended already."""
        reply = self.post(self._settings.revoke_url, {"token": token})
        if not reply.ok and decoded(reply, dict[str, Any]).get("error") != "invalid_token":
            raise ServiceDown(f"Google did not revoke the permission (HTTP {reply.status_code}).")

    def user_id(self) -> str:
        """Return the person's stable id."""
        return self._call(_Identity, "identity").health_user_id

    def points(self, source: str, start: int, end: int, size: int = _PAGE_SIZE) -> Iterator[Any]:
        """Yield all devices' points as one stream. A sleep is placed by its end."""
        data_type, time = _TYPES[source]
        low, high = (moment(ms).isoformat().replace("+00:00", "Z") for ms in (start, end))
        token = None
        for _ in range(_MAX_PAGES):
            page = self._call(
                _Points,
                f"dataTypes/{data_type}/dataPoints:reconcile",
                filter=f'{time} >= "{low}" AND {time} < "{high}"',
                pageSize=size,
                pageToken=token,
            )
            yield from page.data_points
            if not (token := page.next_page_token):
                return
        raise ServiceDown("Google's pages did not end. Polling goes on by itself.")

    def _ask_for_grant(self, grant_type: str, **form: str) -> None:
        client = {"client_id": self._settings.client_id, "client_secret": self._secret}
        reply = self.post(self._settings.token_url, {"grant_type": grant_type, **form, **client})
        if not reply.ok:
            raise _oauth_error(decoded(reply, dict[str, Any]).get("error"))
        self.grant = decoded(reply, Grant)

    def _call(self, kind: type[T], path: str, **params: str | int | None) -> T:
        """Call the Health API. An access token that has expired is renewed once."""
        url = f"{self._settings.api_url.rstrip('/')}/v4/users/me/{path}"
        for is_retry in (False, True):
            if is_retry:
                self.refresh(self.grant.refresh_token)
            self._before_request()
            bearer = {"Authorization": f"Bearer {self.grant.access_token}"}
            reply = self.get(url, params=params, headers=bearer)
            if reply.status_code == HTTPStatus.OK:
                return decoded(reply, kind)
            if reply.status_code != HTTPStatus.UNAUTHORIZED:
                raise _api_error(reply.status_code, reply.content)
        raise GrantEnded


def _oauth_error(error: object) -> PollError:
    if error in ("invalid_grant", "admin_policy_enforced", "access_denied"):
        return GrantEnded()
    if error in ("invalid_client", "unauthorized_client", "deleted_client", "disabled_client"):
        return NeedsAttention(
            "Google does not accept the study's OAuth client. Check `client_id` and "
            "LOWTIDE_GOOGLE_CLIENT_SECRET."
        )
    if error == "redirect_uri_mismatch":
        return NeedsAttention("Add the console's redirect address to the study's OAuth client.")
    return UnexpectedReply()


def _api_error(status: int, content: bytes) -> PollError:
    if b"ACCOUNT_NOT_LINKED" in content:
        return NeedsAttention(
            "This Google account has no Google Health profile. The participant must use the "
            "account that their watch's app is signed in to."
        )
    if b"RATE_LIMIT_EXCEEDED" in content or b"ratelimitexceeded" in content.lower():
        return RateLimited()
    if b"SERVICE_DISABLED" in content:
        return NeedsAttention("Enable the Google Health API in the study's Google Cloud project.")
    if status == HTTPStatus.FORBIDDEN:
        return NeedsAttention("Google refused access. Send the participant a new consent link.")
    return ServiceDown(f"Google refused a request with HTTP {status}.")
