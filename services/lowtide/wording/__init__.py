"""Wording that commands, pages and notifications share."""

from __future__ import annotations

import re
import sys

NOTICE = "An alert is a prompt for a person to look. It is not a diagnosis."
SILENT_HOURS = 48
"""How long a device must have sent nothing to be called silent."""

# C0 and C1 controls, and the marks that reorder text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str, keep_lines: bool = False) -> str:
    r"""Spell control characters out, as in `\x1b`, so that no terminal takes them as commands."""
    if keep_lines:
        return "\n".join(map(printable, text.split("\n")))
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def task_name(task: str) -> str:
    return task.replace("_", "-")


def is_watched() -> bool:
    """Tell whether someone at a terminal can see a question and answer it."""
    # A script that captures the output may still share a terminal's input, and would hang unseen.
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
