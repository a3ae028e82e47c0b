"""How commands and clients in a folder find its study, and what they do when it is stopped."""

import os
import subprocess
from pathlib import Path

import pytest

from lowtide.client import Producer, Subscriber, read_features
from lowtide.config import Connections
from lowtide.config.sources import ACCESS
from lowtide.local.children import free_ports
from lowtide.local.files import announce, claimed
from lowtide.local.passwords import kafka_access, redis_url
from tests.studies import clean_environment, lowtide

COMMAND = "lowtide up --data pilot"
STOPPED = f"This folder's study is stopped. Start it with `{COMMAND}`."


@pytest.fixture
def study(monkeypatch, tmp_path):
    """Settings whose ports are free, so that nothing here reaches a server."""
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    kafka, redis = free_ports(2)
    return Connections.local(
        kafka=f"127.0.0.1:{kafka}",
        redis=redis_url(redis, "r3dis"),
        prefix="pilot",
        study=tmp_path / 'Åse\'s $HOME `id` #1\\ "a".toml',
        **kafka_access("k4fka"),
    )


def tell(study):
    announce(Path.cwd(), study, study.as_environment(*ACCESS["kafka"]))


@pytest.fixture
def stopped(study):
    with claimed(Path.cwd(), COMMAND):
        tell(study)
    assert Connections().kafka == Connections().redis.get_secret_value() == ""


def test_a_program_and_a_shell_read_the_same_values(study):
    with claimed(Path.cwd(), COMMAND):
        tell(study)
        assert Connections().model_dump() == study.model_dump()
    script = ". .lowtide/stack.env; printenv LOWTIDE_STUDY LOWTIDE_KAFKA_PASSWORD"
    assert subprocess.check_output(["sh", "-ec", script], text=True) == f"{study.study}\nk4fka\n"


def test_the_studys_password_goes_to_its_own_address_only(study):
    with claimed(Path.cwd(), COMMAND):
        tell(study)
        assert Connections(kafka=study.kafka).kafka_options() == study.kafka_options()
        assert Connections(kafka="other:1").kafka_options() == {"bootstrap_servers": ["other:1"]}


@pytest.mark.parametrize("client", [Producer, Subscriber, read_features])
def test_a_client_says_how_to_start_a_stopped_study(stopped, client):
    with pytest.raises(ConnectionError, match=STOPPED):
        client()


@pytest.mark.parametrize(
    "command", ["send s.csv", "withdraw p1", "status", "export", "worker", "classify"]
)
def test_a_command_says_how_to_start_a_stopped_study(stopped, command):
    Path("s.csv").write_text("timestamp,device_id,screen_status\n1772481600000,p2,3\n")
    done = lowtide(*command.split())
    assert done.returncode == 2 and STOPPED in done.stderr


def test_only_a_server_that_is_named_is_used_in_a_stopped_studys_place(study, stopped, monkeypatch):
    monkeypatch.setenv("LOWTIDE_KAFKA", "other:1")
    connections = Connections()
    assert connections.kafka_options() == {"bootstrap_servers": ["other:1"]}
    assert (connections.prefix, connections.study) == ("lowtide", None)
    with pytest.raises(ConnectionError, match=STOPPED):
        connections.open_store()
    monkeypatch.setenv("LOWTIDE_KAFKA", study.kafka)  # As in a shell that has sourced stack.env.
    with pytest.raises(ConnectionError, match=STOPPED):
        Connections().kafka_options()


def test_a_start_that_is_slow_refused_or_fails_leaves_no_gap(study, stopped, monkeypatch):
    monkeypatch.setattr("lowtide.local.files._LOCK_PATIENCE_S", 0)
    with claimed(Path.cwd(), COMMAND):
        with pytest.raises(ConnectionError, match="still starting"):
            Connections().kafka_options()
        with pytest.raises(OSError, match="already running"), claimed(Path.cwd(), "lowtide up"):
            pass
    with pytest.raises(ConnectionError, match=STOPPED):
        Connections().kafka_options()


def test_the_empty_lock_of_an_earlier_release_counts_as_a_stopped_study(study):
    Path(".lowtide").mkdir()
    Path(".lowtide/stack.lock").touch()
    with pytest.raises(ConnectionError, match=r"is stopped.*up --data"):
        Connections().kafka_options()


def test_a_subfolder_belongs_to_the_study_too(study, monkeypatch, tmp_path):
    with claimed(Path.cwd(), COMMAND):
        (tmp_path / "files").mkdir()
    monkeypatch.chdir(tmp_path / "files")
    with pytest.raises(ConnectionError, match=f"`{COMMAND}` in {tmp_path}"):
        Connections().kafka_options()
