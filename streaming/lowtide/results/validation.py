"""Records when a behaviour model was last validated, and tells what has changed since."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date

import msgspec

from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.inputs import Task
from lowtide.events.outputs import stable_id
from lowtide.store import Partition, Store
from lowtide.store.participants import LABELS, label_that_counts


class TestedOn(msgspec.Struct, frozen=True):
    """The data that a model was last validated on. A stored format, which names nobody."""

    time: int
    last_day: date
    labels: str
    """One hash of all the labels."""
    messages: int
    """How many messages of sensors the study had applied."""

    def changes(self, labels: Mapping[str, bool], messages: int) -> list[str]:
        """Return which of `labels` and `days` are no longer as they were."""
        differs = {"labels": _digest(labels) != self.labels, "days": messages != self.messages}
        return [name for name, has_changed in differs.items() if has_changed]


def record_test(store: Store, name: str, labels: Mapping[str, bool], last_day: date) -> None:
    """Record that the validation of a `task/model` holds now, for the study's own `labels`."""
    found = TestedOn(store.now_ms(), last_day, _digest(labels), sensor_messages(store))
    store.keep_tested_on(name, msgspec.json.encode(found))


def read_test(store: Store, name: str) -> TestedOn | None:
    stored = store.tested_on(name)
    return msgspec.json.decode(stored, type=TestedOn) if stored else None


def latest_labels(
    rosters: Mapping[Partition, Sequence[str]], study: Study, now_ms: int
) -> dict[Task, dict[str, bool]]:
    """Return, by task, whether each labelled person is positive."""
    labels: dict[Task, dict[str, bool]] = {}
    tasks = study.labels.all_tasks
    for partition, roster in rosters.items():
        for person, record in LABELS.load(partition, roster).items():
            for task in tasks:
                answer = label_that_counts(record.answers.get(task, []), now_ms)
                if answer and (positive := study.labels.is_positive(answer)) is not None:
                    labels.setdefault(task, {})[person] = positive
    return labels


def sensor_messages(store: Store) -> int:
    """Return how many messages of the phone and Fitbit topics the study has applied."""
    progress = (each for partition in store for each in partition.progress().items())
    return sum(each.applied for topic, each in progress if topic in topics.DEVICES)


def _digest(labels: Mapping[str, bool]) -> str:
    return stable_id(sorted(labels.items()))
