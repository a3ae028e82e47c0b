"""Every form that changes a stored thing, and the corrections that used to lose data."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import Mock

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from lowtide import web
from lowtide.config import Study, load_study
from lowtide.connectors.connector import Account
from lowtide.connectors.linking import link
from lowtide.events import topics
from lowtide.events.inputs import Enrolment, Label, Steps, StepsSample, TakeBack, Withdrawal
from lowtide.importers.histories import load_verdicts
from lowtide.results.validation import latest_labels
from lowtide.status.links import links_of
from lowtide.store.participants import ENROLMENT, LABELS, StoredLabel
from lowtide.store.study.accounts import AccountStore
from lowtide.store.study.audit import AuditLog
from lowtide.store.study.consent_links import ConsentLinks
from lowtide.web.app import create_app
from lowtide.web.console import editing
from lowtide.web.console.requests import COOKIE
from tests.connectors.stand_ins.bluesky import BlueskyStandIn
from tests.connectors.stand_ins.google_health import GoogleHealthStandIn
from tests.connectors.stand_ins.mastodon import MastodonStandIn
from tests.samples import DAY, LOW_POST, at, posts
from tests.studies import live_studies
from tests.web.browser import new_page
from tests.web.phones import serving
from tests.web.staff import quick_account, signed_in, visible
from tests.web.tabs import forms_of, open_form, question_in

pytestmark = pytest.mark.xdist_group("editing")

START, MORNING = date(2026, 1, 5), at("2026-03-02T09:30")
PERSON, ALERT = "/participant?id={id}", "{alert}"
SECRET = "A" * 32


class Editing(NamedTuple):
    """A form, with what is typed in one tab and what differs in another.

    `{id}` is a participant of the form's own, who has one of everything, and also an account.
    """

    route: str
    button: str
    page: str
    typed: str = ""
    other: str = ""


EDITING = [
    Editing(
        "/participant/enrol",
        "Enrol",
        "/participants",
        "participant={id}-new start=2026-01-05",
        "group=B",
    ),
    Editing("/participant/enrol", "Save the enrolment", PERSON, "sources=steps", "sources=posts"),
    Editing("/participant/withdraw", "Withdraw for good", PERSON, "confirmation={id}"),
    Editing("/participant/label", "Add the label", PERSON, "answer=PHQ-2 score=1", "score=2"),
    Editing("/participant/label", "Save the correction", PERSON, "score=4", "score=13"),
    Editing("/participant/label/remove", "Remove this answer", PERSON),
    Editing(
        "/participant/link", "Link Mastodon", PERSON, "handle={ann} confirmed=true", "handle={bea}"
    ),
    Editing("/participant/unlink", "Unlink", PERSON),
    Editing("/participant/consent-link", "Replace the consent link", PERSON),
    Editing("/participant/consent-link/cancel", "Cancel the consent link", PERSON),
    Editing("/participant/take-back", "Take back what it sent", PERSON),
    Editing("/participant/take-back", "Take back what it sent, and unlink", PERSON),
    Editing(
        "/participant/take-back-dates",
        "Take back these days",
        PERSON,
        "start=2026-03-01 end=2026-03-03 sources=steps",
        "end=2026-03-04",
    ),
    Editing("/participant/accept-sender", "Accept it again", PERSON),
    Editing("/alerts/{alert_id}", "Dismiss", ALERT, "decision=dismissed", "decision=escalated"),
    Editing("/accounts", "Make a password", "/accounts", "name={id}-new", "role=administrator"),
    Editing("/accounts", "Make a new password", "/accounts"),
    Editing("/accounts/role", "Make administrator", "/accounts"),
    Editing("/accounts/remove", "Remove the account", "/accounts"),
    Editing("/accounts/groups", "Save groups", "/accounts", "groups=A", "groups=B"),
    Editing("/accounts/codes/require", "Require codes", "/accounts"),
    Editing("/accounts/codes/reset", "Reset the codes", "/accounts"),
    Editing("/accounts/codes/everyone", "Require codes of everyone", "/accounts"),
]
NOT_EDITING = {
    "/sign-in": "It opens a session.",
    "/sign-in/code": "It opens a session.",
    **dict.fromkeys(
        ("/codes", "/codes/confirm", "/codes/off"),
        "A change of one's codes ends the session of every older page.",
    ),
    "/sign-out": "It ends a session.",
    "/password": "It shows nothing stored, and the current password is its version.",
    "/export": "It changes nothing.",
    "/system/resolve": "It resolves only what its page counted, and a repeat finds nothing.",
}


@pytest.fixture(scope="module")
def site(new_connections, servers, tmp_path_factory):
    with (
        GoogleHealthStandIn() as google,
        MastodonStandIn() as mastodon,
        BlueskyStandIn() as bluesky,
        live_studies(new_connections, servers, tmp_path_factory) as make,
    ):
        bluesky_toml = bluesky.study_toml[bluesky.study_toml.index("[connect.bluesky]") :]
        study = make(mastodon.study_toml + bluesky_toml + google.study_toml, 1)
        worker = study.start("worker")
        settings = {"LOWTIDE_TOKEN_KEY": "k" * 32, "LOWTIDE_CONSOLE_URL": "http://127.0.0.1:1"}
        environment = study.environment | google.environment | settings

        def send(*events):
            study.send(events)
            study.tracker.settle()

        @contextmanager
        def stopped_worker():
            os.kill(worker.pid, signal.SIGSTOP)
            try:
                yield
            finally:
                os.kill(worker.pid, signal.SIGCONT)
            study.tracker.settle()

        with serving(environment, study.folder / "serve.log") as client:
            admin = signed_in(study.store, str(client.base_url), "ada", "administrator")
            # With codes of her own, she can require them of everyone and go on.
            accounts, token = AccountStore(study.store), admin.http.cookies[COOKIE]
            accounts.save(ada := replace(accounts.account("ada"), code_secret=SECRET))
            accounts.open_session(token, ada, 3600)
            people = [f"form-{number:02}" for number in range(len(EDITING) + 1)]
            send(*(each for person in people for each in one_of_everything(person)))
            yield SimpleNamespace(
                study=study,
                store=study.store,
                partition=study.store.partition(0),
                mastodon=mastodon,
                admin=admin,
                send=send,
                stopped_worker=stopped_worker,
            )


def one_of_everything(person):
    steps = (Steps(person, [StepsSample(MORNING, 9)], sender=each) for each in (None, "device:a"))
    taken = TakeBack(person, MORNING, ["another"])
    return [enrolment(person), phq9(person), *posts(person, [LOW_POST] * 4), *steps, taken]


def enrolment(person, sources=None, group=None, time=MORNING):
    return Enrolment(person, time, START, None, group, sources)


def phq9(person, score=12, time=MORNING, **more):
    return Label(person, "depression", time, instrument="PHQ-9", score=score, **more)


def link_bluesky(site, person, handle):
    link(site.store, site.study.connections, person, "bluesky", Account(handle, handle))


def stored(site, person):
    """Return all that a form can change: in Redis, and by sending to Kafka."""
    site.study.tracker.settle()
    redis, prefix = site.store.redis, site.store.prefix
    own = [key for key in redis.keys(f"{prefix}:*:{person}*") if b":openings:" not in key]
    keys = [*own, f"{prefix}:v1:accounts", *redis.keys(f"{prefix}:v1:consent-link:*")]
    needs_codes = AccountStore(site.store).everyone_needs_codes()
    sent = site.study.tracker.ends([topics.PARTICIPANTS])
    return {key: redis.hgetall(key) for key in keys}, needs_codes, sent


def at_once(*sendings):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda send: send(), sendings))


def form_of(site, person, button):
    return open_form(site.admin, PERSON.format(id=person), button)


def asks(site, response, *words):
    """Check that the page names these losses, and return its form."""
    assert all(each in visible(response.text) for each in words), visible(response.text)
    question = question_in(site.admin, response)
    assert question
    return question


def is_refused(site, response, *words):
    assert all(each in visible(response.text) for each in words), visible(response.text)
    return response.status_code == 409 and not question_in(site.admin, response)


def answers(site, person):
    return LABELS.of(site.partition, person).answers.get("depression", [])


def furnish(site, person):
    """Give someone what cannot be sent, and return the values of the table's placeholders."""
    account = quick_account(site.store, person)
    AccountStore(site.store).save(replace(account, code_secret=SECRET))
    link_bluesky(site, person, f"{person}.example")
    ConsentLinks(site.store).make(person, site.store.now_ms() + DAY)
    names = {name: site.mastodon.add_account(f"{name}{person[-2:]}") for name in ("ann", "bea")}
    return names | {"id": person, "alert": site.admin.alert_links(participant=person)[0]}


