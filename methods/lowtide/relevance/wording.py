"""Column names in plain words, for the sentences that a study coordinator reads."""

from __future__ import annotations

import re

_EPOCHS = {
    "night": "at night",
    "morning": "in the morning",
    "afternoon": "in the afternoon",
    "evening": "in the evening",
    "day": "over the whole day",
    "allday": "over the whole day",  # GLOBEM's name
    "daily": "over the whole day",  # RAPIDS' name
}
_PHRASES = {
    r"\bstd\b": "standard deviation",
    r"\brem\b": "REM",
    r"\btop(\d)\b": r"top place \1",
    r"(?<!per) minute$": " time (minutes after midnight)",
    r" m$": " (metres)",
    r" kmh$": " (km/h)",
    r" kmh2$": " (km/h squared)",
    r" deg2$": " (degrees squared)",
    r" nats$": " (nats)",
}


def split(column: str) -> tuple[str, str]:
    """Return a column's feature and its epoch, which is empty if it names none.

    >>> split("steps_total:day"), split("mood")
    (('steps_total', 'day'), ('mood', ''))
    """
    feature, colon, epoch = column.rpartition(":")
    return (feature, epoch) if colon else (column, "")


def describe(column: str) -> str:
    """Put any column's name in words. The result is plain text, to be escaped where it is shown.

    >>> describe("screen_unlock_minutes:evening")
    'screen unlock minutes in the evening'
    >>> describe("location_distance_m:day")
    'location distance (metres) over the whole day'
    """
    feature, epoch = split(column)
    return f"{describe_feature(feature)} {describe_epoch(epoch)}".strip()


def describe_feature(feature: str) -> str:
    """Put a feature's name, without its epoch, in words."""
    words = _words(feature)
    for pattern, phrase in _PHRASES.items():
        words = re.sub(pattern, phrase, words)
    return words or "an unnamed feature"


def describe_epoch(epoch: str) -> str:
    """Return a phrase such as "in the evening", or nothing for no epoch."""
    words = _words(epoch)
    return _EPOCHS.get(words.lower(), words and f"in the period {words}")


def _words(name: str) -> str:
    return " ".join(re.sub(r"[_:]", " ", name).split())
