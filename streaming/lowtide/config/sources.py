"""Where a deployment's settings come from, and which source outranks which.

The sources are arguments, variables, secret files, and the files by which commands in a folder
find the study that was last started there.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_TLS = ("ca", "cert", "key", "key_password")
ACCESS = {
    "kafka": tuple(f"kafka_{name}" for name in ("tls", "mechanism", "user", "password", *_TLS)),
    "redis": (
        *(f"redis_{name}" for name in ("user", "password", *_TLS)),
        *("hash_key", "token_key", "archive"),
    ),
}
"""For each server, the settings that mean nothing on another."""

OF_OUTSIDE_SERVICES = ("google_client_secret", "redcap_token", "aware_database_password")

SECRETS = (
    "kafka_password",
    "kafka_key_password",
    "redis",
    "redis_password",
    "redis_key_password",
    "hash_key",
    "gateway_token",
    "aware_key",
    "token_key",
    "backup_key",
    *OF_OUTSIDE_SERVICES,
)
"""The settings that `LOWTIDE_<NAME>_FILE` can give."""

DEPLOYMENT = frozenset({*ACCESS, *ACCESS["kafka"], *ACCESS["redis"], *SECRETS})
"""The settings that a local stack does not take from its user."""
STACK_FILE = Path(".lowtide/stack.env")
"""A shell script that exports the study's variables. `lowtide up` and compose write it."""
LOCK_FILE = Path(".lowtide/stack.lock")
"""Locked while `lowtide up` runs. It stays afterwards, and holds the command that starts it."""

_PREFIX = "LOWTIDE_"


def merge(given: Mapping[str, Any], variables: Mapping[str, Any], stack: Stack) -> dict[str, Any]:
    """Rank arguments over variables and secret files, and those over the folder's study.

    A server is the study's unless another address is named. Its credentials go to no other server,
    and it gets no others. If the study cannot be reached, `refusals` says so for its servers.
    """
    files = {name: path for name in SECRETS if (path := os.environ.get(_file_variable(name)))}
    named = {**files, **variables, **given}
    from_stack = {} if stack.refusal else dict(stack.settings)
    unused, refusals = set(given), {}
    for server, access in ACCESS.items():
        if server in named and named[server] != stack.settings.get(server):
            from_stack = {name: value for name, value in from_stack.items() if name not in access}
        elif stack.refusal:
            from_stack[server], refusals[server] = "", stack.refusal  # Never the default address.
        elif server in stack.settings:
            unused.update(access)
    values = {name: value for name, value in variables.items() if name not in unused}
    for name in files.keys() - unused:
        if name in values:
            raise ValueError(f"Set {_variable(name)} or {_file_variable(name)}, not both.")
        values[name] = _read_secret(_file_variable(name), Path(files[name]))
    return {**from_stack, **values, **given, "refusals": refusals}


def without_deployment(environment: Mapping[str, str], keep: Iterable[str] = ()) -> dict[str, str]:
    """Return an environment with none of a deployment's addresses and secrets, but for `keep`."""
    unwanted = DEPLOYMENT.difference(keep)
    names = {spell(name) for name in unwanted for spell in (_variable, _file_variable)}
    names.add("LOWTIDE_METRICS_PORT")  # A stack's worker and job would both take it.
    return {name: value for name, value in environment.items() if name.upper() not in names}


def _variable(name: str) -> str:
    return f"LOWTIDE_{name.upper()}"


def _file_variable(name: str) -> str:
    return f"{_variable(name)}_FILE"


def _read_secret(variable: str, path: Path) -> str:
    # The path is not quoted: it may be the secret, put in the wrong variable.
    try:
        secret = path.read_text(encoding="utf-8-sig").strip("\r\n")
    except OSError as error:
        raise ValueError(f"{variable} names no readable file: {error.strerror}.") from None
    except UnicodeError:
        raise ValueError(f"{variable} names a file that is not UTF-8 text.") from None
    if not secret:
        raise ValueError(f"{variable} names an empty file.")
    return secret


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


def data_folder() -> Path | None:
    """Return the data folder of this folder's study. Raises OSError if `up` has not run here."""
    folder = _study_folder()
    command = shlex.split((folder / LOCK_FILE).read_text(encoding="utf-8"))
    return folder / command[command.index("--data") + 1] if "--data" in command else None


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
