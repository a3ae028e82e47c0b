"""Linking accounts in the console, against stand-ins for the services."""

import html
import re
from datetime import date
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from msgspec.structs import replace

from lowtide.config import Connections
from lowtide.connectors.registry import open_connector
from lowtide.events.inputs import Enrolment, Withdrawal
from lowtide.status.links import links_of
from lowtide.store.lifecycle import own_copy
from lowtide.store.links import LINKS, LinkStore, PollState
from lowtide.store.study.consent_links import ConsentLinks
from lowtide.store.study.services import PollerStore
from lowtide.web.views.links import SERVICES, person_links, study_links
from lowtide.web.views.study import StudyView
from tests.connectors.stand_ins.bluesky import BlueskyStandIn
from tests.connectors.stand_ins.google_health import GoogleHealthStandIn
from tests.connectors.stand_ins.mastodon import MastodonStandIn
from tests.connectors.stand_ins.redcap import RedcapStandIn
from tests.samples import at
from tests.studies import Folded, live_studies
from tests.web.phones import serving
from tests.web.staff import HOSTILE, HOSTILE_ID, signed_in, visible

pytestmark = pytest.mark.xdist_group("links")

PUBLIC_ADDRESS = "http://127.0.0.1:1"
"""Stands for a proxy's address. `Browser` takes its requests to the console instead."""


@pytest.fixture(scope="module")
def site(new_connections, servers, tmp_path_factory):
    with (
        GoogleHealthStandIn() as google,
        MastodonStandIn() as mastodon,
        BlueskyStandIn() as bluesky,
        RedcapStandIn() as redcap,
        live_studies(new_connections, servers, tmp_path_factory) as make,
    ):
        bluesky_toml = bluesky.study_toml[bluesky.study_toml.index("[connect.bluesky]") :]
        study = make(mastodon.study_toml + bluesky_toml + google.study_toml + redcap.study_toml, 1)
        worker, log = Folded(study.connections, study.study), study.folder / "serve.log"
        settings = {"LOWTIDE_TOKEN_KEY": "k" * 32, "LOWTIDE_CONSOLE_URL": PUBLIC_ADDRESS}

        def enrol(person, sources=None, time=0):
            time += at("2026-03-01T00:00")
            worker.send([Enrolment(person, time, date(2026, 3, 2), None, None, sources)])

        with serving(study.environment | google.environment | settings, log) as client:
            address = str(client.base_url)
            yield SimpleNamespace(
                google=google,
                mastodon=mastodon,
                bluesky=bluesky,
                study=study,
                store=study.store,
                log=log,
                address=address,
                enrol=enrol,
                withdraw=lambda person: worker.send([Withdrawal(person, at("2026-05-01T00:00"))]),
                admin=signed_in(study.store, address, "ada", "administrator"),
                reviewer=signed_in(study.store, address, "ray", "reviewer"),
            )


class Browser:
    """A participant, who is not signed in."""

    def __init__(self, site):
        self.google = site.google
        self.http = httpx.Client(base_url=site.address, timeout=60, trust_env=False)

    def open(self, url):
        return self.http.get(url.removeprefix(PUBLIC_ADDRESS))

    def decide(self, url, user, decision="allow", withheld="nothing"):
        """Go from the consent link through Google's page, and return the way back."""
        onward = html.unescape(re.search('href="(/consent/start.+?)"', self.open(url).text)[1])
        self.asked = dict(parse_qsl(urlsplit(self.open(onward).headers["location"]).query))
        form = self.asked | {"user": user, "decision": decision}
        form["granted"] = [each for each in self.asked["scope"].split() if withheld not in each]
        return self.http.post(f"{self.google.url}/consent", data=form).headers["location"]

    def come_back(self, callback):
        end = self.open(callback).headers["location"]
        assert re.fullmatch(r"/consent/end\?outcome=\w+", end)
        return visible(self.open(end).text)


def consent_link(site, person, **fields):
    made = site.admin.post("/participant/consent-link", participant=person, **fields)
    assert made.status_code == 200, visible(made.text)
    return re.search('id="made">(.+?)<', made.text)[1]


def link_handle(site, person, handle, service="mastodon", confirmed="true"):
    fields = {"participant": person, "service": service, "handle": handle, "confirmed": confirmed}
    return site.admin.post("/participant/link", **fields)


def linked(site, person):
    return [each.service for each in links_of(site.store, person)]


@pytest.mark.parametrize("service", ["mastodon", "bluesky"])
def test_a_handle_is_linked_and_unlinked_for_someone_who_has_sent_nothing(site, service):
    person, title = f"{HOSTILE_ID}{service}", service.capitalize()
    site.enrol(person)
    handle = getattr(site, service).add_account("annwrites")
    assert link_handle(site, person, handle, service, confirmed="false").status_code == 422
    assert linked(site, person) == []

    assert link_handle(site, person, f" {handle} ", service).status_code == 303
    assert "annwrites" in site.admin.words("/participant", id=person)
    for_reviewer = site.reviewer.words("/participant", id=person)
    assert f"{title} Waiting No poll has finished yet" in for_reviewer
    assert "annwrites" not in for_reviewer and "Unlink" not in for_reviewer

    site.admin.post("/participant/unlink", participant=person, service=service)
    assert linked(site, person) == []
    log = site.admin.words("/audit", participant=person)
    assert f"ada linked {title}, confirming consent" in log and f"ada unlinked {title}" in log
    assert b"annwrites" not in site.study.dump()


