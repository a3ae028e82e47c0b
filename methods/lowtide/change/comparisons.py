"""How far some of a person's days lie from their earlier ones, or from other people's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date
from typing import Literal, NamedTuple

import numpy as np

from lowtide.relevance.cohort import Dates, Days, Flags, Values
from lowtide.relevance.trends import as_written

_LEAST_DAYS, _LEAST_USUAL_DAYS, _LEAST_SHARED_DAYS = 3, 4, 7
_LEAST_PEOPLE, _PEOPLE_FOR_A_PATTERN = 3, 8
_PATTERN_Z = 2
_AGREEING_Z, _AGREEING_MEASURES = 1, 5  # Less will do if that many measures all point one way.
_MAD_TO_SD, _MEAN_DEVIATION_TO_SD = 1.4826, 1.2533
_LARGEST = 99.0  # Stands for a difference among values that do not vary.


class Comparison(NamedTuple):
    """Two medians of one column. The fields that a `Finding` has too mean the same there."""

    column: str
    days: Days | None
    against: Literal["own_past", "others"]
    since: date
    until: date
    value: float
    usual: float
    usual_low: float
    usual_high: float
    effect: float
    z: float
    """A rank test's statistic, which is about standard normal if there is only noise."""
    apart: float | None = None
    """Against others: the difference in standard deviations of their medians."""
    is_mixed: bool = False
    """Whether it pools weekdays with weekends that are usually unlike them."""


def with_own_past(
    column: str, dates: Dates, series: Values, recent: Flags, usual: Flags, least_z: float
) -> list[Comparison]:
    """Compare a person's recent and usual days, for each kind of day that has enough of both.

    Comparisons whose z is nearer to 0 than `least_z` are left out, which saves most of the work.
    """
    known, weekday = np.isfinite(series), np.is_busday(dates)
    found = []
    for days, kind in _kinds(weekday, recent & known):
        now, before = recent & known & kind, usual & known & kind
        if now.sum() < _LEAST_DAYS or before.sum() < _LEAST_USUAL_DAYS:
            continue
        # Mann and Whitney's test, in which a weekday only ever meets weekdays.
        strata = [(series[now & each], series[before & each]) for each in (weekday, ~weekday)]
        wins = sum(np.sign(a[:, None] - b).sum() / 2 for a, b in strata)
        variance = sum(len(a) * len(b) * (len(a) + len(b) + 1) / 12 for a, b in strata)
        z = _ratio(wins, variance**0.5)
        if abs(z) < least_z:
            continue
        each = _compare(column, days, "own_past", dates[recent], series[now], series[before], z)
        usuals = [b for _, b in strata if len(b)]
        gap = abs(_median(usuals[0]) - _median(usuals[-1]))
        found.append(each._replace(is_mixed=bool(gap > _spread(*usuals))))
    return found


def with_others(
    column: str, dates: Dates, series: Values, others: Values, period: Flags, least_z: float
) -> list[Comparison]:
    """Compare a person with `others[people, days]`, on the days on which the person has a value.

    `least_z` is as in `with_own_past`.
    """
    known = period & np.isfinite(series)
    found = []
    for days, kind in _kinds(np.is_busday(dates), known):
        own, theirs = series[known & kind], others[:, known & kind]
        theirs = theirs[np.isfinite(theirs).sum(axis=1) >= _LEAST_DAYS]
        if len(own) < _LEAST_SHARED_DAYS or len(theirs) < _LEAST_PEOPLE:
            continue
        # The person is ranked within each day, so that a holiday is set against a holiday.
        present = np.isfinite(theirs).sum(axis=0)
        wins = (np.count_nonzero(own > theirs) - np.count_nonzero(own < theirs)) / 2
        z = _ratio(float(wins), np.sqrt((present * (present + 2) / 12).sum()))
        if abs(z) < least_z:
            continue
        each = _compare(column, days, "others", dates[period], own, theirs[np.isfinite(theirs)], z)
        spread = _medians(theirs, axis=1).std(ddof=1)
        found.append(each._replace(apart=_ratio(each.value - each.usual, spread)))
    return found


def stands_apart(own: Values, others: Values, signs: Sequence[int]) -> bool:
    """Tell whether a person's measures, taken together, lie further one way than other people's.

    Args:
        own: `[days, measures]`.
        others: `[people, days, measures]`.
        signs: For each measure, the way that counts, or 0 to leave it out.
    """
    everyone = np.concatenate([own[None], others])
    everyone[:, np.isnan(own)] = np.nan
    enough = np.isfinite(everyone).sum(axis=1) >= _LEAST_SHARED_DAYS
    medians = np.where(enough, _medians(everyone, axis=1), np.nan)
    scores = []
    for column, sign in zip(medians.T, signs, strict=True):
        theirs = column[1:][np.isfinite(column[1:])]
        if sign and len(theirs) >= _PEOPLE_FOR_A_PATTERN and np.ptp(theirs):
            scores.append(np.nan_to_num(sign * (column - theirs.mean()) / theirs.std(ddof=1)))
    if len(scores) < 2:
        return False
    totals = np.sum(scores, axis=0)
    agree = len(scores) >= _AGREEING_MEASURES and all(score[0] >= 0 for score in scores)
    least = _AGREEING_Z if agree else _PATTERN_Z
    return bool(totals[0] >= least * totals[1:][enough[1:].any(axis=1)].std(ddof=1) > 0)


def _kinds(weekday: Flags, known: Flags) -> Iterator[tuple[Days | None, Flags]]:
    if (known & weekday).any() and (known & ~weekday).any():
        yield None, np.ones_like(weekday)
    yield "weekdays", weekday
    yield "weekends", ~weekday


def _compare(
    column: str,
    days: Days | None,
    against: Literal["own_past", "others"],
    period: Dates,
    own: Values,
    theirs: Values,
    z: float,
) -> Comparison:
    figures = _median(own), _median(theirs), *np.percentile(theirs, [10, 90])
    value, usual, low, high = (as_written(float(figure)) or 0.0 for figure in figures)
    effect = _ratio(value - usual, _spread(own, theirs))
    since, until = period[0].item(), period[-1].item()
    return Comparison(column, days, against, since, until, value, usual, low, high, effect, z)


def _spread(*groups: Values) -> float:
    """Return a robust standard deviation of days about their own group's median."""
    deviations = np.abs(np.concatenate([group - _median(group) for group in groups]))
    # Most days of a small count are equal, which makes the median deviation 0.
    return float(_MAD_TO_SD * _median(deviations) or _MEAN_DEVIATION_TO_SD * deviations.mean())


def _ratio(top: float, bottom: float | np.floating) -> float:
    return float(np.clip(top / bottom, -_LARGEST, _LARGEST) if bottom else np.sign(top) * _LARGEST)


def _median(values: Values) -> np.float32:
    """Do as `np.median` does, which spends far longer on its checks than on a few days."""
    ordered = np.sort(values)
    return np.float32(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def _medians(values: Values, axis: int) -> Values:
    """Return the medians of the values that there are, and NaN without a warning if none."""
    ordered, count = np.sort(values, axis), (~np.isnan(values)).sum(axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, at, axis) for at in ((count - 1) // 2, count // 2))
    medians: Values = (low + high).squeeze(axis) / 2
    return medians
