"""The labels that behaviour models are validated on, and records of when and how they did."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

import msgspec

from lowtide.config import Study
from lowtide.config.labels import LabelSettings
from lowtide.events import topics
from lowtide.events.inputs import Task
from lowtide.events.label_dates import DateOf
from lowtide.events.outputs import stable_id
from lowtide.relevance.answers import Answer
from lowtide.relevance.comparison import LAST_ANSWER
from lowtide.relevance.evaluation import Evaluation
from lowtide.store import Partition, Store
from lowtide.store.participants import LABELS, StoredLabel, label_that_counts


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


class Comparison(msgspec.Struct, frozen=True):
    """The models beside `last_answer` on repeated answers. A stored format, which names nobody."""

    days: int
    """How many days before each answer the models see."""
    results: dict[str, Evaluation]


def has_comparison(store: Store, task: str, basis: str) -> bool:
    """Tell whether what is kept for a task was made on `basis`."""
    return store.validation(f"{task}/{LAST_ANSWER}", basis) is not None


def keep_comparison(store: Store, task: str, basis: str, comparison: Comparison | None) -> None:
    """Replace a task's comparison. None is for a task without repeated answers."""
    name, encoded = f"{task}/{LAST_ANSWER}", msgspec.json.encode(comparison)
    while not store.keep_validation(name, basis, encoded, spent := store.spending(), spent):
        pass  # Another copy of the job has made a test meanwhile.


def read_comparisons(store: Store, study: Study) -> dict[Task, Comparison]:
    """Return the comparison of each task that has repeated answers."""
    stored = {t: store.latest_validation(f"{t}/{LAST_ANSWER}") for t in study.labels.all_tasks}
    return {
        task: found
        for task, each in stored.items()
        if each and (found := msgspec.json.decode(each, type=Comparison | None))
    }


def one_to_a_date(
    labels: Iterable[StoredLabel], date_of: DateOf, settings: LabelSettings
) -> dict[date | None, StoredLabel]:
    """Return the label that counts on each date, of one person and task, oldest first."""
    by_date = {date_of(each): each for each in sorted(labels, key=settings.precedence)}
    return dict(sorted(by_date.items(), key=lambda pair: pair[0] or date.min))


def as_answers(
    labels: Iterable[tuple[StoredLabel, bool]], date_of: DateOf, settings: LabelSettings
) -> list[Answer]:
    """Return the verdicts of `one_to_a_date`."""
    said = dict(labels)
    return [Answer(day, said[each]) for day, each in one_to_a_date(said, date_of, settings).items()]


def latest_labels(
    rosters: Mapping[Partition, Sequence[str]], study: Study, now_ms: int
) -> dict[Task, dict[str, bool]]:
    """Return, by task, whether each labelled person is positive."""
    labels: dict[Task, dict[str, bool]] = {}
    for partition, roster in rosters.items():
        for person, record in LABELS.load(partition, roster).items():
            for task, positive in verdicts(record.answers, study.labels, now_ms).items():
                labels.setdefault(task, {})[person] = positive
    return labels


def verdicts(
    answers: Mapping[str, Sequence[StoredLabel]], settings: LabelSettings, now_ms: int
) -> dict[Task, bool]:
    """Return, for each of the study's tasks on which one person has a label, what it says."""
    return {
        task: positive
        for task in settings.all_tasks
        if (answer := label_that_counts(answers.get(task, []), now_ms))
        and (positive := settings.is_positive(answer)) is not None
    }


def sensor_messages(store: Store) -> int:
    """Return how many messages of the phone and Fitbit topics the study has applied."""
    progress = (each for partition in store for each in partition.progress().items())
    return sum(each.applied for topic, each in progress if topic in topics.DEVICES)


def _digest(labels: Mapping[str, bool]) -> str:
    return stable_id(sorted(labels.items()))
