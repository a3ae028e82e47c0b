"""Loads a finished study's features: with its labels, or as the measures of change alerts."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from lowtide.change.detector import HISTORY_DAYS
from lowtide.change.scores import MEASURES
from lowtide.config import Study
from lowtide.features.valid_days import ValidDays, only_valid_rows
from lowtide.relevance import Cohort
from lowtide.relevance.tables import calendar_cohort, days_with_data

from .feature_tables import KEYS, read_feature_table, read_label_table
from .study.globem import STAND_INS
from .study.labels import latest as latest_labels
from .tabular.cells import quoted


def load_labelled(
    features: Path, labels: Path, task: str, study: Study
) -> tuple[pd.DataFrame, dict[str, bool], dict[str, date]]:
    """Return the feature table, and the label and end date of each person with both.

    A person's latest label for `task` counts. Their end is its date, or their last day with data
    if that is earlier or the label has no date.

    Raises:
        ValueError: If a file cannot be read, the study refuses a label, or nobody has both.
    """
    found = read_label_table([labels])
    latest = latest_labels(found, task, study.labels)
    if not latest:
        others = ", ".join(sorted({label.task for label in found}))
        raise ValueError(f"There are no labels for {task}{others and f', only for {others}'}.")
    frame = only_valid_rows(read_feature_table([features]), study.valid_days)
    verdicts, ends = {}, {}
    for person, last in days_with_data(frame).groupby("participant")["date"].max().items():
        if (label := latest.get(str(person))) is None:
            continue
        dated = datetime.fromtimestamp(label.time / 1000, UTC).date() if label.time else date.max
        verdicts[str(person)] = study.labels.verdict(str(person), label)
        ends[str(person)] = min(dated, last.date())
    if not verdicts:
        raise ValueError(
            f"No labelled participant, such as {quoted(min(latest))}, has any features; "
            "check that both tables use the same ids."
        )
    return frame, verdicts, ends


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
