"""Topic names, and which partition of which topic a message belongs on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from .inputs import (
    Bluetooth,
    Call,
    Label,
    Location,
    Message,
    Post,
    Screen,
    Sleep,
    Steps,
    Timezone,
    Withdrawal,
)

PHONE = "phone"
FITBIT = "fitbit"
POSTS = "posts"
PARTICIPANTS = "participants"
TEXT_ALERTS = "alerts.text"
BEHAVIOR_ALERTS = "alerts.behavior"
REVIEWS = "reviews"
FEATURES = "features"
SCORES = "scores"
DEAD_LETTERS = "dead-letters"

INPUTS = (PARTICIPANTS, PHONE, FITBIT, POSTS)
ALERTS = (TEXT_ALERTS, BEHAVIOR_ALERTS)
COMPACTED = (FEATURES, SCORES)
ALL = (*INPUTS, *ALERTS, REVIEWS, *COMPACTED, DEAD_LETTERS)

TOPIC_OF: dict[type[Message], str] = {
    **dict.fromkeys((Screen, Call, Bluetooth, Location), PHONE),
    **dict.fromkeys((Steps, Sleep), FITBIT),
    Post: POSTS,
    **dict.fromkeys((Timezone, Label, Withdrawal), PARTICIPANTS),
}


@dataclass(frozen=True)
class TopicNames:
    """Maps the short names above to a study's topics, and back."""

    prefix: str

    def full(self, topic: str) -> str:
        return f"{self.prefix}.{topic}"

    def short(self, full_name: str) -> str:
        return full_name.removeprefix(f"{self.prefix}.")


@lru_cache(maxsize=1 << 17)
def partition_of(participant: str, partitions: int) -> int:
    """Return the partition that Java's and kafka-python's producers pick for this key."""
    from kafka.partitioner import murmur2  # Loading kafka would slow every command's start.

    return int(murmur2(participant.encode()) & 0x7FFFFFFF) % partitions
