"""Reads the files by which commands in a folder find the study that was last started there."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path

STACK_FILE = Path(".lowtide/stack.env")
"""A shell script that exports the study's variables. `lowtide up` and compose write it."""
LOCK_FILE = Path(".lowtide/stack.lock")
"""Locked while `lowtide up` runs. It stays afterwards, and holds the command that starts it."""

_PREFIX = "LOWTIDE_"


@dataclass(frozen=True)
class Stack:
    settings: dict[str, str] = field(default_factory=dict, repr=False)
    refusal: str | None = None
    """Why the folder's study cannot be reached, if it has one that cannot."""


def read_stack() -> Stack:
    """Return what the current folder, or the nearest above it, says of its study, if any."""
    try:
        folder = _study_folder()
        settings = _read_settings(folder)
        return Stack(settings, _refusal(folder, bool(settings)))
    except PermissionError:
        return Stack(refusal=f"This folder's study is another user's: {STACK_FILE} cannot be read.")


def _study_folder() -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / STACK_FILE).parent.is_dir():
            # Anyone could have put one in a shared folder such as /tmp.
            is_ours = (folder / STACK_FILE).parent.stat().st_uid == here.stat().st_uid
            return folder if is_ours else here
    return here


def _read_settings(folder: Path) -> dict[str, str]:
    try:
        words = shlex.split((folder / STACK_FILE).read_text(encoding="utf-8"))
    except FileNotFoundError:
        return {}
    pairs = (
        word.removeprefix(_PREFIX).partition("=") for word in words if word.startswith(_PREFIX)
    )
    return {name.lower(): value for name, _, value in pairs}


def _refusal(folder: Path, is_announced: bool) -> str | None:
    if not (folder / LOCK_FILE).exists():
        return None

    import fcntl  # Not on Windows, where the client works but `lowtide up` does not.

    with (folder / LOCK_FILE).open(encoding="utf-8") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return None if is_announced else "This folder's study is still starting."
        command = lock.read() or "lowtide up --data DIR"
    where = "" if folder == Path.cwd() else f" in {folder}"
    return (
        f"This folder's study is stopped. Start it with `{command}`{where}. To use other servers "
        "here, set LOWTIDE_KAFKA and LOWTIDE_REDIS."
    )
