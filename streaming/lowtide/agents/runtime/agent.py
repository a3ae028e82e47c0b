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

    One instance serves all partitions, from several threads, so it keeps no state of its own.
    A partition's posts are applied beside its sensors' batches, so neither may change what the
    other reads.
    Every method may block on Redis. If one raises RedisError, the partition is claimed again.
    """

    settings_id = ""
    """Identifies the settings that stored state depends on and that may change while a worker
    runs. When it changes, the worker claims its partitions again, which calls `on_claim`."""

    follows_log_days = False
    """Whether batches must end where the log's timestamps pass midnight, for `on_log_day`."""

    def apply(self, batch: Batch, intake: Intake) -> None:
        """Add the effect of a batch's events to `batch.commit`, and write nowhere else.

        The events are valid or `Legible`, in log order, and from participants of this partition who
        have not withdrawn. After an exception it is called again with each half of the batch.
        """
        raise NotImplementedError

    def apply_together(self, parts: Sequence[tuple[Batch, Intake]]) -> None:
        """Apply batches of several of `topics.DEVICES`, which share one commit and one log day.

        Only the first topic's agent is called, so only the devices' agents need this.
        """
        raise NotImplementedError

    def on_claim(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        """Prepare a newly claimed partition, and return the progress from which to read."""
        return progress

    def on_log_day(self, lease: Lease, today: int) -> None:
        """Run before the first record of a new day of the log. A crash may make it run twice."""

    def on_tick(self, lease: Lease) -> None:
        """Do work that was put off, which `Partition.waiting` must count.

        While there is any, it is called about once a second, between batches.
        """
