"""What reviewers have made of each alert. A stored format: only add fields, with defaults."""

from __future__ import annotations

from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct

from .commit import Commit
from .keys import PartitionKeys, Shelf

Verdict = Literal["acknowledged", "escalated", "dismissed"]
Status = Literal["open", Verdict]
STATUSES: tuple[Status, ...] = get_args(Status)


class Decision(Struct, frozen=True):
    verdict: Verdict
    reviewer: str
    note: str
    time: int


class Case(Struct, frozen=True):
    """One alert's review. The index of alerts can be made again from the cases alone."""

    kind: str
    task: str
    raised_at: int
    decisions: tuple[Decision, ...] = ()
    """Oldest first. The last one counts."""

    @property
    def status(self) -> Status:
        return self.decisions[-1].verdict if self.decisions else "open"

    @property
    def tray(self) -> Tray:
        return Tray(self.status, self.kind, self.task)


class Tray(NamedTuple):
    """The alerts of one status, kind and task. Any filter of the inbox is a choice of trays."""

    status: str
    kind: str
    task: str


decode_case = msgspec.msgpack.Decoder(Case).decode


def file_case(
    commit: Commit, keys: PartitionKeys, participant: str, alert_id: str, case: Case
) -> None:
    """Store a case, and put its alert in the one tray where it now belongs."""
    if case.decisions:
        unfile_case(commit, keys, alert_id, case)
    commit.put(keys.person(Shelf.CASES, participant), {alert_id: msgspec.msgpack.encode(case)})
    commit.put(keys.alert_owners, {alert_id: participant})
    commit.write("SADD", keys.trays, "/".join(case.tray))
    commit.write("ZADD", keys.tray(case.tray), case.raised_at, alert_id)


def unfile_case(commit: Commit, keys: PartitionKeys, alert_id: str, case: Case) -> None:
    """Take an alert out of the index, even if a reviewer has moved it since `case` was read."""
    commit.write("HDEL", keys.alert_owners, alert_id)
    for status in STATUSES:
        commit.write("ZREM", keys.tray(Tray(status, case.kind, case.task)), alert_id)
