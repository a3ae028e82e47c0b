"""HTTP for servers that a participant chooses, and that therefore cannot be trusted."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
from dateutil.parser import parse as parse_date
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

from lowtide.events.decoding import whole_characters

from ..connector import NeedsAttention, RateLimited, ServiceDown
from .addresses import connect

MAX_REPLY_BYTES = 8_000_000
REPLY_SECONDS = 20.0
_CONNECT_SECONDS = 5.0
_MAX_PAUSE_SECONDS = 86_400.0

T = TypeVar("T")


class GuardedSession(requests.Session):
    """A session for one thread, which checks each connection, those of redirects too.

    A request raises a PollError if it has no whole reply in time, if the reply is too large, or
    if its status is 429 or 5xx. `before_request` is called with each request's host.
    """

    def __init__(
        self, allow_private: bool, before_request: Callable[[str], None] = lambda host: None
    ) -> None:
        super().__init__()
        # A proxy would hide the address, and .netrc would hand its passwords to strangers.
        self.trust_env = False
        self.max_redirects = 3
        self.headers["User-Agent"] = "Lowtide"
        adapter = _GuardedAdapter(allow_private, before_request)
        self.mount("https://", adapter)
        self.mount("http://", adapter)

    def request(self, *args: Any, **kwargs: Any) -> requests.Response:
        try:
            return super().request(*args, **kwargs)
        except requests.TooManyRedirects:
            raise ServiceDown("The server redirects elsewhere. Check the handle.") from None
        except requests.exceptions.SSLError:
            raise ServiceDown("The server's TLS certificate could not be verified.") from None
        except (OSError, ValueError, HTTPError):
            raise ServiceDown("The server could not be reached, or did not answer.") from None


def odd_reply() -> ServiceDown:
    """Return the error for a reply that does not say what was asked."""
    return ServiceDown("The server gave a reply that Lowtide does not understand.")


def decoded(content: bytes, kind: type[T]) -> T:
    """Return a reply's JSON as `kind`. Raises ServiceDown if it is anything else."""
    try:
        return msgspec.json.decode(whole_characters(content), type=kind)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        raise odd_reply() from None


def pause_seconds(headers: Mapping[str, str], now: float) -> float | None:
    """Return the pause that a 429 reply asks for, by the server's own clock if it gives one."""
    now = _unix_seconds(headers.get("Date", "")) or now
    for name in ("Retry-After", "X-RateLimit-Reset", "RateLimit-Reset"):
        seconds = _unix_seconds(headers.get(name, ""))
        if seconds is not None:
            is_moment = seconds > 1e9
            return min(max(seconds - now if is_moment else seconds, 1), _MAX_PAUSE_SECONDS)
    return None


def _unix_seconds(text: str) -> float | None:
    try:
        if text.replace(".", "", 1).isdigit():
            return float(text)
        moment = parse_date(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


class _GuardedAdapter(HTTPAdapter):
    def __init__(self, allow_private: bool, before_request: Callable[[str], None]) -> None:
        super().__init__()
        self._allow_private = allow_private
        self._before_request = before_request
        self._sockets: list[socket.socket] = []
        self._interrupted = False

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)

        def new_connection(**options: Any) -> Any:
            connection = type(pool).ConnectionCls(**options)
            connection._new_conn = lambda: self._open(connection.host, connection.port)
            return connection

        pool.ConnectionCls = new_connection
        return pool

    def _open(self, host: str, port: int) -> socket.socket:
        opened = connect(host, port, _CONNECT_SECONDS, self._allow_private)
        self._sockets.append(opened.dup())  # TLS takes the original over.
        return opened

    def send(self, request: Any, *args: Any, **kwargs: Any) -> requests.Response:
        url = urlsplit(request.url)
        if url.scheme != "https" and not self._allow_private:
            raise NeedsAttention(
                "This account leads to a server without HTTPS, which Lowtide does not call. If "
                "the server is the study's own, set allow_private_addresses in [connect]."
            )
        self._before_request(url.netloc)
        # A socket's timeout alone would let a server that trickles bytes hold a thread for ever.
        self._interrupted = False
        deadline = threading.Timer(REPLY_SECONDS, self._interrupt)
        deadline.daemon = True
        deadline.start()
        try:
            response = super().send(request, *args, **{**kwargs, "timeout": REPLY_SECONDS})
            with response:
                if response.status_code == 429:
                    raise RateLimited(pause_seconds(response.headers, time.time()))
                if response.status_code >= 500:
                    raise ServiceDown(f"The server failed, with status {response.status_code}.")
                response._content = _bounded_content(response)
        finally:
            deadline.cancel()
        if self._interrupted:
            raise requests.Timeout  # A reply that names no length would seem whole.
        return response

    def _interrupt(self) -> None:
        self._interrupted = True
        for opened in self._sockets:
            with suppress(OSError):
                opened.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        while self._sockets:
            self._sockets.pop().close()


def _bounded_content(response: requests.Response) -> bytes:
    content = bytearray()
    for chunk in response.iter_content(65_536):
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            raise ServiceDown(f"The server's reply is over {MAX_REPLY_BYTES:,} bytes.")
    return bytes(content)
