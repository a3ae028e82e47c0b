"""The file by which commands in a folder find the stack that runs there."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(stack_file: Path) -> Iterator[None]:
    """Be the folder's only stack, and clear what a killed one left."""
    stack_file.parent.mkdir(mode=0o700, exist_ok=True)
    with stack_file.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError("`lowtide up` is already running in this folder.") from None
        stack_file.unlink(missing_ok=True)
        yield


@contextmanager
def announcing(stack_file: Path, environment: Mapping[str, str]) -> Iterator[None]:
    lines = (
        f"{name}={json.dumps(value, ensure_ascii=False)}\n" for name, value in environment.items()
    )
    draft = stack_file.with_suffix(".draft")
    draft.write_text("".join(lines), encoding="utf-8")
    draft.replace(stack_file)
    try:
        yield
    finally:
        stack_file.unlink(missing_ok=True)
