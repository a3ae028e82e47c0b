"""The service behind `lowtide connect`. It sends every event at least once."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.kafka.writer import SharedWriter
from lowtide.monitoring.health import Health
from lowtide.monitoring.logs import describe
from lowtide.store import UnusableState
from lowtide.store.links import Link, LinkStore
from lowtide.store.study.poller import PollerStore

from .checking import link_problems
from .pacing import RequestLimit
from .registry import ACCOUNT_SERVICES, STUDY_SERVICES, configured, open_connector
from .revoking import REVOKE_WITHIN_MS, Revoking
from .schedule import Schedule, Task
from .tokens import TokenCipher
from .turns import Context, LinkPolling, StudyPolling

logger = logging.getLogger(__name__)

_TICK_S, _HEARTBEAT_S, _SCAN_S = 0.5, 2, 30
_Wanted = Iterator[tuple[Hashable, Callable[[], Task]]]


class Poller:
    """Polls the study's services and everyone's links. With no service in the study file it idles.

    Only the one that holds the lease polls, so a second stands by. A service whose settings cannot
    work is reported as a problem, and the others are polled. `connectors` stand in, by name, for
    those that the study file would give.
    """

    def __init__(
        self,
        connections: Connections,
        study: Study,
        health: Health,
        connectors: Mapping[str, Any] | None = None,
    ) -> None:
        self._health, self._store, self._services = (
            health,
            connections.open_store(),
            configured(study),
        )
        self._state, self._schedule = PollerStore(self._store), Schedule()
        writer, cipher = SharedWriter(connections), TokenCipher(connections)
        self._context = Context(self._store, study, writer, cipher, uuid.uuid4().hex)
        self._connectors, self._faults = dict(connectors or {}), []
        for name in self._services:
            try:
                if name not in self._connectors:
                    self._connectors[name] = open_connector(name, study, connections)
            except (ValueError, OSError) as error:
                self._faults.append(f"[connect.{name}] is not being polled. {error}")
                logger.error("%s", self._faults[-1])
        self._limits = {
            name: RequestLimit(connector.limit)
            for name, connector in self._connectors.items()
            if name in ACCOUNT_SERVICES
        }
        self._link_problems: list[str] = []
        self._beat_at = self._scanned_at = -inf
        self._changes, self._is_polling = -1, False
        self._failure: str | None = None
        logger.info("The study polls %s.", ", ".join(self._services) or "no service")

    def run(self) -> None:
        """Work until an exception, such as a signal's. It waits out any outage of the servers."""
        try:
            while True:
                self.step(_TICK_S if self._is_polling else _HEARTBEAT_S)
        finally:
            self.stop()

    def step(self, wait_s: float) -> None:
        """Start the turns that are due, and wait so long or until one ends."""
        try:
            if monotonic() - self._beat_at >= _HEARTBEAT_S:
                self._beat()
            if self._is_polling:
                self._scan_if_due()
                self._schedule.start_due()
            self._failure = None
        except (RedisError, UnusableState) as error:
            if (failure := describe(error)) != self._failure:
                logger.error("The study cannot be read or written. %s", failure)
            self._failure, self._beat_at = failure, -inf
            self._health.fail("The study cannot be read or written in Redis. The log says why.")
        self._schedule.wait(wait_s)

    def stop(self) -> None:
        """Give up the lease. A turn that is cut short is repeated from its last stored page."""
        with suppress(RedisError):
            self._state.release(self._context.lease_token)
        self._context.writer.close()

    def _beat(self) -> None:
        self._store.reread_registration()
        problems = [*self._faults, *self._link_problems]
        if self._services:
            self._store.check_hash_key()
            self._is_polling = self._state.beat(self._context.lease_token, problems)
            if self._is_polling:
                self._state.turn_on([name for name in self._services if name in STUDY_SERVICES])
            else:  # The other's polls will have moved on by the time that this one takes over.
                self._schedule.tasks, self._scanned_at = {}, -inf
        else:
            self._state.turn_off()
        self._replace_tasks("revoke", self._revocations())
        self._beat_at = monotonic()
        self._health.beat(problems)

    def _scan_if_due(self) -> None:
        changes = self._state.changes()
        # A withdrawal, a restore or a new partition count is noted by nobody.
        if changes == self._changes and monotonic() - self._scanned_at < _SCAN_S:
            return
        links = [link for partition in self._store for link in LinkStore(partition).everyones()]
        self._link_problems = link_problems(links, self._services, self._context.cipher)
        self._replace_tasks("poll", self._polls(links))
        self._changes, self._scanned_at = changes, monotonic()

    def _polls(self, links: Iterable[Link]) -> _Wanted:
        for name, connector in self._connectors.items():
            if name in STUDY_SERVICES:
                yield name, partial(StudyPolling, self._context, name, connector)
        for link in links:
            if limit := self._limits.get(link.service):
                make = partial(
                    LinkPolling, self._context, self._connectors[link.service], limit, link
                )
                yield (link.participant, link.service, link.state.link_id), make

    def _revocations(self) -> _Wanted:
        """Yield the revocations to try, and erase the tokens that have waited too long."""
        context, oldest = self._context, self._store.now_ms() - REVOKE_WITHIN_MS
        for partition in self._store:
            links = LinkStore(partition)
            for marker, waiting in links.revocations().items():
                if waiting.since < oldest:
                    links.forget_revocation(marker)
                    logger.error("A token of %s is erased, but was not revoked.", waiting.service)
                elif connector := self._connectors.get(waiting.service):
                    every_s = 60 * getattr(context.study.connect, waiting.service).every_minutes
                    make = partial(Revoking, links, marker, connector, context.cipher, every_s)
                    yield waiting.token, make

    def _replace_tasks(self, kind: str, wanted: _Wanted) -> None:
        """Make these the only tasks of their kind. One that was there already keeps its place."""
        old = self._schedule.tasks
        new = {(kind, name): old.get((kind, name)) or make() for name, make in wanted}
        self._schedule.tasks = {key: task for key, task in old.items() if key[0] != kind} | new
