"""Apache Kafka as a child process, in KRaft mode and on loopback, with no Docker."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .children import Child, Service, free_ports
from .files import move_into_place, write_private

_START_TIMEOUT_S = 180.0
LISTENERS = ("CLIENTS", "CONTROLLER")
_READY = "Kafka Server started"
# A small heap, and no optimising compiler, which would take a core for the first minutes.
_JAVA_OPTIONS = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_LOGGING = """\
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d] %p %m (%c)%n
rootLogger.level = WARN
rootLogger.appenderRef.console.ref = console
logger.server.name = kafka.server.KafkaRaftServer
logger.server.level = INFO
"""


@dataclass(frozen=True)
class KafkaInstall:
    """A Java runtime, and the folder with Kafka's jars."""

    java: str
    libs: Path

    @property
    def version(self) -> str:
        return next(self.libs.glob("kafka_2.*[0-9].jar")).stem.partition("-")[2]

    def command(self, main_class: str, *arguments: str) -> list[str]:
        """Return the command line that runs one of Kafka's programs."""
        return [self.java, *_JAVA_OPTIONS, "-cp", str(self.libs / "*"), main_class, *arguments]


def find_kafka() -> KafkaInstall:
    """Find Kafka in `KAFKA_HOME`, or else where `make kafka` puts it.

    Raises OSError, which says how to get what is missing, if there is no Kafka or no Java.
    """
    home = os.environ.get("KAFKA_HOME")
    libs = Path(home or Path(sys.prefix) / "kafka").resolve() / "libs"
    if not any(libs.glob("kafka_2.*[0-9].jar")):
        found = f"KAFKA_HOME has no Kafka in {libs}" if home else "Apache Kafka is not installed"
        raise OSError(
            f"{found}. In a clone of Lowtide, run `make kafka`. Otherwise unpack Kafka 4 from "
            "https://kafka.apache.org/downloads and set KAFKA_HOME to its folder."
        )
    java_home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=f"{java_home}/bin" if java_home else None)
    if not java or _java_release(java) < 17:
        raise OSError("Apache Kafka needs Java 17 or newer, on PATH or in JAVA_HOME.")
    return KafkaInstall(java, libs)


class KafkaBroker(Service):
    """One node that is broker and controller, at `address`, for the length of a `with` block.

    `directory` holds its records, settings and log, and a later broker there has the same records.
    `settings` override the properties of a single node.
    `ports` are the clients' and the controller's, and free ones by default. `cluster_id` counts
    only when the directory is new. Entering blocks until clients can connect, and raises OSError
    if Kafka is not installed or does not start.
    """

    grace_s = 30.0

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, object] | None = None,
        *,
        ports: Sequence[int] | None = None,
        cluster_id: str | None = None,
        start_timeout_s: float = _START_TIMEOUT_S,
    ) -> None:
        self._install, self._directory = find_kafka(), directory.resolve()
        port, controller_port = ports or free_ports(2)
        self.address = f"127.0.0.1:{port}"
        self.settings = _single_node(self._directory, port, controller_port)
        self.settings.update(settings or {})
        self._start_timeout_s = start_timeout_s
        if "," in str(self._directory):  # Kafka would take it for a list of folders.
            raise OSError(f"Apache Kafka cannot use {self._directory}, whose path has a comma.")
        self._cluster_id = cluster_id or uuid.uuid4().hex[:22]

    def start(self) -> None:
        """Start the node, or start it again after it has ended, and block until it is ready."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        """Start the process without waiting, since a node of a cluster waits for the others."""
        self._directory.mkdir(parents=True, exist_ok=True)
        properties, logging = (
            self._directory / "server.properties",
            self._directory / "log4j2.properties",
        )
        write_private(properties, as_properties(self.settings))
        logging.write_text(_LOGGING, encoding="ascii")
        data = Path(str(self.settings["log.dirs"]))
        if not (data / "meta.properties").exists():
            self._format(data)
        log_path = self._directory / "kafka.log"
        environment = {**os.environ, "LOG4J_CONFIGURATION_FILE": logging.as_uri()}
        self.process = Child(
            self._install.command("kafka.Kafka", str(properties)), environment, log_path
        )

    def wait_until_ready(self) -> None:
        self.process.wait_until_logged(_READY, "Apache Kafka", self._start_timeout_s)

    def _format(self, data: Path) -> None:
        # Made beside its place and then moved, so that a kill never leaves half of it.
        draft = data.with_name(f"{data.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        properties, log_path = self._directory / "format.properties", self._directory / "format.log"
        write_private(properties, as_properties(self.settings | {"log.dirs": draft}))
        options = ("--config", str(properties), "--cluster-id", self._cluster_id)
        command = self._install.command("kafka.tools.StorageTool", "format", *options)
        with Child(command, None, log_path) as tool:
            if tool.wait():
                raise tool.failure("Apache Kafka could not format its folder.")
        move_into_place(draft, data)
        properties.unlink()
        log_path.unlink()


@cache
def _java_release(java: str) -> int:
    """Return the major version, or 0 for a program that only offers to install Java."""
    answer = subprocess.run([java, "-version"], capture_output=True).stderr
    found = re.search(rb'version "(\d+)', answer)
    return int(found[1]) if found else 0


def as_properties(settings: Mapping[str, object]) -> str:
    """Return the text of a Java properties file."""
    # Java reads it as Latin-1 with escapes, whatever the folder's name is written in.
    return "".join(f"{name}={_escaped(str(value))}\n" for name, value in settings.items())


def _single_node(directory: Path, port: int, controller_port: int) -> dict[str, object]:
    return {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": f"CLIENTS://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}",
        "listener.security.protocol.map": "CLIENTS:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "CLIENTS",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
        "log.dirs": directory / "data",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    }


def _escaped(value: str) -> str:
    return json.dumps(value)[1:-1]
