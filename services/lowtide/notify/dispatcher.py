"""Gives each recipient a queue of its own, and records every try in Redis."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from time import monotonic
from typing import NamedTuple

from lowtide.monitoring.metrics import DELIVERED, UNDELIVERED
from lowtide.results.reader import has_withdrawn, partition_for
from lowtide.store import Store
from lowtide.store.notifications import Delivery, save_delivery

from .messages import Message
from .recipients import Sender, update_senders
from .schedule import Owed


class Queued(NamedTuple):
    participant: str
    alert_id: str
    owed: Owed
    message: Message
    is_urgent: bool


class Dispatcher:
    """Sends what is queued, urgent messages first. No recipient waits for another.

    Call `collect`, then `queue` what is now owed, then `dispatch`, all from one thread. A try
    takes its message off the queue, so one that failed must be queued again.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.senders: dict[str, Sender] = {}
        self._queues: defaultdict[str, dict[str, Queued]] = defaultdict(dict)
        self._under_way: dict[Sender, tuple[Queued, int]] = {}
        self._unsaved: deque[tuple[Queued, int, str | None]] = deque()
        self._ended: set[str] = set()
        self._woken = threading.Event()

    def set_recipients(self, addresses: Mapping[str, str]) -> list[str]:
        """Empty the queues, and return the names whose address was replaced."""
        self._queues.clear()
        return update_senders(self.senders, addresses, self._woken.set)

    def queue(self, alert_id: str, messages: Iterable[Queued]) -> None:
        """Replace what waits to be sent about an alert. A recipient's first message is kept."""
        for queue in self._queues.values():
            queue.pop(alert_id, None)
        for queued in messages:
            self._queues[queued.owed.recipient].setdefault(alert_id, queued)

    def dispatch(self, now: int) -> None:
        """Start a try for each recipient that is free and has a message whose time has come."""
        for name, sender in self.senders.items():
            while not sender.is_busy and (queued := self._next(sender, now)):
                if not has_withdrawn(self._store, queued.participant):
                    self._under_way[sender] = queued, now
                    sender.start(queued.message)
                del self._queues[name][queued.alert_id]

    def collect(self) -> set[str]:
        """Record the tries that have ended, and return the names of their recipients.

        After a RedisError the next call records them, so an outage repeats no message.
        """
        self._woken.clear()
        for sender in [each for each in self._under_way if each.finish()]:
            queued, began = self._under_way.pop(sender)
            (UNDELIVERED if sender.problem else DELIVERED).inc()
            self._queues[queued.owed.recipient].pop(queued.alert_id, None)
            self._unsaved.append((queued, began, sender.problem))
        while self._unsaved:
            queued, began, problem = self._unsaved[0]
            delivery = _after_try(queued.owed, began, self._store.now_ms(), problem)
            partition = partition_for(self._store, queued.participant)
            save_delivery(partition, queued.participant, queued.alert_id, delivery)
            self._unsaved.popleft()
            self._ended.add(queued.owed.recipient)
        ended, self._ended = self._ended, set()
        return ended

    def wait(self, seconds: float) -> None:
        """Sleep, but no longer than until a try ends."""
        self._woken.wait(seconds)

    def drain(self, seconds: float) -> None:
        """Give the tries under way some time to end, and record those that do."""
        deadline = monotonic() + seconds
        self.collect()
        while self._under_way and monotonic() < deadline:
            self.wait(deadline - monotonic())
            self.collect()

    def _next(self, sender: Sender, now: int) -> Queued | None:
        # A dead recipient is not tried once for each waiting alert, but urgent ones never wait.
        is_backing_off = sender.is_backing_off
        ready = (
            each
            for each in self._queues[sender.recipient.name].values()
            if each.owed.not_before <= now and (each.is_urgent or not is_backing_off)
        )
        return min(ready, key=lambda each: (not each.is_urgent, each.owed.not_before), default=None)


def _after_try(owed: Owed, began: int, ended: int, problem: str | None) -> Delivery:
    before = owed.tried
    return Delivery(
        reason=owed.reason,
        recipient=owed.recipient,
        sequence=owed.sequence,
        added_risks=owed.added_risks,
        first_tried=before.first_tried if before else began,
        last_tried=ended,
        delivered_at=None if problem else ended,
        failures=(before.failures if before else 0) + bool(problem),
        problem=problem or (before.problem if before else None),
    )
