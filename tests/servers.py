"""The Kafka and Redis that integration tests run against: one suite, three back ends.

The servers are shared and may be someone's own. Use a unique prefix, and never flush.
"""

import os
import socket
from contextlib import ExitStack, closing
from dataclasses import dataclass

import pytest

from lowtide.local.broker import LocalBroker
from lowtide.local.redis_server import LocalRedis

KAFKA_IMAGE = "apache/kafka:4.3.1"
REDIS_IMAGE = "redis:8.2"


@dataclass(frozen=True)
class Servers:
    kafka: str
    redis: str
    broker: LocalBroker | None
    """Creates topics on the local broker, which has no admin API. None on Apache Kafka."""


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Each server from its variable if set, else in Docker if an engine answers, else local."""
    kafka, redis = os.environ.get("LOWTIDE_KAFKA"), os.environ.get("LOWTIDE_REDIS")
    docker = not (kafka and redis) and docker_answers()
    broker = None
    with ExitStack() as stack:
        if not kafka and docker:
            kafka = start(stack, kafka_container, "127.0.0.1:{port}")
        elif not kafka:
            broker = stack.enter_context(LocalBroker())
            kafka = broker.address
        if not redis and docker:
            redis = start(stack, redis_container, "redis://127.0.0.1:{port}")
        elif not redis:
            redis = stack.enter_context(LocalRedis(tmp_path_factory.mktemp("redis"))).url
        yield Servers(kafka, redis, broker)


def docker_answers():
    import docker

    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


def start(stack, container, address):
    # Kafka has to advertise its port, so Docker cannot be left to choose one.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    stack.enter_context(container(port))
    return address.format(port=port)


def kafka_container(port):
    return loopback_container(KAFKA_IMAGE, 9092, port, "Kafka Server started").with_envs(
        KAFKA_NODE_ID="1",
        KAFKA_PROCESS_ROLES="broker,controller",
        KAFKA_LISTENERS="HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093",
        KAFKA_ADVERTISED_LISTENERS=f"HOST://127.0.0.1:{port},INTERNAL://localhost:19092",
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=(
            "HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        KAFKA_INTER_BROKER_LISTENER_NAME="INTERNAL",
        KAFKA_CONTROLLER_LISTENER_NAMES="CONTROLLER",
        KAFKA_CONTROLLER_QUORUM_VOTERS="1@localhost:9093",
        KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR="1",
        KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS="0",
        KAFKA_AUTO_CREATE_TOPICS_ENABLE="false",
    )


def redis_container(port):
    return loopback_container(REDIS_IMAGE, 6379, port, "Ready to accept connections")


def loopback_container(image, inner_port, port, ready_line):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = DockerContainer(image).waiting_for(LogMessageWaitStrategy(ready_line))
    # `with_bind_ports` takes no address, and would publish on every interface.
    container.ports[f"{inner_port}/tcp"] = ("127.0.0.1", port)
    return container
