"""The service behind `lowtide notify`. It works from Redis, and sends at least once."""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from math import inf

from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.config.notifications import ESCALATED, URGENT
from lowtide.monitoring.health import Health
from lowtide.monitoring.logs import describe
from lowtide.monitoring.status_poller import StatusPoller
from lowtide.simulate import is_simulated
from lowtide.status.problems import recipient_problem
from lowtide.store import Partition, UnusableState
from lowtide.store.notifications import DueAlert, due_alerts, look_again
from lowtide.store.study.notifier import NotifierStore

from .digest import Digest
from .dispatcher import Dispatcher, Queued
from .notices import Notices
from .recipients import Sender
from .schedule import plan
from .settings import SettingsWatch, messages_for

logger = logging.getLogger(__name__)

_TICK_S, _HEARTBEAT_S, _DRAIN_S = 0.5, 2, 3
_QUEUED_MS = 300_000  # An alert with a queued message stays in the due set, for the next notifier.
_FAILURES_TO_REPORT = 3


class Notifier:
    """Tells the study's recipients of its alerts, of a stalled stream and of who has gone quiet.

    Only the one that holds the lease sends, so a second stands by. With no recipients it idles.
    Raises ValueError if the study has recipients and no console's address.
    """

    def __init__(self, connections: Connections, study: Study, health: Health) -> None:
        self._connections, self._health = connections, health
        self._store = connections.open_store()
        self._state = NotifierStore(self._store)
        self._watch = SettingsWatch(connections, study)
        self._dispatcher = Dispatcher(self._store)
        self._notices = Notices("stream", self._state)
        self._own_notices = Notices("recipients", self._state)
        self._has_problems = False
        self._digest = Digest(self._store, study)
        self._poller: StatusPoller | None = None
        self._token = uuid.uuid4().hex
        self._is_standing_by, self._beat_at, self._on_since = False, -inf, 0
        self._failure: str | None = None
        self._replaced: list[str] = []
        self._take_settings()

    def run(self) -> None:
        """Work until an exception, such as a signal's. It waits out any outage of the servers."""
        with ExitStack() as stack:
            stack.callback(self._stop)
            while True:
                self.step()
                if self._watch.settings.is_on and not self._is_standing_by:
                    self._poller = self._poller or stack.enter_context(
                        StatusPoller(self._connections)
                    )
                    self._report_stream(self._poller)
                if self._failure:
                    time.sleep(_TICK_S)
                else:
                    self._dispatcher.wait(_TICK_S)

    def step(self) -> None:
        """Record the tries that have ended, look at the alerts that are due, and start tries."""
        if self._watch.has_changed():
            self._take_settings()
        try:
            ended, senders = self._dispatcher.collect(), self._dispatcher.senders
            self._record_health(senders[name] for name in ended & senders.keys())
            if time.monotonic() - self._beat_at >= _HEARTBEAT_S:
                self._beat()
            if self._watch.settings.is_on and not self._is_standing_by:
                self._send_what_is_owed()
                self._record_health(self._digest.step(self._store.now_ms()))
                message = self._messages.about_recipients(is_failing=self._has_problems)
                self._record_health(self._own_notices.report(self._has_problems, message))
            self._failure = None
        except (RedisError, UnusableState) as error:
            if (failure := describe(error)) != self._failure:
                logger.error("The study cannot be read or written. %s", failure)
            self._failure, self._beat_at, self._has_seen_all = failure, -inf, False
            self._health.fail("The study cannot be read or written in Redis. The log says why.")

    def _take_settings(self) -> None:
        settings = self._watch.settings
        self._messages = messages_for(self._connections, settings)
        self._replaced += self._dispatcher.set_recipients(settings.recipients)
        self._notices.set_recipients(settings)
        self._own_notices.set_recipients(settings)
        self._digest.configure(settings, self._messages)
        self._has_seen_all, self._beat_at = False, -inf
        logger.info("The study has %d recipients.", len(settings.recipients))

    def _beat(self) -> None:
        settings = self._watch.settings
        problems = [
            recipient_problem(name, sender.recipient.fault)
            for name, sender in self._dispatcher.senders.items()
            if sender.recipient.fault
        ]
        if self._watch.is_stale:
            problems.append(
                "The study file cannot be used, so the notifier keeps its earlier recipients. "
                "Its log says why."
            )
        if settings.is_on:
            self._store.reread_registration()
            self._on_since = self._state.turn_on()
            self._is_standing_by = not self._state.beat(self._token, problems)
            state = self._state.read()
            for name, cause in state.failing.items() if state else ():
                if name in self._replaced or name not in settings.recipients:
                    self._state.set_failing(name, None)
                else:
                    problems.append(recipient_problem(name, cause))
            self._replaced.clear()
        else:
            self._state.turn_off()
        if self._is_standing_by:  # What it had queued is the other's to send.
            self._dispatcher.set_recipients(settings.recipients)
            self._has_seen_all = False
        self._beat_at, self._has_problems = time.monotonic(), bool(problems)
        self._health.beat(problems)

    def _send_what_is_owed(self) -> None:
        now = self._store.now_ms()
        for partition in self._store:
            for alert in due_alerts(partition, now if self._has_seen_all else inf):
                self._look_at(partition, alert, now)
        self._has_seen_all = True
        self._dispatcher.dispatch(now)

    def _look_at(self, partition: Partition, alert: DueAlert, now: int) -> None:
        review = alert.review
        owed, next_step = plan(review, alert.deliveries, self._watch.settings, self._on_since, now)
        simulated = is_simulated(alert.participant) and self._store.is_simulated()
        self._dispatcher.queue(
            alert.id,
            (
                Queued(
                    alert.participant,
                    alert.id,
                    each,
                    self._messages.about_alert(
                        alert.id, review.kind, review.task, each.reason, simulated=simulated
                    ),
                    is_urgent=review.kind == URGENT or each.reason == ESCALATED,
                )
                for each in owed
            ),
        )
        look_again(partition, alert, next_step or (now + _QUEUED_MS if owed else None))

    def _record_health(self, senders: Iterable[Sender]) -> None:
        for sender in senders:
            is_known = sender.recipient.fault  # The heartbeat reports it.
            if not is_known and not 0 < sender.failures < _FAILURES_TO_REPORT:
                self._state.set_failing(sender.recipient.name, sender.problem)

    def _report_stream(self, poller: StatusPoller) -> None:
        trouble = poller.stream_trouble()
        message = self._messages.about_stream(trouble)
        is_present = True if trouble else False if poller.is_flowing() else None
        with suppress(RedisError):
            self._record_health(self._notices.report(is_present, message))

    def _stop(self) -> None:
        with suppress(RedisError, UnusableState):
            self._dispatcher.drain(_DRAIN_S)
            if self._watch.settings.is_on:
                self._state.release(self._token)
