"""HTTP for every connector: each reply has a deadline and a size limit, and is decoded strictly."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
import requests
from dateutil.parser import parse as parse_date
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError

from lowtide.events.decoding import whole_characters

from .connector import RateLimited, ServiceDown

CONNECT_S = 10
_LONGEST_PAUSE_S = 86_400

T = TypeVar("T")


class UnusableServer(ServiceDown):
    """The server has an untrusted certificate, redirects too often or sends too much."""


class UnexpectedReply(ServiceDown):
    """The reply does not say what was asked."""

    def __init__(self) -> None:
        super().__init__(
            "The server gave a reply that Lowtide does not understand. It may be down for "
            "maintenance. If this lasts, check its address."
        )


class BoundedSession(requests.Session):
    """A session for one thread. `server` is the name that its errors give the other end.

    A request raises RateLimited if the server asks for a pause. It raises ServiceDown if the server
    fails, or has not sent a whole reply of at most `max_bytes` within `timeout_s`. It is never
    retried, since the poller does that.
    """

    def __init__(self, server: str, timeout_s: float, max_bytes: int) -> None:
        super().__init__()
        self.server, self.timeout_s, self.max_bytes = server, timeout_s, max_bytes
        self.max_redirects = 0  # A redirect could hand a token to another server.
        self.headers["User-Agent"] = "Lowtide (gzip)"  # Without that word Google won't compress.
        adapter = _BoundedAdapter(self)
        self.mount("https://", adapter)
        self.mount("http://", adapter)

    def request(self, *args: Any, **kwargs: Any) -> requests.Response:
        try:
            return super().request(*args, **kwargs)
        except requests.TooManyRedirects:
            raise UnusableServer(f"{self.server} redirects elsewhere. Check its address.") from None
        except requests.exceptions.SSLError:
            problem = f"{self.server}'s TLS certificate could not be verified."
            if self.trust_env:
                problem += " If the institution signs its own, name its CA in REQUESTS_CA_BUNDLE."
            raise UnusableServer(problem) from None
        except (OSError, ValueError, HTTPError):
            raise ServiceDown(f"{self.server} could not be reached, or did not answer.") from None

    def open_socket(self, connection: HTTPConnection) -> socket.socket:
        """Connect to a server. A subclass may refuse to."""
        return type(connection)._new_conn(connection)


class _BoundedAdapter(HTTPAdapter):
    """Shuts its sockets at the deadline, since no timeout stops a server that trickles bytes."""

    def __init__(self, session: BoundedSession) -> None:
        super().__init__()
        self._session, self._is_late = session, False
        self._sockets: dict[object, socket.socket] = {}

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)

        def new_connection(**options: Any) -> Any:
            connection = type(pool).ConnectionCls(**options)
            connection._new_conn = lambda: self._keep(pool, self._session.open_socket(connection))
            return connection

        pool.ConnectionCls = new_connection
        return pool

    def _keep(self, pool: object, opened: socket.socket) -> socket.socket:
        if replaced := self._sockets.get(pool):
            replaced.close()
        self._sockets[pool] = opened.dup()  # TLS takes the original over.
        if self._is_late:
            self._interrupt()
        return opened

    def send(self, request: Any, *args: Any, **kwargs: Any) -> requests.Response:
        timeout_s, self._is_late = self._session.timeout_s, False
        deadline = threading.Timer(timeout_s, self._interrupt)
        deadline.daemon = True
        deadline.start()
        try:
            kwargs["timeout"] = CONNECT_S, timeout_s
            with super().send(request, *args, **kwargs) as reply:
                reply._content = self._read(reply)
        finally:
            deadline.cancel()
        if self._is_late:
            raise requests.Timeout  # A reply that names no length would seem whole.
        return reply

    def _read(self, reply: requests.Response) -> bytes:
        server, limit, status = self._session.server, self._session.max_bytes, reply.status_code
        has_failed = status >= 500 or status == HTTPStatus.REQUEST_TIMEOUT
        if status == HTTPStatus.TOO_MANY_REQUESTS or (
            has_failed and "Retry-After" in reply.headers
        ):
            raise RateLimited(pause_seconds(reply.headers, time.time()))
        if has_failed:
            raise ServiceDown(f"{server} failed, with status {status}.")
        content = bytearray()
        for chunk in reply.iter_content(65_536):
            content += chunk
            if len(content) > limit:
                raise UnusableServer(f"{server}'s reply is too long: it is over {limit:,} bytes.")
        return bytes(content)

    def _interrupt(self) -> None:
        self._is_late = True
        for opened in list(self._sockets.values()):
            with suppress(OSError):
                opened.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        for opened in self._sockets.values():
            opened.close()


def decoded(reply: requests.Response, kind: type[T]) -> T:
    """Return a reply's JSON as `kind`. Raises UnexpectedReply if it is anything else."""
    try:
        return msgspec.json.decode(whole_characters(reply.content), type=kind)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        raise UnexpectedReply from None


def pause_seconds(headers: Mapping[str, str], now: float) -> float | None:
    """Return the pause that a reply asks for, from a second to a day, by the server's own clock."""
    now = _unix_seconds(headers.get("Date", "")) or now
    for name in ("Retry-After", "X-RateLimit-Reset", "RateLimit-Reset"):
        seconds = _unix_seconds(headers.get(name, ""))
        if seconds is not None:
            is_moment = seconds > 1e9
            return min(max(seconds - now if is_moment else seconds, 1), _LONGEST_PAUSE_S)
    return None


def _unix_seconds(text: str) -> float | None:
    try:
        if text.replace(".", "", 1).isdigit():
            return float(text)
        moment = parse_date(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
