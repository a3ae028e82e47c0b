"""The audit log and its download, for administrators."""

from __future__ import annotations

from datetime import date
from itertools import chain
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Response
from fastapi.responses import StreamingResponse

from lowtide.admin.audit import AuditFilter, AuditReader, MistypedFilter, NoSuchParticipant
from lowtide.export.audit import audit_csv

from ..views.study import PAGE_SIZE
from .downloads import attachment
from .requests import BLANK_AS_NONE, Administrator
from .routing import page_router

_Day = Annotated[date | None, BLANK_AS_NONE]

router = page_router()


def _filter(
    user_request: Administrator,
    user: str = "",
    participant: str = "",
    start: Annotated[_Day, Query(alias="from", description="In the study's zone.")] = None,
    until: Annotated[_Day, Query(description="The last date, included.")] = None,
) -> AuditFilter:
    try:
        return AuditFilter(user, user_request.participant_typed(participant), start, until)
    except ValueError as error:
        raise HTTPException(422, str(error)) from None


Wanted = Annotated[AuditFilter, Depends(_filter)]


@router.get("/audit")
def audit_page(
    user_request: Administrator,
    wanted: Wanted,
    before: Annotated[int | None, Query(ge=1, description="Unix microseconds.")] = None,
) -> Response:
    try:
        view = user_request.view
        log = AuditReader(view.store, view.study, wanted).page(before, PAGE_SIZE)
    except MistypedFilter as error:
        user_request.record("viewed the audit log")
        is_id = isinstance(error, NoSuchParticipant)
        return user_request.page("audit.html", log=None, wanted=wanted, problem=error, is_id=is_id)
    named = [line.participant for line in log.lines if line.participant]
    user_request.record("viewed the audit log", people=named)
    return user_request.page("audit.html", log=log, wanted=wanted)


@router.get("/audit.csv", response_class=StreamingResponse)
def download_audit(user_request: Administrator, wanted: Wanted) -> Response:
    """Every entry that the filter matches, as `lowtide audit` writes them."""
    try:
        reader = AuditReader(user_request.view.store, user_request.view.study, wanted)
    except MistypedFilter as error:
        raise HTTPException(404, str(error)) from None
    chunks = audit_csv(reader, user_request.account.name, user_request.address)
    first = next(chunks)  # Now, so that a download that cannot be logged gets an error page.
    headers = attachment("audit", wanted.participant, user_request.view.today(), ".csv")
    return StreamingResponse(chain([first], chunks), headers=headers, media_type="text/csv")
