"""How `lowtide up --data` restores a study, and what it does on finding that Redis is lost."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from lowtide.admin.backups import restoring
from lowtide.admin.backups.contents import Backup
from lowtide.admin.backups.folder import folder_of, open_backup
from lowtide.admin.rebuild import request_rebuild
from lowtide.config import Study, load_study
from lowtide.local.durable import DataFolder, Settings
from lowtide.local.stack import LocalStack
from lowtide.store.study import LostState, snapshots
from lowtide.wording import is_watched


class Recovery:
    """Readies a data folder's study, from a backup if `settings_for` is given one."""

    def __init__(self, folder: DataFolder, say: Callable[[str], None], *, rebuild: bool) -> None:
        self._folder, self._say, self._may_rebuild = folder, say, rebuild
        self._backup: Backup | None = None

    def settings_for(self, backup: Backup, last: Settings | None, new: Settings) -> Settings:
        """Return the folder's settings or, for a new folder, the backup's laid over `new`.

        Raises ValueError if the folder is another study's.
        """
        self._backup, header = backup, backup.header
        own = header.belongings
        if last and not last.restoring:
            is_same = own.secrets.get("token_key", last.token_key) == last.token_key
            if not is_same or header.prefix not in ("", last.prefix):
                raise ValueError(
                    f"{backup.location} is the backup of another study than the one in "
                    f"{self._folder.path}. Give --data a new folder."
                )
            return last
        settings = replace(
            new, prefix=header.prefix or new.prefix, timezone=own.timezone or new.timezone
        )
        if own.stack:
            settings = msgspec.json.decode(own.stack, type=Settings)
        settings = replace(settings, **own.secrets, restoring=str(Path(backup.source).absolute()))
        self._folder.write(settings)  # First, since a folder with other files is no study's.
        study, devices = own.place_files(self._folder.path / "study", folder_of(backup))
        if study:
            settings.study, settings.study_timezone = str(study), load_study(study).timezone
        settings.devices = str(devices) if devices else new.devices
        if study and study.is_relative_to(self._folder.path):
            self._say(f"The study file is now {study}.")
        if not own.secrets:
            self._say(
                f"{backup.location} has none of the study's keys and files. "
                "Give --study and --timezone as before. Phones need the new AWARE key, and "
                "participants must link their accounts again."
            )
        return settings

    def prepare(self, settings: Settings, study: Study, stack: LocalStack) -> None:
        """Restore if that is wanted, create the topics and register the study."""
        cluster, store = stack.cluster, stack.store
        if self._backup:
            is_repeat = settings.restored_from == _source_of(self._backup)
            if is_repeat and store.exists() and store.restored_at() is not None:
                said = f"The study has been restored from {settings.restored_from} before"
                if not _agrees(f"{said}. Do that again, and lose all later decisions?"):
                    raise ValueError(
                        f"{said}, so nothing was started. Leave --restore out or, to restore it "
                        "again, run this at a terminal."
                    )
            restoring.prepare_kafka(cluster, study, self._backup)
            self._restore(self._backup, settings, study, stack)
            self._say("Leave --restore out of the next start.")
        cluster.create_topics(study.topics)
        cluster.correct_configs()
        partitions = cluster.input_partitions()
        try:
            if self._may_rebuild:
                restoring.start_again(stack.connections, store, partitions, study)
            store.register(partitions, cluster.has_results)
        except LostState:
            backup = open_backup(self._offer(study, stack), settings.backup_key, self._say)
            self._restore(backup, settings, study, stack)

    def _restore(self, backup: Backup, settings: Settings, study: Study, stack: LocalStack) -> None:
        log = restoring.Log.read(stack.connections)
        self._say("\n".join(restoring.restore(stack.store, backup, study, log, replace=True)))
        if (partitions := stack.cluster.input_partitions()) != stack.store.partitions:
            request_rebuild(stack.store, partitions)
        settings.restoring, settings.restored_from = None, _source_of(backup)
        self._folder.write(settings)

    def _offer(self, study: Study, stack: LocalStack) -> str:
        """Return what to restore from if the user agrees, or raise ValueError with the command."""
        found = f"Redis has lost the study in {self._folder.path}, so nothing was started."
        command, archive = (
            ["lowtide", "up", "--data", str(self._folder.path)],
            stack.store.find_archive(),
        )
        source = archive.location if archive and snapshots(archive) else study.backup.folder
        if not (source and Path(source).is_dir()):
            raise ValueError(
                f"{found} Run `{shlex.join(command)} --restore FILE` on a backup. If there is "
                "none, --rebuild starts again from Kafka, without decisions, links or accounts."
            )
        if _agrees(f"Redis has lost the study. Restore it from {source}?"):
            return source
        raise ValueError(f"{found} Run `{shlex.join([*command, '--restore', source])}`.")


def _source_of(backup: Backup) -> str:
    """A folder gives another backup each day, so it is the folder that counts."""
    return str((folder_of(backup) or Path(backup.source)).resolve())


def _agrees(question: str) -> bool:
    return is_watched() and input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