def test_every_route_and_form_is_tried_below_or_edits_nothing(site):
    paths = create_app(site.study.connections, Study()).openapi()["paths"]
    routes = {path for path, of in paths.items() if "console" in of.get("post", {}).get("tags", ())}
    assert routes == {each.route for each in EDITING} | NOT_EDITING.keys()

    # The templates have every form, whatever state shows it. The pages tell the worded ones apart.
    known = [*(f">{each.button}<" for each in EDITING), *(f'"{each}"' for each in NOT_EDITING)]
    form = re.compile(r'call ui\.form\(.*?endcall|<form[^>]*method="post".*?</form>', re.S)
    for template in (Path(web.__file__).parent / "templates").rglob("*.html"):
        for source in form.findall(template.read_text()):
            is_worded = re.search("<button[^<]*{{[^<]*</button>|caller", source)
            assert is_worded or any(each in source for each in known), f"{template.name}: {source}"

    names, admin = furnish(site, f"form-{len(EDITING)}"), site.admin
    pages = {*re.findall('href="(/[a-z]*)"', admin.page("/")), *(each.page for each in EDITING)}
    forms = [each for page in pages for each in forms_of(admin, admin.page(page.format(**names)))]
    buttons = {each.button for each in EDITING}
    tried = {(each.action, *each.fields) for each in forms if buttons & each.buttons.keys()}
    for each in forms:
        assert each.action in NOT_EDITING or (each.action, *each.fields) in tried, each.buttons


