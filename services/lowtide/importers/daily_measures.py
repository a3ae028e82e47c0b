"""The measures that change alerts watch, from a table of finished features."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lowtide.change.detector import HISTORY_DAYS
from lowtide.change.scores import MEASURES
from lowtide.features.valid_days import ValidDays, only_valid_rows
from lowtide.relevance import Cohort
from lowtide.relevance.tables import calendar_cohort

from .feature_tables import KEYS, read_feature_table
from .study.globem import STAND_INS


def load_measures(paths: Sequence[Path], valid_days: ValidDays) -> list[Cohort]:
    """Return a cohort for each period of the tables, split where nobody has data for months.

    Raises:
        ValueError: If a file cannot be read, or no measure has a value for a whole day.
    """
    names = [column.removesuffix(":day") for column in MEASURES]
    table = only_valid_rows(read_feature_table(paths, daily=names), valid_days)
    table = table[table["epoch"] == "day"].dropna(axis="columns", how="all")
    sources = {
        found[0]: name
        for name in names
        if (found := [title for title in (name, *STAND_INS[name]) if title in table])
    }
    if not sources:
        raise ValueError(
            f"No valid day has a value of {', '.join(names)}, or of GLOBEM's columns for them. "
            "In a table with epochs, only the rows of the `day` epoch are read."
        )
    table = table[[*KEYS, *sources]].dropna(subset=list(sources), how="all").rename(columns=sources)
    days = np.unique(table["date"].to_numpy().astype("datetime64[D]"))
    cohorts = []
    for period in np.split(days, np.flatnonzero(np.diff(days).astype(int) > HISTORY_DAYS) + 1):
        rows = table[table["date"].between(period[0], period[-1])]
        dates = np.arange(period[0], period[-1] + 1)
        cohorts.append(calendar_cohort(rows, set(rows["participant"]), dates))
    return cohorts
