"""All that a study has stored and published, in a form that faults must not change.

docs/testing.md lists what is left out here, and must go on doing so.
"""

import ast
import json
import re
import threading
from collections import Counter
from contextlib import suppress

import msgspec

from lowtide.events import topics
from lowtide.events.outputs import decode_dead_letter, stable_id
from tests.samples import at

# The input's times all lie before this, so a later one was read from the clock.
_CLOCK_TIMES = range(at("2026-05-01T00:00"), at("2100-01-01T00:00"))
_PASS = re.compile(r"\.\d+(?=\.parquet)")
# They say who works and when. A pass that is killed leaves one more entry in the audit log.
_UNCOMPARED_KEYS = (":heartbeats", ":audit", "unrecorded", "erasure-days")
_UNCOMPARED_FIELDS = (
    b"owner",
    b"archive",
    b"archive_pass",
    b"archiver",
    b"restored_at",
    b"journal",
    b"disk",
)
_REVISION = slice(8, 16)
# What Kafka's input cannot give again, by the kind of key, with the start of its fields' names.
IRREPLACEABLE = {
    **dict.fromkeys(("alerts", "cases", "deliveries", "openings", "audit-details"), b""),
    **dict.fromkeys(("behavior-history", "set-aside", "links", "sent", "deleted-posts"), b""),
    "records": b"judgements",
}
_READERS = {
    b"hash": lambda redis, key: redis.hgetall(key),
    b"set": lambda redis, key: dict.fromkeys(redis.smembers(key), True),
    b"zset": lambda redis, key: dict(redis.zrange(key, 0, -1, withscores=True)),
    b"list": lambda redis, key: dict(enumerate(redis.lrange(key, 0, -1))),
    b"stream": lambda redis, key: dict(enumerate(entry for _, entry in redis.xrange(key))),
    b"string": lambda redis, key: {b"": redis.get(key)},
}

_parsing = threading.Lock()


def literal_eval(text):
    """Python 3.11's parser can raise SystemError if two threads use it at once."""
    with _parsing:
        return ast.literal_eval(text)


def outcome(redis, names, logs, archive=None, held=None):
    """Return mappings that can be compared.

    `logs` has the records that each (topic, partition) has ever had, and `held` those that it has.
    """
    records = {topic: [] for topic in topics.ALL if topic not in topics.INPUTS}
    for (topic, _), log in logs.items():
        records.get(topic, []).extend(log)
    inputs = (log for (topic, _), log in (held or logs).items() if topic in topics.INPUTS)
    found = {
        "Redis": _state(redis),
        "The archive": _files(archive) if archive else {},
        "Kafka's input": {(each.key, each.value): True for log in inputs for each in log},
    }
    for topic, published in records.items():
        if topic in topics.COMPACTED:
            found[topic] = _last_values(published)
        elif topic == topics.DEAD_LETTERS:
            found[topic] = _dead_letters(published, names, logs)
        else:
            found[topic] = dict.fromkeys(map(_whole, published), True)
    return found


def differences(found, expected):
    """Return (found, expected) for each part and key at which they differ."""
    return {
        (part, key): (found[part].get(key), items.get(key))
        for part, items in expected.items()
        for key in items | found[part]
        if found[part].get(key) != items.get(key)
    }


def irreplaceable(found):
    """Return what no rebuild computes in an outcome, by kind, person and field, on any partition.

    An alert and its review may grow, so only its id and the first decision on it count.
    """
    kept = {}
    for (key, field), value in found["Redis"].items():
        kind, _, person = key.decode().rpartition("}:")[2].partition(":")
        if kind in IRREPLACEABLE and field.startswith(IRREPLACEABLE[kind]):
            if kind in ("alerts", "cases"):
                value = literal_eval(value).get("decisions", [])[:1]
            kept[kind, person, field] = value
    return kept


def losses(before, after, withdrawn):
    """Return what `differences` would for the irreplaceable state of all but the `withdrawn`."""
    kept = irreplaceable(after)
    return {
        ("Irreplaceable state", place): (kept.get(place), value)
        for place, value in irreplaceable(before).items()
        if place[1] not in withdrawn and kept.get(place) != value
    }


def _state(redis):
    state = {}
    for key in redis.scan_iter(count=1000):
        name = key.decode().rpartition("}:")[2]
        if name.endswith(_UNCOMPARED_KEYS):
            continue
        for field, value in _READERS[redis.type(key)](redis, key).items():
            if name.startswith("features:"):
                value = value[: _REVISION.start] + value[_REVISION.stop :]
            elif name.startswith("set-aside:"):  # A score in it says when it was made.
                held = msgspec.msgpack.decode(value)
                value = held | {"value": _decoded(held["value"])}
            elif name.startswith("archived:"):
                file = msgspec.msgpack.decode(value)
                value = file | {"name": _PASS.sub("", file["name"])}
            elif (name == "head" or name.endswith(":study")) and field in _UNCOMPARED_FIELDS:
                continue
            elif name == "head" and field.startswith(b"progress:"):
                value = _progress(json.loads(value))
            state[key, field] = repr(_plain(_decoded(value)))
    return state


def _files(archive):
    """Every version of every participant's file, so that one which stays behind is a difference."""
    files = {}
    for path in sorted(archive.rglob("*.parquet")):
        files.setdefault(_PASS.sub("", str(path.relative_to(archive))), []).append(
            path.read_bytes()
        )
    return files


def _progress(progress):
    """Each repeat of a forwarded record, and each roll of a log, takes an offset."""
    del progress["offset"], progress["repeats"]
    progress["forwarded_from"] = sorted(progress["forwarded_from"])
    return progress | {"log": None} | {n: bool(progress[n]) for n in ("rewound", "rereading_to")}


def _decoded(value):
    if isinstance(value, bytes):
        for codec in (msgspec.json, msgspec.msgpack):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                return codec.decode(value)
    return value


def _plain(value):
    """Sort mappings, and mask readings of the clock."""
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value, key=repr)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, int | float) and _CLOCK_TIMES.start <= value < _CLOCK_TIMES.stop:
        return "the clock"
    return value


def _whole(record, value=None):
    return record.partition, record.key, tuple(record.headers), value or record.value


def _last_values(records):
    """What compaction leaves, less `revision`: a log position, which moves with the batching."""
    last = {(record.partition, record.key): record for record in records}
    return {
        key: _whole(record, json.loads(record.value) | {"revision": None})
        for key, record in last.items()
        if record.value
    }


def _dead_letters(records, names, logs):
    """Count the distinct letters, each with the record that its offset points to in its place."""
    letters = Counter()
    for record in {_whole(record): record for record in records}.values():
        letter = decode_dead_letter(record.value)
        origin = letter.origin
        log = logs[names.short(origin.topic), origin.partition]
        refused = next(each for each in log if each.offset == origin.offset)
        own_id = stable_id(msgspec.to_builtins(origin), letter.reason, letter.original_bytes)
        value = json.loads(record.value) | {"id": letter.id == own_id}
        value["origin"]["offset"] = refused.value
        letters[_whole(record, repr(value))] += 1
    return dict(letters)
