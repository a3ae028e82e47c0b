"""Decides when polls run: on a bounded number of threads, within limits, and with back-off."""

from __future__ import annotations

import logging
import random
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Mapping
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import NamedTuple

from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from lowtide.monitoring.logs import describe
from lowtide.service import backoff, in_thread

from .connector import RateLimited

logger = logging.getLogger(__name__)

THREADS, THREADS_PER_HOST = 32, 4
_FIRST_RETRY_S, LONGEST_RETRY_S = 30, 3600
_AFTER_AN_ERROR_S = 10


class Outcome(NamedTuple):
    """How long until a task runs again, and whether its host answered, if that is known."""

    wait_s: float
    has_answered: bool | None = None


class Task(ABC):
    """Work that calls `host` again and again. It is next `due` at that `time.monotonic`."""

    host: str
    due = 0.0

    def may_start(self) -> bool:
        return True

    @abstractmethod
    def run(self) -> Outcome: ...


class Scheduler:
    """Starts the tasks that are due, the longest overdue first. Use it from one thread.

    A host gets one thread until it has answered, and again after it has not, so that one that hangs
    cannot hold many. `ended` is set whenever a task ends.
    """

    def __init__(self, ended: threading.Event) -> None:
        self._ended = ended
        self._running: dict[Hashable, tuple[Task, Future[Outcome]]] = {}
        self._answering: set[str] = set()

    def start_due(self, tasks: Mapping[Hashable, Task]) -> None:
        self._collect()
        now, held = monotonic(), Counter(task.host for task, _ in self._running.values())
        due = [(key, task) for key, task in tasks.items() if task.due <= now]
        for key, task in sorted(due, key=lambda each: each[1].due):
            if len(self._running) >= THREADS:
                return
            allowed = THREADS_PER_HOST if task.host in self._answering else 1
            if key not in self._running and held[task.host] < allowed and task.may_start():
                held[task.host] += 1
                self._running[key] = task, in_thread(partial(_run, task), self._ended)

    def _collect(self) -> None:
        for key in [key for key, (_, outcome) in self._running.items() if outcome.done()]:
            task, outcome = self._running.pop(key)
            wait_s, has_answered = outcome.result()
            task.due = monotonic() + wait_s
            if has_answered:
                self._answering.add(task.host)
            elif has_answered is not None:
                self._answering.discard(task.host)


def _run(task: Task) -> Outcome:
    try:
        return task.run()
    except Exception as error:
        logger.error("A poll could not be stored. %s", describe(error), exc_info=True)
        return Outcome(_AFTER_AN_ERROR_S)


def retry_after(error: Exception, failures: int, every_s: float) -> Outcome:
    """Return the pause that the service asked for, or else a back-off with jitter."""
    jitter = random.uniform(0.5, 1)
    if isinstance(error, RateLimited):
        unnamed_s = _FIRST_RETRY_S + jitter * backoff(failures, _FIRST_RETRY_S, LONGEST_RETRY_S)
        return Outcome(error.seconds or unnamed_s, has_answered=True)
    first_s = min(_FIRST_RETRY_S, every_s)
    return Outcome(jitter * backoff(failures, first_s, LONGEST_RETRY_S), has_answered=False)


class LimitReached(RateLimited):
    """Lowtide held a request back, so the service has refused nothing."""


class RequestLimit:
    """One connector's `limit`, counted for each key in this process. Threads share it."""

    def __init__(self, limit: str) -> None:
        self._limit = parse(limit)
        self._window = MovingWindowRateLimiter(MemoryStorage())
        self._paused_until: dict[str, float] = {}

    def take(self, key: str) -> None:
        """Count one request, or raise LimitReached."""
        if self._is_paused(key) or not self._window.hit(self._limit, key):
            raise LimitReached

    def has_room(self, key: str) -> bool:
        """Tell whether a tenth of the limit is free.

        If polls began on the first free request, those that need several might never end.
        """
        enough = max(self._limit.amount // 10, 1)
        return not self._is_paused(key) and self._window.test(self._limit, key, cost=enough)

    def pause(self, key: str, seconds: float) -> None:
        """Allow no request for a while, whoever's it is."""
        self._paused_until[key] = max(monotonic() + seconds, self._paused_until.get(key, 0))

    def _is_paused(self, key: str) -> bool:
        return monotonic() < self._paused_until.get(key, 0)
