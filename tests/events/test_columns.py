"""Decoding many messages at once gives what the strict decoder gives for each."""

import json
from operator import itemgetter
from random import Random

import numpy as np
import pytest

from lowtide.events import columns as module
from lowtide.events.columns import Columns, decode_all
from lowtide.events.decoding import decode
from lowtide.events.inputs import SensorEvent, type_of

NOW = 1_772_457_300_000  # 2026-03-02T13:15:00Z
DAY = 86_400_000
ROLLOVER = 1024 * 7 * DAY
SAMPLES = {
    "screen": {"status": "on"},
    "call": {"direction": "missed", "duration_s": 3, "contact": "c"},
    "message": {"direction": "sent"},
    "battery": {"status": "full", "level_percent": 100},
    "app": {"package": "Å.b"},
    "activity": {"activity": "still"},
    "bluetooth": {"device": "d", "rssi": -70},
    "location": {"latitude": 1.5, "longitude": -2, "accuracy_m": 9},
    "steps": {"steps": 4, "source": "watch"},
    "heart_rate": {"bpm": 61.5},
    "sleep": {"level": "asleep", "duration_s": 60},
}
OTHERS = [
    {"type": "post", "id": "x", "time": "2026-03-02T08:15:00-05:00", "text": "hello"},
    {"type": "timezone", "time": 0, "zone": "Europe/Oslo"},
    {"type": "withdrawal"},
]
BORDERS = [0, 946_684_800_000, NOW, NOW + DAY, NOW - ROLLOVER, NOW + 367 * DAY - ROLLOVER, 2**63]
ODD = [
    *(border + step for border in BORDERS for step in (-1, 0, 1)),
    *(NOW + 0.5, NOW + 1.5, float(NOW), NOW // 1000, 4_102_444_800_001, -(2**63), 10**40, 1e300),
    *("2026-03-02T13:15:00.0019Z", "2026-03-02T13:15:00", "9999-01-01T00:00:00Z", str(NOW)),
    *(None, True, "", " ", "\u2003", "\ud800", "x" * 257, [], {}, [None], "sleep", 2),
]
FIELDS = ["time", "time", "time", "participant", "revised_at", "samples", "log_id", "type", "extra"]
HOSTILE = [
    *(None, b"", b"\xff", b"null", b"[]", b"{}", b"[" * 5000),
    b'{"type":"withdrawal","participant":"p1"}\n{"type":"withdrawal","participant":"p2"}',
    b'{"type":"withdrawal","participant":"p1","time":' + b"[" * 5000,
    b'{"type":"sleep","participant":"p1","log_id":1,"samples":[]}',
    b'{"type":"screen","participant":"p1","samples":[]}' + b" " * 10**6,
    b'{"type":"screen","participant":"p1","samples":[%b]}'
    % b",".join([b'{"time":%d,"status":"on"}' % NOW] * 10_001),
]


def valid(rng):
    kind = rng.choice(list(SAMPLES))
    samples = [
        {"time": NOW - rng.randrange(9 * DAY), **SAMPLES[kind]} for _ in range(rng.choice([1, 4]))
    ]
    revision = rng.choice([None, NOW, "2026-03-02T13:15:00Z"])
    person = f"p{rng.randrange(3)}"
    return {"type": kind, "participant": person, "samples": samples, "revised_at": revision}


def any_message(rng, share_of_faults):
    message = valid(rng) if rng.random() < 0.9 else {"participant": "p1", **rng.choice(OTHERS)}
    if rng.random() >= share_of_faults:
        return json.dumps(message).encode()
    if rng.random() < 0.04:
        return rng.choice(HOSTILE)
    if rng.random() < 0.2:
        value = bytearray(json.dumps(message).encode())
        value[rng.randrange(len(value))] = rng.choice(b'09.-e"{}[],\n\\\x00\xc3')
        return bytes(value)
    field = rng.choice(FIELDS)
    target = rng.choice(message.get("samples", [message])) if field == "time" else message
    target[field] = rng.choice(ODD)
    return json.dumps(message).encode()


@pytest.mark.parametrize("share_of_faults", [0, 0.05, 1])
def test_a_batch_decodes_as_its_messages_do_alone(share_of_faults):
    rng = Random(share_of_faults)
    for _ in range(200):
        values = [any_message(rng, share_of_faults) for _ in range(rng.choice([0, 1, 3, 80]))]
        nows = [rng.choice([NOW, NOW, NOW, NOW - 3 * DAY, -1, 2**62]) for _ in values]
        if not share_of_faults:
            nows = [NOW] * len(values)
        events, refusals, columns = decode_all(values, np.array(nows, dtype=np.int64))

        alone = list(map(decode, values, nows))
        # A float that equals an integer would pass `==`.
        assert repr(events) == repr([event for event, _ in alone])
        assert refusals == {at: refused for at, (_, refused) in enumerate(alone) if refused}
        laid_out = {
            sensor.name: sorted(
                zip(sensor.per_sample(sensor.positions), sensor.times, strict=True),
                key=itemgetter(0),
            )
            for sensor in (columns or Columns.of(events)).sensors
        }
        expected = {}
        for at, (event, _) in enumerate(alone):
            if isinstance(event, SensorEvent):
                expected.setdefault(type_of(event), []).extend((at, s.time) for s in event.samples)
        assert laid_out == expected


def test_only_the_unusual_messages_of_a_batch_are_judged_alone(monkeypatch):
    rng, judged = Random(0), []
    messages = [valid(rng) for _ in range(200)]
    messages[7]["samples"][0]["time"] = "2026-03-02T13:15:00Z"
    messages[90]["samples"][-1]["time"] = NOW // 1000
    values = [*(json.dumps(message).encode() for message in messages), b"{"]
    check = module.check
    monkeypatch.setattr(module, "check", lambda *given: judged.append(given[1]) or check(*given))
    monkeypatch.setattr(module, "decode", lambda *given: judged.append(given[0]) or decode(*given))

    decoded = decode_all(values, np.full(len(values), NOW))
    assert sorted(map(values.index, judged)) == [90, 200]
    assert decoded.events[7].samples[0].time == NOW
    assert sorted(decoded.refusals) == [90, 200]
