"""Reads the dead letters, and resolves them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial

from msgspec.structs import replace

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.outputs import DeadLetter, decode_dead_letter
from lowtide.kafka.reader import RecordReader
from lowtide.results.reader import has_withdrawn, partition_for
from lowtide.status.refusals import Refusal, RefusalIndex
from lowtide.store import Store
from lowtide.store.post_ids import pseudonymous_letter
from lowtide.store.senders import TAKEN_BACK
from lowtide.store.study.audit import AuditLog
from lowtide.wording import counted

from .accounts import COMMAND_LINE


def read_dead_letters(
    connections: Connections, participant: str | None = None
) -> Iterator[DeadLetter]:
    """Yield each letter that the topic holds once, except those of people who have withdrawn.

    A refused row does not say who sent it, so a letter from before a take-back comes without it.
    """
    store = connections.open_store()
    withdrawn = cache(partial(has_withdrawn, store))

    @cache
    def taken_back_at(person: str) -> int:
        taken = TAKEN_BACK.of(partition_for(store, person), person)
        return max((each.applied_at for each in taken), default=0)

    seen: set[str] = set()
    with RecordReader(connections, [topics.DEAD_LETTERS]) as reader:
        for record in reader.read(follow=False):
            letter: DeadLetter = decode_dead_letter(record.value)
            is_wanted = participant in (None, letter.participant)
            if is_wanted and letter.id not in seen and not withdrawn(letter.participant):
                seen.add(letter.id)
                if letter.participant and record.timestamp < taken_back_at(letter.participant):
                    letter = replace(letter, original="", encoding="utf-8")
                yield pseudonymous_letter(store.partition(0), letter)


def read_letters(connections: Connections, refusals: Iterable[Refusal]) -> Iterator[DeadLetter]:
    """Yield the whole letter of each refusal that the topic still holds."""
    if places := {(each.partition, each.offset) for each in refusals}:
        source = connections.open_store().partition(0)
        with RecordReader(connections, [topics.DEAD_LETTERS]) as reader:
            for record in reader.read(follow=False):
                if (record.partition, record.offset) in places:
                    yield pseudonymous_letter(source, decode_dead_letter(record.value))


def resolve(store: Store, index: RefusalIndex, ids: Collection[str], how: str) -> None:
    """Resolve letters for a command, and write that to the audit log."""
    if ids:
        index.resolve(store, ids)
        AuditLog(store).record(COMMAND_LINE, f"resolved {counted(len(ids), 'refusal')} {how}")
