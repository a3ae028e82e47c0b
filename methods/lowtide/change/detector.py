"""Finds the episodes in which a person's days have shifted towards withdrawal, and stayed so."""

from __future__ import annotations

import datetime
import math
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from lowtide.change.scores import PHONE, towards_withdrawal
from lowtide.relevance import Cohort

from .scores import (
    BASELINE_DAYS,
    FEWEST_BASELINE_DAYS,
    FEWEST_RUN_DAYS,
    LONGEST_RUN_DAYS,
    score_runs,
)

_EPISODE_BREAK_DAYS = 7
_NEAR_DAYS = 8

HISTORY_DAYS = BASELINE_DAYS + 2 * LONGEST_RUN_DAYS + _EPISODE_BREAK_DAYS
"""How many days before a date settle whether an episode opens on it.

With no earlier days than these, an episode that was already open may be given a later `date` and
`since`. It still overlaps the episode that the whole history gives.
"""


class ChangeSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[change]` table of a study file.

    Attributes:
        alerts_per_person_year: About how many alerts ordinary life may raise.
    """

    enabled: bool = True
    alerts_per_person_year: Annotated[float, Meta(ge=0.1, le=12)] = 1.0

    @property
    def threshold(self) -> float:
        """The score that opens an episode. The line is fitted to real days; see docs/change.md."""
        return 3.25 - 0.7 * math.log(self.alerts_per_person_year)


class Change(Struct, frozen=True, kw_only=True):
    """One episode.

    Attributes:
        date: The day of the alert, on which the score first reached the threshold.
        since: The day on which the change most likely began.
        until: The last day so far on which the score was at the threshold or above.
        score: The score on `date`, in standard errors.
        baseline_since: The first of the days that stand for the person's usual.
        baseline_until: The last of them.
    """

    participant: str
    date: datetime.date
    since: datetime.date
    until: datetime.date
    score: float
    threshold: float
    baseline_since: datetime.date
    baseline_until: datetime.date


def find_changes(cohort: Cohort, settings: ChangeSettings) -> list[Change]:
    """Return every episode, by date and participant, from whichever `MEASURES` the cohort has.

    Later days change nothing in an episode but `until`. Give everyone in one call, because a shift
    that most of the cohort shares is discounted. `settings.enabled` is for the caller to heed.
    """
    values = towards_withdrawal(cohort)
    scores = score_runs(values, ~np.is_busday(cohort.dates))
    known, dates = ~np.isnan(values), cohort.dates.tolist()
    is_high = scores.score >= settings.threshold
    changes = []
    for person in np.flatnonzero(is_high.any(axis=0)).tolist():
        starts = scores.start[:, person]
        days = np.flatnonzero(is_high[:, person])
        has_phone = np.asarray(known[:, PHONE, person].any(axis=1))
        for episode in np.split(days, 1 + np.flatnonzero(_breaks(days, starts))):
            if _follows_gap(has_phone[: episode[0] + 1], starts[episode[0]]):
                episode = episode[scores.watch_agrees[episode, person].cumsum() > 0]
                if not episode.size:
                    continue
            day, start = episode[0], starts[episode[0]]
            first = max(0, start - BASELINE_DAYS)
            usual = first + np.flatnonzero(known[first:start, :, person].any(axis=1))
            changes.append(
                Change(
                    participant=cohort.participants[person],
                    date=dates[day],
                    since=dates[start],
                    until=dates[episode[-1]],
                    score=round(float(scores.score[day, person]), 3),
                    threshold=round(settings.threshold, 3),
                    baseline_since=dates[usual[0]],
                    baseline_until=dates[usual[-1]],
                )
            )
    return sorted(changes, key=lambda change: (change.date, change.participant))


def watched_days(cohort: Cohort) -> NDArray[np.bool_]:
    """Return `[participants, dates]`: the days with data, and with enough before them to alert."""
    has_data = ~np.isnan(towards_withdrawal(cohort)).all(axis=1).T
    so_far = has_data.cumsum(axis=1)
    recent = so_far.copy()
    recent[:, BASELINE_DAYS + LONGEST_RUN_DAYS :] -= so_far[:, : -BASELINE_DAYS - LONGEST_RUN_DAYS]
    watched: NDArray[np.bool_] = has_data & (recent >= FEWEST_BASELINE_DAYS + FEWEST_RUN_DAYS)
    return watched


def _breaks(days: NDArray[np.intp], starts: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Tell for each high day but the first whether its run began well after the one before."""
    return starts[days[1:]] - days[:-1] > _EPISODE_BREAK_DAYS


def _follows_gap(has_phone: NDArray[np.bool_], start: int) -> bool:
    """Tell whether the phone came back near `start` from an unusual silence, so may be a new one.

    A silence is unusual if it is longer than any that ended earlier in the baseline.
    """
    days = np.flatnonzero(has_phone)
    silent, since_start = np.diff(days) - 1, days[1:] - start
    is_near = (since_start >= -_NEAR_DAYS) & (since_start <= _NEAR_DAYS)
    is_earlier = (since_start < -_NEAR_DAYS) & (since_start - silent > -BASELINE_DAYS)
    return bool(silent[is_near].max(initial=0) > silent[is_earlier].max(initial=1))
