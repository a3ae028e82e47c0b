"""Says what files were understood to hold, so that a misreading is seen.

Daily values come from the features' own code, run on these files alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import count, groupby
from math import inf, isnan
from os import SEEK_END
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from lowtide.change.glossary import CLOCK
from lowtide.config import Study
from lowtide.events.columns import SensorColumns
from lowtide.events.inputs import (
    DAY_MS,
    DailyFeatures,
    Enrolment,
    Event,
    Label,
    Post,
    SensorEvent,
    milliseconds,
    type_of,
)
from lowtide.events.label_dates import label_date
from lowtide.features.catalog import SENSORS, Catalog
from lowtide.features.offline import DIGEST, compute_rows
from lowtide.features.participants import Participants, SensorState
from lowtide.features.timeline import WHOLE_DAY
from lowtide.importers import Source
from lowtide.importers.fitbit.totals import Total, vendor_totals
from lowtide.importers.fitbit.wall_clock import date_at, whole_day
from lowtide.wording import counted

_SHOWN = 3
_LISTED = 20
_VALUES_SHOWN = 8
_SHOWN_FEATURES = {
    "screen": ("screen_unlock_count", "screen_unlock_minutes"),
    "call": ("call_incoming_count", "call_outgoing_count", "call_missed_count"),
    "location": ("location_distance_m", "location_place_count"),
    "sleep": ("sleep_main_asleep_minutes", "sleep_main_bedtime_minute"),
    "heart_rate": ("heart_rate_wear_minutes", "heart_rate_mean_bpm"),
    "battery": ("battery_charge_count", "battery_discharge_minutes"),
    "message": ("message_received_count", "message_sent_count"),
}
"""Of any other sensor, the first feature after its coverage is shown."""
# Vendors round minutes, and their totals of real days are up to 0.3% off their own samples.
_TOLERANCE = 0.01


class _Block(NamedTuple):
    """One event's rows in the temporary file, and the earliest of their times."""

    offset: int
    size: int
    first: int


