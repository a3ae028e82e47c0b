"""The application that `lowtide serve` runs: the console, the gateway and the monitoring routes."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from lowtide.config import Connections, Study
from lowtide.kafka.writer import SharedWriter
from lowtide.monitoring.metrics import GATEWAY, StudyCollector
from lowtide.monitoring.status_poller import StatusPoller
from lowtide.notify.notices import Watchdog

from .console import console_router
from .console.requests import ConsoleContext
from .console.routing import problem_page
from .gateway import gateway_router
from .gateway.requests import CountRejections

_GATEWAY_PATHS = ("/v1/", "/index.php/")
_NO_ROUTE = {
    404: "There is no such page.",
    405: "Nothing was changed: this address cannot be used in that way. Start from its page.",
}


def create_app(connections: Connections, study: Study) -> FastAPI:
    """Return the application. Kafka and Redis need not be up yet."""
    writer = SharedWriter(connections)
    status_poller = StatusPoller(connections, study)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with closing(writer), status_poller, Watchdog(connections, study), app.state.console.census:
            yield

    app = FastAPI(title="Lowtide", version="1", lifespan=lifespan, openapi_url=None)
    app.state.console = ConsoleContext(connections, study, writer, status_poller)
    app.include_router(console_router())
    app.include_router(gateway_router(connections, study, writer))
    app.include_router(monitoring_router(status_poller))
    app.add_middleware(CountRejections, note=status_poller.note_rejection)
    for status in _NO_ROUTE:
        app.exception_handler(status)(_no_route)
    return app


async def _no_route(request: Request, error: HTTPException) -> Response:
    """Answer with a page, except to a program that sends data or asks for JSON."""
    accepted = request.headers.get("accept", "")
    is_program = request.url.path.startswith(_GATEWAY_PATHS) or "json" in accepted
    if is_program and "text/html" not in accepted:
        return await http_exception_handler(request, error)
    page = problem_page(error.status_code, _NO_ROUTE[error.status_code])
    page.headers.update(error.headers or {})
    return page


def monitoring_router(status_poller: StatusPoller) -> APIRouter:
    """Return the routes for monitoring. They need no token, and name no participant."""
    router = APIRouter(tags=["monitoring"])
    collector = StudyCollector(status_poller.latest, status_poller.stall_seconds)

    @router.get("/metrics")
    async def metrics() -> Response:
        shown = generate_latest(collector) + generate_latest(GATEWAY)
        return Response(shown, media_type=CONTENT_TYPE_LATEST)

    @router.get("/healthz")
    async def healthy() -> Response:
        answer = status_poller.health.healthy()
        return JSONResponse(answer.body, answer.code)

    @router.get("/readyz")
    async def ready() -> Response:
        """Stopped work leaves the gateway ready: Kafka keeps what it takes."""
        answer = status_poller.health.ready()
        return JSONResponse(answer.body, answer.code)

    return router
