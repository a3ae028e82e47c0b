"""Every Kafka client, through a proxy that wants TLS and SASL."""

import asyncio
import logging

import pytest

from lowtide.agents.relay import Relay
from lowtide.client import Producer, Subscriber
from lowtide.client.admin import Cluster
from lowtide.client.progress import Tracker
from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.local.children import Child
from tests.samples import LOW_POST, PLAIN_POST, posts
from tests.security.proxy import MECHANISMS, PASSWORD, USER, secured
from tests.security.secured import as_variables
from tests.studies import LOWTIDE, clean_environment, lowtide
from tests.web.phones import BEARER, TOKEN, serving

LOGIN = {"kafka_user": USER, "kafka_password": PASSWORD}


def test_a_study_runs_on_secured_servers_with_its_secrets_in_files(
    broker, authority, redis_settings, tmp_path, monkeypatch
):
    with secured(broker, authority.server_context(), MECHANISMS) as (address, clients):
        settings = {"kafka": address, "hash_key": "s3cret" * 3, "gateway_token": TOKEN}
        settings |= LOGIN | authority.settings("kafka") | redis_settings
        variables = as_variables(settings, tmp_path)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        environment, log = clean_environment() | variables, tmp_path / "log"
        assert lowtide("init", env=environment).stderr == ""
        with Child([*LOWTIDE, "worker"], environment, log), Cluster(Connections()) as cluster:
            with Producer() as producer:
                for post in posts("ann", [PLAIN_POST] * 20 + [LOW_POST] * 5):
                    producer.send(post)
            with serving(environment, log) as gateway:
                body = encode(*posts("bo", [PLAIN_POST]))
                assert gateway.post("/v1/events", content=body, headers=BEARER).is_success
            store = Connections().open_store()
            Tracker(cluster, store).settle()
            with Subscriber(group="clinic", follow=False) as subscriber:
                assert {alert.participant for alert in subscriber} == {"ann"}
            for command in (["classify", "--once"], ["status"], ["export"], ["withdraw", "bo"]):
                done = lowtide(*command, env=environment)
                assert done.returncode == 0, done.stderr
                assert "s3cret" not in done.stdout + done.stderr
    assert [name for partition in store for name in partition.roster()] == ["ann"]
    assert {f"lowtide-{name}" for name in ("admin", "client", "worker", "relay")} <= clients
    assert "s3cret" not in log.read_text()


@pytest.mark.parametrize(
    ("tls", "mechanism"), [(True, None), (False, "PLAIN"), *((True, m) for m in MECHANISMS)]
)
def test_both_libraries_log_in_and_log_no_password(broker, authority, caplog, tls, mechanism):
    async def start_relay():
        relay = Relay(connections)
        await relay.start()
        await relay.stop()

    caplog.set_level(logging.DEBUG)
    settings = authority.settings("kafka") if tls else {"kafka_tls": False}
    settings |= LOGIN | {"kafka_mechanism": mechanism.lower()} if mechanism else {}
    context = authority.server_context() if tls else None
    with secured(broker, context, [mechanism] if mechanism else []) as (address, clients):
        connections = Connections(kafka=address, **settings)
        with Cluster(connections) as cluster:
            assert len(cluster.extents([topics.POSTS])) == 2
        asyncio.run(start_relay())
    assert clients == {"lowtide-admin", "lowtide-relay"}
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("password", "refused the user or password"),
        ("plain password", "refused the user or password"),
        ("mechanism", "does not offer SCRAM-SHA-256"),
        ("ca", "certificate .* is not trusted"),
        ("host", "not trusted .*mismatch"),
        ("client certificate", "LOWTIDE_KAFKA_CERT"),
        ("no user", "LOWTIDE_KAFKA_USER"),
        ("no tls", "TLS"),
    ],
)
def test_a_refusal_names_its_cause(broker, authority, stranger, monkeypatch, mistake, message):
    monkeypatch.setattr("lowtide.client.connect._BOOTSTRAP_TIMEOUT_MS", 200)
    offered = ["PLAIN", "SCRAM-SHA-512"]
    with secured(broker, authority.server_context(), offered) as (address, clients):
        wrong = {
            "password": {"kafka_password": "wrong s3cret"},
            "plain password": {"kafka_password": "wrong s3cret", "kafka_mechanism": "PLAIN"},
            "mechanism": {"kafka_mechanism": "SCRAM-SHA-256"},
            "ca": {"kafka_ca": stranger.ca},
            "host": {"kafka": address.replace("127.0.0.1", "localhost")},
            "client certificate": {"kafka_cert": stranger.cert, "kafka_key": stranger.key},
            "no user": dict.fromkeys(LOGIN),
            "no tls": dict.fromkeys(authority.settings("kafka")) | {"kafka_tls": False},
        }[mistake]
        settings = {"kafka": address} | LOGIN | authority.settings("kafka") | wrong
        with pytest.raises(ConnectionError, match=message) as refusal:
            Cluster(Connections(**settings))
    assert not clients
    assert "s3cret" not in str(refusal.value)
    assert "No Kafka broker answers" not in str(refusal.value)
