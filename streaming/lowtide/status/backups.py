"""Tells whether a study has backups, and whether they and the journal of erasures keep up."""

from __future__ import annotations

from lowtide.events.inputs import DAY_MS, moment
from lowtide.store import Store
from lowtide.store.study.archiver import ArchiverStore

from .problems import HEARTBEAT_LIMIT_S

NO_BACKUPS = (
    "The study has no backups, so it would be lost with its disk. Give the study file a [backup] "
    "folder and set LOWTIDE_BACKUP_KEY, as docs/recovery.md shows."
)
_OVERDUE_MS = DAY_MS * 3 // 2


def is_archiver_running(store: Store) -> bool:
    heartbeat = store.process_heartbeats().get("archiver", 0)
    return store.now_ms() - heartbeat <= HEARTBEAT_LIMIT_S * 1000


def backup_warnings(store: Store) -> list[str]:
    """Only the archiver knows its study file, and a stack that keeps nothing runs none."""
    has_archiver = "archiver" in store.process_heartbeats()
    return [NO_BACKUPS] if has_archiver and not ArchiverStore(store).read().has_backups else []


def backup_problems(store: Store) -> list[str]:
    state, problems = ArchiverStore(store).read(), []
    if state.has_backups and state.backup_problem:
        problems.append(f"The last backup failed. {state.backup_problem}")
    elif state.has_backups and 0 < state.backed_up_at < store.now_ms() - _OVERDUE_MS:
        problems.append(
            f"A backup is overdue: the last is from {moment(state.backed_up_at):%Y-%m-%d}. Check "
            "`lowtide archive`."
        )
    if problem := ArchiverStore(store).problem("journal"):
        problems.append(f"Erasures cannot be recorded, so a restore could undo them. {problem}")
    return [*problems, *filter(None, [ArchiverStore(store).problem("disk")])]
