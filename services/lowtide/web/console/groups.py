"""The forms that limit a reviewer to some groups."""

from __future__ import annotations

from typing import Annotated

from fastapi import Depends, Form, HTTPException, Response

from lowtide.admin.accounts import UnknownAccount, existing_account, set_groups, whom_it_sees
from lowtide.admin.groups import GroupChoice, choose_groups, groups_version
from lowtide.store.study.accounts import AccountConflict

from .editing import Edit
from .requests import FORM, Administrator, Text, redirect
from .routing import page_router

_Names = Annotated[list[str] | None, Form(description="Each group that a reviewer is to see.")]

router = page_router()


def _choice(user_request: Administrator, groups: _Names = None) -> GroupChoice:
    try:
        return choose_groups(user_request.console.groups, groups or (), None)
    except ValueError as error:
        raise HTTPException(422, f"Nothing was saved. {error}") from None


Chosen = Annotated[GroupChoice, Depends(_choice)]
"""A route's parameter for the groups of a new account."""


@router.post("/accounts/groups", dependencies=FORM, status_code=303)
def change_groups(
    user_request: Administrator, edit: Edit, name: Text, groups: _Names = None
) -> Response:
    """Replace a reviewer's groups. With none, or one that nobody is in, the page asks first."""
    try:
        account = existing_account(user_request.view.store, name, None)
        edit.require_current(groups_version(account))
        chosen, doubts = choose_groups(user_request.console.groups, groups or (), account.groups)
        if account.groups and not chosen:
            doubts = [f"No group is ticked, so {account.name} will no longer be limited."]
        title = f"Let {account.name} see {whom_it_sees(chosen or None)}?"
        if question := edit.question(title, doubts, "Save groups", "/accounts"):
            return question
        set_groups(user_request.view.store, account, chosen, user_request)
    except ValueError as error:
        status = {UnknownAccount: 404, AccountConflict: 409}.get(type(error), 422)
        raise HTTPException(status, str(error)) from None
    return redirect("/accounts")
