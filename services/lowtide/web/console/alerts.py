"""The inbox, an alert's page, and decisions."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack
from typing import Annotated, Literal
from urllib.parse import parse_qsl, urlencode

from fastapi import Form, HTTPException, Query, Response
from fastapi.responses import PlainTextResponse

from lowtide.admin.reviews import decide
from lowtide.events.alerts import ALERT_KINDS, stored_id
from lowtide.events.inputs import TASK_PATTERN
from lowtide.invalid import pattern
from lowtide.results.reader import is_known, partition_for
from lowtide.store import Conflict
from lowtide.store.inbox import StoredAlert, find_alert
from lowtide.store.reviews import OPENINGS, Action, Decision, DecisionValue, Opening, Status

from ..views.alerts import evidence
from ..views.follow_up import follow_up
from ..views.inbox import Filter, inbox, inbox_version, red_bar
from .requests import FORM, PageNumber, Reviewer, UserRequest, redirect
from .routing import page_router

MAX_NOTE_CHARACTERS = 4000

_Kind = Literal[("", *ALERT_KINDS)]  # type: ignore[valid-type]
_TASK = pattern(f"^$|{TASK_PATTERN}", "the name of a task, such as depression")

router = page_router()


@router.get("/")
def inbox_page(
    user_request: Reviewer,
    status: Status | Literal[""] = "open",
    kind: _Kind = "",
    task: Annotated[str, Query(pattern=_TASK)] = "",
    participant: str = "",
    page: PageNumber = 1,
) -> Response:
    participant = user_request.participant_typed(participant)
    wanted = Filter(status, kind, task, participant)
    current = version(user_request)  # First, so that an alert in between is not missed.
    listed = inbox(user_request.view, wanted, page)
    # That someone has no such alert is also something about them.
    sought = [participant] if participant and is_known(user_request.view.store, participant) else []
    user_request.record_inbox(sought or [row.participant for row in listed.page.rows])
    return user_request.page(
        "inbox.html",
        version=current,
        inbox=listed,
        wanted=wanted,
        is_unknown=bool(participant) and not sought,
        is_stalled=user_request.console.status_poller.is_stalled(),
        has_problems=user_request.console.status_poller.has_problems(),
    )


@router.get("/inbox-version", response_class=PlainTextResponse)
def version(user_request: Reviewer) -> str:
    """A value that changes with the inbox. An open inbox asks for it every few seconds."""
    poller = user_request.console.status_poller
    return f"{inbox_version(user_request.view)}-{poller.is_stalled():d}{poller.has_problems():d}"


@router.get("/red-bar", response_class=PlainTextResponse)
def red_bar_text(user_request: Reviewer) -> str:
    """What every page says of the open urgent alerts, if anything. It names nobody."""
    return red_bar(user_request.view)


@router.get("/alerts/{alert_id}")
def alert_page(user_request: Reviewer, alert_id: str) -> Response:
    return _show(user_request, _find(user_request, alert_id))


@router.post("/alerts/{alert_id}", dependencies=FORM, status_code=303, name="review")
def post_decision(
    user_request: Reviewer,
    alert_id: str,
    decision: Annotated[DecisionValue, Form()],
    decisions_seen: Annotated[int, Form(description="How many the page showed.")],
    note: Annotated[str, Form()] = "",
    action: Annotated[Action | Literal[""], Form(description="What was done.")] = "",
    seen: Annotated[
        list[str] | None,
        Form(description="`id:version` of each alert to decide. Spaces may join several."),
    ] = None,
) -> Response:
    entry, store = _find(user_request, alert_id), user_request.view.store
    note = note.replace("\r\n", "\n").strip()
    alert_id = entry.alert.id
    versions = dict(each.partition(":")[::2] for each in " ".join(seen or ()).split())
    for other in versions.keys() - {alert_id} if user_request.view.is_limited else ():
        find_alert(store, other)  # It logs one of another group, which `decide` will not find.
    if decision == "reopened":  # The others on the form are open already.
        versions = {id_: version for id_, version in versions.items() if id_ == alert_id}
    if len(note) > MAX_NOTE_CHARACTERS:
        problem = f"Nothing was saved: a note may have {MAX_NOTE_CHARACTERS:,} characters."
        return _show(user_request, entry, 422, problem, note, action, versions)
    taken = Decision(decision, user_request.account.name, note, store.now_ms(), action or None)
    try:
        with ExitStack() as attempts:
            action_taken, person = f"{decision} an alert", entry.alert.participant
            for decided in sorted({alert_id, *versions}):
                attempts.enter_context(user_request.attempt(action_taken, person, decided))
            decide(store, entry.alert, taken, decisions_seen, versions)
    except Conflict:
        problem = "Nothing was saved: a decision or new evidence has come in. Read it and decide."
        entry = _find(user_request, alert_id)
        return _show(user_request, entry, 409, problem, note, action, versions)
    back = urlencode(_way_back(user_request))
    return redirect(f"/alerts/{alert_id}", **({"back": back} if back else {}))


def _way_back(user_request: UserRequest) -> dict[str, str]:
    """Return the filter and page of the inbox from which the reviewer came."""
    request = user_request.request
    page, _, query = request.headers.get("referer", "").partition("?")
    query = request.query_params.get("back", query if page.endswith("/") else "")
    names = ("status", "kind", "task", "participant", "page")
    return {
        name: value for name, value in parse_qsl(query, keep_blank_values=True) if name in names
    }


def _find(user_request: UserRequest, alert_id: str) -> StoredAlert:
    if not (stored_alert := find_alert(user_request.view.store, stored_id(alert_id))):
        raise HTTPException(404, "There is no such alert. Its participant may have withdrawn.")
    return stored_alert


def _show(
    user_request: UserRequest,
    entry: StoredAlert,
    status: int = 200,
    problem: str = "",
    note: str = "",
    action: str = "",
    ticked: Collection[str] | None = None,
) -> Response:
    """Show an alert. After a `problem`, the form holds what the reviewer had entered."""
    store, person = user_request.view.store, entry.alert.participant
    since = follow_up(user_request.view, entry)
    opening = Opening(store.now_ms(), user_request.account.name)
    for alert, _ in (entry, *(each.entry for each in since.further)):
        user_request.record("viewed an alert", person, alert.id)
        OPENINGS.add(partition_for(store, person), person, alert.id, opening)
    return user_request.page(
        "alert.html",
        status,
        evidence=evidence(entry.alert, user_request.view),
        review=entry.review,
        since=since,
        problem=problem,
        is_conflict=status == 409,
        note=note,
        action=action,
        ticked=ticked,
        back=_way_back(user_request),
    )
