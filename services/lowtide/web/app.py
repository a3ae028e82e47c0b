"""All that `lowtide serve` answers."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from fastapi import FastAPI

from lowtide.client.producer import SharedWriter
from lowtide.config import Connections, Study

from .gateway import gateway_router

_BEAT_S = 5


def create_app(connections: Connections, study: Study) -> FastAPI:
    """Return the application. Kafka and Redis need not be up yet."""
    writer = SharedWriter(connections)

    async def beat() -> None:
        while True:
            connections.beat()
            await asyncio.sleep(_BEAT_S)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        beating = asyncio.create_task(beat())
        with closing(writer):
            yield
        beating.cancel()

    app = FastAPI(title="Lowtide", lifespan=lifespan, openapi_url=None)
    app.include_router(gateway_router(connections, study, writer))
    return app
