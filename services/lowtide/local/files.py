"""Writes and locks a stack's files, among them those by which commands in a folder find its study.

A kill or a power cut leaves each change either whole or undone.
"""

from __future__ import annotations

import fcntl
import glob
import os
import secrets
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lowtide.archive import sync
from lowtide.config import Connections
from lowtide.config.sources import LOCK_FILE, STACK_FILE

CLIENT_FILE = STACK_FILE.with_name("kcat.conf")
"""What kcat, or any other client on librdkafka, needs to reach the study's Kafka."""
# The children of a killed owner take a moment to go, and a command may be testing the lock.
_LOCK_PATIENCE_S = 2.0
_ABANDONED_AFTER_S = 3600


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


@contextmanager
def replacing(path: Path, mode: int = 0o600) -> Iterator[BinaryIO]:
    """Yield a draft that only its owner can read. It replaces `path` if the block ends well.

    Each writer has a draft of its own, and deletes those that killed writers left long ago.
    """
    for left in path.parent.glob(f"{glob.escape(path.name)}.*.part"):
        with suppress(FileNotFoundError):
            if time.time() - left.stat().st_mtime > _ABANDONED_AFTER_S:
                left.unlink()
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.part")
    draft.touch(mode=0o600, exist_ok=False)
    try:
        with draft.open("wb") as file:
            yield file
        draft.chmod(mode)
        move_into_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_private(path: Path, text: str, mode: int = 0o600) -> None:
    with replacing(path, mode) as file:
        file.write(text.encode())


def move_into_place(draft: Path, path: Path) -> None:
    """Rename a file or a folder, and return once its contents and its new name are on the disk."""
    for each in (*draft.rglob("*"), draft):
        sync(each)
    draft.replace(path)
    sync(path.parent)


@contextmanager
def holding(lock_file: Path, refusal: str) -> Iterator[int]:
    """Lock a file and yield its descriptor, or raise OSError with `refusal` if another has it."""
    with lock_file.open("a") as lock:
        deadline = time.monotonic() + _LOCK_PATIENCE_S
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise OSError(refusal) from None
                time.sleep(0.05)
        yield lock.fileno()