def test_a_handle_that_is_unknown_or_another_participants_is_refused(site):
    handle = site.mastodon.add_account("taken")
    site.enrol("first")
    site.enrol("second")
    link_handle(site, "first", handle)
    assert "another participant" in link_handle(site, "second", handle).text
    assert link_handle(site, "second", handle.replace("taken", "nobody")).status_code == 422
    assert linked(site, "second") == []


def test_nothing_is_linked_without_consent_or_after_a_withdrawal(site):
    handle = site.mastodon.add_account("unwilling")
    site.enrol("phone-only", ["phone"])
    site.enrol("gone")
    site.withdraw("gone")
    for person, status in (("phone-only", 422), ("gone", 404), ("never-seen", 404)):
        assert link_handle(site, person, handle).status_code == status
        made = site.admin.post("/participant/consent-link", participant=person)
        assert made.status_code == status
        assert linked(site, person) == [] and ConsentLinks(site.store).of(person) is None
    page = site.admin.words("/participant", id="phone-only")
    assert "no consent to posts" in page and "Make a consent link" not in page


def test_a_consent_link_asks_for_the_consented_sources_and_works_once(site):
    site.enrol("p-walker", ["steps", "posts"])
    url, browser = consent_link(site, "p-walker"), Browser(site)
    page = browser.open(url)
    assert "Your steps" in page.text and "from 2 March 2026" in page.text
    assert "sleep" not in page.text and "heart" not in page.text
    assert page.headers["referrer-policy"] == "no-referrer"

    callback = browser.decide(url, "walker")
    assert browser.asked["scope"].endswith(".activity_and_fitness.readonly")
    assert " " not in browser.asked["scope"]
    token, code = url.partition("=")[2], dict(parse_qsl(urlsplit(callback).query))["code"]
    assert "p-walker" not in url + page.text + callback and token not in str(browser.asked)
    assert token.encode() not in site.study.dump()
    assert "Your account is linked" in browser.come_back(callback)

    assert linked(site, "p-walker") == ["google_health"]
    assert browser.open(url).status_code == 410
    assert "(the participant) linked Google" in site.admin.words("/audit", participant="p-walker")
    assert token not in site.log.read_text() and code not in site.log.read_text()


def test_of_two_browsers_with_one_link_only_the_first_back_links(site):
    site.enrol("twice")
    url, one, other = consent_link(site, "twice"), Browser(site), Browser(site)
    first, second = one.decide(url, "twice-1"), other.decide(url, "twice-2")
    assert "was not linked" in other.come_back(first)
    assert "was not linked" in Browser(site).come_back(first)
    assert "is linked" in one.come_back(first)
    assert "does not work" in other.come_back(second)
    assert LINKS.of(site.store.partition(0), "twice")["google_health"].account.id == "twice-1"


def test_a_refusal_ends_the_link_and_is_logged(site):
    site.enrol("declines")
    url, browser = consent_link(site, "declines"), Browser(site)
    assert "Nothing was shared" in browser.come_back(browser.decide(url, "declines", "deny"))
    assert browser.open(url).status_code == 410 and linked(site, "declines") == []
    assert "declined to link" in site.admin.words("/audit", participant="declines")


def test_staff_are_told_of_a_refusal_until_the_person_links_or_withdraws(site):
    def told(person):
        pages = (site.reviewer.words(path, id=person) for path in ("/participant", "/completeness"))
        return [
            "declined to link" in next(pages),
            f"{person} · Google Health Declined" in next(pages),
        ]

    for person in ("says-no", "says-no-twice"):
        site.enrol(person)
        browser = Browser(site)
        browser.come_back(browser.decide(consent_link(site, person), person, "deny"))
    assert told("says-no") == [True, True]
    assert "Declined: says-no did not" in site.study.run("status").stdout
    assert "google_health" in own_copy(site.store.partition(0), "says-no", "UTC")["declined_links"]
    browser.come_back(browser.decide(consent_link(site, "says-no"), "says-no"))
    assert told("says-no") == [False, False]
    site.withdraw("says-no-twice")
    assert b"says-no-twice" not in site.study.dump(outbox=False)


