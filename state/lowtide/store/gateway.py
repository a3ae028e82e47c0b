"""The gateway's state: counts of unused rows, and the states of iOS calls.

The gateway holds no lease, so these writes take effect at once, outside any commit.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec

from lowtide.features.participants import Consent

from .commit import Commit
from .partition import Partition
from .reader import Reader
from .senders import UNNAMED
from .study import Store
from .table import Hash, Table

MAX_UNUSED_TABLES = 200
OTHER_TABLES = "(other tables)"
_DAY_S = 86_400

_COUNT = """
local name = ARGV[1]
if redis.call('HEXISTS', KEYS[1], name) == 0
    and redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[3]) then
  name = ARGV[4]
end
redis.call('HINCRBY', KEYS[1], name, ARGV[2])
"""

CallState = tuple[int, int, float, str]
"""One row of an iOS call: its time, state, duration and the call's id."""


def count_unused(store: Store, table: str, rows: int) -> None:
    """Add to the count of rows that were uploaded to a table that Lowtide does not read.

    Once `MAX_UNUSED_TABLES` names are held, further tables are counted under `OTHER_TABLES`.
    """
    key = store.keys.unused_tables
    store.redis.eval(_COUNT, 1, key, table, rows, MAX_UNUSED_TABLES, OTHER_TABLES)


def unused_rows(store: Store) -> dict[str, int]:
    """Return the counts that `count_unused` has kept, by table."""
    counts = store.redis.hgetall(store.keys.unused_tables)
    return {table.decode(): int(rows) for table, rows in sorted(counts.items())}


class _CallStates(Table[bytes]):
    """The parts of iOS calls and of questionnaires, which may span uploads. It expires.

    A part's MessagePack is the field, with its sender's marker if it has one. The value is when
    the gateway received it.
    """

    name = "call-states"
    uncut = "It expires, and what is made of it must pass the enrolment."

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        states = source.redis.hkeys(self.key(source, participant))
        return {"call_states": [*map(msgspec.msgpack.decode, states)]}

    def remove(self, commit: Commit, participant: str, sender: str) -> None:
        """Erase the parts that a device has sent."""
        key = self.key(commit, participant)
        own = (f for f in commit.redis.hkeys(key) if msgspec.msgpack.decode(f)[4:] == [sender])
        commit.write_many("HDEL", key, own)

    def restore(self, commit: Commit, participant: str, fields: Hash) -> None:
        key = self.key(commit, participant)
        commit.write_many("HSET", key, chain.from_iterable(fields.items()))
        commit.write("EXPIRE", key, _DAY_S)  # The next upload extends it.


CALL_STATES = _CallStates()


def pool_call_states(
    partition: Partition,
    participant: str,
    states: Iterable[CallState],
    purge_after_days: int,
    sender: str = UNNAMED,
) -> list[CallState]:
    """Store a participant's call states, and return them with those stored earlier.

    iOS reports one call as several rows, which may come in different uploads. A state stays after
    its call has ended, so that a repeated upload finds it again. No enrolment has been asked yet,
    so it is gone within `purge_after_days`. Nothing is kept for a participant who has withdrawn.
    """
    key = CALL_STATES.key(partition, participant)
    now, _ = partition.redis.time()
    # An upload keeps the states that are not stale yet for as long again.
    kept_s = (purge_after_days - 1) * _DAY_S // 2
    with partition.redis.pipeline(transaction=True) as writes:
        for state in states:
            writes.hset(key, msgspec.msgpack.encode((*state, sender) if sender else state), now)
        *_, arrivals = writes.expire(key, kept_s).hgetall(key).execute()
    # Asked after the write, so that a withdrawal at any moment leaves nothing behind.
    oldest = float("inf") if partition.withdrawn([participant]) else now - kept_s
    if stale := [state for state, arrived in arrivals.items() if int(arrived) < oldest]:
        partition.redis.hdel(key, *stale)
    parts = map(msgspec.msgpack.decode, arrivals)
    return [*dict.fromkeys(tuple(part[:4]) for part in parts if part[4:] in ([], [sender]))]
