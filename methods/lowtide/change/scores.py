"""Scores how far each run of days lies from the weeks before it, in six everyday measures."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowtide.relevance import Cohort
from lowtide.relevance.cohort import Values


class Measure(NamedTuple):
    """How one column is compared.

    Attributes:
        direction: 1 if withdrawal raises it, and -1 if withdrawal lowers it.
        offset: Added before the logarithm is taken. None compares plain differences.
        shift: How far a marked withdrawal moves it, on that scale.
        spread: A typical standard deviation between one person's days, on that scale.
    """

    direction: int
    sensor: str
    offset: float | None
    shift: float
    spread: float


MEASURES = {
    "steps_total:day": Measure(-1, "steps", 200, 0.65, 0.4),
    "location_home_minutes:day": Measure(1, "location", None, 180, 220),
    "location_distance_m:day": Measure(-1, "location", 300, 0.65, 0.9),
    "sleep_asleep_minutes:day": Measure(1, "sleep", None, 60, 80),
    "screen_unlock_minutes:day": Measure(1, "screen", 10, 0.4, 0.35),
    "call_outgoing_count:day": Measure(-1, "call", 1, 0.1, 0.7),
}
STEPS, HOME, DISTANCE, SLEEP, SCREEN, CALLS = range(len(MEASURES))
WATCH, PHONE = [STEPS, SLEEP], [HOME, DISTANCE, SCREEN, CALLS]

_FEWEST_STEPS = 200
_FEWEST_MINUTES_ASLEEP = 60
_FEWEST_MINUTES_UNLOCKED = 2

BASELINE_DAYS = 28
FEWEST_BASELINE_DAYS = 14
LONGEST_RUN_DAYS = 14
FEWEST_RUN_DAYS = 4
FEWEST_IN_COHORT = 5

_FEWEST_VALUES = 7  # In one measure's baseline.
_CLIP = 2.0  # Standard deviations, so that no single day makes an alert.
_PRIOR_DAYS = 6  # The weight, in days, of a typical spread beside a person's own.
_PRIOR_KIND_DAYS = 3  # The same of all days' level beside that of weekdays or weekends.
_DRIFT = 0.03  # The variance of a person's level between weeks, over that between days.
_MOST_WEIGHT = 2.0
_AGREEMENT = 1.0  # The score at which other sensors are taken to show the change too.
_FIRM_AGREEMENT = 2.5  # The same where a new phone could explain the change.
_MOVEMENT_CORRELATION = 0.4
_UNWORN = np.log(6)  # A sixth of the usual steps.
_HALF_WORN = np.log(3)

_SHIFTS = np.array([[each.shift] for each in MEASURES.values()], dtype=np.float32)
_SPREADS = np.array([[each.spread] for each in MEASURES.values()], dtype=np.float32)
_SENSORS = [each.sensor for each in MEASURES.values()]
_OF_SENSOR = np.array([np.equal(_SENSORS, each) for each in dict.fromkeys(_SENSORS)], np.float32)
_SCREEN = list(dict.fromkeys(_SENSORS)).index("screen")
_MOVEMENT = [STEPS, HOME, DISTANCE]


def towards_withdrawal(cohort: Cohort) -> Values:
    """Return `[dates, MEASURES, participants]` on each measure's scale, with withdrawal upwards.

    What an unworn watch or an idle phone reports is NaN, as is a column that the cohort lacks.
    """
    shape = (len(cohort.dates), len(MEASURES), len(cohort.participants))
    values = np.full(shape, np.nan, dtype=np.float32)
    for at, column in enumerate(MEASURES):
        if column in cohort.columns:
            values[:, at] = cohort.values[:, :, list(cohort.columns).index(column)].T
    values[(values < 0) | np.isinf(values)] = np.nan
    steps, home, distance, sleep, screen, calls = values.swapaxes(0, 1)
    steps[steps < _FEWEST_STEPS] = np.nan
    sleep[sleep < _FEWEST_MINUTES_ASLEEP] = np.nan
    is_idle = screen < _FEWEST_MINUTES_UNLOCKED
    is_nowhere = (distance == 0) & ~(home > 0)
    home[is_idle | is_nowhere] = distance[is_idle | is_nowhere] = np.nan
    screen[is_idle] = calls[is_idle] = np.nan
    for at, measure in enumerate(MEASURES.values()):
        if measure.offset is not None:
            values[:, at] = np.log(values[:, at] + measure.offset)
        values[:, at] *= measure.direction
    return values


class Scores(NamedTuple):
    """For each `[date, participant]`, the run that ends there and differs most from its baseline.

    Attributes:
        score: In standard errors, and 0 where no run counts.
        start: The index of the run's first date.
        watch_agrees: Whether steps and sleep show the change by themselves.
    """

    score: Values
    start: NDArray[np.int32]
    watch_agrees: NDArray[np.bool_]


def score_runs(values: Values, is_weekend: NDArray[np.bool_]) -> Scores:
    """Score the output of `towards_withdrawal`. No day's score depends on a later day."""
    has_data = np.asarray(~np.isnan(values).all(axis=1))
    shape = has_data.shape
    best = Scores(np.zeros(shape, np.float32), np.zeros(shape, np.int32), np.zeros(shape, bool))
    for start in range(FEWEST_BASELINE_DAYS, len(values) - FEWEST_RUN_DAYS + 1):
        before = slice(max(0, start - BASELINE_DAYS), start)
        run = slice(start, start + LONGEST_RUN_DAYS)
        people = np.flatnonzero(has_data[before].sum(axis=0) >= FEWEST_BASELINE_DAYS)
        if not people.size:
            continue
        levels, spread, count = _baseline(values[before].take(people, 2), is_weekend[before])
        excess = values[run].take(people, 2) - levels[is_weekend[run].astype(int)]
        _drop_unworn(excess, levels)
        score, watch_agrees = _score(excess, spread, count)
        day, person = np.nonzero(score > best.score[run].take(people, 1))
        cells = (start + day, people[person])
        best.score[cells], best.start[cells] = score[day, person], start
        best.watch_agrees[cells] = watch_agrees[day, person]
    return best


