"""The options of `lowtide behavior` that choose a cohort, and the cohort that they lead to."""

from __future__ import annotations

import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lowtide.wording import counted

from ..options import configure

if TYPE_CHECKING:
    import pandas as pd

    from lowtide.relevance import Cohort

Features = Annotated[
    Path, typer.Argument(help="A features.csv, or GLOBEM's files; or a folder or zip of either.")
]
Labels = Annotated[
    Path, typer.Argument(help="A table of labels, or GLOBEM's dep_endterm.csv; or their folder.")
]
TaskName = Annotated[str, typer.Option(help="Whose labels: depression, anxiety or another task.")]
Days = Annotated[int | None, typer.Option(min=7, help="Use only this many of the last days.")]
Align = Annotated[
    bool | None,
    typer.Option(
        help="Line people up by weekday, back from their label's date. "
        "By default, only if they share no calendar.",
        show_default=False,
    ),
]


def load_tables(
    features: Path, labels: Path, task: str, study_file: Path | None
) -> tuple[pd.DataFrame, dict[str, bool], dict[str, date]]:
    from lowtide.importers.cohorts import load_labelled

    _, study = configure(study_file)
    return load_labelled(
        features,
        labels,
        study.labels.task_named(task),
        study.labels.verdict,
        study.labels,
        study.valid_days,
    )


def load_cohort(
    features: Path,
    labels: Path,
    task: str,
    study_file: Path | None,
    days: int | None,
    align: bool | None,
) -> tuple[Cohort, dict[str, bool]]:
    """Return the labelled people on one day axis, and say on stderr which it is."""
    from lowtide.relevance import tables

    frame, verdicts, ends = load_tables(features, labels, task, study_file)
    window = slice(-days if days else None, None)
    if align or (align is None and not tables.share_calendar(frame, verdicts)):
        cohort = tables.aligned_cohort(frame, ends, tables.aligned_dates(frame, ends)[window])
        axis = "aligned by weekday, back from each label's date"
    else:
        dates = tables.shared_dates(frame, verdicts)[window]
        cohort, axis = tables.calendar_cohort(frame, verdicts, dates), f"{dates[0]} to {dates[-1]}"
    print(
        f"{counted(len(verdicts), 'labelled participant')} with data "
        f"({sum(verdicts.values())} positive), {counted(len(cohort.columns), 'column')}, "
        f"{counted(len(cohort.dates), 'day')}: {axis}.",
        file=sys.stderr,
    )
    return cohort, verdicts
