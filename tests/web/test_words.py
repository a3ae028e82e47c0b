"""What the console says and names: alerts, errors, downloads and the audit log's filters."""

import re
from datetime import date
from itertools import combinations

import pytest
from axe_playwright_python.sync_playwright import Axe
from msgspec.structs import replace
from playwright.sync_api import expect

from lowtide.client import Label, Post, Timezone
from lowtide.config import Study
from lowtide.results.reader import partition_for
from lowtide.store.inbox import alerts_of
from lowtide.store.study.audit import AuditLog
from lowtide.web.app import create_app
from lowtide.web.report import write_report
from tests.samples import DAY, LOW_POST, at, numbered, posts
from tests.studies import lowtide
from tests.up import eventually
from tests.web.browser import new_page, sign_in
from tests.web.daily_alerts import FINDINGS, behavior_alert, keep
from tests.web.staff import HOSTILE_ID, PASSWORD, logged, visible

pytestmark = pytest.mark.xdist_group("words")

SAID = "I am going to kill myself."
CODE_WORDS = re.compile(
    r"`|Expected|Input should|String should|Field required|Value error|should match|\$\.|\^"
)


@pytest.fixture(scope="module")
def page(console):
    with new_page() as page:
        page.set_viewport_size({"width": 320, "height": 568})
        sign_in(page, console.address, "ada", PASSWORD)
        expect(page.get_by_role("status")).to_contain_text("Live")
        yield page


def reviews(console, person):
    return [each.review for each in alerts_of(partition_for(console.store, person), person)]


def test_a_behaviour_alert_opens_with_its_verdict_and_says_who_the_others_are(console, page):
    stored = "About 4,000 steps a day, less than others' typical 8,000."
    found = [replace(each, against="others", sentence=stored) for each in FINDINGS]
    for model in ("levels", "relevance"):
        keep(console.store, replace(behavior_alert("walker", found), id=model, model=model))
    page.goto(f"{console.address}/?participant=walker")
    assert len(set(page.locator(".alert > a").all_inner_texts())) == 2
    expect(page.locator(".alert").first).to_contain_text("participants labelled negative")

    page.goto(f"{console.address}/alerts/levels")
    verdict, trust = page.locator(".opening > p").all()[:2]
    expect(verdict).to_contain_text("flagged their days from 2 March to 12 April 2026")
    expect(trust).to_contain_text("Luck has not been ruled out")
    expect(trust).to_be_in_viewport(ratio=1)
    assert "balanced accuracy" not in page.get_by_role("main").inner_text()
    whole = page.get_by_role("main").text_content()
    assert "balanced accuracy" in whole and not re.search(r"\bothers\b|other participants", whole)


def test_an_alert_is_dated_by_its_participants_clock_everywhere(console, tmp_path):
    evening = at("2026-03-02T20:00-08:00")  # It is 3 March in UTC.
    texts = [*(numbered(LOW_POST, n) for n in range(4)), SAID]
    console.send([Timezone("west", 0, "America/Los_Angeles")])
    console.send([Post("west", str(n), evening + n, text) for n, text in enumerate(texts)])
    write_report(console.store, console.study.study, tmp_path / "report.html")
    links = console.admin.alert_links(participant="west")
    for shown in (
        console.admin.words("/", participant="west"),
        " ".join(map(console.admin.words, links)),
        visible((tmp_path / "report.html").read_text().partition('id="evidence"')[2]),
        console.study.run("alerts").stdout,
    ):
        assert "posts on 2 March 2026 resemble" in shown
        assert not re.search(r"\b3 March|2026-03-03", shown)


