"""Gives a repeat of a form's submission the first one's answer, in any `serve` process.

A submission is known by its session, its path and all of its fields, among them the random
`submission` field of the `ui.form` macro. Its answer is encrypted with a key made from the same,
so only the sender can have it opened, and it expires within minutes.

A repeat skips its route's checks. So it is refused, and not carried out either, once the sender's
account has changed in any way, or another account that the route has tied the answer to.
"""

from __future__ import annotations

import asyncio
import hmac
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Callable, Coroutine
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec
from cryptography.fernet import Fernet
from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from redis import RedisError

from lowtide.store import Store
from lowtide.store.maxmemory import write_despite_maxmemory
from lowtide.store.study.accounts import Account, AccountStore

from .requests import COOKIE, console_of, is_from_our_site, signed_in

_KEPT_S = 300
_LEASE_S = 10
"""A first submission whose process has died holds up its repeats for this long."""
_POLL_S = 0.05
_TIED = "lowtide.tied_accounts"

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class _Answer(msgspec.Struct):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    accounts: dict[str, bytes]
    """A digest of each account that it is tied to, by name."""
    needs_session: bool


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

    def finish(self, answer: _Answer | None) -> None:
        """Keep a success for any repeat, but a failure only for those that are already waiting."""
        is_done = answer is not None and answer.status < 400
        with suppress(RedisError):  # The first sender must get their answer all the same.
            if answer is not None:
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


def tie_answer(request: Request, account: Account) -> None:
    """Let this request's answer be repeated only while the account stays as it is given."""
    request.scope.setdefault(_TIED, {})[account.name] = _digest(account)


async def answer_once(request: Request, handle: Handler) -> Response:
    """Handle a POST, unless it is a repeat. A form with no `submission` field is never one."""
    form, token = await request.form(), request.cookies.get(COOKIE)
    if not (token and form.get("submission") and is_from_our_site(request)):
        return await handle(request)
    content, store = ascii((request.url.path, form.multi_items())), console_of(request).store
    # Read before the route's checks, so that a change which they miss still stops a repeat.
    if sender := await run_in_threadpool(AccountStore(store).signed_in_account, token):
        tie_answer(request, sender)
    submission = _Submission(store, token, content.encode())
    while not (earlier := await run_in_threadpool(submission.claim)):
        await asyncio.sleep(_POLL_S)
    if isinstance(earlier, _Answer):
        return await run_in_threadpool(_repeat, request, token, earlier)
    answer, running = None, asyncio.create_task(handle(request))
    try:
        while not (await asyncio.wait([running], timeout=_LEASE_S / 3))[0]:
            await run_in_threadpool(submission.renew)
        response = running.result()
        # A download has no body to keep. It changes nothing, so a repeat makes it again.
        if hasattr(response, "body"):
            body, tied = bytes(response.body), request.scope.get(_TIED, {})
            # A redirect shows nothing, and its form may have replaced the session.
            needs_session = bool(body and sender)
            answer = _Answer(response.status_code, response.raw_headers, body, tied, needs_session)
        return response
    finally:
        await run_in_threadpool(submission.finish, answer)


def _repeat(request: Request, token: str, answer: _Answer) -> Response:
    if answer.needs_session:
        signed_in(request, token)
    accounts = AccountStore(console_of(request).store)
    if any(_digest(accounts.account(name)) != tied for name, tied in answer.accounts.items()):
        raise HTTPException(
            403,
            "This form was sent before, and nothing more was done. Its answer is not shown again, "
            "because your account or the one that it was about has changed since.",
        )
    repeated = Response(answer.body, answer.status)
    repeated.raw_headers = answer.headers
    return repeated


def _digest(account: Account | None) -> bytes:
    return sha256(msgspec.json.encode(account, order="deterministic")).digest()
