"""GLOBEM's layout (Xu et al. 2022): a row per person and day, and the epoch in column names."""

from __future__ import annotations

import re
from dataclasses import replace

from ..files import InputFile
from ..tables import Column, Table
from ..tabular.cells import number, yes_or_no
from ..tabular.delimited import possible_headers
from ..tabular.times import label_time

_COLUMN = re.compile(r"f_[a-z]+:(\w+):(\w+)", re.IGNORECASE)
_EPOCHS = {name: name for name in ("night", "morning", "afternoon", "evening")} | {"allday": "day"}

# What stands for each of Lowtide's daily measures, the closest in meaning first.
STAND_INS = {
    "steps_total": (
        "fitbit_steps_intraday_rapids_sumsteps",
        "fitbit_steps_summary_rapids_avgsumsteps",
    ),
    "location_home_minutes": (
        "phone_locations_doryab_timeathome",
        "phone_locations_barnett_hometime",
    ),
    "location_distance_m": (
        "phone_locations_doryab_totaldistance",
        "phone_locations_barnett_disttravelled",
    ),
    "sleep_asleep_minutes": (
        "fitbit_sleep_summary_rapids_sumdurationasleepmain",
        "fitbit_sleep_intraday_rapids_sumdurationasleepunifiedmain",
    ),
    "screen_unlock_minutes": ("phone_screen_rapids_sumdurationunlock",),
    "call_outgoing_count": ("phone_calls_rapids_outgoing_count",),
}

END_TERM = Table(
    "GLOBEM labels",
    "label",
    Column("participant", ("pid",)),
    (
        Column("time", ("date",), label_time),
        Column("positive", ("dep",), yes_or_no),
        Column("score", ("BDI2",), number, optional=True),
        Column("task", ("task",), optional=True, default="depression"),
        Column("instrument", ("instrument",), optional=True, default="BDI-II"),
    ),
    rows_are_samples=False,
    required=("score",),
)

# Its `dep` comes from PHQ-4, or in 2018 from two questions on mood, and at the end from BDI-II.
WEEKLY = replace(
    END_TERM,
    kind="GLOBEM weekly labels",
    columns=tuple(c for c in END_TERM.columns if c.field not in ("score", "instrument")),
    required=(),
)


def is_feature_column(title: str) -> bool:
    """Return whether the title reads `f_<sensor>:<name>:<segment>`."""
    return _COLUMN.fullmatch(title) is not None


def feature_of(title: str) -> tuple[str, str] | None:
    """Return a column's RAPIDS name and epoch, or None if it is derived, and so uses later days."""
    match = _COLUMN.fullmatch(title.lower())
    if match is None or match[2] not in _EPOCHS or match[1].endswith(("_norm", "_dis")):
        return None
    return match[1], _EPOCHS[match[2]]


def is_weekly_survey(file: InputFile) -> bool:
    """`dep_weekly.csv` has the end-of-term columns, but takes `dep` from other scales."""
    return any(
        "bdi2" in header.names and not {"feeldepressed", "phq4"}.isdisjoint(header.names)
        for header in possible_headers(file.head)
    )


def is_globem(file: InputFile) -> bool:
    """Return whether the file is one of GLOBEM's feature or depression tables."""
    return any(
        "pid" in header.names
        and ("dep" in header.names or _COLUMN.search(file.head[header.line - 1]))
        for header in possible_headers(file.head)
    )
