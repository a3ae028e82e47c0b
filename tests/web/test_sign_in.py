"""Replayed answers, signing out, the Accounts page's forms, and one-time codes.

Expected codes come from RFC 6238's vectors and from its HMAC arithmetic.
"""

import asyncio
import base64
import hmac
import re
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from types import SimpleNamespace

import httpx
import msgspec
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from redis import OutOfMemoryError, RedisError

from lowtide.admin.accounts import (
    COMMAND_LINE,
    remove_account,
    require_codes,
    require_codes_of_everyone,
    set_account,
    set_codes,
    set_role,
    use_code,
)
from lowtide.admin.backups.journal import Recorder
from lowtide.client import Post
from lowtide.config import Connections, Study
from lowtide.local.redis_server import LocalRedis
from lowtide.store.study.accounts import AccountStore
from lowtide.web.app import create_app
from tests.admin.test_backups import lose_redis
from tests.backups import back_up, restore
from tests.web.browser import new_page, sign_in
from tests.web.staff import PASSWORD, Staffer, logged, quick_account, visible
from tests.web.test_access import PUBLIC
from tests.web.test_accounts import account_form, hidden_fields, staffer, users

pytestmark = pytest.mark.xdist_group("sign-in")

RFC_KEY = base64.b32encode(b"12345678901234567890").decode()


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


def test_a_browser_signs_out_while_redis_is_down(console, monkeypatch):
    def down(*_, **__):
        raise RedisError

    app = create_app(console.study.connections, Study())
    monkeypatch.setattr(app.state.console.store.redis, "execute_command", down)
    owner = newcomer(console, "outage")
    form, cookies = owner.form("/password", "/sign-out"), owner.http.cookies
    browser = httpx.AsyncClient(transport=httpx.ASGITransport(app), cookies=cookies)
    answer = asyncio.run(browser.post(f"{console.address}/sign-out", data=form))
    assert answer.status_code == 303 and 'lowtide_session="";' in answer.headers["set-cookie"]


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


def code_of(key, steps=0):
    """RFC 4226, section 5.3. Steps 0 and 1 both hold even if a step ends meanwhile."""
    counter = (int(time.time()) // 30 + steps).to_bytes(8)
    digest = hmac.digest(base64.b32decode(key.replace(" ", "")), counter, "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


def with_codes(store, name):
    key = base64.b32encode(sha256(name.encode()).digest()[:20]).decode()
    quick_account(store, name)
    set_codes(store, name, key, COMMAND_LINE)
    return key


def at_the_code(console, name, **fields):
    browser = Staffer(console.address)
    assert browser.sign_in(name, **fields).headers["location"].startswith("/sign-in/code")
    return browser


def set_up(browser):
    assert browser.post("/codes", password=PASSWORD).status_code == 303
    key = re.search('id="key">(.+?)<', browser.page("/codes"))[1].replace(" ", "")
    assert browser.post("/codes/confirm", code=code_of(key)).status_code == 303
    return key


@pytest.mark.parametrize(
    ("seconds", "code"),
    [(1111111109, "081804"), (1234567890, "005924"), (2000000000, "279037")],
)
def test_a_code_of_rfc_6238_works_once_and_within_one_step(folded, monkeypatch, seconds, code):
    store = folded().store

    def works(steps, typed):
        monkeypatch.setattr(store, "now_ms", lambda: (seconds + 30 * steps) * 1000)
        return use_code(store, RFC_KEY, typed)

    wide = "".join(chr(0xFF10 + int(digit)) for digit in code)
    assert not any([works(-2, code), works(2, code), works(0, ""), works(0, code[1:] + "é")])
    for steps in (-1, 0, 1):
        assert works(steps, f" {code[:3]} {code[3:]} ")
        assert not any(works(later, typed) for later in (-1, 0, 1) for typed in (code, wide))
        (used,) = store.redis.keys(f"{store.keys.used_code}*")
        assert store.redis.ttl(used) > 90 and store.redis.delete(used)


def test_setting_up_takes_the_password_and_a_code_and_shows_the_key_to_nobody_else(console):
    owner, elsewhere = newcomer(console, "olga"), Staffer(console.address)
    elsewhere.sign_in("olga")
    assert owner.post("/codes/confirm", code="123456").status_code == 409
    assert owner.post("/codes", password="wrong").status_code == 401
    assert 'id="key"' not in owner.page("/codes")
    owner.post("/codes", password=PASSWORD)
    assert 'id="key"' not in elsewhere.page("/codes")
    assert owner.post("/codes/confirm", code="wrong").status_code == 401
    assert not AccountStore(console.store).account("olga").code_secret
    key = set_up(owner)
    assert elsewhere.http.get("/").status_code == 303
    seen = [owner.page("/codes"), users(console.study, "list").stdout]
    seen += [console.admin.page(path) for path in ("/accounts", "/audit", "/metrics")]
    seen += [(console.study.folder / "serve.log").read_text()]
    assert "olga  reviewer  one-time codes set up" in seen[1]
    assert not any(key in each.replace(" ", "") for each in seen)
    assert owner.post("/codes/off", password="wrong").status_code == 401
    assert owner.post("/codes/off", password=PASSWORD).status_code == 303
    assert elsewhere.http.get("/").status_code == 303  # Its session does not come back.
    assert [line[5:-12] for line in logged(console.store, "one-time code") if "olga" in line] == [
        "began to set up one-time codes",
        "gave a wrong one-time code",
        "began to set up one-time codes",
        "set up one-time codes",
        "turned off their one-time codes",
    ]


def test_a_password_alone_is_no_session_and_of_many_who_send_one_code_one_gets_in(console):
    code = code_of(with_codes(console.store, "pia"))
    browsers = [at_the_code(console, "pia") for _ in range(4)]
    impostor, awaited = Staffer(console.address), browsers[0].http.cookies["lowtide_code"]
    impostor.http.cookies = {"lowtide_session": awaited}
    assert [each.http.get("/").status_code for each in (browsers[0], impostor)] == [303, 303]
    assert Staffer(console.address).post("/sign-in/code", code=code).status_code == 401
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda each: each.post("/sign-in/code", code=code), browsers)
        assert sorted(each.status_code for each in answers) == [303, 401, 401, 401]
    # This is another process than the server.
    assert not use_code(console.store, AccountStore(console.store).account("pia").code_secret, code)


def test_wrong_codes_and_passwords_share_a_count_that_the_right_password_does_not_end(console):
    key = with_codes(console.store, "quin")
    assert Staffer(console.address).sign_in("quin", "wrong").status_code == 401
    browsers = [at_the_code(console, "quin") for _ in range(6)]
    for _ in range(2):
        assert at_the_code(console, "quin").post("/sign-in/code", code="0").status_code == 401
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda each: each.post("/sign-in/code", code="0"), browsers)
        assert sorted(each.status_code for each in answers) == [401] * 2 + [429] * 4
    assert browsers[0].post("/sign-in/code", code=code_of(key)).status_code == 429
    assert Staffer(console.address).sign_in("quin").status_code == 429
    assert users(console.study, "reset-codes", "Quin").returncode == 0
    assert Staffer(console.address).sign_in("quin").headers["location"] == "/"


