"""Opens kafka-python clients, with an error that says why when that fails."""

from __future__ import annotations

import asyncio
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError
from lowtide.config import Connections
from lowtide.config.disks import full_disk
from lowtide.events import topics

_BOOTSTRAP_TIMEOUT_MS = 5_000
_DENIAL = re.compile(r"\b(Cluster|Group|Topic|TransactionalId)AuthorizationFailedError\b")
_DIAGNOSIS_TIMEOUT_MS = 2_000


def connect(client: Callable[..., Any], connections: Connections, **options: Any) -> Any:
    """Return a connected client, or raise ConnectionError."""
    access = connections.kafka_options()
    try:
        return client(**access, bootstrap_timeout_ms=_BOOTSTRAP_TIMEOUT_MS, **options)
    except KafkaError as error:
        silence = (
            f"No Kafka broker answers at {connections.kafka} ({type(error).__name__}). "
            "Start one with `lowtide up`, or set LOWTIDE_KAFKA. Is its disk full?"
        )
    if full := full_disk():
        raise ConnectionError(f"{full} Kafka does not answer.")
    if "security_protocol" in access:
        raise ConnectionError(why_refused(access) or silence)
    raise ConnectionError(f"{silence} If it wants TLS or a password, see docs/security.md.")


def missing_topic(name: str) -> OSError:
    return OSError(
        f"Kafka has no topic {name}. Run `lowtide init` first. If that has been done, "
        "this user's ACLs may hide the topic: see docs/security.md."
    )


def denial(error: Exception, action: str) -> str | None:
    """Return what to tell the user if the error is a refusal by Kafka's ACLs."""
    # By name, since kafka-python passes some refusals on only in the text of a plain KafkaError.
    if found := _DENIAL.search(f"{type(error).__name__} {error}"):
        return f"Kafka's ACLs do not let this user {action} ({found[0]}). See docs/security.md."
    return None


def check_group(connections: Connections, group: str) -> None:
    """Raise PermissionError if a secured Kafka hides the group from this user. It does not join.

    A worker calls this when it starts, since aiokafka would wait for such a group in silence.
    """
    if "security_protocol" not in connections.kafka_options():
        return
    options = {"client_id": "lowtide-client", "group_id": group, "enable_auto_commit": False}
    place = TopicPartition(connections.topics.full(topics.PARTICIPANTS), 0)
    with (
        closing(connect(KafkaConsumer, connections, **options)) as consumer,
        naming_denials(f"read as the group {group}"),
        suppress(KafkaTimeoutError),  # A refusal comes at once, and a new coordinator may not.
    ):
        consumer.committed(place, timeout_ms=_BOOTSTRAP_TIMEOUT_MS)


@contextmanager
def naming_denials(action: str) -> Iterator[None]:
    """Turn a refusal by Kafka's ACLs into a PermissionError that says what was refused."""
    try:
        yield
    except KafkaError as error:
        if message := denial(error, action):
            raise PermissionError(message) from None
        raise


def why_refused(access: Mapping[str, Any]) -> str | None:
    """Return the cause and the setting to check, or None if no broker refuses. Blocks.

    kafka-python reports every failure to connect as a timeout. One connection by aiokafka, with
    the same options, raises the cause itself.
    """
    with ThreadPoolExecutor(1) as pool:  # The caller's thread may be running an event loop.
        return pool.submit(asyncio.run, _ask_all(dict(access))).result()


async def _ask_all(access: dict[str, Any]) -> str | None:
    from aiokafka.conn import collect_hosts  # Only a failure pays for importing aiokafka.

    hosts = collect_hosts(access.pop("bootstrap_servers"), randomize=False)
    answers = await asyncio.gather(*(_ask(host, port, access) for host, port, _ in hosts))
    return next(filter(None, answers), None)


async def _ask(host: str, port: int, access: Mapping[str, Any]) -> str | None:
    from aiokafka import errors
    from aiokafka.conn import create_conn
    from aiokafka.protocol.metadata import MetadataRequest

    broker = f"Kafka at {host}:{port}"
    try:
        connection = await create_conn(
            host, port, request_timeout_ms=_DIAGNOSIS_TIMEOUT_MS, **access
        )
        try:
            await connection.send(MetadataRequest([]))
        finally:
            connection.close()
    except errors.SaslAuthenticationFailed:
        return (
            f"{broker} refused the user or password. Check LOWTIDE_KAFKA_USER, "
            "LOWTIDE_KAFKA_PASSWORD and LOWTIDE_KAFKA_MECHANISM."
        )
    except errors.IllegalSaslStateError:
        return f"{broker} takes no password on this listener. Check LOWTIDE_KAFKA_USER."
    except errors.UnsupportedSaslMechanismError:
        return f"{broker} does not offer {access['sasl_mechanism']}. Check LOWTIDE_KAFKA_MECHANISM."
    except ValueError as error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"The certificate of {broker} is not trusted ({error.verify_message}). "
                "Check LOWTIDE_KAFKA_CA and the host's name."
            )
        return f"{broker} did not complete the SASL exchange correctly."
    except (errors.KafkaConnectionError, ssl.SSLError, ConnectionResetError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, ssl.SSLError) and "ALERT" in (cause.reason or ""):
            return (
                f"{broker} refused the TLS connection ({cause.reason}). Check LOWTIDE_KAFKA_CERT."
            )
        return (
            f"{broker} hung up. Its listener may differ on TLS (LOWTIDE_KAFKA_TLS), or want "
            "another client certificate (LOWTIDE_KAFKA_CERT) or a user (LOWTIDE_KAFKA_USER)."
        )
    except (OSError, errors.KafkaError):
        return None
    return None
