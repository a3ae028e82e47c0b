"""Battery, messages, apps and activities through the agent, against the offline code."""

import random
from datetime import timedelta

import pytest
from pandas.testing import assert_frame_equal

from lowtide.events import inputs
from lowtide.features.sensors import activity, battery, screen
from lowtide.features.timeline import date_of
from lowtide.status.completeness import Census
from tests.samples import DAY, MINUTE, at, offline, scrambled

ZONE = "America/New_York"
PACKAGES = ("com.whatsapp", "com.instagram.android", "other")
FIELDS = {
    "Battery": (battery.STATES, (20, 50.5, 80)),
    "TextMessage": (("sent", "received"), ("ann", "bo", None)),
    "App": (PACKAGES,),
    "Activity": (activity.ACTIVITIES,),
    "Screen": (screen.STATES,),
}


@pytest.mark.parametrize(("seed", "count"), [(0, 12), (2, 150)])
def test_any_order_batching_or_repeat_gives_the_offline_features(folded, seed, count):
    rng, midnight = random.Random(seed), at("2026-03-07T00:00")

    def time():  # Most lie near a midnight of UTC or of New York, where the reach matters.
        minute = rng.choice([0, 300]) + rng.randint(-1, 1) * rng.randrange(rng.choice([9, 40, 500]))
        return midnight + rng.randrange(3) * DAY + minute * MINUTE

    events = [
        getattr(inputs, name)(
            person,
            [
                getattr(inputs, f"{name}Sample")(time(), *map(rng.choice, fields))
                for _ in range(count)
            ],
        )
        for person in "ab"
        for name, fields in FIELDS.items()
    ]
    study = folded(timezone=ZONE).send(scrambled(events, seed, most=count // 3), batch=2)
    assert_frame_equal(study.features(), offline(events, timezone=ZONE), check_exact=True)


def test_late_apps_find_the_screen_of_their_archived_day(folded):
    study, noon = folded(), at("2026-03-02T12:00")

    def send(day, *events):
        study.log_time = noon + day * DAY
        study.send(events)

    def app(day, minute):
        return inputs.App("p", [inputs.AppSample(noon + day * DAY + minute * MINUTE, "a")])

    def off(day):
        return inputs.Screen("p", [inputs.ScreenSample(noon + day * DAY + 10 * MINUTE, "off")])

    send(1, off(0), off(1), app(1, 5))
    for day in (60, 120, 180):
        send(day, off(day))
    study.archive()
    send(181, app(0, 0), app(1, 0), app(1, 60))
    days = study.features().xs("day", level="epoch").loc["p"].iloc[:2]
    assert days.app_open_count.tolist() == [1, 3]
    assert days.app_minutes.tolist() == [10, 10]


def test_nobody_is_missing_a_source_that_the_study_or_an_iphone_lacks(folded):
    study = folded()
    now = study.log_time = study.store.now_ms()
    start = date_of(now // DAY - 5)
    study.send([inputs.Enrolment(who, now, start, sources=["phone", "fitbit"]) for who in "ai"])
    study.send([inputs.App("a", [inputs.AppSample(now, "x")])])
    study.send([inputs.Screen(who, [inputs.ScreenSample(now, "on")]) for who in "ai"])
    census = Census(study.store, study.study, timedelta(days=2))
    assert census.sources == ["screen", "app"]
    assert [census.missing(person) for person in census.people] == [[], []]
