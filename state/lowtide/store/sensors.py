"""What is kept of a participant's sensors, beside features: samples, day summaries and zones.

A method that takes `people` expects times and days on the shared time axis (see
`features/timeline.py`), on which `people[slot]` is the participant in a slot, and their source.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from itertools import compress as select
from typing import Any

import numpy as np
import zstandard

from lowtide.archive import ArchiveError
from lowtide.features.catalog import SENSORS
from lowtide.features.participants import Consent, SensorState, zone_history
from lowtide.features.revise import NO_DAYS, Intervals
from lowtide.features.samples import between, in_time_order, rank
from lowtide.features.timeline import (
    DAY,
    STRIDE,
    STRIDE_DAYS,
    Ints,
    Rows,
    bytes_of,
    join_rows,
    run_starts,
)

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
_PACKED = 0x40
"""The mark of packed rows in layout 0. Layout 1 has the next, and so on."""
_FRAME_START = 0x28
"""The first byte of every Zstandard frame, and so no layout's number."""
_MODELS = {model.name: model for sensor in SENSORS.values() for model in sensor.cross_day_models}
_FIRST_SLOT = np.zeros(1, dtype=np.int64)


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
        wanted = [
            (people[slot], _fields(prefixes, numbers[start:end]))
            for slot, (start, end) in zip(slots[first].tolist(), borders, strict=True)
        ]
        blobs: list[bytes | None] = []
        for source, own in groupby(wanted, lambda each: each[0][0]):
            blobs += self.read(source, [(person, fields) for (_, person), fields in own])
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

    A day that has several senders also has each one's own samples, under `copy_name`, which
    `load` and `save` take in place of a sensor.

    A cross-day model's last week or two are under `/1`, so that a batch seldom writes the rest.

    Both are rows as `packing.py` packs them. Samples are filed by UTC day, so that a late change
    of zone moves none. A day's mark numbers its layout among the sensor's `earlier_dtypes` and
    `dtype`. A field moves to the newest form when it is next written.

    An older day is `EVICTED`, and read from the archive. It is in Redis again once it is saved.
    What an enrolment has come to exclude stays until it expires, so readers must apply the consent.
    """

    name = "samples"

    def load(
        self,
        people: People,
        days: Mapping[str, Ints],
        within: Mapping[str, Intervals] | None = None,
    ) -> dict[str, Rows]:
        """Return, by sensor, the rows of its sorted UTC days. It may raise ArchiveError.

        `within` has an interval for each day, outside which its rows may be left out.
        """
        blobs = self.read_days(people, {f"{name}/": some for name, some in days.items()})
        found = {}
        for name, some in days.items():
            own, origins = blobs[f"{name}/"], some * DAY
            start, end = within[name] if within else (origins, origins + DAY)
            sensor = SENSORS[sensor_of(name)]
            dtypes = (*sensor.earlier_dtypes, sensor.dtype)
            found[name] = rows = _unpack(own, dtypes, origins, (start, end))
            if EVICTED in own:
                evicted = some[[blob == EVICTED for blob in own]]
                parts = [rows, *_from_archive(people, name, evicted)]
                rows = join_rows([bytes_of(part) for part in parts], rows.dtype)
                found[name] = in_time_order(rows)
        return found

    def days_by_sensor(self, source: Reader, participant: str) -> dict[str, Ints]:
        """Return the sorted UTC days of each sensor that has any."""
        found = self._days_by_name(source, participant)
        return {name: found[name] for name in SENSORS if name in found}

    def _days_by_name(self, source: Reader, participant: str) -> dict[str, Ints]:
        found: defaultdict[str, list[int]] = defaultdict(list)
        for field in self.fields(source, participant):
            name, _, day = field.partition("/")
            found[name].append(int(day))
        return {name: np.sort(days) for name, days in found.items() if sensor_of(name) in SENSORS}

    def of(
        self, source: Reader, participant: str, sensor: str, days: Ints, consent: Consent
    ) -> Rows:
        """Return those of one person's rows of sorted UTC days that a consent allows."""
        days = days[_allowed_ms(consent, sensor, days) > 0]
        rows = self.load([(source, participant)], {sensor: days})[sensor]
        return rows.compress(consent.allows_each(sensor, rows["time"]))

    def save(self, people: Writable, sensor: str, rows: Rows, days: Ints) -> None:
        """Replace sorted UTC days with their part of the sorted `rows`, which may be none."""
        from .packing import pack

        time, origins, mark = (
            rows["time"],
            days * DAY,
            _PACKED + len(SENSORS[sensor_of(sensor)].earlier_dtypes),
        )
        blobs = pack(rows, rank(time, origins), rank(time, origins + DAY), origins, mark)
        self.write_days(people, f"{sensor}/", days, blobs)

    def load_summaries(self, people: People, slots: Mapping[str, Ints]) -> dict[str, Rows]:
        """Return, by model, all summaries of the people in its sorted slots, in order of day."""
        fields = {f"{model}/": _summary_fields(some) for model, some in slots.items()}
        blobs, found = self.read_days(people, fields), {}
        for model, some in slots.items():
            origins, dtypes = some.repeat(2) * STRIDE_DAYS, [_MODELS[model].dtype]
            found[model] = _unpack(
                blobs[f"{model}/"], dtypes, origins, (origins, origins + STRIDE_DAYS)
            )
        return found

    def save_summaries(self, people: Writable, model: str, summaries: Rows, slots: Ints) -> None:
        """Replace all summaries of the people in sorted slots. They must be in order of day."""
        from .packing import pack

        day, origins = np.append(summaries["day"], 0), slots * STRIDE_DAYS
        first, after = day[:-1].searchsorted([origins, origins + STRIDE_DAYS])
        newest = np.maximum(day[after - 1] - origins, 0)
        recent = day[:-1].searchsorted(origins + np.maximum(newest - newest % 7 - 7, 0))
        first, after = np.array([first, recent]).T.ravel(), np.array([recent, after]).T.ravel()
        blobs = pack(summaries, first, after, origins.repeat(2), _PACKED)
        fields = _summary_fields(slots)
        (stored,) = self.read_days(people, {f"{model}/": fields}).values()
        is_new = [blob != before for blob, before in zip(blobs, stored, strict=True)]
        self.write_days(people, f"{model}/", fields[is_new], select(blobs, is_new))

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
        for name, days in self._days_by_name(commit, participant).items():
            sensor = sensor_of(name)
            allowed = np.max([_allowed_ms(consent, sensor, days) for consent in consents], axis=0)
            for day in days[allowed < DAY].tolist():
                commit.watch(key, f"{name}/{day}")
            rows = self.load(people, {name: days[(allowed > 0) & (allowed < DAY)]})[name]
            stays = np.any([each.allows_each(sensor, rows["time"]) for each in consents], axis=0)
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


