"""Writes the files by which commands and Kafka clients in a folder find its study."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from lowtide.config import Connections
from lowtide.config.sources import LOCK_FILE, STACK_FILE

from .disk import holding, write_private

CLIENT_FILE = STACK_FILE.with_name("kcat.conf")
"""What kcat, or any other client on librdkafka, needs to reach the study's Kafka."""


@contextmanager
def claimed(folder: Path, command: str) -> Iterator[None]:
    """Lock a folder for one stack, and delete the last one's files. Raises OSError if one runs.

    However the block ends, commands in the folder then say that `command` starts its study.
    """
    lock_file = folder / LOCK_FILE
    lock_file.parent.mkdir(mode=0o700, exist_ok=True)
    with holding(lock_file, f"`lowtide up` is already running in {folder}.") as lock:
        lock_file.parent.chmod(0o700)
        for path in (STACK_FILE, CLIENT_FILE):
            (folder / path).unlink(missing_ok=True)
        lock_file.write_text(command, encoding="utf-8")
        os.fsync(lock)
        yield


def announce(folder: Path, connections: Connections, environment: Mapping[str, str]) -> None:
    """Write the files that give `environment` to commands in a claimed folder, and to kcat."""
    client = {"bootstrap.servers": connections.kafka}
    if connections.kafka_password:
        options = connections.kafka_options()
        client |= {
            "security.protocol": options["security_protocol"],
            "sasl.mechanism": options["sasl_mechanism"],
            "sasl.username": options["sasl_plain_username"],
            "sasl.password": options["sasl_plain_password"],
        }
    write_private(folder / CLIENT_FILE, "".join(f"{k}={v}\n" for k, v in client.items()))
    variables = {**environment, "KCAT_CONFIG": str(folder / CLIENT_FILE)}
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    write_private(folder / STACK_FILE, "".join(lines))
