"""One person's daily values of a feature, in its own unit, and how they moved over a window."""

from __future__ import annotations

from datetime import date
from math import isfinite
from statistics import median

import numpy as np
from msgspec import Struct

from lowtide.relevance.cohort import Cohort, Days
from lowtide.relevance.wording import describe

_LEAST_MOVE = 0.05


class Trend(Struct, frozen=True):
    """One person's values of one column over a window. Stored in alerts.

    Attributes:
        days: The kind of day, or None for every day.
        values: Each date of that kind in order, with None for missing.
        earlier_median: The median in the window's first half, or None if that has no value.
        later_median: The same for the second half, which has the middle day of an odd window.
    """

    column: str
    days: Days | None
    values: dict[date, float | None]
    earlier_median: float | None
    later_median: float | None
    sentence: str

    @property
    def moves(self) -> bool:
        """Whether both halves have a median, and the two differ by a twentieth or more."""
        before, after = self.earlier_median, self.later_median
        if before is None or after is None:
            return False
        is_visible = _number(before) != _number(after)
        return is_visible and abs(after - before) >= _LEAST_MOVE * abs(before)


def trend(cohort: Cohort, participant: str, column: str, days: Days | None) -> Trend:
    """Return a person's own values, and compare the two halves of the cohort's window.

    Raises:
        ValueError: If the cohort lacks the participant or the column.
    """
    row = cohort.row(participant)
    if column not in cohort.columns:
        raise ValueError(f"The cohort has no column {column!r}.")
    series = cohort.values[row, :, cohort.columns.index(column)]
    values: dict[date, float | None] = {}
    earlier: list[float] = []
    later: list[float] = []
    is_weekday = np.is_busday(cohort.dates).tolist()
    for index, day in enumerate(cohort.dates.tolist()):
        if days in (None, "weekdays" if is_weekday[index] else "weekends"):
            value = as_written(series[index])
            values[day] = value
            if value is not None:
                (earlier if index < len(series) // 2 else later).append(value)
    before, after = (as_written(median(half)) if half else None for half in (earlier, later))
    subject = f"the median of {describe(column)}"
    if before is None or after is None:
        empty = "the window's earlier half" if later else "the window's later half"
        change = f"has no trend, as {empty if earlier or later else 'the window'} has no data"
    else:
        first = f"{_number(before)} in the window's earlier half ({_days(len(earlier))})"
        second = f"{_number(after)} in its later half ({_days(len(later))})"
        if _number(before) == _number(after):
            change = f"was steady: {first} and {second}"
        else:
            change = f"{'rose' if after > before else 'fell'} from {first} to {second}"
    opening = f"On {days}," if days else "Over all days,"
    return Trend(column, days, values, before, after, f"{opening} {subject} {change}.")


def as_written(value: float) -> float | None:
    """Return the shortest decimal for a float32, so that 0.1 is not stored as 0.10000000149."""
    return float(str(np.float32(value))) if isfinite(value) else None


def _number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value + 0.0, precision=3, fractional=False, trim="-")


def _days(count: int) -> str:
    return f"{count} day{'' if count == 1 else 's'} of data"
