"""Calls and text messages, by direction. The words of a message are never collected."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from ..declaration import (
    Column,
    Digest,
    Feature,
    Fields,
    Sensor,
    codes,
    first_and_last,
    length_features,
    whole_milliseconds,
)
from ..grouped import Grouped
from ..local_days import Pieces
from ..settings import FeatureSettings
from ..timeline import DAY, Floats, Ints

_PLAIN = {"incoming": "received", "outgoing": "made", "missed": "missed"}


class _ContactLog(Sensor):
    """A phone's log of exchanges with contacts, each in one of `directions`."""

    device = "phone"
    defaults = MappingProxyType({"contact": None})
    directions: ClassVar[tuple[str, ...]]

    @classmethod
    def columns(cls, field: Fields, digest: Digest) -> dict[str, Any]:
        return {
            "direction": codes(cls.directions, field("direction")),
            "contact": digest(field("contact")),
        }

    def by_direction(self, pieces: Pieces) -> dict[str, Pieces]:
        return {
            direction: pieces.where(self.rows["direction"] == code)
            for code, direction in enumerate(self.directions)
        }

    def contacts(self, pieces: Pieces) -> Floats:
        """Count distinct contacts. A cell whose exchanges all lack a contact gets NaN."""
        contact = self.rows["contact"]
        named = pieces.where(contact != 0).tally(contact).count
        return np.where((named == 0) & (pieces.count > 0), np.nan, named)


class Call(_ContactLog):
    name = "call"
    directions = ("incoming", "outgoing", "missed")
    dtype = np.dtype(
        [("time", "<i8"), ("direction", "u1"), ("duration", "<i4"), ("contact", "<i8")]
    )
    readable = MappingProxyType({"direction": Column("direction", labels=directions)})
    key = ("direction",)
    precedence = ("duration", "contact")

    @classmethod
    def columns(cls, field: Fields, digest: Digest) -> dict[str, Any]:
        duration = whole_milliseconds(field("duration_s"))
        return super().columns(field, digest) | {"duration": duration}

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[Call]]:
        return [feature for each in Call.directions for feature in _call_features(each)]

    @staticmethod
    def reach(settings: FeatureSettings) -> tuple[int, int]:
        return 0, DAY

    def signs(self) -> tuple[Ints, Ints]:
        # Some phones log a missed call's ringing as its duration.
        answered = self.rows["direction"] != self.directions.index("missed")
        return self.time, self.time + self.rows["duration"] * answered

    @cached_property
    def calls(self) -> dict[str, Pieces]:
        return self.by_direction(self.calendar.file(*self.signs()))

    @cached_property
    def seconds(self) -> dict[str, Grouped]:
        return {
            direction: calls.group((calls.end - calls.start) / 1000)
            for direction, calls in self.calls.items()
        }


class TextMessage(_ContactLog):
    name = "message"
    directions = ("received", "sent")
    dtype = np.dtype([("time", "<i8"), ("direction", "u1"), ("contact", "<i8")])
    readable = MappingProxyType({"direction": Column("direction", labels=directions)})
    key = ("direction", "contact")  # A text to a group is one message to each, at one time.

    @staticmethod
    def features(settings: FeatureSettings) -> Sequence[Feature[TextMessage]]:
        return [feature for each in TextMessage.directions for feature in _message_features(each)]

    @cached_property
    def messages(self) -> dict[str, Pieces]:
        return self.by_direction(self.calendar.file(self.time))


def _call_features(direction: str) -> Iterator[Feature[Call]]:
    stem, rapids, plain = f"call_{direction}", f"phone_calls_rapids_{direction}", _PLAIN[direction]
    yield Feature(
        f"{stem}_count",
        f"calls {plain}",
        "Phone calls, without calls in apps.",
        f"Calls that were {direction}.",
        lambda log: log.calls[direction].count,
        f"{rapids}_count",
        zero_when_silent=True,
    )
    yield Feature(
        f"{stem}_contact_count",
        f"people in calls {plain}",
        "How many different numbers those calls were with.",
        f"Distinct contacts of {direction} calls.",
        lambda log: log.contacts(log.calls[direction]),
        f"{rapids}_distinctcontacts",
        zero_when_silent=True,
    )
    yield from first_and_last(
        f"{stem}_{{}}_minute",
        f"{{}} call {plain}",
        "When that call began.",
        f"The whole minute in which the {{}} {direction} call starts.",
        lambda log: log.calls[direction].clock,
        (f"{rapids}_timefirstcall", f"{rapids}_timelastcall"),
    )
    if direction == "missed":
        return
    yield Feature(
        f"{stem}_seconds",
        f"time in calls {plain}",
        "How long those calls lasted in all.",
        f"Time in {direction} calls.",
        lambda log: log.seconds[direction].sum,
        f"{rapids}_sumduration",
        zero_when_silent=True,
    )
    yield from length_features(
        f"{stem}_{{}}_seconds",
        f"{direction} call",
        lambda log: log.seconds[direction],
        label=f"call {plain}",
        meaning="How long such a call lasted.",
        std_label=f"variation in calls {plain}",
        std_meaning="How much those calls differ in length.",
        rapids=f"{rapids}_{{}}duration",
        rapids_mean="mean",
    )


def _message_features(direction: str) -> Iterator[Feature[TextMessage]]:
    stem, rapids = f"message_{direction}", f"phone_messages_rapids_{direction}"
    yield Feature(
        f"{stem}_count",
        f"texts {direction}",
        "Text messages, without those in chat apps.",
        f"Text messages that were {direction}.",
        lambda log: log.messages[direction].count,
        f"{rapids}_count",
        zero_when_silent=True,
    )
    yield Feature(
        f"{stem}_contact_count",
        f"people in texts {direction}",
        "How many different numbers those texts were with.",
        f"Distinct contacts of {direction} messages.",
        lambda log: log.contacts(log.messages[direction]),
        f"{rapids}_distinctcontacts",
        zero_when_silent=True,
    )
    yield from first_and_last(
        f"{stem}_{{}}_minute",
        f"{{}} text {direction}",
        f"When that text message was {direction}.",
        f"The whole minute of the {{}} {direction} message.",
        lambda log: log.messages[direction].clock,
        (f"{rapids}_timefirstmessage", f"{rapids}_timelastmessage"),
    )
