"""Cohorts from a table with one row per `participant`, `date` and `epoch`, then the features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowtide.relevance.cohort import Cohort

Dates = NDArray[np.datetime64]

_KEYS = ("participant", "date", "epoch")


def feature_names(frame: pd.DataFrame) -> list[str]:
    """Return the features that describe a person. Coverage describes their phone."""
    return [name for name in frame if name not in _KEYS and not name.endswith("_coverage_share")]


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
    last = dates[-1].item()
    shifts = {person: -((end - last).days // 7) * 7 for person, end in ends.items()}
    return _shifted(frame, shifts, dates, columns)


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
