"""The messages that a study sends to Lowtide, one JSON object each, keyed by participant."""

from __future__ import annotations

from datetime import UTC, date, datetime, timedelta
from math import isfinite
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from lowtide.invalid import pattern

FORMAT_VERSION = 1
MAX_MESSAGE_BYTES = 1_000_000
MAX_SAMPLES = 10_000
MAX_POST_CHARACTERS = 100_000
MAX_IDENTIFIER_CHARACTERS = 256
MAX_ITEMS = 200
MAX_ANSWER = 1000
MAX_FEATURES = 500  # Of `daily_features`, in one message and in one study.
FEATURE_PATTERN = "^(?!.*__)[a-z][a-z0-9_]{0,99}$"  # In windows.csv, `__` precedes an epoch.
DAY_MS = 86_400_000
SIMULATED_PREFIX = "sim-"  # Begins the id of each participant of the simulated study.
EARLIEST_TIME_MS = 946_684_800_000  # 2000-01-01
LATEST_TIME_MS = 4_102_444_800_000  # 2100-01-01

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

Time = Annotated[
    int | float | Annotated[datetime, Meta(tz=True)],
    Meta(description="RFC 3339 with an offset, or Unix milliseconds."),
]
Identifier = Annotated[str, Meta(min_length=1, max_length=MAX_IDENTIFIER_CHARACTERS)]
TASK_PATTERN = pattern(  # A task's name is a part of keys in Redis and in Kafka.
    "^[a-z][a-z0-9_]{0,39}$", "up to 40 small letters, digits and underscores, with a letter first"
)
Task = Annotated[
    str,
    Meta(
        pattern=TASK_PATTERN,
        description="depression, anorexia, self_harm, anxiety, or one that the study declares.",
    ),
]
TASKS: tuple[Task, ...] = ("depression", "anorexia", "self_harm")
"""The tasks that every study has."""
Seconds = Annotated[float, Meta(ge=0, le=86_400, description="Seconds.")]
Contact = Annotated[
    str | None, Meta(description="The other party, in any stable form. Stored as a keyed hash.")
]
Source = Annotated[
    Identifier | None,
    Meta(description="The device that measured it, in any stable form. Stored as a keyed hash."),
]
SenderName = Annotated[
    Identifier | None,
    Meta(description="The link or device that sent it, whose data an administrator can take back."),
]


def milliseconds(time: Time) -> int:
    """Return `time` as Unix milliseconds. A datetime must have an offset."""
    if isinstance(time, datetime):
        return (time - _UNIX_EPOCH) // _MILLISECOND
    return round(time)


def moment(time_ms: int) -> datetime:
    """Return Unix milliseconds as a datetime in UTC."""
    return _UNIX_EPOCH + time_ms * _MILLISECOND


class Sample(Struct, omit_defaults=True, gc=False):
    """One reading of a sensor."""

    time: Time


class ScreenSample(Sample):
    """The screen entered a state."""

    status: Literal["on", "off", "locked", "unlocked"]


class CallSample(Sample):
    """A call that began at `time`."""

    direction: Literal["incoming", "outgoing", "missed"]
    duration_s: Seconds
    contact: Contact = None


class TextMessageSample(Sample):
    """A text message, without its words."""

    direction: Literal["received", "sent"]
    contact: Contact = None


class BatterySample(Sample):
    """The battery's state and level from `time` on."""

    status: Literal["charging", "discharging", "not_charging", "full", "unknown"]
    level_percent: Annotated[float, Meta(ge=0, le=100, description="Percent of a full charge.")]


class AppSample(Sample):
    """An app came to the foreground."""

    package: Annotated[Identifier, Meta(description="Such as com.android.chrome.")]


class ActivitySample(Sample):
    """The activity that the phone recognised from `time` on."""

    activity: Literal[
        "still", "tilting", "on_foot", "walking", "running", "on_bicycle", "in_vehicle", "unknown"
    ]


class BluetoothSample(Sample):
    """One sighting of a nearby device."""

    device: Annotated[Identifier, Meta(description="The address. Stored as a keyed hash.")]
    rssi: Annotated[float | None, Meta(description="Signal strength in dBm.")] = None


class LocationSample(Sample):
    """One position fix."""

    latitude: Annotated[float, Meta(ge=-90, le=90, description="Degrees north, WGS 84.")]
    longitude: Annotated[float, Meta(ge=-180, le=180, description="Degrees east, WGS 84.")]
    accuracy_m: Annotated[float, Meta(ge=0, description="Radius of error in metres.")] | None = None
    altitude_m: (
        Annotated[float, Meta(ge=-100_000, le=100_000, description="Metres above sea level.")]
        | None
    ) = None