@pytest.mark.parametrize("case", EDITING, ids=lambda case: case.button)
def test_a_form_that_is_unchanged_sent_twice_or_stale_changes_nothing_more(site, case):
    person, admin = f"form-{EDITING.index(case):02}", site.admin
    names = furnish(site, person)
    typed, other = (
        dict(pair.split("=") for pair in text.format(**names).split())
        for text in (case.typed, case.other)
    )
    form, before = (
        open_form(admin, case.page.format(**names), case.button, person),
        stored(site, person),
    )
    assert re.fullmatch(re.sub("{.*}", ".*", case.route), form.action)

    if form.has_inputs:  # Otherwise it is unchanged only once it has been carried out.
        assert form.anew().send().status_code < 500
        assert stored(site, person) == before

    last, fields, since = form, typed, site.store.now_ms() * 1000
    first, second = at_once(*[lambda: form.send(**typed)] * 2)
    if question := question_in(admin, first):
        assert stored(site, person) == before
        last, fields = question, {}
        first, second = at_once(question.send, question.send)
    assert first.status_code == second.status_code < 400, visible(first.text)
    assert (after := stored(site, person)) != before
    log = (each for page in AuditLog(site.store).pages() for each in page if each.time_us > since)
    changes = [(each.action, each.alert) for each in log if "viewed" not in each.action]
    assert len(changes) == len({*changes}) > 0

    assert last.send(**fields).status_code == first.status_code
    assert last.anew().send(**fields).status_code < 500
    assert stored(site, person) == after

    # A stale form that asks for what is already so may pass.
    refusals = (404, 409) if other else (303, 404, 409)
    assert form.anew().send(**typed | other).status_code in refusals
    assert stored(site, person) == after


