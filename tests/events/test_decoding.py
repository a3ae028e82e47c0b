import json

import pytest

from lowtide.events.decoding import InvalidRecord, decode
from lowtide.events.inputs import Post, Withdrawal
from lowtide.events.outputs import DeadLetter, Origin
from lowtide.events.topics import partition_of

NOW = 1_772_457_300_000  # 2026-03-02T13:15:00Z
DAY = 86_400_000


def read(**message):
    return decode(json.dumps({"participant": "p1", **message}).encode(), NOW)


@pytest.mark.parametrize(
    "time", ["2026-03-02T08:15:00-05:00", "2026-03-02T13:15:00Z", NOW, NOW + 0.2]
)
def test_every_spelling_of_a_time_gives_the_same_milliseconds(time):
    assert read(type="post", id="x", time=time, text="", extra=[1]) == (
        Post("p1", "x", NOW, ""),
        [],
    )


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        ({"time": NOW, "latitude": 91, "longitude": 0}, "latitude"),
        ({"time": NOW, "latitude": 1}, "longitude"),
        ({"time": "2026-03-02T08:15:00", "latitude": 1, "longitude": 1}, "its offset"),
        ({"time": NOW // 1000, "latitude": 1, "longitude": 1}, "seconds"),
        ({"time": 5, "latitude": 1, "longitude": 1}, "before the year 2000"),
        ({"time": NOW + DAY + 1, "latitude": 1, "longitude": 1}, "ahead"),
        ({"time": 10**40, "latitude": 1, "longitude": 1}, "time"),
        (None, "object"),
    ],
)
def test_an_impossible_sample_is_refused_alone(sample, cause):
    good = {"time": NOW + DAY, "latitude": 1.5, "longitude": 2.5}
    event, (refusal,) = read(type="location", samples=[good, sample, good])
    assert [kept.latitude for kept in event.samples] == [1.5, 1.5]
    assert cause in refusal.reason
    assert refusal.participant == "p1"
    assert len(json.loads(refusal.original)["samples"]) == 1


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ({"type": "heart"}, "invalid_message"),
        ({"type": "screen"}, "invalid_message"),
        ({"type": "screen", "samples": [], "participant": 7}, "invalid_message"),
        ({"type": "screen", "samples": [], "participant": " "}, "invalid_message"),
        ({"type": "screen", "samples": [], "format_version": 2}, "invalid_message"),
        ({"type": "screen", "samples": [{"time": NOW, "status": "on"}] * 10_001}, "too_large"),
        ({"type": "screen", "samples": [1] * 10_001}, "too_large"),
        ({"type": "post", "id": "x", "time": NOW, "text": "a" * 100_001}, "invalid_message"),
        ({"type": "post", "id": "x", "time": NOW, "text": "", "pad": "a" * 10**6}, "too_large"),
        ({"type": "timezone", "time": 0, "zone": "../etc/passwd"}, "unknown_zone"),
        ({"type": "timezone", "time": NOW // 1000, "zone": "UTC"}, "bad_time"),
        ({"type": "timezone", "time": NOW, "zone": "UTC", "until": NOW}, "bad_time"),
        ({"type": "timezone", "time": 0, "zone": "UTC", "until": NOW // 1000}, "bad_time"),
        ({"type": "timezone", "time": NOW, "zone": "UTC", "until": 1e300}, "bad_time"),
        ({"type": "label", "task": "depression", "time": 0, "score": 3}, "invalid_message"),
    ],
)
def test_an_unusable_message_is_refused_whole(message, code):
    event, (refusal,) = read(**message)
    assert (event, refusal.code) == (None, code)


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"",
        b"{",
        b"\xff\xfe",
        b"[1]",
        b'{"type":"post","participant":"\xff"}',
        b'{"a":' * 90_000,
    ],
)
def test_bytes_that_are_no_message_are_kept_as_they_came(value):
    event, (refusal,) = decode(value, NOW)
    assert event is None
    assert DeadLetter.of(refusal, Origin()).original_bytes == (value or b"")


def test_a_dead_letter_of_control_characters_fits_its_topic():
    letter = DeadLetter.of(InvalidRecord("not_json", "", b"\x01" * 1_200_000), Origin())
    assert (letter.truncated, letter.original_bytes) == (True, b"\x01" * 1_000_000)
    assert len(json.dumps(letter.original)) < 1_400_000


@pytest.mark.parametrize("time", [{}, {"time": "2026-03-02"}, {"time": None}])
def test_no_wrong_time_keeps_someone_in_the_study(time):
    event, refusals = read(type="withdrawal", **time)
    assert isinstance(event, Withdrawal)
    assert not refusals


def test_partitions_are_those_of_the_java_client():
    # Kafka's own test has murmur2("21") = -973932308 and murmur2("foobar") = -790332482.
    assert partition_of("21", 1000) == (2**31 - 973932308) % 1000
    assert partition_of("foobar", 1000) == (2**31 - 790332482) % 1000