def test_ten_urgent_alerts_are_told_apart_and_take_one_decision(console, page):
    def raise_one(days_ago):
        text = f"Day {days_ago}. {SAID}"
        console.send([Post("ten", str(days_ago), now - days_ago * DAY, text)])

    def decide(button, action):
        page.get_by_label("Also decide the 9 other").check(timeout=5000)
        page.get_by_label("What was done").select_option(action)
        with page.expect_response("**/alerts/*"):
            page.get_by_role("button", name=button).click()
        expect(page.get_by_role("complementary")).to_contain_text(f"{button}d by ada")

    now, days = console.store.now_ms(), [1, 4, 7, *range(20, 41, 3)]
    past = sum(each.is_past for each in reviews(console, "west") if each.kind == "urgent")
    console.send([Post("ten", str(n), now - n * DAY, f"Day {n}. {SAID}") for n in days])
    page.goto(f"{console.address}/?participant=ten&kind=urgent")
    assert len(set(page.locator(".alert > a").all_inner_texts())) == 10
    assert SAID not in page.content()
    expect(page.locator("#red-bar")).to_contain_text("3 open urgent alerts")
    expect(page.get_by_role("status")).to_contain_text(f"(3 urgent, {7 + past} past urgent)")

    page.get_by_role("link", name="decide them together").click()
    for each in days:
        expect(page.get_by_text(f"Day {each}. {SAID}")).to_be_visible()
    assert len(logged(console.store, "ada viewed an alert")) >= 10
    expect(page.get_by_label("Also decide")).not_to_be_checked()
    faults = Axe().run(page).response["violations"]
    assert not [each for each in faults if each["impact"] in ("serious", "critical")]
    decide("Acknowledge", "not_reached")
    assert [(r.status, len(r.decisions)) for r in reviews(console, "ten")] == [("open", 1)] * 10

    raise_one(4.5)  # It joins another than the page's own.
    page.get_by_label("Also decide").check()
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")
    expect(page.get_by_text("Day 4.5.")).to_be_visible()

    raise_one(60)  # This one has not been shown.
    decide("Acknowledge", "reached")
    expect(page.get_by_role("complementary")).to_contain_text("(reached)")
    assert [each.status for each in reviews(console, "ten")] == ["open"] + ["acknowledged"] * 10


def test_enter_in_a_field_decides_nothing(console, page):
    console.send(posts("enter", [LOW_POST] * 8))
    page.goto(console.address + console.admin.alert_links(participant="enter")[0])
    for label in ("Also decide", "Note", "What was done"):
        page.get_by_label(label).press("Enter")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Dismiss").press("Enter")
    expect(page.get_by_role("complementary")).to_contain_text(" by ada")
    decided = [[d.verdict for d in each.decisions] for each in reviews(console, "enter")]
    assert decided == [["dismissed"]] * 2


@pytest.mark.parametrize("width", [320, 390])
def test_no_forms_fields_overlap_or_leave_a_phones_screen(console, page, width):
    console.send([*posts("narrow", [LOW_POST] * 4), Label("narrow", "anxiety", 10**12, True)])
    page.set_viewport_size({"width": width, "height": 700})
    paths = ["/audit", "/", "/participants", "/participant?id=narrow", "/completeness"]
    console.send([Label("narrow", "depression", 10**12, instrument="Unknown", score=2)])
    eventually(lambda: "Resolve all" in console.admin.words("/system"), 15)
    for path in (*paths, "/system", "/accounts", "/password", *console.admin.alert_links()[:1]):
        page.goto(console.address + path)
        boxes = page.evaluate(
            """() => {
            document.querySelectorAll("details").forEach(each => each.open = true);
            return [...document.querySelectorAll("main :is(input, select, textarea, button)")]
              .filter(each => each.offsetWidth && !each.closest(".unseen"))
              .map(each => [each.type, each.getBoundingClientRect().toJSON()]);
            }"""
        )
        for kind, box in boxes:
            # A narrower field hides a part of its date.
            assert box["right"] <= width and (kind != "date" or box["width"] >= 135), (path, kind)
        for (_, a), (_, b) in combinations(boxes, 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            assert min(across, min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])) <= 0, path


def console_routes(described):
    """Yield each route's method and path, the schemas of its fields, and those that it needs."""
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            fields = {each["name"]: each["schema"] for each in route.get("parameters", ())}
            needed = [each["name"] for each in route.get("parameters", ()) if each["required"]]
            if "console" not in route["tags"] or path == "/sign-out":
                continue
            for body in route.get("requestBody", {}).get("content", {}).values():
                schema = described["components"]["schemas"][body["schema"]["$ref"].split("/")[-1]]
                fields, needed = fields | schema["properties"], schema.get("required", [])
            yield method, path, fields, needed


def test_every_field_of_every_route_refuses_bad_values_in_plain_words(console):
    console.send(posts("typed", [LOW_POST] * 4))
    alert_id = console.admin.alert_links(participant="typed")[0].rpartition("/")[2]
    described = create_app(console.study.connections, Study()).openapi()
    good = {"participant": "typed", "id": "typed", "task": "depression", "answer": "PHQ-9"}
    good |= {"start": "2026-01-01", "decision": "reopened", "decisions_seen": "99", "label": "x"}
    good |= {"service": "bluesky", "handle": "!", "role": "reviewer", "name": "!", "seen": "x"}
    refused, csrf = set(), console.admin.csrf()
    for method, path, fields, needed in console_routes(described):
        for name in fields.keys() - {"csrf", "alert_id"}:
            values = ["\0 é" * 200, *[""] * (name in needed)]
            if fields[name].get("type") != "string" or "format" in fields[name]:
                values += ["-1", "9" * 30, "0001-01-01", "9999-12-31"]
            for value in values:
                sent = {each: good.get(each, "x") for each in needed} | {name: value}
                where = {"data": sent | {"csrf": csrf}} if method == "post" else {"params": sent}
                answer = console.admin.http.request(method, path.format(alert_id=alert_id), **where)
                assert answer.status_code < 500, (path, name, value)
                if answer.status_code == 422 and not path.startswith("/consent"):
                    said = re.findall(r'role="alert">(.*?)</p>', answer.text, re.S)
                    assert said and not CODE_WORDS.search(visible(said[-1])), (path, name, said)
                    refused.add((path, name))
    assert len(refused) > 30


