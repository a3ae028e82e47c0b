"""How the polling of outside services stands, for each link and for each service."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from lowtide.events.consent import consented
from lowtide.events.inputs import moment
from lowtide.results.reader import partition_for
from lowtide.store import Partition, Store
from lowtide.store.links import LINKS, Link, LinkStore
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from lowtide.store.study.services import PollerStore

GOOGLE_HEALTH, GOOGLE_SOURCES = "google_health", ("steps", "sleep", "heart_rate")
_SHARES = "shares "


class LinkStatus(Struct, frozen=True):
    participant: str
    service: str
    handle: str
    linked_at: datetime
    succeeded_at: datetime | None
    """When a poll last reached its end."""
    problem: str | None
    """What went wrong in the last poll or what the person has not shared, and what to do."""
    idle: str | None = None
    """Why the enrolment lets nothing be fetched, which is no failure."""


class Declined(Struct, frozen=True):
    """Someone who said no on a service's consent page, though their enrolment has that consent."""

    participant: str
    service: str
    time: datetime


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
    partition = partition_for(store, participant)
    return _statuses(partition, [*LINKS.of(partition, participant).values()])


def all_links(store: Store) -> Iterator[LinkStatus]:
    for partition in store:
        yield from _statuses(partition, [*LinkStore(partition).everyones()])


def declined_among(partition: Partition, people: Sequence[str]) -> list[Declined]:
    times = LINKS.declined(partition, people, GOOGLE_HEALTH)
    return [
        Declined(person, GOOGLE_HEALTH, moment(times[person]))
        for person, enrolment in ENROLMENT.load(partition, times).items()
        if consented(enrolment.sources).intersection(GOOGLE_SOURCES)
    ]


def all_declined(store: Store) -> list[Declined]:
    return [each for partition in store for each in declined_among(partition, partition.roster())]


def sharing(sources: Iterable[str]) -> str:
    """Return the handle of a Google account, which says what it shares. A stored format."""
    return _SHARES + ", ".join(map(_name, sources))


def unshared(handle: str, enrolment: StoredEnrolment) -> list[str]:
    """Return the consented sources that a Google account with this handle does not share."""
    shared, wanted = handle.removeprefix(_SHARES).split(", "), consented(enrolment.sources)
    return [each for each in GOOGLE_SOURCES if each in wanted and _name(each) not in shared]


def _name(source: str) -> str:
    return source.replace("_", " ")


def service_statuses(store: Store) -> list[ServiceStatus]:
    """Return the study's own services, as the poller last knew them."""
    poller = PollerStore(store).read()
    return [
        ServiceStatus(name, _moment(state.succeeded_at), state.problem)
        for name, state in (poller.services.items() if poller else ())
    ]


def _statuses(partition: Partition, links: list[Link]) -> list[LinkStatus]:
    whole = sharing(GOOGLE_SOURCES)
    partly = {
        link.participant: handle
        for link in links
        if link.service == GOOGLE_HEALTH
        and (handle := link.account.handle).startswith(_SHARES)
        and handle != whole
    }
    lacking = {
        (person, GOOGLE_HEALTH): unshared(partly[person], enrolment)
        for person, enrolment in ENROLMENT.load(partition, partly).items()
    }
    return [_status(link, lacking.get((link.participant, link.service), [])) for link in links]


def _status(link: Link, lacking: list[str]) -> LinkStatus:
    account, state, problem = link.account, link.state, link.state.problem
    if lacking and not (problem or state.idle):
        problem = (
            f"The participant has not shared {' or '.join(map(_name, lacking))}, which their "
            "enrolment consents to. Send them a new consent link, and ask them to tick each box "
            "on Google's page."
        )
    return LinkStatus(
        link.participant,
        link.service,
        account.handle,
        moment(account.linked_at),
        _moment(state.succeeded_at),
        problem,
        state.idle,
    )


def _moment(time: int | None) -> datetime | None:
    return None if time is None else moment(time)
