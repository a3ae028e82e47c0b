"""Where a deployment's settings come from, and which source outranks which."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

_TLS = ("ca", "cert", "key", "key_password")
ACCESS = {
    "kafka": tuple(f"kafka_{name}" for name in ("tls", "mechanism", "user", "password", *_TLS)),
    "redis": (*(f"redis_{name}" for name in ("user", "password", *_TLS)), "hash_key", "token_key"),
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
    *OF_OUTSIDE_SERVICES,
)
"""The settings that `LOWTIDE_<NAME>_FILE` can give."""

DEPLOYMENT = frozenset({*ACCESS, *ACCESS["kafka"], *ACCESS["redis"], *SECRETS})
"""The settings that a local stack does not take from its user."""


def merge(
    given: Mapping[str, Any], variables: Mapping[str, Any], stack: Mapping[str, Any]
) -> dict[str, Any]:
    """Rank arguments over variables and secret files, and those over what `lowtide up` wrote."""
    files = {name: path for name in SECRETS if (path := os.environ.get(_file_variable(name)))}
    unused = set(given)
    for server, access in ACCESS.items():
        if server in stack and server not in {*given, *variables, *files}:
            unused.update(access)
    values = {name: value for name, value in variables.items() if name not in unused}
    for name in files.keys() - unused:
        if name in values:
            raise ValueError(f"Set {_variable(name)} or {_file_variable(name)}, not both.")
        values[name] = _read_secret(_file_variable(name), Path(files[name]))
    return {**stack, **values, **given}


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
