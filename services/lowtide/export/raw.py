"""Writes people's consented samples as Parquet, a file for each sensor."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lowtide.archive import parquet
from lowtide.features.catalog import SENSORS
from lowtide.store.sensors import NAMES, SAMPLES

from .selection import Person, Selection

_DAYS_AT_ONCE = 56


def write_samples(folder: Path, people: Iterable[Person], selection: Selection) -> None:
    """Write `samples_<sensor>.parquet` for each sensor that has any, by participant and time."""
    writers: dict[str, Any] = {}
    with ExitStack() as files:
        for person in people:
            enrolment, partition = person.enrolment, person.partition
            start = max(filter(None, (enrolment.start, selection.start, date(1999, 1, 1))))
            end = min(filter(None, (enrolment.end, selection.end, date(2101, 1, 1))))
            consent = replace(enrolment, start=start, end=end).consent(person.zones)
            for name, days in SAMPLES.days_by_sensor(partition, person.id).items():
                names = NAMES.of(partition, person.id, name)
                for first in range(0, len(days), _DAYS_AT_ONCE):
                    some = days[first : first + _DAYS_AT_ONCE]
                    if not len(rows := SAMPLES.of(partition, person.id, name, some, consent)):
                        continue
                    table = parquet.sample_table(SENSORS[name], person.id, rows, names)
                    table = table.select([n for n in table.column_names if n != "arrival"])
                    if name not in writers:
                        path = folder / f"samples_{name}.parquet"
                        writers[name] = files.enter_context(
                            parquet.parquet_writer(path, table.schema)
                        )
                    writers[name].write_table(table)
