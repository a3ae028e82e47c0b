"""What a console route is given: the study, who is asking, what they may do, and a way to send."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import Depends, Form, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.security import APIKeyCookie
from itsdangerous import URLSafeSerializer
from pydantic import BeforeValidator, Field

from lowtide.admin.audit import await_outcome
from lowtide.admin.groups import Coverage, coverage
from lowtide.config import Connections, Study
from lowtide.config.study import StudyWatch
from lowtide.events.decoding import encode
from lowtide.events.inputs import ParticipantEvent
from lowtide.events.topics import PARTICIPANTS
from lowtide.kafka.writer import ProducerRecord, SharedWriter, Unconfirmed
from lowtide.monitoring.logs import describe
from lowtide.monitoring.status_poller import StatusPoller
from lowtide.results.reader import has_withdrawn, is_known, partition_for
from lowtide.status.refusals import Refusal
from lowtide.store.groups import Groups
from lowtide.store.participants import AUDIT_DETAILS
from lowtide.store.study.accounts import Account, AccountStore
from lowtide.store.study.audit import Attempt, AuditLog

from ..pages import render
from ..views.completeness import RecentCensus
from ..views.inbox import red_bar
from ..views.study import StudyView
from .sign_in_limits import SignInLimits, client_address

logger = logging.getLogger(__name__)
COOKIE = "lowtide_session"
SIGN_IN_COOKIE = "lowtide_sign_in"
"""It outlasts the browser's sessions, and so vouches for the forms that sign in and out."""
_SETUP_PATHS = ("/codes", "/codes/confirm")

Token = Annotated[
    str | None, Depends(APIKeyCookie(name=COOKIE, scheme_name="session", auto_error=False))
]
Text = Annotated[str, Form()]
PageNumber = Annotated[int, Query(ge=1)]
BLANK_AS_NONE = BeforeValidator(lambda typed: typed or None)
"""For an optional date, since a browser sends an empty field too."""
LastDay = Annotated[
    Annotated[date, Field(ge=date(2000, 1, 1), le=date(2100, 1, 1))] | None,
    BLANK_AS_NONE,
    Query(description="The last day to show."),
]
_PATIENCE_S, _POLL_PATIENCE_S = 5, 0.3
_REDIS_TIMEOUT_S = 4

Outcome = Literal["", "applied", "waiting"]


class ConsoleContext:
    """The connections, caches and limits that one console process keeps between requests."""

    def __init__(
        self,
        connections: Connections,
        study: Study,
        writer: SharedWriter,
        status_poller: StatusPoller,
    ) -> None:
        self.connections, self.writer, self.status_poller = connections, writer, status_poller
        self.store = connections.open_store(_REDIS_TIMEOUT_S, retries_timeouts=False)
        self.groups = Groups(self.store)
        self.attempts = SignInLimits()
        self._view = StudyView(self.store, study)
        self._watch = StudyWatch(connections.study, study)
        self._lock = threading.Lock()
        self.census = RecentCensus(self.view)

    def view(self) -> StudyView:
        """Return the study under its present models and cut-offs, as the workers have them."""
        with self._lock:
            try:
                if study := self._watch.changed():
                    self._view = StudyView(self.store, study)
            except (ValueError, OSError) as error:
                logger.warning("Keeping the earlier settings: %s", describe(error))
            return self._view

    def refusals_of(self, participant: str) -> list[Refusal]:
        """Return a person's unresolved refusals. If Kafka is slow, they are the last poll's."""
        self.status_poller.poll_now(_POLL_PATIENCE_S)
        return self.status_poller.refusals.select(participant=participant)


