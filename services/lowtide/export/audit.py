"""The audit log as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Generator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from lowtide.admin.audit import AuditReader
from lowtide.local.files import replacing
from lowtide.store.study.audit import AuditLog

from .writing import inert

_COLUMNS = "time,user,address,action,outcome,details,participant,alert,participant_hash,alert_hash"
_EPOCH = datetime.fromtimestamp(0, UTC)
_CHUNK_CHARACTERS = 65_536


def audit_csv(reader: AuditReader, user: str, address: str | None = None) -> Generator[bytes]:
    """Yield the file in chunks, newest entry first. The download is logged before the first."""
    person, log = reader.wanted.participant, AuditLog(reader.store)
    with log.attempt(
        user,
        "downloaded the audit log",
        person,
        people=() if person else reader.people,
        address=address,
    ) as attempt:
        # Without the byte-order mark, Excel misreads names that are not ASCII.
        yield f"{_COLUMNS}\n".encode("utf-8-sig")
        text, named = io.StringIO(), set()
        safe_cell = lru_cache(10_000)(inert)  # Most cells repeat.
        table = csv.writer(text, lineterminator="\n")
        for line in reader.lines(attempt.entry.time_us):
            entry = line.entry
            when = (_EPOCH + timedelta(microseconds=entry.time_us)).astimezone(reader.zone)
            cells = (entry.user, entry.address, entry.action, entry.outcome, line.details)
            ids = (line.participant, line.alert, entry.participant, entry.alert)
            safe = (safe_cell(cell) if cell else "" for cell in cells + ids)
            table.writerow((when.isoformat(timespec="microseconds"), *safe))
            if line.participant:
                named.add(line.participant)
            if text.tell() > _CHUNK_CHARACTERS:
                yield text.getvalue().encode()
                text.seek(0)
                text.truncate()
        yield text.getvalue().encode()
        attempt.settle("done", None if person else named)


def write_audit(reader: AuditReader, user: str, path: Path) -> None:
    """Write the file whole or not at all, since a part of the log could be taken for the whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, closing(audit_csv(reader, user)) as chunks:
        for chunk in chunks:
            file.write(chunk)
            file.flush()
