"""Staff link a participant's accounts, make their consent link, and unlink."""

from __future__ import annotations

from typing import Annotated, Any, Literal
from urllib.parse import urlencode, urlsplit

from fastapi import Form, HTTPException, Response

from lowtide.config.connectors import LOOPBACK
from lowtide.config.notifications import is_web_address
from lowtide.connectors.connector import PollError
from lowtide.connectors.linking import NO_KEY, link, unlink
from lowtide.connectors.registry import open_connector
from lowtide.store.study.consent_links import ConsentLinks

from ..views.links import (
    CONSENT_LINK_DAYS,
    GOOGLE_HEALTH,
    SERVICES,
    enrolment_of,
    link_version,
    refusal,
)
from .editing import Edit
from .requests import FORM, Administrator, ConsoleContext, Text, redirect, require_known
from .routing import page_router

router = page_router()


@router.post("/participant/link", dependencies=FORM, status_code=303)
def link_handle(
    user_request: Administrator,
    edit: Edit,
    participant: Text,
    service: Annotated[Literal["mastodon", "bluesky"], Form()],
    handle: Annotated[str, Form(max_length=500)],
    confirmed: Annotated[bool, Form(description="They own the account, and consent.")] = False,
) -> Response:
    """Look a handle up, and poll its account from here on."""
    _require_current(edit, participant, service)
    console = user_request.console
    connector = connector_for(console, participant, service)
    if not confirmed:
        raise HTTPException(
            422, "Nothing was linked: confirm that the account is theirs and that they consent."
        )
    title = SERVICES[service].title
    action = f"linked {title}, confirming consent and ownership"
    try:
        with user_request.attempt(f"looked up a {title} handle", participant):
            account = connector.resolve(handle.strip())
        with user_request.attempt(action, participant):
            link(console.store, console.connections, participant, service, account)
    except (PollError, ValueError) as error:
        raise HTTPException(422, f"Nothing was linked. {error}") from None
    return redirect("/participant", id=participant, link="linked")


@router.post("/participant/consent-link", dependencies=FORM)
def make_consent_link(
    user_request: Administrator,
    edit: Edit,
    participant: Text,
    replaces: Annotated[str, Form(description="With no version: their unused link's digest.")] = "",
) -> Response:
    """Make the link with which the participant shares Google Health, and show it once."""
    _require_current(edit, participant, GOOGLE_HEALTH)
    console = user_request.console
    connector_for(console, participant, GOOGLE_HEALTH)
    address, links = public_address(console), ConsentLinks(console.store)
    if edit.shown is None and (unused := links.of(participant)) and unused.digest != replaces:
        raise HTTPException(
            409, "They already have a consent link, which still works. Their page can replace it."
        )
    days = min(CONSENT_LINK_DAYS, user_request.view.study.days_before_purge)
    expires_at = console.store.now_ms() + days * 86_400_000
    with user_request.attempt("made a Google Health consent link", participant):
        token = links.make(participant, expires_at)
    return user_request.page(
        "consent_link.html",
        participant=participant,
        url=f"{address}/consent?{urlencode({'token': token})}",
        expires_at=expires_at,
        is_local=urlsplit(address).hostname in LOOPBACK,
    )


@router.post("/participant/consent-link/cancel", dependencies=FORM, status_code=303)
def cancel_consent_link(user_request: Administrator, edit: Edit, participant: Text) -> Response:
    _require_current(edit, participant, GOOGLE_HEALTH)
    with user_request.attempt("cancelled a Google Health consent link", participant):
        ConsentLinks(user_request.view.store).cancel(participant)
    return redirect("/participant", id=participant, link="cancelled")


@router.post("/participant/unlink", dependencies=FORM, status_code=303)
def unlink_account(
    user_request: Administrator,
    edit: Edit,
    participant: Text,
    service: Annotated[Literal["google_health", "mastodon", "bluesky"], Form()],
) -> Response:
    """Stop polling an account, whatever the study file and the enrolment say."""
    _require_current(edit, participant, service)
    store = user_request.view.store
    with user_request.attempt(f"unlinked {SERVICES[service].title}", participant):
        if service == GOOGLE_HEALTH:
            ConsentLinks(store).cancel(participant)
        unlink(store, participant, service)
    return redirect("/participant", id=participant, link="unlinked")


def _require_current(edit: Edit, participant: str, service: str) -> None:
    require_known(edit.user_request, participant)
    edit.require_current(link_version(edit.user_request.view, participant, service))


def connector_for(console: ConsoleContext, participant: str, service: str) -> Any:
    """Return a service's connector, if this participant may be linked to it."""
    study = console.view().study
    if reason := refusal(study, enrolment_of(console.store, participant), service):
        raise HTTPException(422, f"Nothing was linked. {reason}")
    if service == GOOGLE_HEALTH and console.connections.token_key is None:
        raise HTTPException(422, f"Nothing was linked. {NO_KEY}")
    try:
        return open_connector(service, study, console.connections)
    except ValueError as error:
        raise HTTPException(422, f"Nothing was linked. {error}") from None


def public_address(console: ConsoleContext) -> str:
    """Return where participants reach the console. A request's Host header is not believed."""
    address = console.view().study.notify.console_url or console.connections.console_url or ""
    if not is_web_address(address):
        raise HTTPException(
            422,
            "A consent link needs the console's address. Set LOWTIDE_CONSOLE_URL to one that "
            "participants can reach, such as https://study.example.org.",
        )
    return address.rstrip("/")
