"""One turn of polling: fetch a page, give it to Kafka, and only then store the cursor."""

from __future__ import annotations

import logging
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import monotonic

from msgspec.structs import replace
from redis import RedisError

from lowtide.config import Study
from lowtide.events.inputs import Enrolment
from lowtide.kafka.writer import SharedWriter
from lowtide.monitoring.metrics import POLLS
from lowtide.results.reader import has_withdrawn, is_known, partition_for
from lowtide.store import Conflict, Store
from lowtide.store.linked_accounts import LinkedAccount
from lowtide.store.links import Link, LinkStore, PollState, SentItems
from lowtide.store.study.poller import PollerStore

from .connector import (
    Account,
    AccountConnector,
    NeedsAttention,
    Page,
    Poll,
    PollError,
    RateLimited,
    StudyConnector,
)
from .pacing import LONGEST_RETRY_S, LimitReached, RequestLimit, backoff_s, pause_s
from .schedule import Outcome
from .scope import scope_of, why_idle
from .sending import KafkaDown, send_page
from .tokens import TokenCipher

logger = logging.getLogger(__name__)

PAGES_PER_TURN = 20
_SOON_S = 5
_NO_ENROLMENT = "The study requires an enrolment, and they have none."
_IDLE_S = 60


@dataclass(frozen=True)
class Context:
    """What all turns share."""

    store: Store
    study: Study
    writer: SharedWriter
    cipher: TokenCipher
    lease_token: str


class Polling(ABC):
    """What polling a link and polling a study's own service have in common."""

    host: str
    _counted_by: str | None = None

    def __init__(self, context: Context, service: str, state: PollState) -> None:
        self._context, self._service, self._state = context, service, state
        self._every_s: float = 60 * getattr(context.study.connect, service).every_minutes
        # After a restart, what had failed is tried at once: the settings may have been mended.
        is_current = not (state.has_more or state.problem)
        due_at = (state.succeeded_at or 0) + 1000 * self._every_s if is_current else 0
        wait_s = (max(due_at, state.not_before) - context.store.now_ms()) / 1000
        self.due = monotonic() + max(wait_s, 0)

    def may_start(self) -> bool:
        return True

    def turn(self) -> Outcome:
        """Poll for up to `PAGES_PER_TURN` pages, and store how that went. May raise RedisError."""
        now = self._context.store.now_ms()
        try:
            try:
                return self._poll(now)
            except (Conflict, RedisError):
                raise
            except LimitReached:
                return Outcome(0)
            except Exception as error:
                return self._fail(error)
        except Conflict:  # The link or the lease has ended, or has changed hands.
            return Outcome(_SOON_S)

    def _poll(self, now: int) -> Outcome:
        pages = self._begin(now)
        if pages is None:
            return Outcome(min(self._every_s, _IDLE_S))
        for count, page in enumerate(pages):
            # One page too many is fetched, as only that tells a full turn from a finished one.
            if count >= PAGES_PER_TURN and not page.account:
                return Outcome(0, has_answered=True)
            state = replace(self._state, cursor=page.cursor, has_more=True)
            self._store_page(page, state, self._context.store.now_ms())
        self._save(replace(self._state, has_more=False, succeeded_at=now, failures=0, problem=None))
        POLLS.labels(self._service, "succeeded").inc()
        return Outcome(self._every_s * random.uniform(0.9, 1), has_answered=True)

    def _fail(self, error: Exception) -> Outcome:
        failures, not_before = self._state.failures + 1, 0
        problem, outcome = str(error), Outcome(backoff_s(failures, self._every_s), False)
        if isinstance(error, RateLimited):
            outcome = Outcome(pause_s(error, failures), has_answered=True)
            not_before = self._context.store.now_ms() + int(1000 * outcome.wait_s)
            self._pause(outcome.wait_s)
        elif isinstance(error, NeedsAttention):
            outcome = Outcome(min(4 * self._every_s, LONGEST_RETRY_S))
        elif isinstance(error, KafkaDown):
            failures, outcome = self._state.failures, Outcome(_SOON_S * random.uniform(1, 2))
        elif not isinstance(error, PollError):  # Its words may quote a token or a post.
            problem = (
                f"Lowtide failed on the service's reply ({type(error).__name__}), and will try "
                "again. The log of `lowtide connect` says where."
            )
        if problem != self._state.problem:
            # A connector's sentence may name a participant's server, so it is only for staff.
            logger.warning("A poll of %s failed.", self._service, exc_info=error)
        POLLS.labels(self._service, "failed").inc()
        state = replace(self._state, failures=failures, problem=problem, not_before=not_before)
        self._save(replace(state, counted_by=self._counted_by if not_before else None))
        return outcome

    @abstractmethod
    def _begin(self, now: int) -> Iterator[Page] | None:
        """Read `_state` anew, and return the poll's pages, or None if there is to be no poll."""

    @abstractmethod
    def _store_page(self, page: Page, state: PollState, now: int) -> None:
        """Send a page to Kafka, and then store its fingerprints and `state`."""

    @abstractmethod
    def _save(self, state: PollState) -> None:
        """Store a state and make it `_state`, or raise Conflict."""

    @abstractmethod
    def _pause(self, seconds: float) -> None:
        """Hold back the other polls that the service counts together with this one."""


