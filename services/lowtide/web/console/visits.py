"""Who is asking, what they may do, and whether a form came from one of our pages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, Form, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.security import APIKeyCookie
from itsdangerous import URLSafeSerializer

from lowtide.client.results import is_enrolled
from lowtide.store.audit import AuditLog
from lowtide.store.staff import Account, Staff

from ..pages import render
from ..views.study import StudyView
from .desk import Desk

COOKIE = "lowtide_session"

Token = Annotated[
    str | None, Depends(APIKeyCookie(name=COOKIE, scheme_name="session", auto_error=False))
]


@dataclass(frozen=True)
class Visit:
    """A request by someone who is signed in."""

    request: Request
    desk: Desk
    view: StudyView
    account: Account
    token: str

    @property
    def is_administrator(self) -> bool:
        return self.account.role == "administrator"

    def record(self, action: str, participant: str | None = None, alert: str | None = None) -> None:
        """Write to the audit log. Do it before showing anything: if it fails, nothing is shown."""
        AuditLog(self.view.store).record(self.account.name, action, participant, alert)

    def page(self, template: str, status: int = 200, **values: object) -> Response:
        shared = {
            "visit": self,
            "view": self.view,
            "csrf": csrf_token(self.token),
            "simulated": self.view.store.is_simulated(),
            "linked": True,
        }
        return HTMLResponse(render(f"console/{template}", **shared, **values), status)

    def participant_typed(self, typed: str) -> str:
        """Drop the spaces around a pasted id, unless they are part of someone's."""
        return typed if is_enrolled(self.view.store, typed) else typed.strip()

    def query_with(self, **changes: object) -> str:
        return "?" + urlencode({**self.request.query_params, **changes})


def desk_of(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


def redirect(path: str, **query: str) -> Response:
    return RedirectResponse(f"{path}?{urlencode(query)}" if query else path, 303)


def csrf_token(token: str) -> str:
    """Return what only a page that was sent to this cookie's holder can contain."""
    return _signer(token).dumps("form")


def same_site_form(request: Request, token: Token, csrf: Annotated[str, Form()] = "") -> None:
    # Another port of this host could set our cookie, but cannot forge the browser's header.
    is_ours = request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not (is_ours and token and csrf.isascii() and _signer(token).loads_unsafe(csrf)[0]):
        raise HTTPException(403, "Nothing was saved: the form is out of date. Open its page again.")


def signed_in(request: Request, token: Token) -> Visit:
    desk = desk_of(request)
    if not token or not (account := Staff(desk.store).holder(token)):
        if request.method != "GET":
            raise HTTPException(
                401, "Nothing was saved: you are signed out. Sign in and do it again."
            )
        wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        raise HTTPException(
            303, "Sign in.", {"Location": f"/sign-in?{urlencode({'next': wanted})}"}
        )
    desk.store.reread_registration()
    return Visit(request, desk, desk.view(), account, token)


Reviewer = Annotated[Visit, Depends(signed_in)]


def _administrator(visit: Reviewer) -> Visit:
    if not visit.is_administrator:
        visit.record(f"was refused {visit.request.method} {visit.request.url.path}")
        raise HTTPException(403, "Only an administrator may do this.")
    return visit


Administrator = Annotated[Visit, Depends(_administrator)]
FORM = [Depends(same_site_form)]
"""The dependencies of every POST."""


def _signer(token: str) -> URLSafeSerializer:
    return URLSafeSerializer(token, salt="csrf")
