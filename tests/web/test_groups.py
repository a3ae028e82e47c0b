"""Reviewers who are limited to some groups."""

import re
from datetime import date
from types import SimpleNamespace

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from typer.testing import CliRunner

from lowtide.admin.accounts import COMMAND_LINE, find_account, set_groups
from lowtide.cli.deployment.console import users
from lowtide.client import Enrolment, Label, Post, Steps, StepsSample, Withdrawal
from lowtide.results.reader import partition_for
from lowtide.store import lifecycle
from lowtide.store.groups import Groups
from lowtide.store.inbox import alerts_of
from lowtide.store.links import LinkedAccount, LinkStore
from lowtide.store.study.accounts import AccountStore
from lowtide.store.study.audit import AuditLog
from lowtide.web.app import create_app
from lowtide.web.views.completeness import RecentCensus
from lowtide.web.views.study import StudyView
from tests.backups import back_up, restore
from tests.samples import DAY, LOW_POST, at, posts, random_events
from tests.studies import live_studies
from tests.web.browser import new_page, sign_in
from tests.web.daily_alerts import behavior_alert, change_alert, keep
from tests.web.phones import serving
from tests.web.staff import HOSTILE, PASSWORD, Staffer, logged, quick_account, visible

pytestmark = pytest.mark.xdist_group("groups")

STUDY = """
feature_delay_s = 0.1
[urgent]
encoder = false
[labels.due_days]
"PHQ-9" = 14
[connect.bluesky]
"""
OURS, THEIRS, UNGROUPED, NOBODY = "ours-1", "theirs-1", "theirs-2", "nobody-1"
NO_ALERT = "0" * 32


def enrolment(person, group, time=0):
    return Enrolment(person, at("2026-03-01T00:00") + time, date(2026, 3, 1), None, group)


@pytest.fixture(scope="module")
def site(new_connections, servers, tmp_path_factory):
    """A study of two groups, with the pages of North's reviewer before and after South came."""
    with live_studies(new_connections, servers, tmp_path_factory) as make:
        study = make(STUDY, 2)
        store = study.store
        study.start("worker")

        def send(events):
            study.send(events)
            study.tracker.settle()

        def fill(person, group, *more):
            """Give someone all that a page can show or count, and return their alerts' ids."""
            send([enrolment(person, group)])
            answers = [
                Label(person, "depression", at("2026-03-10T12:00") + n * DAY, None, "PHQ-9", total)
                for n, total in enumerate((2, 3, 20))
            ]
            urgent = Post(person, "urgent", store.now_ms(), "I am going to kill myself.")
            steps = Steps(person, [StepsSample(at("2026-03-02T12:00"), 7)])
            too_early = Steps(person, [StepsSample(at("2025-03-02T12:00"), 7)])
            send([*posts(person, [LOW_POST] * 4), urgent, *answers, steps, too_early, *more])
            for alert in (behavior_alert(person), change_alert(person)):
                keep(store, alert)
            partition = partition_for(store, person)
            account = LinkedAccount(person, person, "", b"", 0, person)
            LinkStore(partition).replace(person, "bluesky", account)
            return [each.alert.id for each in alerts_of(partition, person)]

        def staffer(name, role="reviewer", *groups):
            set_groups(store, quick_account(store, name, role), groups, COMMAND_LINE)
            signed = Staffer(address)
            assert signed.sign_in(name).status_code == 303
            signed.token = signed.csrf()
            return signed

        with serving(study.environment, study.folder / "serve.log") as client:
            address = str(client.base_url)
            site = SimpleNamespace(study=study, store=store, send=send, address=address)
            site.staffer, site.admin = staffer, staffer("ada", "administrator")
            site.north = staffer("nora", "reviewer", "north")
            site.routes = routes(study)
            site.ours = fill(OURS, "North")
            await_refusals(site, 1)
            site.north.page(f"/alerts/{site.ours[0]}")  # The first opening changes its page.
            site.alone = pages(site)
            site.theirs = fill(THEIRS, "South", *random_events(0, [THEIRS], count=5))
            site.theirs += fill(UNGROUPED, None)[:1]
            send([enrolment("theirs-3", "South"), Withdrawal("theirs-3")])
            await_refusals(site, 3)
            site.among_others = pages(site)
            yield site


def await_refusals(site, count):
    """Wait for the console's status, which a thread reads."""
    assert any(f"{count} refusal" in site.admin.words("/system") for _ in range(100))


def routes(study):
    """Return the method and path of each route of the console."""
    paths = create_app(study.connections, study.study).openapi()["paths"]
    return [
        (method.upper(), path)
        for path, methods in paths.items()
        for method, route in methods.items()
        if "console" in route["tags"] and path != "/sign-out"
    ]


