"""The study's OAuth client: asks for a grant, uses it and ends it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import msgspec
from google.auth.exceptions import RefreshError
from google.oauth2.reauth import refresh_grant
from google_auth_oauthlib.flow import Flow

from lowtide.config.connectors import CONSENT_URL, GoogleHealthSettings

from ..connector import NeedsAttention, PollError, ServiceDown
from .transport import UNREADABLE, Reply, Transport

SCOPES = {
    source: f"https://www.googleapis.com/auth/googlehealth.{name}.readonly"
    for source, name in (
        ("steps", "activity_and_fitness"),
        ("sleep", "sleep"),
        ("heart_rate", "health_metrics_and_measurements"),
    )
}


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


@dataclass(frozen=True)
class Client:
    """Every method that takes a transport raises PollError."""

    settings: GoogleHealthSettings
    secret: str = field(repr=False)

    def consent_url(
        self, redirect_uri: str, state: str, verifier: str, sources: Collection[str]
    ) -> str:
        """Return the page that asks for lasting access to read `sources`."""
        web = {
            "client_id": self.settings.client_id,
            "auth_uri": CONSENT_URL,
            "token_uri": self.settings.token_url,
        }
        scopes = [SCOPES[source] for source in sources]
        flow = Flow.from_client_config(
            {"web": web}, scopes, redirect_uri=redirect_uri, code_verifier=verifier
        )
        # Without `consent`, someone who links a second time gets no refresh token.
        url, _ = flow.authorization_url(state=state, prompt="consent select_account")
        # oauthlib takes only HTTPS, which a server on loopback does not speak.
        return self.settings.consent_url + str(url).removeprefix(CONSENT_URL)

    def exchange(self, send: Transport, code: str, redirect_uri: str, verifier: str) -> Grant:
        """Trade a code for tokens. `Flow.fetch_token` would raise at a partial grant."""
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": redirect_uri,
            "code_verifier": verifier,
            "client_id": self.settings.client_id,
            "client_secret": self.secret,
        }
        reply = send(self.settings.token_url, "POST", form)
        if reply.status != HTTPStatus.OK:
            raise _refusal(_json(reply))
        return _grant(_json(reply))

    def refresh(self, send: Transport, token: str) -> Grant:
        """Return a new access token, and the refresh token to keep."""
        try:
            _, kept, _, answer, _ = refresh_grant(  # type: ignore[no-untyped-call]
                send, self.settings.token_url, token, self.settings.client_id, self.secret
            )
        except RefreshError as error:
            raise _refusal(error.args[-1]) from None
        except (ValueError, TypeError, AttributeError):  # google-auth trusts the reply's shape.
            raise ServiceDown(UNREADABLE) from None
        return _grant({**answer, "refresh_token": kept})

    def revoke(self, send: Transport, token: str) -> None:
        """End the grant, unless it has ended already."""
        reply = send(self.settings.revoke_url, "POST", {"token": token})
        if reply.status != HTTPStatus.OK and _json(reply).get("error") != "invalid_token":
            raise ServiceDown(f"Google did not revoke the permission (HTTP {reply.status}).")


def _json(reply: Reply) -> dict[str, Any]:
    try:
        return msgspec.json.decode(reply.data, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise ServiceDown(UNREADABLE) from None


def _grant(answer: Any) -> Grant:
    try:
        return msgspec.convert(answer, Grant)
    except msgspec.ValidationError:
        raise ServiceDown(UNREADABLE) from None


def _refusal(answer: Any) -> PollError:
    error = answer.get("error") if isinstance(answer, dict) else None
    if error in ("invalid_grant", "admin_policy_enforced", "access_denied"):
        return GrantEnded()
    if error in ("invalid_client", "unauthorized_client", "deleted_client", "disabled_client"):
        return NeedsAttention(
            "Google does not accept the study's OAuth client. Check `client_id` and "
            "LOWTIDE_GOOGLE_CLIENT_SECRET."
        )
    if error == "redirect_uri_mismatch":
        return NeedsAttention("Add the console's redirect address to the study's OAuth client.")
    return ServiceDown(UNREADABLE)
