"""Starts again the processes of a stack that have ended."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from lowtide.service import backoff

from .children import Child

_STEADY_S = 60.0  # A process that lasted this long begins again at the first delay.


class Service(Protocol):
    """Something with a process, which `start` replaces. `start` may raise OSError."""

    process: Child

    def start(self) -> None: ...


@dataclass
class _Restarts:
    started: float = float("-inf")
    in_a_row: int = 0
    due: float | None = None


class Supervisor:
    """Keeps services running, with a delay that doubles while one keeps ending.

    `say` is given a sentence each time that a service ends or is started.
    """

    def __init__(
        self,
        services: Mapping[str, Service],
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._services, self._say, self._clock = services, say, clock
        self._restarts: defaultdict[str, _Restarts] = defaultdict(_Restarts)

    def poll(self) -> None:
        """Start what is due, and rotate the logs. Call it often, from a thread that lasts."""
        for name, service in self._services.items():
            with suppress(OSError):  # A full disk is no reason to stop watching.
                service.process.rotate_log()
            if not service.process.alive:
                self._revive(name, service, self._restarts[name])

    def _revive(self, name: str, service: Service, restarts: _Restarts) -> None:
        now = self._clock()
        if restarts.due is None:
            restarts.in_a_row = 1 if now - restarts.started > _STEADY_S else restarts.in_a_row + 1
            restarts.due = now + (delay_s := backoff(restarts.in_a_row))
            self._say(
                f"{name} has ended, and starts again in {delay_s:g} s. "
                f"Its log is {service.process.log_path}."
            )
        elif now >= restarts.due:
            try:
                service.start()
            except OSError as error:
                self._say(f"{name} could not be started. {error}")
            else:
                self._say(f"{name} has been started again.")
            restarts.started, restarts.due = self._clock(), None
