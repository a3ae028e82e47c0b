"""The values of features that were worked out elsewhere, and the names that a study has of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cache
from typing import Any

import msgspec
import numpy as np
import zstandard
from msgspec import Struct
from msgspec.structs import replace

from lowtide.events.consent import DAILY_FEATURES
from lowtide.events.inputs import DailyFeatures
from lowtide.features.catalog import SIGNIFICANT_DIGITS, Catalog
from lowtide.features.catalog import Table as Values
from lowtide.features.declaration import Feature
from lowtide.features.participants import Consent
from lowtide.features.timeline import Ints, date_of, day_of

from .commit import Commit
from .reader import Reader
from .senders import UNNAMED, sender_marker
from .table import Narrowing, Summary, Table

Day = dict[str, dict[str, float]]
"""Values by epoch and name."""

_HIDDEN, _SENT, _CONTENTS = "hidden/", "sent/", "contents"
_ELSEWHERE = "Worked out elsewhere, and sent to the study as daily features."
_decode_day = msgspec.msgpack.Decoder(dict[str, tuple[str, bytes]]).decode


class _Contents(Struct):
    """What a participant's days hold, less the hidden ones. A stored format."""

    counts: dict[str, int] = {}
    """How many values each name has. For any epoch but the whole day it is `<name>/<epoch>`."""
    last_day: int | None = None


