"""Reads a study's current results from Redis, with features in Lowtide's layout or in RAPIDS'."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date
from itertools import product
from operator import itemgetter
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from lowtide.events.alerts import Alert, stored_id
from lowtide.events.outputs import BehaviorScore, Review, TextScore
from lowtide.events.topics import partition_of
from lowtide.features.catalog import Catalog, Table
from lowtide.features.offline import feature_frame
from lowtide.features.participants import zone_history
from lowtide.features.timeline import Ints, Zones, day_of
from lowtide.store import Partition, Store
from lowtide.store.alerts import ALERTS
from lowtide.store.features import FeatureStore
from lowtide.store.job import JOB_STATE
from lowtide.store.post_ids import pseudonymous_alert
from lowtide.store.posts import TEXT_STATE
from lowtide.store.reviews import REVIEWS
from lowtide.store.sensors import SENSOR_STATE

from .safety_log import SafetyEntry, safety_log

if TYPE_CHECKING:
    import pandas as pd

Layout = Literal["long", "rapids"]


class ResultReader:
    """Yields the results of some participants, or all, one participant at a time in order of id.

    Raises ValueError for a participant who is not in the study.
    """

    def __init__(self, store: Store, participants: Iterable[str] | None = None) -> None:
        if participants is None:
            people = [(person, partition) for partition in store for person in partition.roster()]
        else:
            people = [(person, partition_for(store, person)) for person in participants]
            for person, partition in people:
                if not partition.knows(person):
                    raise ValueError(f"The study has no participant {person!r}.")
        self._people: dict[str, Partition] = dict(sorted(people, key=itemgetter(0)))

    def people(self) -> Iterator[tuple[str, Partition]]:
        return iter(self._people.items())

    def features(self, catalog: Catalog) -> Iterator[pd.DataFrame]:
        return (table.frame() for table in feature_tables(self, catalog, "long") if len(table.days))

    def text_scores(self) -> Iterator[TextScore]:
        for person, partition in self._people.items():
            yield from TEXT_STATE.of(partition, person).scores(person)

    def behavior_scores(self) -> Iterator[BehaviorScore]:
        for person, partition in self._people.items():
            job_state = JOB_STATE.of(partition, person)
            for name, outcome in sorted(job_state.outcomes.items()):
                task, model = name.split("/")
                yield outcome.message(person, task, model)

    def alerts(self) -> Iterator[bytes]:
        """Yield every alert ever raised, as JSON, with each person's in order of id."""
        for person, partition in self._people.items():
            stored = partition.read_all(ALERTS.key(partition, person))
            yield from (stored[alert_id] for alert_id in sorted(stored))

    def reviews(self) -> Iterator[Review]:
        for person, partition in self._people.items():
            for alert_id, review in sorted(REVIEWS.all(partition, person).items()):
                yield from review.messages(person, alert_id)

    def safety_log(self) -> Iterator[SafetyEntry]:
        for person, partition in self._people.items():
            yield from safety_log(partition, person)


def partition_for(store: Store, participant: str) -> Partition:
    return store.partition(partition_of(participant, store.partitions))


def has_withdrawn(store: Store, participant: str | None) -> bool:
    return participant is not None and bool(
        partition_for(store, participant).withdrawn([participant])
    )


def zones_of(store: Store, timezone: str, participant: str) -> Zones:
    """Return a participant's zones, given the study's."""
    return zone_history(timezone, SENSOR_STATE.of(partition_for(store, participant), participant))


def is_known(store: Store, participant: str) -> bool:
    return partition_for(store, participant).knows(participant)


def current_version(store: Store, alert: Alert) -> Alert | None:
    """Return an alert from Kafka as it is now stored, or None if its participant has withdrawn.

    The stored one has the events that have joined it, and lacks any text that its writer has since
    deleted. For a message that joins an alert, it is that whole alert under the message's id.
    """
    person, partition = alert.participant, partition_for(store, alert.participant)
    if whole := ALERTS.get(partition, person, stored_id(alert.id)):
        return whole if whole.id == alert.id else replace(whole, id=alert.id, joins=whole.id)
    return None if has_withdrawn(store, person) else pseudonymous_alert(partition, alert)


def current_versions(store: Store, messages: Iterable[Alert]) -> list[Alert]:
    """Return the `current_version` of each alert once, for the first of its messages."""
    firsts: dict[str, Alert] = {}
    for message in messages:
        firsts.setdefault(stored_id(message.id), message)
    return [alert for first in firsts.values() if (alert := current_version(store, first))]


def column_names(catalog: Catalog, layout: Layout) -> list[str]:
    """Return the features' names in a layout.

    What RAPIDS has no name for keeps ours, and so does what the study has imported under RAPIDS'.
    """
    taken = {None, *catalog.names}
    return [
        (layout == "rapids" and each.rapids not in taken and each.rapids) or each.name
        for each in catalog.features
    ]


class FeatureTable(NamedTuple):
    """One person's features in a layout, with a row for each day and epoch."""

    participant: str
    days: Ints
    values: Table
    catalog: Catalog
    layout: Layout

    def keys(self) -> dict[str, list[str]]:
        """Return the columns that say when each row is, as text."""
        dates, epochs = self.days.astype("datetime64[D]"), self.catalog.epochs
        if self.layout == "long":
            rows = list(product(dates.astype(str).tolist(), epochs))
            return {"date": [day for day, _ in rows], "epoch": [epoch for _, epoch in rows]}
        # As in RAPIDS' `all_sensor_features.csv`.
        labels = ["daily" if epoch == "day" else epoch for epoch in epochs] * len(dates)
        seconds = (np.array([*epochs.values()]) // 1000 - (0, 1)).astype("timedelta64[s]")
        starts, ends = (
            [time.replace("T", " ") for time in (dates[:, None] + edge).astype(str).flat]
            for edge in seconds.T
        )
        return {
            "local_segment": list(map("{}#{},{}".format, labels, starts, ends)),
            "local_segment_label": labels,
            "local_segment_start_datetime": starts,
            "local_segment_end_datetime": ends,
        }

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        names = column_names(self.catalog, self.layout)
        people, epochs = [self.participant] * len(self.days), [*self.catalog.epochs]
        long = feature_frame(people, self.days, self.values, names, epochs)
        if self.layout == "long":
            return long
        segments = pd.DataFrame(self.keys(), dtype="str")
        return pd.concat([segments, long[names], long["participant"].rename("pid")], axis=1)


def feature_tables(
    results: ResultReader,
    catalog: Catalog,
    layout: Layout,
    start: date | None = None,
    end: date | None = None,
) -> Iterator[FeatureTable]:
    """Yield a table with the columns and no rows, then one per person, from `start` to `end`."""
    yield FeatureTable("", np.empty(0, np.int64), catalog.empty_table(0), catalog, layout)
    for person, partition in results.people():
        days, values = FeatureStore(partition, catalog.names, catalog.epochs).read_person(person)
        if len(days):
            chosen = (day_of(start or date.min) <= days) & (days <= day_of(end or date.max))
            yield FeatureTable(person, days[chosen], values[chosen], catalog, layout)
