"""Tells which of a participant's messages a take-back has made void."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

from msgspec.structs import replace

from lowtide.events.inputs import (
    DailyFeatures,
    Post,
    PostDeleted,
    SenderAccepted,
    SensorEvent,
    milliseconds,
    type_of,
)
from lowtide.features.participants import zone_history
from lowtide.features.timeline import Zones, day_of
from lowtide.store.post_ids import prefix_of, pseudonymous
from lowtide.store.reader import Reader
from lowtide.store.senders import UNNAMED, TakenBack, sender_marker
from lowtide.store.sensors import SENSOR_STATE

from .accounts import known_accounts


class TakeBacks:
    """One person's take-backs. An account that has been linked again is theirs after all."""

    def __init__(
        self, source: Reader, participant: str, taken: Sequence[TakenBack], timezone: str
    ) -> None:
        self._source, self._person, self._timezone = source, participant, timezone
        self._taken, self._marker = taken, cache(partial(sender_marker, source))

    def left_of(self, event: Any, log_time: int) -> Any:
        """Return an event that Kafka got at a time, or a copy with fewer samples, or None."""
        if not (due := [each for each in self._taken if each.refuses(log_time)]):
            return event
        sender = self._sender_of(event)
        if not (due := [each for each in due if sender in each.senders]) or sender in self._linked:
            return event
        if sender != UNNAMED:
            return None
        scopes, source = [each.scope(self._zones) for each in due], type_of(event)
        if isinstance(event, DailyFeatures):
            return None if any(s.allows_day(source, day_of(event.date)) for s in scopes) else event
        kept = [
            sample
            for sample in event.samples
            if not any(scope.allows(source, milliseconds(sample.time)) for scope in scopes)
        ]
        if len(kept) == len(event.samples):
            return event
        return replace(event, samples=kept) if kept else None

    def _sender_of(self, event: Any) -> str | None:
        """Only samples and daily features can be taken back from an unnamed sender."""
        if isinstance(event, Post | PostDeleted):
            return prefix_of(pseudonymous(self._source, event)[0].id) or None
        if isinstance(event, SensorEvent | DailyFeatures):
            return self._marker(event.sender)
        name = None if isinstance(event, SenderAccepted) else getattr(event, "sender", None)
        return self._marker(name) or None

    @cached_property
    def _linked(self) -> set[str]:
        return {s for each in known_accounts(self._source, self._person) for s in each.senders}

    @cached_property
    def _zones(self) -> Zones:
        return zone_history(self._timezone, SENSOR_STATE.of(self._source, self._person))
