"""The backup folder: dated backups, their rotation, and a copy of the journal."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from typing import NamedTuple

from lowtide.archive import Archive
from lowtide.config import Connections, Study
from lowtide.events.inputs import DAY_MS, milliseconds, moment
from lowtide.store import Store
from lowtide.store.study import IDENTITY_FILE
from lowtide.store.study.archiver import ArchiverStore

from .belongings import Belongings
from .contents import Backup, DamagedBackup, back_up
from .erased import Erased
from .journal import Journal, reach_backup_folder

_TIME = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(
    r"(?P<study>.+-[0-9a-f]{16})-(?P<time>\d{8}T\d{6}Z)\.backup(?P<draft>\.\w+\.part)?"
)


class _Dated(NamedTuple):
    time: int
    study: str
    is_draft: bool
    path: Path


def back_up_to_folder(
    connections: Connections,
    store: Store,
    study: Study,
    now: int,
    beat: Callable[[], None] = lambda: None,
) -> tuple[Path, int]:
    """Write a backup to the study's folder, and return it and how many people it holds.

    Even if that fails, it deletes the study's backups that are too old, though never the newest.
    If it succeeds, all earlier ones go too where a pass has erased what they hold. The outcome is
    recorded for `lowtide status`.
    """
    if not (folder := study.backup.path):
        raise ValueError("Name a file, or give the study file a [backup] folder.")
    state, own = ArchiverStore(store), f"{store.prefix}-{store.study_id}"
    path = folder / f"{own}-{moment(now):{_TIME}}.backup"
    replaces_all = state.read().backups_hold_erased
    before: float = (now // DAY_MS - study.backup_days + 1) * DAY_MS
    try:
        place = reach_backup_folder(store, folder)
        try:
            belongings = Belongings.of(connections, study)
            people = back_up(store, path, connections.backup_passphrase, belongings, beat)
            before = inf if replaces_all else before
        finally:
            found = [each for each in _dated(folder) if each.study == own]
            newest = next((each.path for each in found if not each.is_draft), None)
            for each in found:
                if each.time < before and each.path != (path if path.exists() else newest):
                    each.path.unlink(missing_ok=True)
        Journal(store, [store.archive, place]).compact(Erased.in_redis(store))
    except (OSError, ValueError) as error:
        state.update(has_backups=True, backup_problem=str(error))
        raise
    state.update(has_backups=True, backed_up_at=now, backup_problem="", backup_folder=str(folder))
    if replaces_all:
        state.update(backups_hold_erased=False)
    return path, people


def open_backup(source: str, key: str | None, say: Callable[[str], None]) -> Backup:
    """Return a file, an archive's newest snapshot, or a backup folder's newest whole backup."""
    if "://" in source or (Path(source) / IDENTITY_FILE).is_file():
        if snapshot := Backup.newest_in(Archive(source)):
            return snapshot
        raise ValueError(f"The archive at {source} has no snapshot yet. See docs/recovery.md.")
    if not Path(source).is_dir():
        return Backup(source, key)
    found = [each for each in _dated(Path(source)) if not each.is_draft]
    if len(newest := {each.study: each.path.name for each in reversed(found)}) > 1:
        names = " or ".join(sorted(newest.values()))
        raise ValueError(f"{source} holds backups of several studies. Name one: {names}.")
    for each in found:
        try:
            return Backup(str(each.path), key)
        except DamagedBackup as error:
            say(f"{error} It is passed over.")
    raise ValueError(f"{source} is no archive, and holds no whole backup with a dated name.")


def folder_of(backup: Backup) -> Path | None:
    """Return the backup folder in which a backup lies, if it lies in one."""
    path = Path(backup.location).absolute()
    return path.parent if _NAME.fullmatch(path.name) else None


def _dated(folder: Path) -> list[_Dated]:
    """Return the files that have Lowtide's own names, newest first."""
    found = []
    for path in folder.iterdir():
        if name := _NAME.fullmatch(path.name):
            time = milliseconds(datetime.strptime(name["time"], _TIME).replace(tzinfo=UTC))
            found.append(_Dated(time, name["study"], bool(name["draft"]), path))
    return sorted(found, reverse=True)
