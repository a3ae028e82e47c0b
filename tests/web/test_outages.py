"""The console while Kafka is down or Redis is frozen, on servers of its own."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.inputs import Enrolment
from lowtide.local.redis_server import LocalRedis
from tests.faulty_servers import FaultyBroker
from tests.studies import Folded, live_studies
from tests.web.browser import new_page, sign_in
from tests.web.phones import serving
from tests.web.staff import PASSWORD, Staffer, logged, quick_account, visible

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("outages")]

PRODUCE, REQUEST_TIMED_OUT = 0, 7


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with FaultyBroker() as broker, LocalRedis(tmp_path_factory.mktemp("redis")) as redis:

        def connections(**settings):
            return Connections(kafka=broker.address, redis=redis.url, **settings)

        with live_studies(connections, SimpleNamespace(broker=broker), tmp_path_factory) as make:
            study = make("[urgent]\nenabled = false", 1)
            Folded(study.connections, study.study).send([Enrolment("p", 0, date(2026, 1, 1))])
            quick_account(study.store, "ada", "administrator")
            with serving(study.environment, study.folder / "serve.log") as client:
                admin = Staffer(address := str(client.base_url))
                admin.sign_in("ada")
                form = admin.form("/participant?id=p", "/participant/withdraw")
                yield SimpleNamespace(
                    broker=broker,
                    redis=redis,
                    study=study,
                    address=address,
                    admin=admin,
                    save=lambda: admin.http.post(
                        "/participant/withdraw", data=form | {"confirmation": "p"}
                    ),
                )


def test_without_kafka_the_inbox_is_not_live_and_nothing_is_saved(site):
    with new_page() as page, ThreadPoolExecutor() as pool:
        sign_in(page, site.address, "ada", PASSWORD)
        expect(page.locator("#live")).to_contain_text("Live:")
        with site.broker.outage():
            enrol = {"participant": "q", "start": "2026-01-01", "sources": "steps"}
            savings = [
                pool.submit(site.save),
                pool.submit(site.admin.post, "/participant/enrol", **enrol),
            ]
            expect(page.locator("#live")).to_contain_text("Not live", timeout=10_000)
            assert "Kafka does not answer" in site.admin.words("/system")
            for page_after in (visible(each.result().text) for each in savings):
                assert "Nothing was saved" in page_after and "Kafka does not answer" in page_after
        expect(page.locator("#live")).to_contain_text("Live:", timeout=15_000)
    assert site.study.records(topics.PARTICIPANTS) == []


def test_a_save_that_kafka_does_not_confirm_is_not_called_lost(site):
    site.broker.fail_requests(PRODUCE, [REQUEST_TIMED_OUT] * 200)
    page = visible(site.save().text)
    assert "not known whether" in page and "Nothing was saved" not in page
    assert logged(site.study.store, "withdrew")
    left = site.broker.failures_left(PRODUCE)
    time.sleep(0.5)
    assert 0 < site.broker.failures_left(PRODUCE) == left  # Nothing is still trying.


def test_pages_answer_while_redis_is_frozen_and_recover(site):
    paths = ("/", "/models", "/participants", "/participant?id=p", "/completeness", "/system")
    os.kill(site.redis.process.pid, signal.SIGSTOP)
    with ThreadPoolExecutor(8) as pool:
        try:
            asked = [pool.submit(site.save), *(pool.submit(site.admin.http.get, p) for p in paths)]
            saved, *pages = (each.result(timeout=8) for each in asked)
        finally:
            os.kill(site.redis.process.pid, signal.SIGCONT)
    assert "Nothing was saved" in saved.text
    assert all(each.status_code == 503 and "Redis does not answer" in each.text for each in pages)
    for path in paths:
        site.admin.page(path)
