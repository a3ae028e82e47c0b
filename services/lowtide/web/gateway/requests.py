"""What every request to the gateway goes through: checks, delivery to Kafka, and counting."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from hmac import compare_digest

from fastapi import HTTPException, Request
from pydantic import SecretStr
from redis import RedisError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lowtide.events.inputs import Event, SensorEvent
from lowtide.events.outputs import Origin
from lowtide.importers import RefusedRow
from lowtide.kafka.writer import ProducerRecord, SharedWriter, event_record, refusal_records
from lowtide.monitoring.metrics import GATEWAY_REFUSALS, GATEWAY_REJECTIONS
from lowtide.store.study import UnusableState

MAX_BODY_BYTES = 16_000_000
MAX_ITEMS = 50_000
"""Events, rows or refusals in one request. Android sends at most 20,000 rows."""
logger = logging.getLogger(__name__)

_REFUSALS_SHOWN = 100
_PATHS = ("/v1/", "/index.php/")


def is_secret(given: str, secret: SecretStr | None) -> bool:
    """Compare in constant time, whatever the lengths. Nothing matches an unset secret."""
    if not secret:
        return False
    ours, theirs = (sha256(text.encode()).digest() for text in (secret.get_secret_value(), given))
    return compare_digest(ours, theirs)


async def read_body(request: Request) -> bytes:
    """Return the body, or answer 413 as soon as it is known to be too large."""
    too_large = HTTPException(413, f"A request may have {MAX_BODY_BYTES:,} bytes; split it.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "Send the body uncompressed.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return bytes(body)


def check_count(count: int, nouns: str) -> None:
    if count > MAX_ITEMS:
        raise HTTPException(413, f"A request may have {MAX_ITEMS:,} {nouns}; split it.")


@dataclass
class Refused:
    item: int
    """The line, or the place in an array, counted from 1."""
    code: str
    reason: str


@dataclass
class Receipt:
    """A sensor event counts once for each sample, and any other event once."""

    accepted: int = 0
    refused: int = 0
    refusals: list[Refused] = field(default_factory=list)
    """The first few. All of them are in the dead letters."""


def deliver(writer: SharedWriter, source: str, items: Iterable[Event | RefusedRow]) -> Receipt:
    """Send events and refusals to Kafka, and wait until it has them.

    `source` is stored in the dead letters, so it must hold no secret.
    """
    receipt, codes = Receipt(), []
    records: list[ProducerRecord] = []
    for item in items:
        if isinstance(item, RefusedRow):
            refusal = item.refusal
            records += refusal_records(refusal, Origin(file=source, line=item.line))
            codes.append(refusal.code)
            receipt.refused += 1
            check_count(receipt.refused, "refused samples")
            if receipt.refused <= _REFUSALS_SHOWN:
                receipt.refusals.append(Refused(item.line, refusal.code, refusal.reason))
        else:
            records.append(event_record(item))
            receipt.accepted += len(item.samples) if isinstance(item, SensorEvent) else 1
    writer.write(records)
    for code in codes:
        GATEWAY_REFUSALS.labels(code).inc()
    return receipt


@contextmanager
def unavailable_as_503() -> Iterator[None]:
    """Have the sender try again if Kafka or Redis fails. Only the log is told their addresses."""
    try:
        yield
    except (ConnectionError, RedisError, UnusableState) as error:
        # Redis's errors may quote the command, and so a participant's data.
        cause = f"Redis: {type(error).__name__}" if isinstance(error, RedisError) else error
        logger.warning("A request got 503. %s", cause)
        raise HTTPException(
            503, "The data cannot be stored now. Send it all again later.", {"Retry-After": "30"}
        ) from None


class CountRejections:
    """Middleware. It reads the status as it is sent, since an answer to iOS is never finished."""

    def __init__(self, app: ASGIApp, note: Callable[[int], None]) -> None:
        """`note` is told the status of each request whose data left no dead letter."""
        self._app, self._note = app, note

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(_PATHS):
            await self._app(scope, receive, send)
            return

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] >= 400:
                self._count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, counting)
        except Exception:
            self._count(500)  # Starlette answers these further out.
            raise

    def _count(self, status: int) -> None:
        GATEWAY_REJECTIONS.labels(status).inc()
        if status not in (404, 405, 422):  # No route takes data there, or it is in the letters.
            self._note(status)
