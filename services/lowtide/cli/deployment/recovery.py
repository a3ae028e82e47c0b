"""`lowtide rebuild`, `backup` and `restore`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lowtide.wording import counted

from ..options import open_store


def rebuild(
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on though Kafka has deleted old input.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Wait until the workers have finished.")] = True,
) -> None:
    """Work out all features and scores again from the topics. Alerts are kept, and not repeated."""
    from lowtide.admin.rebuild import request_rebuild, unreadable_topics
    from lowtide.config import Connections
    from lowtide.events import topics
    from lowtide.kafka.admin import Cluster
    from lowtide.status.progress import ProgressTracker

    connections = Connections()
    store = connections.open_store()
    with Cluster(connections) as cluster:
        partitions = cluster.input_partitions()
        if not store.exists():
            store.register(partitions)
        lost = unreadable_topics(store, cluster.extents(topics.INPUTS))
        if lost and not accept_loss and partitions == store.partitions:
            raise ValueError(
                f"Kafka no longer has the oldest records of {', '.join(lost)}, so a rebuild would "
                "lose the features and scores that came from them. Export or back up first, then "
                "add --accept-loss."
            )
        work = "clear each partition and read the topics again"
        if partitions != store.partitions:
            work = "copy the history of those who have moved to their new partitions"
        request_rebuild(store, partitions)
        print(f"The workers will {work}.", flush=True)
        if wait:
            ProgressTracker(cluster, store).settle()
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
