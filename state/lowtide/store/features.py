"""Feature values, by person and local day, their messages, and the days that are out of date."""

from __future__ import annotations

import struct
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np
import zstandard

from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.feature_json import as_json
from lowtide.events.outputs import DayFeatures, feature_key
from lowtide.features.catalog import SENSORS, Table, is_empty
from lowtide.features.epochs import BUILT_IN, Epochs, crosses_midnight, own_as_written
from lowtide.features.names import is_own
from lowtide.features.participants import Consent, Participants
from lowtide.features.timeline import STRIDE_DAYS, Ints, date_of

from .commit import Commit, Outgoing
from .imported import IMPORTED
from .participants import ENROLMENT
from .reader import Reader
from .senders import SENDERS, TAKEN_BACK
from .sensors import SAMPLES, SENSOR_STATE, DailyTable, People, Writable
from .set_aside import SET_ASIDE, Basis
from .table import Narrowing, Record, Summary

AROUND = np.arange(-2, 4)
"""From a UTC day to the local days that its samples can change. A local date is within one of
UTC's, a sample can last into the next, and there lie in an epoch of the day after."""
_HEADER = struct.Struct("<8sQ")
_CURRENT_EPOCHS = "epochs"
"""Beside the layouts, this field has the study's own epochs that the workers now compute."""


class _Layout(msgspec.Struct):
    """What a stored day's axes are. Without own epochs, it is stored as just the list of names."""

    features: Sequence[str]
    epochs: dict[str, str] = {}
    """The study's own, with their hours, which follow the built-in ones."""


class _Contexts(threading.local):
    """Making a context costs as much as a day does, and threads cannot share one."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


class _Features(DailyTable):
    """By local day, float32 values by epoch and feature.

    A day is the id of its layout (its features and epochs), its revision, and the values under
    Zstandard. Days stored under another layout are read by name, so a release or a study can add
    features and epochs without a migration.
    """

    name = "features"

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        consent, catalog = narrowing.consent, narrowing.catalog
        features = FeatureStore(commit, catalog.names, catalog.epochs)
        held = SET_ASIDE.held(commit, participant, self)
        days = np.union1d(self.days(commit, participant), np.array([*held], dtype=np.int64))
        old, revisions = features.read([(commit, participant)], days)
        earlier, _ = features.unpack([held.get(str(day)) for day in days.tolist()])
        new, people = old.copy(), Participants([narrowing.sensors], "UTC")
        for name, block in catalog.blocks.items():
            goes = ~(consent.covers(days) & (name in consent.sources))
            # A sealed day cannot be computed again, so its values must wait for a wider consent.
            sealed = people.is_sealed(days, name)
            for day in days[sealed & goes & ~is_empty(old[:, :, block])].tolist():
                basis = Basis(day, day, tuple(sorted(narrowing.sensors.latest)))
                SET_ASIDE.hold(commit, participant, self, str(day), basis)
            comes_back = sealed & is_empty(old[:, :, block])
            new[comes_back, :, block] = earlier[comes_back, :, block]
            new[goes, :, block] = np.nan
        # Until it is computed again, such an epoch may hold the evening before the consent.
        new[np.outer(days == consent.first_day, crosses_midnight(catalog.epochs))] = np.nan
        features.update([(commit, participant)], days, (old, revisions), new, [narrowing.position])

    def rebuild(self, commit: Commit, participant: str, sensors: Iterable[str] = SENSORS) -> None:
        OUTDATED.add_since(commit, participant, dict.fromkeys(sensors, 0))
        # A day that comes out the same may still have lost features, or its topic its messages.
        commit.request_republish(self.published(commit, participant))

    def published(self, source: Reader, participant: str) -> Iterable[tuple[str, str]]:
        days = self.days(source, participant).tolist()
        return [(topics.FEATURES, feature_key(participant, date_of(day))) for day in days]

    def summary(self, source: Reader, participant: str) -> Summary | None:
        if not (days := self.days(source, participant).tolist()):
            return None
        return Summary(
            "day", len(days), f" of features, from {date_of(days[0])} to {date_of(days[-1])}"
        )

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        """The values are in the copy's `features.csv`."""
        return {"days_with_features": [*map(date_of, self.days(source, participant).tolist())]}


