"""The service behind `lowtide connect`. It sends every event at least once."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterable
from math import inf
from time import monotonic

from lowtide.config import Connections, Study
from lowtide.events.inputs import DAY_MS
from lowtide.kafka.writer import SharedWriter
from lowtide.service import LeasedService
from lowtide.store.links import Link, LinkStore
from lowtide.store.study.services import PollerStore

from .linking import REVOKE_WITHIN_MS, Revocation, TokenCipher, link_problems
from .polling import Context, LinkPolling, StudyPolling
from .registry import ACCOUNT_SERVICES, STUDY_SERVICES, configured, open_connector
from .scheduler import RequestLimit, Scheduler, Task

logger = logging.getLogger(__name__)

_SCAN_S = 30


class Poller(LeasedService):
    """Polls the study's services and everyone's links. With no service in the study file it idles.

    A service whose settings cannot work is reported as a problem, and the others are polled.
    """

    def __init__(self, connections: Connections, study: Study) -> None:
        super().__init__(connections, study)
        self._state: PollerStore = PollerStore(self.store)
        self._services, self._scheduler = configured(study), Scheduler(self._woken)
        writer, cipher = SharedWriter(connections, needs_redis=True), TokenCipher(connections)
        self._context = Context(self.store, study, writer, cipher, self._token)
        self._connectors, self._faults = {}, []
        for name in self._services:
            try:
                self._connectors[name] = open_connector(name, study, connections)
            except (ValueError, OSError) as error:
                self._faults.append(f"[connect.{name}] is not being polled. {error}")
                logger.error("%s", self._faults[-1])
        self._limits = {
            name: RequestLimit(connector.limit)
            for name, connector in self._connectors.items()
            if name in ACCOUNT_SERVICES
        }
        self._polls: dict[Hashable, Task] = {}
        self._revocations: dict[Hashable, Task] = {}
        self._link_problems: list[str] = []
        self._changes, self._scanned_at = -1, -inf
        logger.info("The study polls %s.", ", ".join(self._services) or "no service")

    def stop(self) -> None:
        """Stop at once. A poll that is cut short is repeated from its last stored page."""
        super().stop()
        self._context.writer.close()

    def _beat(self) -> list[str]:
        self.store.reread_registration()
        problems = [*self._faults, *self._link_problems]
        if self._services:
            self.store.check_hash_key()
            if self._renew_lease(problems):
                self._state.turn_on([name for name in self._services if name in STUDY_SERVICES])
            else:  # The other's polls will have moved on by the time that this one takes over.
                self._polls, self._scanned_at = {}, -inf
        else:
            self._state.turn_off()
        self._find_revocations()
        return problems

    def _work(self) -> None:
        if not self._services or self._is_standing_by:
            return
        changes = self._state.changes()
        # A withdrawal, a restore or a new partition count does not count as a change.
        if changes != self._changes or monotonic() - self._scanned_at >= _SCAN_S:
            links = [link for partition in self.store for link in LinkStore(partition).everyones()]
            causes = link_problems(links, self._services, self._context.cipher)
            # With no count, since a reviewer who is limited to some groups reads these too.
            self._link_problems = [f"Some links cannot be polled. {cause}" for cause in causes]
            self._find_polls(links)
            self._changes, self._scanned_at = changes, monotonic()
        self._scheduler.start_due(self._polls | self._revocations)

    def _find_polls(self, links: Iterable[Link]) -> None:
        """List a task for each service and link. One that was listed before keeps its state."""
        old, new = self._polls, dict[Hashable, Task]()
        for name, connector in self._connectors.items():
            if name in STUDY_SERVICES:
                new[name] = old.get(name) or StudyPolling(self._context, name, connector)
        for link in links:
            if limit := self._limits.get(link.service):
                key = link.participant, link.service, link.state.link_id
                connector = self._connectors[link.service]
                new[key] = old.get(key) or LinkPolling(self._context, connector, limit, link)
        self._polls = new

    def _find_revocations(self) -> None:
        """List a task for each token to revoke, and erase the tokens that have waited too long."""
        old, new = self._revocations, dict[Hashable, Task]()
        context = self._context
        within_ms = min(REVOKE_WITHIN_MS, context.study.days_before_purge * DAY_MS)
        oldest = self.store.now_ms() - within_ms
        for links in map(LinkStore, self.store):
            for marker, waiting in links.revocations().items():
                service = waiting.service
                if waiting.since < oldest:
                    links.forget_revocation(marker)
                    logger.error("A token of %s is erased, but was not revoked.", service)
                elif connector := self._connectors.get(service):
                    host, every_s = f"{service} revocations", context.every_s(service)
                    task = Revocation(
                        host, links, marker, connector.revoke, context.cipher, every_s
                    )
                    new[waiting.token] = old.get(waiting.token, task)
        self._revocations = new
