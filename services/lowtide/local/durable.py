"""The stack of `lowtide up --data`: its folder, its settings, Apache Kafka and a durable Redis."""

from __future__ import annotations

import math
import random
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct, field
from pydantic import SecretStr

from lowtide.archive import sync
from lowtide.config import Connections, Study
from lowtide.invalid import msgspec_fault

from .apache_kafka import LISTENERS, KafkaBroker
from .files import holding, write_private
from .passwords import broker_properties, generate_password, kafka_access
from .redis_server import LocalRedis
from .stack import LocalStack

SETTINGS_FILE, _LOCK = "lowtide.json", "lowtide.lock"
_IN_A_NEW_FOLDER = {_LOCK, ".lowtide", "lost+found", ".DS_Store"}
# Below the ports that systems give to outgoing connections, one of which could take ours.
_PORTS = range(20_000, 32_768)
_KAFKA_SETTINGS = {
    # With no replica, only the disk can keep an acknowledged record through a power cut.
    "log.flush.interval.messages": 1,
    # By default a notifier that is off for a week loses its place, and sends every alert again.
    "offsets.retention.minutes": 10 * 365 * 24 * 60,
    # So that the files of purged records go within seconds. The cleaner deletes compacted topics'.
    "log.initial.task.delay.ms": 2000,
    "log.retention.check.interval.ms": 2000,
    "log.cleaner.backoff.ms": 2000,
    "log.segment.delete.delay.ms": 1000,
}


class Settings(Struct, kw_only=True):
    """The settings that a data folder keeps, so that a later start may leave their options out."""

    version: int = 1
    prefix: str
    timezone: str
    study_timezone: str
    """The zone that the study file gave at the last start, which `timezone` may override."""
    study: str | None = None
    devices: str | None = None
    demo: bool = False
    demo_filled: bool = False
    gateway_token: str = field(default_factory=lambda: secrets.token_hex(16))
    aware_key: str = field(default_factory=lambda: secrets.token_hex(16))
    token_key: str = field(default_factory=lambda: secrets.token_hex(32))
    hash_key: str | None = None
    """Only for a study that began under another deployment, with a key of its own."""
    backup_key: str | None = None
    restoring: str | None = None
    """The backup that a new folder is to be filled from, until that has been done."""
    restored_from: str | None = None
    kafka_password: str = field(default_factory=generate_password)
    redis_password: str = field(default_factory=generate_password)
    console_port: int = 0
    kafka_port: int = 0
    controller_port: int = 0
    redis_port: int = 0

    def choose_ports(self) -> ExitStack:
        """Fill in the ports, and move Kafka and Redis from any that another program has taken.

        No other study chooses them until the result is closed. Raises OSError if the console's port
        is taken, since phones hold its address.
        """
        with ExitStack() as claims:
            if self.console_port and not _claim(self.console_port, claims):
                raise OSError(
                    f"Port {self.console_port}, where phones and staff reach this study, is in "
                    "use. End the program that has it, or move the study with --port."
                )
            self.console_port = self.console_port or _free_port(0, claims)
            self.kafka_port, self.controller_port, self.redis_port = (
                _free_port(port, claims)
                for port in (self.kafka_port, self.controller_port, self.redis_port)
            )
            return claims.pop_all()


class DataFolder:
    """A folder that `opened` has locked. `lock` is the descriptor that holds the lock."""

    def __init__(self, path: Path, lock: int) -> None:
        self.path, self.lock = path, lock

    def read(self) -> Settings | None:
        """Return the last start's settings, or None for a new folder."""
        path = self.path / SETTINGS_FILE
        if not path.exists():
            return None
        try:
            settings = msgspec.json.decode(path.read_bytes(), type=Settings)
        except msgspec.DecodeError as error:
            raise ValueError(f"{path} cannot be used: {msgspec_fault(error, Settings)}.") from None
        if settings.version != 1:
            raise ValueError(f"{path} was written by a newer Lowtide.")
        return settings

    def write(self, settings: Settings) -> None:
        text = msgspec.json.format(msgspec.json.encode(settings).decode())
        write_private(self.path / SETTINGS_FILE, f"{text}\n")


