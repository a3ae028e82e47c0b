"""How a kind of state about a participant is declared.

To add a kind, subclass `Table` or `Record` and list an instance in `lifecycle.TABLES`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec

from lowtide.features.catalog import Catalog
from lowtide.features.participants import Consent, SensorState
from lowtide.features.timeline import Ints

from .commit import Commit
from .reader import Reader

Value = TypeVar("Value")
Part = TypeVar("Part")
Hash = dict[bytes, bytes]


@dataclass(frozen=True)
class Narrowing:
    """A participant's new consent, which may be wider in part, and what the study had before it."""

    consent: Consent
    old_consent: Consent
    sensors: SensorState
    days: Ints
    """The local days that had features, sorted."""
    catalog: Catalog
    window_days: int
    """How many days a behaviour score rests on."""
    log_time: int
    """When the study got the change."""
    position: int
    """That of the batch that holds it."""
    other_sources: tuple[str, ...] = ()
    """What those days had beside sensors. `lifecycle.narrow` fills it in."""


class Summary(NamedTuple):
    """A phrase on what a withdrawal erases: "`number` `noun`s`rest`", or with 0 just `noun`."""

    noun: str
    number: int = 0
    rest: str = ""


class Table(Generic[Value]):
    """One kind of state, kept in one Redis hash for each participant.

    A subclass's first line is its row in the table of keys in docs/architecture.md. It must set
    `name`, and override `cut` or `expire` or else give `uncut`. Methods that take a `Reader` see
    a commit's own writes when they are given one.
    """

    name: ClassVar[str]
    """The hash's name in Redis and in backups. It is a stored format."""
    type: ClassVar[Any]
    """What a field holds, as MessagePack unless `encode` and `decode` are overridden. Only add
    fields to a stored struct, with defaults."""
    uncut: ClassVar[str] = ""
    """Why it stays whole when an enrolment narrows, if it does."""

    # What `lifecycle` asks of each kind.

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        """Hide what a new consent excludes, and bring back what it covers. Safe to repeat."""

    def expire(self, commit: Commit, participant: str, consents: Sequence[Consent]) -> None:
        """Erase what was hidden and none of `consents` covers. The caller holds no lease."""

    def rebuild(self, commit: Commit, participant: str) -> None:
        """Have it worked out again from the participant's samples and posts, if it can be."""

    def index(self, commit: Commit, participant: str) -> None:
        """Enter what is stored in the partition's sets and rankings, after a restore or a move."""

    def unindex(self, commit: Commit, participant: str) -> None:
        """Take the participant out of the partition's sets and rankings."""

    def published(self, source: Reader, participant: str) -> Iterable[tuple[str, str]]:
        """Return the (topic, key) of each message that it has on the compacted topics."""
        return ()

    def summary(self, source: Reader, participant: str) -> Summary | None:
        """Say how much of it a withdrawal would erase, if staff would want to know."""
        return None

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        """Return its entries in the copy that the participant is given. By default, all of it."""
        return {self.name.replace("-", "_"): dict(sorted(self.all(source, participant).items()))}

    def delete(self, commit: Commit, participant: str) -> None:
        commit.delete(self.key(commit, participant))

    def own_fields(self, stored: Hash) -> Hash:
        """Return the part of its hash that is this kind's."""
        return stored

    def restore(self, commit: Commit, participant: str, fields: Hash) -> None:
        """Write what `own_fields` has returned."""
        commit.put(self.key(commit, participant), {f.decode(): raw for f, raw in fields.items()})

    # Reading and writing.

    def encode(self, value: Value) -> bytes:
        return msgspec.msgpack.encode(value)

    def decode(self, raw: bytes) -> Value:
        value: Value = self._decoder.decode(raw)
        return value

    @cached_property
    def _decoder(self) -> msgspec.msgpack.Decoder[Any]:
        return msgspec.msgpack.Decoder(self.type)

    def key(self, source: Reader, participant: str) -> str:
        return source.keys.person(self.name, participant)

    def read(
        self, source: Reader, wanted: Iterable[tuple[str, Sequence[str]]]
    ) -> Iterator[bytes | None]:
        """Yield these fields of each participant in turn, undecoded, or None where absent."""
        stem = self.key(source, "")
        return source.read((stem + participant, fields) for participant, fields in wanted)

    def get_each(self, source: Reader, pairs: Iterable[tuple[str, str]]) -> list[Value | None]:
        """Return the value of each (participant, field), or None where it is absent."""
        found = self.read(source, ((participant, (field,)) for participant, field in pairs))
        return [None if raw is None else self.decode(raw) for raw in found]

    def get(self, source: Reader, participant: str, field: str) -> Value | None:
        return self.get_each(source, [(participant, field)])[0]

    def all(self, source: Reader, participant: str) -> dict[str, Value]:
        """Return a participant's values by field. The caller must not change them."""
        stored = source.read_all(self.key(source, participant))
        return {field: source.decoded(self.decode, raw) for field, raw in stored.items()}

    def fields(self, source: Reader, participant: str) -> list[str]:
        return source.fields(self.key(source, participant))

    def put(self, commit: Commit, participant: str, values: Mapping[str, Value | None]) -> None:
        """Set fields, and delete those given as None. It does not add anyone to the roster."""
        encoded = {field: None if v is None else self.encode(v) for field, v in values.items()}
        commit.put(self.key(commit, participant), encoded)