def test_a_reset_asks_first_and_signs_the_owner_out_and_the_requirement_stays(console):
    owner, admin = newcomer(console, "rosa"), console.admin
    stale = account_form(admin, "/accounts/role", "rosa")
    admin.http.post(path := "/accounts/codes/require", data=account_form(admin, path, "rosa"))
    key = set_up(owner)
    assert owner.post("/codes/off", password=PASSWORD).status_code == 403
    assert "Authenticator app was not set up" in admin.http.post("/accounts/role", data=stale).text
    waiting, path = at_the_code(console, "rosa"), "/accounts/codes/reset"
    asking = admin.http.post(path, data=account_form(admin, path, "rosa")).text
    assert "will stop working" in visible(asking) and owner.page("/")
    assert admin.http.post(path, data=hidden_fields(asking)).status_code == 303
    assert owner.http.get("/").headers["location"].startswith("/sign-in")
    assert waiting.post("/sign-in/code", code=code_of(key, 1)).status_code == 401
    owner.sign_in("rosa")
    assert owner.http.get("/").headers["location"] == "/codes"
    assert logged(console.store, "of rosa") == [
        "ada required one-time codes of rosa (127.0.0.1)",
        "ada reset the one-time codes of rosa (127.0.0.1)",
    ]


def test_whoever_needs_codes_and_has_none_reaches_only_the_setup(console):
    console.send([Post("in-danger", "1", console.store.now_ms(), "I am going to kill myself.")])
    admin = newcomer(console, "sven", "administrator")
    assert "kind=urgent" in admin.page("/codes")
    form = admin.form("/accounts", "/accounts") | {"name": "svens-own"}
    assert admin.http.post("/accounts", data=form).status_code == 200
    paths = create_app(console.study.connections, Study()).openapi()["paths"]
    routes = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    routes -= PUBLIC | {("GET", "/codes"), ("POST", "/codes"), ("POST", "/codes/confirm")}
    try:
        assert users(console.study, "require-codes", "--everyone").returncode == 0
        assert admin.http.post("/accounts", data=form).status_code == 403
        for method, path in routes:
            if not path.startswith(("/v1/", "/index.php")):
                answer = admin.http.request(method, path, data={"csrf": form["csrf"]})
                expected = (303, "/codes") if method == "GET" else (403, None)
                assert (answer.status_code, answer.headers.get("location")) == expected, path
        assert not re.search("urgent|in-danger|live.js", admin.page("/codes"))
        assert newcomer(console, "later").http.get("/").headers["location"] == "/codes"
        set_up(admin)
        assert "in-danger" in admin.page("/")
        path = "/accounts/codes/everyone"
        assert admin.http.post(path, data=admin.form("/accounts", path)).status_code == 303
        assert console.reviewer.page("/") and logged(console.store, "of everyone") == [
            f"{COMMAND_LINE} required one-time codes of everyone",
            "sven stopped requiring one-time codes of everyone (127.0.0.1)",
        ]
    finally:
        require_codes_of_everyone(console.store, False, COMMAND_LINE)


