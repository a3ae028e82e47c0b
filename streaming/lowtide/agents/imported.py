"""Stores the `daily_features` events that come on the wearables' topic."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from lowtide.events.daily_features import Fault, fault_in_study
from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import MAX_FEATURES, DailyFeatures
from lowtide.features.participants import date_in, zone_history
from lowtide.senders.samples import record_daily_features
from lowtide.store import Store
from lowtide.store.imported import IMPORTED, imported_names
from lowtide.store.sensors import SENSOR_STATE

from .features import FeatureConfig
from .runtime.batch import Batch, ConsumerRecord
from .runtime.intake import Intake

_TOO_MANY = (
    "too_many_features",
    f"A study may have {MAX_FEATURES} imported features, and this message's new names would pass "
    "that. Send null for the values of those that are not needed.",
)


def take_daily_features(
    parts: Sequence[tuple[Batch, Intake]], store: Store, config: FeatureConfig
) -> None:
    """Store or refuse each such event, and leave only the sensors' events in the intakes."""
    if parts := [(batch, intake) for batch, intake in parts if intake.columns.others]:
        names = imported_names(store)
        for batch, intake in parts:
            _take(batch, intake, names, config)


def _take(batch: Batch, intake: Intake, names: set[str], config: FeatureConfig) -> None:
    """`names` are the study's, and gain those that are stored."""
    accepted: defaultdict[str, list[DailyFeatures]] = defaultdict(list)
    states = SENSOR_STATE.load(batch.commit, intake.participants)
    zones_of = cache(lambda person: zone_history(config.timezone, states[person]))

    def fault(event: DailyFeatures, came: int) -> Fault | None:
        today = date_in(zones_of(event.participant), came)
        if found := fault_in_study(event, tuple(config.catalog.epochs), today):
            return found
        new = {name for name, value in event.features.items() if value is not None} - names
        if new and len(names) + len(new) > MAX_FEATURES:
            return _TOO_MANY
        names.update(new)
        return None

    def is_kept(event: Any, record: ConsumerRecord) -> bool:
        # Not `batch.arrival`, or a backfill would let in what was refused as in the future.
        came = record.timestamp if 0 < record.timestamp <= batch.log_time else batch.log_time
        if found := fault(event, came):
            batch.refuse(record, InvalidRecord(*found, record.value or b"", event.participant))
            intake.refused += 1
        else:
            accepted[event.participant].append(event)
        return False

    intake.keep_where(is_kept, among=intake.columns.others)
    for person, events in accepted.items():
        IMPORTED.add(batch.commit, person, events)
        record_daily_features(batch.commit, person, events, batch.log_time)