def copy_name(sensor: str, sender: str) -> str:
    """Return the name under which a sender's own samples of a sensor are stored."""
    return f"{sensor}+{sender}"


def sensor_of(name: str) -> str:
    """Undo `copy_name`. Any other name is returned as it is."""
    return name.partition("+")[0]


def current_consent(source: Reader, participant: str, timezone: str) -> Consent:
    """Return what a participant's enrolment allows in their own zones, given the study's."""
    zones = zone_history(timezone, SENSOR_STATE.of(source, participant))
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
            rows = read_samples(SENSORS[sensor_of(sensor)], stream)
        rows = between(rows, np.array(some) * DAY, (np.array(some) + 1) * DAY)
        rows["time"] += slot * STRIDE
        yield rows


def _unpack(
    blobs: Sequence[bytes | None], dtypes: Sequence[np.dtype[Any]], origins: Ints, within: Intervals
) -> Rows:
    """Return stored rows in the last of the layouts that they may have."""
    from .packing import unpack

    mark = _PACKED + len(dtypes) - 1
    newest = [b"" if not b else b if b[0] == mark else _converted(b, dtypes) for b in blobs]
    return unpack(newest, dtypes[-1], origins, *within)


def _converted(blob: bytes, dtypes: Sequence[np.dtype[Any]]) -> bytes:
    """Pack in the newest layout what an earlier release stored. What it lacks reads as 0.

    Formats 1 and 2 have whole rows under Zstandard, after their layout's number unless that is 0.
    Each `time` there is the milliseconds since the row before, or since the day began.
    """
    from .packing import pack, unpack

    if blob == EVICTED:
        return b""
    layout, zero = 0 if blob[0] == _FRAME_START else blob[0] % _PACKED, np.zeros(1, np.int64)
    if layout >= len(dtypes):
        raise ValueError("These samples were stored by a later release of Lowtide.")
    if blob[0] >= _PACKED:
        stored = unpack([blob], dtypes[layout], zero, zero, zero + STRIDE)
    else:
        frame = blob if blob[0] == _FRAME_START else blob[1:]
        stored = np.frombuffer(
            zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress(frame),
            dtypes[layout],
        )
    rows = np.zeros(len(stored), dtype=dtypes[-1])
    for name in set(stored.dtype.names or ()) & set(rows.dtype.names or ()):
        rows[name] = stored[name].cumsum() if name == "time" and blob[0] < _PACKED else stored[name]
    return pack(rows, zero, zero + len(rows), zero, _PACKED + len(dtypes) - 1)[0] or b""


def _columns(rows: Rows) -> dict[str, list[Any]]:
    return {name: rows[name].tolist() for name in rows.dtype.names or ()}
