"""`lowtide rebuild`, `backup` and `restore`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lowtide.wording import counted
from lowtide.wording.progress import working

from ..options import StudyFile, configure, warn

_RESTORED = Path("lowtide-restored")


def rebuild(
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on without files that the archive has lost.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Wait until the workers have finished.")] = True,
) -> None:
    """Work out all features and scores again from the archive. No alert is lost or repeated."""
    from lowtide.admin.backups.restoring import start_again
    from lowtide.admin.rebuild import accept_lost_files, request_rebuild
    from lowtide.kafka.admin import Cluster
    from lowtide.status.problems import archive_problems
    from lowtide.status.progress import ProgressTracker, progress_by_partition

    connections, study = configure(None)
    store = connections.open_store()

    def check() -> None:
        if problems := archive_problems(progress_by_partition(store).values()):
            raise OSError(f"{problems[0]} If the file is lost for good, add --accept-loss.")

    with Cluster(connections) as cluster:
        partitions = cluster.input_partitions()
        start_again(connections, store, partitions, study)
        if accept_loss and (lost := accept_lost_files(store)):
            print(f"The archive has lost {counted(lost, 'file')}. Their results stay as they are.")
        done = "The workers will work everything out again."
        if partitions != store.partitions:
            done = "Everyone's state is in their new partition."
        request_rebuild(store, partitions)
        print(done, flush=True)
        if wait:
            with working("Waiting for the workers"):
                ProgressTracker(cluster, store, check).settle()
            print("The rebuild is complete.")


def backup(
    file: Annotated[
        Path | None, typer.Argument(help="The file to write, if not in the [backup] folder.")
    ] = None,
    new_key: Annotated[
        bool,
        typer.Option("--new-key", help="Make LOWTIDE_BACKUP_KEY the key of all later backups."),
    ] = False,
    study_file: StudyFile = None,
) -> None:
    """Write the whole study to one file, encrypted under LOWTIDE_BACKUP_KEY, while it runs."""
    from lowtide.admin.backups.belongings import Belongings
    from lowtide.admin.backups.contents import back_up
    from lowtide.admin.backups.folder import back_up_to_folder
    from lowtide.store.study.archiver import ArchiverStore

    connections, study = configure(study_file)
    store, key = connections.open_store(), connections.backup_passphrase
    if new_key and key:
        ArchiverStore(store).update(key_hash="")
    with working("Writing the backup"):
        if file:
            people = back_up(store, file, key, Belongings.of(connections, study))
        else:
            ArchiverStore(store).update(backup_folder="")  # The disk may be new, or emptied.
            file, people = back_up_to_folder(connections, store, study, store.now_ms())
    print(f"Wrote {counted(people, 'participant')} to {file}.")


def restore(
    source: Annotated[
        str,
        typer.Argument(metavar="FILE|FOLDER", help="A backup, a folder of them, or the archive."),
    ],
    replace: Annotated[
        bool, typer.Option("--replace", help="Delete what Redis holds of the study first.")
    ] = False,
    study_file: StudyFile = None,
) -> None:
    """Bring a study back, less all that has been erased since. Stop the workers first."""
    from lowtide.admin.backups import restoring
    from lowtide.admin.backups.folder import folder_of, open_backup
    from lowtide.kafka.admin import Cluster
    from lowtide.status.problems import partition_problem

    connections, study = configure(study_file)
    store = connections.open_store()
    with working("Opening the backup"):
        found = open_backup(source, connections.backup_passphrase, warn)
    with Cluster(connections) as cluster:
        with working("Restoring the study"):
            restoring.prepare_kafka(cluster, study, found)
            log = restoring.Log.read(connections)
            outcome = restoring.restore(store, found, study, log, replace=replace)
        print("\n".join(outcome))
        if file := found.header.belongings.hand_over(connections, _RESTORED, folder_of(found)):
            print(f"{file} has the study's keys and files, where the services' may differ.")
        print(partition_problem(cluster, store) or "Start the workers to catch up from Kafka.")


COMMANDS = (rebuild, backup, restore)
