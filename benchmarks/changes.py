"""Change alerts on real days, untouched and with withdrawals planted in them.

python -m benchmarks.changes TABLE_OR_FOLDER... [--budget N...]
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from lowtide.change.detector import ChangeSettings, find_changes, watched_days
from lowtide.features.valid_days import ValidDays
from lowtide.importers.cohorts import load_measures

LEAD_DAYS, WITHIN_DAYS = 28, 14
# Each measure's factor and addend.
WITHDRAWAL = {
    "steps_total:day": (0.5, 0),
    "location_distance_m:day": (0.5, 0),
    "location_home_minutes:day": (1, 180),
    "screen_unlock_minutes:day": (1.5, 0),
    "sleep_asleep_minutes:day": (1, 60),
}

PHONE = ("location", "screen", "call")
# What a fault does to the columns that begin so: the days of silence, then a factor.
FAULTS = {
    "a new phone": {
        "location_home": (3, 1.2),
        "location_distance": (3, 0.5),
        "screen": (3, 1.5),
        "call": (3, 0),
    },
    "a new phone with no gap, doubling phone time": {"screen": (0, 2)},
    "an unworn watch": {"steps": (0, 0.02), "sleep": (0, 0)},
    "a watch worn for a few hours": {"steps": (0, 0.25), "sleep": (0, np.nan)},
    "a phone on for a third of the day": dict.fromkeys(PHONE, (0, 1 / 3)),
}


def break_device(cohort, onsets, fault):
    values = cohort.values.copy()
    for (row, onset), (start, (silent, factor)) in product(onsets.items(), fault.items()):
        columns = [column.startswith(start) for column in cohort.columns]
        values[row, onset:, columns] *= factor
        values[row, onset : onset + silent, columns] = np.nan
    return replace(cohort, values=values)


def plant(cohort, onsets, size=1.0, days=None):
    """Return the cohort with a withdrawal from each row's onset. Size 0.5 takes a quarter off."""
    values = cohort.values.copy()
    for row, onset in onsets.items():
        for at, column in enumerate(cohort.columns):
            factor, addend = WITHDRAWAL.get(column, (1, 0))
            cells = values[row, onset : days and onset + days, at]
            cells[:] = cells * (1 + size * (factor - 1)) + size * addend
            if column.endswith("_minutes:day"):
                cells[:] = np.minimum(cells, 24 * 60)
    return replace(cohort, values=values)


def possible_onsets(cohort):
    """By row, the days with data on at least half of the four weeks before and the two after."""
    planted = [column in WITHDRAWAL for column in cohort.columns]
    onsets = {}
    for row, has_data in enumerate(~np.isnan(cohort.values[:, :, planted]).all(axis=2)):
        days = np.flatnonzero(has_data)
        onsets[row] = [
            day
            for day in days
            if days[0] + LEAD_DAYS <= day <= days[-1] + 1 - WITHIN_DAYS
            and has_data[day - LEAD_DAYS : day].mean() >= 0.5
            and has_data[day : day + WITHIN_DAYS].mean() >= 0.5
        ]
    return {row: days for row, days in onsets.items() if days}


def delays(cohort, onsets, settings, alter):
    """Return the days from each planted onset to its alert, or NaN if none came within 14."""
    alerts = find_changes(alter(cohort, onsets), settings)
    found = []
    for row, onset in onsets.items():
        own = [each.date for each in alerts if each.participant == cohort.participants[row]]
        late = [(day - cohort.dates[onset].item()).days for day in own]
        found.append(next((days for days in late if 0 <= days < WITHIN_DAYS), np.nan))
    return found


def trials(cohort, together, draws):
    """Yield the onsets of each trial. Everyone is planted `draws` times, `together` at a time."""
    rng, possible = np.random.default_rng(0), possible_onsets(cohort)
    for _ in range(draws if possible else 0):
        rows = rng.permutation(list(possible))
        for group in np.array_split(rows, max(1, round(len(rows) / together))):
            yield {row: rng.choice(possible[row]) for row in group}


def report(cohorts, settings, draws):
    alerts = sum(len(find_changes(cohort, settings)) for cohort in cohorts)
    watched = sum(watched_days(cohort).sum() for cohort in cohorts) / 365.25
    years = sum((~np.isnan(cohort.values).all(axis=2)).sum() for cohort in cohorts) / 365.25
    print(
        f"Budget {settings.alerts_per_person_year:g}: {alerts} alerts untouched, "
        f"{alerts / years:.2f} a year of {years:.1f} with data, "
        f"{alerts / watched:.2f} a year of {watched:.1f} watched"
    )
    for name, share, alter in (
        ("nothing", 1, lambda cohort, _: cohort),
        ("one at a time", 0, plant),
        ("one at a time, half size", 0, partial(plant, size=0.5)),
        ("a third at once", 1 / 3, plant),
        ("everyone, staggered", 1, plant),
        *((name, 1 / 3, partial(break_device, fault=fault)) for name, fault in FAULTS.items()),
    ):
        found = np.array(
            [
                delay
                for cohort in cohorts
                for onsets in trials(cohort, max(1, share * len(cohort.participants)), draws)
                for delay in delays(cohort, onsets, settings, alter)
            ]
        )
        hits = found[~np.isnan(found)]
        if found.size:
            when = f", half by day {np.median(hits) + 1:.0f}" if hits.size else ""
            print(f"  planted {name}: {hits.size / found.size:.0%} of {found.size}{when}")
    holiday = []
    for cohort in cohorts:
        if possible := possible_onsets(cohort):
            day = np.bincount(np.concatenate(list(possible.values()))).argmax()
            everyone = dict.fromkeys(range(len(cohort.participants)), day)
            found = delays(cohort, everyone, settings, partial(plant, days=WITHIN_DAYS))
            holiday += [found[row] for row in possible]
    print(f"  planted in everyone on one day: {np.isfinite(holiday).sum()} of {len(holiday)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="+", type=Path)
    parser.add_argument("--budget", nargs="+", type=float, default=[1.0])
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    cohorts = load_measures(options.features, ValidDays())
    for budget in options.budget:
        report(cohorts, ChangeSettings(alerts_per_person_year=budget), options.draws)


if __name__ == "__main__":
    main()
