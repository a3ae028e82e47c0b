"""The periodic job: scores recent days against the labelled participants, and finds changes."""

from .context import last_busy_day, yesterday
from .run import Summary, run_once

__all__ = ["Summary", "last_busy_day", "run_once", "yesterday"]
