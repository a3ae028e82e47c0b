"""What is kept of a participant's sensors, beside features: samples, day summaries and zones.

A method that takes `people` expects times and days on the shared time axis (see
`features/timeline.py`), on which `people[slot]` is the participant in a slot, and their source.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from itertools import compress as select
from operator import itemgetter
from typing import Any

import numpy as np
import zstandard

from lowtide.archive import ArchiveError
from lowtide.features.catalog import SENSORS
from lowtide.features.declaration import Sensor
from lowtide.features.participants import Consent, SensorState, zone_history
from lowtide.features.revise import NO_DAYS
from lowtide.features.samples import between, bytes_of, in_time_order, join_rows, split_rows
from lowtide.features.timeline import DAY, STRIDE, STRIDE_DAYS, Ints, Rows, run_starts

from .archived import ARCHIVED, field_of
from .commit import Commit
from .participants import ENROLMENT
from .reader import Reader
from .table import Narrowing, Record, Summary, Table, TextTable

People = Sequence[tuple[Reader, str]]
"""By slot: the partition or commit that holds a participant, and their id."""
Writable = Sequence[tuple[Commit, str]]

EVICTED = b"\xff"
"""What stands in Redis for a day whose samples only the archive holds."""
_FRAME_START = 0x28
"""The first byte of every Zstandard frame, and so no layout's number."""
_MODELS = {model.name: model for sensor in SENSORS.values() for model in sensor.cross_day_models}
_FIRST_SLOT = np.zeros(1, dtype=np.int64)


