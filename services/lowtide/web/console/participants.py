"""The ranked list, a person's page, enrolment, withdrawal and exports.

An id may hold any character, so it goes in the query or the form and never in the path.
"""

from __future__ import annotations

from datetime import date
from functools import partial
from pathlib import Path
from shutil import make_archive
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from fastapi import Form, HTTPException, Query, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from lowtide.admin.audit import WITHDREW
from lowtide.admin.withdrawal_summary import erasure_schedule, withdrawal_summary
from lowtide.events.consent import SOURCES
from lowtide.events.decoding import decode, encode
from lowtide.events.inputs import Enrolment, Withdrawal
from lowtide.export.files import export_study
from lowtide.results.reader import has_withdrawn, is_known
from lowtide.store.participants import StoredEnrolment

from ..views.completeness import overdue_of
from ..views.exclusions import exclusions
from ..views.links import enrolment_of, person_links
from ..views.person import person
from ..views.ranking import ranking
from ..views.senders import sender_rows
from .requests import (
    BLANK_AS_NONE,
    FORM,
    Administrator,
    LastDay,
    Outcome,
    PageNumber,
    Reviewer,
    Text,
    redirect,
    require_known,
    send,
)
from .routing import page_router

router = page_router()


@router.get("/participants")
def participants_page(
    user_request: Reviewer,
    order: Annotated[str, Query(description="A text task, or `task/model`.")] = "",
    search: Annotated[str, Query(description="A part of the id.")] = "",
    page: PageNumber = 1,
    withdrawal: Outcome = "",
    enrolment: Outcome = "",
) -> Response:
    view = user_request.view
    ranked = ranking(view, order, search.strip(), page)
    user_request.record(
        f"{'searched' if search.strip() else 'viewed'} the participants",
        people=[row.participant for row in ranked.page.rows],
    )
    return user_request.page(
        "participants.html",
        ranked=ranked,
        search=search,
        withdrawal=withdrawal,
        schedule=partial(erasure_schedule, view.study, view.store.now_ms()),
        enrolment=enrolment,
    )


@router.get("/participant")
def participant_page(
    user_request: Reviewer,
    participant: Annotated[str, Query(alias="id")],
    feature: str = "",
    until: LastDay = None,
    label: Literal["", "applied", "removed", "waiting"] = "",
    enrolment: Outcome = "",
    link: Literal["", "linked", "unlinked", "cancelled"] = "",
    sender: Literal["", "applied", "accepted", "waiting"] = "",
) -> Response:
    require_known(user_request, participant)
    user_request.record("viewed a participant", participant)
    return user_request.page(
        "participant.html",
        to_erase=partial(withdrawal_summary, user_request.view.store, participant),
        person=person(user_request.view, participant, feature, until),
        links=person_links(user_request.view, participant),
        overdue=overdue_of(user_request.view, participant, user_request.console.census),
        link=link,
        senders=sender_rows(user_request.view, participant)
        if user_request.is_administrator
        else [],
        sender=sender,
        label=label,
        enrolment=enrolment,
    )


@router.post("/participant/withdraw", dependencies=FORM, status_code=303)
def withdraw(
    user_request: Administrator,
    participant: Text,
    confirmation: Annotated[str, Form(description="The id again.")] = "",
) -> Response:
    require_known(user_request, participant)
    if confirmation.strip() != participant.strip():
        raise HTTPException(422, "Nobody was withdrawn: what you typed is not this person's id.")
    store = user_request.view.store
    event = Withdrawal(participant, store.now_ms())
    outcome = send(user_request, WITHDREW, [event], lambda: has_withdrawn(store, participant))
    return redirect("/participants", withdrawal=outcome)


@router.post("/export", dependencies=FORM, response_class=FileResponse)
def export(user_request: Administrator, participant: Text = "") -> Response:
    """A zip of what `lowtide export` writes, for one participant or for the whole study."""
    if participant:
        require_known(user_request, participant)
    scratch, view = TemporaryDirectory(prefix="lowtide-"), user_request.view
    folder = Path(scratch.name) / ("lowtide-participant" if participant else "lowtide-whole-study")
    connections = user_request.console.connections
    export_study(
        connections,
        view.store,
        view.study,
        folder,
        participant or None,
        user=user_request.account.name,
        address=user_request.address,
    )
    archive = Path(make_archive(str(folder), "zip", folder))
    return FileResponse(archive, filename=archive.name, background=BackgroundTask(scratch.cleanup))


@router.post("/participant/enrol", dependencies=FORM, status_code=303)
def enrol(
    user_request: Administrator,
    participant: Text,
    start: Annotated[date, Form()],
    end: Annotated[date | None, BLANK_AS_NONE, Form()] = None,
    group: Text = "",
    sources: Annotated[list[str] | None, Form(description="Each that they consent to.")] = None,
    is_new: Annotated[bool, Form(description="Refuse to replace an enrolment.")] = False,
    is_confirmed: Annotated[bool, Form(description="Send it even if it excludes data.")] = False,
) -> Response:
    """Send an enrolment, which replaces any earlier one whole.

    If it would exclude stored data, the status is 409, and the page says how much and asks.
    """
    store, participant = user_request.view.store, user_request.participant_typed(participant)

    def stored() -> StoredEnrolment:
        return enrolment_of(store, participant)

    if has_withdrawn(store, participant):
        raise HTTPException(422, "Nothing was saved: that id has withdrawn. Use a new one.")
    if is_new and stored().start:
        raise HTTPException(409, "Nothing was saved: that id is enrolled. Change it on their page.")
    # It must count even if a sender's clock was ahead.
    time = max(store.now_ms(), stored().time + 1)
    chosen = None if set(sources or ()) == set(SOURCES) else sources or []
    enrolment = Enrolment(participant, time, start, end, group.strip() or None, chosen)
    if refusals := decode(encode(enrolment), time)[1]:
        raise HTTPException(422, f"Nothing was saved. {refusals[0].reason}")
    if not is_confirmed and (excluded := exclusions(user_request.view, enrolment)):
        user_request.record("viewed what an enrolment would exclude", participant)
        return user_request.page(
            "narrowing.html",
            409,
            enrolment=enrolment,
            described=_describe(enrolment),
            excluded=excluded,
            is_new=is_new,
        )
    action = "changed an enrolment" if stored().start else "enrolled a participant"
    # Nothing may be stored under an id that is not on the roster, and this may yet fail.
    details = _describe(enrolment) if is_known(store, participant) else ""
    if send(user_request, action, [enrolment], lambda: stored().time >= time, details) == "waiting":
        return redirect("/participants", enrolment="waiting")
    return redirect("/participant", id=participant, enrolment="applied")


def _describe(enrolment: Enrolment) -> str:
    sources = "every source" if enrolment.sources is None else ", ".join(enrolment.sources)
    return (
        f"From {enrolment.start} with {f'end {enrolment.end}' if enrolment.end else 'no end'}, "
        f"group {enrolment.group or 'none'}, consent to {sources.replace('_', ' ') or 'nothing'}"
    )
