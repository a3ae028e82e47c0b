"""`POST /v1/events`: Lowtide's own events, for whoever has the token."""

from __future__ import annotations

import time
from codecs import BOM_UTF8
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import SecretStr

from lowtide.events.decoding import whole_characters
from lowtide.importers.base import Events, decoded
from lowtide.kafka.writer import SharedWriter
from lowtide.status.refusals import EVENTS_PATH

from .requests import Receipt, check_count, deliver, is_secret, read_body, unavailable_as_503

_Bearer = Annotated[
    HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False, scheme_name="token"))
]


def events_router(token: SecretStr | None, writer: SharedWriter) -> APIRouter:
    router = APIRouter()

    @router.post(EVENTS_PATH)
    async def post_events(request: Request, response: Response, bearer: _Bearer) -> Receipt:
        """Take an event, an array or JSON Lines. With nothing accepted, the status is 422."""
        if not bearer or not is_secret(bearer.credentials.strip(), token):
            raise HTTPException(
                401,
                "Send the gateway's token as `Authorization: Bearer TOKEN`.",
                {"WWW-Authenticate": "Bearer"},
            )
        body = await read_body(request)
        with unavailable_as_503():
            receipt = await run_in_threadpool(deliver, writer, EVENTS_PATH, _read(body))
        if receipt.refused and not receipt.accepted:
            response.status_code = 422
        return receipt

    return router


def _read(body: bytes) -> Events:
    messages = _split(whole_characters(body.removeprefix(BOM_UTF8)))
    check_count(len(messages), "events or lines")
    now_ms = time.time_ns() // 1_000_000
    for number, message in enumerate(messages, 1):
        if message := bytes(message).strip():
            yield from decoded(number, message, now_ms)


def _split(body: bytes) -> list[bytes] | list[msgspec.Raw]:
    """Return the messages of an array, of one JSON value, or of JSON Lines."""
    if not body.strip():
        raise HTTPException(400, "The body is empty. Send an event, an array or JSON Lines.")
    is_array = body.lstrip().startswith(b"[")
    try:
        if is_array:
            return msgspec.json.decode(body, type=list[msgspec.Raw])
        return [msgspec.json.decode(body, type=msgspec.Raw)]
    except (msgspec.DecodeError, RecursionError):
        # What is not JSON Lines stays whole, so that its dead letter can be mended and sent again.
        lines = body.splitlines()
        is_indented = (lines[0].strip(), lines[-1].strip()) == (b"{", b"}")
        return [body] if is_array or is_indented else lines
