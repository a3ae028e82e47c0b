"""The ranked list, a person's page, enrolment, withdrawal and exports.

An id may hold any character, so it goes in the query or the form and never in the path.
"""

from __future__ import annotations

import re
from datetime import date
from functools import partial, reduce
from pathlib import Path
from shutil import make_archive
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from fastapi import Form, HTTPException, Query, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from lowtide.admin.audit import WITHDREW, everyone
from lowtide.admin.similar_ids import lookalikes, plain_id
from lowtide.admin.withdrawal_summary import erasure_schedule, withdrawal_summary
from lowtide.events.consent import SOURCES, consented
from lowtide.events.decoding import decode, encode
from lowtide.events.inputs import Enrolment, Withdrawal
from lowtide.export.files import export_study
from lowtide.results.reader import has_withdrawn, is_known
from lowtide.store import Store
from lowtide.store.participants import StoredEnrolment

from ..views.exclusions import exclusions
from ..views.gaps import gaps
from ..views.links import enrolment_of, link_version, person_links
from ..views.person import person
from ..views.ranking import ranking
from ..views.senders import sender_rows
from .downloads import attachment
from .editing import Edit, Version
from .labels import answer_rows
from .requests import (
    BLANK_AS_NONE,
    FORM,
    Administrator,
    LastDay,
    Outcome,
    PageNumber,
    Reviewer,
    Text,
    participant_address,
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
    label: Literal["", "applied", "removed", "waiting", "unchanged"] = "",
    enrolment: Outcome | Literal["unchanged"] = "",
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
        gaps=gaps(user_request.view, participant, user_request.console.refusals_of(participant)),
        link=link,
        senders=sender_rows(user_request.view, participant)
        if user_request.is_administrator
        else [],
        sender=sender,
        link_version=partial(link_version, user_request.view, participant),
        answer_rows=partial(answer_rows, user_request.view, participant),
        version_of=_version,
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
    folder = Path(scratch.name) / "export"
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
    archive = make_archive(str(folder), "zip", folder)
    name = attachment(
        "participant" if participant else "whole-study", participant, view.today(), ".zip"
    )
    return FileResponse(archive, headers=name, background=BackgroundTask(scratch.cleanup))


@router.post("/participant/enrol", dependencies=FORM, status_code=303)
def enrol(
    user_request: Administrator,
    edit: Edit,
    participant: Text,
    start: Annotated[date, Form()],
    end: Annotated[date | None, BLANK_AS_NONE, Form()] = None,
    group: Text = "",
    sources: Annotated[list[str] | None, Form(description="Each that they consent to.")] = None,
    is_new: Annotated[bool, Form(description="Refuse to replace an enrolment.")] = False,
) -> Response:
    """Send an enrolment, which replaces any earlier one whole.

    If it would exclude stored data, has no source, or is for a new id that looks like another, the
    status is 409, and the page says so and asks.
    """
    view, participant = user_request.view, user_request.participant_typed(participant)
    store, waiting = view.store, [e for e in edit.waiting(participant) if isinstance(e, Enrolment)]
    own = (event for event in waiting if event.participant == participant)
    old = reduce(StoredEnrolment.after, own, enrolment_of(store, participant))
    if is_new and old.start:
        raise HTTPException(409, "Nothing was saved: that id is enrolled. Change it on their page.")
    edit.require_current(_version(old))
    # It must count even if a sender's clock was ahead.
    time = max(store.now_ms(), old.time + 1)
    chosen = None if set(sources or ()) == set(SOURCES) else sources or []
    enrolment = Enrolment(participant, time, start, end, group.strip() or None, chosen)
    if refusals := decode(encode(enrolment), time)[1]:
        raise HTTPException(422, f"Nothing was saved. {refusals[0].reason}")
    # The form cannot show how these two are spelt, and a browser drops a field's line breaks.
    if old.start and consented(chosen) == consented(old.sources):
        enrolment.sources = None if old.sources is None else [*old.sources]
    if group.strip() == re.sub("[\r\n]", "", old.group or "").strip():
        enrolment.group = old.group
    new = old.after(enrolment)
    if _version(new) == _version(old):
        return redirect("/participant", id=participant, enrolment="unchanged")

    losses = [] if old.start else _lookalikes(store, participant, waiting)
    if not consented(chosen) and consented(old.sources):
        losses.append("They consent to no source, so all their samples and posts will be refused.")
    if excluded := exclusions(view, enrolment):
        losses += [
            "This stored data is excluded, with the scores and evidence that rest on it.",
            *(f"{name.replace('_', ' ').capitalize()}: {lost}" for name, lost in excluded.items()),
            "It leaves the console and exports at once. If you widen the enrolment before "
            f"{view.purge_time()}, it comes back. After that it is erased for good.",
        ]
    known = is_known(store, participant)
    if question := edit.question(
        f"{'Exclude data of' if excluded else 'Enrol'} {participant}?",
        losses and [f"You entered: {_describe(new)}.", *losses],
        "Save and exclude this data" if excluded else "Save the enrolment",
        participant_address(participant) if known else "/participants",
    ):
        if excluded:
            user_request.record("viewed what an enrolment would exclude", participant)
        return question

    def is_applied() -> bool:
        return enrolment_of(store, participant).time >= time

    action = "changed an enrolment" if old.start else "enrolled a participant"
    # Nothing may be stored under an id that is not on the roster, and this may yet fail.
    details = _describe(new) if known else ""
    if send(user_request, action, [enrolment], is_applied, details) == "waiting":
        return redirect("/participants", enrolment="waiting")
    return redirect("/participant", id=participant, enrolment="applied")


def _lookalikes(store: Store, participant: str, waiting: list[Enrolment]) -> list[str]:
    """Return a sentence for each id that differs from this one only in how it is written."""
    known = [*everyone(store), *(each.participant for each in waiting)]
    alike = dict.fromkeys(lookalikes([participant], known).get(participant, []), "is in the study")
    # Only hashes are left of those who have withdrawn, so the likely spellings are tried.
    plain = plain_id(participant)
    spellings = {plain, plain.upper(), plain.title(), participant.lower(), participant.upper()}
    alike |= {each: "has withdrawn" for each in sorted(spellings) if has_withdrawn(store, each)}
    return [
        f"“{other}” {state}, and differs from “{participant}” only in letter case, spacing or "
        "Unicode form. They would be two people, with separate data and consent."
        for other, state in alike.items()
    ]


def _version(enrolment: StoredEnrolment) -> Version:
    if not enrolment.start:
        return {}
    return {
        "The first day": str(enrolment.start),
        "The last day": str(enrolment.end or ""),
        "The group": enrolment.group or "",
        "Consent": _consent(enrolment),
    }


def _consent(enrolment: StoredEnrolment) -> str:
    given = consented(enrolment.sources)
    ticked, others = (
        ", ".join(each for each in SOURCES if (each in given) == is_given).replace("_", " ")
        for is_given in (True, False)
    )
    if 2 * len(given) <= len(SOURCES):
        return ticked or "no source"
    return f"all sources but {others}" if others else "all sources"


def _describe(enrolment: StoredEnrolment) -> str:
    return (
        f"From {enrolment.start} with {f'end {enrolment.end}' if enrolment.end else 'no end'}, "
        f"group {enrolment.group or 'none'}, consent to {_consent(enrolment)}"
    )
