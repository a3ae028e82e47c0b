"""One's own password, and the administrator's list of accounts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from fastapi import Form, HTTPException, Query, Response

from lowtide.admin.accounts import (
    SHORTEST_PASSWORD,
    UnknownAccount,
    existing_account,
    find_account,
    new_password,
    remove_account,
    set_account,
    set_role,
)
from lowtide.store.study.accounts import AccountConflict, AccountStore, Role

from .editing import Edit
from .groups import Chosen
from .requests import FORM, Administrator, Reviewer, Text, UserRequest, redirect
from .routing import page_router
from .sessions import check_password, open_session

_STAMP = "The account's stamp on the page, so that a newer one of that name is left alone."
Stamp = Annotated[str | None, Form(description=_STAMP)]

router = page_router()


@router.get("/password")
def password_page(user_request: Reviewer, changed: bool = False) -> Response:
    return _password_form(user_request, changed=changed)


@router.post("/password", dependencies=FORM, status_code=303)
def change_password(user_request: Reviewer, current: Text, new: Text, again: Text) -> Response:
    if new != again:
        return _password_form(user_request, 422, "The two new passwords differ.")
    try:
        account = check_password(user_request.request, user_request.account.name, current)
        if new == current:
            raise ValueError("The new password must differ from the current one.")
        account = set_account(user_request.view.store, account.name, None, new, user_request)
    except HTTPException as error:
        problem = "The current password is wrong." if error.status_code == 401 else error.detail
        return _password_form(user_request, error.status_code, problem)
    except ValueError as error:
        return _password_form(user_request, 422, str(error))
    return open_session(user_request.request, account, "/password?changed=true")


@router.get("/accounts")
def accounts_page(
    user_request: Administrator,
    remove: Annotated[str, Query(description="Ask whether to remove this account.")] = "",
    replaces: Annotated[str | None, Query(description=_STAMP)] = None,
) -> Response:
    def ask() -> Response:
        account = existing_account(user_request.view.store, remove, replaces)
        return user_request.page("remove_account.html", account=account)

    return _on_another(user_request, remove, ask) if remove else _listing(user_request)


@router.post("/accounts", dependencies=FORM)
def add_account(
    user_request: Administrator,
    edit: Edit,
    chosen: Chosen,
    name: Text,
    role: Annotated[Role | None, Form()] = None,
    replaces: Annotated[str, Form(description="To reset an account: its stamp on the page.")] = "",
) -> Response:
    """Add an account or reset one, and show its new password once."""

    def add() -> Response:
        if question := edit.question("Add this account?", chosen.doubts, "Add it", "/accounts"):
            return question
        store, password = user_request.view.store, new_password()
        account = set_account(store, name, role, password, user_request, replaces, chosen.groups)
        return _listing(user_request, made=(account.name, password))

    return _on_another(user_request, name, add)


@router.post("/accounts/role", dependencies=FORM, status_code=303)
def change_role(
    user_request: Administrator, name: Text, role: Annotated[Role, Form()], replaces: Stamp = None
) -> Response:
    def change() -> Response:
        set_role(user_request.view.store, name, role, user_request, replaces)
        return redirect("/accounts")

    return _on_another(user_request, name, change)


@router.post("/accounts/remove", dependencies=FORM, status_code=303)
def remove(user_request: Administrator, name: Text, replaces: Stamp = None) -> Response:
    def delete() -> Response:
        remove_account(user_request.view.store, name, user_request, replaces)
        return redirect("/accounts")

    return _on_another(user_request, name, delete)


def _on_another(user_request: UserRequest, name: str, act: Callable[[], Response]) -> Response:
    """Act on an account other than the user's own, or show the list with why that was refused."""
    account = find_account(user_request.view.store, name)
    if account and account.name == user_request.account.name:
        return _listing(user_request, 422, "Another administrator must change your own account.")
    try:
        return act()
    except AccountConflict as error:
        return _listing(user_request, 409, str(error))
    except UnknownAccount as error:
        return _listing(user_request, 404, str(error))
    except ValueError as error:
        return _listing(user_request, 422, str(error))


def _listing(
    user_request: UserRequest,
    status: int = 200,
    problem: str = "",
    made: tuple[str, str] | None = None,
) -> Response:
    accounts = AccountStore(user_request.view.store).accounts()
    return user_request.page("accounts.html", status, accounts=accounts, problem=problem, made=made)


def _password_form(
    user_request: UserRequest, status: int = 200, problem: str = "", changed: bool = False
) -> Response:
    return user_request.page(
        "password.html", status, problem=problem, changed=changed, shortest=SHORTEST_PASSWORD
    )
