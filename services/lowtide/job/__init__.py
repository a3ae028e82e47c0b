"""The periodic job: scores everyone's recent days against the labelled participants."""

from .run import Summary, run_once
from .window import last_busy_day, yesterday

__all__ = ["Summary", "last_busy_day", "run_once", "yesterday"]
