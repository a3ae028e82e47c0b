"""What the runtime asks of the logic behind one input topic."""

from __future__ import annotations

from collections.abc import Sequence

from lowtide.store import Commit, Lease
from lowtide.store.progress import Progress

from .batch import Batch
from .claims import LogRange
from .intake import Intake


class Agent:
    """The logic for one input topic. Only `apply` must be overridden.

    One instance serves all partitions, from several threads, so no result may rest on its memory.
    A partition's posts are applied beside its sensors' batches, so neither may change what the
    other reads.
    Every method may block on Redis. If one raises RedisError, the partition is claimed again.
    If it raises ArchiveError, that work waits and is tried again.
    """

    settings_id = ""
    """Identifies the settings that stored state depends on and that may change while a worker
    runs. When it changes, the worker claims its partitions again, which calls `on_claim`."""

    def apply(self, batch: Batch, intake: Intake) -> None:
        """Add the effect of a batch's events to `batch.commit`, and write nowhere else.

        The events are valid or `Legible`, in log order, and from participants of this partition who
        have not withdrawn. After an exception it is called again with each half of the batch.
        """
        raise NotImplementedError

    def apply_together(self, parts: Sequence[tuple[Batch, Intake]]) -> None:
        """Apply batches of `topics.DEVICES`, of any partitions. Those of one share its commit.

        Only the first topic's agent is called, so only the devices' agents need this.
        """
        raise NotImplementedError

    def on_upgrade(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        """Convert what an earlier release stored, and return the progress from which to read.

        It is called once, before `on_claim`. All input before that offset must then be kept.
        """
        return progress

    def on_claim(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        """Prepare a newly claimed partition, and return the progress from which to read."""
        return progress

    def on_tick(self, lease: Lease) -> bool:
        """Do a little of the work that was put off, and return whether more can be done at once.

        `Partition.waiting` must count that work. While there is any, this is called between
        batches, at least about once a second.
        """
        return False
