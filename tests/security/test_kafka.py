"""Every Kafka client, on an Apache Kafka that wants TLS, SASL and the documented ACLs."""

import asyncio
import logging
from contextlib import closing

import pytest
from aiokafka import AIOKafkaProducer

from lowtide.admin.purge import purge, unread
from lowtide.client import Producer, Subscriber
from lowtide.config import Connections, Study
from lowtide.config.study import TopicSettings
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.kafka.admin import Cluster
from lowtide.kafka.reader import RecordReader
from lowtide.kafka.writer import ProducerRecord, SharedWriter
from lowtide.local.children import Child
from lowtide.local.redis_server import LocalRedis
from lowtide.monitoring.status_poller import StatusPoller
from lowtide.status.progress import ProgressTracker
from tests.kafka.waiting import wait_until
from tests.samples import LOW_POST, PLAIN_POST, posts
from tests.security.secured import as_variables
from tests.security.secured_kafka import GROUP, LEAN, MECHANISMS, PASSWORD, secured_kafka
from tests.studies import LOWTIDE, clean_environment, lowtide
from tests.web.phones import BEARER, TOKEN, serving

pytestmark = pytest.mark.xdist_group("secured_kafka")


@pytest.fixture(scope="module")
def listeners(apache_kafka, authority, tmp_path_factory):
    with secured_kafka(tmp_path_factory.mktemp("kafka"), authority) as addresses:
        yield addresses


@pytest.fixture(scope="module")
def login(listeners, authority):
    """Gives a user's settings for the listener that wants a certificate and a password."""

    def settings(user):
        given = {"kafka": listeners["BOTH"], "kafka_user": user, "kafka_password": PASSWORD}
        return given | authority.settings("kafka")

    with Cluster(Connections.local(**settings("operator"))) as cluster:
        cluster.create_topics(TopicSettings(partitions=2))
    return settings


@pytest.fixture
def become(login, monkeypatch, tmp_path):
    """Sets this process's variables to a user's, with secrets in files, and returns them all."""

    def change(user, **settings):
        variables = as_variables(login(user) | settings, tmp_path)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return clean_environment() | variables

    return change


