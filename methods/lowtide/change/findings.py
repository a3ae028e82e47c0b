"""The few things in a person's days that changed or differ most."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from lowtide.change.comparisons import Comparison, stands_apart, with_others, with_own_past
from lowtide.change.scores import MEASURES, towards_withdrawal
from lowtide.relevance.cohort import Cohort, Days, Flags, is_coverage
from lowtide.relevance.trends import Trend, as_written

from . import glossary

OTHERS = "participants labelled negative"
"""Those with whom a person is compared, where it is not with their own past."""
MOST_FINDINGS, _ENOUGH = 5, 3
_LEAST_EFFECT = 0.5
# The z that rules out noise: for an everyday measure, for one that moves the way of a lasting
# change already found, and for one of the many others.
_Z_EVERYDAY, _Z_WITH_CHANGE, _Z_AMONG_MANY = 2.7, 1.3, 3.3
# Four weekend days against four cannot give a higher z than this, so it will do for a huge effect.
_Z_NO_OVERLAP, _HUGE_EFFECT = 2.3, 6
# What a measure needs, as one part of a pattern that is beyond noise as a whole.
_PART_APART, _PART_MOVED, _PART_EFFECT = 0.5, 0.15, 0.4
# One kind of day is named only if the difference is clearly larger there.
_WEIGHTS: dict[Days | None, float] = {None: 1.25, "weekdays": 1, "weekends": 0.6}


class _Measure(NamedTuple):
    phrase: str
    """Its amount in a sentence."""
    least: float
    """The smallest difference worth a line, in the stored unit."""
    withdrawal: int
    """The sign of its change in someone who withdraws, or 0 if that may be either."""


_EVERYDAY = {
    "steps_total": _Measure("{} steps", 500, -1),
    "screen_unlock_minutes": _Measure("{} of phone time", 10, 1),
    "sleep_asleep_minutes": _Measure("{} of sleep", 15, 0),
    "location_home_minutes": _Measure("{} at home", 30, 1),
    "location_distance_m": _Measure("{} travelled", 300, -1),
    "call_outgoing_count": _Measure("{} calls made", 1, -1),
}
_COMPANY = "bluetooth_other_device_count"
_MEASURES = _EVERYDAY | {_COMPANY: _Measure("{} devices of other people nearby", 3, -1)}


class Finding(Struct, frozen=True, kw_only=True):
    """One measure that differs from its usual. Stored in alerts.

    Attributes:
        column: The feature and epoch, such as `steps_total:day`.
        days: The kind of day that is compared, or None for every day.
        against: Whether "usual" is the person's own past, or the participants labelled
            negative on the same days.
        since: The first of the days whose median is `value`.
        until: The last of them.
        usual: The median of what they are compared with.
        usual_low: Where the usual range begins, at the 10th percentile of those days.
        usual_high: Where it ends, at the 90th.
        effect: The difference in robust standard deviations, with its sign.
        values: The person's value on each date of the chart, with None for missing.
        sentence: The same in everyday words and units.
    """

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
    values: dict[date, float | None]
    sentence: str


def change_findings(
    cohort: Cohort, participant: str, since: date, until: date, usual_since: date, usual_until: date
) -> list[Finding]:
    """Return the everyday measures in which a lasting change shows, the largest effect first.

    The days from `since` to `until` are compared with the person's own from `usual_since` to
    `usual_until`. All four are included, and the cohort need not reach them.
    """
    cohort = _measured_days(cohort, [participant], list(_everyday(cohort)))
    own = cohort.values[0]
    recent, usual = _between(cohort, since, until), _between(cohort, usual_since, usual_until)
    shown = _between(cohort, usual_since, until)
    found = []
    for column, measure in _everyday(cohort).items():
        series = own[:, cohort.columns.index(column)]
        clear = [
            each
            for each in with_own_past(column, cohort.dates, series, recent, usual, _Z_WITH_CHANGE)
            if _is_clear(
                each, _Z_WITH_CHANGE if each.effect * measure.withdrawal >= 0 else _Z_EVERYDAY
            )
        ]
        found += _best(clear)
    return [_finding(cohort, each, shown) for each in _ranked(found)]


def window_findings(
    cohort: Cohort, participant: str, others: Cohort | None = None, also: Iterable[str] = ()
) -> list[Finding]:
    """Return what changed between the halves of a window, or else differs from other people.

    Everyday measures come first, the largest effect first. The columns in `also` only make the
    findings up to three, with one for each sensor. There are none if nothing is beyond noise.

    Args:
        others: Those labelled negative, on the same dates and columns. The person is left out.
    """
    everyday = _everyday(cohort)
    columns = list(dict.fromkeys([*everyday, *also]))
    cohort = _measured_days(cohort, [participant], columns)
    if others:
        others = _measured_days(
            others, [p for p in others.participants if p != participant], columns
        )
    own = cohort.values[0]
    whole = np.ones(len(cohort.dates), dtype=np.bool_)
    later = np.arange(len(whole)) >= len(whole) // 2

    def compare(column: str, least_z: float) -> tuple[list[Comparison], list[Comparison]]:
        at = cohort.columns.index(column)
        theirs = others.values[:, :, at] if others else own[None, :, at][:0]
        return (
            with_own_past(column, cohort.dates, own[:, at], later, ~later, least_z),
            with_others(column, cohort.dates, own[:, at], theirs, whole, least_z),
        )

    places = [cohort.columns.index(column) for column in everyday]
    signs = [measure.withdrawal for measure in everyday.values()]
    withdrawn = bool(others and stands_apart(own[:, places], others.values[..., places], signs))
    found: list[Comparison] = []
    spare: list[Comparison] = []
    for column, measure in everyday.items():
        changes, differences = compare(column, 0 if withdrawn else _Z_NO_OVERLAP)
        parts = [each for each in differences if withdrawn and _fits_withdrawal(each, measure)]
        if best := (
            _best([each for each in changes if _is_clear(each, _Z_EVERYDAY)])
            or _best([each for each in changes if _moves_further(each, parts)])
        ):
            found += best
        elif best := _best([each for each in differences if _is_clear(each, _Z_EVERYDAY)] + parts):
            # That someone walks more than others is true, but is seldom why to look at them.
            (spare if best[0].effect * measure.withdrawal < 0 else found).extend(best)
    found = _ranked(found)
    found = _ranked(found + _ranked(spare)[: max(0, _ENOUGH - len(found))])

    rest = [
        each
        for column in columns
        if len(found) < _ENOUGH and column not in everyday and not is_coverage(_feature(column))
        for kind in compare(column, _Z_AMONG_MANY)
        for each in _best([each for each in kind if _is_clear(each, _Z_AMONG_MANY)])
    ]
    for each in sorted(rest, key=lambda each: -abs(each.effect)):
        if len(found) < _ENOUGH and _sensor(each) not in map(_sensor, found):
            found.append(each)
    return [_finding(cohort, each, whole) for each in found]


def trend_findings(trends: Sequence[Trend], first_date: date, last_date: date) -> list[Finding]:
    """Return what changed in the trends of an alert that was stored without findings."""
    columns = list(dict.fromkeys(trend.column for trend in trends))
    dates = np.arange(np.datetime64(first_date), np.datetime64(last_date) + 1)
    values = np.full((1, len(dates), len(columns)), np.nan, dtype=np.float32)
    for trend in trends:
        for day, value in trend.values.items():
            if value is not None and first_date <= day <= last_date:
                values[0, (day - first_date).days, columns.index(trend.column)] = value
    return window_findings(Cohort([""], dates, columns, values), "", also=columns)


def _measured_days(cohort: Cohort, people: Sequence[str], columns: Sequence[str]) -> Cohort:
    """Copy part of a cohort, less the days of an unworn watch or an idle phone."""
    rows = {person: row for row, person in enumerate(cohort.participants)}
    places = np.array([cohort.columns.index(column) for column in columns], dtype=np.intp)
    chosen = [rows[person] for person in people]
    if len(chosen) == 1:
        values = cohort.values[chosen].take(places, axis=2)
    else:
        values = cohort.values.take(places, axis=2)[chosen]
    part = Cohort(people, cohort.dates, columns, values)
    unmeasured = np.isnan(towards_withdrawal(part))
    for at, column in enumerate(MEASURES):
        if column in columns:
            values[unmeasured[:, at].T, columns.index(column)] = np.nan
    return part


def _between(cohort: Cohort, first: date, last: date) -> Flags:
    return (np.datetime64(first) <= cohort.dates) & (cohort.dates <= np.datetime64(last))


def _feature(column: str) -> str:
    return glossary.parse(column)[0]


def _sensor(comparison: Comparison) -> str:
    return _feature(comparison.column).partition("_")[0]


def _measure(column: str) -> _Measure | None:
    feature, epoch = glossary.parse(column)
    return _MEASURES.get(feature) if epoch in glossary.WHOLE_DAY else None


def _everyday(cohort: Cohort) -> dict[str, _Measure]:
    return {column: measure for column in cohort.columns if (measure := _measure(column))}


def _is_worth_telling(each: Comparison) -> bool:
    """Tell whether a difference is large enough to mention, and survives rounding."""
    measure, unit = _measure(each.column), glossary.unit(each.column)
    least = measure.least if measure else 15 if unit.is_clock else 0.1 * abs(each.usual)
    is_visible = unit.number(each.value) != unit.number(each.usual)
    return is_visible and abs(each.value - each.usual) >= least


def _is_clear(each: Comparison, least_z: float) -> bool:
    if abs(each.effect) >= _HUGE_EFFECT and least_z == _Z_EVERYDAY:
        least_z = _Z_NO_OVERLAP
    is_large = abs(each.effect) >= _LEAST_EFFECT and (each.apart is None or abs(each.apart) >= 1)
    return is_large and each.z * np.sign(each.effect) >= least_z and _is_worth_telling(each)


def _fits_withdrawal(each: Comparison, measure: _Measure) -> bool:
    """Tell whether a difference from others adds to a pattern of withdrawal."""
    apart = each.apart or 0
    adds = apart * measure.withdrawal >= _PART_APART if measure.withdrawal else abs(apart) >= 2
    return adds and apart * each.effect > 0 and each.days != "weekends" and _is_worth_telling(each)


def _moves_further(change: Comparison, parts: Sequence[Comparison]) -> bool:
    """Tell whether a person's own median has moved clearly further from other people's."""
    return (
        change.days != "weekends"
        and abs(change.effect) >= _PART_EFFECT
        and abs(change.value - change.usual) >= _PART_MOVED * abs(change.usual)
        and any(part.effect * change.effect > 0 for part in parts)
        and _is_worth_telling(change)
    )


def _best(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Keep the one kind of day that tells a measure's difference best, if there is any."""
    return sorted(comparisons, key=lambda c: (c.is_mixed, -abs(c.effect) * _WEIGHTS[c.days]))[:1]


