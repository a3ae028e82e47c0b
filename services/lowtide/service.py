"""The loop that the notifier, the poller and the job run in, and how they retry and use threads."""

from __future__ import annotations

import logging
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from math import inf
from time import monotonic
from typing import TypeVar

from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.config.study import StudyWatch
from lowtide.monitoring.health import Health
from lowtide.monitoring.logs import describe
from lowtide.store import UnusableState
from lowtide.store.study.services import ServiceLease

logger = logging.getLogger(__name__)

HEARTBEAT_S = 2

T = TypeVar("T")


class Service(ABC):
    """Works in steps, follows the study file, and reports on itself in `health`.

    A step that raises one of `_errors` is logged and tried again, so an outage of Redis is waited
    out. A study file that cannot be used leaves the earlier settings in force.
    """

    _tick_s: float = 0.5
    _errors: tuple[type[Exception], ...] = (RedisError, UnusableState)
    _failed = "The study cannot be read or written in Redis."

    def __init__(self, connections: Connections, study: Study) -> None:
        self.health, self.store = Health(), connections.open_store()
        self._connections, self._study = connections, study
        self._watch, self._is_study_stale = StudyWatch(connections.study, study), False
        self._woken, self._is_stopped = threading.Event(), False
        self._beat_at = -inf
        self._failure: str | None = None

    def run(self) -> None:
        """Work until `stop` is called or an exception, such as a signal's, ends it."""
        try:
            while not self._is_stopped:
                self.step()
                self._after_step()
                self.wait(self._tick_s)
        finally:
            self.stop()

    def step(self) -> None:
        """Read the study file if it was edited, send a heartbeat if one is due, and work."""
        self._follow_study_file()
        try:
            if monotonic() - self._beat_at >= HEARTBEAT_S:
                self.health.beat(self._beat())
                self._beat_at = monotonic()
            self._work()
            self._failure = None
        except self._errors as error:
            if (failure := describe(error)) != self._failure:
                logger.error("%s %s", self._failed, failure)
            self._failure, self._beat_at = failure, -inf
            self.health.fail(f"{self._failed} The log says why.")

    def wait(self, seconds: float) -> None:
        """Sleep, but no longer than until another thread sets `_woken`."""
        self._woken.wait(seconds)
        self._woken.clear()

    def stop(self) -> None:
        """End `run` after its current step."""
        self._is_stopped = True

    def _follow_study_file(self) -> None:
        try:
            edited = self._watch.changed()
        except (ValueError, OSError) as error:
            logger.warning("Keeping the study file's earlier settings: %s", describe(error))
            self._is_study_stale = True
            return
        if edited:
            self._study, self._is_study_stale, self._beat_at = edited, False, -inf
            self._configure()

    def _configure(self) -> None:  # noqa: B027
        """Take up the settings in `_study`, which have changed."""

    def _beat(self) -> Sequence[str]:
        """Record a heartbeat, and return the problems that `health` is to report."""
        return ()

    @abstractmethod
    def _work(self) -> None:
        """Do what is due."""

    def _after_step(self) -> None:  # noqa: B027
        """Do what must go on even while steps fail."""


class LeasedService(Service):
    """A service of which only the instance that holds the lease works. The others stand by."""

    _state: ServiceLease

    def __init__(self, connections: Connections, study: Study) -> None:
        super().__init__(connections, study)
        self._token, self._is_standing_by = uuid.uuid4().hex, False

    def stop(self) -> None:
        """Give up the lease too, so that the next instance need not wait for it to expire."""
        super().stop()
        with suppress(RedisError):
            self._state.release(self._token)

    def _renew_lease(self, problems: Sequence[str]) -> bool:
        """Take or renew the lease with a heartbeat, and return False if another holds it."""
        self._is_standing_by = not self._state.beat(self._token, problems)
        return not self._is_standing_by


def backoff(failures: int, first: float = 1, longest: float = 60) -> float:
    """Return the wait after so many failures in a row. It doubles from `first` up to `longest`."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) if failures else 0


def in_thread(work: Callable[[], T], done: threading.Event | None = None) -> Future[T]:
    """Call `work`, which must not raise, in a new thread, and set `done` once it has returned.

    The thread is a daemon, since a server that hangs must not keep the process from ending.
    """
    result: Future[T] = Future()
    if done:
        result.add_done_callback(lambda _: done.set())
    threading.Thread(target=lambda: result.set_result(work()), daemon=True).start()
    return result


def batched(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[first : first + size] for first in range(0, len(items), size))