def _baseline(days: Values, is_weekend: NDArray[np.bool_]) -> tuple[Values, Values, Values]:
    """Return the levels on weekdays and at weekends, the spread about them, and the days counted.

    They are means and deviations of values pulled in towards the median.
    """
    known = ~np.isnan(days)
    kinds = np.array([~is_weekend, is_weekend], dtype=np.float32)
    counts = np.tensordot(kinds, known, 1)
    count = counts.sum(axis=0)
    low, median, high = _quartiles(days, count)
    reach = _CLIP * _with_prior(((high - low) / 1.349) ** 2, count)
    pulled = _clipped(days - median, reach, known)
    sums = np.tensordot(kinds, pulled, 1)
    mean = sums.sum(axis=0) / np.maximum(count, 1)
    levels = (sums + _PRIOR_KIND_DAYS * mean) / (counts + _PRIOR_KIND_DAYS)
    squares = np.einsum("dmp,dmp->mp", pulled, pulled)
    squares -= (levels * (2 * sums - counts * levels)).sum(axis=0)
    spread = _with_prior(squares / np.maximum(count - 2, 1), count)
    levels = np.where(count >= _FEWEST_VALUES, levels + median, np.nan)
    return levels, np.nan_to_num(spread, nan=1), np.maximum(count, 1)


def _clipped(values: Values, reach: Values | float, known: NDArray[np.bool_]) -> Values:
    """Clip in place, and put 0 where a value is missing."""
    np.fmin(np.fmax(values, -reach, out=values), reach, out=values)
    values *= known
    return values


def _with_prior(variance: Values, count: Values) -> Values:
    spread: Values = np.sqrt((variance * count + _SPREADS**2 * _PRIOR_DAYS) / (count + _PRIOR_DAYS))
    return spread


