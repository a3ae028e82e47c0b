"""Keeping accounts, in the console and on the command line."""

import html
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from lowtide.admin.accounts import COMMAND_LINE, remove_account, set_account, set_role
from lowtide.store.study.accounts import Account, AccountStore
from tests.studies import lowtide
from tests.web.browser import new_page, sign_in
from tests.web.staff import PASSWORD, Staffer, logged, quick_account, visible

pytestmark = pytest.mark.xdist_group("accounts")


def users(study, *arguments):
    return lowtide("users", *arguments, env=study.environment)


def roles(store):
    return {account.name: account.role for account in AccountStore(store).accounts()}


def staffer(console, name):
    someone = Staffer(console.address)
    assert someone.sign_in(name).status_code == 303
    return someone


def hidden_fields(page):
    fields = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page)
    return {name: html.unescape(value) for name, value in fields}


def account_form(someone, action, name):
    """Return the hidden fields of the form with this action in an account's row."""
    forms = re.findall(rf'action="{action}"(.*?)</form>', someone.page("/accounts"), re.S)
    return next(each for each in map(hidden_fields, forms) if each.get("name") == name)


def test_the_command_keeps_the_last_administrator(console):
    before = AccountStore(console.store).account("ada")
    for command in ("remove ada", "add ada --role reviewer", "role ada reviewer"):
        result = users(console.study, *command.split())
        assert (result.returncode, result.stdout) == (2, "")
        assert "last administrator" in result.stderr
    assert AccountStore(console.store).account("ada") == before


def test_administrators_removed_at_the_same_moment_leave_one(folded):
    store, names = folded().store, list("abcdef")
    together = threading.Barrier(len(names))

    def remove(name):
        together.wait()
        with suppress(ValueError):
            remove_account(store, name, COMMAND_LINE)

    for _ in range(10):
        for name in names:
            quick_account(store, name, "administrator")
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(remove, names))
        assert list(roles(store).values()) == ["administrator"]


@pytest.mark.parametrize("fate", ["demoted", "removed"])
def test_an_administrator_who_has_just_lost_the_role_finishes_nothing(folded, fate):
    store = folded().store
    ann, bo, _ = (
        SimpleNamespace(account=quick_account(store, name, "administrator"), address=None)
        for name in ("ann", "bo", "cy")
    )
    if fate == "demoted":
        set_role(store, "bo", "reviewer", ann)
    else:
        remove_account(store, "bo", ann)
    before = AccountStore(store).accounts(), logged(store)
    for act in (
        lambda: set_role(store, "ann", "reviewer", bo),
        lambda: remove_account(store, "ann", bo),
        lambda: set_account(store, "bo", "administrator", PASSWORD, bo),
    ):
        with pytest.raises(ValueError, match="your own account has just"):
            act()
    assert (AccountStore(store).accounts(), logged(store)) == before


@pytest.mark.parametrize("door", ["console", "command"])
def test_a_new_password_lifts_a_lock_out_that_was_logged_once(console, door):
    name, locked = f"locked-{door}", Staffer(console.address)
    stamp = quick_account(console.store, name).stamp
    assert [locked.sign_in(name, "wrong").status_code for _ in range(15)] == [401] * 5 + [429] * 10
    if door == "console":
        page = console.admin.post("/accounts", name=name, role="reviewer", replaces=stamp).text
        password = re.search('id="made">(.+?)<', page)[1]
        reset = f"ada reset the password of {name} (127.0.0.1)"
    else:
        reset = f"{COMMAND_LINE} reset the password of {name}"
        password = users(console.study, "add", name).stdout.split()[-1]
    assert locked.sign_in(name, password).status_code == 303
    assert logged(console.store, name) == [
        *[f"{name} gave a wrong password (127.0.0.1)"] * 5,
        f"{name} was blocked after too many attempts at this name (127.0.0.1)",
        reset,
        f"{name} signed in (127.0.0.1)",
    ]


def test_a_role_changes_at_once_and_without_a_password(console):
    stamp = quick_account(console.store, "rising").stamp
    rising = staffer(console, "rising")
    console.admin.post("/accounts/role", name="rising", role="administrator", replaces=stamp)
    assert rising.http.get("/accounts").status_code == 200
    assert users(console.study, "role", "Rising", "reviewer").returncode == 0
    assert rising.http.get("/accounts").status_code == 403
    assert AccountStore(console.store).account("rising").stamp == stamp
    assert logged(console.store, "role of rising") == [
        "ada changed the role of rising from reviewer to administrator (127.0.0.1)",
        f"{COMMAND_LINE} changed the role of rising from administrator to reviewer",
    ]