class _Imported(Table[_Contents]):
    """By local day, the values of `daily_features` events. Under `hidden/<day>`, excluded ones.

    A day holds, by the epoch's name, its features' names and float32 values, under Zstandard.
    If a link or device has sent any of them, `sent/<day>` has each sender's events, oldest first.
    Its index counts the people who have each name, so a name goes with its last value.
    """

    name = "imported"
    type = _Contents

    def add(self, commit: Commit, participant: str, events: Sequence[DailyFeatures]) -> None:
        """Apply a participant's events in order. Their enrolment must cover them."""
        wanted = [*{day_of(event.date) for event in events}]
        stored = self.read(commit, [(participant, [*map(str, wanted)])])
        old = dict(zip(wanted, stored, strict=True))
        by_day: dict[int, list[DailyFeatures]] = {day: [] for day in wanted}
        for event in events:
            by_day[day_of(event.date)].append(event)
        new = {day: _revised(old[day], own) for day, own in by_day.items()}
        self._replace(commit, participant, old, new)
        recorded = self.read(commit, [(participant, [f"{_SENT}{day}" for day in wanted])])
        for (day, own), blob in zip(by_day.items(), recorded, strict=True):
            if blob or any(event.sender for event in own):
                sent = _sent(participant, day, blob, old[day])
                sent += (replace(e, sender=sender_marker(commit, e.sender)) for e in own)
                self._save_sent(commit, participant, day, sent)

    def remove(self, commit: Commit, participant: str, sender: str, scope: Consent) -> Ints:
        """Erase one sender's values within `scope`, and return the local days that had any."""
        key, old, new, changed = self.key(commit, participant), {}, {}, []
        stored = commit.read_all(key)
        for day in sorted({int(f.rpartition("/")[2]) for f in stored if f != _CONTENTS}):
            hidden = stored.get(f"{_HIDDEN}{day}")
            blob = hidden or stored.get(str(day))
            sent = _sent(participant, day, stored.get(f"{_SENT}{day}"), blob)
            kept = [event for event in sent if event.sender != sender]
            if len(kept) < len(sent) and scope.allows_day(DAILY_FEATURES, day):
                changed.append(day)
                self._save_sent(commit, participant, day, kept)
                if hidden:
                    commit.put(key, {f"{_HIDDEN}{day}": _revised(None, kept)})
                else:
                    old[day], new[day] = blob, _revised(None, kept)
        if new:
            self._replace(commit, participant, old, new)
        return np.array(changed, dtype=np.int64)

    def _save_sent(
        self, commit: Commit, participant: str, day: int, events: Sequence[DailyFeatures]
    ) -> None:
        """Keep only the last value that each sender has given for a name."""
        last = {(e.sender, e.epoch, name): at for at, e in enumerate(events) for name in e.features}
        sent = [
            (e.sender, e.epoch, own)
            for at, e in enumerate(events)
            if (own := {n: v for n, v in e.features.items() if last[e.sender, e.epoch, n] == at})
        ]
        is_needed = any(sender for sender, _, _ in sent)
        blob = zstandard.compress(msgspec.msgpack.encode(sent), 1) if is_needed else None
        commit.put(self.key(commit, participant), {f"{_SENT}{day}": blob})

    def days(self, source: Reader, participant: str) -> Ints:
        """Return the local days that have any value, in order."""
        days = filter(str.isdecimal, self.fields(source, participant))
        return np.array(sorted(map(int, days)), dtype=np.int64)

    def sent(self, source: Reader, participant: str) -> set[tuple[str, str]]:
        """Return each name and epoch of which they have a value that is not hidden."""
        return {*map(_name_and_epoch, self._contents(source, participant).counts)}

    def last_days(self, source: Reader, people: Sequence[str]) -> dict[str, int]:
        """Return the last such day of each of these people who has one."""
        if not source.redis.exists(source.keys.imported_names):
            return {}
        found = zip(people, self.get_each(source, ((p, _CONTENTS) for p in people)), strict=True)
        return {p: each.last_day for p, each in found if each and each.last_day is not None}

    def fill(
        self,
        source: Reader,
        people: Sequence[str],
        days: Ints,
        table: Values,
        epochs: Sequence[str],
        columns: Mapping[str, int],
    ) -> None:
        """Write these people's values into a table by person, day, epoch and feature."""

        @cache
        def places(listing: str) -> Ints:
            """Pair each wanted name's place among the stored ones with its column."""
            pairs = [(at, columns[n]) for at, n in enumerate(listing.split()) if n in columns]
            return np.array(pairs, dtype=np.int64).reshape(-1, 2).T

        fields, decompress = [*map(str, days.tolist())], zstandard.ZstdDecompressor().decompress
        for at, blob in enumerate(self.read(source, ((person, fields) for person in people))):
            for epoch, (listing, raw) in _decode_day(decompress(blob)).items() if blob else ():
                if epoch in epochs:
                    theirs, ours = places(listing)
                    row = table[(*divmod(at, len(fields)), epochs.index(epoch))]
                    row[ours] = np.frombuffer(raw, "<f4")[theirs]

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        old: dict[int, bytes | None] = {}
        new: dict[int, bytes | None] = {}
        key = self.key(commit, participant)
        for field, blob in commit.read_all(key).items():
            if field != _CONTENTS and not field.startswith(_SENT):
                day = int(field.removeprefix(_HIDDEN))
                is_allowed = narrowing.consent.allows_day(DAILY_FEATURES, day)
                if is_allowed == field.startswith(_HIDDEN):
                    old[day], new[day] = (None, blob) if is_allowed else (blob, None)
                    commit.put(key, {f"{_HIDDEN}{day}": old[day]})
        if new:
            self._replace(commit, participant, old, new)

    def expire(self, commit: Commit, participant: str, consents: Sequence[Consent]) -> None:
        for field in self.fields(commit, participant):
            if field.startswith((_HIDDEN, _SENT)):
                day = int(field.partition("/")[2])
                if not any(each.allows_day(DAILY_FEATURES, day) for each in consents):
                    self.put(commit, participant, {field: None})

    def index(self, commit: Commit, participant: str) -> None:
        _count_people(commit, self._contents(commit, participant).counts, 1)

    def unindex(self, commit: Commit, participant: str) -> None:
        _count_people(commit, self._contents(commit, participant).counts, -1)

    def summary(self, source: Reader, participant: str) -> Summary | None:
        if not (days := self.days(source, participant).tolist()):
            return None
        span = f"from {date_of(days[0])} to {date_of(days[-1])}"
        return Summary("day", len(days), f" of imported features, {span}")

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        """All values, since `features.csv` lacks those of an epoch that the study has dropped."""
        stored = source.read_all(self.key(source, participant))
        return {
            DAILY_FEATURES: {
                str(date_of(day)): {
                    epoch: {n: float(f"{v:.{SIGNIFICANT_DIGITS}g}") for n, v in values.items()}
                    for epoch, values in _unpacked(stored[str(day)]).items()
                }
                for day in sorted(map(int, filter(str.isdecimal, stored)))
            }
        }

    def _contents(self, source: Reader, participant: str) -> _Contents:
        return self.get(source, participant, _CONTENTS) or _Contents()

    def _replace(
        self,
        commit: Commit,
        participant: str,
        old: Mapping[int, bytes | None],
        new: Mapping[int, bytes | None],
    ) -> None:
        """Put `new` days in place of the same `old` ones, and keep the contents and index true."""
        before = self._contents(commit, participant)
        counts = Counter(before.counts) + _names_in(new.values()) - _names_in(old.values())
        commit.put(self.key(commit, participant), {str(day): blob for day, blob in new.items()})
        last = max(before.last_day or 0, *new)
        if last in new and not new[last]:
            last = int(self.days(commit, participant).max(initial=0))
        contents = _Contents(dict(sorted(counts.items())), last) if counts else None
        self.put(commit, participant, {_CONTENTS: contents})
        _count_people(commit, counts.keys() - before.counts, 1)
        _count_people(commit, before.counts.keys() - counts, -1)


