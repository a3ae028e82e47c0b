"""Setting up one's own one-time codes, and turning them off."""

from __future__ import annotations

from collections.abc import Callable

import pyotp
import segno
from fastapi import HTTPException, Response

from lowtide.admin.accounts import set_codes
from lowtide.store.study.accounts import AccountConflict, AccountStore

from .requests import FORM, Reviewer, Text, UserRequest, redirect
from .routing import page_router
from .sessions import check_code, confirm_password, open_session

_SETUP_MINUTES = 15

router = page_router()


@router.get("/codes")
def codes_page(user_request: Reviewer) -> Response:
    return _page(user_request)


@router.post("/codes", dependencies=FORM, status_code=303)
def begin_setup(user_request: Reviewer, password: Text) -> Response:
    """Make a key, which only this session is shown. It counts for nothing until it is confirmed."""

    def begin() -> Response:
        account, token = user_request.account, user_request.token
        confirm_password(user_request.request, account, password)
        accounts = AccountStore(user_request.view.store)
        secret = accounts.new_secret(token) or pyotp.random_base32()  # Another tab may show it.
        user_request.record("began to set up one-time codes")
        accounts.open_session(token, account, 60 * _SETUP_MINUTES, "setup:", secret)
        return redirect("/codes")

    return _or_problem(user_request, begin)


@router.post("/codes/confirm", dependencies=FORM, status_code=303)
def confirm_setup(user_request: Reviewer, code: Text) -> Response:
    """Keep the new key if this is its code, and end the account's other sessions."""

    def confirm() -> Response:
        if not (secret := AccountStore(user_request.view.store).new_secret(user_request.token)):
            raise HTTPException(409, f"A new key lasts {_SETUP_MINUTES} minutes. Begin again.")
        check_code(user_request.request, user_request.account, secret, code)
        return _save(user_request, secret)

    return _or_problem(user_request, confirm)


@router.post("/codes/off", dependencies=FORM, status_code=303)
def turn_off(user_request: Reviewer, password: Text) -> Response:
    def remove() -> Response:
        if AccountStore(user_request.view.store).needs_codes(user_request.account):
            raise HTTPException(403, "One-time codes are required of you, so they stay on.")
        confirm_password(user_request.request, user_request.account, password)
        return _save(user_request, "")

    return _or_problem(user_request, remove)


def _save(user_request: UserRequest, secret: str) -> Response:
    account = set_codes(user_request.view.store, user_request.account.name, secret, user_request)
    return open_session(user_request.request, account, "/codes")


def _or_problem(user_request: UserRequest, act: Callable[[], Response]) -> Response:
    try:
        return act()
    except HTTPException as error:
        return _page(user_request, error.status_code, error.detail)
    except AccountConflict as error:
        return _page(user_request, 409, str(error))


def _page(user_request: UserRequest, status: int = 200, problem: str = "") -> Response:
    store, account, image = user_request.view.store, user_request.account, None
    accounts = AccountStore(store)
    if secret := accounts.new_secret(user_request.token):
        # With the prefix, since some apps overwrite an entry of the same name from another study.
        codes = pyotp.TOTP(secret, name=f"{account.name}@{store.prefix}", issuer="Lowtide")
        image = segno.make_qr(codes.provisioning_uri()).svg_data_uri(scale=5, light="white")
    return user_request.page(
        "codes.html",
        status,
        problem=problem,
        secret=secret,
        image=image,
        is_required=accounts.needs_codes(account),
    )
