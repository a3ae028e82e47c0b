"""Replayed answers, signing out, and the Accounts page's forms."""

import re

import pytest

from lowtide.admin.accounts import COMMAND_LINE, remove_account, set_account, set_role
from lowtide.store.study.accounts import AccountStore
from tests.web.staff import PASSWORD, Staffer, quick_account, visible
from tests.web.test_accounts import account_form, hidden_fields, staffer

pytestmark = pytest.mark.xdist_group("sign-in")


def newcomer(console, name, role="reviewer"):
    quick_account(console.store, name, role)
    return staffer(console, name)


@pytest.mark.parametrize("change", ["demoted", "restored", "owner-reset", "owner-removed"])
def test_a_new_password_is_not_replayed_once_either_account_has_changed(console, change):
    store, maker, owner = console.store, f"maker-{change}", f"made-{change}"
    admin = newcomer(console, maker, "administrator")
    form = admin.form("/accounts", "/accounts") | {"name": owner}
    password = re.search('id="made">(.+?)<', admin.http.post("/accounts", data=form).text)[1]
    quick_account(store, f"bystander-{change}")
    assert password in admin.http.post("/accounts", data=form).text
    if change == "owner-reset":
        set_account(store, owner, None, PASSWORD, COMMAND_LINE)
    elif change == "owner-removed":
        remove_account(store, owner, COMMAND_LINE)
    else:
        set_role(store, maker, "reviewer", COMMAND_LINE)
    if change == "restored":
        set_role(store, maker, "administrator", COMMAND_LINE)
    before = AccountStore(store).accounts()
    again = admin.http.post("/accounts", data=form)
    assert again.status_code == 403 and password not in again.text and "ray" not in again.text
    assert AccountStore(store).accounts() == before


@pytest.mark.parametrize("headers", [{}, {"Sec-Fetch-Site": "same-origin"}], ids=["http", "https"])
@pytest.mark.parametrize("since", ["changed", "removed", "left", "returned"])
def test_an_old_tab_signs_out(console, since, headers):
    name, new = f"tab-{since}-{len(headers)}", PASSWORD * 2
    browser = newcomer(console, name)
    old_tab = browser.form("/password", "/sign-out")
    if since == "changed":
        assert browser.post("/password", current=PASSWORD, new=new, again=new).status_code == 303
    elif since == "removed":
        remove_account(console.store, name, COMMAND_LINE)
    else:
        browser.post("/sign-out")
    if since == "returned":
        browser.sign_in(name)
    token = browser.http.cookies.get("lowtide_session", "")
    answer = browser.http.post("/sign-out", data=old_tab, headers=headers)
    assert (answer.status_code, answer.headers.get("location")) == (303, "/sign-in")
    assert "lowtide_session" not in browser.http.cookies
    assert AccountStore(console.store).signed_in_account(token) is None


def test_another_site_signs_nobody_out(console):
    browser = newcomer(console, "staying")
    ours, theirs = (each.form("/password", "/sign-out") for each in (browser, console.reviewer))
    for form, site in ((ours, "cross-site"), (ours, "same-site"), (theirs, ""), ({}, "")):
        headers = {"Sec-Fetch-Site": site} if site else {}
        for sender in (browser, Staffer(console.address)):  # Another site's form has no cookies.
            answer = sender.http.post("/sign-out", data=form, headers=headers)
            assert answer.status_code == 403 and "set-cookie" not in answer.headers
    assert browser.http.get("/password").status_code == 200


@pytest.mark.parametrize("action", ["/accounts", "/accounts/role", "/accounts/remove"])
def test_a_stale_account_form_is_refused_with_what_has_changed(console, action):
    name = "stale" + action.replace("/", "-")
    quick_account(console.store, name)
    form = account_form(console.admin, action, name)
    promoted = set_role(console.store, name, "administrator", COMMAND_LINE)
    answer = console.admin.http.post(action, data=form)
    assert answer.status_code == 409
    assert "Role was reviewer, and is now administrator." in visible(answer.text)
    assert AccountStore(console.store).account(name) == promoted


def test_a_reset_names_what_is_lost_before_it_is_made(console):
    owner = newcomer(console, "asked")
    form = account_form(console.admin, "/accounts", "asked")
    asking = console.admin.http.post("/accounts", data=form).text
    assert "present password will stop working" in asking and owner.page("/password")
    assert 'id="made"' in console.admin.http.post("/accounts", data=hidden_fields(asking)).text
    assert owner.http.get("/password").status_code == 303
    again = console.admin.http.post("/accounts", data=form)
    assert "Password was an undated one, and is now the one from" in again.text


def test_a_question_is_not_replayed_to_someone_demoted_and_nor_is_a_redirect(console):
    admin = newcomer(console, "asker", "administrator")
    quick_account(console.store, "subject")
    forms = {path: account_form(admin, path, "subject") for path in ("/accounts", "/accounts/role")}
    assert [admin.http.post(path, data=forms[path]).status_code for path in forms] == [409, 303]
    set_role(console.store, "asker", "reviewer", COMMAND_LINE)
    assert {admin.http.post(path, data=form).status_code for path, form in forms.items()} == {403}