class Inspection(ExitStack):
    """Is shown each event of a command's files, and then describes them. Use it in a `with` block.

    It compares the vendors' daily totals in any case, and prepares a `preview` only `in_full`.
    Samples wait in a temporary file that has no name.
    """

    def __init__(self, sources: Sequence[Source], study: Study, *, in_full: bool = False) -> None:
        super().__init__()
        self._sources, self._study, self._in_full = sources, study, in_full
        self._spool = self.enter_context(TemporaryFile())  # noqa: SIM115
        self._blocks: defaultdict[tuple[str, str], list[_Block]] = defaultdict(list)
        self._arrivals = count(1)
        self._seen: defaultdict[str, dict[str, _Seen]] = defaultdict(dict)
        self._imported: dict[str, None] = {}

    def see(self, event: Event) -> None:
        person, kind = event.participant, type_of(event)
        is_shown = self._in_full and self._note(event)
        if isinstance(event, SensorEvent) and (is_shown or (person, kind) in self._totals):
            slot = np.zeros(1, np.int64)
            rows = SensorColumns.of([event], slot, slot).rows(slot + next(self._arrivals), DIGEST)
            offset = self._spool.seek(0, SEEK_END)
            size = self._spool.write(rows.tobytes())
            self._blocks[person, kind].append(_Block(offset, size, rows["time"].min()))

    def comparison(self) -> Iterator[str]:
        """Yield lines that say on which days the vendors' totals differ from the features."""
        compared, differing = 0, []
        for (person, sensor), totals in self._totals.items():
            values = self._values(person, sensor)
            compared += len(totals)
            for total in totals:
                ours = values.get(total.date, {}).get(total.feature, np.nan)
                if not abs(np.nan_to_num(ours) - total.value) <= 1 + _TOLERANCE * total.value:
                    differing.append(
                        f"  {person}, {total.date}: {total.feature} is "
                        f"{_written(total.feature, ours)}, and {total.value:,.0f} by the vendor"
                    )
        if compared:
            yield (
                f"Compared {counted(compared, 'daily total')} of the vendor's with Lowtide's, and "
                f"{len(differing) or 'none'} {'differ' if differing[1:] else 'differs'}."
            )
        yield from differing

    def preview(self) -> Iterator[str]:
        """Yield lines with the people, their zones and dates, and a few values of each kind."""
        people = sorted({person for seen in self._seen.values() for person in seen})
        yield f"{counted(len(people), 'participant')}: {_listed(people) or 'none'}."
        yield f"Days, and times with no offset, are in {self._study.timezone}."
        elsewhere = defaultdict(list)
        for person in people:
            for zone in {name for _, name in self._zones(person)} - {self._study.timezone}:
                elsewhere[zone].append(person)
        for zone, there in sorted(elsewhere.items()):
            yield f"  {zone} holds for some or all days of {_listed(there)}."
        for kind, seen in self._seen.items():
            days = [self._date(person, time) for person, each in seen.items() for time in each.span]
            when = f", from {min(days)} to {max(days)}" if days else ""
            yield f"{kind}: {counted(len(seen), 'participant')}{when}."
            for person in [*seen][:_SHOWN]:
                yield from (f"  {person}, {line}" for line in self._examples(person, kind))
        if names := [*self._imported]:
            yield f"{counted(len(names), 'imported feature')}: {', '.join(names)}."

    @cached_property  # Not before the first event, since the study's zones are added until then.
    def _totals(self) -> dict[tuple[str, str], list[Total]]:
        def key(total: Total) -> tuple[str, str]:
            return total.participant, total.feature.partition("_")[0]

        totals = sorted(vendor_totals(self._sources, self._study.timezone), key=key)
        return {each: [*own] for each, own in groupby(totals, key)}

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._study.features)

    def _note(self, event: Event) -> bool:
        """Widen the dates of an event's kind and person, and tell whether they are to be shown."""
        of_kind = self._seen[type_of(event)]
        seen = of_kind.setdefault(event.participant, _Seen(len(of_kind) < _SHOWN))
        if isinstance(event, SensorEvent):
            seen.add([milliseconds(sample.time) for sample in event.samples])
        elif isinstance(event, Post):
            seen.add([milliseconds(event.time)])
        elif isinstance(event, Label | DailyFeatures) and (day := self._date_of(event)):
            zone = self._sources[0].zones.zone(event.participant, self._study.timezone)
            seen.add([whole_day(day, zone)[0]])
        if isinstance(event, DailyFeatures):
            self._imported |= dict.fromkeys(event.features)
        if isinstance(event, Label | Enrolment | DailyFeatures) and len(seen.examples) < _SHOWN:
            seen.examples.append(self._described(event))
        return seen.is_shown

    def _described(self, event: Label | Enrolment | DailyFeatures) -> str:
        if isinstance(event, DailyFeatures):
            values = [*event.features.items()][:_VALUES_SHOWN]
            shown = (f"{name} {'deleted' if v is None else f'{v:.7g}'}" for name, v in values)
            return f"{event.date} ({event.epoch}): {', '.join(shown)}"
        if isinstance(event, Enrolment):
            return f"from {event.start}" + (f" to {event.end}" if event.end else "")
        labels = self._study.labels
        answer = event.instrument, event.score, event.items
        if (total := labels.total(*answer)) is not None:
            value = labels.impossibility(*answer) or f"{event.instrument} of {total:g}"
        else:
            value = {True: "positive", False: "negative", None: "no total"}[event.positive]
        return f"{self._date_of(event) or 'no date'}: {event.task}, {value}"

    def _date_of(self, event: Label | DailyFeatures) -> date | None:
        if isinstance(event, DailyFeatures):
            return event.date
        zone = self._study.timezone
        return label_date(zone, self._sources[0].zones.state(event.participant, zone), event)

    def _examples(self, person: str, kind: str) -> list[str]:
        seen = self._seen[kind][person]
        if kind not in SENSORS:
            return seen.examples
        names = _SHOWN_FEATURES.get(kind) or self._catalog.names[self._catalog.blocks[kind]][1:2]
        # Later samples can bear on a day, as a night does that ends on the next.
        values = self._values(person, kind, until=seen.span[0] + (_SHOWN + 2) * DAY_MS)
        last = self._date(person, seen.span[0] + _SHOWN * DAY_MS)
        return [
            f"{day}: " + ", ".join(f"{name} {_written(name, own[name])}" for name in names)
            for day, own in values.items()
            if day <= last and not all(isnan(own[name]) for name in names)
        ][:_SHOWN]

    def _values(self, person: str, sensor: str, until: float = inf) -> dict[date, dict[str, Any]]:
        """Return a sensor's whole-day features by date, from events that begin before `until`."""
        content = bytearray()
        for block in (each for each in self._blocks[person, sensor] if each.first < until):
            self._spool.seek(block.offset)
            content += self._spool.read(block.size)
        people = Participants([SensorState(zones=self._zones(person))], self._study.timezone)
        rows = np.frombuffer(content, SENSORS[sensor].dtype)
        days, table = compute_rows(people, self._catalog, {sensor: rows})
        own = self._catalog.blocks[sensor]
        return {
            day: dict(zip(self._catalog.names[own], values, strict=True))
            for day, values in zip(
                days.astype("datetime64[D]").tolist(),
                table[:, WHOLE_DAY, own].tolist(),
                strict=True,
            )
        }

    def _zones(self, person: str) -> list[tuple[int, str]]:
        return [*self._sources[0].zones.history(person, self._study.timezone)]

    def _date(self, person: str, time: int) -> date:
        return date_at(time, self._sources[0].zones.zone(person, self._study.timezone))


@dataclass
class _Seen:
    """One person's events of one kind."""

    is_shown: bool
    span: tuple[int, ...] = ()
    """The first and last time, if they have any."""
    examples: list[str] = field(default_factory=list)

    def add(self, times: list[int]) -> None:
        times += self.span
        self.span = min(times), max(times)


def _written(feature: str, value: float) -> str:
    if isnan(value):
        return "empty"
    return CLOCK.number(value) if feature.endswith("_minute") else f"{value:,.0f}"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if names[_LISTED:] else ""
    return ", ".join(names[:_LISTED]) + more
