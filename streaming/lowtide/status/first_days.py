"""The day on which a person's data begins, which stands in for the start of an enrolment."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from itertools import chain

import numpy as np

from lowtide.events.label_dates import DateOf, LabelTime
from lowtide.features.catalog import SENSORS, Table
from lowtide.features.timeline import WHOLE_DAY, Mask, date_of
from lowtide.store import Partition
from lowtide.store.features import FeatureStore
from lowtide.store.imported import IMPORTED
from lowtide.store.participants import LABELS
from lowtide.store.posts import POSTS

from .study_days import LOGS, without_strays

_SENSED = [f"{sensor}_coverage_share" for sensor in SENSORS if sensor not in LOGS]
_WEEK, _MONTH = 7, 30


def first_days(partition: Partition, dates_of: Mapping[str, DateOf]) -> dict[str, date]:
    """Return each person's first day with data from a sensor other than calls and messages.

    Failing that it is their first day with any feature or post, and then that of their first
    dated answer. Stray days do not count, and someone with no day is left out.
    """
    features, found = FeatureStore(partition, _SENSED), {}
    stored = dict(zip(dates_of, features.stored_days([*dates_of]), strict=True))
    # A week of data within a month is no stray, so most people's later days need not be read.
    weeks = {
        person: days[:_WEEK].tolist()
        for person, days in stored.items()
        if len(days) >= _WEEK and days[_WEEK - 1] - days[0] <= _MONTH
    }
    table = features.read_pairs([(person, day) for person in weeks for day in weeks[person]])
    for person, is_sensed in zip(weeks, _is_sensed(table).reshape(-1, _WEEK), strict=True):
        if is_sensed.all():
            found[person] = date_of(weeks[person][0])
    for person, labels in LABELS.load(partition, stored.keys() - found.keys()).items():
        days, table = features.read_person(person)
        sensed = np.union1d(days[_is_sensed(table)], IMPORTED.days(partition, person))
        dates, local_date = [*map(date_of, sensed.tolist())], dates_of[person]
        if not dates:
            posts = chain.from_iterable(POSTS.scan(partition, person))
            posted = (local_date(LabelTime(post.time)) for post in posts)
            dates = [*map(date_of, days.tolist()), *filter(None, posted)]
        answers = chain.from_iterable(labels.answers.values())
        if dates := without_strays(dates) or [*filter(None, map(local_date, answers))]:
            found[person] = min(dates)
    return found


def _is_sensed(table: Table) -> Mask:
    return np.asarray(~np.isnan(table[:, WHOLE_DAY]).all(axis=1))
