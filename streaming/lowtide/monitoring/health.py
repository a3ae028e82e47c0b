"""A process's health, and the port on which it answers /metrics, /healthz and /readyz.

An answer gives what the process last found, so it never waits for Kafka or Redis.
"""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

FRESH_S = 60
logger = logging.getLogger(__name__)


class Answer(NamedTuple):
    """The answer to a health route."""

    problems: Sequence[str]

    @property
    def code(self) -> int:
        return 503 if self.problems else 200

    @property
    def body(self) -> dict[str, object]:
        return {"ok": not self.problems, "problems": list(self.problems)}


class Health:
    """One thread reports and any may ask. A process that stops reporting is soon not ready."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._problems: Sequence[str] = ()
        self.fail("Starting.")

    def beat(self, problems: Sequence[str] = ()) -> None:
        """Say that the process is at work, except where `problems` say otherwise."""
        self._problems, self._at = problems, self._clock()
        self._failure: str | None = None

    def fail(self, why: str) -> None:
        """Say that it cannot work at all, until the next beat."""
        self._failure = why

    def ready(self) -> Answer:
        if failure := self._failure:
            return Answer([failure])
        is_stale = self._clock() - self._at > FRESH_S
        return Answer([f"No sign of work for over {FRESH_S} s."] if is_stale else [])

    def healthy(self) -> Answer:
        return Answer(self.ready().problems or self._problems)


@contextmanager
def answering(
    host: str, port: int | None, health: Health, registry: CollectorRegistry
) -> Iterator[int | None]:
    """Answer from a thread while the block runs, and give the port. With no port, do nothing."""
    if port is None:
        yield None
        return

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._send(200, CONTENT_TYPE_LATEST, generate_latest(registry))
            elif ask := {"/healthz": health.healthy, "/readyz": health.ready}.get(path):
                answer = ask()
                self._send(answer.code, "application/json", json.dumps(answer.body).encode())
            else:
                self.send_error(404)

        def log_message(self, format: str, *args: object) -> None:
            """No access log."""

        def _send(self, code: int, content_type: str, body: bytes) -> None:
            self.send_response(code)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        def handle_error(self, request: object, client_address: object) -> None:
            logger.warning("A request for metrics or health failed.", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise OSError(f"Cannot offer metrics on {host}:{port}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        logger.info("Metrics and health on http://%s:%d", host, server.server_port)
        try:
            yield server.server_port
        finally:
            server.shutdown()
