"""Signing in and out."""

from __future__ import annotations

import re
import secrets
from typing import Annotated

from fastapi import Cookie, Depends, Form, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse

from lowtide.admin.accounts import account_name, find_account, has_password
from lowtide.store.study.accounts import Account, AccountStore
from lowtide.store.study.audit import AuditLog

from ..pages import render
from .requests import (
    COOKIE,
    FORM,
    Reviewer,
    Token,
    console_of,
    csrf_token,
    redirect,
    same_site_form,
)
from .routing import page_router
from .sign_in_limits import WINDOW_MINUTES, client_address

_SESSION_S = 12 * 3600
_OWN_PAGE = re.compile(r"/(?!/)[\w/%?&=.+~-]*", re.ASCII)
_SIGN_IN_COOKIE = "lowtide_sign_in"
_BLOCKED = {
    "name": "Too many attempts at this name. "
    f"Try again in {WINDOW_MINUTES} minutes, or ask an administrator for a new password.",
    "address": f"Too many attempts from your network address. Try again in {WINDOW_MINUTES} "
    "minutes, or from another network. A new password will not help.",
}

SignInToken = Annotated[str, Cookie(alias=_SIGN_IN_COOKIE)]

router = page_router()


def _sign_in_form(
    request: Request,
    token: Token,
    sign_in_token: SignInToken = "",
    csrf: Annotated[str, Form()] = "",
    sign_in_csrf: Annotated[str, Form()] = "",
) -> None:
    """Refuse a form from another site, but not one from a tab that another tab has overtaken.

    Signing in or out replaces the session's cookie, so this form is also tied to one that stays.
    Tabs that open together replace even that, and then only the browser can vouch for them.
    """
    if request.headers.get("sec-fetch-site") != "same-origin":
        proof = (sign_in_token, sign_in_csrf) if sign_in_csrf else (token, csrf)
        same_site_form(request, *proof)


@router.get("/sign-in")
def sign_in_page(
    request: Request, destination: Annotated[str, Query(alias="next")] = ""
) -> Response:
    return _form(request, destination)


@router.post("/sign-in", dependencies=[Depends(_sign_in_form)], status_code=303)
def sign_in(
    request: Request,
    name: Annotated[str, Form()] = "",
    password: Annotated[str, Form()] = "",
    destination: Annotated[str, Form(alias="next")] = "",
) -> Response:
    try:
        account = check_password(request, name, password)
    except HTTPException as error:
        return _form(request, destination, error.detail, error.status_code)
    log = AuditLog(console_of(request).store)
    log.record(account.name, "signed in", address=client_address(request))
    return open_session(request, account, destination if _OWN_PAGE.fullmatch(destination) else "/")


@router.post("/sign-out", dependencies=FORM, status_code=303)
def sign_out(user_request: Reviewer) -> Response:
    AccountStore(user_request.view.store).close_session(user_request.token)
    user_request.record("signed out")
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE)
    return response


def check_password(request: Request, name: str, password: str) -> Account:
    """Return the account, or raise an HTTPException that does not tell whether it exists."""
    console, address = console_of(request), client_address(request)
    account, log = find_account(console.store, name), AuditLog(console.store)
    name, stamp = (account.name, account.stamp) if account else (account_name(name), "")
    # A name that is nobody's may be a password, typed in the wrong field.
    user = name if account else "(unknown)"
    if block := console.attempts.begin(name, stamp, address):
        if block.is_new:
            where = "at this name" if block.limit == "name" else "from this address"
            log.record(user, f"was blocked after too many attempts {where}", address=address)
        raise HTTPException(429, _BLOCKED[block.limit])
    if has_password(account, password) and account:
        console.attempts.succeeded(name, stamp)
        return account
    console.attempts.failed(address)
    log.record(user, "gave a wrong password", address=address)
    raise HTTPException(401, "The user name or the password is wrong.")


def open_session(request: Request, account: Account, destination: str) -> Response:
    """Sign the browser in. If it is already, the token stays, and so do its other tabs' forms."""
    accounts, token = AccountStore(console_of(request).store), request.cookies.get(COOKIE, "")
    if accounts.signed_in_account(token) != account:
        accounts.close_session(token)
        token = secrets.token_urlsafe()
    accounts.open_session(token, account, _SESSION_S)
    return _with_cookies(redirect(destination), request, {COOKIE: token})


def _form(request: Request, destination: str, problem: str = "", status: int = 200) -> Response:
    # Until sign-in the cookies only tie the form to this browser.
    new = {
        name: secrets.token_urlsafe()
        for name in (COOKIE, _SIGN_IN_COOKIE)
        if not request.cookies.get(name)
    }
    cookies = request.cookies | new
    page = render(
        "console/sign_in.html",
        user_request=None,
        csrf=csrf_token(cookies[COOKIE]),
        sign_in_csrf=csrf_token(cookies[_SIGN_IN_COOKIE]),
        destination=destination,
        problem=problem,
        has_accounts=bool(AccountStore(console_of(request).store).accounts()),
    )
    return _with_cookies(HTMLResponse(page, status), request, new)


def _with_cookies(response: Response, request: Request, cookies: dict[str, str]) -> Response:
    # Believing this header is safe: it can only make the sender's own cookie stricter.
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    for name, token in cookies.items():
        # Lax, so that a link in a notification opens signed in.
        response.set_cookie(name, token, httponly=True, samesite="lax", secure=secure)
    return response
