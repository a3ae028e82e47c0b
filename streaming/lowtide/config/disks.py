"""Says when a disk that holds part of a study is nearly full, or full."""

from __future__ import annotations

import shutil
from pathlib import Path

from .sources import data_folder

_LOW_SHARE, _LOW_BYTES = 0.1, 10 * 10**9
_FULL_BYTES = 16 * 10**6  # A server that fails to write gives back what it had written.


def disk_problem(name: str, free: int, total: int) -> str | None:
    """Say so if the disk of `name` is full, or has less than a tenth free and less than 10 GB."""
    if free < _FULL_BYTES:
        return f"The disk of {name} is full, so nothing can be stored. Free some space on it."
    if free < min(total * _LOW_SHARE, _LOW_BYTES):
        return (
            f"The disk of {name} is nearly full: {free // 10**6:,} MB of {total // 10**6:,} MB "
            "are free. Free some space on it, or the study will stop."
        )
    return None


def full_disk(folder: Path | None = None) -> str | None:
    """Say so if a folder's disk is full. By default it is that of this folder's `up --data`.

    It is for explaining a failure, since a server on a full disk ends and cannot log why.
    """
    try:
        if (folder := folder or data_folder()) is None:
            return None
        total, _, free = shutil.disk_usage(folder)
    except OSError:
        return None
    return disk_problem(str(folder), free, total) if free < _FULL_BYTES else None
