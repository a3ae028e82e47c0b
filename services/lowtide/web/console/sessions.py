"""Signing in and out."""

from __future__ import annotations

import logging
import re
import secrets
from collections.abc import Callable
from typing import Annotated

from fastapi import Cookie, Depends, Form, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse
from redis import RedisError

from lowtide.admin.accounts import account_name, find_account, has_password, use_code
from lowtide.monitoring.logs import describe
from lowtide.store.study.accounts import Account, AccountStore
from lowtide.store.study.audit import AuditLog

from ..pages import render
from .requests import (
    COOKIE,
    SIGN_IN_COOKIE,
    Token,
    console_of,
    csrf_token,
    redirect,
    same_site_form,
)
from .routing import page_router
from .sign_in_limits import WINDOW_MINUTES, client_address
from .submissions import tie_answer

logger = logging.getLogger(__name__)

_SESSION_S, _CODE_S = 12 * 3600, 600
_OWN_PAGE = re.compile(r"/(?!/)[\w/%?&=.+~-]*", re.ASCII)
_CODE_COOKIE = "lowtide_code"
_START_AGAIN = "That took too long, or your account has changed. Sign in again."
_BLOCKED = {
    "name": "Too many attempts at this name. "
    f"Try again in {WINDOW_MINUTES} minutes, or ask an administrator for a new password.",
    "address": f"Too many attempts from your network address. Try again in {WINDOW_MINUTES} "
    "minutes, or from another network. A new password will not help.",
}

SignInToken = Annotated[str, Cookie(alias=SIGN_IN_COOKIE)]
CodeToken = Annotated[str, Cookie(alias=_CODE_COOKIE)]

router = page_router()


def _from_any_tab(
    request: Request,
    token: Token,
    sign_in_token: SignInToken = "",
    csrf: Annotated[str, Form()] = "",
    sign_in_csrf: Annotated[str, Form()] = "",
) -> None:
    """Refuse a form from another site, but not one from a tab that another tab has overtaken.

    Signing in or out and a new password replace the session's cookie, so these forms are also tied
    to one that stays. Tabs that open together replace even that, and then only the browser can
    vouch for them.
    """
    if request.headers.get("sec-fetch-site") != "same-origin":
        proof = (sign_in_token, sign_in_csrf) if sign_in_csrf else (token, csrf)
        same_site_form(request, *proof)


@router.get("/sign-in")
def sign_in_page(
    request: Request, destination: Annotated[str, Query(alias="next")] = ""
) -> Response:
    return _form(request, destination)


@router.post("/sign-in", dependencies=[Depends(_from_any_tab)], status_code=303)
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
    if not account.code_secret:
        return _admit(request, account, destination, "signed in")
    token = secrets.token_urlsafe()
    _record(request, account.name, "gave the right password, and was asked for a one-time code")
    AccountStore(console_of(request).store).open_session(token, account, _CODE_S, "code:")
    tie_answer(request, account)
    return _with_cookies(
        redirect("/sign-in/code", next=destination), request, {_CODE_COOKIE: token}
    )


@router.get("/sign-in/code")
def code_page(
    request: Request, token: CodeToken = "", destination: Annotated[str, Query(alias="next")] = ""
) -> Response:
    if not AccountStore(console_of(request).store).signed_in_account(token, "code:"):
        return redirect("/sign-in", next=destination)
    return _form(request, destination, asks_code=True)


@router.post("/sign-in/code", dependencies=[Depends(_from_any_tab)], status_code=303)
def sign_in_with_code(
    request: Request,
    token: CodeToken = "",
    code: Annotated[str, Form()] = "",
    destination: Annotated[str, Form(alias="next")] = "",
) -> Response:
    """Finish a sign-in whose password was right."""
    accounts = AccountStore(console_of(request).store)
    if not (account := accounts.signed_in_account(token, "code:")):
        return _form(request, destination, _START_AGAIN, 401)
    try:
        check_code(request, account, account.code_secret, code)
    except HTTPException as error:
        return _form(request, destination, error.detail, error.status_code, asks_code=True)
    accounts.close_session(token)
    return _admit(request, account, destination, "signed in with a one-time code")