def succeed(environment, *command):
    done = lowtide(*command, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "s3cret" not in done.stdout + done.stderr
    return done


def purge_at_once():
    connections = Connections()
    store = connections.open_store()
    with Cluster(connections) as cluster:
        ends = ProgressTracker(cluster, store).ends
        return purge(connections, store, Study(), ends, store.now_ms(), at_once=True)


@pytest.mark.slow
def test_each_role_does_its_work_with_the_documented_acls(become, redis_settings, tmp_path):
    def role(user):
        return become(user, hash_key="s3cret" * 3, gateway_token=TOKEN, **redis_settings)

    log = tmp_path / "log"
    assert succeed(role("operator"), "init").stderr == ""
    with Child([*LOWTIDE, "worker"], role("workers"), log) as worker:
        role("producer")
        with Producer() as producer:
            for post in posts("ann", [PLAIN_POST] * 20 + [LOW_POST] * 5):
                producer.send(post)
        with serving(role("serve"), log) as gateway:
            body = encode(*posts("bo", [PLAIN_POST])) + b"\n{"
            assert gateway.post("/v1/events", content=body, headers=BEARER).status_code < 500
            wait_until(lambda: gateway.get("/readyz").is_success)
        role("operator")
        store = Connections().open_store()
        with Cluster(Connections()) as cluster:
            ProgressTracker(cluster, store).settle()
        assert sum(partition.participant_count() for partition in store) == 2

        role("subscriber")
        with Subscriber(group=GROUP, follow=False) as subscriber:
            alerts = list(subscriber)
        assert {alert.participant for alert in alerts} == {"ann"}
        role("notifier")
        with StatusPoller(Connections()) as poller:
            wait_until(poller.is_flowing)
        for command in (["classify", "--once"], ["export"]):
            assert "Kafka" not in succeed(role("job"), *command).stderr
        for command in (["status"], ["export", "--participant", "bo"], ["withdraw", "bo"]):
            succeed(role("operator"), *command)
        assert "may have unread alerts" in unread(Connections(), store)[0]
        with pytest.raises(
            OSError, match=r"ACLs do not let this user run the purge.*Redis did not"
        ):
            purge_at_once()
        become("purge", hash_key="s3cret" * 3, **redis_settings | {"redis_user": "purge"})
        assert unread(Connections(), store) == ["The study has 1 unresolved dead letter."]
        assert purge_at_once() > 25
        assert worker.alive
    assert [name for partition in store for name in partition.roster()] == ["ann"]
    assert "s3cret" not in log.read_text()
    assert "Authorization" not in log.read_text()


@pytest.mark.slow
def test_work_goes_on_without_the_rights_that_serve_only_checks(become, tmp_path):
    with LocalRedis(tmp_path) as redis:

        def role(user):
            return become(f"{LEAN}-{user}", prefix=LEAN, redis=redis.url)

        for command in ("init", "init", "status"):
            succeed(role("operator"), command)
        for command in (["classify", "--once"], ["export"]):
            succeed(role("job"), *command)
        with serving(role("serve"), tmp_path / "log") as gateway:
            wait_until(lambda: gateway.get("/readyz").is_success)


@pytest.mark.parametrize("user", ["nobody", "subscriber", "job"])
def test_a_user_who_may_not_write_is_told_so(become, user):
    become(user)
    with pytest.raises(OSError, match="ACLs do not let this user write"), Producer() as producer:
        producer.send(*posts("ann", [PLAIN_POST]))
    with (
        closing(SharedWriter(Connections())) as writer,
        pytest.raises(ConnectionError, match="ACLs do not let this user write"),
    ):
        writer.write([ProducerRecord(topics.POSTS, "ann", b"{}")])


@pytest.mark.parametrize(
    ("user", "wanted", "group", "message"),
    [
        ("subscriber", topics.POSTS, None, "ACLs may hide the topic"),
        ("producer", topics.POSTS, None, "ACLs do not let this user read lowtide.posts"),
        ("subscriber", topics.TEXT_ALERTS, "other", "ACLs do not .* in the group other"),
    ],
)
def test_a_user_who_may_not_read_is_told_so(become, user, wanted, group, message):
    become(user)
    with (
        pytest.raises(OSError, match=message),
        RecordReader(Connections(), [wanted], group) as reader,
    ):
        next(reader.read(follow=True))


@pytest.mark.parametrize(("user", "command"), [("nobody", "init"), ("operator", "worker")])
def test_a_command_without_its_rights_names_the_acls(become, tmp_path, user, command):
    with LocalRedis(tmp_path) as redis:
        environment, log = become(user, redis=redis.url), tmp_path / "log"
        Connections().open_store().register(2)
        with Child([*LOWTIDE, command], environment, log) as child:
            wait_until(lambda: not child.alive)
    assert "ACLs" in log.read_text()


@pytest.mark.parametrize(
    ("listener", "mechanism"),
    [("TLS", None), ("SASL", "PLAIN"), *(("BOTH", mechanism) for mechanism in MECHANISMS)],
)
def test_both_libraries_log_in_and_log_no_password(
    listeners, login, authority, caplog, listener, mechanism
):
    async def partitions_by_aiokafka():
        async with AIOKafkaProducer(**connections.kafka_options()) as producer:
            return await producer.partitions_for("lowtide.posts")

    caplog.set_level(logging.DEBUG)
    settings = {"kafka_tls": False} if listener == "SASL" else authority.settings("kafka")
    if mechanism:
        settings |= {"kafka_user": "operator", "kafka_password": PASSWORD}
        settings |= {"kafka_mechanism": mechanism.lower()}
    connections = Connections(kafka=listeners[listener], **settings)
    with Cluster(connections) as cluster:
        assert len(cluster.extents([topics.POSTS])) == 2
    assert asyncio.run(partitions_by_aiokafka()) == {0, 1}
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
        ("no client certificate", "LOWTIDE_KAFKA_CERT"),
        ("no user", "LOWTIDE_KAFKA_USER"),
        ("needless user", "LOWTIDE_KAFKA_USER"),
        ("no tls", "TLS"),
        ("needless tls", "TLS"),
    ],
)
def test_a_refusal_names_its_cause(listeners, login, stranger, monkeypatch, mistake, message):
    monkeypatch.setattr("lowtide.kafka.connect._BOOTSTRAP_TIMEOUT_MS", 300)
    clear = dict.fromkeys(stranger.settings("kafka")) | {"kafka_tls": False}
    wrong = {
        "password": {"kafka_password": "wrong s3cret"},
        "plain password": {"kafka_password": "wrong s3cret", "kafka_mechanism": "PLAIN"},
        "mechanism": clear | {"kafka": listeners["SASL"], "kafka_mechanism": "SCRAM-SHA-256"},
        "ca": {"kafka_ca": stranger.ca},
        "host": {"kafka": listeners["BOTH"].replace("127.0.0.1", "localhost")},
        "client certificate": {"kafka_cert": stranger.cert, "kafka_key": stranger.key},
        "no client certificate": dict.fromkeys(["kafka_cert", "kafka_key", "kafka_key_password"]),
        "no user": {"kafka_user": None, "kafka_password": None},
        "needless user": {"kafka": listeners["TLS"]},
        "no tls": clear,
        "needless tls": {"kafka": listeners["SASL"]},
    }[mistake]
    with pytest.raises(ConnectionError, match=message) as refusal:
        Cluster(Connections(**login("operator") | wrong))
    assert "s3cret" not in str(refusal.value)
    assert "No Kafka broker answers" not in str(refusal.value)