def test_an_older_tab_does_not_restore_a_consent_that_a_roster_has_removed(site):
    site.send(enrolment("tab"), *posts("tab", [LOW_POST]))
    old = form_of(site, "tab", "Save the enrolment")
    left_open = asks(site, old.anew().send(sources=["steps", "sleep"]), "Posts: 1 post")
    (site.study.folder / "roster.csv").write_text(
        "participant,start,end,sources\ntab,2026-01-05,,steps\nTab ,2026-01-05,,steps\n"
    )
    stopped = site.study.run("send", "roster.csv")
    assert stopped.returncode and "'Tab'" in stopped.stderr and "'tab'" in stopped.stderr
    assert ENROLMENT.of(site.partition, "tab").sources is None
    assert site.study.run("send", "roster.csv", "--similar-ids").returncode == 0
    for response in (old.send(group="B"), left_open.send()):
        assert is_refused(site, response, "Consent was all sources, and is now steps.")
    assert ENROLMENT.of(site.partition, "tab").sources == ("steps",)


def test_going_back_from_a_refusal_shows_what_is_stored_now(site):
    site.send(enrolment("back"))
    with new_page() as page:
        url = str(site.admin.http.base_url.join(PERSON.format(id="back")))
        cookie = {"name": COOKIE, "value": site.admin.http.cookies[COOKIE], "url": url}
        page.context.add_cookies([cookie])
        page.goto(url)
        page.get_by_text("Change their dates").click()
        page.get_by_label("Group, if any").fill("B")
        site.send(enrolment("back", ["phone", "fitbit", "daily_features"], time=MORNING + 1))
        page.get_by_role("button", name="Save the enrolment").click()
        expect(page.get_by_role("main")).to_contain_text("is now all sources but posts")
        page.go_back()
        assert not page.get_by_label("Posts", exact=True).is_checked()


def test_a_form_is_stale_while_the_earlier_change_waits_in_kafka(site):
    site.send(enrolment("waits"), phq9("waits"), enrolment("goes"))
    enrol, correct, add = (
        form_of(site, "waits", button)
        for button in ("Save the enrolment", "Save the correction", "Add the label")
    )
    new = open_form(site.admin, "/participants", "Enrol")
    leaver, days = (
        form_of(site, "goes", each) for each in ("Save the enrolment", "Take back these days")
    )
    with site.stopped_worker():
        narrower = enrolment("waits", ["steps"], time=MORNING + 1)
        site.study.send([narrower, phq9("waits", 14), enrolment("due"), Withdrawal("goes")])
        assert is_refused(site, enrol.send(group="B"), "is now steps", "waiting")
        assert is_refused(site, correct.send(score="13"), "was 12", "is now 14")
        asks(site, add.send(answer="PHQ-9", score="15", date="2026-03-02"), "PHQ-9 14")
        assert is_refused(site, new.send(participant="due", start=START), "is enrolled")
        asks(site, new.send(participant="DUE", start=START), "“due”")
        assert "has withdrawn" in leaver.send(group="B").text
        assert "has withdrawn" in days.send(start=START, end=START, sources="steps").text
    assert ENROLMENT.of(site.partition, "waits").sources == ("steps",)


def test_without_the_right_to_read_them_a_form_waits_for_earlier_changes(site, monkeypatch):
    monkeypatch.setattr(editing, "read_from", Mock(side_effect=PermissionError))
    monkeypatch.setattr(editing, "_PATIENCE_S", 0.2)
    request = Mock(**{"console.connections": site.study.connections, "view.store": site.store})
    edit = editing._Edit(request, [], None, "")
    assert edit.waiting("unread") == []
    with site.stopped_worker(), pytest.raises(ConnectionError, match="may be waiting"):
        site.study.send([enrolment("unread")])
        edit.waiting("unread")


def test_of_forms_that_are_sent_at_the_same_moment_one_is_saved(site):
    site.send(enrolment("race"))
    form = form_of(site, "race", "Save the enrolment")
    sent = at_once(*(lambda group=group: form.anew().send(group=group) for group in "ABC"))
    codes = [each.status_code for each in sent]
    assert sorted(codes) == [303, 409, 409]
    assert ENROLMENT.of(site.partition, "race").group == "ABC"[codes.index(303)]


