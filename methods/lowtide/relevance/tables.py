"""Cohorts from a table with one row per `participant`, `date` and `epoch`, then the features."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import date, timedelta

import numpy as np
import pandas as pd

from lowtide.relevance.cohort import Cohort, Dates, is_coverage

_KEYS = ("participant", "date", "epoch")
# A longer silence of most of the cohort separates two terms.
_LONGEST_BREAK = np.timedelta64(28, "D")
# With more than this share of people absent from a calendar, it is not the cohort's.
_MOST_ABSENT = 0.2


def feature_names(frame: pd.DataFrame) -> list[str]:
    """Return the features that describe a person. Coverage describes their phone."""
    names = frame.columns.drop(list(_KEYS))
    return [name for name in names if not is_coverage(name)]


def days_with_data(frame: pd.DataFrame) -> pd.DataFrame:
    """Return each distinct `participant` and `date` on which some feature has a value."""
    has_data = frame[feature_names(frame)].notna().any(axis=1)
    return frame.loc[has_data, ["participant", "date"]].drop_duplicates()


def aligned_cohort(
    frame: pd.DataFrame,
    ends: Mapping[str, date],
    dates: Dates,
    columns: Sequence[str] | None = None,
) -> Cohort:
    """Return the people of `ends`, sorted, each shifted by whole weeks onto `dates`.

    The last of `dates` takes the person's latest day of that weekday on or before their end, so
    weekdays line up and nothing after the end is used. `columns` are named "feature:epoch", and
    one that the table lacks is all NaN. By default they are all that have a value.
    """
    return _shifted(frame, _shifts(ends, dates[-1].item()), dates, columns)


def calendar_cohort(frame: pd.DataFrame, people: Collection[str], dates: Dates) -> Cohort:
    """Return `people`, sorted, on `dates` as they are."""
    return _shifted(frame, dict.fromkeys(people, 0), dates, None)


def shared_dates(frame: pd.DataFrame, people: Collection[str]) -> Dates:
    """Return the days from the first to the last on which the cohort reports."""
    days = days_with_data(frame)
    return _busy_span(days.loc[days["participant"].isin(people), "date"])


def share_calendar(frame: pd.DataFrame, people: Collection[str]) -> bool:
    """Return whether at least four in five have data on some of the `shared_dates`."""
    days = days_with_data(frame)
    present = days.loc[days["date"].isin(shared_dates(frame, people)), "participant"]
    return len(set(people) - set(present)) <= _MOST_ABSENT * len(people)


def aligned_dates(frame: pd.DataFrame, ends: Mapping[str, date]) -> Dates:
    """Return dates for `aligned_cohort`: back from the ends, for as long as the cohort reports.

    They finish on the weekday that loses the fewest of people's last days.
    """
    week = [max(ends.values()) - timedelta(days) for days in range(7)]
    last = min(week, key=lambda day: sum((end - day).days % 7 for end in ends.values()))
    days = days_with_data(frame)
    moved = days["date"] + pd.to_timedelta(days["participant"].map(_shifts(ends, last)), unit="D")
    moved = moved[moved <= pd.Timestamp(last)]
    if moved.empty:
        raise ValueError("Nobody has data before their label's date, so days cannot be aligned.")
    return _busy_span(moved)


def _shifts(ends: Mapping[str, date], last: date) -> dict[str, int]:
    return {person: -((end - last).days // 7) * 7 for person, end in ends.items()}


def _busy_span(reports: pd.Series[pd.Timestamp]) -> Dates:
    """Span the longest run of days with at least half as many reports as the busiest."""
    days, counts = np.unique(reports.to_numpy().astype("datetime64[D]"), return_counts=True)
    busy = days[2 * counts >= counts.max()]
    run = max(np.split(busy, np.flatnonzero(np.diff(busy) > _LONGEST_BREAK) + 1), key=len)
    return np.arange(run[0], run[-1] + 1)


def _shifted(
    frame: pd.DataFrame, shifts: Mapping[str, int], dates: Dates, columns: Sequence[str] | None
) -> Cohort:
    people, features = sorted(shifts), feature_names(frame)
    frame = frame[frame["participant"].isin(people)]
    if columns is None:
        counts = frame[features].notna().groupby(frame["epoch"]).sum()
        columns = [
            f"{feature}:{epoch}"
            for feature in features
            for epoch in counts.index[counts[feature] > 0]
        ]
    place = {column: index for index, column in enumerate(columns)}
    values = np.full((len(people), len(dates), len(columns)), np.nan, dtype=np.float32)
    for epoch, table in frame.groupby("epoch"):
        wanted = [feature for feature in features if f"{feature}:{epoch}" in place]
        targets = np.array([place[f"{feature}:{epoch}"] for feature in wanted], dtype=int)
        rows = pd.Index(people).get_indexer(pd.Index(table["participant"]))
        days = (table["date"].to_numpy().astype("datetime64[D]") - dates[0]).astype(int)
        days += np.array([shifts[person] for person in people], dtype=int)[rows]
        inside = (days >= 0) & (days < len(dates))
        cells = table[wanted].to_numpy(dtype=np.float32)[inside]
        values[rows[inside, None], days[inside, None], targets] = cells
    return Cohort(people, dates, list(columns), values)
