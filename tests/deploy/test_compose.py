"""The compose file as Compose itself reads it, which needs no Docker engine."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from lowtide.monitoring.endpoint import answering
from lowtide.monitoring.health import Health
from tests.servers import KAFKA_IMAGE, REDIS_IMAGE

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def config():
    environment = {k: v for k, v in os.environ.items() if not k.startswith("LOWTIDE_")}

    def run(*argv):
        return subprocess.run(argv, cwd=ROOT, env=environment, capture_output=True, text=True)

    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]) and run(*compose, "version").returncode == 0:
            options = ["--env-file", os.devnull, "--profile", "*"]
            return lambda *flags, compose=compose, options=options: run(
                *compose, *options, "config", *flags
            )
    pytest.skip("neither `docker compose` nor `docker-compose` is installed")


@pytest.fixture(scope="module")
def services(config):
    return json.loads(config("--format", "json").stdout)["services"]


def test_compose_accepts_the_file_without_a_warning(config):
    result = config("-q")
    assert (result.returncode, result.stderr) == (0, "")


def test_every_published_port_is_on_loopback(services):
    ports = {(p["host_ip"], p["published"]) for s in services.values() for p in s.get("ports", [])}
    assert ports == {("127.0.0.1", port) for port in ("9092", "6379", "8000", "9090", "3000")}
    assert not any("network_mode" in service for service in services.values())


def test_kafka_and_redis_keep_their_data_on_volumes(services):
    kafka, redis = services["kafka"], services["redis"]
    assert [(v["type"], v["target"]) for v in kafka["volumes"] + redis["volumes"]] == [
        ("volume", kafka["environment"]["KAFKA_LOG_DIRS"]),
        ("volume", "/data"),
    ]


def test_tests_and_deployment_use_the_same_images(services):
    assert (services["kafka"]["image"], services["redis"]["image"]) == (KAFKA_IMAGE, REDIS_IMAGE)


def test_nothing_stops_workers_from_being_scaled(services):
    assert not {"ports", "container_name", "hostname"} & services["worker"].keys()


def test_the_study_file_is_where_the_services_look_for_it(services):
    (mount,) = services["worker"]["volumes"]
    inside = Path(services["worker"]["environment"]["LOWTIDE_STUDY"])
    study = Path(mount["source"]) / inside.relative_to(mount["target"])
    assert mount["read_only"]
    assert tomllib.loads(study.read_text()) == {"timezone": "UTC"}


@pytest.mark.parametrize("name", ["worker", "classify"])
def test_the_health_check_follows_the_health_route(services, name):
    _, _, *arguments, url = services[name]["healthcheck"]["test"]
    assert (
        url == f"http://127.0.0.1:{services[name]['environment']['LOWTIDE_METRICS_PORT']}/healthz"
    )
    health = Health()
    with answering("127.0.0.1", 0, health, REGISTRY) as port:
        command = [sys.executable, *arguments, f"http://127.0.0.1:{port}/healthz"]
        assert subprocess.run(command, env={}, capture_output=True).returncode == 1
        health.beat()
        assert subprocess.run(command, env={}).returncode == 0


def test_grafana_does_not_start_without_a_password(services):
    grafana = services["grafana"]
    command = [part.replace("$$", "$") for part in grafana["entrypoint"]]
    command[-1] = command[-1].replace("/run.sh", "true")
    result = subprocess.run(command, env=grafana["environment"], capture_output=True, text=True)
    assert result.returncode and "Set LOWTIDE_GRAFANA_PASSWORD" in result.stderr
