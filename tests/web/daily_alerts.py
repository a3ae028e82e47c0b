"""Alerts on someone whose days shift on 23 March, stored as the job would store them."""

from datetime import UTC, date, datetime

import numpy as np

from lowtide.change.findings import change_findings
from lowtide.events.alerts import (
    BehaviorAlert,
    BehaviorEvidence,
    ChangeAlert,
    ChangeEvidence,
    Validation,
    alert_id,
)
from lowtide.relevance import Cohort
from lowtide.relevance.trends import trend
from lowtide.results.reader import partition_for
from lowtide.store.alerts import raise_alert

FIRST, SINCE, LAST = date(2026, 3, 2), date(2026, 3, 23), date(2026, 4, 12)
BEFORE_AND_AFTER = {
    "steps_total:day": (8000, 4000),
    "screen_unlock_minutes:day": (140, 210),
    "sleep_asleep_minutes:day": (420, 510),
    "location_home_minutes:day": (780, 1020),
    "location_distance_m:day": (9000, 4500),
}
COHORT = Cohort(
    ["p"],
    np.arange(np.datetime64(FIRST), np.datetime64(LAST) + 1),
    list(BEFORE_AND_AFTER),
    np.float32(
        np.repeat(np.transpose([*BEFORE_AND_AFTER.values()]), 21, axis=0)
        * np.tile([0.95, 1, 1.05], 14)[:, None]
    )[None],
)
FINDINGS = change_findings(COHORT, "p", SINCE, LAST, FIRST, date(2026, 3, 22))
COUNTS = {"tested": 18, "right": 11, "flagged": 9, "flagged_positive": 5}


def _base(person, task):
    return {
        "id": alert_id(person, task, "model", 1),
        "participant": person,
        "task": task,
        "time": datetime(2026, 4, 13, tzinfo=UTC),
        "model": "model",
        "episode": 1,
    }


def change_alert(person, findings=FINDINGS, erased=False):
    return ChangeAlert(
        **_base(person, "change"),
        score=9,
        threshold=8,
        alerts_per_person_year=1,
        evidence=ChangeEvidence(since=SINCE, last_date=LAST, findings=findings, erased=erased),
    )


def behavior_alert(person, findings=FINDINGS, counts=COUNTS, erased=False):
    return BehaviorAlert(
        **_base(person, "depression"),
        score=0.95,
        evidence=BehaviorEvidence(
            first_date=FIRST,
            last_date=LAST,
            votes_cast=40,
            votes=[],
            rules=[],
            contributions=[],
            trends=[] if erased else [trend(COHORT, "p", "steps_total:day", None)],
            findings=findings,
            erased=erased,
        ),
        validation=Validation(
            cohort_size=18,
            reference_size=0,
            balanced_accuracy=0.61,
            interval=(0.4, 0.8),
            p_value=0.2,
            beats_chance=False,
            summary="Its balanced accuracy is 0.61.",
            **counts,
        ),
    )


def keep(store, alert):
    partition = partition_for(store, alert.participant)
    commit = partition.begin()
    raise_alert(commit, alert, store.now_ms())
    commit.run()
