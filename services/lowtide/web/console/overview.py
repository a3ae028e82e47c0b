"""The pages on the study as a whole."""

from __future__ import annotations

from fastapi import HTTPException, Response

from lowtide.events.consent import SOURCES
from lowtide.status.completeness import SPARSE_DAYS

from ..views.completeness import completeness
from ..views.links import study_links
from ..views.models import models
from .fields import LastDay, PageNumber
from .requests import Reviewer
from .routing import page_router

router = page_router()


@router.get("/completeness")
def completeness_page(
    user_request: Reviewer,
    sensor: str = "",
    until: LastDay = None,
    page: PageNumber = 1,
    links_page: PageNumber = 1,
) -> Response:
    if sensor not in ("", *SOURCES):
        raise HTTPException(422, f"The sources are {', '.join(SOURCES)}.")
    found = completeness(user_request.view, sensor, until, page, user_request.console.census.get())
    links = study_links(user_request.view, links_page)
    people = [row.participant for row in found.page.rows]
    people += (row.participant for row in found.quiet.rows)
    people += (row.participant for row in (links.page.rows if links else ()))
    user_request.record("viewed data completeness", people=people)
    return user_request.page(
        "completeness.html",
        found=found,
        sources=SOURCES,
        sparse_days=SPARSE_DAYS,
        links=links,
    )


@router.get("/models")
def models_page(user_request: Reviewer) -> Response:
    return user_request.page("models.html", models=models(user_request.view))
