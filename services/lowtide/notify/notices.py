"""Tells the `system` route when a trouble begins and ends, such as the notifier being down."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Self

from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.config.notifications import SYSTEM, NotifySettings
from lowtide.service import Service, in_thread
from lowtide.status.problems import is_notifier_down
from lowtide.store.study.services import NotifierStore

from .messages import Message, messages_for
from .recipients import Recipient, Recipients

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
        self._recipients = Recipients()
        self._sending: dict[str, bool] = {}
        self._told: set[str] = set()
        self._saved: set[str] | None = None
        self._seen: bool | None = None
        self._seen_since = clock()

    def set_recipients(self, settings: NotifySettings) -> None:
        self._recipients.configure(settings, SYSTEM)

    def report(self, is_present: bool | None, message: Message) -> list[Recipient]:
        """Send `message` to whoever does not know the present state, which is None if unknown.

        Call it every few seconds at least. It returns the recipients whose try has just ended.
        """
        if is_present != self._seen:
            self._seen, self._seen_since = is_present, self._clock()
        ended = self._recipients.finished()
        for name in (recipient.name for recipient in ended if not recipient.problem):
            (self._told.add if self._sending[name] else self._told.discard)(name)
        with suppress(RedisError):
            self._sync()
        if is_present is None or self._clock() - self._seen_since < STEADY_S:
            return ended
        for name in self._recipients.free():
            if (name in self._told) != is_present:
                self._sending[name] = is_present
                self._recipients[name].start(message)
        return ended

    def _sync(self) -> None:
        if self._saved is None:
            self._saved = self._store.told(self._trouble)
            self._told |= self._saved
        if self._told != self._saved:
            self._store.set_told(self._trouble, self._told)
            self._saved = set(self._told)


class Watchdog(Service):
    """Watches the notifier's heartbeat from a thread of `serve`, inside a `with` block.

    It also records whether the study has recipients, so that a notifier that never started is
    missed too.
    """

    _tick_s = 2

    def __init__(self, connections: Connections, study: Study) -> None:
        super().__init__(connections, study)
        self._state = NotifierStore(self.store)
        self._notices = Notices("notifier", self._state)
        self._configure()

    def __enter__(self) -> Self:
        in_thread(self.run)
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _configure(self) -> None:
        self._notices.set_recipients(self._study.notify)

    def _work(self) -> None:
        settings = self._study.notify
        if not settings.is_on and not self._connections.study:
            return  # With no study file, it cannot know whether the notifier has one.
        try:
            if settings.is_on:
                self._state.turn_on()
            state = self._state.read()
            is_down = is_notifier_down(state, self.store.now_ms())
            if is_down and not settings.is_on:
                self._state.turn_off()
            is_known = is_down or bool(state and state.heartbeat)
        except RedisError:
            is_down = is_known = False  # The notifier reports that.
        if not settings.is_on:
            return
        messages = messages_for(self._connections, settings, required=False)
        self._notices.report(
            is_down if is_known else None, messages.about_notifier(is_down=is_down)
        )
