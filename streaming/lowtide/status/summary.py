"""Gathers a running study's counts, problems and warnings into one `Status`."""

from __future__ import annotations

import math
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from lowtide.config import Study
from lowtide.config.wordings import UNKNOWN_ANSWER
from lowtide.events import topics
from lowtide.events.inputs import moment
from lowtide.features.catalog import SENSORS
from lowtide.kafka.admin import Cluster
from lowtide.store import Store, UnusableState
from lowtide.store.gateway import unused_rows
from lowtide.store.inbox import Inbox
from lowtide.store.study.archiver import ArchiverStore
from lowtide.store.study.refusals import Rejections, read_rejections
from lowtide.store.study.services import NotifierStore, PollerStore

from .backups import backup_problems, backup_warnings
from .completeness import Census, Participant
from .links import (
    Declined,
    LinkStatus,
    Polled,
    ServiceStatus,
    all_declined,
    all_links,
    by_service,
    service_statuses,
)
from .overdue import Overdue
from .problems import (
    UNKNOWN_ANSWERS,
    archive_problems,
    encoder_problems,
    is_notifier_down,
    is_poller_down,
    notifier_problems,
    paging_warning,
    partition_problem,
    poller_problems,
    positions,
    server_problems,
    worker_problem,
)
from .processes import Process, Processes
from .progress import stoppages
from .refusals import RefusalIndex, Refusals

_REJECTED_FOR = {
    400: "unreadable",
    401: "a wrong token",
    403: "a wrong key",
    409: "a device that the map gives to nobody, or that was taken back",
    413: "too large",
    503: "Kafka, Redis or the device map was out of reach",
}


class TopicStatus(Struct):
    """Counts of one input topic's messages."""

    waiting: int = 0
    applied: int = 0
    refused: int = 0
    forwarded: int = 0
    dropped: int = 0
    lost: int = 0
    """Given up with `lowtide accept-loss`."""
    stopped: int = 0
    """The number of partitions on which work cannot go on."""


class Silence(Struct, frozen=True):
    """A device, or one sensor of it, that has given data, but none lately."""

    participant: str
    device: str
    """Or a source that has none, such as `posts`."""
    last_sample: datetime
    sensor: str | None = None
    """None if the whole device is silent."""


class Missing(Struct):
    """The sources of an active participant that should have given data, and never have."""

    participant: str
    sources: list[str]


class Status(Struct, kw_only=True):
    participants: int
    alerts: int
    dead_letters: int
    """The unresolved ones if `refusals` is whole, and else all records that Kafka holds."""
    outbox: int
    job_ran_at: datetime | None
    backed_up_at: datetime | None = None
    purged_at: datetime | None = None
    topics: dict[str, TopicStatus]
    unused_rows: dict[str, int]
    """Rows that phones uploaded to tables that Lowtide does not read, by table."""
    problems: list[str]
    silent: list[Silence]
    """The longest silence first."""
    missing: list[Missing] = []
    quiet: list[str] = []
    """The active participants who have a silent source, or have given no data at all."""
    overdue: list[Overdue] = []
    lacks_worker: bool = False
    """Whether some partition has no worker that keeps it going."""
    notifier: Literal["off", "running", "down"] = "off"
    """It is off in a study with no recipients."""
    poller: Literal["off", "running", "down"] = "off"
    """It is off until `lowtide connect` has run with a service to poll."""
    polled: dict[str, Polled] = {}
    """By service."""
    failing_links: list[LinkStatus] = []
    declined_links: list[Declined] = []
    failing_services: list[ServiceStatus] = []
    processes: dict[str, Process] = {}
    refusals: Refusals = Refusals()
    warnings: list[str] = []
    """What may need attention, though a study may be meant to run that way."""


