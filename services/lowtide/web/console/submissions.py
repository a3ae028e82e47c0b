"""Gives a repeat of a form's submission the first one's answer, in any `serve` process.

A submission is known by its session, its path and all of its fields, among them the random
`submission` field of the `ui.form` macro. Its answer is encrypted with a key made from the same,
so only the sender can have it opened, and it expires within minutes.
"""

from __future__ import annotations

import asyncio
import hmac
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import msgspec
from cryptography.fernet import Fernet
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from redis import RedisError

from lowtide.store import Store
from lowtide.store.maxmemory import write_despite_maxmemory

from .requests import COOKIE, console_of, is_from_our_site, signed_in

_KEPT_S = 300
_LEASE_S = 10
"""A first submission whose process has died holds up its repeats for this long."""
_POLL_S = 0.05

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class _Answer(msgspec.Struct):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


class _Submission:
    """One submission of a form. Its Redis key names the attempt that is running or succeeded."""

    def __init__(self, store: Store, token: str, content: bytes) -> None:
        digest = hmac.digest(token.encode(), content, "sha512")
        self._redis, self._key = store.redis, store.keys.submission + digest[:32].hex()
        self._cipher = Fernet(urlsafe_b64encode(digest[32:]))
        self._attempt = secrets.token_hex(8).encode()
        self._awaited = b""

    def claim(self) -> bool | _Answer:
        """Return an earlier attempt's answer, False while one runs, or True if ours is to run."""
        # Read before the answer, which an attempt stores before it lets go.
        holder = self._redis.get(self._key)
        self._awaited = self._awaited or holder or b""
        if self._awaited and (stored := self._redis.get(self._answer_key(self._awaited))):
            return msgspec.msgpack.decode(self._cipher.decrypt(stored), type=_Answer)
        self._awaited = holder or b""
        return not holder and self._set(self._key, self._attempt, _LEASE_S, "NX")

    def renew(self) -> None:
        with suppress(RedisError):
            self._redis.expire(self._key, _LEASE_S)

    def finish(self, response: Response | None) -> None:
        """Keep a success for any repeat, but a failure only for those that are already waiting."""
        is_done = response is not None and response.status_code < 400
        with suppress(RedisError):  # The first sender must get their answer all the same.
            if response is not None:
                answer = _Answer(response.status_code, response.raw_headers, bytes(response.body))
                stored = self._cipher.encrypt(msgspec.msgpack.encode(answer))
                seconds = _KEPT_S if is_done else _LEASE_S
                self._set(self._answer_key(self._attempt), stored, seconds)
            if is_done:
                self._set(self._key, self._attempt, _KEPT_S)
            else:
                self._redis.delete(self._key)

    def _set(self, key: str, value: bytes, seconds: int, *options: str) -> bool:
        return bool(
            write_despite_maxmemory(self._redis, key, ("SET", value, "EX", seconds, *options))
        )

    def _answer_key(self, attempt: bytes) -> str:
        return f"{self._key}:{attempt.decode()}"


async def answer_once(request: Request, handle: Handler) -> Response:
    """Handle a POST, unless it is a repeat. A form with no `submission` field is never one."""
    form, token = await request.form(), request.cookies.get(COOKIE)
    if not (token and form.get("submission") and is_from_our_site(request)):
        return await handle(request)
    content = ascii((request.url.path, form.multi_items())).encode()
    submission = _Submission(console_of(request).store, token, content)
    while not (earlier := await run_in_threadpool(submission.claim)):
        await asyncio.sleep(_POLL_S)
    if isinstance(earlier, _Answer):
        if earlier.status == 200:  # It may show a password, so its session must still be open.
            await run_in_threadpool(signed_in, request, token)
        repeated = Response(earlier.body, earlier.status)
        repeated.raw_headers = earlier.headers
        return repeated
    response, running = None, asyncio.create_task(handle(request))
    try:
        while not (await asyncio.wait([running], timeout=_LEASE_S / 3))[0]:
            await run_in_threadpool(submission.renew)
        response = running.result()
        return response
    finally:
        # A download has no body to keep. It changes nothing, so a repeat makes it again.
        await run_in_threadpool(submission.finish, response if hasattr(response, "body") else None)
