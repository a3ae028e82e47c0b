"""Tells the `digest` route, once a day, how many people have gone quiet."""

from __future__ import annotations

import logging
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date, timedelta
from math import inf
from time import monotonic
from zoneinfo import ZoneInfo

from lowtide.config import Study
from lowtide.config.notifications import DIGEST, NotifySettings
from lowtide.events.inputs import moment
from lowtide.monitoring.logs import describe
from lowtide.status.completeness import Census
from lowtide.store import Store
from lowtide.store.study.services import NotifierStore
from lowtide.wording import SILENT_HOURS

from .messages import Message, Messages, QuietCounts
from .recipients import Sender, Senders

logger = logging.getLogger(__name__)

_RETRY_S = 60


def count_quiet(census: Census) -> QuietCounts:
    active = [person for person in census.people if person.status == "active"]
    silent, missing = [*map(census.silent, active)], [*map(census.missing, active)]
    return QuietCounts(
        active=len(active),
        quiet=sum(map(any, zip(silent, missing, strict=True))),
        silent=Counter(source for sources in silent for source in sources),
        missing=Counter(source for sources in missing for source in sources),
    )


class Digest:
    """Redis keeps the last day that each recipient was told of, so a restart repeats nothing.

    Use it from one thread. It counts in another, so that a large study delays no urgent alert.
    """

    def __init__(self, store: Store, study: Study) -> None:
        self._store, self._study, self._state = store, study, NotifierStore(store)
        self._senders = Senders()
        self._sending: dict[str, date] = {}
        self._unsaved: dict[str, date] = {}
        self._counter = ThreadPoolExecutor(1)
        self._counts: tuple[date, Future[QuietCounts]] | None = None
        self._failed_at = -inf

    def configure(self, settings: NotifySettings, messages: Messages) -> None:
        """Call it before the first `step`, and when the settings change."""
        self._hour, self._messages = settings.digest_hour, messages
        self._senders.configure(settings, DIGEST)

    def step(self, now: int) -> list[Sender]:
        """Start the tries that are due, and return the senders whose try has just ended."""
        ended = self._senders.finished()
        for name in (sender.recipient.name for sender in ended if not sender.problem):
            self._unsaved[name] = self._sending[name]
        for name, day in list(self._unsaved.items()):
            self._state.set_last_digest(name, day)
            del self._unsaved[name]
        local = moment(now).astimezone(ZoneInfo(self._study.timezone))
        today = local.date()
        for name in self._senders.free() if local.hour >= self._hour else ():
            if self._state.last_digest(name) != today and (message := self._message(today)):
                self._sending[name] = today
                self._senders[name].start(message)
        return ended

    def _message(self, day: date) -> Message | None:
        """Return the day's message, or None until its counts are ready."""
        if monotonic() - self._failed_at < _RETRY_S:
            return None
        if self._counts is None or self._counts[0] != day:
            self._counts = day, self._counter.submit(self._count)
        if not (counts := self._counts[1]).done():
            return None
        if error := counts.exception():
            logger.error("The digest could not be made. %s", describe(error))
            self._counts, self._failed_at = None, monotonic()
            return None
        return self._messages.digest(day, counts.result())

    def _count(self) -> QuietCounts:
        return count_quiet(Census(self._store, self._study, timedelta(hours=SILENT_HOURS)))
