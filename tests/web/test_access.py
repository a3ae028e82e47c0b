import re

import pytest

from lowtide.config import Study
from lowtide.store.study.accounts import AccountStore
from lowtide.store.study.audit import AuditLog
from lowtide.web.app import create_app
from tests.samples import LOW_POST, posts
from tests.studies import lowtide
from tests.web.staff import PASSWORD, Staffer, quick_account, signed_in, visible

pytestmark = pytest.mark.xdist_group("access")

PERSON = "someone-private"
PUBLIC = {
    ("GET", "/sign-in"),
    ("GET", "/static/system.js"),
    *(("POST", path) for path in ("/sign-in", "/sign-out")),
    *((method, "/sign-in/code") for method in ("GET", "POST")),
    *(("GET", path) for path in ("/static/console.css", "/static/live.js", "/static/forms.js")),
    *(("GET", f"/consent{path}") for path in ("", "/start", "/callback", "/end")),
    *(("GET", path) for path in ("/metrics", "/healthz", "/readyz")),
}
# Any route that is not named here or above must be refused to a reviewer.
FOR_REVIEWERS = {
    *(("GET", path) for path in ("/", "/inbox-version", "/participants", "/participant")),
    *(("GET", path) for path in ("/completeness", "/models", "/system", "/red-bar")),
    *((method, path) for method in ("GET", "POST") for path in ("/alerts/{alert_id}", "/password")),
    ("GET", "/codes"),
    *(("POST", path) for path in ("/codes", "/codes/confirm", "/codes/off")),
}


@pytest.fixture(scope="module")
def walk(console):
    """Asks for every route that the application has, with fields that would make each work."""
    console.send(posts(PERSON, [LOW_POST] * 4))
    alert_id = console.admin.alert_links()[0].rpartition("/")[2]
    paths = create_app(console.study.connections, Study()).openapi()["paths"]
    routes = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    assert routes > PUBLIC | FOR_REVIEWERS
    fields = {"participant": PERSON, "confirmation": PERSON, "task": "depression"}
    fields |= {"answer": "positive", "name": "ada", "role": "reviewer"}
    fields |= {"decision": "dismissed", "decisions_seen": 0}
    fields |= {"service": "mastodon", "handle": "ann", "confirmed": "true"}

    def ask(staffer, wanted, **changes):
        form = {"csrf": staffer.csrf(), **fields, **changes}
        for method, path in sorted(filter(wanted, routes)):
            url = path.format(alert_id=alert_id, study=1, key="wrong", table="screen")
            data = form if method == "POST" else None
            yield (
                (method, path),
                staffer.http.request(method, url, params={"id": PERSON}, data=data),
            )

    return ask


def state(console):
    """All that Redis holds, but for the audit log and sessions."""
    redis, prefix = console.store.redis, console.store.prefix
    keys = [*redis.keys(f"{prefix}:*:{PERSON}"), f"{prefix}:v1:accounts"]
    console.study.tracker.settle()
    return {key: redis.hgetall(key) for key in keys}


def test_signed_out_gets_nothing(console, walk):
    before = state(console)
    for route, response in walk(Staffer(console.address), lambda route: route[1] != "/sign-out"):
        assert PERSON not in response.text and "depressed" not in response.text, route
        if route in PUBLIC:
            continue
        if response.status_code == 303:
            assert response.headers["location"].startswith("/sign-in?"), route
        else:
            assert response.status_code in (401, 403), route
    assert state(console) == before


def test_a_reviewer_cannot_do_an_administrators_work(console, walk):
    before, others = state(console), PUBLIC | FOR_REVIEWERS
    refused = dict(walk(console.reviewer, lambda route: route not in others))
    assert {("POST", "/participant/withdraw"), ("POST", "/export")} <= refused.keys()
    assert {response.status_code for response in refused.values()} <= {401, 403}
    assert state(console) == before
    assert "ray was refused POST /export" in console.admin.words("/audit", user="ray")


def test_every_page_opens_for_its_role_under_a_strict_policy(console, walk):
    def is_page(route):
        return route[0] == "GET" and "index.php" not in route[1] and route not in PUBLIC

    pages = [
        *walk(console.admin, is_page),
        *walk(console.reviewer, lambda route: is_page(route) and route in FOR_REVIEWERS),
    ]
    for route, response in pages:
        assert response.status_code == 200, route
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"
        assert not re.search(r'(src|href|action)="(https?:)?//', response.text), route


@pytest.mark.parametrize("token", ["", "é", "a.b", "another's"])
def test_no_form_is_taken_without_its_own_token(console, walk, token):
    before = state(console)
    token = console.reviewer.csrf() if token == "another's" else token
    for route, response in walk(console.admin, lambda route: route[0] == "POST", csrf=token):
        assert response.status_code == (401 if route[1] == "/v1/events" else 403), route
    assert state(console) == before