class Outdated(msgspec.Struct):
    """A participant's days that wait to be computed again, by sensor."""

    since: dict[str, int] = {}
    """The local day from which all must be, before they have been listed in `days`."""
    days: dict[str, list[int]] = {}
    """Local days, in the order in which they are due."""

    def add(self, sensor: str, days: Iterable[int]) -> None:
        """Put days last, so that one which keeps changing is not computed again and again."""
        self.days[sensor] = [*dict.fromkeys([*self.days.get(sensor, ()), *days])]


class _OutdatedDays(Record[Outdated]):
    """The days whose features wait to be computed again. Its index is the set of such people."""

    field = "outdated"
    type = Outdated

    def add_since(self, commit: Commit, participant: str, since: Mapping[str, int]) -> None:
        """Mark each sensor's days from a local day on, if the participant has any."""
        if has_days(commit, participant):
            outdated = self.of(commit, participant)
            outdated.since |= {n: min(day, outdated.since.get(n, day)) for n, day in since.items()}
            self.replace(commit, participant, outdated)

    def replace(self, commit: Commit, participant: str, outdated: Outdated) -> None:
        outdated.days = {name: days for name, days in outdated.days.items() if days}
        is_due = outdated != Outdated()
        self.put(commit, participant, {self.field: outdated if is_due else None})
        commit.write("SADD" if is_due else "SREM", commit.keys.outdated, participant)

    def some(self, source: Reader, most: int) -> list[str]:
        """Return up to `most` of the participants who have any, by chance."""
        return [each.decode() for each in source.redis.srandmember(source.keys.outdated, most)]

    def count(self, source: Reader) -> int:
        return int(source.redis.scard(source.keys.outdated))

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        self.add_since(commit, participant, dict.fromkeys(SENSORS, 0))

    def index(self, commit: Commit, participant: str) -> None:
        commit.write("SADD", commit.keys.outdated, participant)

    def unindex(self, commit: Commit, participant: str) -> None:
        commit.write("SREM", commit.keys.outdated, participant)


FEATURES, OUTDATED = _Features(), _OutdatedDays()


def read_records(commit: Commit, participants: Iterable[str]) -> None:
    """Fetch in one round trip the records that new samples need, which the commit then keeps."""
    fields = ENROLMENT.field, SENSOR_STATE.field, OUTDATED.field, SENDERS.field, TAKEN_BACK.field
    ENROLMENT.read(commit, [(person, fields) for person in participants])


def has_days(source: Reader, participant: str) -> bool:
    """Tell whether Redis held samples or features of a participant before this commit."""
    return bool(
        source.redis.exists(
            *(each.key(source, participant) for each in (SAMPLES, FEATURES, IMPORTED))
        )
    )


def current_epochs(partitions: Iterable[Reader]) -> dict[str, str]:
    """Return the study's own epochs as its workers have them, for a reader with no study file."""
    for source in partitions:
        (stored,) = source.read([(source.keys.layouts, (_CURRENT_EPOCHS,))])
        if stored:
            return msgspec.json.decode(stored, type=dict[str, str])
    return {}


def days_with_data(source: Reader, participant: str) -> Ints:
    """Return the local days that have a feature, Lowtide's own or imported, in order."""
    return np.union1d(FEATURES.days(source, participant), IMPORTED.days(source, participant))


@lru_cache(8)
def _imported_columns(names: tuple[str, ...]) -> dict[str, int]:
    return {name: at for at, name in enumerate(names) if not is_own(name)}


