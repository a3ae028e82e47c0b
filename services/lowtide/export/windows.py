"""`windows.csv`: each dated answer beside what came before it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from lowtide.config import Study
from lowtide.config.instruments import plain_name
from lowtide.features.catalog import SENSORS, Catalog
from lowtide.features.timeline import WHOLE_DAY, Floats, Ints, day_of
from lowtide.features.valid_days import only_valid
from lowtide.results.reader import Layout, column_names
from lowtide.results.text_scores import AfterPost, text_histories
from lowtide.ss3.policies import Detector
from lowtide.status.first_days import first_days
from lowtide.store import Store
from lowtide.store.features import FeatureStore
from lowtide.store.posts import POSTS, TEXT_STATE
from lowtide.store.sensors import SENSOR_STATE

from .analysis import LabelRow
from .selection import Person, Selection
from .writing import spelled


class Column(NamedTuple):
    name: str
    unit: str
    definition: str


class _Sent(Struct):
    """The few fields of `SensorState` and `TextState` that say what a person has sent."""

    latest: dict[str, int] = {}
    last_post: tuple[int, str] | None = None
    models: dict[str, str] = {}


class Windows:
    """The table's rows, and its columns of posts and features.

    Those columns follow from what the whole study has sent, so that no filter changes them.
    """

    def __init__(
        self, store: Store, study: Study, catalog: Catalog, detectors: Mapping[str, Detector]
    ) -> None:
        self._study, self._catalog, self._detectors = study, catalog, detectors
        sent = [
            each
            for partition in store
            for record in (SENSOR_STATE, TEXT_STATE)
            for _, each in record.everyones_as(partition, _Sent)
        ]
        self._has_posts = any(each.last_post for each in sent)
        self._tasks = sorted({task for each in sent if each.last_post for task in each.models})
        is_kept = np.ones(len(catalog.names), dtype=bool)
        for sensor in SENSORS.keys() - {sensor for each in sent for sensor in each.latest}:
            is_kept[catalog.blocks[sensor]] = False
        self._kept = np.flatnonzero(is_kept)

    def columns(self, layout: Layout) -> Iterator[Column]:
        """Yield the columns that follow those of `COLUMNS`."""
        if self._has_posts:
            yield Column("posts", "", "How many posts they wrote in the window.")
        for task in self._tasks:
            yield Column(
                f"text_{task}_score",
                "",
                f"The mean, over the window's posts, of a post's positive less its negative sum by "
                f"the {task} model. Posts in a language without a model, or edited on or after "
                "the answer's date, are left out. Empty if that leaves none, or if the person was "
                "not being read.",
            )
        names = column_names(self._catalog, layout)
        for number, epoch in enumerate([*self._catalog.epochs][WHOLE_DAY:]):
            suffix, part = (f"__{epoch}", f" in the epoch {epoch}") if number else ("", "")
            mean = f"The mean{part}, over the window's days that have a value, of:"
            for at in self._kept.tolist():
                feature = self._catalog.features[at]
                yield Column(names[at] + suffix, feature.unit, f"{mean} {feature.definition}")

    def rows(
        self, person: Person, labels: Sequence[LabelRow], selection: Selection
    ) -> Iterator[tuple[object, ...]]:
        """Yield a row for each chosen answer and length of window. Give it all their `labels`."""
        chosen = [each for each in _with_previous(labels) if selection.covers(each[0])]
        if not chosen:
            return
        # They have a dated answer, so they have a first day unless they have just withdrawn.
        start = person.enrolment.start or (
            first_days(person.partition, {person.id: person.label_date}).get(person.id)
        )
        days, values = self._days(person)
        posts = _Posts(person, self._tasks, self._detectors) if self._has_posts else None
        for day, label, previous in chosen:
            study_day = (day - start).days if start else None
            keys = (person.id, person.enrolment.group, label.task, label.instrument, day, study_day)
            answer = (*keys, label.score, label.positive, *previous)
            for length in self._study.export.lengths:
                first = day - timedelta(length)
                inside = values[(day_of(first) <= days) & (days < day_of(day))]
                with_data = int((~np.isnan(inside[:, 0])).any(axis=1).sum())
                text = posts.between(first, day) if posts else ()
                yield (*answer, length, with_data, *text, *_means(inside))

    def _days(self, person: Person) -> tuple[Ints, Floats]:
        """Return their days, and the valid values of the whole day and of any epoch after it."""
        names = self._catalog.names
        features = FeatureStore(person.partition, names, self._catalog.epochs)
        days, table = features.read_person(person.id)
        table = only_valid(table, names, self._study.valid_days)[:, WHOLE_DAY:, self._kept]
        # The values as features.csv spells them, so that its reader gets the same means.
        return days, spelled(table, "nan").astype(float)


def _means(days: Floats) -> Iterator[float | None]:
    totals, counts = np.nansum(days, axis=0).ravel(), (~np.isnan(days)).sum(axis=0).ravel()
    pairs = zip(totals.tolist(), counts.tolist(), strict=True)
    return (total / count if count else None for total, count in pairs)


def _with_previous(
    labels: Sequence[LabelRow],
) -> Iterator[tuple[date, LabelRow, tuple[float | None, int | None]]]:
    """Yield each dated answer after its date, with the previous one's score and the days since."""
    dated = [(a.date, (a.task, plain_name(a.instrument or "")), a) for a in labels if a.date]
    by_date: dict[tuple[str, str], list[tuple[date, float | None]]] = {}
    for day, instrument, label in sorted(dated, key=itemgetter(0)):
        by_date.setdefault(instrument, []).append((day, label.score))
    for day, instrument, label in dated:
        if earlier := bisect_left(by_date[instrument], day, key=itemgetter(0)):
            last, score = by_date[instrument][earlier - 1]
            yield day, label, (score, (day - last).days)
        else:
            yield day, label, (None, None)


class _Posts:
    """One person's posts by local date."""

    def __init__(
        self, person: Person, tasks: Sequence[str], detectors: Mapping[str, Detector]
    ) -> None:
        self._date_of = person.local_date
        posts = POSTS.history(person.partition, person.id)
        self._dates = sorted(self._date_of(post.time) for post in posts)
        histories = text_histories(person.partition, person.id, detectors)
        self._histories = [sorted(histories.get(task, ()), key=self._date) for task in tasks]

    def between(self, first: date, end: date) -> Iterator[float | None]:
        """Yield the number of posts from `first` to the day before `end`, and each task's mean."""
        yield bisect_left(self._dates, end) - bisect_left(self._dates, first)
        for history in self._histories:
            start, stop = (bisect_left(history, day, key=self._date) for day in (first, end))
            # Only a post's last version is kept, and its later words must not reach this row.
            scores = [
                each.own_score
                for each in history[start:stop]
                if each.own_score is not None
                and not (each.revised_at and self._date_of(each.revised_at) >= end)
            ]
            # A low number for someone whom the model cannot read would pass for low risk.
            yield fmean(scores) if scores and not history[stop - 1].not_being_read else None

    def _date(self, post: AfterPost) -> date:
        return self._date_of(post.time)