IMPORTED = _Imported()


def sent_by_anyone(partitions: Iterable[Reader]) -> set[tuple[str, str]]:
    """Return each name and epoch of which anyone there has a value that is not hidden."""
    found = (each.redis.zrange(each.keys.imported_names, 0, -1) for each in partitions)
    return {_name_and_epoch(name.decode()) for names in found for name in names}


def imported_names(partitions: Iterable[Reader]) -> set[str]:
    return {name for name, _ in sent_by_anyone(partitions)}


def with_imported(catalog: Catalog, partitions: Iterable[Reader]) -> Catalog:
    """Return a catalog for readers: Lowtide's features, then a block of the imported ones.

    A `FeatureStore` on its `names` gives the values of both in `read_person` and `read_window`.
    """
    return with_names(catalog, imported_names(partitions))


def with_names(catalog: Catalog, imported: set[str]) -> Catalog:
    """Do as `with_imported` does, for only these imported features."""
    if not (names := sorted(imported.difference(catalog.names))):
        return catalog
    whole = copy(catalog)
    whole.names = (*catalog.names, *names)
    whole.features = [*catalog.features, *map(_declared, names)]
    whole.blocks = catalog.blocks | {DAILY_FEATURES: slice(len(catalog.names), len(whole.names))}
    return whole


def _declared(name: str) -> Feature[Any]:
    label = name.replace("_", " ")
    return Feature(name, label, _ELSEWHERE, _ELSEWHERE, np.asarray, unit="as it was sent")


def _count_people(commit: Commit, names: Iterable[str], change: int) -> None:
    for name in (names := sorted(names)):
        commit.write("ZINCRBY", commit.keys.imported_names, change, name)
    if names and change < 0:
        commit.write("ZREMRANGEBYSCORE", commit.keys.imported_names, "-inf", 0)


def _names_in(blobs: Iterable[bytes | None]) -> Counter[str]:
    epochs = (each for blob in blobs if blob for each in _epochs(blob).items())
    return Counter(
        name if epoch == "day" else f"{name}/{epoch}"
        for epoch, (listing, _) in epochs
        for name in listing.split()
    )


def _name_and_epoch(counted: str) -> tuple[str, str]:
    name, _, epoch = counted.partition("/")
    return name, epoch or "day"


def _epochs(blob: bytes) -> dict[str, tuple[str, bytes]]:
    return _decode_day(zstandard.decompress(blob))


def _unpacked(blob: bytes) -> Day:
    return {
        epoch: dict(zip(listing.split(), np.frombuffer(raw, "<f4").tolist(), strict=True))
        for epoch, (listing, raw) in _epochs(blob).items()
    }


def _sent(
    participant: str, day: int, sent: bytes | None, blob: bytes | None
) -> list[DailyFeatures]:
    """Return a day's events, with markers for senders. With no record, it is all one sender's."""
    if sent:
        found = msgspec.msgpack.decode(zstandard.decompress(sent))
    else:
        found = [(UNNAMED, *each) for each in _unpacked(blob).items()] if blob else []
    return [DailyFeatures(participant, date_of(day), own, e, sender=s) for s, e, own in found]


def _revised(blob: bytes | None, events: Iterable[DailyFeatures]) -> bytes | None:
    """Return a stored day after these events, or None if it has no value left."""
    day: dict[str, dict[str, float | None]] = {}
    for epoch, stored in _unpacked(blob).items() if blob else ():
        day[epoch] = dict(stored)
    for event in events:
        day.setdefault(event.epoch, {}).update(event.features)
    packed = {
        epoch: (" ".join(names), np.array([values[name] for name in names], "<f4").tobytes())
        for epoch, values in sorted(day.items())
        if (names := sorted(name for name, value in values.items() if value is not None))
    }
    return zstandard.compress(msgspec.msgpack.encode(packed), 1) if packed else None
