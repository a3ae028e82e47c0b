"""Shows how far a long command has come."""

from rich import progress
from rich.console import Console


def progress_bar() -> progress.Progress:
    """Return a bar for a `with` block. It shows only at a terminal, and leaves nothing behind."""
    console = Console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
