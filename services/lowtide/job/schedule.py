"""Runs the job once the workers have caught up, once or for ever."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import NoReturn

from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.config.study import StudyWatch
from lowtide.monitoring.health import Health
from lowtide.monitoring.logs import describe

from .run import Summary, describe_run, run_once
from .waiting import CANNOT_TELL, wait_for_workers
from .window import yesterday

logger = logging.getLogger("lowtide.job")

_HEARTBEAT_S = 5


class Schedule:
    """The job of one study. Each run's window ends on `as_of`, or else on the day before it."""

    def __init__(self, connections: Connections, study: Study, as_of: date | None) -> None:
        self.store, self.health = connections.open_store(), Health()
        self._connections, self._study, self._as_of = connections, study, as_of
        self._watch = StudyWatch(connections.study, study)
        self._failures: list[str] = []

    def run(self, warn: Callable[[str], None]) -> Summary:
        """Wait for the workers and run once. `warn` is told if Kafka could not be asked."""
        study = self._study = self._watch.changed() or self._study
        last_day = self._as_of or yesterday(study.timezone)
        if not wait_for_workers(self._connections, self.store, study, self._beat):
            warn(CANNOT_TELL)
        return run_once(self.store, study, last_day, self._beat)

    def run_forever(self) -> NoReturn:
        """Run at the study's interval. A run that fails is logged and tried again in seconds."""
        due, interval_s = time.monotonic(), self._study.behavior.every_minutes * 60
        threading.Thread(target=self._keep_beating, daemon=True).start()
        while True:
            try:
                if time.monotonic() >= due:
                    logger.info(describe_run(self.run(logger.warning)))
                    due = time.monotonic() + interval_s
                self._failures.clear()
                self._beat()
            except (ValueError, OSError, RedisError) as error:
                logger.warning("The run failed and will be tried again. %s", describe(error))
                self._failures[:] = ["The last run failed. The log says why."]
                self.health.fail(self._failures[0])
            time.sleep(min(_HEARTBEAT_S, interval_s))

    def _keep_beating(self) -> None:
        """Tell Redis that the job is alive, also in a long run. One that hangs becomes overdue."""
        while True:
            with suppress(RedisError, OSError, ValueError):  # The runs report that.
                self.store.beat_as("job", is_failing=bool(self._failures))
            time.sleep(_HEARTBEAT_S)

    def _beat(self) -> None:
        self.health.beat(self._failures)  # Trying again does not yet mend the last run's failure.