def read_status(
    cluster: Cluster,
    store: Store,
    silent_after: timedelta | None = None,
    study: Study | None = None,
    index: RefusalIndex | None = None,
    patience_s: float = math.inf,
) -> Status:
    """Return the study's counts and problems, from Kafka and Redis.

    Silent and missing sources and overdue questionnaires are listed only if `silent_after` is
    given, since finding them reads every participant's record. `study` gives the zone in which
    their dates are read. Refusals are counted only with an `index`, which reads for at most
    `patience_s`.
    """
    study = study or Study()
    counts = {topic: TopicStatus() for topic in topics.INPUTS}
    repartitioned = partition_problem(cluster, store)
    problems = [repartitioned] if repartitioned else []
    found = positions(cluster, store)
    for (topic, _), (progress, waiting) in found.items():
        total = counts[topic]
        total.waiting += waiting
        total.applied += progress.applied
        total.refused += progress.refused
        total.forwarded += progress.forwarded
        total.dropped += progress.dropped + progress.repeats
        total.lost += progress.lost
        total.stopped += bool(progress.problem or repartitioned)
    problems += stoppages({place: each.progress for place, each in found.items()})
    problems += server_problems(cluster, store)
    no_worker = worker_problem(store, found)
    problems += filter(None, [no_worker, *archive_problems(p.progress for p in found.values())])
    problems += encoder_problems(each.progress for each in found.values())
    notifier, now = NotifierStore(store).read(), store.now_ms()
    problems += notifier_problems(notifier, now)
    poller, services = PollerStore(store).read(), service_statuses(store)
    problems += poller_problems(poller, now)
    processes = Processes(store, notifier, poller, is_in_memory=cluster.is_mock)
    problems += processes.problems()
    warnings, refusals = processes.warnings(study), Refusals()
    warnings += filter(None, [paging_warning(notifier, study)])
    problems += backup_problems(store)
    warnings += backup_warnings(store)
    if index:
        try:
            refusals = index.update(cluster, store, patience_s).counts
            warnings += _refusal_warnings(refusals)
            if any(group.code == UNKNOWN_ANSWER for group in refusals.groups):
                problems.append(UNKNOWN_ANSWERS)
        except (PermissionError, UnusableState) as error:
            warnings.append(f"Refused input cannot be counted. {error}")
    warnings += map(_rejection_warning, read_rejections(store))
    has_links = poller or study.connect.google_health
    links, declined = (list(all_links(store)), all_declined(store)) if has_links else ([], [])
    census = None if silent_after is None else Census(store, study, silent_after)
    ran_at, archiver = store.job_ran_at(), ArchiverStore(store).read()
    return Status(
        participants=sum(partition.participant_count() for partition in store),
        alerts=sum(partition.redis.hlen(partition.keys.alert_owners) for partition in store),
        dead_letters=refusals.total
        if refusals.is_whole
        else sum(end - start for start, end in cluster.extents([topics.DEAD_LETTERS]).values()),
        outbox=sum(partition.outbox_depth() for partition in store),
        job_ran_at=moment(ran_at) if ran_at else None,
        backed_up_at=moment(archiver.backed_up_at) if archiver.backed_up_at else None,
        purged_at=moment(archiver.purged_at) if archiver.purged_at else None,
        topics=counts,
        unused_rows=unused_rows(store),
        problems=problems,
        warnings=warnings,
        processes=processes.by_name,
        refusals=refusals,
        lacks_worker=bool(no_worker),
        notifier="down" if is_notifier_down(notifier, now) else "running" if notifier else "off",
        poller="down" if is_poller_down(poller, now) else "running" if poller else "off",
        polled=by_service([*links, *services]),
        failing_links=[link for link in links if link.problem],
        declined_links=declined,
        failing_services=[service for service in services if service.problem],
        silent=silences(census) if census else [],
        missing=_missing(census) if census else [],
        quiet=[each.id for each in census.people if census.is_quiet(each)] if census else [],
        overdue=census.overdue if census else [],
    )


def limited_status(status: Status, store: Store, index: RefusalIndex) -> Status:
    """Return a status with only how Lowtide runs, and counts of those whom `store` shows."""
    people = {person for partition in store for person in partition.roster()}
    refusals = index.counts_of(people)
    everyones = _refusal_warnings(status.refusals)
    warnings = [each for each in status.warnings if each not in everyones]
    return Status(
        participants=len(people),
        alerts=Inbox(store).counts().total(),
        dead_letters=refusals.total,
        outbox=status.outbox,
        job_ran_at=status.job_ran_at,
        backed_up_at=status.backed_up_at,
        purged_at=status.purged_at,
        topics={},
        unused_rows={},
        problems=status.problems,
        warnings=warnings + (_refusal_warnings(refusals) if everyones else []),
        silent=[],
        notifier=status.notifier,
        poller=status.poller,
        processes=status.processes,
        refusals=refusals,
    )


def _refusal_warnings(refusals: Refusals) -> list[str]:
    if not refusals.is_whole:
        return [f"Refused input is still being counted: {refusals.total:,} unresolved so far."]
    if not refusals.total:
        return []
    counted = "1 refusal is" if refusals.total == 1 else f"{refusals.total:,} refusals are"
    return [f"{counted} unresolved. That input is in no result."]


def _rejection_warning(found: Rejections) -> str:
    requests = "1 request" if found.requests == 1 else f"{found.requests:,} requests"
    return (
        f"The gateway has turned away {requests} with status {found.status} "
        f"({_REJECTED_FOR.get(found.status, 'see docs/events.md')}), the last at "
        f"{moment(found.last):%H:%M} UTC. That data is missing until it is sent again."
    )


def silences(census: Census) -> list[Silence]:
    """Return the silent devices and sensors of active participants, the longest silence first."""
    found = {
        _silence(census, person, sensor)
        for person in census.people
        for sensor in census.silent(person)
    }
    return sorted(found, key=lambda s: (s.last_sample, s.participant, s.device, s.sensor or ""))


def _silence(census: Census, person: Participant, sensor: str) -> Silence:
    if sensor not in SENSORS:
        return Silence(person.id, sensor, moment(person.newest[sensor]))
    device = SENSORS[sensor].device
    if (newest := person.newest_of_device(device)) and newest < census.silent_before:
        return Silence(person.id, device, moment(newest))
    return Silence(person.id, device, moment(person.newest[sensor]), sensor)


def _missing(census: Census) -> list[Missing]:
    return [Missing(p.id, sources) for p in census.people if (sources := census.missing(p))]
