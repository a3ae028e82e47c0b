"""One participant's posts, days and alerts."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from lowtide.client.results import home_of
from lowtide.features.catalog import is_coverage
from lowtide.features.declaration import Feature
from lowtide.features.timeline import date_of, day_of
from lowtide.store.features import FeatureArchive
from lowtide.store.inbox import alerts_of
from lowtide.store.keys import Shelf

from ..charts import Days, timeline_chart
from .alerts import Entry
from .courses import person_zone, text_courses
from .ranking import Standing, standing
from .study import StudyView

DAYS_SHOWN = 91
_FIRST_CHOICES = ("screen_unlock_minutes", "steps_total", "location_distance_m")


@dataclass(frozen=True)
class PersonView:
    standing: Standing
    alerts: list[Entry]
    features: list[Feature[Any]]
    """Those that have a value on the days shown."""
    days: Days | None
    last_day: date
    chart: str | None


def person(view: StudyView, participant: str, feature: str, until: date | None) -> PersonView:
    """Show the days up to `until`, or up to the person's newest data."""
    home, zone = home_of(view.store, participant), person_zone(view, participant)
    courses = list(text_courses(view, participant, view.detectors, zone).values())
    stored = [int(day) for day in home.fields(Shelf.FEATURES, participant)]
    active = {*stored, *(day_of(time.date()) for course in courses[:1] for time in course.times)}
    last = day_of(until) if until else max(active, default=day_of(view.today()))
    shown = sorted(day for day in active if last - DAYS_SHOWN < day <= last)
    alerts = [Entry.of(filed) for filed in alerts_of(home, participant)]
    if not shown:
        return PersonView(standing(view, participant), alerts, [], None, date_of(last), None)

    numbers = np.arange(shown[0], last + 1)
    table, _ = FeatureArchive(home, view.catalog.names).read([participant], numbers)
    columns = {
        view.catalog.names[at]: at for at in np.flatnonzero(~np.isnan(table).all(axis=(0, 1)))
    }
    choices = (feature, *_FIRST_CHOICES, *sorted(columns, key=is_coverage))
    column = next((columns[name] for name in choices if name in columns), None)
    dates = [date_of(day) for day in numbers.tolist()]
    days = (
        None if column is None else Days(view.catalog.features[column], dates, table[..., column])
    )
    marks = [(alert.kind, alert.time.astimezone(zone)) for alert, _ in alerts]
    return PersonView(
        standing(view, participant),
        alerts,
        [view.catalog.features[at] for at in columns.values()],
        days,
        dates[-1],
        timeline_chart(courses, days, marks, dates[0], dates[-1]) if courses or days else None,
    )