def test_the_command_requires_codes_of_one_account_and_lifts_that(console):
    owner = newcomer(console, "ulla")
    assert users(console.study, "require-codes", "Ulla").returncode == 0
    assert owner.http.get("/red-bar").headers["location"] == "/codes"
    assert users(console.study, "require-codes", "--off").returncode == 2
    assert users(console.study, "require-codes", "ulla", "--off").returncode == 0
    assert owner.http.get("/red-bar").status_code == 200


def test_an_account_of_the_last_release_keeps_its_session_and_no_change_drops_a_field(folded):
    store = folded().store
    accounts, old = AccountStore(store), {"name": "ada", "role": "reviewer", "password_hash": "h"}
    store.redis.hset(store.keys.accounts, "ada", msgspec.json.encode(old))
    session = {"name": "ada", "stamp": sha256(b"h").hexdigest()}
    store.redis.hset(store.keys.session + sha256(b"token").hexdigest(), mapping=session)
    earlier = SimpleNamespace(account=accounts.signed_in_account("token"), address=None)
    set_codes(store, "ada", RFC_KEY, earlier)
    require_codes(store, "ada", True, COMMAND_LINE)
    with pytest.raises(ValueError, match="has just been changed"):
        accounts.change("ada", earlier.account, None, None)
    set_role(store, "ada", "administrator", COMMAND_LINE)
    now = set_account(store, "ada", None, PASSWORD, COMMAND_LINE)
    assert (now.role, now.code_secret, now.codes_required) == ("administrator", RFC_KEY, True)
    assert accounts.account("ada") == now and RFC_KEY not in repr(now)


@pytest.mark.parametrize("kept_by", ["backup", "journal", "redis"])
def test_a_restore_keeps_the_keys_and_the_requirements(folded, tmp_path, kept_by):
    study = folded()
    store, accounts = study.store, AccountStore(study.store)
    quick_account(store, "ada")
    recorder = Recorder(store, None)
    if kept_by != "backup":
        back_up(store, tmp_path / "backup")
    set_codes(store, "ada", RFC_KEY, COMMAND_LINE)
    account = require_codes(store, "ada", True, COMMAND_LINE)
    for is_required in (False, True):
        require_codes_of_everyone(store, is_required, COMMAND_LINE)
        if kept_by == "journal":
            time.sleep(0.002)
            recorder.record()
    if kept_by == "backup":
        back_up(store, tmp_path / "backup")
    if kept_by != "redis":
        lose_redis(study)
    restore(store, tmp_path / "backup", replace=True)
    assert accounts.accounts() == [account] and accounts.everyone_needs_codes()


def test_codes_are_set_up_and_used_when_redis_is_full(tmp_path):
    with LocalRedis(tmp_path) as redis:
        store = Connections(kafka="", redis=redis.url).open_store()
        accounts, account = AccountStore(store), quick_account(store, "ada")
        store.redis.config_set("maxmemory", 1)
        with pytest.raises(OutOfMemoryError):
            store.redis.set("anything", 1)
        accounts.open_session("token", account, 60, "setup:", RFC_KEY)
        account = set_codes(store, "ada", accounts.new_secret("token"), COMMAND_LINE)
        accounts.open_session("token", account, 60, "code:")
        assert accounts.signed_in_account("token", "code:") == account
        code = code_of(RFC_KEY)
        assert [use_code(store, RFC_KEY, code) for _ in range(2)] == [True, False]


def test_codes_are_set_up_and_sign_in_on_a_phone_and_an_older_tab_signs_out(console):
    quick_account(console.store, "tove")
    require_codes(console.store, "tove", True, COMMAND_LINE)

    def check():
        found = Axe().run(page).response["violations"]
        assert not [each for each in found if each["impact"] in ("serious", "critical")]
        assert page.evaluate("document.documentElement.scrollWidth") <= 375

    with new_page() as first:
        context = first.context.browser.new_context(viewport={"width": 375, "height": 667})
        page, older = context.new_page(), context.new_page()
        sign_in(page, console.address, "tove", PASSWORD)
        page.get_by_label("Current password").fill(PASSWORD)
        older.goto(console.address)
        page.get_by_role("button", name="Set up codes").click()
        key = page.locator("#key").inner_text()
        assert page.get_by_role("img").evaluate("image => image.decode().then(() => image.width)")
        check()
        page.get_by_label("The code that the app now shows").fill(code_of(key))
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("They are set up")
        older.get_by_role("button", name="Menu").click()
        older.get_by_role("button", name="Sign out").click()
        expect(older.get_by_role("heading", level=1)).to_have_text("Sign in")
        sign_in(page, f"{console.address}/password", "tove", PASSWORD)
        page.get_by_label("One-time code").fill(" ".join(code_of(key, 1)))
        check()
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Your password")
