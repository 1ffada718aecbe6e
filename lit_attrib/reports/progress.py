"""The progress bar of a long job."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console


def say(message: str) -> None:
    """A line beside the bar, for what a user should see whether or not they have set up logging."""
    print(message, file=sys.stderr)


@contextmanager
def progress_bar(title: str, total: int, *, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show models done and time left on standard error. Yields a function that takes the number done."""
    bar = progress.Progress(
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "models,",
        progress.TimeElapsedColumn(),
        "gone,",
        progress.TimeRemainingColumn(),
        "left",
        console=Console(stderr=True),
        refresh_per_second=2,
        speed_estimate_period=float("inf"),  # a stack may take far longer than the default window
    )
    with bar:
        task = bar.add_task(title, total=total, completed=done)
        # The estimate ignores its first sample's progress, so give it one that marks the start.
        bar.advance(task, 0)
        yield lambda completed: bar.update(task, completed=completed)
