"""Keeps each sender's samples apart, so that one's can be removed and all others' stay.

A sensor's UTC day mostly has one sender, and then only that is recorded. Once it has two, each also
gets a copy of its own samples, since one's may replace the other's where they are merged.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from lowtide.events.columns import SensorColumns
from lowtide.events.consent import DAILY_FEATURES
from lowtide.events.inputs import DailyFeatures
from lowtide.features.catalog import SENSORS
from lowtide.features.participants import Consent, with_runs
from lowtide.features.revise import NO_DAYS, union
from lowtide.features.samples import in_time_order, merge
from lowtide.features.timeline import DAY, STRIDE, STRIDE_DAYS, Ints, Rows, day_of, run_starts
from lowtide.store import Commit
from lowtide.store.archived import first_of_file
from lowtide.store.senders import SENDERS, UNNAMED, Sender
from lowtide.store.sensors import SAMPLES, Writable, copy_name


class SampleRecorder:
    """Records who sent a batch's samples. It must be given them before they are stored."""

    def __init__(self, people: Writable, log_times: Mapping[Commit, int]) -> None:
        self._people, self._log_times = people, log_times
        names: defaultdict[Commit, list[str]] = defaultdict(list)
        for commit, person in people:
            names[commit].append(person)
        found = (
            each
            for commit, own in names.items()
            for each in SENDERS.get_each(commit, ((person, SENDERS.field) for person in own))
        )
        self._senders = {slot: senders for slot, senders in enumerate(found) if senders}

    def add(self, columns: SensorColumns, rows: Rows) -> None:
        """Record one sensor's `rows`, on the shared axis and in the order of `columns`."""
        names = [event.sender for event in columns.events]
        if not (self._senders or any(names)):
            return
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        whose, days = columns.per_sample([*map(numbers.get, names)]), rows["time"] // DAY
        first, named = run_starts(whose, days), [*numbers]
        sent: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, day in {*zip(whose[first].tolist(), days[first].tolist(), strict=True)}:
            sent[day // STRIDE_DAYS][number].append(day % STRIDE_DAYS)
        for slot, by_number in sent.items():
            if slot not in self._senders and not any(named[number] for number in by_number):
                continue
            (commit, person), senders = self._people[slot], self._senders.setdefault(slot, {})
            markers = {
                number: SENDERS.enter(commit, senders, named[number], self._log_times[commit])
                for number in sorted(by_number)
            }
            reached = {n: _reach(columns.name, some) for n, some in by_number.items()}
            for number, marker in markers.items():
                _enter_days(commit, person, senders, columns.name, marker, reached[number])
            for number, marker in markers.items() if len(senders) > 1 else ():
                if shared := [d for d in reached[number] if _holders(senders, columns.name, d)[1:]]:
                    own = rows.compress((whose == number) & (days // STRIDE_DAYS == slot))
                    own["time"] -= slot * STRIDE
                    _add_to_copy(commit, person, columns.name, marker, in_time_order(own), shared)


def record_daily_features(
    commit: Commit, participant: str, events: Sequence[DailyFeatures], log_time: int
) -> None:
    """Enter the senders of stored events. `IMPORTED` keeps their values apart."""
    if named := [event for event in events if event.sender]:
        senders = SENDERS.of(commit, participant)
        for event in named:
            runs = senders[SENDERS.enter(commit, senders, event.sender, log_time)].days
            runs[DAILY_FEATURES] = with_runs(runs.get(DAILY_FEATURES, []), [day_of(event.date)])
        SENDERS.save(commit, {participant: senders})


def remove_samples(
    commit: Commit, participant: str, senders: dict[str, Sender], marker: str, scope: Consent
) -> dict[str, Ints]:
    """Erase one sender's samples within `scope`, and return by sensor the UTC days that had any.

    It changes `senders`, which the caller saves. It may raise ArchiveError.
    """
    people, changed = [(commit, participant)], {}
    for sensor, stored in SAMPLES.days_by_sensor(commit, participant).items():
        recorded = senders[marker].days_of(sensor) if marker in senders else NO_DAYS
        days = recorded
        if marker == UNNAMED:
            others = (each.days_of(sensor) for each in senders.values())
            days = union(recorded, np.setdiff1d(stored, union(*others)))
        days = days[(scope.since < (days + 1) * DAY) & (days * DAY < scope.until)]
        if sensor not in scope.sources or not len(days):
            continue
        is_shared = np.array([len(_holders(senders, sensor, day)) > 1 for day in days.tolist()])
        is_whole = scope.allows_each(sensor, days * DAY) & ((days + 1) * DAY <= scope.until)
        copy, had = copy_name(sensor, marker), [np.intersect1d(days[~is_shared], stored)]
        had.append(np.intersect1d(days, SAMPLES.days(commit, participant, f"{copy}/")))
        for name, own in ((sensor, ~is_shared), (copy, is_shared)):
            rows = SAMPLES.load(people, {name: days[own & ~is_whole]})[name]
            kept = rows.compress(~scope.allows_each(sensor, rows["time"]))
            SAMPLES.save(people, name, kept, days[own])
        _merge_copies(commit, participant, senders, sensor, days[is_shared])
        if marker in senders:
            senders[marker].set_days(sensor, np.setdiff1d(recorded, days[is_whole]).tolist())
        for day in days[is_shared].tolist():
            if len(left := _holders(senders, sensor, day)) == 1:
                SAMPLES.put(commit, participant, {f"{copy_name(sensor, left[0])}/{day}": None})
        if len(found := union(*had)):
            changed[sensor] = found
    return changed


def _reach(sensor: str, days: Iterable[int]) -> list[int]:
    """Return the UTC days on which samples of these days may replace others, in order."""
    margin = SENSORS[sensor].replaces_within // DAY
    return sorted({day + step for day in days for step in range(-margin, margin + 1)})


def _holders(senders: Mapping[str, Sender], sensor: str, day: int) -> list[str]:
    return [marker for marker, sender in senders.items() if sender.has(sensor, day)]


def _enter_days(
    commit: Commit,
    person: str,
    senders: dict[str, Sender],
    sensor: str,
    marker: str,
    days: Sequence[int],
) -> None:
    """Add to a sender's days. Whoever had one of them alone until now gets their copy of it."""
    if not (new := [day for day in days if not senders[marker].has(sensor, day)]):
        return
    people = [(commit, person)]
    stored = SAMPLES.read(commit, [(person, [f"{sensor}/{day}" for day in new])])
    alone: defaultdict[str, list[int]] = defaultdict(list)
    for day, blob in zip(new, stored, strict=True):
        holders = _holders(senders, sensor, day) or [UNNAMED]
        if blob and len(holders) == 1 and holders != [marker]:
            alone[holders[0]].append(day)
    for holder, some in alone.items():
        rows = SAMPLES.load(people, {sensor: np.array(some)})[sensor]
        SAMPLES.save(people, copy_name(sensor, holder), rows, np.array(some))
    for each, some in (*alone.items(), (marker, new)):
        runs = senders.setdefault(each, Sender()).days
        runs[sensor] = with_runs(runs.get(sensor, []), some)
    SENDERS.save(commit, {person: senders})


def _add_to_copy(
    commit: Commit, person: str, sensor: str, marker: str, rows: Rows, days: Sequence[int]
) -> None:
    people, copy, wanted = [(commit, person)], copy_name(sensor, marker), np.array(days)
    merged, _ = merge(SENSORS[sensor], SAMPLES.load(people, {copy: wanted})[copy], rows)
    SAMPLES.save(people, copy, merged, wanted)


def _merge_copies(
    commit: Commit, person: str, senders: Iterable[str], sensor: str, days: Ints
) -> None:
    """Make days again from their senders' copies, a file's worth at a time."""
    people, kind = [(commit, person)], SENSORS[sensor]
    weeks: defaultdict[int, list[int]] = defaultdict(list)
    for day in days.tolist():
        weeks[first_of_file(day)].append(day)
    for week in weeks.values():
        wanted = np.array(_reach(sensor, week))
        copies = SAMPLES.load(people, {copy_name(sensor, each): wanted for each in senders})
        rows = reduce(
            lambda held, new: merge(kind, held, new)[0] if len(new) else held, copies.values()
        )
        SAMPLES.save(people, sensor, rows, np.array(week))
