"""Tells from their heartbeats which of a study's processes are running."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from msgspec import Struct

from lowtide.config import Study
from lowtide.events.inputs import DAY_MS, moment
from lowtide.store import Store
from lowtide.store.study.archiver import ArchiverStore
from lowtide.store.study.services import NotifierState, PollerState

from .problems import HEARTBEAT_LIMIT_S

LATE_S = 20
_RUNS_OVERDUE = 3
_PASS_OVERDUE_MS = 2 * DAY_MS
_WITHOUT_ARCHIVER = (
    "Nothing is archived, backed up or purged without it. Start `lowtide archive`, or see its log."
)

State = Literal["running", "starting", "late", "down", "never started", "unscheduled", "off"]


class Process(Struct, frozen=True):
    """`off` is for one that the study does not use, and `unscheduled` for `classify --once`."""

    state: State
    heartbeat: datetime | None = None


class Processes:
    """The state of each process now. The workers' comes from the oldest partition heartbeat."""

    def __init__(
        self,
        store: Store,
        notifier: NotifierState | None,
        poller: PollerState | None,
        *,
        is_in_memory: bool = False,
    ) -> None:
        """A study that `is_in_memory` has no files to archive or purge."""
        self._archiver = ArchiverStore(store).read()
        self._beats, self._ran_at = store.process_heartbeats(), store.job_ran_at()
        partitions, self._now = store.heartbeats(), store.now_ms()
        since, job = self._beats.get("since"), self._beats.get("job")
        is_unscheduled = self._ran_at and self._ran_at > (job or 0) + HEARTBEAT_LIMIT_S * 1000
        off = Process("off")
        self.by_name = {
            "worker": self._judge(
                min(partitions.get(n, 0) for n in range(store.partitions)), since
            ),
            "job": Process("unscheduled") if is_unscheduled else self._judge(job, since),
            "notifier": self._judge(notifier.heartbeat, notifier.on_since) if notifier else off,
            "poller": self._judge(poller.heartbeat, since) if poller else off,
            "serve": self._judge(self._beats["serve"], since) if "serve" in self._beats else off,
            "archiver": off
            if is_in_memory and "archiver" not in self._beats
            else self._judge(self._beats.get("archiver"), since),
        }

    def problems(self) -> list[str]:
        """Say so if the job or the archiver fails. The others have checks of their own."""
        found = [f"The last daily pass was incomplete. {each}" for each in self._archiver.problems]
        if self.by_name["job"].state == "down":
            found.append(
                "The periodic job is down, so behaviour and change alerts may be missing. Start "
                "`lowtide classify`, or see its log."
            )
        last = self._archiver.purged_at or self._beats.get("since", self._now)
        state = self.by_name["archiver"].state
        if state == "down" or (state == "never started" and self._now - last > _PASS_OVERDUE_MS):
            found.append(f"The archiver is down. {_WITHOUT_ARCHIVER}")
        return found

    def warnings(self, study: Study) -> list[str]:
        """Say which processes are late, failing or not started. That may be brief, or intended."""
        states = {name: each.state for name, each in self.by_name.items()}
        found = [
            f"The {'server' if name == 'serve' else name} has had no heartbeat for over {LATE_S} s."
            for name, state in states.items()
            if state == "late"
        ]
        if states["worker"] == "never started":
            found.append("No worker has started on every partition. Start `lowtide worker`.")
        if states["archiver"] == "never started":
            found.append(f"The archiver has never run. {_WITHOUT_ARCHIVER}")
        if states["serve"] == "down":
            found.append("The console and the gateway are down. Start `lowtide serve`.")
        age_ms = self._now - (self._ran_at or self._beats.get("since", self._now))
        if states["job"] == "never started":
            trouble = "has never run"
        elif states["job"] == "running" and self._beats.get("job:failing"):
            trouble = "failed on its last run"
        elif age_ms > _RUNS_OVERDUE * study.behavior.every_minutes * 60_000:
            trouble = "is overdue"
        else:
            return found
        return [
            *found,
            f"The periodic job {trouble}, so behaviour and change alerts may be missing. "
            "Check `lowtide classify`.",
        ]

    def _judge(self, heartbeat: int | None, expected_since: int | None) -> Process:
        age_s = (self._now - (heartbeat or expected_since or 0)) / 1000
        if not heartbeat:
            return Process("never started" if age_s > HEARTBEAT_LIMIT_S else "starting")
        if age_s > HEARTBEAT_LIMIT_S:
            return Process("down", moment(heartbeat))
        return Process("late" if age_s > LATE_S else "running", moment(heartbeat))