def test_removal_is_confirmed_and_a_stale_page_leaves_a_newer_account_alone(console):
    stamp = quick_account(console.store, "twice").stamp
    form = account_form(console.admin, "/accounts/remove", "twice")
    asking = console.admin.http.post("/accounts/remove", data=form).text
    assert "Remove twice?" in visible(asking) and "twice" in roles(console.store)
    removed = console.admin.http.post("/accounts/remove", data=hidden_fields(asking))
    assert removed.status_code == 303
    console.admin.post("/accounts", name="twice", role="reviewer")
    newer = AccountStore(console.store).account("twice")
    stale = {"name": "twice", "role": "administrator", "replaces": stamp}
    for path in ("/accounts", "/accounts/role", "/accounts/remove"):
        assert console.admin.post(path, **stale).status_code == 409
    assert AccountStore(console.store).account("twice") == newer
    assert logged(console.store, "twice") == [
        "ada removed the account of twice (127.0.0.1)",
        "ada made the account of twice, as reviewer (127.0.0.1)",
    ]


def test_the_old_password_is_not_a_new_one(console):
    quick_account(console.store, "same")
    answer = staffer(console, "same").post(
        "/password", current=PASSWORD, new=PASSWORD, again=PASSWORD
    )
    assert answer.status_code == 422 and "must differ" in answer.text


@pytest.mark.parametrize(
    ("made", "typed"),
    [("राम", "राम"), ("லக்ஷ்மி", "லக்ஷ்மி"), ("Jose\u0301", "JOS\xc9"), ("\uff2b\uff49t", "kit")],
)
def test_a_name_in_any_script_signs_in_however_it_is_typed(console, made, typed):
    page = console.admin.post("/accounts", name=made, role="reviewer").text
    password = re.search('id="made">(.+?)<', page)[1]
    assert Staffer(console.address).sign_in(typed, password).status_code == 303
    assert console.admin.post("/accounts", name=typed, role="reviewer").status_code == 409


def test_a_name_with_something_unseen_or_too_much_is_refused(console):
    unseen = [f"ada{each}" for each in "\u200b\u200d\u202e\u3164\ufe0f\u034f\U000e0100\0"]
    for name in (*unseen, "\u0301a", "x" + "\u0301" * 20, "x" * 65, COMMAND_LINE):
        answer = console.admin.post("/accounts", name=name, role="reviewer")
        assert answer.status_code == 422, ascii(name)


def test_an_account_named_before_names_had_a_normal_form_is_still_its_owners(console):
    wide = "\uff52\uff41\uff59"  # Its normal form is the name of another account.
    password_hash = quick_account(console.store, "\ufb00\xaa".casefold()).password_hash
    AccountStore(console.store).save(Account(wide, "reviewer", password_hash))
    assert wide in staffer(console, wide).page("/password")
    assert "ff\xaa" in staffer(console, "ffa").page("/password")
    assert users(console.study, "remove", wide).returncode == 0
    assert wide not in roles(console.store) and "ray" in roles(console.store)


def test_every_tab_at_the_sign_in_page_signs_in(console):
    quick_account(console.store, "tabs")
    browser = Staffer(console.address)
    first, second, third = (
        hidden_fields(browser.page("/sign-in")) | {"name": "tabs", "password": PASSWORD}
        for _ in range(3)
    )
    assert browser.http.post("/sign-in", data=first).status_code == 303
    sign_out = hidden_fields(browser.page("/"))
    assert browser.http.post("/sign-in", data=second).status_code == 303
    assert browser.http.post("/sign-out", data=sign_out).status_code == 303  # Still in date.
    assert Staffer(console.address).http.post("/sign-in", data=third).status_code == 403
    assert browser.http.post("/sign-in", data=third).status_code == 303


@pytest.mark.parametrize(("site", "status"), [("same-origin", 303), ("same-site", 403)])
def test_a_tab_whose_cookies_another_replaced_signs_in(console, site, status):
    """Tabs that a browser opens together are each sent cookies, and the last ones stay."""
    browser = Staffer(console.address)
    form = hidden_fields(browser.page("/sign-in")) | {"name": "ray", "password": PASSWORD}
    browser.http.cookies.clear()
    browser.page("/sign-in")
    answer = browser.http.post("/sign-in", data=form, headers={"Sec-Fetch-Site": site})
    assert answer.status_code == status


def test_an_account_with_the_longest_name_is_kept_from_a_phone(console):
    name = "w" * 64
    with new_page() as page:
        page.set_viewport_size({"width": 375, "height": 667})
        sign_in(page, f"{console.address}/accounts", "ada", PASSWORD)
        page.get_by_label("User name, with no spaces").fill(name)
        page.get_by_role("button", name="Make a password").click()
        row = page.get_by_role("row").filter(has_text=name)
        row.get_by_text("Change").click()
        box = row.bounding_box()
        assert box["x"] + box["width"] <= 375
        row.get_by_role("button", name="Make administrator").click()
        expect(row.get_by_text("Administrator", exact=True)).to_be_visible()
        row.get_by_text("Change").click()
        row.get_by_role("button", name="Remove the account").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Remove {name}?")
        assert name in roles(console.store)
        page.get_by_role("button", name="Remove the account").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Accounts")
    assert name not in roles(console.store)
