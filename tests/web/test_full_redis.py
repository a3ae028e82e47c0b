"""Withdrawals while Redis is at its maxmemory, and refuses the samples that keep arriving."""

import secrets

import pytest
from redis import OutOfMemoryError

from lowtide.admin.accounts import COMMAND_LINE, set_codes
from lowtide.client import Steps, StepsSample, Withdrawal
from lowtide.config import Connections
from lowtide.events import topics
from lowtide.local.redis_server import LocalRedis
from lowtide.results.reader import has_withdrawn
from lowtide.status.progress import wait_until_zero
from tests.samples import DAY, LOW_POST, at, posts
from tests.studies import live_studies
from tests.up import eventually
from tests.web.phones import serving
from tests.web.staff import Staffer, logged, quick_account
from tests.web.test_sign_in import RFC_KEY, code_of

NOON = at("2026-03-02T12:00")
LEAVERS = ("by-command", "by-console", "by-message")


@pytest.fixture
def study(servers, tmp_path, tmp_path_factory):
    with LocalRedis(tmp_path) as redis:

        def connections(**settings):
            prefix = f"full-{secrets.token_hex(6)}"
            return Connections(kafka=servers.kafka, redis=redis.url, prefix=prefix, **settings)

        with live_studies(connections, servers, tmp_path_factory) as make:
            yield make(partitions=1)


@pytest.mark.slow
def test_every_way_to_withdraw_erases_while_samples_fail_for_lack_of_memory(study):
    store, redis = study.store, study.store.redis
    study.start("worker")
    for person in (*LEAVERS, "stays"):
        study.send([Steps(person, [StepsSample(NOON, 7)]), *posts(person, [LOW_POST] * 4)])
    study.tracker.settle()
    quick_account(store, "ada", "administrator")
    set_codes(store, "ada", RFC_KEY, COMMAND_LINE)
    redis.set("ballast", bytes(8_000_000))  # More than the withdrawals can free.
    redis.config_set("maxmemory", 4_000_000)
    study.send([Steps("stays", [StepsSample(NOON + DAY, 9)])])
    eventually(lambda: (study.folder / "log").read_text().count("OutOfMemoryError") > 1)

    assert study.run("withdraw", "by-command").returncode == 0
    study.send([Withdrawal("by-message", NOON)])
    with serving(study.environment, study.folder / "serve.log") as client:
        admin = Staffer(str(client.base_url))
        assert admin.sign_in("ada").status_code == 303
        assert admin.post("/sign-in/code", code=code_of(RFC_KEY)).status_code == 303
        assert "by-console" in admin.people("/") and "by-console" in admin.people("/participants")
        form = admin.form("/participant?id=by-console", "/participant/withdraw")
        done = admin.http.post("/participant/withdraw", data=form | {"confirmation": "by-console"})
        assert "withdraw" in admin.words(done.headers["location"])
    eventually(lambda: all(has_withdrawn(store, person) for person in LEAVERS))
    wait_until_zero(store.partition(0).outbox_depth, lambda: None, 60)

    with pytest.raises(OutOfMemoryError):
        redis.set("anything", 1)
    assert not any(redis.scan_iter("*by-*")) and store.partition(0).roster() == ["stays"]
    latest = {record.key: record.value for record in study.records(*topics.COMPACTED)}
    assert {key.split(b"/")[0] for key, value in latest.items() if value} == {b"stays"}
    assert len(logged(store, "withdrew a participant")) == 2

    redis.config_set("maxmemory", 0)
    study.tracker.settle()
    assert study.features().xs("day", level="epoch")["steps_total"].tolist() == [7, 9]
