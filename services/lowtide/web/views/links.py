"""How the polling of outside services stands, for one participant and for the study."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lowtide.config import Study
from lowtide.connectors.registry import STUDY_SERVICES, configured
from lowtide.events.consent import POSTS, consented
from lowtide.results.reader import partition_for
from lowtide.status.links import LinkStatus, ServiceStatus, all_links, links_of, service_statuses
from lowtide.status.problems import poller_problems
from lowtide.store import Store
from lowtide.store.links import LINKS
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from lowtide.store.study.consent_links import ConsentLink, ConsentLinks
from lowtide.store.study.services import PollerStore

from .study import Page, StudyView, page_of

GOOGLE_HEALTH = "google_health"
CONSENT_LINK_DAYS = 7

State = Literal["failing", "waiting", "idle", "working"]
STATES: tuple[State, ...] = ("failing", "waiting", "idle", "working")


class Service(NamedTuple):
    title: str
    sources: tuple[str, ...] = ()


# As the connectors declare them. To ask them would load their client libraries for every page.
SERVICES = {
    GOOGLE_HEALTH: Service("Google Health", ("steps", "sleep", "heart_rate")),
    "mastodon": Service("Mastodon", (POSTS,)),
    "bluesky": Service("Bluesky", (POSTS,)),
    "redcap": Service("REDCap"),
    "aware": Service("AWARE's database"),
}


@dataclass(frozen=True)
class Polling:
    """The status of the study's own services, and the poller's problems."""

    services: list[ServiceStatus]
    problems: list[str]


@dataclass(frozen=True)
class AccountRow:
    service: str
    link: LinkStatus | None
    refusal: str | None
    """Why no account can be linked, if none can."""


@dataclass(frozen=True)
class PersonLinks:
    polling: Polling
    accounts: list[AccountRow]
    consent_link: ConsentLink | None


@dataclass(frozen=True)
class StudyLinks:
    polling: Polling
    by_service: dict[str, Counter[State]]
    page: Page[LinkStatus]


def state_of(status: LinkStatus | ServiceStatus) -> State:
    if status.problem:
        return "failing"
    if isinstance(status, LinkStatus) and status.idle:
        return "idle"
    return "working" if status.succeeded_at else "waiting"


def enrolment_of(store: Store, participant: str) -> StoredEnrolment:
    return ENROLMENT.of(partition_for(store, participant), participant)


def readable_sources(enrolment: StoredEnrolment, service: str) -> list[str]:
    """Return those of a service's sources to which the person has consented."""
    return [each for each in SERVICES[service].sources if each in consented(enrolment.sources)]


def refusal(study: Study, enrolment: StoredEnrolment, service: str) -> str | None:
    """Return why someone with this enrolment cannot be linked to a service, or None."""
    if service not in configured(study):
        return f"The study file has no [connect.{service}] table, so it is not polled."
    if enrolment.start is None and study.enrolment.required:
        return "They have no enrolment."
    if not readable_sources(enrolment, service):
        names = " or ".join(SERVICES[service].sources).replace("_", " ")
        return f"Their enrolment has no consent to {names}."
    return None


def person_links(view: StudyView, participant: str) -> PersonLinks | None:
    """Return None if there is nothing to show. A link shows even after its table is removed."""
    links = {link.service: link for link in links_of(view.store, participant)}
    if not (names := {*configured(view.study), *links}):
        return None
    enrolment = enrolment_of(view.store, participant)
    accounts = [
        AccountRow(name, links.get(name), refusal(view.study, enrolment, name))
        for name in SERVICES
        if name in names and name not in STUDY_SERVICES
    ]
    return PersonLinks(_polling(view), accounts, ConsentLinks(view.store).of(participant))


def link_version(view: StudyView, participant: str, service: str) -> dict[str, str]:
    """Return the version of a person's link to a service, for the forms that change it."""
    version = {}
    if link := LINKS.of(partition_for(view.store, participant), participant).get(service):
        account, since = link.account, f"{view.local(link.account.linked_at):%F %T %Z}"
        name = account.handle or f"number {account.marker[:8]}"
        version[f"The {SERVICES[service].title} account"] = f"{name} (linked {since})"
    if service == GOOGLE_HEALTH and (unused := ConsentLinks(view.store).of(participant)):
        until = f"{view.local(unused.expires_at):%F %R %Z}"
        version["The consent link"] = f"number {unused.digest[:8]} (good until {until})"
    return version


def study_links(view: StudyView, page: int) -> StudyLinks | None:
    """Return a page of the links that are polled, the failing first, or None if nothing is."""
    if not (names := configured(view.study)):
        return None
    links = [link for link in all_links(view.store) if link.service in names]
    links.sort(key=lambda link: (STATES.index(state_of(link)), link.participant))
    by_service = {
        name: Counter(state_of(link) for link in links if link.service == name)
        for name in names
        if name not in STUDY_SERVICES
    }
    return StudyLinks(_polling(view), by_service, page_of(links, page, lambda link: link))


def _polling(view: StudyView) -> Polling:
    if not (names := configured(view.study)):
        return Polling([], [])
    known = {status.service: status for status in service_statuses(view.store)}
    services = [
        known.get(name, ServiceStatus(name, None, None)) for name in names if name in STUDY_SERVICES
    ]
    if (poller := PollerStore(view.store).read()) is None:
        return Polling(services, ["Nothing is fetched until `lowtide connect` is started."])
    return Polling(services, poller_problems(poller, view.store.now_ms()))