@contextmanager
def opened(path: Path) -> Iterator[DataFolder]:
    """Make the folder if it is missing, close it to other users, and lock it for this stack.

    Raises OSError if another stack has it, or if it holds files but no study.
    """
    path = path.resolve()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = {entry.name for entry in path.iterdir() if not entry.match(f"{SETTINGS_FILE}*.part")}
    if SETTINGS_FILE not in names and names - _IN_A_NEW_FOLDER:
        raise OSError(f"{path} holds other files and no study. Give --data a new or empty folder.")
    with holding(path / _LOCK, f"`lowtide up` is already running on {path}.") as lock:
        path.chmod(0o700)
        sync(path.parent)
        yield DataFolder(path, lock)


def _free_port(wanted: int, claims: ExitStack) -> int:
    for port in (wanted, *random.sample(_PORTS, 100)):
        if port and _claim(port, claims):
            return port
    raise OSError("No loopback port is free.")


def _claim(port: int, claims: ExitStack) -> bool:
    # The servers bind their TCP ports only seconds later, so the UDP port stands for each.
    try:
        socket.create_server(("127.0.0.1", port)).close()
        claims.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
    except OSError:
        return False
    return True


def servers(folder: DataFolder, settings: Settings) -> tuple[KafkaBroker, LocalRedis]:
    """Return the folder's servers, not yet started. A test holds compose to the same settings."""
    kafka = KafkaBroker(
        folder.path / "kafka",
        _KAFKA_SETTINGS | broker_properties(LISTENERS, settings.kafka_password),
        ports=(settings.kafka_port, settings.controller_port),
        start_timeout_s=math.inf,  # After a crash it checks its logs, however long they are.
    )
    redis = LocalRedis(
        folder.path / "redis",
        durable=True,
        port=settings.redis_port,
        password=settings.redis_password,
        # Redis has no lock of its own, and two on one append-only file would ruin it.
        keep_open=[folder.lock],
    )
    return kafka, redis


class DurableStack(LocalStack):
    """A stack with its servers' files and all logs in `folder`, at the ports of `settings`.

    `prepare` is called once the servers are up, which is the only time when no worker runs. It
    must create the topics and register the study.
    """

    def __init__(
        self,
        folder: DataFolder,
        settings: Settings,
        study: Study,
        prepare: Callable[[LocalStack], None],
    ) -> None:
        super().__init__(folder.path, study, Path(settings.study) if settings.study else None)
        self._folder, self._settings, self._prepare = folder, settings, prepare

    def _start_servers(self) -> Connections:
        settings = self._settings
        kafka, redis = servers(self._folder, settings)
        self.services["Apache Kafka"] = self._running.enter_context(kafka)
        self.services["Redis"] = self._running.enter_context(redis)
        for folder in (self._directory / "redis", self._directory):
            sync(folder)
        return Connections.local(
            kafka=kafka.address,
            redis=SecretStr(redis.url),
            prefix=settings.prefix,
            archive=str(self._directory / "archive"),
            hash_key=settings.hash_key,
            backup_key=settings.backup_key,
            study=self._study_file,
            timezone=self._study.timezone,
            **kafka_access(settings.kafka_password),
        )

    def _prepare_study(self) -> None:
        self._prepare(self)

    def _gateway_settings(self) -> dict[str, str]:
        settings = self._settings
        return {
            "LOWTIDE_GATEWAY_TOKEN": settings.gateway_token,
            "LOWTIDE_AWARE_KEY": settings.aware_key,
            "LOWTIDE_TOKEN_KEY": settings.token_key,
            **({"LOWTIDE_DEVICES": settings.devices} if settings.devices else {}),
        }

    def check_servers(self) -> None:
        """Raise nothing, since either server can be started again with its data."""
