"""The one way in which a form changes a stored thing.

A thing's *version* is its fields in words, by their labels. The page gives it to `ui.form`, which
sends it back. The route refuses the form if the version is stale, changes only what was touched,
and names whatever will be lost before it saves. Forms about one person or account take turns, in
all `serve` processes, so that each sees what the one before it did.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated

from fastapi import Depends, Form, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from kafka.errors import KafkaError
from pydantic import Json
from redis import RedisError

from lowtide.admin.similar_ids import plain_id
from lowtide.events.decoding import decode
from lowtide.events.inputs import Event, Withdrawal
from lowtide.events.topics import PARTICIPANTS
from lowtide.kafka.admin import Cluster
from lowtide.kafka.reader import read_from
from lowtide.kafka.writer import NotWritten
from lowtide.results.reader import has_withdrawn
from lowtide.status.progress import ProgressTracker, progress_by_partition
from lowtide.store import Store
from lowtide.store.maxmemory import write_despite_maxmemory
from lowtide.wording import printable

from .requests import Reviewer, UserRequest
from .submissions import Handler

Version = Mapping[str, str]

_TURN_S = 60
"""A form whose process has died holds up the next for this long."""
_POLL_S = 0.05
_PATIENCE_S = 5


@dataclass
class _Edit:
    """A form that changes a stored thing. A program may send no version, having been shown none."""

    user_request: UserRequest
    fields: Sequence[tuple[str, object]]
    shown: Version | None
    confirmed: str
    is_behind: bool = False
    """Whether Kafka holds changes to the person that their page does not show yet."""

    def waiting(self, participant: str) -> list[Event]:
        """Return the events of the participants topic that no worker has applied, oldest first.

        Call it before reading Redis, so that an event which is applied meanwhile is not missed.
        Refuses the form if the person has withdrawn. Call it before saving anything too, since
        without Kafka it tells the sender that nothing was saved.
        """
        events = self._unapplied()
        own = [event for event in events if event.participant == participant]
        self.is_behind = bool(own)
        is_leaving = any(isinstance(event, Withdrawal) for event in own)
        if is_leaving or has_withdrawn(self.user_request.view.store, participant):
            raise HTTPException(422, "Nothing was saved: that id has withdrawn, for good.")
        return events

    def require_current(self, stored: Version) -> None:
        """Refuse the form, with what has changed, unless its page showed the stored version."""
        shown = stored if self.shown is None else self.shown
        changes = [
            f"{label} was {was or 'empty'}, and is now {now or 'empty'}."
            for label in {**stored, **shown}
            if (was := shown.get(label, "")) != (now := stored.get(label, ""))
        ]
        if changes:
            advice = (
                "That change is still waiting to be applied: see System, and open the page again "
                "once it has been."
                if self.is_behind
                else "Open the page again."
            )
            raise HTTPException(
                409,
                "Nothing was saved: this has changed since you opened its page. "
                f"{printable(' '.join(changes))} {advice}",
            )

    def question(
        self, title: str, losses: Sequence[str], button: str, back: str
    ) -> Response | None:
        """Return a page that names the losses and asks, or None if these very ones are accepted."""
        digest = sha256(ascii(losses).encode()).hexdigest()
        if not losses or self.confirmed in ("true", digest):
            return None
        renewed = ("csrf", "submission", "is_confirmed")
        return self.user_request.page(
            "question.html",
            409,
            title=title,
            losses=losses,
            button=button,
            back=back,
            fields=[each for each in self.fields if each[0] not in renewed],
            digest=digest,
            is_asked_again=bool(self.confirmed),
        )

    def _unapplied(self) -> list[Event]:
        connections, store = self.user_request.console.connections, self.user_request.view.store
        progress = progress_by_partition(store).items()
        applied = {at: max(each.offset, each.rereading_to) for at, each in progress}
        try:
            with Cluster(connections) as cluster:
                try:
                    records = read_from(connections, cluster, PARTICIPANTS, applied)
                    events = (decode(each.value or b"", each.timestamp)[0] for each in records)
                    return [event for event in events if event]
                except PermissionError:  # Without the right to read them, wait until none is left.
                    tracker = ProgressTracker(cluster, store, patience_s=_PATIENCE_S)
                    tracker.wait_for(tracker.ends([PARTICIPANTS]))
                    return []
        except (KafkaError, OSError) as error:
            raise NotWritten(f"Earlier changes may be waiting in Kafka. {error}") from None


async def ending_turns(handle: Handler, request: Request) -> Response:
    """Handle a request, and then let the next form go on.

    A dependency that yields cannot do this, since `answer_once` runs a route in a task of its own.
    """
    async with AsyncExitStack() as request.state.turns:
        return await handle(request)


async def _await_turn(request: Request, store: Store, subject: str) -> None:
    """Wait until no other form about an id or name, or one that looks like it, is being handled."""
    key = store.keys.editing_lock + store.partition(0).marker(plain_id(subject))
    holder = secrets.token_hex(8)
    claim = ("SET", holder, "EX", _TURN_S, "NX")
    while not await run_in_threadpool(write_despite_maxmemory, store.redis, key, claim):
        await asyncio.sleep(_POLL_S)

    def release() -> None:
        with suppress(RedisError):  # The sender must get their answer all the same.
            if store.redis.get(key) == holder.encode():
                store.redis.delete(key)

    request.state.turns.push_async_callback(run_in_threadpool, release)


async def _edit(
    request: Request,
    user_request: Reviewer,
    version: Annotated[
        Json[dict[str, str]] | None, Form(description="What the form's page showed, as JSON.")
    ] = None,
    is_confirmed: Annotated[str, Form(description="`true` accepts whatever will be lost.")] = "",
) -> _Edit:
    form = await request.form()
    subject = str(form.get("participant") or form.get("name", ""))
    await _await_turn(request, user_request.view.store, subject)
    return _Edit(user_request, form.multi_items(), version, is_confirmed)


Edit = Annotated[_Edit, Depends(_edit)]
"""A route's parameter for a form that changes a stored thing."""
