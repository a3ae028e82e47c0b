"""Reads a study's current results from Redis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import TYPE_CHECKING

from lowtide.events.inputs import moment
from lowtide.events.outputs import BehaviorScore, Review, TextScore, stable_id
from lowtide.events.topics import partition_of
from lowtide.features.catalog import Catalog
from lowtide.features.offline import feature_frame
from lowtide.store import Partition, Store
from lowtide.store.cases import Case
from lowtide.store.features import FeatureArchive
from lowtide.store.keys import Shelf
from lowtide.store.records import JUDGEMENTS, WRITING, Outcome, Writing

if TYPE_CHECKING:
    import pandas as pd


class Results:
    """Everything comes a person at a time, in order of id."""

    def __init__(self, store: Store, participants: Iterable[str] | None = None) -> None:
        if participants is None:
            people = [(person, partition) for partition in store for person in partition.roster()]
        else:
            people = [(person, home_of(store, person)) for person in participants]
            for person, partition in people:
                if not partition.knows(person):
                    raise ValueError(f"The study has no participant {person!r}.")
        self._people: dict[str, Partition] = dict(sorted(people, key=itemgetter(0)))

    def features(self, catalog: Catalog) -> Iterator[pd.DataFrame]:
        for person, partition in self._people.items():
            days, table = FeatureArchive(partition, catalog.names).read_person(person)
            if len(days):
                yield feature_frame([person] * len(days), days, table, catalog.names)

    def text_scores(self) -> Iterator[TextScore]:
        for person, partition in self._people.items():
            yield from text_scores(person, WRITING.load(partition, [person])[person])

    def behavior_scores(self) -> Iterator[BehaviorScore]:
        for person, partition in self._people.items():
            for name, outcome in sorted(
                JUDGEMENTS.load(partition, [person])[person].outcomes.items()
            ):
                task, model = name.split("/")
                yield behavior_score(person, task, model, outcome)

    def alerts(self) -> Iterator[bytes]:
        """Yield every alert ever raised, as it was published."""
        for person, partition in self._people.items():
            yield from partition.fetch_all(Shelf.ALERTS, person).values()

    def reviews(self) -> Iterator[Review]:
        for person, partition in self._people.items():
            for alert_id, case in sorted(partition.cases(person).items()):
                yield from reviews(person, alert_id, case)


def home_of(store: Store, participant: str) -> Partition:
    return store.partition(partition_of(participant, store.partitions))


def has_withdrawn(store: Store, participant: str | None) -> bool:
    return participant is not None and bool(home_of(store, participant).withdrawn([participant]))


def is_enrolled(store: Store, participant: str) -> bool:
    return home_of(store, participant).knows(participant)


def text_scores(participant: str, writing: Writing) -> Iterator[TextScore]:
    for task, reading in writing.readings.items():
        yield TextScore(
            participant=participant,
            task=task,
            model=writing.models[task],
            posts=reading.posts,
            positive=reading.positive,
            negative=reading.negative,
            score=reading.positive - reading.negative,
            statistic=reading.statistic,
        )


def reviews(participant: str, alert_id: str, case: Case) -> list[Review]:
    return [
        Review(
            id=stable_id(alert_id, number, decision.time),
            alert_id=alert_id,
            alert_kind=case.kind,
            participant=participant,
            task=case.task,
            number=number,
            decision=decision.verdict,
            note=decision.note,
            reviewer=decision.reviewer,
            time=moment(decision.time),
        )
        for number, decision in enumerate(case.decisions, 1)
    ]


def behavior_score(participant: str, task: str, model: str, outcome: Outcome) -> BehaviorScore:
    return BehaviorScore(
        participant=participant,
        task=task,
        model=model,
        as_of=outcome.as_of,
        score=outcome.score,
        positive=outcome.positive,
        reason=outcome.reason,
        beats_chance=outcome.beats_chance,
    )