class FeatureStore:
    """Reads and writes a partition's features as tables by day, `epochs` and `names`.

    A feature or an epoch that a stored day lacks reads as NaN, and so does an epoch that had other
    hours then. A method that takes `People` expects days on the shared time axis, and those people
    may be of any partition. Only `read_window` and `read_person` give imported features.
    """

    def __init__(self, source: Reader, names: Sequence[str], epochs: Epochs = BUILT_IN) -> None:
        self._source = source
        self._names, self._epochs, self._own = names, tuple(epochs), own_as_written(epochs)
        self._listing = msgspec.json.encode(_Layout(names, self._own) if self._own else names)
        self._others: dict[bytes, _Layout] = {}
        self._with_other_epochs: set[int] = set()
        self._layout = blake2b(self._listing, digest_size=8).digest()

    def declare(self, commit: Commit) -> None:
        """Store the layout, so that a reader with other `names` can decode what `write` stores.

        The sensor agent calls this when it claims a partition, before it writes any day.
        """
        own = msgspec.json.encode(self._own) if self._own else None
        commit.put(commit.keys.layouts, {self._layout.hex(): self._listing, _CURRENT_EPOCHS: own})

    def read(self, people: People, days: Ints) -> tuple[Table, list[int]]:
        """Return the values and revisions of sorted days, with NaN and 0 for a day not stored."""
        blobs = FEATURES.read_days(people, {"": days})[""]
        found = self.unpack(blobs, [people[slot][0] for slot in (days // STRIDE_DAYS).tolist()])
        others = tuple(id_ for id_, each in self._others.items() if each.epochs != self._own)
        stored = zip(days.tolist(), blobs, strict=True) if others else ()
        self._with_other_epochs = {day for day, blob in stored if blob and blob.startswith(others)}
        return found

    def read_pairs(self, pairs: Sequence[tuple[str, int]]) -> Table:
        """Return the values of each (participant, local day), with NaN for a day not stored."""
        fields = [(person, (str(day),)) for person, day in pairs]
        return self.unpack([*FEATURES.read(self._source, fields)])[0]

    def read_window(self, people: Sequence[str], days: Ints) -> Table:
        """Return everyone's values on the same local days, by person, day, epoch and feature.

        Here `days` are sorted and counted from 1970-01-01, and are not on the shared time axis.
        """
        everyone = np.arange(len(people))[:, None] * STRIDE_DAYS + days
        table, _ = self.read([(self._source, person) for person in people], everyone.ravel())
        table = table.reshape(*everyone.shape, *table.shape[1:])
        if columns := _imported_columns(tuple(self._names)):
            IMPORTED.fill(self._source, people, days, table, self._epochs, columns)
        return table

    def read_person(self, participant: str) -> tuple[Ints, Table]:
        """Return all of one person's days, in order, and their values."""
        if _imported_columns(tuple(self._names)):
            every_day = days_with_data(self._source, participant)
            return every_day, self.read_window([participant], every_day)[0]
        stored = self._source.read_all(FEATURES.key(self._source, participant))
        days = sorted(stored, key=int)
        return np.array(days, dtype=np.int64), self.unpack([stored[day] for day in days])[0]

    def stored_days(self, people: Sequence[str]) -> list[Ints]:
        """Return each person's stored local days, in order, in one round trip."""
        pipeline = self._source.redis.pipeline(transaction=False)
        for person in people:
            pipeline.hkeys(FEATURES.key(self._source, person))
        return [np.sort(np.array([*map(int, days)], np.int64)) for days in pipeline.execute()]

    def write(
        self,
        people: Writable,
        days: Ints,
        table: Table,
        revisions: Sequence[int],
    ) -> None:
        """Store each day with its revision, or delete it if all of its values are NaN."""
        empty, compress = is_empty(table), _contexts.compressor.compress
        blobs = (
            None if is_gone else _HEADER.pack(self._layout, revision) + compress(day.tobytes())
            for day, revision, is_gone in zip(table.astype("<f4"), revisions, empty, strict=True)
        )
        FEATURES.write_days(people, "", days, blobs)

    def update(
        self,
        people: Writable,
        days: Ints,
        stored: tuple[Table, list[int]],
        new: Table,
        positions: Sequence[int],
    ) -> None:
        """Store and publish the days whose values or epochs differ from what `read` last gave.

        Their revisions become at least their slot's position, so they grow even after Redis has
        gone back in time.
        """
        old, revisions = stored
        same = ((new == old) | (np.isnan(new) & np.isnan(old))).all(axis=(1, 2))
        if self._with_other_epochs:  # Or else a removed epoch's values would stay, unseen.
            same &= ~np.isin(days, [*self._with_other_epochs])
        changed = np.flatnonzero(~same)
        days, new = days[changed], new[changed]
        rows = zip(changed.tolist(), (days // STRIDE_DAYS).tolist(), strict=True)
        revised = [max(revisions[row] + 1, positions[slot]) for row, slot in rows]
        self.write(people, days, new, revised)
        self.publish(people, days, new, revised)

    def publish(
        self,
        people: Writable,
        days: Ints,
        table: Table,
        revisions: Sequence[int],
    ) -> None:
        """Publish each day, or a tombstone for a day that has no value."""
        for day, revision, values in zip(
            days.tolist(), revisions, as_json(table, self._names), strict=True
        ):
            (commit, participant), date = people[day // STRIDE_DAYS], date_of(day % STRIDE_DAYS)
            message = values and encode(
                DayFeatures(
                    participant=participant,
                    date=date,
                    revision=revision,
                    epochs=self._epochs,
                    features=values,
                )
            )
            commit.publish_latest(
                Outgoing(topics.FEATURES, feature_key(participant, date), message)
            )

    def unpack(
        self, blobs: Sequence[bytes | None], sources: Sequence[Reader] = ()
    ) -> tuple[Table, list[int]]:
        """Return the values and revisions of stored days, as `read` does.

        `sources` says where each is from, unless all are from this partition.
        """
        table = np.full((len(blobs), len(self._epochs), len(self._names)), np.nan, dtype=np.float32)
        revisions = [0] * len(blobs)
        by_layout: dict[bytes, dict[int, bytes]] = {}
        for row, blob in enumerate(blobs):
            if blob is not None:
                layout, revisions[row] = _HEADER.unpack_from(blob)
                by_layout.setdefault(layout, {})[row] = blob[_HEADER.size :]
        for layout, packed in by_layout.items():
            # Zstandard reads frames end to end, and most of a call's cost is setting it up.
            frames = _contexts.decompressor.decompressobj(read_across_frames=True)
            values = np.frombuffer(frames.decompress(b"".join(packed.values())), dtype="<f4")
            rows = list(packed)
            if layout == self._layout:
                table[rows] = values.reshape(len(rows), *table.shape[1:])
            else:
                other = self._other(sources[rows[0]] if sources else self._source, layout)
                epochs = _places(
                    [*BUILT_IN, *self._own.items()], [*BUILT_IN, *other.epochs.items()]
                )
                columns = _places(self._names, other.features)
                values = values.reshape(len(rows), -1, len(other.features))
                values = values.take(epochs, 1).take(columns, 2)
                values[:, epochs < 0] = values[:, :, columns < 0] = np.nan
                table[rows] = values
        return table, revisions

    def _other(self, source: Reader, layout: bytes) -> _Layout:
        if layout not in self._others:
            (listing,) = source.read([(source.keys.layouts, (layout.hex(),))])
            found = msgspec.json.decode(listing or b"")
            self._others[layout] = _Layout(**found) if isinstance(found, dict) else _Layout(found)
        return self._others[layout]


def _places(ours: Sequence[object], theirs: Sequence[object]) -> Ints:
    """Return where each of ours is among theirs, or -1."""
    place = {each: at for at, each in enumerate(theirs)}
    return np.array([place.get(each, -1) for each in ours], dtype=np.int64)