class StepsSample(Sample):
    """Steps taken in the interval that starts at `time`."""

    steps: Annotated[int, Meta(ge=0, le=200_000, description="A count.")]
    duration_s: Annotated[
        float, Meta(gt=0, le=90_000, description="Seconds. 23 hours or more is a day's total.")
    ] = 60
    source: Source = None


class HeartRateSample(Sample):
    """One reading of the pulse."""

    bpm: Annotated[float, Meta(ge=0, le=300, description="Beats per minute. 0 is no reading.")]
    source: Source = None


class SleepSample(Sample):
    """An interval at one level of sleep that starts at `time`.

    With `in_bed_s` it is a day's total: the time asleep in the sleeps that ended on that date.
    """

    level: Literal["asleep", "restless", "awake", "unknown", "light", "deep", "rem"]
    duration_s: Seconds
    in_bed_s: Annotated[
        Seconds | None, Meta(description="Seconds in bed. It makes the sample a day's total.")
    ] = None
    sleep_count: (
        Annotated[int, Meta(ge=1, le=100, description="How many sleeps a day's total holds.")]
        | None
    ) = None

    def __post_init__(self) -> None:
        if self.in_bed_s is not None and (
            self.level != "asleep" or self.duration_s > self.in_bed_s
        ):
            raise ValueError("A day's total needs level `asleep` and no more sleep than `in_bed_s`")


class Message(Struct, tag_field="type", omit_defaults=True, gc=False):
    """What every input message has."""

    participant: Annotated[Identifier, Meta(description="The study's pseudonym for the person.")]


class _Versioned(Message, kw_only=True):
    format_version: Annotated[int, Meta(ge=1, le=FORMAT_VERSION)] = 1


class Revisable(_Versioned, kw_only=True):
    """A message whose content its source may revise later."""

    revised_at: Annotated[
        Time | None,
        Meta(description="When the source last revised this. The greatest wins."),
    ] = None


class _Sent(_Versioned, kw_only=True):
    sender: SenderName = None


class _Measured(Revisable, kw_only=True):
    sender: SenderName = None


class Screen(_Sent, tag="screen"):
    """Screen states from a phone."""

    samples: list[ScreenSample]


class Call(_Sent, tag="call"):
    """Calls from a phone's log."""

    samples: list[CallSample]


class Bluetooth(_Sent, tag="bluetooth"):
    """Devices that a phone saw."""

    samples: list[BluetoothSample]


class Location(_Sent, tag="location"):
    """Position fixes from a phone."""

    samples: list[LocationSample]


class Battery(_Sent, tag="battery"):
    """States of a phone's battery."""

    samples: list[BatterySample]


class TextMessage(_Sent, tag="message"):
    """Text messages from a phone's log."""

    samples: list[TextMessageSample]


class App(_Sent, tag="app"):
    """Apps that came to a phone's foreground."""

    samples: list[AppSample]


class Activity(_Sent, tag="activity"):
    """Activities that a phone recognised."""

    samples: list[ActivitySample]


class Steps(_Measured, tag="steps"):
    """Step counts from a wearable or a phone. `source` holds for samples that name none."""

    samples: list[StepsSample]
    source: Source = None


class HeartRate(_Measured, tag="heart_rate"):
    """Pulse readings from a wearable. `source` holds for samples that name none."""

    samples: list[HeartRateSample]
    source: Source = None


class Sleep(_Measured, tag="sleep"):
    """Sleep levels from a wearable."""

    samples: list[SleepSample]
    log_id: Annotated[
        Identifier | int | None,
        Meta(description="The vendor's id of one sleep. The message replaces that log whole."),
    ] = None


class DailyFeatures(_Sent, tag="daily_features"):
    """Values of one day's features that were worked out elsewhere.

    Each replaces any earlier value of its date, epoch and name. The day's other values stay.
    """

    date: Annotated[date, Meta(description="The participant's local date.")]
    features: Annotated[
        dict[str, float | None],
        Meta(
            description=f"Up to {MAX_FEATURES} values, by name. Null deletes one.",
            extra_json_schema={"propertyNames": {"pattern": FEATURE_PATTERN}},
        ),
    ]
    epoch: Annotated[Identifier, Meta(description="One of the study's epochs.")] = "day"

    def __post_init__(self) -> None:
        # JSON would spell these as null, and so delete a value.
        for name, value in self.features.items():
            if value is not None and not isfinite(value):
                raise ValueError(f"`{name}` must be a finite number. Leave out a missing value.")


class Post(Revisable, tag="post"):
    """Something that the participant wrote.

    A second post with the same `id` replaces it if `revised_at` is greater, and is ignored if not.
    """

    id: Identifier
    time: Time
    text: Annotated[str, Meta(max_length=MAX_POST_CHARACTERS)]


class PostDeleted(_Versioned, tag="post_deleted"):
    """Removes the post with this `id` for good, whether it came before or comes later."""

    id: Identifier


