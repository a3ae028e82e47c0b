"""Keeps a large study's census ready, since taking one reads every participant."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import Self

from redis import RedisError

from lowtide.monitoring.logs import describe
from lowtide.status.completeness import Census
from lowtide.store import UnusableState

from .study import StudyView

logger = logging.getLogger(__name__)

LARGE = 2000
"""From this many participants, a census is too slow to take for each page."""
_EVERY_S, _LOOK_EVERY_S, _OLDEST_S = 60, 5, 180


class RecentCensus:
    """Inside a `with` block, a thread takes a large study's census every minute."""

    def __init__(self, view: Callable[[], StudyView], large: int = LARGE) -> None:
        self._view, self._large = view, large
        self._census: Census | None = None
        self._taking, self._stop = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()

    def get(self) -> Census | None:
        """Return a census of the last few minutes, or None if the study is small.

        It leaves out whoever has withdrawn since.
        """
        census = self._no_older_than(_OLDEST_S)
        return census and census.of_those_still_here()

    def _no_older_than(self, seconds: int) -> Census | None:
        view = self._view()
        if sum(partition.participant_count() for partition in view.store) < self._large:
            self._census = None
            return None
        oldest = view.store.now_ms() - seconds * 1000
        if (census := self._census) and census.now >= oldest:
            return census
        with self._taking:
            if not (census := self._census) or census.now < oldest:
                census = self._census = view.census()
            return census

    def _watch(self) -> None:
        while not self._stop.is_set():
            try:
                self._no_older_than(_EVERY_S)
            except (ConnectionError, RedisError, UnusableState) as error:
                logger.debug("No census was taken. %s", describe(error))  # A page will say so.
            self._stop.wait(_LOOK_EVERY_S)
