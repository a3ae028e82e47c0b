"""A commit: the checks, writes and messages that Redis applies to a partition as one step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, starmap
from typing import Any, NamedTuple

import msgspec
from redis.commands.core import Script

from .reader import Reader, Value, Wanted

Argument = str | bytes | int | float
_Command = tuple[str, str, Sequence[Argument]]
"""A Redis command, its key and its arguments."""
_Fields = dict[str, bytes | None]

# Lua cannot roll back, so all that could make a write fail is checked before the first: the
# commit's own conditions, each key's type and the user's rights. Redis refuses a script for lack of
# memory only at its first write, so that too leaves nothing half done.
# The client pays for each argument, so ARGV[1] is JSON: the checks, then the writes, each as a
# command. There a key is its position in KEYS, and what is not text is its position in ARGV.
SCRIPT = """
local checks, writes = unpack(cjson.decode(ARGV[1]))
local function filled(call)
  call[2] = KEYS[call[2]]
  for at = 3, #call do call[at] = ARGV[call[at]] or call[at] end
  return call
end

for _, check in ipairs(checks) do
  local command, key, field, expected = unpack(filled(check))
  if (redis.call(command, key, field) or '') ~= expected then return field end
end
local types, allowed = {H = 'hash', S = 'set', Z = 'zset', X = 'stream'}, {}
for _, write in ipairs(writes) do
  local command, key = unpack(filled(write), 1, 2)
  local wanted = types[command:sub(1, 1)]
  local found = wanted and redis.call('TYPE', key).ok
  if found ~= wanted and found ~= 'none' then
    error({err = 'WRONGTYPE A key of the study holds a ' .. found .. ', not a ' .. wanted})
  end
  if redis.acl_check_cmd and not allowed[command] then
    allowed[command] = redis.acl_check_cmd(unpack(write))
      or error({err = 'NOPERM The user may not run ' .. command})
  end
end
for _, write in ipairs(writes) do redis.call(unpack(write)) end
return false
"""

_ARGUMENTS_PER_CALL = 2000  # Lua's stack holds 8,000.
_MESSAGES_PER_ENTRY = 200


class Conflict(Exception):
    """Raised when a commit's check fails. Nothing was written, so read the state again."""


class Outgoing(NamedTuple):
    """A message in the outbox. `topic` has no prefix, and a value of None is a tombstone."""

    topic: str
    key: str | None
    value: bytes | None
    headers: tuple[tuple[str, bytes], ...] = ()
    timestamp: int | None = None
    """In Unix milliseconds, if not the time of sending."""