class Record(Table[Value]):
    """A kind that is one struct for each participant. All such kinds share a hash."""

    name = "records"
    field: ClassVar[str]
    """A stored format, like `name`."""

    def load(self, source: Reader, participants: Iterable[str]) -> dict[str, Value]:
        """Return each participant's record, or an empty one, in the order given."""
        people = list(participants)
        found = self.get_each(source, ((participant, self.field) for participant in people))
        return {person: value or self.type() for person, value in zip(people, found, strict=True)}

    def of(self, source: Reader, participant: str) -> Value:
        return self.load(source, [participant])[participant]

    def everyones(self, source: Reader) -> Iterator[tuple[str, Value]]:
        """Yield each person on the roster, in order, with their record or an empty one."""
        return self.everyones_as(source, self.type)

    def everyones_as(self, source: Reader, part: Callable[[], Part]) -> Iterator[tuple[str, Part]]:
        """Do the same, but decode only the fields that the struct `part` has, which is quicker."""
        return self.load_as(source, source.roster(), part)

    def load_as(
        self, source: Reader, people: Sequence[str], part: Callable[[], Part]
    ) -> Iterator[tuple[str, Part]]:
        """Do that for these people only."""
        decode = msgspec.msgpack.Decoder(part).decode
        found = self.read(source, ((person, (self.field,)) for person in people))
        for person, raw in zip(people, found, strict=True):
            yield person, decode(raw) if raw else part()

    def save(self, commit: Commit, records: Mapping[str, Value]) -> None:
        """Store those of these participants' records that have changed."""
        stored = list(self.read(commit, ((person, (self.field,)) for person in records)))
        for (person, record), before in zip(records.items(), stored, strict=True):
            if (raw := self.encode(record)) != before:
                commit.put(self.key(commit, person), {self.field: raw})

    def watch(self, commit: Commit, participant: str) -> None:
        """Make the commit raise Conflict if the record changes, or the participant withdraws.

        Use it where a process without the lease reads or writes the record, as the job does.
        """
        commit.watch(self.key(commit, participant), self.field)
        commit.require_not_withdrawn(participant)

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        return {self.field: self.get(source, participant, self.field)}

    def delete(self, commit: Commit, participant: str) -> None:
        self.put(commit, participant, {self.field: None})

    def own_fields(self, stored: Hash) -> Hash:
        return {field: raw for field, raw in stored.items() if field == self.field.encode()}


class TextTable(Table[str]):
    """A kind whose fields hold plain text."""

    def encode(self, value: str) -> bytes:
        return value.encode()

    def decode(self, raw: bytes) -> str:
        return raw.decode()