def ask(staffer, route, person, alert_id, **changes):
    """Ask with the person and alert wherever a route may take them, and return what it says."""
    method, path = route
    naming = dict.fromkeys(("id", "participant", "search", "confirmation"), person)
    form = {"decision": "dismissed", "decisions_seen": 0}
    form |= {"task": "depression", "answer": "positive", "start": "2026-03-01", "group": "North"}
    form |= {"name": "nora", "role": "administrator", "is_confirmed": "true", "service": "bluesky"}
    response = staffer.http.request(
        method,
        path.format(alert_id=alert_id),
        params={name: value for name, value in naming.items() if value} | changes,
        data=form | naming | changes | {"csrf": staffer.token} if method == "POST" else None,
    )
    # Only what differs between two loads of one page is taken out.
    text = re.sub(r'name="submission" value=".*?"|\d{4}-\d\d-\d\d \d\d:\d\d UTC', "", response.text)
    if path == "/system":
        text = re.sub(r'<p id="age".*?</p>|<h2>Processes.*?</table>', "", text, flags=re.S)
        text = re.sub(r'<p [^>]*class="(warning|notice)"[^>]*>(\D|\d+ s\.)*?</p>\s*', "", text)
    return response.status_code, response.headers.get("location"), text


def pages(site):
    """Return every page as the reviewer of North gets it, with and without their own person."""
    return {
        (route, person): ask(site.north, route, person, site.ours[0] if person else NO_ALERT)
        for route in site.routes
        if route[0] == "GET"
        for person in ("", OURS)
    }


def state(site, *people):
    site.study.tracker.settle()
    dumps = [lifecycle.dump(partition_for(site.store, person), person) for person in people]
    return dumps, AccountStore(site.store).accounts()


def test_every_page_is_the_same_whether_or_not_the_others_exist(site):
    for asked, answer in site.alone.items():
        assert site.among_others[asked] == answer, asked
    shown = {key[0][1] for key, (status, _, text) in site.alone.items() if OURS in text}
    assert {"/", "/participants", "/participant", "/completeness", "/alerts/{alert_id}"} <= shown
    assert site.north.page("/red-bar").startswith("1 open urgent alert,")
    assert site.admin.page("/red-bar").startswith("3 open urgent alerts,")
    assert f"1 participant and {len(site.ours)} alerts" in site.north.words("/system")
    assert "1 refusal" in site.north.words("/system")
    assert "You see only the group “north”." in site.north.words("/models")


def test_on_every_route_someone_of_another_group_or_of_none_is_an_unknown_id(site):
    before = state(site, THEIRS, UNGROUPED)
    for route in site.routes:
        unknown = ask(site.north, route, NOBODY, NO_ALERT)
        for person, alert_id in ((THEIRS, site.theirs[0]), (UNGROUPED, site.theirs[-1])):
            status, location, text = ask(site.north, route, person, alert_id)
            assert (status, location, text.replace(person, NOBODY)) == unknown, route
    deciding = ("POST", "/alerts/{alert_id}"), "", site.ours[0]
    ask(site.north, *deciding, seen=f"{NO_ALERT}:x")
    unknown, refused = (
        ask(site.north, *deciding, seen=f"{each}:x") for each in (NO_ALERT, site.theirs[0])
    )
    assert refused == unknown and refused[0] == 409
    assert state(site, THEIRS, UNGROUPED) == before


@pytest.mark.parametrize("path", ["/participant?id={0}", "/?participant={0}", "/alerts/{1}"])
def test_an_attempt_is_logged_once(site, path):
    count = len(logged(site.store, "nora was refused someone outside their groups"))
    site.north.http.get(path.format(NOBODY, NO_ALERT))
    site.north.http.get(path.format(THEIRS, site.theirs[0]))
    log = AuditLog(site.store)
    found = [each for page in log.pages() for each in page if "outside their" in each.action]
    assert len(found) == count + 1 and found[0].participant == log.mark(THEIRS)


def test_a_move_and_a_new_limit_hold_at_once(site):
    east, page = site.staffer("eve", "reviewer", "East"), "/participant?id=moving"
    versions = [east.page("/inbox-version")]
    site.send([enrolment("moving", "East"), *posts("moving", [LOW_POST] * 4)])
    versions.append(east.page("/inbox-version"))
    link = east.alert_links()[0]
    assert east.post(link, decision="dismissed", decisions_seen=0).status_code == 303
    versions.append(east.page("/inbox-version"))
    assert len(set(versions)) == 3

    site.send([enrolment("moving", "West", 1)])
    assert [east.http.get(each).status_code for each in (page, link)] == [404, 404]
    assert "You see only the group “East”" in visible(east.http.get(link).text)
    assert east.page("/inbox-version") == versions[0]
    assert site.admin.post("/accounts/groups", name="eve", groups="west").status_code == 303
    assert east.page("/inbox-version") == versions[2] and east.page(page)
    assert logged(site.store, "ada let eve see only the group “West”")


