"""One poll: fetch a page, give it to Kafka, and only then store the cursor."""

from __future__ import annotations

import logging
import random
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from time import monotonic

from msgspec.structs import replace
from redis import RedisError

from lowtide.config import Study
from lowtide.events.consent import consented
from lowtide.events.decoding import InvalidRecord, decode, encode_input
from lowtide.events.inputs import DAY_MS, LATEST_TIME_MS, Enrolment, Event, moment
from lowtide.events.outputs import Origin
from lowtide.features.participants import zone_history
from lowtide.features.timeline import day_of, first_moment
from lowtide.importers.batches import name_sender
from lowtide.kafka.writer import SharedWriter, event_record, refusal_records
from lowtide.monitoring.metrics import POLLED_EVENTS, POLLER_REFUSALS, POLLS
from lowtide.results.reader import is_known, partition_for
from lowtide.store import Conflict, Partition, Store
from lowtide.store.links import (
    LINKS,
    Link,
    LinkedAccount,
    LinkStore,
    PollState,
    Scope,
    SentItems,
    sender_name,
)
from lowtide.store.participants import ENROLMENT
from lowtide.store.sensors import SENSOR_STATE
from lowtide.store.study.services import PollerStore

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
from .linking import TokenCipher
from .scheduler import LONGEST_RETRY_S, LimitReached, Outcome, RequestLimit, Task, retry_after

logger = logging.getLogger(__name__)

PAGES_PER_POLL = 20
_SOON_S = 5
_NO_ENROLMENT = "The study requires an enrolment, and they have none."
_IDLE_S = 60
GRACE_MS = 3 * DAY_MS
"""How long polling outlasts an enrolment, for a watch that syncs its last days late."""
_LAST_TRIES = 30


class KafkaDown(PollError):
    def __init__(self) -> None:
        super().__init__("Kafka did not take the data, which will be fetched again.")


@dataclass(frozen=True)
class Context:
    """What all polls share."""

    store: Store
    study: Study
    writer: SharedWriter
    cipher: TokenCipher
    lease_token: str

    def every_s(self, service: str) -> float:
        """Return the time between polls of a service."""
        return float(60 * getattr(self.study.connect, service).every_minutes)


class Polling(Task):
    """What polling a link and polling a study's own service have in common."""

    _counted_by: str | None = None
    """The key under which the service's limit counts this poll's requests."""

    def __init__(self, context: Context, service: str, state: PollState) -> None:
        self._context, self._service, self._state = context, service, state
        self._every_s = context.every_s(service)
        # After a restart, what had failed is tried at once: the settings may have been mended.
        is_current = not (state.has_more or state.problem)
        due_at = (state.succeeded_at or 0) + 1000 * self._every_s if is_current else 0
        wait_s = (max(due_at, state.not_before) - context.store.now_ms()) / 1000
        self.due = monotonic() + max(wait_s, 0)

    def run(self) -> Outcome:
        """Poll for up to `PAGES_PER_POLL` pages, and store how that went. May raise RedisError."""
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
            # One page too many is fetched, as only that tells whether the poll has finished.
            if count >= PAGES_PER_POLL and not page.account:
                return Outcome(0, has_answered=True)
            state = replace(self._state, cursor=page.cursor, has_more=True)
            self._store_page(page, state, self._context.store.now_ms())
        self._save(replace(self._state, has_more=False, succeeded_at=now, failures=0, problem=None))
        POLLS.labels(self._service, "succeeded").inc()
        return Outcome(self._every_s * random.uniform(0.9, 1), has_answered=True)

    def _fail(self, error: Exception) -> Outcome:
        failures, not_before = self._state.failures + 1, 0
        problem, outcome = str(error), retry_after(error, failures, self._every_s)
        if isinstance(error, RateLimited):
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
        if (link := LINKS.of(partition, person).get(self._service)) is None:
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
                context.study.timezone,
                SENSOR_STATE.of(partition, person),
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
        for event in page.events:
            name_sender(event, sender_name(self._service, self._link.account))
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
        send_page(self._context.writer, self._service, page, now)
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


def scope_of(
    partition: Partition, study: Study, link: Link, offered: Collection[str]
) -> Scope | None:
    """Return what may be fetched, or None if the study requires an enrolment and there is none.

    With no enrolment, that is every `offered` source from the local day of linking.
    """
    person = link.participant
    enrolment = ENROLMENT.of(partition, person)
    if study.enrolment.required and not enrolment.start:
        return None
    zones = zone_history(study.timezone, SENSOR_STATE.of(partition, person))
    if enrolment.start:
        since = first_moment(zones, day_of(enrolment.start))
    else:
        linked_at = link.account.linked_at
        day = day_of(moment(linked_at).date())
        starts = (first_moment(zones, each) for each in range(day - 2, day + 2))
        since = max(start for start in starts if start <= linked_at)
    until = first_moment(zones, day_of(enrolment.end) + 1) if enrolment.end else LATEST_TIME_MS
    return Scope(since, until, frozenset(offered) & consented(enrolment.sources))


def why_idle(scope: Scope, state: PollState, now: int) -> str | None:
    """Say why nothing is to be fetched now, if so. `state` must be the one for this scope."""
    if not scope.sources:
        return "Their enrolment gives no consent to this data."
    if now < scope.since:
        return "Their enrolment has not begun."
    # A link that was made late, or a poller that was down, still gets the last days.
    has_all = not state.has_more and (state.succeeded_at or 0) >= scope.until
    if now >= scope.until + GRACE_MS and (has_all or state.failures >= _LAST_TRIES):
        return "Their enrolment has ended."
    return None


def send_page(writer: SharedWriter, service: str, page: Page, now: int) -> None:
    """Return once Kafka has the page, less those who have withdrawn, or raise KafkaDown."""
    events, refused = validated(page, now)
    dead = [record for each in refused for record in refusal_records(each, Origin(file=service))]
    try:
        withdrawn = writer.write([*map(event_record, events), *dead])
    except OSError:
        raise KafkaDown from None
    POLLED_EVENTS.labels(service).inc(sum(each.participant not in withdrawn for each in events))
    POLLER_REFUSALS.labels(service).inc(sum(each.participant not in withdrawn for each in refused))


def validated(page: Page, now: int) -> tuple[list[Event], list[InvalidRecord]]:
    """Return a page's valid events, and its refusals with one more for each invalid part."""
    events, refused = [], list(page.refused)
    for event in page.events:
        usable, invalid = decode(encode_input(event), now)
        events += [usable] if usable else []
        refused += (each._replace(participant=event.participant) for each in invalid)
    return events, refused
