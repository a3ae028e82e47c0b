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
from lowtide.importers.aware.calls import is_ios
from lowtide.importers.aware.questionnaires import ESMS
from lowtide.importers.aware.records import AwareReader, Record
from lowtide.importers.aware.tables import CALLS
from lowtide.importers.devices import DeviceMap, Loan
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
            devices = self.devices or DeviceMap({device: [Loan(device)]})
            if not device or not devices.loans(device):
                self._warn_unmapped(device)
                continue
            assigned = self.reader.by_owner(stored.table, device, own, devices)
            if assigned.is_past_loans:
                self._warn_unmapped(device)
            yield from assigned.unowned
            if stored.table is not CALLS and stored.table is not ESMS:
                for owner, rows in assigned.owned.items():
                    yield from self.reader.read(stored.table, owner, rows)
                continue
            # The database itself remembers the rest of a call or a questionnaire.
            near = stored.rows(0, own[0].line - 1, _NEIGHBOURS, [written], from_end=True)
            near += stored.rows(own[-1].line + 1, last_read, _NEIGHBOURS, [written])
            others = self.reader.by_owner(stored.table, device, near, devices).owned
            for owner, rows in assigned.owned.items():
                known = self.reader.parsed(stored.table, owner, others[owner])
                join = _calls if stored.table is CALLS else partial(self._labels, owner)
                yield from self.reader.read(stored.table, owner, rows, partial(join, known))

    def _labels(self, participant: str, known: list[Parsed], rows: list[Parsed]) -> Items:
        questionnaires = self.reader.questionnaires
        new, refused = questionnaires.answers(rows)
        yield from refused
        yield from questionnaires.labels(participant, questionnaires.answers(known)[0], new)

    def _warn_unmapped(self, device: str) -> None:
        if device not in self._unmapped:
            self._unmapped.add(device)
            logger.warning("Rows of device %s wait until the device map has them.", quoted(device))


def _calls(known: list[Parsed], rows: list[Parsed]) -> Items:
    states = [calls.state_of(row) for row in known]
    if is_ios([*states, *map(calls.state_of, rows)]):
        return calls.finished(states, rows)
    return calls.android(rows)
