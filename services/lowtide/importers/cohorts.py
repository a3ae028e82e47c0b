"""A finished study's features with its labels: what evaluation and a reference cohort read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd

from lowtide.config.study import LabelSettings
from lowtide.features.valid_days import ValidDays, only_valid_rows
from lowtide.relevance.tables import days_with_data
from lowtide.store.participants import StoredLabel

from .feature_tables import read_feature_table, read_label_table
from .study.labels import latest as latest_labels
from .tabular.cells import quoted


def load_labelled(
    features: Path | Sequence[Path],
    labels: Path | Sequence[Path],
    task: str,
    verdict: Callable[[str, StoredLabel], bool],
    settings: LabelSettings | None = None,
    valid_days: ValidDays | None = None,
) -> tuple[pd.DataFrame, dict[str, bool], dict[str, date]]:
    """Return the feature table, and the label and end date of each person with both.

    A person's latest label for `task` counts. Their end is its date, or their last day with data
    if that is earlier or the label has no date.

    Raises:
        ValueError: If a file cannot be read, `verdict` refuses a label, or nobody has both.
    """
    found = read_label_table(_paths(labels))
    latest = latest_labels(found, task, settings or LabelSettings())
    if not latest:
        others = ", ".join(sorted({label.task for label in found}))
        raise ValueError(f"There are no labels for {task}{others and f', only for {others}'}.")
    frame = only_valid_rows(read_feature_table(_paths(features)), valid_days or ValidDays())
    verdicts, ends = {}, {}
    for person, last in days_with_data(frame).groupby("participant")["date"].max().items():
        if (label := latest.get(str(person))) is None:
            continue
        dated = datetime.fromtimestamp(label.time / 1000, UTC).date() if label.time else date.max
        verdicts[str(person)] = verdict(str(person), label)
        ends[str(person)] = min(dated, last.date())
    if not verdicts:
        raise ValueError(
            f"No labelled participant, such as {quoted(min(latest))}, has any features; "
            "check that both tables use the same ids."
        )
    return frame, verdicts, ends


def _paths(given: Path | Sequence[Path]) -> Sequence[Path]:
    return [given] if isinstance(given, Path) else given
