"""Lines and tables in which a user's text can do nothing but be read.

rich is imported late, because importing it draws from `random`.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

_PIPE_WIDTH = 200  # a log file has no edge to wrap at


def printable(text: str) -> str:
    r"""With control and invisible characters spelled out, so that none moves a cursor and all can be seen.

    >>> print(printable("a\x1b[2J\nb"))
    a\x1b[2J\nb
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_table(title: str, rows: Sequence[Sequence[Any]]) -> None:
    """The header comes first. A table with nothing else is not printed."""
    from rich.console import Console
    from rich.table import Column, Table

    header, *body = ([_shown(cell) for cell in row] for row in rows)
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, box=None, padding=(0, 1, 0, 0) if console.width < 100 else (0, 2, 0, 0), pad_edge=False)
    for row in body:
        table.add_row(*row)
    if body:
        console.print(_shown(title), style="underline")
        console.print(table, "")


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(_shown(line))


def say(message: str) -> None:
    """A line on standard error, for what a user should see whether or not they have set up logging."""
    print(message, file=sys.stderr)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as lines of columns. Unlike a drawn table, they never break a path that is to be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _shown(value: Any) -> str:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return printable(str(value)).encode(encoding, "backslashreplace").decode(encoding)
