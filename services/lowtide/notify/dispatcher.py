"""Sends the messages about alerts. Each recipient has a queue, and Redis records every try."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from math import inf
from typing import NamedTuple

from lowtide.config.notifications import ESCALATED, URGENT, NotifySettings
from lowtide.events.inputs import SIMULATED_PREFIX
from lowtide.monitoring.metrics import DELIVERED, UNDELIVERED
from lowtide.store import Partition, Store
from lowtide.store.notifications import Delivery, DueAlert, due_alerts, look_again, save_delivery
from lowtide.store.reviews import REVIEWS

from .messages import Message, Messages
from .recipients import Recipient, Recipients
from .schedule import PendingMessage, plan

_QUEUED_MS = 300_000  # An alert with a queued message stays in the due set, for the next notifier.


class _Queued(NamedTuple):
    partition: Partition
    participant: str
    alert_id: str
    pending: PendingMessage
    message: Message
    is_urgent: bool


class Dispatcher:
    """Sends urgent messages first, and no recipient waits for another.

    Participants take turns, so that one person's many alerts hold up nobody else's.

    Call `configure`, and then `collect` and `dispatch` in turn, all from one thread. `ended` is set
    whenever a try ends.
    """

    def __init__(self, store: Store, ended: threading.Event) -> None:
        self._store, self.recipients = store, Recipients(ended)
        self._queues: defaultdict[str, dict[str, _Queued]] = defaultdict(dict)
        self.under_way: dict[Recipient, tuple[_Queued, int]] = {}
        self._unsaved: deque[tuple[_Queued, int, str | None]] = deque()
        self._ended: set[str] = set()
        self._told_at: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """By recipient and participant: when the last try began, while any message waits."""

    def configure(self, settings: NotifySettings, messages: Messages) -> list[str]:
        """Take up new settings, and return the recipients whose address was replaced."""
        self._settings, self._messages = settings, messages
        self.reset()
        return self.recipients.configure(settings)

    def reset(self) -> None:
        """Empty the queues. The next `dispatch` fills them from every alert, due or not."""
        self._queues.clear()
        self._has_seen_all = False

    def dispatch(self, on_since: int) -> None:
        """Queue the messages of alerts that are due, and start a try for each free recipient."""
        now = self._store.now_ms()
        for partition in self._store:
            for alert in due_alerts(partition, now if self._has_seen_all else inf):
                self._queue(partition, alert, on_since, now)
        self._has_seen_all = True
        for name, recipient in self.recipients.items():
            while not recipient.is_busy and (queued := self._next(recipient, now)):
                # A withdrawal or a take-back may have erased it while it waited.
                if REVIEWS.get(queued.partition, queued.participant, queued.alert_id):
                    self.under_way[recipient] = queued, now
                    self._told_at[name][queued.participant] = now
                    recipient.start(queued.message)
                del self._queues[name][queued.alert_id]
            if not (self._queues[name] or recipient.is_busy):
                self._told_at.pop(name, None)

    def collect(self) -> list[Recipient]:
        """Record the tries that have ended, and return their recipients.

        After a RedisError the next call records them, so an outage repeats no message.
        """
        for recipient in [each for each in self.under_way if each.finish()]:
            queued, began = self.under_way.pop(recipient)
            (UNDELIVERED if recipient.problem else DELIVERED).inc()
            self._queues[queued.pending.recipient].pop(queued.alert_id, None)
            self._unsaved.append((queued, began, recipient.problem))
        while self._unsaved:
            queued, began, problem = self._unsaved[0]
            delivery = _after_try(queued.pending, began, self._store.now_ms(), problem)
            save_delivery(queued.partition, queued.participant, queued.alert_id, delivery)
            self._unsaved.popleft()
            self._ended.add(queued.pending.recipient)
        ended, self._ended = self._ended, set()
        return [self.recipients[name] for name in ended & self.recipients.keys()]

    def _queue(self, partition: Partition, alert: DueAlert, on_since: int, now: int) -> None:
        """Replace what waits to be sent about an alert. A recipient's first message is kept."""
        review, person = alert.review, alert.participant
        pending, next_step = plan(review, alert.deliveries, self._settings, on_since, now)
        simulated = person.startswith(SIMULATED_PREFIX) and self._store.is_simulated()
        for queue in self._queues.values():
            queue.pop(alert.id, None)
        for each in pending:
            message = self._messages.about_alert(
                alert.id, review.kind, review.task, each.reason, simulated=simulated
            )
            is_urgent = review.kind == URGENT or each.reason == ESCALATED
            queued = _Queued(partition, person, alert.id, each, message, is_urgent)
            self._queues[each.recipient].setdefault(alert.id, queued)
        look_again(partition, alert, next_step or (now + _QUEUED_MS if pending else None))

    def _next(self, recipient: Recipient, now: int) -> _Queued | None:
        # A dead recipient is not tried once for each waiting alert, but urgent ones never wait.
        is_backing_off = recipient.is_backing_off
        ready = (
            each
            for each in self._queues[recipient.name].values()
            if each.pending.not_before <= now and (each.is_urgent or not is_backing_off)
        )
        told_at = self._told_at[recipient.name]
        return min(
            ready,
            key=lambda q: (not q.is_urgent, q.pending.not_before, told_at.get(q.participant, 0)),
            default=None,
        )


def _after_try(pending: PendingMessage, began: int, ended: int, problem: str | None) -> Delivery:
    before = pending.tried
    return Delivery(
        reason=pending.reason,
        recipient=pending.recipient,
        sequence=pending.sequence,
        added_risks=pending.added_risks,
        first_tried=before.first_tried if before else began,
        last_tried=ended,
        delivered_at=None if problem else ended,
        failures=(before.failures if before else 0) + bool(problem),
        problem=problem or (before.problem if before else None),
    )
