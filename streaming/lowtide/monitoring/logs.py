"""Logs as JSON lines. Only Lowtide's own words get in, since a library's may quote a record."""

from __future__ import annotations

import json
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime

import redis

from lowtide.store import Conflict

logger = logging.getLogger(__name__)


def log_as_json() -> None:
    """Send all logs, warnings and uncaught exceptions to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("lowtide").setLevel(logging.INFO)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # A failed call would be printed with its arguments.
    sys.excepthook = lambda _, error, __: _uncaught(error)
    threading.excepthook = lambda raised: _uncaught(raised.exc_value)
    sys.unraisablehook = lambda raised: _uncaught(raised.exc_value)


def describe(error: BaseException) -> str:
    """Return an error's type, and its words only if they are Lowtide's or about a connection."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    raised_here = bool(frames) and _is_ours(frames[-1].f_globals.get("__name__", ""))
    is_ours = raised_here and isinstance(error, ValueError | OSError | Conflict)
    if is_ours or isinstance(error, OSError | redis.ConnectionError | redis.TimeoutError):
        cause = str(error).rpartition("caused error: ")[2]  # Before it, Redis quotes a command.
        return f"{type(error).__name__}: {cause}"
    return type(error).__name__


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage() if _is_ours(record.name) else "(a library's message)",
            "source": f"{record.filename}:{record.lineno}",
        }
        arguments = record.args if isinstance(record.args, tuple) else ()
        errors = [*(record.exc_info or ()), *arguments]
        if error := next((each for each in errors if isinstance(each, BaseException)), None):
            line["error"] = type(error).__name__
            frames = traceback.extract_tb(error.__traceback__)
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line)  # ASCII, so nothing in it is a terminal's command.


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "lowtide"


def _uncaught(error: BaseException | None) -> None:
    logger.critical("An error was not caught.", exc_info=error)
