"""The `setup` service of docker-compose.yml, which runs before Kafka and Redis.

Usage: python -m lowtide.local.compose PASSWORDS, in the folder of docker-compose.yml. It runs as
root, in the group of Lowtide's containers.
"""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from pydantic import SecretStr

from lowtide.config import Connections
from lowtide.config.sources import ACCESS, LOCK_FILE, STACK_FILE

from . import passwords
from .apache_kafka import as_properties
from .files import CLIENT_FILE, announce, claimed, write_private

_LISTENERS = ("HOST", "INTERNAL", "CONTROLLER")
_KAFKA_PORT, _REDIS_PORT = 9092, 6379
_FILES, _BACKUPS = Path("lowtide-files"), Path("lowtide-backups")
_WITH_GROUP = 0o640


def set_up(volume: Path) -> None:
    """Write the servers' passwords, and the files by which commands on the host reach them."""
    kafka, redis = _password(volume / "kafka"), _password(volume / "redis")
    for name, properties in {
        "server.properties": passwords.broker_properties(_LISTENERS, kafka),
        "client.properties": passwords.tool_properties(kafka),
    }.items():
        write_private(volume / name, as_properties(properties), _WITH_GROUP)
    # Redis's image drops its groups before it reads this, which holds no password.
    users = "".join(f"user {' '.join(rules)}\n" for rules in passwords.redis_users(redis))
    write_private(volume / "redis.conf", users, 0o644)

    owner = Path("docker-compose.yml").stat()
    _share(_FILES, owner.st_uid)
    try:
        _share(_BACKUPS, owner.st_uid)
    except OSError as error:  # A network disk may refuse, and still let the containers write.
        print(f"The backup folder keeps its owner and mode: {error.strerror}.")
    with ExitStack() as stack:
        try:
            stack.enter_context(claimed(Path(), "docker compose up -d"))
        except OSError as error:  # A trial in this folder is no reason to keep the study down.
            print(f"Commands on the host will not find this study. {error}")
            return
        _announce(kafka, redis)
        LOCK_FILE.unlink()  # No process of ours stays to hold it.
    for path in (STACK_FILE.parent, STACK_FILE, CLIENT_FILE):
        os.chown(path, owner.st_uid, owner.st_gid)


def _share(folder: Path, owner: int) -> None:
    os.chown(folder, owner, os.getgid())
    folder.chmod(0o770)


def _password(path: Path) -> str:
    if not path.exists():
        write_private(path, passwords.generate_password(), _WITH_GROUP)
    return path.read_text(encoding="ascii")


def _announce(kafka: str, redis: str) -> None:
    connections = Connections(
        kafka=f"127.0.0.1:{_KAFKA_PORT}",
        redis=SecretStr(passwords.redis_url(_REDIS_PORT, redis)),
        **passwords.kafka_access(kafka),
    )
    announce(Path(), connections, connections.as_environment(*ACCESS["kafka"], *ACCESS["redis"]))


if __name__ == "__main__":
    set_up(Path(sys.argv[1]))
