"""A Redis as a child process, run from the system's own `redis-server` or `valkey-server`."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from .children import Child, Service, free_ports
from .passwords import redis_url, redis_users

_START_TIMEOUT_S = 20.0
_READY = "ready to accept connections"


class LocalRedis(Service):
    """A Redis at `url`, on a loopback `port` or a free one, for the length of a `with` block.

    It never evicts. `directory` gets its log and, only if it is `durable`, an append-only file.
    Entering blocks until it has read that file, however long it takes, and raises OSError if Redis
    is not installed or does not start. `keep_open` is as for `Child`. With a `password`, which
    `url` then holds, it answers nobody else. Without `has_port`, its socket is in `directory`.
    """

    def __init__(
        self,
        directory: Path,
        *,
        durable: bool = False,
        port: int | None = None,
        has_port: bool = True,
        password: str | None = None,
        keep_open: Sequence[int] = (),
    ) -> None:
        self._directory, self._durable = directory, durable
        self._password, self._keep_open = password, keep_open
        if has_port:
            port = port or free_ports(1)[0]
            self.url, self._address = redis_url(port, password), ["--port", str(port)]
        else:
            socket = str(directory.absolute() / "redis.sock")
            self.url = f"unix://{quote(socket)}"
            self._address = ["--port", "0", "--unixsocket", socket, "--unixsocketperm", "700"]

    def start(self) -> None:
        """Start the server. Started again, it has the same port, and what its files hold."""
        program = _find_server()
        self._directory.mkdir(parents=True, exist_ok=True)
        log_path = self._directory / "redis.log"
        if log_path.exists():  # It may say why the last one ended.
            log_path.replace(f"{log_path}.1")
        for draft in self._directory.glob("temp-*"):  # A killed rewrite's, which Redis would keep.
            draft.unlink()
        argv = [
            program,
            *("--bind", "127.0.0.1"),
            *self._address,
            *("--dir", str(self._directory)),
            *("--maxmemory-policy", "noeviction"),
            *("--save", ""),
            *("--appendonly", "yes" if self._durable else "no"),
            *("--appendfsync", "always"),
            *("--crash-log-enabled", "no"),  # It would quote the last command, with its texts.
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
    raise OSError(
        "The local stack needs redis-server or valkey-server, and neither is on PATH. Install one "
        "with `apt-get install redis-server`, `dnf install valkey`, `brew install redis` or "
        "`conda install -c conda-forge redis-server`."
    )