class _Contexts(threading.local):
    """Making a context costs as much as a small day does, and threads cannot share one."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: bytes | memoryview) -> bytes:
    return _contexts.compressor.compress(data)


def decompress(blob: bytes) -> bytes:
    """Return the content of one or more frames, which need not state their size."""
    return _contexts.decompressor.decompressobj(read_across_frames=True).decompress(blob)


class DailyTable(Table[bytes]):
    """A kind whose fields are named `<prefix><day>`, with days counted from 1970-01-01."""

    def days(self, source: Reader, participant: str, prefix: str = "") -> Ints:
        """Return a participant's stored days, in order and not on the shared axis."""
        fields = (field for field in self.fields(source, participant) if field.startswith(prefix))
        return np.array(sorted(int(field.removeprefix(prefix)) for field in fields), dtype=np.int64)

    def read_days(self, people: People, days: Mapping[str, Ints]) -> dict[str, list[bytes | None]]:
        """Return, by prefix, the field of each of its sorted days or None."""
        prefixes, counts = tuple(days), [len(some) for some in days.values()]
        slots, local = np.divmod(np.concatenate([NO_DAYS, *days.values()]), STRIDE_DAYS)
        order = slots.argsort(kind="stable")
        numbers = (local + np.arange(len(counts)).repeat(counts) * STRIDE_DAYS)[order].tobytes()
        first = run_starts(slots := slots[order]).nonzero()[0]
        borders = pairwise([*(first * local.itemsize).tolist(), len(numbers)])
        wanted: list[tuple[Reader, str, list[str]]] = [
            (*people[slot], _fields(prefixes, numbers[start:end]))
            for slot, (start, end) in zip(slots[first].tolist(), borders, strict=True)
        ]
        blobs: list[bytes | None] = []
        for source, own in groupby(wanted, itemgetter(0)):
            blobs += self.read(source, [(person, fields) for _, person, fields in own])
        found = np.empty(len(blobs), dtype=object)
        found[order] = blobs
        ranges = pairwise(accumulate(counts, initial=0))
        return {p: found[start:end].tolist() for p, (start, end) in zip(days, ranges, strict=True)}

    def write_days(
        self, people: Writable, prefix: str, days: Ints, blobs: Iterable[bytes | None]
    ) -> None:
        """Set each day's field, or delete it for None."""
        for day, blob in zip(days.tolist(), blobs, strict=True):
            commit, participant = people[day // STRIDE_DAYS]
            commit.put(self.key(commit, participant), {f"{prefix}{day % STRIDE_DAYS}": blob})


class _Samples(DailyTable):
    """Under `<sensor>/<UTC day>`, raw samples. Under `<model>/0` and `/1`, day summaries.

    A cross-day model's last week or two are under `/1`, so that a batch seldom writes the rest.

    Both are rows as their dtype lays them out, under Zstandard. Samples are filed by UTC day, so
    that a late change of zone moves none. Each `time` is stored as the milliseconds since the row
    before, and the first as those since the day began.

    A byte before a day's frame numbers its layout among the sensor's `earlier_dtypes` and `dtype`.
    Layout 0 has no such byte. A day moves to the newest layout when it is next written.

    An older day is `EVICTED`, and read from the archive. It is in Redis again once it is saved.
    What an enrolment has come to exclude stays until it expires, so readers must apply the consent.
    """

    name = "samples"

    def load(self, people: People, days: Mapping[str, Ints]) -> dict[str, Rows]:
        """Return, by sensor, the rows of its sorted UTC days. It may raise ArchiveError."""
        blobs = self.read_days(people, {f"{name}/": some for name, some in days.items()})
        found = {}
        for name, some in days.items():
            found[name] = rows = _unpack(SENSORS[name], some, own := blobs[f"{name}/"])
            if EVICTED in own:
                evicted = some[[blob == EVICTED for blob in own]]
                parts = [rows, *_from_archive(people, name, evicted)]
                rows, _ = join_rows([bytes_of(part) for part in parts], rows.dtype)
                found[name] = in_time_order(rows)
        return found

    def days_by_sensor(self, source: Reader, participant: str) -> dict[str, Ints]:
        """Return the sorted UTC days of each sensor that has any."""
        found: defaultdict[str, list[int]] = defaultdict(list)
        for field in self.fields(source, participant):
            name, _, day = field.partition("/")
            found[name].append(int(day))
        return {name: np.sort(found[name]) for name in SENSORS if name in found}

    def of(
        self, source: Reader, participant: str, sensor: str, days: Ints, consent: Consent
    ) -> Rows:
        """Return those of one person's rows of sorted UTC days that a consent allows."""
        days = days[_allowed_ms(consent, sensor, days) > 0]
        rows = self.load([(source, participant)], {sensor: days})[sensor]
        return rows.compress(consent.allows_each(sensor, rows["time"]))

    def save(self, people: Writable, sensor: str, rows: Rows, days: Ints) -> None:
        """Replace sorted UTC days with their part of the sorted `rows`, which may be none."""
        rows, counts = between(rows, days * DAY, (days + 1) * DAY)
        starts, time = np.cumsum(counts) - counts, rows["time"].copy()
        firsts = starts[counts > 0]
        rows["time"][1:] = time[1:] - time[:-1]
        rows["time"][firsts] = time[firsts] % DAY
        newest = len(SENSORS[sensor].earlier_dtypes)
        mark = bytes([newest]) if newest else b""
        blobs = (mark + compress(part) if part else None for part in split_rows(rows, starts))
        self.write_days(people, f"{sensor}/", days, blobs)

    def load_summaries(self, people: People, slots: Mapping[str, Ints]) -> dict[str, Rows]:
        """Return, by model, all summaries of the people in its sorted slots, in order of day."""
        fields = {f"{model}/": _summary_fields(some) for model, some in slots.items()}
        found = {}
        for model, blobs in zip(slots, self.read_days(people, fields).values(), strict=True):
            parts = [decompress(blob) if blob else b"" for blob in blobs]
            found[model], counts = join_rows(parts, _MODELS[model].dtype)
            found[model]["day"] += np.repeat(slots[model].repeat(2) * STRIDE_DAYS, counts)
        return found

    def save_summaries(self, people: Writable, model: str, summaries: Rows, slots: Ints) -> None:
        """Replace all summaries of the people in sorted slots. They must be in order of day."""
        day, origins = np.append(summaries["day"], 0), slots * STRIDE_DAYS
        first, after = day[:-1].searchsorted([origins, origins + STRIDE_DAYS])
        newest = np.maximum(day[after - 1] - origins, 0)
        recent = day[:-1].searchsorted(origins + np.maximum(newest - newest % 7 - 7, 0))
        local, _ = join_rows([bytes_of(summaries)], summaries.dtype)
        local["day"] %= STRIDE_DAYS
        parts = split_rows(local, np.column_stack([first, recent]).ravel())
        fields = _summary_fields(slots)
        (stored,) = self.read_days(people, {f"{model}/": fields}).values()
        is_new = [
            (decompress(blob) if blob else b"") != part.tobytes()
            for blob, part in zip(stored, parts, strict=True)
        ]
        blobs = (compress(part) if part else None for part in select(parts, is_new))
        self.write_days(people, f"{model}/", fields[is_new], blobs)

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        """Take out the day summaries, so that no excluded day shapes another's features."""
        consent, people = narrowing.consent, [(commit, participant)]
        for name in narrowing.sensors.latest:
            # Sealed days' summaries are one sum, on day 0, from which no day can be taken.
            sealed = np.array(narrowing.sensors.sealed_days.get(name, []))
            models = {model.name: _FIRST_SLOT for model in SENSORS[name].cross_day_models}
            for model, summaries in self.load_summaries(people, models).items():
                day = summaries["day"]
                stays = np.where(day, consent.covers(day), consent.covers(sealed).all())
                kept = summaries.compress(stays & (name in consent.sources))
                self.save_summaries(people, model, kept, _FIRST_SLOT)

    def expire(self, commit: Commit, participant: str, consents: Sequence[Consent]) -> None:
        key, people = self.key(commit, participant), [(commit, participant)]
        for name, days in self.days_by_sensor(commit, participant).items():
            allowed = np.max([_allowed_ms(consent, name, days) for consent in consents], axis=0)
            for day in days[allowed < DAY].tolist():
                commit.watch(key, f"{name}/{day}")
            rows = self.load(people, {name: days[(allowed > 0) & (allowed < DAY)]})[name]
            stays = np.any([each.allows_each(name, rows["time"]) for each in consents], axis=0)
            self.save(people, name, rows.compress(stays), days[allowed < DAY])

    def summary(self, source: Reader, participant: str) -> Summary | None:
        has_any = self.fields(source, participant)
        return Summary("Their phone's and wearable's samples") if has_any else None

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        summaries = self.load_summaries(
            [(source, participant)], dict.fromkeys(_MODELS, _FIRST_SLOT)
        )
        days = self.days_by_sensor(source, participant)
        return {
            "samples": {
                name: _columns(self.of(source, participant, name, days.get(name, NO_DAYS), consent))
                for name in SENSORS
            },
            "habits": {model: _columns(rows) for model, rows in summaries.items()},
        }


class _Names(TextTable):
    """Under `<sensor>/<hash>`, the name of each app that the samples hold."""

    name = "names"

    def add(self, commit: Commit, participant: str, sensor: str, names: Mapping[int, str]) -> None:
        self.put(commit, participant, {f"{sensor}/{key}": name for key, name in names.items()})

    def of(self, source: Reader, participant: str, sensor: str) -> dict[int, str]:
        """Return the names in a sensor's `named` column, by hash."""
        stem = f"{sensor}/"
        stored = self.all(source, participant) if SENSORS[sensor].named else {}
        return {int(f.removeprefix(stem)): name for f, name in stored.items() if f.startswith(stem)}

    def expire(self, commit: Commit, participant: str, consents: Sequence[Consent]) -> None:
        # An app that is used meanwhile changes its sensor's newest sample.
        SENSOR_STATE.watch(commit, participant)
        due = self.all(commit, participant).keys() - self._used(commit, participant, consents)
        self.put(commit, participant, dict.fromkeys(due))

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        used, stored = self._used(source, participant, [consent]), self.all(source, participant)
        return {"names": {field: stored[field] for field in sorted(used & stored.keys())}}

    def _used(self, source: Reader, participant: str, consents: Sequence[Consent]) -> set[str]:
        return {
            f"{name}/{key}"
            for name, days in SAMPLES.days_by_sensor(source, participant).items()
            if (column := SENSORS[name].named)
            for consent in consents
            for key in np.unique(SAMPLES.of(source, participant, name, days, consent)[column])
        }


class _SensorStates(Record[SensorState]):
    """Zones, and each sensor's newest sample."""

    field = "sensing"
    type = SensorState

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        """Hide at once what `find_latest` will need the archive to put right."""
        consent, state = narrowing.consent, self.of(commit, participant)
        latest = {name: int(min(time, consent.until - 1)) for name, time in state.latest.items()}
        state.latest = {name: time for name, time in latest.items() if consent.allows(name, time)}
        self.save(commit, {participant: state})


SAMPLES, NAMES, SENSOR_STATE = _Samples(), _Names(), _SensorStates()


def current_consent(source: Reader, participant: str, timezone: str) -> Consent:
    """Return what a participant's enrolment allows in their own zones, given the study's."""
    zones = zone_history(timezone, SENSOR_STATE.of(source, participant).zones)
    return ENROLMENT.of(source, participant).consent(zones)


def find_latest(
    source: Reader, participant: str, state: SensorState, consent: Consent
) -> dict[str, int]:
    """Return `SensorState.latest` as it is under a consent."""
    latest = {
        name: min(last, consent.last_day) * DAY
        for name in state.sealed_days.keys() & consent.sources
        for first, last in state.sealed_days[name]
        if max(first, consent.first_day) <= min(last, consent.last_day)
    }
    for name, days in SAMPLES.days_by_sensor(source, participant).items():
        for day in days[_allowed_ms(consent, name, days) > 0][::-1, None]:
            if len(time := SAMPLES.of(source, participant, name, day, consent)["time"]):
                latest[name] = max(int(time[-1]), latest.get(name, 0))
                break
    return latest


@lru_cache(maxsize=1 << 10)
def _fields(prefixes: tuple[str, ...], days: bytes) -> list[str]:
    """Name the fields for `read_days`. Most people of a batch need the same ones."""
    numbers = np.frombuffer(days, np.int64).tolist()
    return [f"{prefixes[each // STRIDE_DAYS]}{each % STRIDE_DAYS}" for each in numbers]


def _summary_fields(slots: Ints) -> Ints:
    """Return each slot's two fields, as days 0 and 1 on the shared axis."""
    return (slots[:, None] * STRIDE_DAYS + np.arange(2)).ravel()


def _allowed_ms(consent: Consent, sensor: str, days: Ints) -> Any:
    """Return how much of each UTC day a consent allows for a sensor. None of it is 0 or less."""
    start, end = np.maximum(days * DAY, consent.since), np.minimum((days + 1) * DAY, consent.until)
    return (end - start) * (sensor in consent.sources)


def _from_archive(people: People, sensor: str, days: Ints) -> Iterator[Rows]:
    """Yield the rows of sorted, evicted days, a file at a time."""
    from lowtide.archive.parquet import read_samples

    by_file: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
    for slot, day in (divmod(each, STRIDE_DAYS) for each in days.tolist()):
        by_file[slot, field_of(sensor, day)].append(day)
    for (slot, field), some in by_file.items():
        source, participant = people[slot]
        if (file := ARCHIVED.get(source, participant, field)) is None:
            raise ArchiveError("Samples were erased while they were being read. Try again.")
        with source.archive.reading(file.name) as stream:
            rows = read_samples(SENSORS[sensor], stream)
        rows, _ = between(rows, np.array(some) * DAY, (np.array(some) + 1) * DAY)
        rows["time"] += slot * STRIDE
        yield rows


def _unpack(sensor: type[Sensor], days: Ints, blobs: Sequence[bytes | None]) -> Rows:
    rows, counts = join_rows([_newest_layout(sensor, blob) for blob in blobs], sensor.dtype)
    elapsed = np.zeros(len(rows) + 1, dtype=np.int64)
    np.cumsum(rows["time"], out=elapsed[1:])
    elapsed[1:] += np.repeat(days * DAY - elapsed[np.cumsum(counts) - counts], counts)
    rows["time"] = elapsed[1:]
    return rows


def _newest_layout(sensor: type[Sensor], blob: bytes | None) -> bytes | memoryview:
    if not blob or blob == EVICTED:
        return b""
    layout, frame = (0, blob) if blob[0] == _FRAME_START else (blob[0], blob[1:])
    if layout > len(sensor.earlier_dtypes):
        raise ValueError("These samples were stored by a later release of Lowtide.")
    if layout == len(sensor.earlier_dtypes):
        return decompress(frame)
    stored = np.frombuffer(decompress(frame), dtype=sensor.earlier_dtypes[layout])
    rows = np.zeros(len(stored), dtype=sensor.dtype)
    for name in set(stored.dtype.names or ()) & set(rows.dtype.names or ()):
        rows[name] = stored[name]
    return bytes_of(rows)


def _columns(rows: Rows) -> dict[str, list[Any]]:
    return {name: rows[name].tolist() for name in rows.dtype.names or ()}
