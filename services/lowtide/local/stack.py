"""A whole Lowtide on this machine: broker, Redis and the same worker that a deployment runs."""

from __future__ import annotations

import os
import secrets
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from pydantic import SecretStr

from lowtide.client.admin import Cluster
from lowtide.client.progress import Tracker
from lowtide.config import Connections, Study
from lowtide.config.sources import without_deployment
from lowtide.events import topics

from .broker import LocalBroker
from .children import Child
from .redis_server import LocalRedis


class LocalStack:
    """Runs for the length of a `with` block and keeps nothing but logs, in `directory`."""

    def __init__(self, directory: Path, study: Study, study_file: Path | None) -> None:
        self._directory, self._study, self._study_file = directory, study, study_file
        self._children: dict[str, Child] = {}

    def __enter__(self) -> Self:
        with ExitStack() as self._running:
            broker = self._running.enter_context(LocalBroker())
            redis = self._running.enter_context(LocalRedis(self._directory))
            self.connections = Connections.local(
                kafka=broker.address,
                redis=SecretStr(redis.url),
                study=self._study_file,
                timezone=self._study.timezone,
            )
            self.environment = self.connections.as_environment()
            for topic in topics.ALL:
                broker.create_topic(
                    self.connections.topics.full(topic), self._study.topics.partitions
                )
            self.store = self.connections.open_store()
            self.store.register(self._study.topics.partitions)
            self.start("worker")
            self.cluster = self._running.enter_context(Cluster(self.connections))
            self.tracker = Tracker(self.cluster, self.store, self.check)
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def start(self, command: str, *options: str) -> None:
        """Run a long-lived `lowtide` command against this stack."""
        argv = [sys.executable, "-P", "-m", "lowtide.cli", command, *options]
        log_path = self._directory / f"{command}.log"
        child = Child(argv, without_deployment(os.environ) | self.environment, log_path)
        self._children[command] = self._running.enter_context(child)

    def serve(self, port: int = 0) -> str:
        """Start the console and gateway, and return their address. Adds to `environment`."""
        for name in ("LOWTIDE_GATEWAY_TOKEN", "LOWTIDE_AWARE_KEY"):
            self.environment[name] = secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", port)) as probe:
            host, port = probe.getsockname()
        address = self.environment["LOWTIDE_CONSOLE_URL"] = f"http://{host}:{port}"
        self.start("serve", "--port", str(port))
        while True:
            self.check()
            try:
                socket.create_connection((host, port)).close()
            except ConnectionRefusedError:
                time.sleep(0.05)
            else:
                return address

    def check(self) -> None:
        """Raise OSError if any command has ended."""
        for command, child in self._children.items():
            if not child.alive:
                log = child.log_path.read_text(encoding="utf-8", errors="replace")
                raise OSError(
                    f"`lowtide {command}` has ended. Its log ends:\n{log[-1500:].strip()}"
                )
