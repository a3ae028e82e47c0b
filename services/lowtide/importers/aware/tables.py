"""The tables of the AWARE clients for Android and iOS, which share their columns."""

from __future__ import annotations

import re

from ..tables import Column, Items, Parsed, Table
from ..tabular.cells import BadCell, Notation, degrees, number, one_of, plain, quoted, whole
from ..tabular.times import instant
from . import calls

_DEVICE = Column("participant", ("device_id", "participant", "participant_id"))
_TIME = Column("time", ("timestamp", "time"), instant)

_status = one_of({"0": "off", "1": "on", "2": "locked", "3": "unlocked"}, "0, 1, 2 or 3")
# iOS logs a description: Local Time Zone (Europe/Oslo (GMT+1) offset 3600).
_DESCRIBED_ZONE = re.compile(r"([\w/+-]+) \([^()]*\) offset ")
_direction = one_of(
    {"1": "received", "2": "sent", "received": "received", "sent": "sent"},
    "1 (received) or 2 (sent)",
)
# Columns of the tables of crashes, running processes, notifications, installations and typing.
_OF_OTHER_APP_TABLES = frozenset(
    map(
        plain,
        (
            *("error_short", "error_long", "error_condition", "application_version"),
            *("process_importance", "process_id", "double_end_timestamp"),
            *("text", "sound", "vibrate", "installation_status", "before_text", "current_text"),
        ),
    )
)
# Android's codes. iOS writes 4 when unplugged. Those below 0 mark a shutdown, a reboot and a boot.
_BATTERY_STATES = {
    **dict.fromkeys((-3.0, -2.0, -1.0, 0.0, 1.0), "unknown"),
    2.0: "charging",
    3.0: "discharging",
    4.0: "not_charging",
    5.0: "full",
}
# From com.google.android.gms.location.DetectedActivity. iOS's activities take these names too.
_ANDROID_ACTIVITIES = {
    "0": "in_vehicle",
    "1": "on_bicycle",
    "2": "on_foot",
    "3": "still",
    "4": "unknown",
    "5": "tilting",
    "7": "walking",
    "8": "running",
}
# iOS may set several, as in a car at a red light. The first of these that is set counts.
_IOS_FLAGS = {
    "automotive": "in_vehicle",
    "cycling": "on_bicycle",
    "running": "running",
    "walking": "walking",
    "stationary": "still",
    "unknown": "unknown",
}
_android_activity = one_of(
    _ANDROID_ACTIVITIES | {name: name for name in _ANDROID_ACTIVITIES.values()},
    "0 to 5, 7, 8 or an activity's name",
)
_flag = one_of({"0": False, "1": True, "false": False, "true": True}, "0 or 1")


def _zone(cell: str, notation: Notation) -> str:
    described = _DESCRIBED_ZONE.search(cell[:200])
    return described[1] if described else cell


def _sighting(row: Parsed) -> Items:
    """Leave out a row that stands for no device, such as Android's when Bluetooth is off."""
    if row.fields["device"].lower() not in ("", "disabled"):
        yield row


def _battery_status(cell: str, notation: Notation) -> str:
    try:
        return _BATTERY_STATES[degrees(cell, notation)]
    except (BadCell, KeyError):
        raise BadCell(f"is {quoted(cell)}; expected a code from -3 to 5") from None


def _in_percent(row: Parsed) -> Items:
    """Turn a row's level into a percentage of its scale."""
    level, scale = row.fields.pop("level"), row.fields.pop("scale")
    if scale > 0 and 0 <= level <= scale:
        row.fields["level_percent"] = min(100 * level / scale, 100)
        yield row
    else:
        yield row.refused("`battery_level` must be from 0 to `battery_scale`.")


def _from_flags(row: Parsed) -> Items:
    """Give an iOS row its activity, or leave it out if it has none."""
    if found := [name for each, name in _IOS_FLAGS.items() if row.fields.pop(each, False)]:
        row.fields["activity"] = found[0]
        yield row


SCREEN = Table(
    "AWARE screen", "screen", _DEVICE, (_TIME, Column("status", ("screen_status",), _status))
)
CALLS = Table(
    "AWARE calls",
    "call",
    _DEVICE,
    (
        _TIME,
        Column("direction", ("call_type",), calls.call_type),
        Column("duration_s", ("call_duration",), whole),
        Column("contact", ("trace",), optional=True),
    ),
    combine=calls.combine,
)
BLUETOOTH = Table(
    "AWARE bluetooth",
    "bluetooth",
    _DEVICE,
    (
        _TIME,
        Column("device", ("bt_address",), optional=True, default=""),
        Column("rssi", ("bt_rssi",), number, optional=True),
    ),
    required=("device",),
    convert=_sighting,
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
BATTERY = Table(
    "AWARE battery",
    "battery",
    _DEVICE,
    (
        _TIME,
        Column("status", ("battery_status",), _battery_status),
        Column("level", ("battery_level",), number),
        Column("scale", ("battery_scale",), number, optional=True, default=100),
    ),
    convert=_in_percent,
)
MESSAGES = Table(
    "AWARE messages",
    "message",
    _DEVICE,
    (
        _TIME,
        Column("direction", ("message_type",), _direction),
        Column("contact", ("trace",), optional=True),
    ),
)
APPS = Table(
    "AWARE applications_foreground",
    "app",
    _DEVICE,
    (_TIME, Column("package", ("package_name",))),
    applies=lambda file, header: _OF_OTHER_APP_TABLES.isdisjoint(header.names),
    lookalike="of AWARE's tables of apps, only `applications_foreground` can be read.",
)
ANDROID_ACTIVITY = Table(
    "AWARE activity recognition",
    "activity",
    _DEVICE,
    (_TIME, Column("activity", ("activity_type", "activity_name"), _android_activity)),
)
IOS_ACTIVITY = Table(
    "AWARE activity recognition",
    "activity",
    _DEVICE,
    (
        _TIME,
        *(Column(name, (name,), _flag, name == "unknown") for name in _IOS_FLAGS),
    ),
    convert=_from_flags,
)
# `tzcode` is the column's name in RAPIDS' file of zones.
TIMEZONE = Table(
    "AWARE timezone",
    "timezone",
    _DEVICE,
    (_TIME, Column("zone", ("timezone", "tzcode"), _zone)),
    rows_are_samples=False,
)