class Timezone(_Sent, tag="timezone"):
    """The participant's zone from `time` on. Time 0 means always.

    With `until`, it replaces what it overlaps of earlier messages with `until`, and counts only
    before the person's first report that has none and is after time 0.
    """

    time: Time
    zone: Annotated[Identifier, Meta(description="An IANA name, such as Europe/Oslo.")]
    until: Annotated[
        Time | None, Meta(description="When the surrounding zone resumes, as after a night abroad.")
    ] = None


class Label(_Sent, tag="label"):
    """Ground truth: `positive`, or an `instrument` with its `score`, its `items` or both.

    The latest counts.
    """

    task: Task
    time: Time
    positive: bool | None = None
    instrument: Annotated[Identifier | None, Meta(description="Such as PHQ-9.")] = None
    score: Annotated[float, Meta(ge=0, description="The instrument's total.")] | None = None
    items: (
        Annotated[
            list[Annotated[int, Meta(ge=0, le=MAX_ANSWER)] | None],
            Meta(
                min_length=1,
                max_length=MAX_ITEMS,
                description="The answers in order; null if skipped.",
            ),
        ]
        | None
    ) = None
    corrects: Annotated[
        Time | None,
        Meta(description="The time of the answer that this replaces, if it has another time."),
    ] = None
    utc_offset_s: Annotated[
        Annotated[int, Meta(gt=-86_400, lt=86_400)] | None,
        Meta(description="The offset that `time` was written with, if it is sent as a number."),
    ] = None
    date: Annotated[
        date | None,
        Meta(description="The date, if no time of day is known. Keep `time` within a day."),
    ] = None
    removes_replaced: Annotated[
        bool, Meta(description="Treat the label that this replaces at its own time as removed.")
    ] = False


class LabelRemoved(_Versioned, tag="label_removed"):
    """Removes the label with this `task`, `time` and `instrument`.

    The very same label is then ignored if it is sent again, as it is when a file is read twice.
    """

    task: Task
    time: Time
    instrument: Identifier | None = None


class Enrolment(_Versioned, tag="enrolment"):
    """The dates and sources to which a participant has consented. The latest `time` counts."""

    time: Time
    start: Annotated[date, Meta(description="Their first local date in the study.")]
    end: Annotated[date | None, Meta(description="Their last, which is included.")] = None
    group: Identifier | None = None
    sources: Annotated[
        list[Identifier] | None,
        Meta(
            description="Sensors' types, `phone`, `fitbit`, `posts` or `daily_features`. Without "
            "it, all of them."
        ),
    ] = None


class Withdrawal(_Versioned, tag="withdrawal"):
    """The participant has left: erase them and drop whatever else arrives."""

    time: Annotated[
        Any, Meta(description="Not checked: no wrong time may keep someone in the study.")
    ] = None


class TakeBack(_Versioned, tag="take_back"):
    """Erases what a link or device has sent for the participant, and refuses what it sends next.

    Without `senders`, it erases the samples so far that name no sender, within its other fields.
    """

    time: Time
    senders: Annotated[
        list[Identifier],
        Meta(
            max_length=10,
            description="A key of `senders` in their own copy, or the starts of one account's "
            "posts' ids.",
        ),
    ] = []
    start: Annotated[date | None, Meta(description="The first local date.")] = None
    end: Annotated[date | None, Meta(description="The last, which is included.")] = None
    sources: Annotated[list[Identifier] | None, Meta(description="As in an enrolment.")] = None

    def __post_init__(self) -> None:
        if not (self.senders or (self.start and self.end and self.sources)):
            raise ValueError("It needs `senders`, or else `start`, `end` and `sources`")


class SenderAccepted(_Versioned, tag="sender_accepted"):
    """What a sender that was taken back before `time` sends from now on counts again."""

    time: Time
    sender: Annotated[Identifier, Meta(description="One of the `senders` that were taken back.")]


_PhoneEvent = Screen | Call | Bluetooth | Location | Battery | TextMessage | App | Activity
SensorEvent = _PhoneEvent | Steps | Sleep | HeartRate
ParticipantEvent = (
    Timezone | Label | LabelRemoved | Enrolment | Withdrawal | TakeBack | SenderAccepted
)
PostEvent = Post | PostDeleted
Event = SensorEvent | DailyFeatures | PostEvent | ParticipantEvent


def zone_report(event: Timezone) -> tuple[int, str] | tuple[int, str, int]:
    """Return the event's time, its zone, and its `until` if it has one, in Unix milliseconds."""
    report = milliseconds(event.time), event.zone
    return report if event.until is None else (*report, milliseconds(event.until))


def type_of(event: Event) -> str:
    """Return the event's `type` as it is on the wire."""
    return str(event.__struct_config__.tag)
