"""A whole Lowtide on this machine: broker, Redis and the same worker that a deployment runs."""

from __future__ import annotations

import math
import os
import secrets
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from pydantic import SecretStr

from lowtide.config import Connections, Study
from lowtide.config.sources import ACCESS, OF_OUTSIDE_SERVICES, without_deployment
from lowtide.events import topics
from lowtide.kafka.admin import Cluster
from lowtide.status.progress import ProgressTracker

from .broker import LocalBroker
from .children import Child, Service
from .passwords import generate_password
from .redis_server import LocalRedis


class _Command(Service):
    """A long-lived `lowtide` command."""

    def __init__(self, arguments: Sequence[str], env: Mapping[str, str], log_path: Path) -> None:
        self._argv = [sys.executable, "-P", "-m", "lowtide.cli", *arguments]
        self._env, self._log_path = env, log_path

    def start(self) -> None:
        self.process = Child(self._argv, self._env, self._log_path)


class LocalStack:
    """Runs for the length of a `with` block and keeps nothing but logs, in `directory`.

    `services` has, by name, each of its processes that can be started again with nothing lost.
    """

    def __init__(self, directory: Path, study: Study, study_file: Path | None) -> None:
        self._directory, self._study, self._study_file = directory, study, study_file
        self.services: dict[str, Service] = {}

    def __enter__(self) -> Self:
        with ExitStack() as self._running:
            self.connections = self._start_servers()
            self.environment = self.connections.as_environment(
                *ACCESS["kafka"], "hash_key", "backup_key"
            )
            self.cluster = self._running.enter_context(Cluster(self.connections))
            self.store = self.connections.open_store()
            self._prepare_study()
            self.store.beat_as("worker")
            self.start("worker")
            self.tracker = ProgressTracker(self.cluster, self.store, self.check)
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def start(self, command: str, *options: str) -> None:
        """Run a long-lived `lowtide` command against this stack."""
        needed = OF_OUTSIDE_SERVICES if command in ("connect", "serve") else ()
        environment = without_deployment(os.environ, needed) | self.environment
        service = _Command([command, *options], environment, self._directory / f"{command}.log")
        self.services[f"`lowtide {command}`"] = self._running.enter_context(service)

    def serve(self, port: int = 0) -> str:
        """Start the console and gateway, and return their address. Adds to `environment`."""
        self.environment |= self._gateway_settings()
        with socket.create_server(("127.0.0.1", port)) as probe:
            host, port = probe.getsockname()
        address = self.environment["LOWTIDE_CONSOLE_URL"] = f"http://{host}:{port}"
        self.start("serve", "--port", str(port))
        process = self.services["`lowtide serve`"].process
        process.wait_until_logged(f"Listening on {address}", "`lowtide serve`", math.inf)
        return address

    def check(self) -> None:
        """Raise OSError if any process has ended."""
        self.check_servers()
        for name, service in self.services.items():
            _require(name, service.process)

    def check_servers(self) -> None:
        """Raise OSError if a server has ended that held the study only in memory."""
        _require("Redis, which held the study in memory,", self._redis.process)

    def _start_servers(self) -> Connections:
        self._broker = self._running.enter_context(LocalBroker())
        redis = LocalRedis(self._directory, password=generate_password())
        self._redis = self._running.enter_context(redis)
        return Connections.local(
            kafka=self._broker.address,
            redis=SecretStr(self._redis.url),
            archive=self._running.enter_context(TemporaryDirectory(prefix="lowtide-archive-")),
            study=self._study_file,
            timezone=self._study.timezone,
        )

    def _prepare_study(self) -> None:
        """Create the missing topics and register the study, before any worker has started."""
        partitions = self._study.topics.partitions
        for topic in topics.ALL:
            self._broker.create_topic(self.connections.topics.full(topic), partitions)
        self.store.register(partitions)

    def _gateway_settings(self) -> dict[str, str]:
        names = ("LOWTIDE_GATEWAY_TOKEN", "LOWTIDE_AWARE_KEY", "LOWTIDE_TOKEN_KEY")
        return {name: secrets.token_hex(16) for name in names}


def _require(name: str, process: Child) -> None:
    if not process.alive:
        raise process.failure(f"{name} has ended.")
