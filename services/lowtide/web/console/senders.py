"""An administrator takes back what a link or device sent, or accepts one again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import date
from typing import Annotated

from fastapi import Form, HTTPException, Response

from lowtide.archive import ArchiveError
from lowtide.connectors.linking import unlink
from lowtide.events.decoding import decode, encode
from lowtide.events.inputs import SenderAccepted, TakeBack, milliseconds
from lowtide.results.reader import partition_for
from lowtide.status.links import GOOGLE_HEALTH
from lowtide.store.post_ids import prefix_of
from lowtide.store.senders import TAKEN_BACK, TakenBack
from lowtide.store.study.consent_links import ConsentLinks
from lowtide.store.study.services import PollerStore

from ..views.senders import SenderRow, losses, sender_rows
from .editing import Edit
from .requests import (
    FORM,
    Administrator,
    Text,
    UserRequest,
    participant_address,
    redirect,
    require_known,
    send,
)
from .routing import page_router

router = page_router()

Sender = Annotated[str, Form(description="As the form on the participant's page has it.")]


@router.post("/participant/take-back", dependencies=FORM, status_code=303)
def take_back_sender(
    user_request: Administrator, edit: Edit, participant: Text, sender: Sender
) -> Response:
    """Erase what a link or device has sent for a participant, unlink it, and refuse it from now on.

    Until that is confirmed the status is 409, and the page says what will be lost.
    """
    row, store = _row(user_request, edit, participant, sender), user_request.view.store
    if row.taken_back_at:
        raise HTTPException(409, "Nothing was changed: it has been taken back already.")
    effects = ["Whatever else it sends for them is refused."]
    if row.linked_service:
        effects.append("The account is unlinked.")
    if not prefix_of(sender):
        effects.append(
            "Anything that it sent before Lowtide recorded senders stays. Take that back by dates."
        )
    if row.is_device:
        effects.append(
            "Mend the device map too. A phone deletes what it has uploaded to the gateway, so if "
            "that is someone else's, first download this person's data."
        )

    def end_link() -> None:
        """The workers do it too, but the poller must stop even if none is running."""
        if row.linked_service == GOOGLE_HEALTH:
            ConsentLinks(store).cancel(participant)
        if row.linked_service:
            unlink(store, participant, row.linked_service)
            PollerStore(store).note_change()

    event = TakeBack(participant, store.now_ms(), [*row.senders])
    audited = row.title if row.is_device else row.kind
    return _take_back(
        user_request, edit, event, f"what {row.title} sent", audited, effects, end_link
    )


@router.post("/participant/take-back-dates", dependencies=FORM, status_code=303)
def take_back_dates(
    user_request: Administrator,
    edit: Edit,
    participant: Text,
    start: Annotated[date, Form()],
    end: Annotated[date, Form()],
    sources: Annotated[list[str] | None, Form(description="Each whose data must go.")] = None,
) -> Response:
    """Erase the samples of some sources and dates that name no link or device, after asking."""
    _require_none_waiting(user_request, edit, participant)
    if not sources:
        raise HTTPException(422, "Nothing was taken back: tick at least one source.")
    if end < start:
        raise HTTPException(422, "Nothing was taken back: the last day is before the first.")
    event = TakeBack(participant, now := user_request.view.store.now_ms(), [], start, end, sources)
    if refusals := decode(encode(event), now)[1]:
        raise HTTPException(422, f"Nothing was taken back. {refusals[0].reason}")
    effect = (
        "Nothing tells their own such data from someone else's, so theirs goes too. "
        "Whatever is sent again afterwards counts."
    )
    what = f"the data of unknown senders from {start} to {end}"
    return _take_back(user_request, edit, event, what, what, [effect])


@router.post("/participant/accept-sender", dependencies=FORM, status_code=303)
def accept_sender(
    user_request: Administrator, edit: Edit, participant: Text, sender: Sender
) -> Response:
    """Let what a link or device sends from now on count again. What was erased stays so."""
    row, store = _row(user_request, edit, participant, sender), user_request.view.store
    if not row.taken_back_at:
        raise HTTPException(409, "Nothing was changed: it is not being refused.")
    event = SenderAccepted(participant, max(store.now_ms(), row.taken_back_at + 1), sender)

    def is_applied() -> bool:
        own = (each for each in _taken_back(user_request, participant) if sender in each.senders)
        return all(each.accepted_from is not None for each in own)

    audited = row.title if row.is_device else row.kind
    outcome = send(user_request, "accepted a link or device again", [event], is_applied, audited)
    return redirect("/participant", id=participant, sender=outcome.replace("applied", "accepted"))


def _require_none_waiting(user_request: UserRequest, edit: Edit, participant: str) -> None:
    require_known(user_request, participant)
    for event in edit.waiting(participant):
        if event.participant == participant and isinstance(event, TakeBack | SenderAccepted):
            raise HTTPException(
                409, "Nothing was changed: an earlier such change is still waiting. See System."
            )


def _row(user_request: UserRequest, edit: Edit, participant: str, sender: str) -> SenderRow:
    _require_none_waiting(user_request, edit, participant)
    for row in sender_rows(user_request.view, participant):
        if row.senders[0] == sender:
            edit.require_current(row.version)
            return row
    raise HTTPException(409, "Nothing was changed: their page no longer lists that link or device.")


def _taken_back(user_request: UserRequest, participant: str) -> list[TakenBack]:
    return TAKEN_BACK.of(partition_for(user_request.view.store, participant), participant)


def _take_back(
    user_request: UserRequest,
    edit: Edit,
    event: TakeBack,
    what: str,
    audited: str,
    effects: Sequence[str],
    once_sent: Callable[[], None] = lambda: None,
) -> Response:
    """`what` may name an account, so the audit log gets `audited` instead."""
    person = event.participant
    try:
        lost = losses(user_request.view, event)
    except ArchiveError as error:
        raise HTTPException(503, f"Nothing was taken back. {error}") from None
    lasting = f"It cannot be undone. Copies in Kafka go by {user_request.view.purge_time()}."
    if question := edit.question(
        f"Take back {what}?",
        [*(lost or ["None of its data is stored."]), *effects, lasting],
        "Take it back",
        participant_address(person),
    ):
        user_request.record("viewed what a take-back would erase", person)
        return question

    def is_applied() -> bool:
        return any(e.time == milliseconds(event.time) for e in _taken_back(user_request, person))

    outcome = send(
        user_request, "took back what a link or device sent", [event], is_applied, audited
    )
    once_sent()
    return redirect("/participant", id=person, sender=outcome)
