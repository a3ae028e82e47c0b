"""`lowtide rebuild`, `backup` and `restore`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lowtide.wording import counted

from ..options import open_store


def rebuild(
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on without files that the archive has lost.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Wait until the workers have finished.")] = True,
) -> None:
    """Work out all features and scores again from the archive. No alert is lost or repeated."""
    from lowtide.admin.rebuild import accept_lost_files, request_rebuild
    from lowtide.config import Connections
    from lowtide.kafka.admin import Cluster
    from lowtide.status.problems import archive_problems
    from lowtide.status.progress import ProgressTracker, progress_by_partition

    connections = Connections()
    store = connections.open_store()

    def check() -> None:
        if problems := archive_problems(progress_by_partition(store).values()):
            raise OSError(f"{problems[0]} If the file is lost for good, add --accept-loss.")

    with Cluster(connections) as cluster:
        partitions = cluster.input_partitions()
        if not store.exists():
            store.register(partitions)
        if accept_loss and (lost := accept_lost_files(store)):
            print(f"The archive has lost {counted(lost, 'file')}. Their results stay as they are.")
        done = "The workers will work everything out again."
        if partitions != store.partitions:
            done = "Everyone's state is in their new partition."
        request_rebuild(store, partitions)
        print(done, flush=True)
        if wait:
            ProgressTracker(cluster, store, check).settle()
            print("The rebuild is complete.")


def backup(file: Annotated[Path, typer.Argument(help="The file to write.")]) -> None:
    """Copy the study's state to a file, while it runs. The file is as sensitive as Redis."""
    from lowtide.admin.backups import back_up

    print(f"Wrote {counted(back_up(open_store(), file), 'participant')} to {file}.")


def restore(
    file: Annotated[Path, typer.Argument(help="A file from `lowtide backup`.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Delete what Redis holds of the study first.")
    ] = False,
) -> None:
    """Put a backup into Redis, leaving out whoever has withdrawn since. Stop the workers first."""
    from lowtide.admin import backups
    from lowtide.config import Connections

    connections = Connections()
    withdrawn = backups.read_withdrawals(connections)
    people = backups.restore(connections.open_store(), file, withdrawn, replace=replace)
    print(f"Restored {counted(people, 'participant')}. Start the workers to catch up from Kafka.")


COMMANDS = (rebuild, backup, restore)
