"""One's own password, and the administrator's list of accounts."""

from __future__ import annotations

from typing import Annotated

from fastapi import Form, HTTPException, Response

from lowtide.store.staff import Role, Staff
from lowtide.upkeep.accounts import (
    SHORTEST_PASSWORD,
    account_name,
    new_password,
    remove_account,
    set_account,
)

from .routing import page_router
from .sessions import check_password, open_session
from .visits import FORM, Administrator, Reviewer, Visit, redirect

Text = Annotated[str, Form()]

router = page_router()


@router.get("/password")
def password_page(visit: Reviewer, changed: bool = False) -> Response:
    return _password_form(visit, changed=changed)


@router.post("/password", dependencies=FORM, status_code=303)
def change_password(visit: Reviewer, current: Text, new: Text, again: Text) -> Response:
    if new != again:
        return _password_form(visit, 422, "The two new passwords differ.")
    try:
        account = check_password(visit.request, visit.account.name, current)
        account = set_account(visit.view.store, account.name, account.role, new, account.name)
    except HTTPException as error:
        problem = "The current password is wrong." if error.status_code == 401 else error.detail
        return _password_form(visit, error.status_code, problem)
    except ValueError as error:
        return _password_form(visit, 422, str(error))
    return open_session(visit.request, account, "/password?changed=true")


@router.get("/accounts")
def accounts_page(visit: Administrator) -> Response:
    return _listing(visit)


@router.post("/accounts", dependencies=FORM)
def add_account(
    visit: Administrator,
    name: Text,
    role: Annotated[Role, Form()],
    replaces: Annotated[str, Form(description="To reset an account: its stamp on the page.")] = "",
) -> Response:
    """Add an account or reset one, and show its new password once."""
    _refuse_own(visit, name)
    earlier = Staff(visit.view.store).account(account_name(name))
    if replaces != (earlier.stamp if earlier else ""):  # As when the page is reloaded.
        return _listing(visit, 409, "Nothing was changed: that account exists, or has changed.")
    password = new_password()
    try:
        account = set_account(visit.view.store, name, role, password, visit.account.name)
    except ValueError as error:
        return _listing(visit, 422, str(error))
    return _listing(visit, made=(account.name, password))


@router.post("/accounts/remove", dependencies=FORM, status_code=303)
def remove(visit: Administrator, name: Text) -> Response:
    _refuse_own(visit, name)
    try:
        remove_account(visit.view.store, name, visit.account.name)
    except ValueError as error:
        raise HTTPException(404, str(error)) from None
    return redirect("/accounts")


def _refuse_own(visit: Visit, name: str) -> None:
    """So that a study is never left without an administrator."""
    if account_name(name) == visit.account.name:
        raise HTTPException(422, "Another administrator must reset or remove your own account.")


def _listing(
    visit: Visit, status: int = 200, problem: str = "", made: tuple[str, str] | None = None
) -> Response:
    accounts = Staff(visit.view.store).accounts()
    return visit.page("accounts.html", status, accounts=accounts, problem=problem, made=made)


def _password_form(
    visit: Visit, status: int = 200, problem: str = "", changed: bool = False
) -> Response:
    return visit.page(
        "password.html", status, problem=problem, changed=changed, shortest=SHORTEST_PASSWORD
    )
