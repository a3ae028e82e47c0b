"""Opens kafka-python clients, with an error that says why when that fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kafka.errors import KafkaError

from lowtide.config import Connections

from .refusals import why_refused

_BOOTSTRAP_TIMEOUT_MS = 5_000


def resolve(kafka: str | None, prefix: str | None) -> Connections:
    """Return the environment's connections, overridden by whatever is given."""
    given: dict[str, Any] = {"kafka": kafka, "prefix": prefix}
    return Connections(**{name: value for name, value in given.items() if value})


def connect(client: Callable[..., Any], connections: Connections, **options: Any) -> Any:
    """Return a connected client, or raise ConnectionError."""
    access = connections.kafka_options()
    try:
        return client(**access, bootstrap_timeout_ms=_BOOTSTRAP_TIMEOUT_MS, **options)
    except KafkaError as error:
        silence = (
            f"No Kafka broker answers at {connections.kafka} ({type(error).__name__}). "
            "Start one with `lowtide up`, or set LOWTIDE_KAFKA."
        )
    if "security_protocol" in access:
        raise ConnectionError(why_refused(access) or silence)
    raise ConnectionError(f"{silence} If it wants TLS or a password, see docs/security.md.")


def missing_topic(name: str) -> OSError:
    return OSError(f"Kafka has no topic {name}. Run `lowtide init` first.")