def test_a_mistyped_group_an_empty_list_and_a_stale_form_change_nothing(site):
    site.staffer("max", "reviewer", "North")
    version = '{"Role": "reviewer", "Whom they see": "everyone"}'
    for path, fields, status, words in [
        ("/accounts/groups", {"groups": ["North", "Suoth"]}, 409, "Nobody is in a group “Suoth”"),
        ("/accounts/groups", {"groups": " "}, 409, "Let max see everyone?"),
        ("/accounts/groups", {"groups": "South", "version": version}, 409, "was everyone"),
        ("/accounts/groups", {"groups": "x" * 257}, 422, "at most 256"),
        ("/accounts/groups", {"groups": "South", "name": "ada"}, 422, "administrator sees every"),
        ("/accounts/groups", {"groups": "South", "name": "new"}, 404, "no account"),
        ("/accounts", {"groups": "Suoth", "name": "new"}, 409, "“North”, “South”"),
        (
            "/accounts",
            {"groups": "South", "name": "new", "role": "administrator"},
            422,
            "no groups",
        ),
    ]:
        before = state(site)
        response = site.admin.post(path, **{"name": "max"} | fields)
        assert (response.status_code, state(site)) == (status, before), fields
        assert words in visible(response.text)
    site.admin.post("/accounts/groups", name="max", is_confirmed="true")
    assert find_account(site.store, "max").limit is None
    site.admin.post("/accounts/remove", name="max", is_confirmed="true")


def test_an_administrator_limits_a_reviewer_in_the_browser(site):
    site.send([enrolment("odd", HOSTILE)])
    with new_page() as page:
        sign_in(page, f"{site.address}/accounts", "ada", PASSWORD)
        expect(page.get_by_text("participants whom no reviewer covers")).to_be_visible()
        for group in ("South", "No group"):
            row = page.get_by_role("row", name=f"{group} 1 None: only administrators")
            expect(row).to_be_visible()
        form = page.locator("form", has=page.get_by_label("User name"))
        form.get_by_label("User name").fill("sam")
        form.get_by_label("South").check()
        form.get_by_label("A group that is not listed").fill("Later")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Add it").click()
        expect(page.get_by_role("row", name="South 1 sam")).to_be_visible()
        assert find_account(site.store, "sam").limit == ("Later", "South")

        page.set_viewport_size({"width": 375, "height": 700})
        page.get_by_label("Change sam").click()
        row = page.get_by_role("row").filter(has=page.get_by_label("Change sam"))
        faults = Axe().run(page).response["violations"]
        assert not [each for each in faults if each["impact"] in ("serious", "critical")]
        row.get_by_label("Later").uncheck()
        row.get_by_label(HOSTILE).check()
        row.get_by_role("button", name="Save groups").click()
        expect(page.get_by_text(f"Sees only the groups “{HOSTILE}”, “South”")).to_be_visible()


def test_the_command_sets_groups_that_outlast_a_password_and_a_restore(
    folded, new_connections, monkeypatch, tmp_path
):
    store = folded().send([enrolment("a", "North"), enrolment("b", "South")]).store
    monkeypatch.setattr("lowtide.cli.deployment.console.open_store", lambda: store)

    def run(*arguments):
        result = CliRunner().invoke(users, arguments)
        return str(result.exception or result.stdout)

    assert "groups are “North”, “South”" in run("add", "ray", "--group", "Nroth")
    assert "blank" in run("add", "ray", "--group", "") and not find_account(store, "ray")
    assert "ray sees only the group “North”." in run("add", "ray", "--group", "north")
    assert "ray sees only the group “North”." in run("add", "ray")
    assert "either the groups or --everyone" in run("groups", "ray")
    assert "“East”, “South”" in run("groups", "ray", "South", "East", "--new-group")
    assert run("list") == "ray  reviewer  only the groups “East”, “South”\n"
    back_up(store, tmp_path / "backup")
    restore(restored := new_connections().open_store(), tmp_path / "backup")
    assert find_account(restored, "ray").limit == ("East", "South")
    assert "ray sees everyone." in run("groups", "ray", "--everyone")


def test_a_large_studys_census_is_limited_and_one_groups_silence_ends_no_study(folded):
    study = folded()
    old, new = (StepsSample(time, 7) for time in (at("2026-03-02T12:00"), study.store.now_ms()))
    study.log_time = study.store.now_ms()
    study.send([enrolment("a", "North"), enrolment("b", "South")])
    study.send([Steps("a", [old]), Steps("b", [new])])
    whole = StudyView(study.store, study.study)
    north = whole.through(Groups(study.store).limited_to(["North"], print))
    for census in (RecentCensus(lambda: whole, large=1).get(north), north.census()):
        assert [(each.id, each.states["steps"]) for each in census.people] == [("a", "silent")]
