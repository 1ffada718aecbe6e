"""From what a test returned to JSON."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from lit_attrib.behavior.checks import check_case, check_header
from lit_attrib.behavior.files import KEY, FileWriter
from lit_attrib.behavior.schemas import Example, File
from lit_attrib.behavior.settings import Settings
from lit_attrib.exceptions import InputError


def freeze(
    name: str, test_type: str, options: Mapping[str, Any], cases: Any
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A test's entry in the suite, and the files that it refers to."""
    if not isinstance(cases, list | tuple | Iterator):
        raise InputError(f"a test must return a list of cases, not {type(cases).__name__}")
    files, frozen = FileWriter(), []
    for number, case in enumerate(cases):
        try:
            frozen.append(_plain(case, files))
            check_case(frozen[-1])
        except InputError as error:
            raise InputError(f"case {number}: {error}") from None
    Settings.of(options := _plain(options, files))
    test = {"name": name, "test_type": test_type, **options}
    rows = (example["data"] for case in frozen for example in (case if isinstance(case, list) else [case]))
    # JSON's objects have no order, and editors sort them. A model may rely on that of a table's columns.
    if columns := list({key: None for row in rows if isinstance(row, dict) and KEY not in row for key in row}):
        test["columns"] = columns
    check_header(test := test | {"examples": frozen})
    return test, files.finish()


def _plain(value: Any, files: FileWriter) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InputError(f"JSON has no {value}; use None for a missing value")
        return float(value)
    if isinstance(value, Example):
        fields = {key: item for key, item in vars(value).items() if key == "data" or item is not None}
        return _plain(fields, files)
    if isinstance(value, File):
        return files.add(value.content)
    if isinstance(value, list | tuple):
        return [_plain(item, files) for item in value]
    if isinstance(value, Mapping):
        if bad := [key for key in value if not isinstance(key, str) or key == KEY]:
            raise InputError(f"the key {bad[0]!r} cannot be stored; use text other than {KEY!r}")
        return {key: _plain(item, files) for key, item in value.items()}
    if getattr(value, "ndim", None) == 0 and isinstance(item := value.item(), str | int | float):
        return _plain(item, files)
    if isinstance(value, str | int):  # an enumeration, which JSON writes by its value
        return value
    large = isinstance(value, os.PathLike) or hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    remedy = "wrap it as File(...)" if large else "use text, numbers, lists and dicts"
    raise InputError(f"a value of type {type(value).__name__} is not JSON; {remedy}")
