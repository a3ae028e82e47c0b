"""One simulated week gives the same features, whichever wearable's files hold it."""

from collections import Counter, defaultdict
from datetime import date
from functools import cache

import pandas as pd
import pytest
from msgspec.structs import asdict

from lowtide.events.inputs import SensorEvent, Sleep, type_of
from lowtide.features.offline import compute_features
from lowtide.importers import ImportOptions, RefusedRow, open_sources
from tests.importers.wearable_formats import FORMATS, asleep_seconds, simulate
from tests.samples import at, indexed

# The clocks go forward from UTC, back to it, back by half an hour, and forward at midnight.
WEEKS = [
    (2, "Europe/London", date(2026, 3, 23)),
    (3, "Europe/London", date(2025, 10, 22)),
    (4, "Australia/Lord_Howe", date(2026, 4, 1)),
    (5, "America/Santiago", date(2025, 9, 3)),
]
ACTIVE_STEPS = 10  # In five minutes, by default.
week_of = cache(simulate)


def frames(events):
    rows = defaultdict(list)
    for event in (event for event in events if isinstance(event, SensorEvent)):
        log = {"log_id": event.log_id} if isinstance(event, Sleep) else {}
        rows[type_of(event)] += ({"participant": "p", **log, **asdict(s)} for s in event.samples)
    return {sensor: pd.DataFrame(some) for sensor, some in rows.items()}


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    @cache
    def features(case, form):
        folder, zone, skipped = tmp_path_factory.mktemp("week"), case[1], []
        for name, text in FORMATS[form](week_of(*case)).items():
            (folder / name).write_text(text)
        options = ImportOptions(zone, "p", at("2026-06-01T00:00"))
        sources = open_sources([folder], options, skipped.append)
        items = [item for source in sources for item in source.read()]
        assert not skipped + [item for item in items if isinstance(item, RefusedRow)]
        zones = {"p": sources[0].zones.history("p", zone)}
        return indexed(compute_features(frames(items), timezone=zone, zones=zones)).loc["p"]

    return features


@pytest.mark.parametrize(
    "case",
    [WEEKS[0], *(pytest.param(each, marks=pytest.mark.slow) for each in WEEKS[1:])],
    ids=lambda case: case[1],
)
@pytest.mark.parametrize("form", [*FORMATS][1:])
def test_every_format_gives_the_features_of_the_events(features, case, form):
    pd.testing.assert_frame_equal(features(case, form), features(case, "JSON Lines"), rtol=1e-9)


@pytest.mark.parametrize("case", WEEKS, ids=lambda case: case[1])
def test_the_days_totals_are_those_of_arithmetic(features, case):
    week, totals = week_of(*case), Counter()
    pulse = dict(week.pulse)
    worn = [(minute, count) for minute, count in week.steps if minute in pulse]
    for minute, count in worn:
        day = f"{week.local(minute):%F}"
        totals[day, "steps_total"] += count
        totals[day, "heart_rate_wear_minutes"] += 1
    for first in range(0, len(worn), 5):
        interval = worn[first : first + 5]
        kind = "active" if sum(count for _, count in interval) >= ACTIVE_STEPS else "sedentary"
        totals[f"{week.local(interval[0][0]):%F}", f"steps_{kind}_minutes"] += 5
    for sleep in week.sleeps:
        if (minutes := asleep_seconds(sleep) / 60) > 180:
            totals[f"{week.local(sleep[-1].end):%F}", "sleep_main_asleep_minutes"] += minutes
    days = features(case, "JSON Lines").xs("day", level="epoch")
    assert {key: days.loc[key] for key in totals} == totals
