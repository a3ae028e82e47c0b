"""Reads the rows that a phone uploads, with the code that reads AWARE's files."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path

import msgspec
from fastapi import HTTPException

from lowtide.config import Connections, Study
from lowtide.events.decoding import InvalidRecord, whole_characters
from lowtide.importers import RefusedRow
from lowtide.importers.aware import calls
from lowtide.importers.aware.calls import State, is_ios
from lowtide.importers.aware.questionnaires import ESMS, Answer, answers_in
from lowtide.importers.aware.records import AwareReader, Record, cells_in
from lowtide.importers.batches import Items, Parsed
from lowtide.importers.devices import DeviceMap, load_devices
from lowtide.importers.tabular.cells import without_cells
from lowtide.kafka.withdrawals import Withdrawals
from lowtide.kafka.writer import SharedWriter
from lowtide.results.reader import partition_for
from lowtide.status.refusals import AWARE_UPLOAD
from lowtide.store.gateway import OTHER_TABLES, CallState, count_unused, pool_call_states
from lowtide.store.senders import REFUSAL, sender_marker

from .requests import Receipt, check_count, deliver

logger = logging.getLogger(__name__)

_TABLE_NAME = re.compile(r"[A-Za-z0-9_]{1,64}")
_MAX_DEVICE_CHARACTERS = 256


class Uploads:
    """Takes phones' uploads, from any thread. Raises ValueError or OSError for a bad device map."""

    def __init__(self, connections: Connections, study: Study, writer: SharedWriter) -> None:
        self._store, self._writer = connections.open_store(), writer
        self._reader, self._purge_after_days = AwareReader(study), study.purge_after_days
        self._map_path, self._withdrawals = connections.devices, Withdrawals(connections)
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
        sender = assigned.sender
        wrong = self._withdrawals.taken_back(assigned.owned, sender) if sender else set()
        for owner in wrong:
            line = assigned.owned.pop(owner)[0].line
            assigned.refused.append(RefusedRow(line, InvalidRecord(*REFUSAL, b"", owner)))
        join = (
            partial(self._questionnaires, sender)
            if table is ESMS
            else partial(self._calls, sender, platform)
        )
        receipt = deliver(self._writer, AWARE_UPLOAD + name, assigned.events(join))
        if len(used) < len(rows):
            count_unused(self._store, name, len(rows) - len(used))
        if wrong:  # The phone keeps its rows, for whoever a mended map gives them to.
            raise HTTPException(
                409, "This device was taken back from its holder in the device map."
            )
        # It may have been lent again before anyone wrote that in the map.
        if last_day := assigned.lent_until:
            logger.warning("A phone keeps its rows from after its last loan in the device map.")
            raise HTTPException(
                409, f"The device map gives this device to nobody after {last_day}."
            )
        return receipt

    def _devices(self, device: str) -> DeviceMap | None:
        """Return the study's map, if it has one. The map must have the device."""
        if self._map_path is None:
            return None
        try:
            devices = _device_map(self._map_path)
        except (ValueError, OSError) as error:
            logger.warning("Phones are turned away until the device map is mended: %s", error)
            raise HTTPException(503, "The study's device map cannot be read.") from None
        if not devices.loans(device):
            # Filed under its own id, the data would be out of reach of its owner's withdrawal.
            logger.warning("A phone keeps its rows until the device map has it.")
            raise HTTPException(409, "This device is not in the study's device map yet.")
        return devices

    def _calls(
        self, sender: str | None, platform: str | None, participant: str, rows: list[Parsed]
    ) -> Items:
        """Yield the calls that an upload completes. With no `platform`, its rows tell which."""
        states = [calls.state_of(row) for row in rows]
        if platform == "ios" or (platform is None and is_ios(states)):
            pooled = (State(*each) for each in self._pool(sender, participant, states))
            return calls.finished((state for state in pooled if state.code > 0), rows)
        return calls.whole_log(rows)

    def _questionnaires(self, sender: str | None, participant: str, rows: list[Parsed]) -> Items:
        """Yield the questionnaires that an upload adds to."""
        new = answers_in(rows)
        pooled = self._pool(
            sender, participant, [(a.time, -a.item, a.value, a.instrument) for a in new]
        )
        known = [
            Answer(time, -code, int(value), name) for time, code, value, name in pooled if code < 0
        ]
        return self._reader.questionnaires.labels(participant, known, new)

    def _pool(
        self, sender: str | None, participant: str, rows: Iterable[CallState]
    ) -> list[CallState]:
        """Add rows to those that wait in Redis for the rest of their call or questionnaire.

        Returns them all. An answer is told from a call's state by its code, which is minus its
        item's number.
        """
        partition = partition_for(self._store, participant)
        if partition.withdrawn([participant]):  # Even a write that is undone reaches Redis's file.
            return list(rows)
        marker = sender_marker(partition, sender)
        return pool_call_states(partition, participant, rows, self._purge_after_days, marker)


def _device_map(path: Path) -> DeviceMap:
    """Return the map as it is on disk now, so that enrolling a phone needs no restart."""
    status = path.stat()
    return _load_version(path, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=1)
def _load_version(path: Path, version: tuple[int, int]) -> DeviceMap:
    try:
        return load_devices(path)
    except ValueError as error:  # It is logged, and no withdrawal reaches a log.
        raise ValueError(without_cells(error)) from None
