"""Child processes that end with their parent, and a supervisor that restarts them."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lowtide.config.disks import full_disk
from lowtide.service import backoff

GRACE_S = 5.0
MAX_LOG_BYTES = 5 * 2**20
_PR_SET_PDEATHSIG = 1
_STEADY_S = 60.0  # A process that lasted this long begins again at the first delay.


class Child(AbstractContextManager["Child"]):
    """A program that starts at once and appends all its output to `log_path`.

    `env` is its whole environment; None inherits ours. It has a session of its own, so Ctrl-C
    reaches only the parent, which can then stop its children in order. Leaving a `with` block
    stops it. On Linux it is also killed when the *thread* that started it ends, for whatever
    reason: start it from one that lasts. It inherits the file descriptors in `keep_open`.
    """

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None,
        log_path: Path,
        keep_open: Sequence[int] = (),
    ) -> None:
        self.log_path = log_path
        with log_path.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                argv,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=keep_open,
                start_new_session=True,
                preexec_fn=_die_with_parent(),
            )

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> int:
        """Block until the process ends, and return its exit code."""
        return self._process.wait()

    def wait_until_logged(self, ready: str, name: str, timeout_s: float) -> None:
        """Block until the program has logged `ready`, in any letter case.

        If it ends first or takes too long, it is stopped and OSError is raised. A server's log is
        read because a connection proves nothing: another program may have taken the port.
        """
        deadline = time.monotonic() + timeout_s
        try:
            while True:
                was_alive = self.alive
                if ready.lower() in self._output().lower():
                    return
                # On a full disk it could be ready and never log that.
                if not was_alive or time.monotonic() > deadline or full_disk(self.log_path.parent):
                    raise self.failure(f"{name} did not start.")
                time.sleep(0.02)
        except BaseException:
            self.stop()
            raise

    def failure(self, sentence: str) -> OSError:
        """Return an error that adds the end of the program's output to `sentence`."""
        if full := full_disk(self.log_path.parent):
            return OSError(f"{sentence} {full}")
        return OSError(f"{sentence} Its log ends:\n{self._output()[-1500:].strip()}")

    def rotate_log(self, max_bytes: int = MAX_LOG_BYTES) -> None:
        """Once the log passes `max_bytes`, move that much of its end to `NAME.1` and empty it.

        The program keeps its file open, so a line that it writes at that moment may be lost.
        """
        if self.log_path.stat().st_size > max_bytes:
            with self.log_path.open("r+b") as log:
                log.seek(-max_bytes, os.SEEK_END)
                ending = log.read(max_bytes)
                self._log_start = log.truncate(0)
            Path(f"{self.log_path}.1").write_bytes(ending)

    def stop(self, grace_s: float = GRACE_S) -> None:
        """Send SIGTERM, then SIGKILL after `grace_s` or a second Ctrl-C. Safe to repeat.

        Blocks until the process has gone.
        """
        try:
            self._signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_s)
        finally:
            self.kill()

    def kill(self) -> None:
        """Send SIGKILL, and block until the process has gone. Safe to repeat."""
        self._signal(signal.SIGKILL)
        self._process.wait()

    def _output(self) -> str:
        with self.log_path.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def _signal(self, number: int) -> None:
        # Once the child has been reaped, its id may belong to a stranger.
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)


def free_ports(count: int) -> list[int]:
    """Return different loopback ports on which nothing listens at the moment."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def _die_with_parent() -> Callable[[], None] | None:
    """Return what a child must run between fork and exec, where the system can do this."""
    if sys.platform != "linux":
        return None
    # Looked up before the fork: afterwards another thread's locks may be held for ever.
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def request() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:  # It died before the request took effect.
            os._exit(1)

    return request


class Service(ABC):
    """A program that runs for the length of a `with` block, and can be started again in it."""

    process: Child
    grace_s = GRACE_S

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.stop(self.grace_s)

    @abstractmethod
    def start(self) -> None:
        """Replace `process` with a new one, or raise OSError."""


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
            log_path = service.process.log_path
            why = full_disk(log_path.parent) or f"Its log is {log_path}."
            self._say(f"{name} has ended, and starts again in {delay_s:g} s. {why}")
        elif now >= restarts.due:
            try:
                service.start()
            except OSError as error:
                self._say(f"{name} could not be started. {error}")
            else:
                self._say(f"{name} has been started again.")
            restarts.started, restarts.due = self._clock(), None
