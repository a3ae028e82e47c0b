"""A Redis as a child process, run from the system's own `redis-server` or `valkey-server`."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from .children import Child, free_ports
from .passwords import redis_url, redis_users

_START_TIMEOUT_S = 20.0
_READY = "ready to accept connections"
_INSTALLERS = {
    "apt-get": "{sudo}apt-get install redis-server",
    "dnf": "{sudo}dnf install valkey",
    "brew": "brew install redis",
    "conda": "conda install -c conda-forge redis-server",
    "micromamba": "micromamba install -c conda-forge redis-server",
}


class LocalRedis:
    """A Redis at `url`, on a loopback `port` or a free one, for the length of a `with` block.

    It never evicts. `directory` gets its log and, only if it is `durable`, an append-only file.
    Entering blocks until it has read that file, however long it takes, and raises OSError if Redis
    is not installed or does not start. `keep_open` is as for `Child`. With a `password`, which
    `url` then holds, it answers nobody else.
    """

    url: str
    process: Child

    def __init__(
        self,
        directory: Path,
        *,
        durable: bool = False,
        appendfsync: Literal["always", "everysec"] = "everysec",
        port: int | None = None,
        password: str | None = None,
        keep_open: Sequence[int] = (),
    ) -> None:
        self._directory, self._durable, self._appendfsync = directory, durable, appendfsync
        self._port, self._password, self._keep_open = port, password, keep_open

    def __enter__(self) -> Self:
        self._port = self._port or free_ports(1)[0]
        self.url = redis_url(self._port, self._password)
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.stop()

    def start(self) -> None:
        """Start the server. Started again, it has the same port, and what its files hold."""
        program = _find_server()
        self._directory.mkdir(parents=True, exist_ok=True)
        log_path = self._directory / "redis.log"
        if log_path.exists():  # It may say why the last one ended.
            log_path.replace(f"{log_path}.1")
        argv = [
            program,
            *("--bind", "127.0.0.1"),
            *("--port", str(self._port)),
            *("--dir", str(self._directory)),
            *("--maxmemory-policy", "noeviction"),
            *("--save", ""),
            *("--appendonly", "yes" if self._durable else "no"),
            *("--appendfsync", self._appendfsync),
        ]
        for rules in redis_users(self._password) if self._password else ():
            argv += ["--user", *rules]
        # Redis refuses to start under a locale that is named but not installed.
        environment = {**os.environ, "LC_ALL": "C"}
        self.process = Child(argv, environment, log_path, self._keep_open)
        timeout_s = math.inf if self._durable else _START_TIMEOUT_S
        self.process.wait_until_logged(_READY, "The local Redis", timeout_s)


def _find_server() -> str:
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        return program
    sudo = "" if os.geteuid() == 0 else "sudo "
    commands = (text.format(sudo=sudo) for tool, text in _INSTALLERS.items() if shutil.which(tool))
    raise OSError(
        "The local stack needs redis-server or valkey-server, and neither is on PATH. "
        f"Install one with: {next(commands, _INSTALLERS['conda'])}"
    )
