"""What happens to a record that trips a bug: it is a dead letter, but only a few a day may be."""

from __future__ import annotations

import logging
import traceback

from msgspec.structs import replace
from redis import RedisError

from lowtide.events.inputs import DAY_MS
from lowtide.store import UnusableState
from lowtide.store.progress import Progress

logger = logging.getLogger(__name__)

MOST_FAULTS_A_DAY = 5
"""How many records of a topic's partition may become `internal_error` in a day of the log."""
NOT_THE_RECORDS = (RedisError, UnusableState, MemoryError)
"""These are no fault of the records, which must wait rather than be refused."""
REMEDY = "The worker's log says where. Mend the cause and restart the workers"


def log_fault(error: Exception, topic: str, partition: int, offset: int) -> str:
    """Log where in the code a record failed, and return the reason for its dead letter."""
    # The error's own words may quote the record.
    fault, where = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s at %s[%d] offset %d\n%s", fault, topic, partition, offset, where)
    return f"Lowtide failed on this message ({fault}). The worker's log says where."


def with_fault(progress: Progress, log_time: int, error: Exception) -> Progress:
    """Count a fault. The result has a `problem` if it is one too many."""
    today, (day, count) = log_time // DAY_MS, progress.faults
    progress = replace(progress, faults=(day, count + 1) if today <= day else (today, 1))
    if progress.faults[1] <= MOST_FAULTS_A_DAY:
        return progress
    problem = (
        f"Lowtide failed on more than {MOST_FAULTS_A_DAY} messages ({type(error).__name__}). "
        f"{REMEDY}, or run `lowtide accept-loss` to let {MOST_FAULTS_A_DAY} more become dead "
        "letters."
    )
    return replace(progress, problem=problem)
