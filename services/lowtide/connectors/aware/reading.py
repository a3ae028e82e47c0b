"""Turns a page of a table's rows into events."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from lowtide.events.inputs import Event
from lowtide.importers import RefusedRow
from lowtide.importers.aware import calls
from lowtide.importers.aware.questionnaires import ESMS, answers_in
from lowtide.importers.aware.records import JOINED_TABLES, AwareReader, DeviceRows, Record
from lowtide.importers.devices import DeviceMap
from lowtide.importers.tables import Items, Parsed
from lowtide.importers.tabular.cells import quoted

from .database import StoredTable

logger = logging.getLogger(__name__)

_NEIGHBOURS = 400
"""A device's rows on each side of a page that are looked at. An instrument has up to 200 items."""


@dataclass
class PageReader:
    """Reads the pages of one poll. With no map of `devices`, a device's id is its participant."""

    reader: AwareReader
    devices: DeviceMap | None
    _unmapped: set[str] = field(default_factory=set)

    def read(
        self, stored: StoredTable, records: list[Record], last_read: int
    ) -> Iterator[Event | RefusedRow]:
        """Read rows in order of id. The table has been read up to `last_read`, these included."""
        by_device = defaultdict(list)
        for record in records:
            if self.reader.is_used(stored.table, record):
                by_device[str(record.cells["device_id"])].append(record)
        for written, own in by_device.items():
            device = written.strip()
            if not device or (self.devices and not self.devices.loans(device)):
                self._warn_unmapped(device)
                continue
            assigned = self.reader.by_owner(stored.table, device, own, self.devices)
            if assigned.lent_until:
                self._warn_unmapped(device)
            near = []
            if stored.table in JOINED_TABLES:  # The database itself remembers their other rows.
                near += stored.rows(0, own[0].line - 1, _NEIGHBOURS, [written], from_end=True)
                near += stored.rows(own[-1].line + 1, last_read, _NEIGHBOURS, [written])
            others = self.reader.by_owner(stored.table, device, near, self.devices)
            yield from assigned.events(partial(self._join, others))

    def _join(self, others: DeviceRows, participant: str, rows: list[Parsed]) -> Items:
        known = others.owned[participant]
        if others.table is ESMS:
            questionnaires = self.reader.questionnaires
            return questionnaires.labels(participant, answers_in(known), answers_in(rows))
        states = [calls.state_of(row) for row in known]
        if calls.is_ios([*states, *map(calls.state_of, rows)]):
            return calls.finished(states, rows)
        return calls.android(rows)

    def _warn_unmapped(self, device: str) -> None:
        if device not in self._unmapped:
            self._unmapped.add(device)
            logger.warning("Rows of device %s wait until the device map has them.", quoted(device))
