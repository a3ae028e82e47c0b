"""What a request has to pass: a secret, and limits on its size."""

from __future__ import annotations

from hashlib import sha256
from hmac import compare_digest

from fastapi import HTTPException, Request
from pydantic import SecretStr
from starlette.requests import ClientDisconnect

MAX_BODY_BYTES = 16_000_000
MAX_ITEMS = 50_000
"""Events, rows or refusals in one request. Android sends at most 20,000 rows."""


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
