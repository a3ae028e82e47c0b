"""What is kept of a participant's sensors, beside features: samples, day summaries and open days.

A method that takes `people` expects times and days on the shared time axis (see
`features/timeline.py`), on which `people[slot]` is the participant in a slot.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import zstandard

from lowtide.events.consent import Consent
from lowtide.features.catalog import SENSORS
from lowtide.features.declaration import Sensor
from lowtide.features.participants import SensorState
from lowtide.features.samples import between, bytes_of, join_rows, split_rows
from lowtide.features.timeline import DAY, STRIDE_DAYS, Ints, Mask, Rows

from .commit import Commit
from .participants import ENROLMENT
from .reader import Reader
from .table import Narrowing, Record, Summary, Table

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

    def read_days(
        self, source: Reader, people: Sequence[str], days: Mapping[str, Ints]
    ) -> dict[str, list[bytes | None]]:
        """Return, by prefix, the field of each of its sorted days or None."""
        found: dict[str, list[bytes | None]] = {prefix: [] for prefix in days}
        wanted: dict[int, list[tuple[str, list[bytes | None]]]] = {}
        for prefix, some in days.items():
            for day in some.tolist():
                slot, local = divmod(day, STRIDE_DAYS)
                wanted.setdefault(slot, []).append((f"{prefix}{local}", found[prefix]))
        in_order = sorted(wanted.items())
        blobs = self.read(source, ((people[s], [name for name, _ in own]) for s, own in in_order))
        for (_, its_list), blob in zip(chain(*dict(in_order).values()), blobs, strict=True):
            its_list.append(blob)
        return found

    def write_days(
        self,
        commit: Commit,
        people: Sequence[str],
        prefix: str,
        days: Ints,
        blobs: Iterable[bytes | None],
    ) -> None:
        """Set each day's field, or delete it for None."""
        stem = self.key(commit, "")
        for day, blob in zip(days.tolist(), blobs, strict=True):
            slot, local = divmod(day, STRIDE_DAYS)
            commit.put(stem + people[slot], {f"{prefix}{local}": blob})


