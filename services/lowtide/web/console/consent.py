"""The pages on which a participant shares Google Health. They need no sign-in, and show no id.

The server keeps nothing of an attempt. A cookie holds the link's token and the PKCE verifier, and
OAuth's `state` is that cookie's digest, so only the browser that set out can come back.
"""

from __future__ import annotations

import logging
import secrets
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, Literal, cast

from fastapi import Cookie, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from lowtide.connectors.connector import Account, NothingShared, PollError
from lowtide.connectors.linking import link
from lowtide.results.reader import has_withdrawn, partition_for
from lowtide.status.links import GOOGLE_HEALTH, links_of, unshared
from lowtide.store.links import LinkStore
from lowtide.store.study.audit import AuditLog
from lowtide.store.study.consent_links import ConsentLink, ConsentLinks

from ..pages import render
from ..views.links import enrolment_of, readable_sources, refusal
from .links import connector_for, public_address
from .requests import ConsoleContext, console_of, redirect
from .routing import participant_router

if TYPE_CHECKING:
    from lowtide.connectors.google_health.polling import GoogleHealth

logger = logging.getLogger(__name__)

Outcome = Literal["linked", "unshared", "refused", "failed", "over"]

_COOKIE = "lowtide_consent"
_ATTEMPT_S = 3600
_PARTICIPANT = "(the participant)"
"""Stands in the audit log where an account's name does."""

router = participant_router()


@router.get("/consent")
def consent_page(request: Request, token: str = "") -> Response:
    """Say what will be read. It changes nothing, so a preview in a chat does not use the link."""
    console = console_of(request)
    if not (found := _usable(console, token)):
        return _outcome_page("over", 410)
    enrolment = enrolment_of(console.store, found.participant)
    sources = readable_sources(enrolment, GOOGLE_HEALTH)
    return HTMLResponse(
        render("consent/request.html", token=token, enrolment=enrolment, sources=sources)
    )


@router.get("/consent/start", status_code=303)
def start(request: Request, token: str = "") -> Response:
    """Send the participant to Google."""
    console = console_of(request)
    if not (found := _usable(console, token)):
        return _outcome_page("over", 410)
    sources = readable_sources(enrolment_of(console.store, found.participant), GOOGLE_HEALTH)
    verifier, back = secrets.token_urlsafe(48), _redirect_uri(console)
    attempt = f"{token}.{verifier}"
    url = _google(console, found).consent_url(back, _state(attempt), verifier, sources)
    response = RedirectResponse(url, 303)
    # Lax, because the way back starts on Google's site.
    response.set_cookie(
        _COOKIE,
        attempt,
        max_age=_ATTEMPT_S,
        path="/consent",
        secure=back.startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return response


@router.get("/consent/callback", status_code=303)
def callback(
    request: Request,
    attempt: Annotated[str, Cookie(alias=_COOKIE)] = "",
    state: str = "",
    code: str = "",
    error: str = "",
) -> Response:
    """Take Google's answer, and move on to an address that holds no code."""
    if not (attempt and secrets.compare_digest(state.encode(), _state(attempt).encode())):
        return redirect("/consent/end", outcome="failed")
    console, (token, _, verifier) = console_of(request), attempt.partition(".")
    found = _usable(console, token)
    outcome = _finish(console, found, verifier, code, error) if found else "over"
    response = redirect("/consent/end", outcome=outcome)
    if outcome != "unshared":  # That page needs the link, to offer another try.
        response.delete_cookie(_COOKIE, path="/consent")
    return response


@router.get("/consent/end")
def end_page(
    request: Request, outcome: Outcome = "over", attempt: Annotated[str, Cookie(alias=_COOKIE)] = ""
) -> Response:
    if outcome != "unshared":
        return _outcome_page(outcome, 200)
    console, token = console_of(request), attempt.partition(".")[0]
    if not (found := _usable(console, token)):
        return _outcome_page("over", 410)
    if not (sources := _unshared(console, found)):
        return _outcome_page("linked", 200)
    return HTMLResponse(render("consent/unshared.html", token=token, sources=sources))


def _finish(
    console: ConsoleContext, found: ConsentLink, verifier: str, code: str, error: str
) -> Outcome:
    """Act on Google's answer. Only a refusal, or a grant of all that was asked, uses the link."""
    store, participant = console.store, found.participant
    links, audit, google = ConsentLinks(store), AuditLog(store), _google(console, found)
    if error == "access_denied":
        if links.use(found):
            audit.record(_PARTICIPANT, "declined to link Google Health", participant)
            theirs = LinkStore(partition_for(store, participant))
            theirs.note_declined(participant, GOOGLE_HEALTH, store.now_ms())
        return "refused"
    if error or not code:
        links.note_problem(found, "Google answered with an error. Run `lowtide connect check`.")
        return "failed"
    try:
        account = google.exchange(code, _redirect_uri(console), verifier)
        # Google took its time, in which staff may have cancelled the link or withdrawn the person.
        with links.held(found) as works:
            if works and _may_link(console, found):
                with audit.attempt(_PARTICIPANT, "linked Google Health", participant):
                    link(store, console.connections, participant, GOOGLE_HEALTH, account)
                if _unshared(console, found):
                    return "unshared"
                links.use(found)
                return "linked"
    except PollError as failure:
        links.note_problem(found, str(failure))
        return "unshared" if isinstance(failure, NothingShared) else "failed"
    except ValueError as failure:
        if not has_withdrawn(store, participant):
            links.note_problem(found, str(failure))
            return "failed"
    # Only then, since a revocation would also end any link that this account already has.
    if has_withdrawn(store, participant):
        _revoke(google, account)
    return "over"


def _unshared(console: ConsoleContext, found: ConsentLink) -> list[str]:
    handles = {each.service: each.handle for each in links_of(console.store, found.participant)}
    return unshared(handles.get(GOOGLE_HEALTH, ""), enrolment_of(console.store, found.participant))


def _revoke(google: GoogleHealth, account: Account) -> None:
    try:
        google.revoke(account.token)
    except PollError as failure:
        logger.warning("A withdrawn participant's token was dropped unrevoked. %s", failure)


def _usable(console: ConsoleContext, token: str) -> ConsentLink | None:
    found = ConsentLinks(console.store).find(token)
    return found if found and _may_link(console, found) else None


def _may_link(console: ConsoleContext, found: ConsentLink) -> bool:
    if has_withdrawn(console.store, found.participant):
        return False
    enrolment = enrolment_of(console.store, found.participant)
    return refusal(console.view().study, enrolment, GOOGLE_HEALTH) is None


def _google(console: ConsoleContext, found: ConsentLink) -> GoogleHealth:
    return cast("GoogleHealth", connector_for(console, found.participant, GOOGLE_HEALTH))


def _redirect_uri(console: ConsoleContext) -> str:
    return f"{public_address(console)}/consent/callback"


def _state(attempt: str) -> str:
    return sha256(attempt.encode()).hexdigest()


def _outcome_page(outcome: Outcome, status: int) -> Response:
    return HTMLResponse(render("consent/outcome.html", outcome=outcome), status)
