"""A page of the audit log."""

from __future__ import annotations

from dataclasses import dataclass

from lowtide.admin.audit import AuditFilter, AuditReader, Line
from lowtide.store.study.audit import AuditEntry

from .study import PAGE_SIZE, StudyView

_MOST_STRETCHES = 125
"""A stretch has about 2,000 entries."""


@dataclass(frozen=True)
class AuditView:
    lines: list[Line]
    before: int | None
    """Where the next page starts, if there may be one."""


def audit(view: StudyView, wanted: AuditFilter, before: int | None) -> AuditView:
    """Return a page of the audit log, newest first, or raise NoSuchParticipant.

    A filter that matches little ends its page early, rather than read all of a very long log.
    """
    reader, next_before = AuditReader(view.store, view.study, wanted), None
    entries: list[AuditEntry] = []
    for stretches, (found, reached) in enumerate(reader.pages(before), 1):
        entries += found
        if len(entries) > PAGE_SIZE:
            next_before = entries[PAGE_SIZE - 1].time_us
            entries = [entry for entry in entries if entry.time_us >= next_before]
            break
        if stretches == _MOST_STRETCHES:
            next_before = reached
            break
    return AuditView(list(map(reader.line, entries)), next_before)
