"""The tables of the AWARE client for Android."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from .cells import Ambiguous, BadCell, Spelling, degrees, number, one_of, quoted, whole
from .tables import Column, Table
from .times import instant

_DEVICE = ("device_id", "participant", "participant_id")
_TIME = Column("time", ("timestamp", "time"), instant)

_status = one_of({"0": "off", "1": "on", "2": "locked", "3": "unlocked"}, "0, 1, 2 or 3")
_DIRECTIONS = {"1": "incoming", "2": "outgoing", "3": "missed"}
_counted_call = one_of(_DIRECTIONS, "1 (incoming), 2 (outgoing) or 3 (missed)")
# From android.provider.CallLog.Calls.
_OTHER_CALLS = {"4": "voicemail", "5": "rejected", "6": "blocked", "7": "answered elsewhere"}
# An iOS call is two or three rows, the last of type 4. This leaves room for lost rows.
_IOS_SHARE_OF_ENDINGS = 0.2
_IOS_ENDED = re.compile(r"4(?:[.,]0*)?")


def _direction(cell: str, spelling: Spelling) -> object:
    if cell in _OTHER_CALLS:
        counted = "only incoming, outgoing and missed calls count"
        raise BadCell(f"is {cell} ({_OTHER_CALLS[cell]}); {counted}")
    return _counted_call(cell, spelling)


_CALL_TYPE = Column("direction", ("call_type",), _direction)


def _refuse_ios(rows: Iterable[Sequence[str]], header: Sequence[str]) -> None:
    """iOS has the same columns, but its types are states: an Android reading would be wrong."""
    device_at, type_at = Column("participant", _DEVICE).index(header), _CALL_TYPE.index(header)
    totals: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    for cells in rows:
        row: dict[int | None, str] = dict(enumerate(map(str.strip, cells)))
        device = row.get(device_at, "")
        totals[device] += 1
        endings[device] += bool(_IOS_ENDED.fullmatch(row.get(type_at, "")))
    for device, total in totals.items():
        if endings[device] >= _IOS_SHARE_OF_ENDINGS * total:
            raise Ambiguous(
                f"device {quoted(device)} has AWARE iOS calls (a row per state, ending in "
                "`call_type` 4) and only Android calls can be read; remove that device's rows"
            )


SCREEN = Table(
    "AWARE screen", "screen", _DEVICE, (_TIME, Column("status", ("screen_status",), _status))
)
CALLS = Table(
    "AWARE calls",
    "call",
    _DEVICE,
    (
        _TIME,
        _CALL_TYPE,
        Column("duration_s", ("call_duration",), whole),
        Column("contact", ("trace",), optional=True),
    ),
    check=_refuse_ios,
)
BLUETOOTH = Table(
    "AWARE bluetooth",
    "bluetooth",
    _DEVICE,
    (_TIME, Column("device", ("bt_address",)), Column("rssi", ("bt_rssi",), number, optional=True)),
)
LOCATIONS = Table(
    "AWARE locations",
    "location",
    _DEVICE,
    (
        _TIME,
        Column("latitude", ("double_latitude",), degrees),
        Column("longitude", ("double_longitude",), degrees),
        Column("accuracy_m", ("accuracy",), number, optional=True),
        Column("altitude_m", ("double_altitude",), number, optional=True),
    ),
)
