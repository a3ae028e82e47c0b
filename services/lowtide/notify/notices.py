"""Tells the `system` route when a trouble begins, and again when it ends."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from redis import RedisError

from lowtide.config.notifications import SYSTEM, NotifySettings
from lowtide.store.study.notifier import NotifierStore

from .messages import Message
from .recipients import Sender, update_senders

STEADY_S = 30
"""How long a trouble, or its end, must last to be told. A restart takes less."""


class Notices:
    """The notices about one trouble. Use it from one thread.

    It works while Redis is out of reach. When it can, it keeps there who has been told, so that a
    restart neither repeats a notice nor forgets the one about the end.
    """

    def __init__(
        self, trouble: str, store: NotifierStore, clock: Callable[[], float] = monotonic
    ) -> None:
        self._trouble, self._store, self._clock = trouble, store, clock
        self._senders: dict[str, Sender] = {}
        self._saying: dict[str, bool] = {}
        self._told: set[str] = set()
        self._saved: set[str] | None = None
        self._seen: bool | None = None
        self._seen_since = clock()

    def set_recipients(self, settings: NotifySettings) -> None:
        addresses = {name: settings.recipients[name] for name in settings.recipients_of(SYSTEM)}
        update_senders(self._senders, addresses, lambda: None)

    def report(self, is_present: bool | None, message: Message) -> list[Sender]:
        """Send `message` to whoever does not know the present state, which is None if unknown.

        Call it every few seconds at least. It returns the senders whose try has just ended.
        """
        if is_present != self._seen:
            self._seen, self._seen_since = is_present, self._clock()
        ended = [sender for sender in self._senders.values() if sender.finish()]
        for name in (sender.recipient.name for sender in ended if not sender.problem):
            (self._told.add if self._saying[name] else self._told.discard)(name)
        with suppress(RedisError):
            self._sync()
        if is_present is None or self._clock() - self._seen_since < STEADY_S:
            return ended
        for name, sender in self._senders.items():
            if (name in self._told) != is_present and not (sender.is_busy or sender.is_backing_off):
                self._saying[name] = is_present
                sender.start(message)
        return ended

    def _sync(self) -> None:
        if self._saved is None:
            self._saved = self._store.told(self._trouble)
            self._told |= self._saved
        if self._told != self._saved:
            self._store.set_told(self._trouble, self._told)
            self._saved = set(self._told)