def test_an_enrolments_untouched_fields_stay_as_stored(site):
    whole = ["phone", "fitbit", "posts", "daily_features"]
    site.send(enrolment("devices", ["Phone", "fitbit"], " A "), enrolment("whole", whole))
    for person, sources, group in (("devices", ["Phone", "fitbit"], " A "), ("whole", whole, None)):
        form = form_of(site, person, "Save the enrolment")
        assert "Nothing was changed" in site.admin.words(form.anew().send().headers["location"])
        assert form.send(end="2099-01-01").status_code == 303
        now = ENROLMENT.of(site.partition, person)
        assert (now.end.year, [*now.sources], now.group) == (2099, sources, group)


def test_an_id_like_another_and_an_enrolment_with_no_source_get_a_question(site):
    site.send(enrolment("ana"), *posts("jos\xe9 1", [LOW_POST]), Withdrawal("left"))
    form = open_form(site.admin, "/participants", "Enrol")
    alike = {"ANA": "ana", "a\u200bna": "ana", "jose\u03011": "jos\xe9 1", "LEFT": "left"}
    for typed, known in alike.items():
        question = asks(site, form.send(participant=typed, start=START), f"“{known}”")
        assert not site.partition.knows(typed)
    assert question.send().status_code == 303 and site.partition.knows("LEFT")
    question = asks(site, form.send(participant="bare", start=START, sources=[]), "no source")
    assert question.send().status_code == 303
    assert ENROLMENT.of(site.partition, "bare").sources == ()


@pytest.mark.parametrize(
    "values",
    [
        (True, "phq9", 8, (1, 1, 1, 1, 1, 1, 1, 1, 0)),
        (False, "Our scale", 1.2345678, (100, None)),
        (True, "SCID", None, None),
        (True, None, 7, None),
    ],
)
def test_changing_an_answers_date_keeps_all_else(site, values):
    person = f"moved-{values[1]}"
    imported = Label(person, "depression", MORNING, *values)
    site.send(imported)
    form = form_of(site, person, "Save the correction")
    assert "Nothing was changed" in site.admin.words(form.anew().send().headers["location"])
    assert form.send(date="2026-03-04").status_code == 303
    site.send(imported)
    assert answers(site, person) == [StoredLabel(MORNING + 2 * DAY, *values)]


def test_a_corrected_total_keeps_the_time_and_names_what_becomes_of_the_verdict(site):
    given = phq9("given", 8, positive=True)
    site.send(given, phq9("flips"), phq9("stays", positive=True), phq9("undated", time=0))
    assert form_of(site, "given", "Save the correction").send(score="7").status_code == 303
    site.send(given)  # Its file is sent again.
    assert answers(site, "given") == [StoredLabel(MORNING, True, "PHQ-9", 7)]

    for person, words in (("flips", "from positive to negative"), ("stays", "stays positive")):
        question = asks(site, form_of(site, person, "Save the correction").send(score="4"), words)
        assert answers(site, person)[0].score == 12
        assert question.send().status_code == 303 and answers(site, person)[0].score == 4
    form = form_of(site, "stays", "Save the correction")
    asks(site, form.send(verdict="total"), "from positive to negative").send()
    assert answers(site, "stays") == [StoredLabel(MORNING, None, "PHQ-9", 4)]

    assert form_of(site, "undated", "Save the correction").send(score="13").status_code == 303
    assert answers(site, "undated") == [StoredLabel(0, None, "PHQ-9", 13)]


def test_corrected_items_give_a_new_total_and_cleared_ones_are_named(site):
    site.send(phq9("items", None, items=[1, 1, 1, 0, 0, 0, 0, 0, 0]))
    form = form_of(site, "items", "Save the correction")
    assert form.send(items="1 1 1 2 0 0 0 0 0").status_code == 303
    assert [each.score for each in answers(site, "items")] == [1 + 1 + 1 + 2]
    form = form_of(site, "items", "Save the correction")
    refused = form.anew().send(score="6")
    assert refused.status_code == 422 and "Correct the items too, or clear them" in refused.text
    asks(site, form.send(items="", score="6"), "items 1 1 1 2 0 0 0 0 0")


