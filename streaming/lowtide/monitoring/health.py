"""What a process last found out about its work. Asking never waits for Kafka or Redis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import monotonic
from typing import NamedTuple

FRESH_S = 60


class Answer(NamedTuple):
    """The answer to a health route."""

    problems: Sequence[str]

    @property
    def code(self) -> int:
        return 503 if self.problems else 200

    @property
    def body(self) -> dict[str, object]:
        return {"ok": not self.problems, "problems": list(self.problems)}


class Health:
    """One thread reports and any may ask. A process that stops reporting is soon not ready."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._problems: Sequence[str] = ()
        self.fail("Starting.")

    def beat(self, problems: Sequence[str] = ()) -> None:
        """Say that the process is at work, except where `problems` say otherwise."""
        self._problems, self._at = problems, self._clock()
        self._failure: str | None = None

    def fail(self, why: str) -> None:
        """Say that it cannot work at all, until the next beat."""
        self._failure = why

    def ready(self) -> Answer:
        if failure := self._failure:
            return Answer([failure])
        is_stale = self._clock() - self._at > FRESH_S
        return Answer([f"No sign of work for over {FRESH_S} s."] if is_stale else [])

    def healthy(self) -> Answer:
        return Answer(self.ready().problems or self._problems)