def _quartiles(values: Values, count: Values) -> list[Values]:
    """Do as `np.nanquantile` does along the first axis, which is far slower."""
    ordered = np.moveaxis(values, 0, -1).copy()
    ordered.sort()
    last = np.maximum(count.astype(np.int32) - 1, 0)
    first = np.arange(last.size).reshape(last.shape) * len(values)
    return [
        (ordered.take(first + last * q // 4) + ordered.take(first - (-last * q // 4))) / 2
        for q in (1, 2, 3)
    ]


def _drop_unworn(excess: Values, levels: Values) -> None:
    """Blank steps under a sixth of the usual, or under a third if the usual sleep is missing."""
    steps = excess[:, STEPS]
    lacks_sleep = np.isnan(excess[:, SLEEP]) & ~np.isnan(levels[0, SLEEP])
    steps[steps > np.where(lacks_sleep, _HALF_WORN, _UNWORN)] = np.nan


def _score(excess: Values, spread: Values, count: Values) -> tuple[Values, NDArray[np.bool_]]:
    """Score the runs from the first of these days to each of them, as `[days, people]`."""
    known = ~np.isnan(excess)
    z = _clipped(excess / spread, _CLIP, known)
    has_day = np.asarray(known.any(axis=1))
    length = _running(has_day.astype(np.float32))
    counts = has_day & has_day[0] & (length >= FEWEST_RUN_DAYS)
    days, sums = _running(known.astype(np.float32)), _running(z)
    # The baseline's own error, and ordinary drift, do not average out over a run.
    inflation = 1 + days * (1 / count + _DRIFT)
    weight = np.minimum(_SHIFTS / spread, _MOST_WEIGHT) / inflation
    variance = weight**2 * days * inflation
    error = _error(variance)
    for day in range(FEWEST_RUN_DAYS - 1, len(excess)):
        present = np.flatnonzero(length[day] * 2 > day)
        if len(present) >= FEWEST_IN_COHORT:
            plain = (weight[day] * sums[day]).sum(axis=0) / error[day]
            sums[day] -= _shared(plain[present], present, sums[day], days[day], spread)
    evidence = weight * sums
    counts &= _sensors_agree(evidence, variance)
    watch_error = np.sqrt(variance[:, WATCH].sum(axis=1))
    watch = evidence[:, WATCH].sum(axis=1) > _FIRM_AGREEMENT * watch_error
    return np.where(counts, evidence.sum(axis=1) / error, 0), watch


def _sensors_agree(evidence: Values, variance: Values) -> NDArray[np.bool_]:
    """Tell whether the change shows with any one sensor left out, for those who have three.

    Phone time depends most on the make of phone, so with four sensors it needs firmer support.
    """
    sensors = (_OF_SENSOR @ variance > 0).sum(axis=1)
    rest = ((1 - _OF_SENSOR) @ evidence) / np.sqrt((1 - _OF_SENSOR) @ variance + 1e-9)
    agree: NDArray[np.bool_] = (sensors < 3) | (rest.min(axis=1) >= _AGREEMENT)
    return np.asarray(agree & ((sensors < 4) | (rest[:, _SCREEN] >= _FIRM_AGREEMENT)))


def _running(values: Values) -> Values:
    """Sum in place along the first axis, several times faster than `cumsum`."""
    for day in range(1, len(values)):
        values[day] += values[day - 1]
    return values


def _error(variance: Values) -> Values:
    """Return the standard error of the measures' sum. Those of movement rise and fall together."""
    movement = variance[:, _MOVEMENT]
    pairs = np.sqrt(movement).sum(axis=1) ** 2 - movement.sum(axis=1)
    error: Values = np.sqrt(variance.sum(axis=1) + _MOVEMENT_CORRELATION * pairs + 1e-9)
    return error


def _shared(
    scores: Values, present: NDArray[np.intp], sums: Values, days: Values, spread: Values
) -> Values | float:
    """Return the part of each sum that the whole cohort shares.

    That is the median shift of each measure, in full once three people in four have clearly
    moved, and not at all while a quarter have not.
    """
    quarter = (len(scores) - 1) // 4
    share = min(2 * float(np.partition(scores, quarter)[quarter]), 1)
    if share <= 0:
        return 0
    shifts = np.where(days > 0, sums * spread / np.maximum(days, 1), np.nan)[:, present]
    count = (~np.isnan(shifts)).sum(axis=1, dtype=np.float32)
    median = np.where(count >= FEWEST_IN_COHORT, _quartiles(shifts.T, count)[1], 0)[:, None]
    shared: Values = share * days * np.clip(median / spread, 0, _CLIP)
    return shared
