"""Progress bars on standard error. rich is imported late, because importing it draws from `random`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from lit_attrib.reports.terminal import printable


@contextmanager
def progress_bar(title: str, total: int, *, done: int = 0, unit: str = "models") -> Iterator[Callable[[int], None]]:
    """Show models done and time left on standard error. Yields a function that takes the number done."""
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        f"{unit},",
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


@contextmanager
def bars(*, shown: bool) -> Iterator[Callable[[str, int], Callable[[int], None]]]:
    """Yields a function (title, total) that adds a bar on standard error, and returns the function that advances it."""
    if not (shown and sys.stderr.isatty()):
        yield lambda title, total: lambda count: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
    )
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=console, transient=True) as display:
        yield lambda title, total: partial(display.advance, display.add_task(printable(title), total=total))
