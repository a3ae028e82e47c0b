"""Changes to files that a kill or a power cut leaves either whole or undone, and file locks."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The children of a killed owner take a moment to go, and a command may be testing the lock.
_LOCK_PATIENCE_S = 2.0


def write_private(path: Path, text: str, mode: int = 0o600) -> None:
    """Replace a file with one that has `mode`, and at no moment lets anyone else read it."""
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600, exist_ok=False)
    draft.write_text(text, encoding="utf-8")
    draft.chmod(mode)
    move_into_place(draft, path)


def move_into_place(draft: Path, path: Path) -> None:
    """Rename a file or a folder, and return once its contents and its new name are on the disk."""
    for each in (*draft.rglob("*"), draft):
        sync(each)
    draft.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Write a file's contents, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
