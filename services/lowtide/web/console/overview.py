"""The pages on the study as a whole."""

from __future__ import annotations

from typing import Annotated

from fastapi import HTTPException, Query, Response

from lowtide.features.catalog import SENSORS
from lowtide.upkeep.accounts import account_name

from ..views.audit import audit
from ..views.completeness import completeness
from ..views.models import models
from .fields import LastDay, PageNumber
from .routing import page_router
from .visits import Administrator, Reviewer

router = page_router()


@router.get("/completeness")
def completeness_page(
    visit: Reviewer, sensor: str = "", until: LastDay = None, page: PageNumber = 1
) -> Response:
    if sensor not in ("", *SENSORS):
        raise HTTPException(422, f"The sensors are {', '.join(SENSORS)}.")
    visit.record("viewed data completeness")
    found = completeness(visit.view, sensor, until, page)
    return visit.page("completeness.html", found=found, sensors=SENSORS)


@router.get("/models")
def models_page(visit: Reviewer) -> Response:
    return visit.page("models.html", models=models(visit.view))


@router.get("/system")
def system_page(visit: Reviewer) -> Response:
    status = visit.desk.observer.latest()
    refusals, is_counted = (
        visit.desk.refusals.by_code(status.dead_letters) if status else ({}, True)
    )
    return visit.page(
        "system.html",
        found=status,
        refusals=refusals,
        is_counted=is_counted,
        is_stalled=visit.desk.observer.is_stalled(),
    )


@router.get("/audit")
def audit_page(
    visit: Administrator,
    user: str = "",
    participant: str = "",
    before: Annotated[int | None, Query(ge=1, description="Unix microseconds.")] = None,
) -> Response:
    visit.record("viewed the audit log")
    log = audit(visit.view, account_name(user), visit.participant_typed(participant), before)
    return visit.page("audit.html", log=log, user=user, participant=participant)