def test_a_form_from_another_site_is_refused_even_with_the_token(console):
    form, headers = {"csrf": console.admin.csrf()}, {"Sec-Fetch-Site": "same-site"}
    assert console.admin.http.post("/export", data=form, headers=headers).status_code == 403


def test_a_large_form_is_refused_unread(console):
    stranger = Staffer(console.address)
    assert stranger.sign_in("ada", "x" * 100_000).status_code == 413
    assert stranger.http.post("/sign-in", content=iter([b"name=ada"])).status_code == 411


@pytest.mark.parametrize("name", ["guessed", "nobody-at-all"])
def test_five_wrong_passwords_close_a_name_whether_or_not_it_exists(console, name):
    if name == "guessed":
        signed_in(console.store, console.address, name, "reviewer")
    guesser = Staffer(console.address)
    spellings = [name, name.upper(), f" {name}", name, name]
    assert [guesser.sign_in(each, "wrong").status_code for each in spellings] == [401] * 5
    assert guesser.sign_in(name).status_code == 429
    assert guesser.sign_in("ray").status_code == 303
    assert b"nobody-at-all" not in console.study.dump()


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/participant?id=a%2Fb", "/participant?id=a%2Fb"),
        *((url, "/") for url in ("//example.org", "/\\example.org", "https://example.org", "")),
    ],
)
def test_signing_in_leads_only_to_our_own_pages(console, wanted, reached):
    assert Staffer(console.address).sign_in("ray", next=wanted).headers["location"] == reached


def test_a_session_is_new_at_sign_in_and_void_after_sign_out(console):
    staffer = Staffer(console.address)
    staffer.csrf()
    before = staffer.http.cookies["lowtide_session"]
    cookie = staffer.sign_in("ray").headers["set-cookie"]
    token = staffer.http.cookies["lowtide_session"]
    assert token != before and "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert token.encode() not in console.study.dump()
    staffer.post("/sign-out")
    assert AccountStore(console.store).signed_in_account(token) is None


def test_a_new_password_or_a_removal_ends_sessions(console):
    here = signed_in(console.store, console.address, "moving", "reviewer")
    elsewhere, new = Staffer(console.address), "quite another password"
    elsewhere.sign_in("moving")
    assert here.post("/password", current="wrong", new=new, again=new).status_code == 401
    assert "12 to 256" in here.post("/password", current=PASSWORD, new="ab", again="ab").text
    assert here.post("/password", current=PASSWORD, new=new, again=new).status_code == 303
    assert [each.http.get("/").status_code for each in (here, elsewhere)] == [200, 303]
    console.admin.post("/accounts/remove", name="moving")
    assert here.http.get("/").status_code == 303


def test_an_administrator_adds_others_but_cannot_lock_themselves_out(console):
    made = console.admin.post("/accounts", name=" Kim ", role="reviewer").text
    password = re.search('id="made">(.+?)<', made)[1]
    assert console.admin.post("/accounts", name="kim", role="reviewer").status_code == 409
    assert Staffer(console.address).sign_in("KIM", password).status_code == 303
    reset = {
        "name": "kim",
        "role": "reviewer",
        "replaces": AccountStore(console.store).account("kim").stamp,
    }
    assert [console.admin.post("/accounts", **reset).status_code for _ in range(2)] == [200, 409]
    assert console.admin.post("/accounts", name="Ada", role="reviewer").status_code == 422
    assert console.admin.post("/accounts/remove", name="ada").status_code == 422
    assert "no spaces" in visible(console.admin.post("/accounts", name="a b", role="reviewer").text)


def test_the_command_makes_accounts_with_argon2_and_no_default(folded, servers):
    store = folded().store
    study = {"LOWTIDE_REDIS": servers.redis, "LOWTIDE_PREFIX": store.prefix}
    assert "no accounts" in lowtide("users", "list", env=study).stdout
    first, second = (
        lowtide("users", "add", "Ada", *role, env=study).stdout.split("Password: ")[1].strip()
        for role in (["--role", "administrator"], [])
    )
    assert first != second
    (account,) = AccountStore(store).accounts()
    assert account.role == "administrator" and account.password_hash.startswith("$argon2id$")
    quick_account(store, "next", "administrator")
    assert lowtide("users", "remove", "ada", env=study).returncode == 0
    assert "no account 'ada'" in lowtide("users", "remove", "ada", env=study).stderr
    assert next(AuditLog(store).pages())[0].action == "removed the account of ada"