@dataclass(frozen=True)
class UserRequest:
    """A request by someone who is signed in."""

    request: Request
    console: ConsoleContext
    view: StudyView
    """It holds only the people whom the account may see."""
    account: Account
    token: str

    @property
    def is_administrator(self) -> bool:
        return self.account.role == "administrator"

    @property
    def must_set_up_codes(self) -> bool:
        account = self.account
        return not account.code_secret and AccountStore(self.view.store).needs_codes(account)

    @property
    def sign_in_csrf(self) -> str:
        return csrf_token(self.request.cookies.get(SIGN_IN_COOKIE, ""))

    @property
    def address(self) -> str:
        return client_address(self.request)

    def record(
        self,
        action: str,
        participant: str | None = None,
        alert: str | None = None,
        *,
        people: Iterable[str] = (),
    ) -> None:
        """Write to the audit log. Do it before showing anything: if it fails, nothing is shown.

        For a list, `people` are those whose data it shows.
        """
        AuditLog(self.view.store).record(
            self.account.name, action, participant, alert, people=people, address=self.address
        )

    def record_inbox(self, people: list[str]) -> None:
        """Log a view of the inbox. A refresh is logged only if it shows the session someone new."""
        log = AuditLog(self.view.store)
        if "x-lowtide-refresh" not in self.request.headers:
            self.record("viewed the inbox", people=people)
        elif people := log.not_yet_shown(self.token, people):
            self.record("had an inbox open that refreshed itself", people=people)
        log.note_shown(self.token, people)

    @contextmanager
    def attempt(
        self, action: str, participant: str, alert: str | None = None, *, details: str = ""
    ) -> Iterator[Attempt]:
        """Log the change that the block makes, with its outcome, as `AuditLog.attempt` does.

        `details` may describe the participant, since their withdrawal erases it.
        """
        store, user = self.view.store, self.account.name
        with AuditLog(store).attempt(user, action, participant, alert, address=self.address) as it:
            if details:
                partition = partition_for(store, participant)
                AUDIT_DETAILS.add(partition, participant, {str(it.entry.time_us): details})
            yield it

    def page(self, template: str, status: int = 200, **values: object) -> Response:
        shared = {
            "user_request": self,
            "view": self.view,
            "csrf": csrf_token(self.token),
            "simulated": self.view.store.is_simulated(),
            "linked": True,
            "red_bar": red_bar(self.view),
        }
        return HTMLResponse(render(f"console/{template}", **shared, **values), status)

    def participant_typed(self, typed: str) -> str:
        """Drop the spaces around a pasted id, unless they are part of someone's."""
        store = self.view.store
        return typed if is_known(store, typed) or has_withdrawn(store, typed) else typed.strip()

    def coverage(self) -> list[Coverage]:
        return coverage(self.view.store, self.console.groups)

    def query_with(self, **changes: object) -> str:
        return "?" + urlencode({**self.request.query_params, **changes})


def console_of(request: Request) -> ConsoleContext:
    console: ConsoleContext = request.app.state.console
    return console


def redirect(path: str, **query: str) -> Response:
    return RedirectResponse(f"{path}?{urlencode(query)}" if query else path, 303)


def participant_address(participant: str) -> str:
    return f"/participant?{urlencode({'id': participant})}"


def csrf_token(token: str) -> str:
    """Return the token that a form must send back. It is signed with the session's cookie."""
    return _signer(token).dumps("form")


def is_from_our_site(request: Request) -> bool:
    # Another port of this host could set our cookie, but cannot forge the browser's header.
    return request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")


def same_site_form(request: Request, token: Token, csrf: Annotated[str, Form()] = "") -> None:
    is_ours = is_from_our_site(request)
    if not (is_ours and token and csrf.isascii() and _signer(token).loads_unsafe(csrf)[0]):
        raise HTTPException(403, "Nothing was saved: the form is out of date. Open its page again.")


def signed_in(request: Request, token: Token) -> UserRequest:
    console = console_of(request)
    if not token or not (account := AccountStore(console.store).signed_in_account(token)):
        if request.method != "GET":
            raise HTTPException(
                401, "Nothing was saved: you are signed out. Sign in and do it again."
            )
        wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        raise HTTPException(
            303, "Sign in.", {"Location": f"/sign-in?{urlencode({'next': wanted})}"}
        )
    console.store.reread_registration()
    unlimited = UserRequest(request, console, console.view(), account, token)
    if request.scope["path"] not in _SETUP_PATHS and unlimited.must_set_up_codes:
        if request.method != "GET":
            raise HTTPException(403, "Nothing was done: you must set up one-time codes first.")
        raise HTTPException(303, "Set up one-time codes.", {"Location": "/codes"})
    if account.limit is None:
        return unlimited
    request.state.limit = account.limit
    refused = partial(unlimited.record, "was refused someone outside their groups")
    view = unlimited.view.through(console.groups.limited_to(account.limit, refused))
    return replace(unlimited, view=view)


Reviewer = Annotated[UserRequest, Depends(signed_in)]
"""A route's parameter that admits anyone who is signed in, administrators too."""


def _administrator(user_request: Reviewer) -> UserRequest:
    if not user_request.is_administrator:
        user_request.record(
            f"was refused {user_request.request.method} {user_request.request.url.path}"
        )
        raise HTTPException(403, "Only an administrator may do this.")
    return user_request


Administrator = Annotated[UserRequest, Depends(_administrator)]
FORM = [Depends(same_site_form)]
"""The dependencies of every POST."""


def _signer(token: str) -> URLSafeSerializer:
    return URLSafeSerializer(token, salt="csrf")


def require_known(user_request: UserRequest, participant: str) -> None:
    if not is_known(user_request.view.store, participant):
        raise HTTPException(404, "The study has no such participant. They may have withdrawn.")


def send(
    user_request: UserRequest,
    action: str,
    events: Sequence[ParticipantEvent],
    is_applied: Callable[[], bool],
    details: str = "",
) -> Outcome:
    """Send one person's events, wait a few seconds for a worker to apply them, and log it all."""
    records = [ProducerRecord(PARTICIPANTS, event.participant, encode(event)) for event in events]
    with user_request.attempt(action, events[0].participant, details=details) as attempt:
        try:
            user_request.console.writer.write_or_give_up(records)
        except Unconfirmed:
            attempt.settle("unfinished")
            raise
        return "applied" if await_outcome(attempt, is_applied, _PATIENCE_S) else "waiting"
