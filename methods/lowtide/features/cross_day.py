"""Day summaries: what is kept of each day so that cross-day models can fit without its samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .grouped import run_numbers, sort_order
from .settings import FeatureSettings
from .timeline import STRIDE_DAYS, Ints, Rows, run_starts

WEEK_DAYS, FEWEST_WEEK_DAYS = 7, 3
"""A weekly output looks back this far, and needs that many days with a summary."""


class CrossDayModel:
    """Fits on all of a person's day summaries, and writes its outputs for each day into them.

    Summaries are rows in order of `day` (on the shared axis) and `key`. The columns named in
    `outputs` hold the model's results. A day's features depend on other days only through those, so
    new data revises just the days whose outputs it changes. A person's day 0 holds the totals of
    any days that an earlier release sealed.
    """

    name: ClassVar[str]
    dtype: ClassVar[np.dtype[Any]]
    """Part of the stored format: changing it needs a migration."""
    outputs: ClassVar[tuple[str, ...]]

    @staticmethod
    def summarise(sensor: Any) -> Rows:
        """Return the summaries of a sensor's calendar days, without their outputs."""
        raise NotImplementedError

    @staticmethod
    def fit(summaries: Rows, settings: FeatureSettings) -> None:
        """Fill in every summary's outputs, in place. There is at least one summary."""
        raise NotImplementedError


def tally(dtype: np.dtype[Any], day: Ints, key: Ints, **amounts: Any) -> tuple[Rows, Ints]:
    """Return one summary per distinct (day, key), with the sums of `amounts`, and each row's."""
    order = sort_order(day, key)
    day, key = day[order], key[order]
    first = run_starts(day, key).nonzero()[0]
    summaries = np.zeros(len(first), dtype=dtype)
    summaries["day"], summaries["key"] = day[first], key[first]
    for name, amount in amounts.items():
        summaries[name] = np.add.reduceat(amount[order], first)
    return summaries, run_numbers(order, first)


def totals(summaries: Rows, amounts: Sequence[str]) -> tuple[Rows, Ints]:
    """Sum `amounts` by person and key. Return the totals, on day 0, and each summary's."""
    origin = summaries["day"] // STRIDE_DAYS * STRIDE_DAYS
    return tally(
        summaries.dtype, origin, summaries["key"], **{name: summaries[name] for name in amounts}
    )


def ranks(group: Ints, *descending: Any) -> Ints:
    """Rank rows within their group from 0, greatest first. The earlier row wins a tie."""
    order = sort_order(group, *(-column for column in descending))
    position = np.arange(len(order))
    result = np.empty(len(order), dtype=np.int64)
    result[order] = position - np.maximum.accumulate(position * run_starts(group[order]))
    return result


def in_order(*parts: Rows) -> Rows:
    """Join sets of summaries that share no day, in order of day."""
    filled = [part for part in parts if len(part)] or [parts[0]]
    summaries = filled[0] if len(filled) == 1 else np.concatenate(filled)
    return summaries.take(np.argsort(summaries["day"], kind="stable"))


def trailing_weeks(summaries: Rows) -> tuple[Ints, Ints]:
    """Return, for summaries of one row a day, the first row of each one's week and its length."""
    first = np.searchsorted(summaries["day"], summaries["day"] - WEEK_DAYS + 1)
    return first, np.arange(len(summaries)) - first + 1
