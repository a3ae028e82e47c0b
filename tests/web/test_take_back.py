"""An administrator takes back a wrongly linked account, and a wrongly mapped phone."""

import io
import time
import zipfile
from datetime import date
from types import SimpleNamespace

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from lowtide.client import Enrolment, Post, Screen, ScreenSample, Steps, StepsSample
from lowtide.config import load_study
from lowtide.connectors.connector import Account, Page
from lowtide.connectors.linking import link
from lowtide.connectors.poller import Poller
from lowtide.store import lifecycle
from lowtide.store.links import LINKS
from tests.connectors.stand_ins.mastodon import MastodonStandIn
from tests.samples import DAY, HOUR, LOW_POST, PLAIN_POST, numbered
from tests.studies import live_studies
from tests.web.browser import new_page, sign_in
from tests.web.phones import SECRETS, STUDY, android, serving
from tests.web.staff import PASSWORD, logged, signed_in, visible
from tests.web.tabs import open_form, question_in

pytestmark = pytest.mark.xdist_group("take_back_console")

YESTERDAY = (time.time_ns() // 1_000_000 // DAY - 1) * DAY
MAP = "device_id,participant\nown,cy\nlent,{}\n"


@pytest.fixture(scope="module")
def site(new_connections, servers, tmp_path_factory):
    with (
        MastodonStandIn() as mastodon,
        live_studies(new_connections, servers, tmp_path_factory) as make,
    ):
        study = make(f"feature_delay_s = 0.1\n{mastodon.study_toml}", 1)
        study.start("worker")
        (devices := study.folder / "devices.csv").write_text(MAP.format("cy"))
        study.send(Enrolment(person, 1, date(2026, 1, 1)) for person in ("ana", "bo", "cy", "di"))
        environment = study.environment | SECRETS | {"LOWTIDE_DEVICES": str(devices)}
        with serving(environment, study.folder / "serve.log") as client:
            admin = signed_in(study.store, str(client.base_url), "ada", "administrator")
            study.tracker.settle()
            yield SimpleNamespace(
                study=study, mastodon=mastodon, devices=devices, client=client, admin=admin
            )


def poll(site, person, service):
    poller, partition = (
        Poller(site.study.connections, site.study.study),
        site.study.store.partition(0),
    )
    deadline = time.monotonic() + 60
    while not LINKS.of(partition, person)[service].state.succeeded_at:
        assert time.monotonic() < deadline
        poller.step()
        poller.wait(0.02)
    poller.stop()
    site.study.tracker.settle()


def held(site, person):
    site.study.tracker.settle()
    return lifecycle.own_copy(site.study.store.partition(0), person, "UTC")


def own_copy(site, person):
    """Every file of the download, as one run of bytes."""
    with zipfile.ZipFile(
        io.BytesIO(site.admin.post("/export", participant=person).content)
    ) as zip_:
        return b"\n".join(map(zip_.read, zip_.namelist()))


def form(site, person, button):
    return open_form(site.admin, f"/participant?id={person}", button)


def test_a_wrong_account_leaves_the_score_the_inbox_and_the_copy_and_serves_its_owner(site):
    handle = site.mastodon.add_account("stranger")
    for number, text in enumerate([*[LOW_POST] * 6, "I am going to kill myself tonight."]):
        site.mastodon.add_post("stranger", f"{numbered(text, number)} Zebra.", YESTERDAY + number)
    site.study.send([Post("ana", "own", YESTERDAY + HOUR, PLAIN_POST)])
    site.study.tracker.settle()
    before = site.study.text_scores()
    fields = {"service": "mastodon", "handle": handle, "confirmed": "true"}
    site.admin.post("/participant/link", participant="ana", **fields)
    poll(site, "ana", "mastodon")
    assert len(site.admin.alert_links()) > 1 and b"Zebra" in own_copy(site, "ana")
    site.admin.post("/participant/unlink", participant="ana", service="mastodon")

    with new_page() as page:
        sign_in(page, f"{site.client.base_url}/participant?id=ana", "ada", PASSWORD)
        expect(page.get_by_role("listitem").filter(has_text=handle)).to_contain_text("7 posts")
        page.get_by_text("Take back data whose sender is unknown").click()
        found = Axe().run(page).response["violations"]
        assert not [each for each in found if each["impact"] in ("serious", "critical")]
        page.get_by_role("button", name="Take back what it sent: Mastodon").click()
        expect(page.get_by_role("main")).to_contain_text("Erased: its 7 posts")
        expect(page.get_by_role("main")).to_contain_text("alerts raised with it")
        assert site.study.text_scores() != before
        page.get_by_role("button", name="Take it back").click()
        expect(page.get_by_role("main")).to_contain_text("It is taken back.")

    assert not held(site, "ana")["alerts"] and not site.admin.alert_links()
    assert site.study.text_scores() == before
    assert not [word for word in (b"Zebra", b"stranger") if word in own_copy(site, "ana")]
    assert logged(site.study.store, "ada took back what a link or device sent")
    site.admin.post("/participant/link", participant="bo", **fields)
    poll(site, "bo", "mastodon")
    assert site.study.text_scores()["bo", "depression"].posts == 7


def test_the_unlink_form_takes_back_a_watchs_samples_and_linking_again_lets_them_in(
    site, monkeypatch
):
    class Watch:
        sources, limit = ("steps",), "100 per 1 second"

        def poll(self, poll):
            yield Page([Steps("di", [StepsSample(YESTERDAY, 99)])], b"done")

    def linked_steps():
        link(site.study.store, site.study.connections, "di", "google_health", Account("watch"))
        poll(site, "di", "google_health")
        return held(site, "di")["samples"]["steps"]["steps"]

    (file := site.study.folder / "watch.toml").write_text("[connect.google_health]\nclient_id='a'")
    monkeypatch.setattr(site.study, "study", load_study(file))
    monkeypatch.setattr("lowtide.connectors.poller.open_connector", lambda *_: Watch())
    site.study.send([Steps("di", [StepsSample(YESTERDAY, 7)])])
    assert linked_steps() == [99]
    question_in(site.admin, form(site, "di", "Take back what it sent, and unlink").send()).send()
    after = held(site, "di")
    assert (after["samples"]["steps"]["steps"], after["links"]) == ([7], {})
    assert linked_steps() == [99]


def test_a_wrongly_mapped_phone_is_taken_back_and_keeps_its_next_rows_for_its_owner(site):
    def upload(device, hour):
        rows = [{"timestamp": YESTERDAY + hour * HOUR, "screen_status": 1}]
        return site.client.post(f"{STUDY}/screen/insert", **android(device, rows)).status_code

    def hours(person):
        return [(t - YESTERDAY) // HOUR for t in held(site, person)["samples"]["screen"]["time"]]

    assert (upload("own", 1), upload("LENT", 2)) == (200, 200)
    site.study.send([Screen("cy", [ScreenSample(YESTERDAY + 3 * HOUR, "on")])])
    (file := site.study.folder / "screen.csv").write_text(
        f"device_id,timestamp,screen_status\nlent,{YESTERDAY + 4 * HOUR},1\n"
    )
    assert site.study.run("send", file, "--devices", site.devices).returncode == 0
    assert hours("cy") == [1, 2, 3, 4]
    marker = next(m for m, each in held(site, "cy")["senders"].items() if "lent" in each.label)
    asked = site.admin.post("/participant/take-back", participant="cy", sender=marker)
    assert "Take back what Device lent sent?" in visible(asked.text)
    assert question_in(site.admin, asked).send().status_code == 303

    assert upload("lent", 5) == 409 and hours("cy") == [1, 3]
    copy = own_copy(site, "cy")
    assert b"taken_back" in copy and b"%d" % (YESTERDAY + 2 * HOUR) not in copy
    assert form(site, "cy", "Accept it again").send().status_code == 303
    assert upload("lent", 6) == 200 and hours("cy") == [1, 3, 6]
    site.devices.write_text(MAP.format("bo") + "\n")
    assert upload("lent", 5) == 200 and hours("bo") == [5]
