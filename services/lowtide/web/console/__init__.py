"""The pages on which staff review alerts. docs/console.md describes them."""

from __future__ import annotations

from fastapi import APIRouter, Depends

from . import (
    accounts,
    alerts,
    audit,
    codes,
    consent,
    groups,
    labels,
    links,
    overview,
    participants,
    senders,
    sessions,
)
from .requests import signed_in
from .routing import static_router


def console_router() -> APIRouter:
    """Return the routes. They expect a `ConsoleContext` in the application's `state.console`."""
    router = APIRouter(tags=["console"])
    router.include_router(static_router())
    router.include_router(sessions.router)
    router.include_router(consent.router)
    # Here as well as on each route, so that a new route cannot be left open by mistake.
    on_people = alerts, participants, labels, links, senders, overview
    for part in (*on_people, audit, accounts, codes, groups):
        router.include_router(part.router, dependencies=[Depends(signed_in)])
    return router
