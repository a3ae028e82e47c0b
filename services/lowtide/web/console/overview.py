"""The pages on the study as a whole: Completeness, Models and System."""

from __future__ import annotations

from typing import Annotated

import msgspec
from fastapi import Form, HTTPException, Response

from lowtide.events.consent import SOURCES
from lowtide.status.completeness import SPARSE_DAYS
from lowtide.wording import counted

from ..views.completeness import completeness
from ..views.links import study_links
from ..views.models import models
from ..views.study import page_of
from .requests import FORM, Administrator, LastDay, PageNumber, Reviewer, redirect
from .routing import page_router

router = page_router()

_PAGE_PATIENCE_S, _FORM_PATIENCE_S = 0.6, 5


@router.get("/completeness")
def completeness_page(
    user_request: Reviewer,
    sensor: str = "",
    until: LastDay = None,
    page: PageNumber = 1,
    links_page: PageNumber = 1,
    overdue_page: PageNumber = 1,
    quiet_page: PageNumber = 1,
) -> Response:
    if sensor not in ("", *SOURCES):
        raise HTTPException(422, f"The sources are {', '.join(SOURCES)}.")
    census = user_request.console.census.get(user_request.view)
    found = completeness(user_request.view, sensor, until, page, census, quiet_page)
    links = study_links(user_request.view, links_page)
    overdue = page_of(found.overdue, overdue_page, lambda each: each)
    people = [row.participant for row in found.page.rows]
    people += (row.participant for row in overdue.rows)
    people += (row.participant for row in (*found.quiet.rows, *found.lacking.rows))
    people += (row.participant for row in (links.page.rows if links else ()))
    user_request.record("viewed data completeness", people=people)
    return user_request.page(
        "completeness.html",
        found=found,
        sparse_days=SPARSE_DAYS,
        links=links,
        overdue=overdue,
    )


@router.get("/models")
def models_page(user_request: Reviewer) -> Response:
    return user_request.page("models.html", models=models(user_request.view))


@router.get("/system")
def system_page(user_request: Reviewer) -> Response:
    poller = user_request.console.status_poller
    poller.poll_now(_PAGE_PATIENCE_S)
    lacks_kafka = poller.kafka.is_down()
    age_s = poller.age_s()
    status = None if lacks_kafka else poller.latest_in(user_request.view.store)
    return user_request.page(
        "system.html",
        found=status,
        age_s=round(age_s) if status and age_s < float("inf") else 0,
        seen=msgspec.json.encode(status.refusals.ends if status else {}).decode(),
        lacks_kafka=lacks_kafka,
        is_stalled=poller.is_stalled(),
    )


@router.post("/system/resolve", dependencies=FORM)
def resolve_refusals(
    user_request: Administrator,
    seen: Annotated[str, Form()],
    source: Annotated[str | None, Form()] = None,
    code: Annotated[str | None, Form()] = None,
) -> Response:
    """Resolve the refusals that the page showed. `seen` has the offsets up to which it counted."""
    try:
        before = msgspec.json.decode(seen, type=dict[int, int])
    except msgspec.DecodeError:
        raise HTTPException(422, "Nothing was resolved. Open the System page again.") from None
    poller = user_request.console.status_poller
    if not poller.refusals.counts.is_whole:
        raise HTTPException(503, "Nothing was resolved: refusals are still being counted.")
    if chosen := poller.refusals.select(code, None, source, before=before):
        poller.refusals.resolve(user_request.view.store, {each.id for each in chosen})
        codes = ", ".join(sorted({each.code for each in chosen}))
        # A file's name may be a participant's id, so the source stays out of the log.
        user_request.record(f"resolved {counted(len(chosen), 'refusal')} by hand ({codes})")
        poller.poll_now(_FORM_PATIENCE_S)
    return redirect("/system")
