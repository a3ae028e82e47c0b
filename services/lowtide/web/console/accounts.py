"""One's own password, and the administrator's list of accounts."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Form, HTTPException, Response

from lowtide.admin.accounts import (
    SHORTEST_PASSWORD,
    UnknownAccount,
    codes_in_words,
    existing_account,
    find_account,
    new_password,
    remove_account,
    require_codes,
    require_codes_of_everyone,
    set_account,
    set_codes,
    set_role,
)
from lowtide.admin.groups import groups_version
from lowtide.store.study.accounts import Account, AccountConflict, AccountStore, Role

from .editing import Edit, Version
from .groups import Chosen
from .requests import FORM, Administrator, Reviewer, Text, UserRequest, redirect
from .routing import page_router
from .sessions import confirm_password, open_session
from .submissions import tie_answer

_STAMP = "The account's stamp on the page, so that a newer one of that name is left alone."
Stamp = Annotated[str | None, Form(description=_STAMP)]
IsRequired = Annotated[bool, Form(description="Whether one-time codes are required from now on.")]
_SIGNED_OUT = "They will be signed out at once."

router = page_router()


@router.get("/password")
def password_page(user_request: Reviewer, changed: bool = False) -> Response:
    return _password_form(user_request, changed=changed)


@router.post("/password", dependencies=FORM, status_code=303)
def change_password(user_request: Reviewer, current: Text, new: Text, again: Text) -> Response:
    if new != again:
        return _password_form(user_request, 422, "The two new passwords differ.")
    try:
        account = user_request.account
        confirm_password(user_request.request, account, current)
        if new == current:
            raise ValueError("The new password must differ from the current one.")
        account = set_account(user_request.view.store, account.name, None, new, user_request)
    except HTTPException as error:
        return _password_form(user_request, error.status_code, error.detail)
    except ValueError as error:
        return _password_form(user_request, 422, str(error))
    return open_session(user_request.request, account, "/password?changed=true")


@router.get("/accounts")
def accounts_page(user_request: Administrator) -> Response:
    return _listing(user_request)


@router.post("/accounts", dependencies=FORM)
def add_account(
    user_request: Administrator,
    edit: Edit,
    chosen: Chosen,
    name: Text,
    role: Annotated[Role | None, Form()] = None,
    replaces: Annotated[str, Form(description="To reset an account: its stamp on the page.")] = "",
) -> Response:
    """Add an account or reset its password, and show the new password once."""
    store = user_request.view.store

    def add() -> Response:
        if replaces:
            title = f"Give {existing_account(store, name, replaces).name} a new password?"
            losses = ["Their present password will stop working.", _SIGNED_OUT]
            if question := _ask(edit, title, losses, "Make a new password"):
                return question
        if question := edit.question("Add this account?", chosen.doubts, "Add it", "/accounts"):
            return question
        password = new_password()
        account = set_account(store, name, role, password, user_request, replaces, chosen.groups)
        tie_answer(user_request.request, account)
        return _listing(user_request, made=(account.name, password))

    return _on_another(user_request, edit, name, add)


@router.post("/accounts/role", dependencies=FORM, status_code=303)
def change_role(
    user_request: Administrator,
    edit: Edit,
    name: Text,
    role: Annotated[Role, Form()],
    replaces: Stamp = None,
) -> Response:
    def change() -> Response:
        set_role(user_request.view.store, name, role, user_request, replaces)
        return redirect("/accounts")

    return _on_another(user_request, edit, name, change)


@router.post("/accounts/remove", dependencies=FORM, status_code=303)
def remove(user_request: Administrator, edit: Edit, name: Text, replaces: Stamp = None) -> Response:
    def delete() -> Response:
        account = existing_account(user_request.view.store, name, replaces)
        losses = [
            f"This {account.role} will be signed out at once, and cannot sign in again.",
            f"Their password{' and one-time codes' * bool(account.code_secret)} will be deleted. "
            "Their decisions and the audit log keep their name.",
        ]
        if question := _ask(edit, f"Remove {account.name}?", losses, "Remove the account"):
            return question
        remove_account(user_request.view.store, name, user_request, account.stamp)
        return redirect("/accounts")

    return _on_another(user_request, edit, name, delete)


@router.post("/accounts/codes/reset", dependencies=FORM, status_code=303)
def reset_codes(
    user_request: Administrator, edit: Edit, name: Text, replaces: Stamp = None
) -> Response:
    def reset() -> Response:
        account = existing_account(user_request.view.store, name, replaces)
        losses = [
            "The codes of their authenticator app will stop working.",
            _SIGNED_OUT,
            "Whoever has their password can then sign in and set up new codes.",
        ]
        title = f"Reset the one-time codes of {account.name}?"
        if question := _ask(edit, title, losses, "Reset the codes"):
            return question
        set_codes(user_request.view.store, name, "", user_request, account.stamp)
        return redirect("/accounts")

    return _on_another(user_request, edit, name, reset)


@router.post("/accounts/codes/require", dependencies=FORM, status_code=303)
def require_of_one(
    user_request: Administrator,
    edit: Edit,
    name: Text,
    is_required: IsRequired,
    replaces: Stamp = None,
) -> Response:
    def require() -> Response:
        require_codes(user_request.view.store, name, is_required, user_request, replaces)
        return redirect("/accounts")

    return _on_another(user_request, edit, name, require)


@router.post("/accounts/codes/everyone", dependencies=FORM, status_code=303)
def require_of_everyone(
    user_request: Administrator, edit: Edit, is_required: IsRequired
) -> Response:
    store = user_request.view.store
    edit.require_current(_everyones_version(AccountStore(store).everyone_needs_codes()))
    require_codes_of_everyone(store, is_required, user_request)
    return redirect("/accounts")


def account_version(account: Account) -> Version:
    app = _the_one_from(account.codes_changed_at) if account.code_secret else "not set up"
    return {
        **groups_version(account),
        "Password": _the_one_from(account.password_set_at),
        "Authenticator app": app,
        "Use of one-time codes": "required" if account.codes_required else "optional",
    }


def _everyones_version(is_required: bool) -> Version:
    return {"Everyone's use of one-time codes": "required" if is_required else "optional"}


def _the_one_from(time_ms: int) -> str:
    time = datetime.fromtimestamp(time_ms / 1000, UTC)
    return f"the one from {time:%Y-%m-%d %H:%M:%S} UTC" if time_ms else "an undated one"


def _ask(edit: Edit, title: str, losses: list[str], button: str) -> Response | None:
    """Ask whoever sent a page's form. A program has been shown no page, and is not asked."""
    return edit.question(title, losses, button, "/accounts") if edit.shown else None


def _on_another(
    user_request: UserRequest, edit: Edit, name: str, act: Callable[[], Response]
) -> Response:
    """Act on an account other than the user's own, or show why that was refused."""
    if account := find_account(user_request.view.store, name):
        if account.name == user_request.account.name:
            return _listing(
                user_request, 422, "Another administrator must change your own account."
            )
        edit.require_current(account_version(account))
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
    accounts = AccountStore(user_request.view.store)
    everyone_needs_codes = accounts.everyone_needs_codes()
    return user_request.page(
        "accounts.html",
        status,
        accounts=accounts.accounts(),
        account_version=account_version,
        codes_in_words=codes_in_words,
        everyone_needs_codes=everyone_needs_codes,
        everyones_version=_everyones_version(everyone_needs_codes),
        problem=problem,
        made=made,
    )


def _password_form(
    user_request: UserRequest, status: int = 200, problem: str = "", changed: bool = False
) -> Response:
    return user_request.page(
        "password.html", status, problem=problem, changed=changed, shortest=SHORTEST_PASSWORD
    )