@pytest.mark.parametrize(
    ("path", "fields", "said"),
    [
        ("enrol", {"participant": " "}, "“Participant’s id” must be text of 1 to 256 characters."),
        ("enrol", {"start": "soon"}, "“First day” must be a date such as 2026-03-01."),
        ("enrol", {"end": "2025-01-01"}, "“Last day” is before “First day”."),
        ("label", {"score": "-1"}, "“Score” must be 0 or more."),
        (
            "label",
            {"date": "x", "corrects": "x", "verdict": "total"},
            "“Corrected date” must be a date",
        ),
    ],
)
def test_a_field_is_named_as_its_form_names_it(console, path, fields, said):
    form = {"participant": "new", "start": "2026-01-01", "task": "depression", "answer": "PHQ-9"}
    shown = visible(console.admin.post(f"/participant/{path}", **form | fields).text)
    assert said in shown and "Nothing was saved" in shown


def test_an_unknown_path_and_a_wrong_method_get_a_page_and_programs_still_get_json(console):
    for method, path, status, said in (
        ("GET", "/nowhere", 404, "no such page"),
        ("GET", "/participant/enrol", 405, "Nothing was changed"),
        ("DELETE", "/audit", 405, "Nothing was changed"),
    ):
        answer = console.admin.http.request(method, path)
        assert answer.status_code == status and said in answer.text and "<h1>" in answer.text
    assert answer.headers["allow"] == "GET"
    assert console.admin.http.get("/v1/events").json() == {"detail": "Method Not Allowed"}


def test_each_download_has_its_own_safe_name(console, page):
    people = ["ana", "ANA", "李明", f"\r\n\u202e{HOSTILE_ID}", "\U00020000" * 256]
    console.send([Label(each, "anxiety", 10**12, True) for each in people])
    names = []
    for person in (*people, ""):
        header = console.admin.post("/export", participant=person).headers["content-disposition"]
        found = re.fullmatch(r"""attachment; filename="([\w.-]+\.zip)"(; [\w*='%.-]+)?""", header)
        assert found and len(header) < 800, header
        names.append(found[1].lower())
    assert len(set(names)) == len(names) and "-ana-" in names[0]
    today = date.fromtimestamp(console.store.now_ms() / 1000)
    assert names[-1] == f"lowtide-whole-study-{today}.zip"
    page.goto(f"{console.address}/participant?id=李明")
    with page.expect_download() as download:
        page.locator('form[action="/export"] button').click()
    assert download.value.suggested_filename.startswith("lowtide-participant-李明-")


def test_a_mistyped_filter_of_the_audit_log_is_an_error(console, tmp_path):
    AuditLog(console.store).record("Removed", "looked")
    assert "looked" in console.admin.words("/audit", user="removed")
    for query, said in (
        ({"user": "adda"}, "No account has that name"),
        ({"user": " "}, "No account has that name"),
        ({"from": "2206-01-01"}, "in the future"),
        ({"until": "2002-01-01"}, "The log begins on"),
    ):
        assert said in console.admin.words("/audit", **query)
        assert console.admin.http.get("/audit.csv", params=query).status_code == 404
    done = console.study.run("audit", "--user", "adda", "--out", tmp_path / "log.csv")
    assert done.returncode == 2 and "No account has that name" in done.stderr
    assert not list(tmp_path.iterdir())


def test_commands_name_a_files_own_column_and_say_what_a_variable_needs(console, tmp_path):
    header, time = "timestamp,device_id,double_latitude,double_longitude", at("2026-03-02T12:00")
    (tmp_path / "locations.csv").write_text(f"{header}\n{time},p,59.9,10.7\n{time + 1},p,95,10.7\n")
    done = console.study.run("send", "--check", tmp_path / "locations.csv")
    assert "line 3: `double_latitude` must be a number from -90 to 90." in done.stdout + done.stderr
    done = lowtide("alerts", env=console.study.environment | {"LOWTIDE_PREFIX": "a b"})
    assert "LOWTIDE_PREFIX must be up to 100 letters" in done.stderr
