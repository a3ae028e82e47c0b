"""An Apache Kafka of these tests' own, which cleans its logs at once and may be restarted."""

import uuid
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from lowtide.config import Connections
from lowtide.local.apache_kafka import KafkaBroker
from lowtide.local.redis_server import LocalRedis
from tests.kafka.waiting import wait_until
from tests.servers import Servers
from tests.studies import live_studies

EAGER = {
    "log.initial.task.delay.ms": 100,
    "log.retention.check.interval.ms": 200,
    "log.cleaner.backoff.ms": 200,
    "log.segment.delete.delay.ms": 0,
}


@pytest.fixture(scope="session")
def broker(apache_kafka, tmp_path_factory):
    with KafkaBroker(tmp_path_factory.mktemp("kafka"), EAGER) as broker:
        yield broker


@pytest.fixture(scope="session")
def own_servers(broker, tmp_path_factory):
    with LocalRedis(tmp_path_factory.mktemp("redis")) as redis:
        yield Servers(broker.address, redis.url, None)


@pytest.fixture
def make_study(own_servers, tmp_path_factory):
    def new_connections(**settings):
        prefix = f"test-{uuid.uuid4().hex[:12]}"
        return Connections.local(
            kafka=own_servers.kafka, redis=own_servers.redis, prefix=prefix, **settings
        )

    with live_studies(new_connections, own_servers, tmp_path_factory) as make:
        yield make


@pytest.fixture
def study(make_study):
    """A study with one partition and no worker yet."""
    return make_study(partitions=1)


@pytest.fixture
def configure(study):
    """Changes the settings of one of the study's topics, and waits until the broker has them."""

    def change(topic, settings):
        name = study.connections.topics.full(topic)
        admin.alter_configs([ConfigResource("topic", name, settings)], incremental=True)

        def held():
            found = admin.describe_configs([ConfigResource("topic", name)])["topic"][name]
            return {key: about["value"] for key, about in found.items()}

        wait_until(lambda: settings.items() <= held().items())

    with closing(KafkaAdminClient(bootstrap_servers=study.connections.kafka)) as admin:
        yield change
