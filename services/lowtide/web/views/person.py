"""One participant's posts, days and alerts."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from lowtide.events.alerts import answer_date
from lowtide.features.declaration import Feature
from lowtide.features.timeline import date_of, day_of
from lowtide.relevance.cohort import is_coverage
from lowtide.results.reader import partition_for
from lowtide.status.completeness import has_finished
from lowtide.store.features import FeatureStore
from lowtide.store.imported import with_imported
from lowtide.store.inbox import StoredAlert, alerts_of
from lowtide.wording import task_name

from .charts import Answer, Chart, Days, timeline_chart
from .ranking import ParticipantRow, participant_row
from .study import StudyView, person_zone, score_histories

DAYS_SHOWN = 91
_LABEL_AFTER_DAYS = 45
_FIRST_CHOICES = ("screen_unlock_minutes", "steps_total", "location_distance_m")


@dataclass(frozen=True)
class PersonView:
    participant_row: ParticipantRow
    alerts: list[StoredAlert]
    features: list[Feature[Any]]
    """Those that have a value on any of their days."""
    feature: Feature[Any] | None
    """The one that was asked for, or else one that has values on the days shown."""
    days: Days | None
    """None if that feature has no value on them."""
    has_posts: bool
    last_day: date
    elsewhere: dict[str, date]
    """The last day of each kind of data that the person has only outside the days shown."""
    chart: Chart | None


def person(view: StudyView, participant: str, feature: str, until: date | None) -> PersonView:
    """Show the days up to `until`, or else up to the newest of `feature` or of any data."""
    partition, zone = partition_for(view.store, participant), person_zone(view, participant)
    catalog = with_imported(view.catalog, [partition])
    row = participant_row(view, participant, has_finished(view.store, view.study))
    names = catalog.names
    alerts = alerts_of(partition, participant)
    histories = list(score_histories(view, participant, view.detectors, zone).values())
    answers = _answers(view, row)
    stored, table = FeatureStore(partition, names, view.catalog.epochs).read_person(participant)
    has_value = np.asarray(~np.isnan(table).all(axis=1))  # By stored day and feature.
    column = names.index(feature) if feature in names else None
    sensed = stored[has_value.any(axis=1) if column is None else has_value[:, column]].tolist()
    posted = [day_of(time.date()) for each in histories for time in each.times]
    labelled = [day_of(answer.time.date()) for answer in answers]

    if until:
        last = day_of(until)
    else:
        data = sensed if sensed and column is not None else [*sensed, *posted]
        last = _last_day(data, labelled, day_of(view.today()))
    window = range(last - DAYS_SHOWN + 1, last + 1)
    first = min((day for day in (*sensed, *posted, *labelled) if day in window), default=last)
    inside = (first <= stored) & (stored <= last)
    if column is None and sensed:
        counts = has_value[inside] if has_value[inside].any() else has_value
        column = _first_choice(dict(zip(names, counts.sum(axis=0).tolist(), strict=True)))
    chosen, days = None if column is None else catalog.features[column], None
    dates = [date_of(day) for day in range(first, last + 1)]
    if chosen and has_value[inside, column].any():
        values = np.full((len(dates), table.shape[1]), np.nan, table.dtype)
        values[stored[inside] - first] = table[inside][..., column]
        days = Days(chosen, dates, values, view.catalog.epochs)
    histories = [each for each in histories if any(day_of(t.date()) in window for t in each.times)]
    answers = [answer for answer in answers if day_of(answer.time.date()) in window]
    marks = [
        (alert.kind, _noon(day) if (day := answer_date(alert)) else alert.time.astimezone(zone))
        for alert, review in alerts
        if alert.kind == "urgent" or not review.is_corrected
    ]
    kinds = {
        "values of this feature" if feature in names else "samples": sensed,
        "posts": posted,
        "labels": labelled,
    }
    return PersonView(
        row,
        alerts,
        [
            each
            for at, each in enumerate(catalog.features)
            if at == column or has_value[:, at].any()
        ],
        chosen,
        days,
        bool(histories),
        dates[-1],
        {
            kind: date_of(max(found))
            for kind, found in kinds.items()
            if found and not any(day in window for day in found)
        },
        timeline_chart(histories, days, marks, dates[0], dates[-1], answers)
        if histories or days or answers
        else None,
    )


def _last_day(data: list[int], labelled: list[int], today: int) -> int:
    """Return the newest day of data, or of a label that follows it closely.

    A wrong clock or a much later label must not push the data off the chart. Tomorrow counts,
    because it may have begun in the person's zone.
    """
    newest = max([day for day in data if day <= today + 1] or data or labelled or [today])
    return max([newest, *(day for day in labelled if day <= newest + _LABEL_AFTER_DAYS)])


def _first_choice(days_with_values: dict[str, int]) -> int:
    """Return the place of the most familiar feature among those that have a fair share of days."""
    names = list(days_with_values)
    measures = [name for name in names if days_with_values[name] and not is_coverage(name)] or names
    most = max(days_with_values[name] for name in measures)
    choices = (*_FIRST_CHOICES, *measures)
    return names.index(next(name for name in choices if 2 * days_with_values.get(name, 0) >= most))


def _answers(view: StudyView, row: ParticipantRow) -> list[Answer]:
    """Return the labels that have a date, up to today."""
    settings, today = view.study.labels, view.latest_date(row.participant)
    label_date = view.label_dates(row.participant)
    return [
        Answer(
            settings.instrument_name(each.instrument or "") or task_name(task),
            _noon(day),
            each.score,
            settings.is_positive(each),
        )
        for task, labels in row.labels.items()
        for each in labels
        if (day := label_date(each)) and day <= today
    ]


def _noon(day: date) -> datetime:
    """Return the middle of a date on the chart, which follows the wall clock."""
    return datetime(day.year, day.month, day.day, 12, tzinfo=UTC)