@router.post("/sign-out", dependencies=[Depends(_from_any_tab)], status_code=303)
def sign_out(request: Request, token: Token) -> Response:
    """Leave the browser signed out, whatever has become of the session that the tab knew."""
    accounts = AccountStore(console_of(request).store)
    try:
        account = accounts.signed_in_account(token or "")
        accounts.close_session(token or "")
        if account:
            _record(request, account.name, "signed out")
    except RedisError as error:
        logger.warning("A browser signed out, but its session may be open. %s", describe(error))
    response = redirect("/sign-in")
    for name in (COOKIE, _CODE_COOKIE):
        response.delete_cookie(name)
    return response


def check_password(request: Request, name: str, password: str) -> Account:
    """Return the account, or raise an HTTPException that does not tell whether it exists."""
    account = find_account(console_of(request).store, name)
    if (
        _guess(request, name, account, "password", lambda: has_password(account, password))
        and account
    ):
        return account
    raise HTTPException(401, "The user name or the password is wrong.")


def confirm_password(request: Request, account: Account, password: str) -> None:
    """Raise an HTTPException unless someone who is signed in has given their password again."""
    if not _guess(
        request, account.name, account, "password", lambda: has_password(account, password)
    ):
        raise HTTPException(401, "The current password is wrong.")


def check_code(request: Request, account: Account, secret: str, code: str) -> None:
    """Use up a one-time code of this key, or raise an HTTPException."""
    store = console_of(request).store
    if not _guess(
        request, account.name, account, "one-time code", lambda: use_code(store, secret, code)
    ):
        raise HTTPException(
            401,
            "That code is wrong or has been used. Try the next one, and check your phone's clock.",
        )


def _guess(
    request: Request, typed: str, account: Account | None, what: str, check: Callable[[], bool]
) -> bool:
    """Make a check within the limits, and count and log a failure. Only signing in ends a count."""
    limits, address = console_of(request).attempts, client_address(request)
    name, stamp = (account.name, account.stamp) if account else (account_name(typed), "")
    # A name that is nobody's may be a password, typed in the wrong field.
    user = name if account else "(unknown)"
    with limits.lock(name):
        if block := limits.block(name, stamp, address):
            if block.is_new:
                where = "at this name" if block.limit == "name" else "from this address"
                _record(request, user, f"was blocked after too many attempts {where}")
            raise HTTPException(429, _BLOCKED[block.limit])
        if check():
            return True
        limits.failed(name, stamp, address)
    _record(request, user, f"gave a wrong {what}")
    return False


def _admit(request: Request, account: Account, destination: str, action: str) -> Response:
    console_of(request).attempts.succeeded(account.name, account.stamp)
    _record(request, account.name, action)
    return open_session(request, account, destination if _OWN_PAGE.fullmatch(destination) else "/")


def _record(request: Request, user: str, action: str) -> None:
    AuditLog(console_of(request).store).record(user, action, address=client_address(request))


def open_session(request: Request, account: Account, destination: str) -> Response:
    """Sign the browser in. If it is already, the token stays, and so do its other tabs' forms."""
    accounts, token = AccountStore(console_of(request).store), request.cookies.get(COOKIE, "")
    if accounts.signed_in_account(token) != account:
        accounts.close_session(token)
        token = secrets.token_urlsafe()
    accounts.open_session(token, account, _SESSION_S)
    tie_answer(request, account)
    return _with_cookies(redirect(destination), request, {COOKIE: token})


def _form(
    request: Request,
    destination: str,
    problem: str = "",
    status: int = 200,
    asks_code: bool = False,
) -> Response:
    # Until sign-in the cookies only tie the form to this browser.
    new = {
        name: secrets.token_urlsafe()
        for name in (COOKIE, SIGN_IN_COOKIE)
        if not request.cookies.get(name)
    }
    cookies = request.cookies | new
    page = render(
        "console/sign_in.html",
        user_request=None,
        csrf=csrf_token(cookies[COOKIE]),
        sign_in_csrf=csrf_token(cookies[SIGN_IN_COOKIE]),
        destination=destination,
        problem=problem,
        asks_code=asks_code,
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