def _ranked(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Keep five, changes before differences, and order them by effect with company last."""
    by_effect = sorted(comparisons, key=lambda c: (_feature(c.column) == _COMPANY, -abs(c.effect)))
    kept = sorted(by_effect, key=lambda c: (_feature(c.column) == _COMPANY, c.against == "others"))
    columns = {each.column for each in kept[:MOST_FINDINGS]}
    return [each for each in by_effect if each.column in columns]


def _finding(cohort: Cohort, each: Comparison, shown: Flags) -> Finding:
    """Word a comparison. The cohort holds the person alone."""
    if each.days:
        shown = shown & (np.is_busday(cohort.dates) == (each.days == "weekdays"))
    values = map(as_written, cohort.values[0, shown, cohort.columns.index(each.column)])
    return Finding(
        column=each.column,
        days=each.days,
        against=each.against,
        since=each.since,
        until=each.until,
        value=each.value,
        usual=each.usual,
        usual_low=each.usual_low,
        usual_high=each.usual_high,
        effect=round(each.effect, 3),
        values=dict(zip(cohort.dates[shown].tolist(), values, strict=True)),
        sentence=finding_sentence(each),
    )


def finding_sentence(each: Comparison | Finding) -> str:
    """Put a difference in everyday words and units."""
    unit, rose = glossary.unit(each.column), each.value > each.usual
    amount, usual = unit.amount(each.value), unit.number(each.usual)
    when = f" on {each.days}" if each.days else ""
    if measure := _measure(each.column):
        phrase = measure.phrase.format(amount)
        phrase = phrase.replace("calls", "call") if amount == "1" else phrase
        opening = f"About {phrase}{when or ' a day'}"
    else:
        name, usual = glossary.label(each.column), unit.amount(each.usual)
        opening = f"{name[0].upper()}{name[1:]}{when}: about {amount}"
    if each.against == "others":
        return f"{opening}, against {usual} for {OTHERS}."
    if unit.is_clock:
        return f"{opening}, {'later' if rose else 'earlier'} than their usual {usual}."
    return f"{opening}, {'up' if rose else 'down'} from {usual}."