class Commit(Reader):
    """Collects checks, writes and outgoing messages for one partition, and reads its own writes.

    Get one from `Lease.begin` or `Partition.begin`, and run it once. Nothing reaches Redis before
    `run`. A hash's field is read from Redis only once, and thereafter is what `put` and `delete`
    have made it. Every key must belong to the partition.
    """

    _exemption: Sequence[_Command] = ()

    def __init__(self, reader: Reader, script: Script) -> None:
        super().__init__(reader._study, reader.keys)
        self._script = script
        self._stored: defaultdict[str, _Fields] = defaultdict(dict)
        self._wholly_read: set[str] = set()
        self._decoded: dict[bytes, Any] = {}
        self._checks: dict[tuple[str, str], Argument] = {}
        self._deleted: set[str] = set()
        self._written: defaultdict[str, _Fields] = defaultdict(dict)
        self._commands: list[_Command] = []
        self._messages: dict[object, Outgoing] = {}

    def read(self, wanted: Wanted) -> Iterator[bytes | None]:
        wanted = list(wanted)
        found: list[bytes | None] = []
        self._load([each for each in wanted if each[0] not in self._deleted], self._written)
        for key, fields in wanted:
            stored = {} if key in self._deleted else self._stored[key]
            if written := self._written.get(key):
                found += [written[f] if f in written else stored.get(f) for f in fields]
            else:
                found += map(stored.get, fields)
        return iter(found)

    def read_all(self, key: str) -> dict[str, bytes]:
        if key not in self._wholly_read and key not in self._deleted:
            self._stored[key] = {**super().read_all(key), **self._stored[key]}
            self._wholly_read.add(key)
        stored = {} if key in self._deleted else self._stored[key]
        current = stored | self._written.get(key, {})
        return {field: value for field, value in current.items() if value is not None}

    def fields(self, key: str) -> list[str]:
        written = self._written.get(key, {})
        stored = [] if key in self._deleted else super().fields(key)
        return [f for f in {*stored, *written} if written.get(f, b"") is not None]

    def decoded(self, decode: Callable[[bytes], Value], raw: bytes) -> Value:
        if raw not in self._decoded:
            self._decoded[raw] = decode(raw)
        value: Value = self._decoded[raw]
        return value

    def require(self, key: str, field: str, expected: Argument | None) -> None:
        """Make `run` raise Conflict unless a hash's field holds `expected`, or is absent for None.

        All checks are made before the first write, wherever they were added.
        """
        self._checks[key, field] = "" if expected is None else expected

    def watch(self, key: str, field: str) -> None:
        """Make `run` raise Conflict if anyone changes a field after this commit first reads it."""
        self._load([(key, (field,))], {})
        self.require(key, field, self._stored[key].get(field))

    def require_not_withdrawn(self, participant: str) -> None:
        """A writer that holds no lease needs this, or it could bring an erased person back."""
        self.require(self.keys.withdrawn, self.marker(participant), None)

    def put(self, key: str, fields: Mapping[str, bytes | None]) -> None:
        """Set a hash's fields, and delete those given as None."""
        self._written[key].update(fields)

    def delete(self, key: str) -> None:
        """Delete a hash."""
        self._deleted.add(key)
        self._written.pop(key, None)
        self._commands.append(("DEL", key, ()))

    def write(self, command: str, key: str, *arguments: Argument) -> None:
        """Add a Redis command on one key. Such commands run in order, and no read sees them."""
        self._commands.append((command, key, arguments))

    def write_many(self, command: str, key: str, arguments: Iterable[Argument]) -> None:
        """Add a command that takes any number of items or pairs, such as SADD or ZADD."""
        self._commands += _in_calls(command, key, list(arguments))

    def add_to_roster(self, participants: Iterable[str]) -> None:
        """The caller must leave out those who have withdrawn."""
        self.write_many("SADD", self.keys.roster, participants)

    def publish(self, message: Outgoing) -> None:
        """Add a message to the outbox, from which the relay sends it to Kafka after the commit."""
        self._messages[len(self._messages)] = message

    def publish_latest(self, message: Outgoing) -> None:
        """Publish on a compacted topic, in place of this commit's earlier message for the key."""
        self._messages[message.topic, message.key] = message

    def discard_messages(self) -> None:
        self._messages.clear()

    def request_republish(self, keys: Iterable[tuple[str, str]]) -> None:
        """Mark (topic, key) pairs of the compacted topics whose last value in Kafka may be old.

        The partition's owner then publishes their current values.
        """
        self.write_many("SADD", self.keys.republish_keys, map("/".join, keys))

    def exempt_from_maxmemory(self) -> None:
        """Let the commit run even when Redis is full. Use it only to erase, or to write little."""
        # Redis never refuses a deletion for memory, nor any write after a script's first.
        self._exemption = [("HDEL", self.keys.head, ("",))]

    @property
    def topics(self) -> set[str]:
        """The topics of its messages."""
        return {message.topic for message in self._messages.values()}

    def run(self) -> None:
        """Apply everything, or raise Conflict and apply nothing.

        After a RedisError it may or may not have been applied: read the state again.
        """
        keys = {self.keys.head: 1}
        arguments: list[Argument] = [b""]

        def position(argument: Argument) -> int:
            arguments.append(argument)
            return len(arguments)

        def listed(command: str, key: str, own: Sequence[Argument]) -> list[str | int]:
            rest = [each if type(each) is str else position(each) for each in own]
            return [command, keys.setdefault(key, len(keys) + 1), *rest]

        checks = [listed("HGET", key, (f, value)) for (key, f), value in self._checks.items()]
        arguments[0] = msgspec.json.encode([checks, [*starmap(listed, self._in_order())]])
        if failed := self._script(list(keys), arguments):
            raise Conflict(f"{failed.decode(errors='replace')} has changed")

    def _in_order(self) -> Iterator[_Command]:
        yield from self._exemption
        # The outbox is written first and the head, which holds the offset, last. If a write fails
        # after all, the batch is read again, and at worst its messages are repeated.
        messages = list(self._messages.values())
        for first in range(0, len(messages), _MESSAGES_PER_ENTRY):
            entry = msgspec.msgpack.encode(messages[first : first + _MESSAGES_PER_ENTRY])
            yield "XADD", self.keys.outbox, ("*", "messages", entry)
        yield from self._commands
        for key in sorted(self._written, key=self.keys.head.__eq__):
            written: dict[str, Any] = self._written[key]
            if gone := [field for field, value in written.items() if value is None]:
                written = {field: value for field, value in written.items() if value is not None}
            yield from _in_calls("HSET", key, [*chain(*written.items())])
            yield from _in_calls("HDEL", key, gone) if gone else ()

    def _load(self, wanted: Wanted, unless_in: Mapping[str, _Fields]) -> None:
        missing = []
        for key, fields in wanted:
            stored, written = self._stored[key], unless_in.get(key, ())
            if stored or written:
                fields = [field for field in fields if field not in stored and field not in written]
            if fields and key not in self._wholly_read:
                missing.append((key, fields))
        values = super().read(missing)
        for key, fields in missing:
            self._stored[key].update(zip(fields, values, strict=False))


def _in_calls(command: str, key: str, arguments: Sequence[Argument]) -> list[_Command]:
    starts = range(0, len(arguments), _ARGUMENTS_PER_CALL)
    return [(command, key, arguments[first : first + _ARGUMENTS_PER_CALL]) for first in starts]
