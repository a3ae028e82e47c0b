"""Reads the rows that a phone uploads, with the code that reads AWARE's files."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

import msgspec
from fastapi import HTTPException

from lowtide.config import Connections, Study
from lowtide.events.decoding import whole_characters
from lowtide.importers.aware import calls
from lowtide.importers.aware.calls import State, is_ios
from lowtide.importers.aware.questionnaires import ESMS, Answer, Questionnaires
from lowtide.importers.aware.records import AwareReader, Join, Record, cells_in
from lowtide.importers.aware.tables import CALLS
from lowtide.importers.devices import DeviceMap, Loan, load_devices
from lowtide.importers.tables import Items, Parsed, Table
from lowtide.importers.tabular.cells import quoted
from lowtide.kafka.writer import SharedWriter
from lowtide.results.reader import partition_for
from lowtide.status.refusals import AWARE_UPLOAD
from lowtide.store import Store
from lowtide.store.gateway import OTHER_TABLES, CallState, count_unused, pool_call_states

from .requests import Receipt, check_count, deliver

logger = logging.getLogger(__name__)

_TABLE_NAME = re.compile(r"[A-Za-z0-9_]{1,64}")
_MAX_DEVICE_CHARACTERS = 256


class Uploads:
    """Takes phones' uploads, from any thread. Raises ValueError or OSError for a bad device map."""

    def __init__(self, connections: Connections, study: Study, writer: SharedWriter) -> None:
        self._store, self._writer = connections.open_store(), writer
        self._reader = AwareReader(study)
        self._map_path = connections.devices
        if self._map_path:
            _device_map(self._map_path)

    def take(self, name: str, device: str, data: str, platform: str | None) -> Receipt:
        """Send an upload's rows, a JSON array, to Kafka, and wait until the broker has them.

        The phone deletes its copy when we answer, so answer only after this returns.
        """
        try:
            rows = msgspec.json.decode(whole_characters(data.encode()), type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError):
            raise HTTPException(400, "`data` must be a JSON array of rows.") from None
        check_count(len(rows), "rows")
        if (table := self._reader.tables.get(name)) is None:
            shown = name if _TABLE_NAME.fullmatch(name) else OTHER_TABLES
            count_unused(self._store, shown, len(rows))
            return Receipt()
        if len(device) > _MAX_DEVICE_CHARACTERS:
            raise HTTPException(400, f"`device_id` may have {_MAX_DEVICE_CHARACTERS} characters.")
        devices = self._devices(device)
        records = (Record(n, cells_in(raw), bytes(raw).decode()) for n, raw in enumerate(rows, 1))
        used = [record for record in records if self._reader.is_used(table, record)]
        assigned = self._reader.by_owner(table, device, used, devices)
        items = (
            self._reader.read(table, owner, owned, self._join(table, owner, platform))
            for owner, owned in assigned.owned.items()
        )
        receipt = deliver(self._writer, AWARE_UPLOAD + name, chain(assigned.unowned, *items))
        if len(used) < len(rows):
            count_unused(self._store, name, len(rows) - len(used))
        if (
            assigned.is_past_loans
        ):  # It may have been lent again before anyone wrote that in the map.
            last_day = max(loan.last for loan in devices.loans(device))
            logger.warning("Device %s keeps its rows from after its last loan.", quoted(device))
            raise HTTPException(
                409, f"The device map gives this device to nobody after {last_day}."
            )
        return receipt

    def _devices(self, device: str) -> DeviceMap:
        """Return a map that has the device."""
        if self._map_path is None:
            return DeviceMap({device: [Loan(device)]})
        try:
            devices = _device_map(self._map_path)
        except (ValueError, OSError) as error:
            logger.warning("Phones are turned away until the device map is mended: %s", error)
            raise HTTPException(503, "The study's device map cannot be read.") from None
        if not devices.loans(device):
            # Filed under its own id, the data would be out of reach of its owner's withdrawal.
            logger.warning("Device %s keeps its rows until the device map has it.", quoted(device))
            raise HTTPException(409, "This device is not in the study's device map yet.")
        return devices

    def _join(self, table: Table, participant: str, platform: str | None) -> Join | None:
        if table is ESMS:
            questionnaires = self._reader.questionnaires
            return partial(whole_questionnaires, self._store, participant, questionnaires)
        return partial(whole_calls, self._store, participant, platform) if table is CALLS else None


def _device_map(path: Path) -> DeviceMap:
    """Return the map as it is on disk now, so that enrolling a phone needs no restart."""
    status = path.stat()
    return _load_version(path, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=1)
def _load_version(path: Path, version: tuple[int, int]) -> DeviceMap:
    return load_devices(path)


def whole_calls(store: Store, participant: str, platform: str | None, rows: list[Parsed]) -> Items:
    """Yield the calls that one upload completes. With no `platform`, the rows tell which it is."""
    states = [calls.state_of(row) for row in rows]
    if platform == "ios" or (platform is None and is_ios(states)):
        pooled = (State(*each) for each in _pool(store, participant, states))
        return calls.finished((state for state in pooled if state.code > 0), rows)
    return calls.combine(iter(rows))


def whole_questionnaires(
    store: Store, participant: str, questionnaires: Questionnaires, rows: list[Parsed]
) -> Items:
    """Yield the questionnaires that one upload adds to."""
    new, refused = questionnaires.answers(rows)
    yield from refused
    pooled = _pool(store, participant, [(a.time, -a.item, a.value, a.instrument) for a in new])
    known = [
        Answer(time, -code, int(value), name) for time, code, value, name in pooled if code < 0
    ]
    yield from questionnaires.labels(participant, known, new)


def _pool(store: Store, participant: str, rows: Iterable[CallState]) -> list[CallState]:
    """Add rows to those that wait in Redis for the rest of their call or questionnaire.

    Returns them all. An answer is told from a call's state by its code, which is minus its item's
    number.
    """
    return pool_call_states(partition_for(store, participant), participant, rows)
