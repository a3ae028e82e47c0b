"""How the polling of outside services stands, for each link and for each service."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from lowtide.events.inputs import moment
from lowtide.results.reader import partition_for
from lowtide.store import Store
from lowtide.store.links import LINKS, Link, LinkStore
from lowtide.store.study.services import PollerStore


class LinkStatus(Struct, frozen=True):
    participant: str
    service: str
    handle: str
    linked_at: datetime
    succeeded_at: datetime | None
    """When a poll last reached its end."""
    problem: str | None
    """What went wrong in the last poll, and what to do."""
    idle: str | None = None
    """Why the enrolment lets nothing be fetched, which is no failure."""


class ServiceStatus(Struct, frozen=True):
    """A service that is polled for the whole study, such as REDCap."""

    service: str
    succeeded_at: datetime | None
    problem: str | None


class Polled(Struct):
    """Counts of one service's links. One of the study's own services counts as one link."""

    working: int = 0
    failing: int = 0
    idle: int = 0
    succeeded_at: datetime | None = None
    """The latest success of any link."""
    stalest: datetime | None = None
    """The oldest last success, or time of linking, among the links that are not idle."""

    def add(self, status: LinkStatus | ServiceStatus) -> None:
        last = status.succeeded_at
        self.succeeded_at = max(filter(None, [self.succeeded_at, last]), default=None)
        if isinstance(status, LinkStatus):
            if status.idle:
                self.idle += 1
                return
            last = last or status.linked_at
        self.failing += bool(status.problem)
        self.working += not status.problem
        self.stalest = min(filter(None, [self.stalest, last]), default=None)


def by_service(statuses: Iterable[LinkStatus | ServiceStatus]) -> dict[str, Polled]:
    found: dict[str, Polled] = {}
    for status in statuses:
        found.setdefault(status.service, Polled()).add(status)
    return dict(sorted(found.items()))


def links_of(store: Store, participant: str) -> list[LinkStatus]:
    """Return a participant's links, in the order of the services' names."""
    return list(map(_status, LINKS.of(partition_for(store, participant), participant).values()))


def all_links(store: Store) -> Iterator[LinkStatus]:
    for partition in store:
        yield from map(_status, LinkStore(partition).everyones())


def service_statuses(store: Store) -> list[ServiceStatus]:
    """Return the study's own services, as the poller last knew them."""
    poller = PollerStore(store).read()
    return [
        ServiceStatus(name, _moment(state.succeeded_at), state.problem)
        for name, state in (poller.services.items() if poller else ())
    ]


def _status(link: Link) -> LinkStatus:
    account, state = link.account, link.state
    return LinkStatus(
        link.participant,
        link.service,
        account.handle,
        moment(account.linked_at),
        _moment(state.succeeded_at),
        state.problem,
        state.idle,
    )


def _moment(time: int | None) -> datetime | None:
    return None if time is None else moment(time)
