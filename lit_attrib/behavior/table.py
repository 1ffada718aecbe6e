"""Changes to a table's row: a dict, or a list whose columns are numbered."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from lit_attrib.exceptions import InputError

__all__ = ["scale", "set", "shift"]


def set(row: Any, column: str | int, value: Any) -> Any:
    return _changed(row, column, lambda _: value)


def shift(row: Any, column: str | int, by: float) -> Any:
    """A missing value stays missing.

    Examples:
        >>> shift({"age": 30, "job": "cook"}, "age", 5)
        {'age': 35, 'job': 'cook'}
    """
    return _changed(row, column, lambda cell: cell if cell is None else _number(cell, column) + by)


def scale(row: Any, column: str | int, factor: float) -> Any:
    """A missing value stays missing."""
    return _changed(row, column, lambda cell: cell if cell is None else _number(cell, column) * factor)


def _changed(row: Any, column: Any, change: Callable[[Any], Any]) -> Any:
    cells: Any = dict(row) if isinstance(row, Mapping) else list(row)
    try:
        cell = cells[column]
    except (LookupError, TypeError):
        known = ", ".join(map(str, cells)) if isinstance(cells, dict) else f"0 to {len(cells) - 1}"
        raise InputError(f"There is no column {column!r}. There are: {known}.") from None
    cells[column] = change(cell)
    return cells


def _number(cell: Any, column: str | int) -> Any:
    if isinstance(cell, bool) or not isinstance(cell, Real):
        raise InputError(f"The column {column!r} holds {cell!r}, which is no number. Use table.set for it.")
    return cell