class _Samples(DailyTable):
    """Under `<sensor>/<UTC day>`, raw samples. Under `<model>/0`, a cross-day model's summaries.

    Both are rows as their dtype lays them out, under Zstandard. Samples are filed by UTC day, so
    that a late change of zone moves none. Each `time` is stored as the milliseconds since the row
    before, and the first as those since the day began.

    A byte before a day's frame numbers its layout among the sensor's `earlier_dtypes` and `dtype`.
    Layout 0 has no such byte. A day moves to the newest layout when it is next written.
    """

    name = "samples"
    is_derived = True

    def load(
        self, source: Reader, people: Sequence[str], days: Mapping[str, Ints]
    ) -> dict[str, Rows]:
        """Return, by sensor, the rows of its sorted UTC days."""
        blobs = self.read_days(source, people, {f"{name}/": some for name, some in days.items()})
        return {name: _unpack(SENSORS[name], days[name], blobs[f"{name}/"]) for name in days}

    def of(self, source: Reader, participant: str, sensor: str) -> Rows:
        """Return all of one person's rows of a sensor."""
        days = self.days(source, participant, f"{sensor}/")
        return self.load(source, [participant], {sensor: days})[sensor]

    def save(
        self, commit: Commit, people: Sequence[str], sensor: str, rows: Rows, days: Ints
    ) -> None:
        """Replace sorted UTC days with their part of the sorted `rows`, which may be none."""
        rows, counts = between(rows, days * DAY, (days + 1) * DAY)
        starts, time = np.cumsum(counts) - counts, rows["time"].copy()
        firsts = starts[counts > 0]
        rows["time"][1:] = time[1:] - time[:-1]
        rows["time"][firsts] = time[firsts] % DAY
        newest = len(SENSORS[sensor].earlier_dtypes)
        mark = bytes([newest]) if newest else b""
        blobs = (mark + compress(part) if part else None for part in split_rows(rows, starts))
        self.write_days(commit, people, f"{sensor}/", days, blobs)

    def load_summaries(
        self, source: Reader, people: Sequence[str], slots: Mapping[str, Ints]
    ) -> dict[str, Rows]:
        """Return, by model, all summaries of the people in its sorted slots, in order of day."""
        origins = {f"{model}/": some * STRIDE_DAYS for model, some in slots.items()}
        found = {}
        for model, (prefix, blobs) in zip(
            slots, self.read_days(source, people, origins).items(), strict=True
        ):
            parts = [decompress(blob) if blob else b"" for blob in blobs]
            found[model], counts = join_rows(parts, _MODELS[model].dtype)
            found[model]["day"] += np.repeat(origins[prefix], counts)
        return found

    def save_summaries(
        self, commit: Commit, people: Sequence[str], model: str, summaries: Rows, slots: Ints
    ) -> None:
        """Replace all summaries of the people in sorted slots. They must be in order of day."""
        local, _ = join_rows([bytes_of(summaries)], summaries.dtype)
        local["day"] %= STRIDE_DAYS
        parts = split_rows(local, np.searchsorted(summaries["day"], slots * STRIDE_DAYS))
        blobs = (compress(part) if part else None for part in parts)
        self.write_days(commit, people, f"{model}/", slots * STRIDE_DAYS, blobs)

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        consent, people = narrowing.consent, [participant]
        for name in narrowing.sensors.latest:
            rows = self.of(commit, participant, name)
            if not (stays := _is_allowed(consent, name, rows["time"])).all():
                days = np.unique(rows["time"][~stays] // DAY)
                self.save(commit, people, name, rows.compress(stays), days)
                ENROLMENT.mark_excluded(commit, SENSORS[name].device, people)
            # Sealed days' summaries are one sum, on day 0, from which no day can be taken.
            sealed = narrowing.sensors.sealed_days.get(name, [])
            keeps_totals = _clipped(sealed, consent, name) == sealed and name in consent.sources
            models = {model.name: _FIRST_SLOT for model in SENSORS[name].cross_day_models}
            for model, summaries in self.load_summaries(commit, people, models).items():
                day = summaries["day"]
                stays = np.where(
                    day, covers_days(consent, day) & (name in consent.sources), keeps_totals
                )
                self.save_summaries(commit, people, model, summaries.compress(stays), _FIRST_SLOT)

    def summary(self, source: Reader, participant: str) -> Summary | None:
        has_any = self.fields(source, participant)
        return Summary("Their phone's and wearable's samples") if has_any else None

    def copy(self, source: Reader, participant: str) -> dict[str, Any]:
        summaries = self.load_summaries(source, [participant], dict.fromkeys(_MODELS, _FIRST_SLOT))
        return {
            "samples": {name: _columns(self.of(source, participant, name)) for name in SENSORS},
            "habits": {model: _columns(rows) for model, rows in summaries.items()},
        }


class _SensorStates(Record[SensorState]):
    """Zones, each sensor's newest sample, and its open and sealed days."""

    field = "sensing"
    type = SensorState
    is_derived = True

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        consent, state = narrowing.consent, self.of(commit, participant)
        for name in list(state.latest):
            waiting = state.open_days.get(name, {})
            for day in [day for day in waiting if not _clipped([(day, day)], consent, name)]:
                del waiting[day]
            if sealed := _clipped(state.sealed_days.pop(name, []), consent, name):
                state.sealed_days[name] = sealed
            time = SAMPLES.of(commit, participant, name)["time"]
            if len(time := time[_is_allowed(consent, name, time)]):
                state.latest[name] = int(time[-1])
            elif sealed:
                state.latest[name] = int(min(state.latest[name], consent.until - 1))
            else:
                del state.latest[name]
        self.save(commit, {participant: state})


SAMPLES, SENSOR_STATE = _Samples(), _SensorStates()


def covers_days(consent: Consent, days: Ints) -> Mask:
    return (consent.first_day <= days) & (days <= consent.last_day)


def _is_allowed(consent: Consent, sensor: str, time: Ints) -> Mask:
    return (consent.since <= time) & (time < consent.until) & (sensor in consent.sources)


def _clipped(runs: list[tuple[int, int]], consent: Consent, sensor: str) -> list[tuple[int, int]]:
    """Return the parts of runs of days that a consent covers."""
    clipped = ((max(first, consent.first_day), min(last, consent.last_day)) for first, last in runs)
    return [(first, last) for first, last in clipped if first <= last and sensor in consent.sources]


def _unpack(sensor: type[Sensor], days: Ints, blobs: Sequence[bytes | None]) -> Rows:
    rows, counts = join_rows([_newest_layout(sensor, blob) for blob in blobs], sensor.dtype)
    elapsed = np.zeros(len(rows) + 1, dtype=np.int64)
    np.cumsum(rows["time"], out=elapsed[1:])
    elapsed[1:] += np.repeat(days * DAY - elapsed[np.cumsum(counts) - counts], counts)
    rows["time"] = elapsed[1:]
    return rows


def _newest_layout(sensor: type[Sensor], blob: bytes | None) -> bytes | memoryview:
    if not blob:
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
