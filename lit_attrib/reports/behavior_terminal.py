"""Tables and progress bars in which a test case's text can do nothing but be read."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

_PIPE_WIDTH = 200  # a log file has no edge to wrap at


def printable(text: str) -> str:
    r"""With control and invisible characters spelled out, so that none moves a cursor and all can be seen.

    >>> print(printable("a\x1b[2J\nb"))
    a\x1b[2J\nb
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_table(title: str, rows: Sequence[Sequence[Any]]) -> None:
    """The header comes first. A table with nothing else is not printed."""
    header, *body = ([_shown(cell) for cell in row] for row in rows)
    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)
    for row in body:
        table.add_row(*row)
    if body:
        _console().print(table)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(_shown(line))


@contextmanager
def bars(*, shown: bool) -> Iterator[Callable[[str, int], Callable[[int], None]]]:
    """Yields a function (title, total) that adds a bar on standard error, and returns the function that advances it."""
    console = Console(stderr=True)
    if not (shown and console.is_terminal):
        yield lambda title, total: lambda count: None
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
    )
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=console, transient=True) as display:
        yield lambda title, total: partial(display.advance, display.add_task(printable(title), total=total))


def _shown(value: Any) -> str:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return printable(str(value)).encode(encoding, "backslashreplace").decode(encoding)


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
