"""Feature values, by person and local day, and their messages."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import compress as select
from typing import Any

import msgspec
import numpy as np

from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.outputs import DayFeatures, feature_key
from lowtide.features.catalog import SENSORS, SIGNIFICANT_DIGITS, Table, is_empty
from lowtide.features.timeline import EPOCHS, STRIDE_DAYS, Floats, Ints, date_of

from .commit import Commit, Outgoing
from .participants import ENROLMENT
from .reader import Reader
from .sensors import DailyTable, compress, covers_days, decompress
from .table import Narrowing, Summary

_HEADER = struct.Struct("<8sQ")
_POWERS_OF_TEN = 10 ** np.arange(SIGNIFICANT_DIGITS + 45.0)  # The least float32 is 1.4e-45.


class _Features(DailyTable):
    """By local day, float32 values by epoch and feature.

    A day is the id of its layout (the list of its features' names), its revision, and the values
    under Zstandard. Days stored under another layout are read by name, so a release or a study can
    add features without a migration.
    """

    name = "features"
    is_derived = True

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        consent, catalog = narrowing.consent, narrowing.catalog
        features = FeatureStore(commit, catalog.names)
        days = self.days(commit, participant)
        old, revisions = features.read([participant], days)
        new = old.copy()
        for name, block in catalog.blocks.items():
            goes = ~(covers_days(consent, days) & (name in consent.sources))
            new[goes, :, block] = np.nan
            if goes.any() and name in narrowing.sensors.latest:
                ENROLMENT.mark_excluded(commit, SENSORS[name].device, [participant])
        features.update(commit, [participant], days, (old, revisions), new, narrowing.position)

    def published(self, source: Reader, participant: str) -> Iterable[tuple[str, str]]:
        days = self.days(source, participant).tolist()
        return [(topics.FEATURES, feature_key(participant, date_of(day))) for day in days]

    def summary(self, source: Reader, participant: str) -> Summary | None:
        if not (days := self.days(source, participant).tolist()):
            return None
        return Summary(
            "day", len(days), f" of features, from {date_of(days[0])} to {date_of(days[-1])}"
        )

    def copy(self, source: Reader, participant: str) -> dict[str, Any]:
        """The values are in the copy's `features.csv`."""
        return {"days_with_features": [*map(date_of, self.days(source, participant).tolist())]}


FEATURES = _Features()


class FeatureStore:
    """Reads and writes a partition's features as tables whose columns are `names`.

    A feature that a stored day lacks reads as NaN. A method that takes `people` and `days` expects
    days on the shared time axis, on which `people[slot]` is the participant in a slot, unless it
    says otherwise.
    """

    def __init__(self, source: Reader, names: Sequence[str]) -> None:
        self._source = source
        self._names = names
        self._listing = msgspec.json.encode(names)
        self._layout = blake2b(self._listing, digest_size=8).digest()

    def declare(self, commit: Commit) -> None:
        """Store the layout, so that a reader with other `names` can decode what `write` stores.

        The sensor agent calls this when it claims a partition, before it writes any day.
        """
        commit.put(commit.keys.layouts, {self._layout.hex(): self._listing})

    def read(self, people: Sequence[str], days: Ints) -> tuple[Table, list[int]]:
        """Return the values and revisions of sorted days, with NaN and 0 for a day not stored."""
        return self._unpack(FEATURES.read_days(self._source, people, {"": days})[""])

    def read_pairs(self, pairs: Sequence[tuple[str, int]]) -> Table:
        """Return the values of each (participant, local day), with NaN for a day not stored."""
        fields = [(person, (str(day),)) for person, day in pairs]
        return self._unpack([*FEATURES.read(self._source, fields)])[0]

    def read_window(self, people: Sequence[str], days: Ints) -> Table:
        """Return everyone's values on the same local days, by person, day, epoch and feature.

        Here `days` are sorted and counted from 1970-01-01, and are not on the shared time axis.
        """
        everyone = np.arange(len(people))[:, None] * STRIDE_DAYS + days
        table, _ = self.read(people, everyone.ravel())
        return table.reshape(*everyone.shape, *table.shape[1:])

    def read_person(self, participant: str) -> tuple[Ints, Table]:
        """Return all of one person's days, in order, and their values."""
        stored = self._source.read_all(FEATURES.key(self._source, participant))
        days = sorted(stored, key=int)
        return np.array(days, dtype=np.int64), self._unpack([stored[day] for day in days])[0]

    def stored_days(self, people: Sequence[str]) -> list[Ints]:
        """Return each person's stored local days, in order, in one round trip."""
        pipeline = self._source.redis.pipeline(transaction=False)
        for person in people:
            pipeline.hkeys(FEATURES.key(self._source, person))
        return [np.sort(np.array([*map(int, days)], np.int64)) for days in pipeline.execute()]

    def write(
        self,
        commit: Commit,
        people: Sequence[str],
        days: Ints,
        table: Table,
        revisions: Sequence[int],
    ) -> None:
        """Store each day with its revision, or delete it if all of its values are NaN."""
        empty = is_empty(table)
        blobs = (
            None if is_gone else _HEADER.pack(self._layout, revision) + compress(day.tobytes())
            for day, revision, is_gone in zip(table.astype("<f4"), revisions, empty, strict=True)
        )
        FEATURES.write_days(commit, people, "", days, blobs)

    def update(
        self,
        commit: Commit,
        people: Sequence[str],
        days: Ints,
        stored: tuple[Table, list[int]],
        new: Table,
        position: int,
    ) -> None:
        """Store and publish the days whose values differ from what `read` gave as `stored`.

        Their revisions become at least `position`, so they grow even after Redis has gone back in
        time.
        """
        old, revisions = stored
        same = ((new == old) | (np.isnan(new) & np.isnan(old))).all(axis=(1, 2))
        changed = np.flatnonzero(~same)
        revised = [max(revisions[row] + 1, position) for row in changed]
        self.write(commit, people, days[changed], new[changed], revised)
        self.publish(commit, people, days[changed], new[changed], revised)

    def publish(
        self,
        commit: Commit,
        people: Sequence[str],
        days: Ints,
        table: Table,
        revisions: Sequence[int],
    ) -> None:
        """Publish each day, or a tombstone for a day that has no value."""
        by_feature = table.transpose(0, 2, 1)
        present: Any = ~np.isnan(table).all(axis=1)
        rounded, end = _rounded(by_feature[present]), 0
        for row, shifted_day in enumerate(days.tolist()):
            slot, day = divmod(shifted_day, STRIDE_DAYS)
            held = list(select(self._names, present[row].tolist()))
            start, end = end, end + len(held)
            message = DayFeatures(
                participant=people[slot],
                date=date_of(day),
                revision=revisions[row],
                epochs=EPOCHS,
                features=dict(zip(held, rounded[start:end].tolist(), strict=True)),
            )
            key = feature_key(message.participant, message.date)
            commit.publish_latest(Outgoing(topics.FEATURES, key, encode(message) if held else None))

    def _unpack(self, blobs: Sequence[bytes | None]) -> tuple[Table, list[int]]:
        table = np.full((len(blobs), len(EPOCHS), len(self._names)), np.nan, dtype=np.float32)
        revisions = [0] * len(blobs)
        by_layout: dict[bytes, dict[int, bytes]] = {}
        for row, blob in enumerate(blobs):
            if blob is not None:
                layout, revisions[row] = _HEADER.unpack_from(blob)
                by_layout.setdefault(layout, {})[row] = blob[_HEADER.size :]
        for layout, packed in by_layout.items():
            # Zstandard reads frames end to end, and most of a call's cost is setting it up.
            values = np.frombuffer(decompress(b"".join(packed.values())), dtype="<f4")
            values, rows = values.reshape(len(packed), len(EPOCHS), -1), list(packed)
            if layout == self._layout:
                table[rows] = values
            else:
                ours, theirs = self._shared_columns(layout)
                table[np.ix_(rows, range(len(EPOCHS)), ours)] = values[..., theirs]
        return table, revisions

    def _shared_columns(self, layout: bytes) -> tuple[list[int], list[int]]:
        (listing,) = self._source.read([(self._source.keys.layouts, (layout.hex(),))])
        theirs = {name: at for at, name in enumerate(msgspec.json.decode(listing or b""))}
        ours = [at for at, name in enumerate(self._names) if name in theirs]
        return ours, [theirs[self._names[at]] for at in ours]


def _rounded(table: Table) -> Floats:
    """Drop the digits that float32 does not hold, which JSON would spell out."""
    values = table.astype(np.float64)
    size = np.abs(values)
    magnitude = np.floor(np.log10(np.where(size > 0, size, 1)))
    scale = _POWERS_OF_TEN[np.maximum(SIGNIFICANT_DIGITS - 1 - magnitude, 0).astype(np.intp)]
    rounded: Floats = np.rint(values * scale) / scale
    return rounded
