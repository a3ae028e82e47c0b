"""Tells the `system` route that the notifier is down. `serve` runs it, since it cannot itself."""

from __future__ import annotations

import threading
from typing import Self

from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.status.problems import is_notifier_down
from lowtide.store.study.notifier import NotifierStore

from .notices import Notices
from .settings import SettingsWatch, messages_for

_EVERY_S = 2


class Watchdog:
    """Inside a `with` block it looks at the notifier's heartbeat from a thread.

    It also records whether the study has recipients, so that a notifier that never started is
    missed too.
    """

    def __init__(self, connections: Connections, study: Study) -> None:
        self._connections, self._store = connections, connections.open_store()
        self._state = NotifierStore(self._store)
        self._watch = SettingsWatch(connections, study)
        self._notices = Notices("notifier", self._state)
        self._notices.set_recipients(study.notify)
        self._stop = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()

    def look(self) -> None:
        if self._watch.has_changed():
            self._notices.set_recipients(self._watch.settings)
        settings = self._watch.settings
        if not settings.is_on and not self._connections.study:
            return  # With no study file, it cannot know whether the notifier has one.
        try:
            if settings.is_on:
                self._state.turn_on()
            state = self._state.read()
            is_down = is_notifier_down(state, self._store.now_ms())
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

    def _run(self) -> None:
        while not self._stop.is_set():
            self.look()
            self._stop.wait(_EVERY_S)
