"""The way in for senders that do not speak Kafka. docs/events.md describes it."""

from __future__ import annotations

import logging
import re

from fastapi import APIRouter

from lowtide.config import Connections, Study
from lowtide.kafka.writer import SharedWriter

from .aware import aware_router
from .events import events_router
from .uploads import Uploads

logger = logging.getLogger(__name__)


def gateway_router(connections: Connections, study: Study, writer: SharedWriter) -> APIRouter:
    """Return the routes. Raises ValueError if the secrets or the study's maps cannot be used."""
    token, key = connections.gateway_token, connections.aware_key
    if key and key == token:
        raise ValueError(
            "LOWTIDE_AWARE_KEY must differ from LOWTIDE_GATEWAY_TOKEN, "
            "or any phone could send labels and withdrawals."
        )
    if key and not re.fullmatch(r"[A-Za-z0-9_-]+", key.get_secret_value()):
        raise ValueError("LOWTIDE_AWARE_KEY is part of a URL: use letters, digits, - and _ only.")
    if not token:
        logger.warning("LOWTIDE_GATEWAY_TOKEN is not set, so /v1/events refuses everything.")
    if not key:
        logger.warning("LOWTIDE_AWARE_KEY is not set, so every phone is refused.")
    router = APIRouter(tags=["gateway"])
    router.include_router(events_router(token, writer))
    uploads = Uploads(connections, study, writer)
    router.include_router(aware_router(key, connections.prefix, uploads, study.connect.aware))
    return router