def test_someone_who_does_not_share_steps_is_told_so_and_can_mend_it(site):
    site.enrol(person := "sleeper", ["steps", "sleep"])
    url, browser = consent_link(site, person), Browser(site)
    page = browser.come_back(browser.decide(url, person, withheld="activity"))
    assert "Your steps" in page and "slept" not in page and "nothing more to do" not in page
    found = LINKS.of(site.store.partition(0), person)["google_health"]
    LinkStore(site.store.partition(0)).advance(found, replace(found.state, succeeded_at=1))
    for path in ("/participant", "/completeness"):
        page = site.reviewer.words(path, id=person)
        assert re.search("Failing Last success.{30,60}has not shared steps", page)
    again = browser.decide("/consent/end?outcome=unshared", person)
    assert "nothing more to do" in browser.come_back(again)
    assert "Failing" not in site.reviewer.words("/participant", id=person)
    assert browser.open(url).status_code == 410
    site.enrol(person, time=1)
    assert "heart rate, " in links_of(site.store, person)[0].problem
    site.withdraw(person)


def test_a_failure_is_shown_to_staff_and_the_link_can_be_tried_again(site):
    site.enrol("unlucky")
    url, browser = consent_link(site, "unlucky"), Browser(site)
    site.google.fail(503, path="/token")
    assert "was not linked" in browser.come_back(browser.decide(url, "unlucky"))
    assert "Their last attempt failed" in site.reviewer.words("/participant", id="unlucky")
    assert "is linked" in browser.come_back(browser.decide(url, "unlucky"))


@pytest.mark.parametrize("end", ["withdrawn", "narrowed", "cancelled", "unlinked", "replaced"])
def test_a_link_that_ends_while_its_holder_is_at_google_links_nothing(site, end):
    site.enrol(end)
    url, browser = consent_link(site, end), Browser(site)
    callback, digest = browser.decide(url, end), ConsentLinks(site.store).of(end).digest
    form = {"participant": end, "service": "google_health"}
    {
        "withdrawn": lambda: site.withdraw(end),
        "narrowed": lambda: site.enrol(end, ["posts"], time=1),
        "cancelled": lambda: site.admin.post("/participant/consent-link/cancel", **form),
        "unlinked": lambda: site.admin.post("/participant/unlink", **form),
        "replaced": lambda: consent_link(site, end, replaces=digest),
    }[end]()
    assert "does not work" in browser.come_back(callback)
    assert browser.open(url).status_code == 410 and linked(site, end) == []


def test_a_withdrawal_during_the_exchange_revokes_the_new_token(site, monkeypatch):
    site.enrol("leaves-late")
    url, browser, answer = consent_link(site, "leaves-late"), Browser(site), site.google.answer
    callback = browser.decide(url, "late")

    def withdrawing(method, path, *rest):
        if path == "/token":
            site.withdraw("leaves-late")
        return answer(method, path, *rest)

    monkeypatch.setattr(site.google, "answer", withdrawing)
    assert "does not work" in browser.come_back(callback)
    assert "late" in site.google.revoked
    assert b"leaves-late" not in site.study.dump(outbox=False)


def test_a_link_expires_after_a_week_and_a_reload_does_not_replace_it(site):
    site.enrol("slow")
    url, redis = consent_link(site, "slow"), site.store.redis
    assert site.admin.post("/participant/consent-link", participant="slow").status_code == 409
    assert Browser(site).open(url).status_code == 200
    keys = redis.keys(f"{site.store.prefix}:v1:consent-*")
    assert {round(redis.ttl(key) / 86_400) for key in keys} == {7}
    expired = ConsentLinks(site.store).make("slow", site.store.now_ms() - 1)
    for token in (expired, "", "é"):
        assert Browser(site).open(f"/consent?token={token}").status_code == 410


def test_both_pages_show_the_last_success_and_what_to_do(site):
    site.enrol("broken")
    link_handle(site, "broken", site.mastodon.add_account("broken"))
    links, poller = LinkStore(site.store.partition(0)), PollerStore(site.store)
    found, then = LINKS.of(site.store.partition(0), "broken")["mastodon"], at("2026-04-05T06:07")
    links.advance(found, replace(found.state, succeeded_at=then, problem=f"Mend {HOSTILE}"))
    poller.turn_on(["redcap"])
    site.store.redis.hset(f"{site.store.prefix}:v1:poller", "owner", "me")
    assert poller.save("me", "redcap", PollState(problem="Ask for a new token."))

    for path in ("/participant", "/completeness"):
        page = site.reviewer.words(path, id="broken")
        assert f"Mastodon Failing Last success: 2026-04-05 06:07 UTC . Mend {HOSTILE}" in page
        assert re.search("REDCap .{20,30}Failing No poll has finished yet. Ask for a new", page)
        assert "The poller is down" in page
    assert "2 links are failing" in page and "the failing first broken" in page


def test_a_study_that_polls_nothing_has_nothing_to_show(folded):
    study = folded()
    view = StudyView(study.store, study.study)
    assert person_links(view, "p1") is None and study_links(view, 1) is None


@pytest.mark.parametrize("service", ["google_health", "mastodon", "bluesky"])
def test_the_console_knows_each_service_as_its_connector_does(site, service):
    connections = Connections.local(google_client_secret="a secret")
    connector = open_connector(service, site.study.study, connections)
    assert SERVICES[service] == (service.replace("_", " ").title(), connector.sources)
