"""Loads a finished study's features: with its labels, or as the measures of change alerts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from lowtide.change.detector import HISTORY_DAYS
from lowtide.change.scores import MEASURES
from lowtide.config import Study
from lowtide.events.label_dates import label_date
from lowtide.features.participants import SensorState
from lowtide.features.timeline import date_of
from lowtide.features.valid_days import ValidDays, only_valid_rows
from lowtide.relevance import Cohort, tables
from lowtide.relevance.answers import (
    Answers,
    Repeated,
    counting_answer,
    counting_labels,
    last_busy,
    none_near,
    repeated,
)
from lowtide.relevance.cohort import Dates
from lowtide.results.validation import as_answers
from lowtide.store.participants import StoredLabel

from .feature_tables import KEYS, read_feature_table, read_label_table
from .study.globem import STAND_INS
from .study.labels import of_task
from .tabular.cells import quoted


class NoLabelCounts(ValueError):
    """Every label is dated too far from the days."""


@dataclass(frozen=True)
class Labelled:
    """A study's valid features and one task's labels.

    Attributes:
        days: In order, the dates with data of each person who also has a label.
        last_busy_day: Where `replay` ends its window on the same data.
    """

    frame: pd.DataFrame
    answers: Answers
    days: dict[str, list[date]]
    last_busy_day: date

    def on_calendar(self, dates: Dates) -> tuple[Cohort, dict[str, bool]]:
        """Return those whose label counts for `dates`. Raises `NoLabelCounts` if nobody's does."""
        answers = {person: self.answers[person] for person in self.days}
        if not (labels := counting_labels(answers, dates[0].item(), dates[-1].item())):
            raise NoLabelCounts(none_near(answers, f"the days {dates[0]} to {dates[-1]}"))
        return tables.calendar_cohort(self.frame, labels, dates), labels

    def aligned_dates(self, days: int) -> Dates:
        """Return dates on which to line people up, for as long back as they report."""
        return tables.aligned_dates(self.frame, self._ends(days))

    def aligned(
        self, dates: Dates, columns: Sequence[str] | None = None
    ) -> tuple[Cohort, dict[str, bool]]:
        """Move each person's days before their label onto `dates`, as `aligned_cohort` does.

        Raises `NoLabelCounts` if nobody has a label near those days.
        """
        ends, labels = self._ends(len(dates)), {}
        for person, end in ends.items():
            last = tables.aligned_last(end, dates[-1].item())
            first = last - timedelta(len(dates) - 1)
            if answer := counting_answer(self.answers[person], first, last):
                labels[person] = answer.positive
        if not labels:
            raise self._none_before()
        ends = {person: ends[person] for person in labels}
        return tables.aligned_cohort(self.frame, ends, dates, columns), labels

    def repeated(self, days: int) -> Repeated:
        """Return each dated answer as a case, with so many days before it."""
        return repeated(self.answers, days, *tables.window_reader(self.frame, days))

    def _ends(self, days: int) -> dict[str, date]:
        """Return the date of each person's latest label near their data, or its end if earlier."""
        ends = {}
        for person, own in self.days.items():
            for answer in self.answers[person]:
                last = min(answer.date or date.max, own[-1])
                first = last - timedelta(days - 1)
                if any(first <= day <= last for day in own) and counting_answer(
                    [answer], first, last
                ):
                    ends[person] = last
        if not ends:
            raise self._none_before()
        return ends

    def _none_before(self) -> NoLabelCounts:
        return NoLabelCounts(none_near(self.answers, "earlier days with data"))


def load_labelled(
    features: Path, labels: Path, task: str, study: Study, *, weekly: bool = False
) -> Labelled:
    """Read both tables. With `weekly`, the labels may be GLOBEM's weekly surveys.

    Raises:
        ValueError: If a file cannot be read, the study refuses a label, or nobody has both.
    """
    answers = _answers(labels, task, study, weekly)
    table = read_feature_table([features])
    frame = only_valid_rows(table, study.valid_days)
    days = {
        str(person): sorted(own.dt.date)
        for person, own in tables.days_with_data(frame).groupby("participant")["date"]
        if person in answers
    }
    # The job counts a day as reported even if it is not valid, or says only what was covered.
    reported = table.loc[table.drop(columns=KEYS).notna().any(axis=1), ["participant", "date"]]
    last = last_busy(
        np.unique(own.to_numpy().astype("datetime64[D]")).astype(int).tolist()
        for _, own in reported.groupby("participant")["date"]
    )
    if not days or last is None:
        raise ValueError(
            f"No labelled participant, such as {quoted(min(answers))}, has any features; "
            "check that both tables use the same ids."
        )
    return Labelled(frame, answers, days, date_of(last))


def _answers(path: Path, task: str, study: Study, weekly: bool) -> Answers:
    found, settings = read_label_table([path], study.timezone, weekly=weekly), study.labels
    if not (labels := of_task(found, task, settings)):
        others = ", ".join(sorted({label.task for label in found}))
        raise ValueError(f"There are no labels for {task}{others and f', only for {others}'}.")
    # A running study keeps a questionnaire with a skipped item, and does not learn from it.
    whole = [
        (person, each)
        for person, each in labels
        if each.positive is not None
        or settings.total(each.instrument, each.score, each.items) is not None
        or settings.impossibility(each.instrument, None, each.items)
    ]
    by_person: dict[str, list[tuple[StoredLabel, bool]]] = {}
    for person, each in whole or labels:
        by_person.setdefault(person, []).append((each, settings.verdict(person, each)))
    dated = partial(label_date, study.timezone, SensorState())
    return {person: as_answers(own, dated, settings) for person, own in by_person.items()}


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
        cohorts.append(tables.calendar_cohort(rows, set(rows["participant"]), dates))
    return cohorts
