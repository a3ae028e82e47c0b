"""Turns stored feature values into messages for the features topic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.outputs import DayFeatures, feature_key
from lowtide.features.catalog import SIGNIFICANT_DIGITS, Table
from lowtide.features.timeline import EPOCHS, STRIDE_DAYS, Floats, Ints, date_of
from lowtide.store import Outgoing


def feature_messages(
    people: Sequence[str], days: Ints, table: Table, revisions: Sequence[int], names: Sequence[str]
) -> Iterator[Outgoing]:
    """Yield each day's message, or a tombstone for a day that no longer has any value."""
    by_feature = _rounded(table).transpose(0, 2, 1)
    present: Any = ~np.isnan(by_feature).all(axis=2)
    for row, shifted_day in enumerate(days.tolist()):
        slot, day = divmod(shifted_day, STRIDE_DAYS)
        values = by_feature[row, present[row]].tolist()
        message = DayFeatures(
            participant=people[slot],
            date=date_of(day),
            revision=revisions[row],
            epochs=EPOCHS,
            features=dict(zip(compress(names, present[row].tolist()), values, strict=True)),
        )
        key = feature_key(message.participant, message.date)
        yield Outgoing(topics.FEATURES, key, encode(message) if values else None)


def _rounded(table: Table) -> Floats:
    """Drop the digits that float32 does not hold, which JSON would spell out."""
    values = table.astype(np.float64)
    magnitude = np.log10(np.abs(values), out=np.zeros_like(values), where=np.abs(values) > 0)
    scale = 10 ** np.maximum(SIGNIFICANT_DIGITS - 1 - np.floor(magnitude), 0)
    rounded: Floats = np.rint(values * scale) / scale
    return rounded
