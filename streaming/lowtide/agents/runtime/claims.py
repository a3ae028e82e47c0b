"""Decides from which offset a new owner reads, and stops it where records have been lost."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from lowtide.store.progress import Progress, loss_between


class LogRange(NamedTuple):
    """What the broker holds of one topic's partition: offsets `start` up to `end`."""

    id: str
    start: int
    end: int


def resume(stored: Progress | None, log: LogRange) -> Progress:
    """Check stored progress against the log, at a claim, and return the progress to read from.

    If the log no longer holds the offset, the result has a `problem`, unless an operator has
    accepted that loss. A topic that was created anew is read from its start.
    """
    stored = (stored or Progress(log=log.id, offset=0)).in_log(log.id)
    stored = replace(stored, offset=stored.next_offset(log.start), archive_problem=None)
    if stored.loss_accepted:
        stored = replace(stored, faults=(0, 0))
    problem = loss_between(stored.offset, log.start, log.end)
    if not (problem and stored.loss_accepted):
        return replace(stored, problem=problem)
    # A log that has shrunk may have grown again since, so all of it is read.
    return replace(
        stored,
        offset=log.start,
        first=stored.first if stored.applied else log.start,
        problem=None,
        lost=stored.lost + max(log.start - stored.offset, stored.offset - log.end),
    )
