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
    app.exception_handler(404)(_not_found)
    return app


async def _not_found(request: Request, error: HTTPException) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return problem_page(404, "There is no such page.")
    return await http_exception_handler(request, error)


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
