"""Reads one partition's participants and their hashes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain
from typing import Any, Protocol, TypeVar

import msgspec

from lowtide.archive import Archive

from .keys import PartitionKeys

Value = TypeVar("Value")
Wanted = Iterable[tuple[str, Sequence[str]]]
"""Keys of hashes, each with some of its fields."""

_FIELDS_AT_ONCE = 1000  # A script holds Redis up for as long as it runs.
# ARGV[1] is a JSON list with the fields of each key, since the client pays for each argument.
_READ_FIELDS = """
local found, count = {}, 0
for at, fields in ipairs(cjson.decode(ARGV[1])) do
  for _, value in ipairs(redis.call('HMGET', KEYS[at], unpack(fields))) do
    count = count + 1
    found[count] = value
  end
end
return found
"""


class Study(Protocol):
    """What a partition needs of its `Store`, which describes each."""

    @property
    def redis(self) -> Any: ...
    @property
    def hash_key(self) -> bytes: ...
    @property
    def archive(self) -> Archive: ...


class Reader:
    """What a `Partition` and a `Commit` can both read. Only a commit sees its own writes."""

    def __init__(self, study: Study, keys: PartitionKeys) -> None:
        self._study, self.redis, self.keys = study, study.redis, keys

    @property
    def archive(self) -> Archive:
        return self._study.archive

    def read(self, wanted: Wanted) -> Iterator[bytes | None]:
        """Yield the value of each wanted field in turn, or None where it is absent.

        A script reads a thousand at once, since a command for each hash would keep the client busy.
        """
        return chain.from_iterable(
            self.redis.eval(_READ_FIELDS, len(keys), *keys, msgspec.json.encode(fields))
            for keys, fields in _in_portions(wanted)
        )

    def read_all(self, key: str) -> dict[str, bytes]:
        return {field.decode(): value for field, value in self.redis.hgetall(key).items()}

    def fields(self, key: str) -> list[str]:
        """Return the names of a hash's fields, in no set order."""
        return [field.decode() for field in self.redis.hkeys(key)]

    def decoded(self, decode: Callable[[bytes], Value], raw: bytes) -> Value:
        """Return `decode(raw)`, which the caller must not change."""
        return decode(raw)

    def roster(self) -> list[str]:
        """Return the ids of the partition's participants, sorted."""
        return sorted(name.decode() for name in self.redis.smembers(self.keys.roster))

    def shows(self, participant: str) -> bool:
        """Tell whether its user may see someone, as they may unless it is limited to some groups.

        Whatever reads people from an index, and not from the roster, must ask this of each.
        """
        return True

    def grants(self, participant: str, alert_id: str | None = None) -> bool:
        """Do the same for someone who is sought by their id or an alert's, and report a refusal."""
        return True

    def of_those_shown(self, key: str, whole: Value, work_out: Callable[[], Value]) -> Value:
        """Return `whole`, an outline of an index, or if some people are not shown, `work_out()`.

        That is called again only once `whole` or those people have changed.
        """
        return whole

    def knows(self, participant: str) -> bool:
        """Tell whether a participant is on the roster."""
        return bool(self.redis.sismember(self.keys.roster, participant))

    def participant_count(self) -> int:
        return int(self.redis.scard(self.keys.roster))

    def marker(self, participant: str) -> str:
        """Return the keyed hash of an id, which is all that is kept of someone who has withdrawn.

        It is the same in every partition. Raises UnusableState if the hash key is not the study's.
        """
        digest = blake2b(participant.encode(), key=self._study.hash_key, person=b"withdrawn")
        return digest.hexdigest()[:32]

    def post_marker(self, participant: str, post_id: str) -> str:
        """Return the keyed hash of a post's id, which may be its address."""
        return self.marker(f"{participant}/{post_id}")

    def withdrawn(self, participants: Iterable[str]) -> set[str]:
        """Return those of `participants` who have withdrawn."""
        people = list(participants)
        if not people or not self.redis.exists(self.keys.withdrawn):
            return set()
        marks = self.redis.hmget(self.keys.withdrawn, [self.marker(person) for person in people])
        return {person for person, mark in zip(people, marks, strict=True) if mark}

    def markers(self) -> list[str]:
        """Return the markers of all who are recorded here as withdrawn."""
        return [marker.decode() for marker in self.redis.hkeys(self.keys.withdrawn)]


def _in_portions(wanted: Wanted) -> Iterator[tuple[list[str], list[Sequence[str]]]]:
    """Yield the keys and fields for each script. One key's fields stay in the same one."""
    keys: list[str] = []
    lists: list[Sequence[str]] = []
    count = 0
    for key, fields in wanted:
        for first in range(0, len(fields), _FIELDS_AT_ONCE):  # Lua's stack holds 8,000.
            keys.append(key)
            lists.append(fields[first : first + _FIELDS_AT_ONCE])
        count += len(fields)
        if count >= _FIELDS_AT_ONCE:
            yield keys, lists
            keys, lists, count = [], [], 0
    if keys:
        yield keys, lists
