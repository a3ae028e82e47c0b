"""Shows how far a long command has come."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def progress_bar() -> Progress:
    """Return a bar for a `with` block. It shows only at a terminal, and leaves nothing behind."""
    from rich import progress  # Here, since every command imports this module.
    from rich.console import Console

    console = Console(stderr=True, soft_wrap=True)
    return progress.Progress(
        progress.SpinnerColumn("line"),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        refresh_per_second=4,
        transient=True,
        # Rich prints what it redirects above the bar, where a pipe or a file would not get it.
        redirect_stdout=sys.stdout.isatty(),
        disable=not (sys.stderr.isatty() and console.is_interactive),
    )


@contextmanager
def working(description: str) -> Iterator[None]:
    """Show a `progress_bar` with the time so far, for work whose steps cannot be counted."""
    with progress_bar() as bar:
        bar.add_task(description, total=None)
        yield