class LinkPolling(Polling):
    """Polls one participant's account."""

    def __init__(
        self, context: Context, connector: AccountConnector, limit: RequestLimit, link: Link
    ) -> None:
        super().__init__(context, link.service, link.state)
        self._connector, self._limit, self._link = connector, limit, link
        self.host = f"{link.service} {link.account.server}"
        self._counted_by = link.state.counted_by
        self._pause((link.state.not_before - context.store.now_ms()) / 1000)

    def may_start(self) -> bool:
        return self._counted_by is None or self._limit.has_room(self._counted_by)

    def _begin(self, now: int) -> Iterator[Page] | None:
        context, person = self._context, self._link.participant
        partition = partition_for(context.store, person)
        self._links = LinkStore(partition)
        if (link := self._links.of(person).get(self._service)) is None:
            return None
        self._link, self._state, state = link, link.state, link.state
        scope = scope_of(partition, context.study, link, self._connector.sources)
        if scope and (state.scope is None or scope.exceeds(state.scope)):
            state = replace(state, cursor=None, has_more=True, failures=0)
        idle = why_idle(scope, state, now) if scope else _NO_ENROLMENT
        state = replace(state, scope=scope, idle=idle, problem=None if idle else state.problem)
        if state != link.state:
            self._save(state)
        if idle or scope is None:
            return None
        linked = link.account
        token = context.cipher.decrypt(linked.token)
        return self._connector.poll(
            Poll(
                person,
                Account(linked.id, linked.handle, linked.server, token),
                state.cursor,
                scope.since,
                scope.until,
                now,
                scope.sources,
                SentItems(partition, person, self._service),
                self._before_request,
            )
        )

    def _before_request(self, key: str) -> None:
        self._counted_by = key
        self._limit.take(key)

    def _store_page(self, page: Page, state: PollState, now: int) -> None:
        person, account = self._link.participant, None
        if new := page.account:
            token = self._context.cipher.encrypt(new.token)
            account = replace(self._link.account, handle=new.handle, server=new.server, token=token)
        # Nothing is sent for a link that ended during the request. A rotated token is kept even if
        # Kafka then fails, since the old one no longer works.
        self._save(self._state, account=account)
        send_page(self._context.writer, self._service, page, now)
        self._save(state, page.sent.get(person))

    def _save(
        self,
        state: PollState,
        sent: Mapping[str, bytes | None] | None = None,
        account: LinkedAccount | None = None,
    ) -> None:
        self._link = self._links.advance(self._link, state, sent, account)
        self._state = state

    def _pause(self, seconds: float) -> None:
        if self._counted_by is not None:
            self._limit.pause(self._counted_by, seconds)


class StudyPolling(Polling):
    """Polls a service that holds everyone's data."""

    def __init__(self, context: Context, service: str, connector: StudyConnector) -> None:
        self._poller, self._connector, self.host = PollerStore(context.store), connector, service
        super().__init__(context, service, self._poller.state_of(service))

    def _begin(self, now: int) -> Iterator[Page]:
        self._state = self._poller.state_of(self._service)
        return self._connector.poll(self._state.cursor, now, self._sent)

    def _sent(self, participant: str) -> SentItems:
        partition = partition_for(self._context.store, participant)
        return SentItems(partition, participant, self._service)

    def _store_page(self, page: Page, state: PollState, now: int) -> None:
        store = self._context.store
        named = {each.participant for each in page.events}
        named |= {each.participant for each in page.refused if each.participant}
        withdrawn = {person for person in named if has_withdrawn(store, person)}
        send_page(self._context.writer, self._service, page, now, withdrawn)
        self._save(self._state)  # Only the lease's holder may go on to the fingerprints.
        joining = {event.participant for event in page.events if isinstance(event, Enrolment)}
        is_open = not self._context.study.enrolment.required
        for person, sent in page.sent.items():
            # Nothing is kept of an id that the workers will refuse.
            if sent and (is_open or person in joining or is_known(store, person)):
                LinkStore(partition_for(store, person)).keep_sent(person, self._service, sent)
        self._save(state)

    def _save(self, state: PollState) -> None:
        if not self._poller.save(self._context.lease_token, self._service, state):
            raise Conflict("The poller's lease has ended.")
        self._state = state

    def _pause(self, seconds: float) -> None:
        """There are no others."""