def test_no_answer_is_deleted_without_a_question(site):
    site.send(phq9("two", 12), phq9("two", 17, MORNING + DAY))
    moving = form_of(site, "two", "Save the correction").send(date="2026-03-02")
    question = asks(site, moving, "PHQ-9 12, dated 2026-03-02")
    asks(site, form_of(site, "two", "Remove this answer").send(), "PHQ-9 17, dated 2026-03-03")
    site.send(phq9("two", 11))  # What the question named is no longer what would be lost.
    question = asks(site, question.send(), "PHQ-9 11, dated 2026-03-02")
    assert [each.score for each in answers(site, "two")] == [11, 17]
    assert question.send().status_code == 303
    assert [each.score for each in answers(site, "two")] == [17]


def test_a_later_phq2_of_the_same_date_is_not_the_label(site):
    later = Label("filed", "depression", MORNING + 3_600_000, None, "PHQ-2", 0)
    site.send(phq9("typed"), phq9("filed"), later, phq9("filed", 3, MORNING - DAY))
    form = form_of(site, "typed", "Add the label")
    assert form.send(answer="PHQ-2", score="0", date="2026-03-02").status_code == 303
    for person in ("typed", "filed"):
        assert "Positive (PHQ-9: 12)" in site.admin.words("/participants", search=person)
        page = site.admin.words("/participant", id=person)
        assert "(PHQ-2: 0) 2026-03-02, on which the PHQ-9 counts instead" in page
        assert "the one that counts" not in page and "latest date counts" not in page
    labels = latest_labels({site.partition: ["typed", "filed"]}, Study(), site.store.now_ms())
    assert labels == {"depression": {"typed": True, "filed": True}}


def test_nor_is_it_in_a_file_that_text_models_are_tested_on(tmp_path):
    rows = "p,depression,2026-03-02T09:30Z,PHQ-9,12\np,depression,2026-03-02T10:30Z,PHQ-2,0\n"
    (tmp_path / "truth.csv").write_text(f"participant,task,time,instrument,score\n{rows}")
    assert load_verdicts(tmp_path / "truth.csv", None, Study(), print)[1] == {"p": True}


@pytest.mark.parametrize(
    "toml",
    [
        "[labels.cutoffs]\nEPDS = 13",
        "[labels.instruments.EPDS]\ntask='depression'\nitems=10\ngreatest_answer=3\ncutoff=13",
    ],
)
def test_nor_does_it_outrank_a_studys_own_instrument(tmp_path, toml):
    rows = "p,depression,2026-03-02T09:30Z,EPDS,20\np,depression,2026-03-02T10:30Z,PHQ-2,0\n"
    (tmp_path / "truth.csv").write_text(f"participant,task,time,instrument,score\n{rows}")
    (tmp_path / "study.toml").write_text(toml)
    study = load_study(tmp_path / "study.toml")
    assert load_verdicts(tmp_path / "truth.csv", None, study, print)[1] == {"p": True}


def test_an_older_tab_leaves_a_newer_link_alone(site):
    site.send(enrolment("linked"))
    make = form_of(site, "linked", "Make a consent link")
    link_bluesky(site, "linked", "first.example")
    make.anew().send()
    unlink, cancel = (
        form_of(site, "linked", each) for each in ("Unlink", "Cancel the consent link")
    )
    link_bluesky(site, "linked", "second.example")
    token = ConsentLinks(site.store).make("linked", site.store.now_ms() + DAY)
    assert is_refused(site, unlink.send(), "was first.example", "is now second.example")
    assert is_refused(site, cancel.send()) and is_refused(site, make.send())
    assert [each.handle for each in links_of(site.store, "linked")] == ["second.example"]
    assert ConsentLinks(site.store).find(token)
