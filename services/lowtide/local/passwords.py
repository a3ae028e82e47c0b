"""How a study's own Kafka and Redis are closed to all but one user, under `up` and in compose."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable
from typing import Any

from pydantic import SecretStr

# Not Redis's default user, whom a Redis with no password lets in with any.
USER = "lowtide"
# SCRAM's users are kept in the metadata log, which the controller cannot read before it lets the
# node in. PLAIN's are settings, so a broker that began without them can gain them.
_MECHANISM = "PLAIN"


def generate_password() -> str:
    """Return 256 random bits, in characters that need no quoting anywhere."""
    return secrets.token_hex(32)


def broker_properties(listeners: Iterable[str], password: str) -> dict[str, str]:
    """Return the properties by which each of these listeners asks for the password."""
    login = _login(password, f'user_{USER}="{password}"')
    protocols = dict.fromkeys(listeners, "SASL_PLAINTEXT")
    return {
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "sasl.enabled.mechanisms": _MECHANISM,
        "sasl.mechanism.inter.broker.protocol": _MECHANISM,
        "sasl.mechanism.controller.protocol": _MECHANISM,
        **{f"listener.name.{name.lower()}.plain.sasl.jaas.config": login for name in protocols},
    }


def tool_properties(password: str) -> dict[str, str]:
    """Return the properties with which Kafka's own tools reach such a broker."""
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": _MECHANISM,
        "sasl.jaas.config": _login(password),
    }


def kafka_access(password: str) -> dict[str, Any]:
    """Return the fields of `Connections` with which Lowtide reaches such a broker."""
    return {
        "kafka_tls": False,
        "kafka_mechanism": _MECHANISM,
        "kafka_user": USER,
        "kafka_password": SecretStr(password),
    }


def redis_users(password: str) -> list[list[str]]:
    """Return the arguments of Redis's `user` directives. They hold only the password's hash."""
    rights = ["~*", "&*", "+@all"]
    return [
        # Redis replays its append-only file as this user, and drops what the user may not write.
        ["default", "off", *rights],
        [USER, "on", f"#{hashlib.sha256(password.encode()).hexdigest()}", *rights],
    ]


def redis_url(port: int, password: str | None) -> str:
    """Return the URL of such a Redis on loopback, or of an open one if there is no password."""
    return f"redis://{f'{USER}:{password}@' if password else ''}127.0.0.1:{port}"


def _login(password: str, *users: str) -> str:
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    options = " ".join([f'username="{USER}"', f'password="{password}"', *users])
    return f"{module} required {options};"
