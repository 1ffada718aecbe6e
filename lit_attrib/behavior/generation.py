"""The first phase: call the tests, and freeze their cases as JSON."""

import inspect
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_attrib.behavior.examples import Example, File
from lit_attrib.behavior.files import KEY, FileWriter, visible_files, write_suite
from lit_attrib.behavior.fixtures import Fixture, FixtureValues, fixtures_in
from lit_attrib.behavior.marks import calls
from lit_attrib.behavior.suite import (
    CONF,
    SHARED_FIXTURES,
    USER_CACHE_DIR,
    Settings,
    Suite,
    check_case,
    check_header,
    default_folder,
)
from lit_attrib.behavior.user_code import beside, blaming, in_own_stream, load
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.storage.files import PathLike, as_path


def generate(
    directory: PathLike, suite: PathLike | None = None, *, seed: int = 14, prefix: str = "test", suffix: str = ""
) -> Suite:
    """Freeze the tests under `directory`. Nothing is written unless all of them can be built.

    Args:
        directory: Holds the test modules, at any depth.
        suite: The folder to write to; by default `.model_test_cache/cases/<directory>`.
        seed: With a test's id, it decides that test's random draws.
        prefix: What the names of test modules and test functions start with.
        suffix: What they end with.
    """
    directory = as_path(directory)
    if not directory.is_dir():
        raise InputError(f"There is no folder {directory}. Give the one that holds the test modules.")
    if suite is None:  # suites written for model_test count on it
        USER_CACHE_DIR.mkdir(parents=True, exist_ok=True)
    builder = _Builder(directory.resolve(), whole_number("seed", seed, least=0), prefix, suffix)
    modules = builder.build()
    if not modules:
        raise InputError(
            f"There are no tests in {directory}. Name both modules and functions {prefix}*{suffix}, or choose another "
            "prefix or suffix."
        )
    folder = default_folder(directory) if suite is None else as_path(suite)
    write_suite(folder, seed, modules, builder.files)
    return Suite(folder)


class _Builder:
    def __init__(self, directory: Path, seed: int, prefix: str, suffix: str) -> None:
        self._directory, self._seed, self._prefix, self._suffix = directory, seed, prefix, suffix
        self._values = FixtureValues(directory, seed)
        self._shared: dict[Path, ModuleType] = {}
        self.files: dict[str, bytes] = {}

    def build(self) -> dict[str, list[Any]]:
        """The tests of each module that has any."""
        special = (CONF, SHARED_FIXTURES)
        paths = [p for p in visible_files(self._directory, "*.py") if self._matches(p.stem) and p.name not in special]
        return {self._name(path): tests for path in paths if (tests := self._tests_in(path))}

    def _tests_in(self, path: Path) -> list[Any]:
        folders = [folder for folder in path.parents if folder.is_relative_to(self._directory)]
        with beside(*folders):
            shared = [file for folder in folders[::-1] if (file := folder / SHARED_FIXTURES).is_file()]
            self._shared |= {file: self._load(file) for file in shared if file not in self._shared}
            module = self._load(path)
            visible = fixtures_in([*(self._shared[file] for file in shared), module])
            functions = [pair for pair in inspect.getmembers(module, inspect.isfunction) if self._matches(pair[0])]
            return [
                self._test(path, name, function, arguments, visible)
                for function_name, function in functions
                for name, arguments in calls(function_name, function)
            ]

    def _test(
        self, path: Path, name: str, function: Callable[..., Any], given: Mapping[str, Any], visible: dict[str, Fixture]
    ) -> dict[str, Any]:
        test_id, kind = f"{self._name(path)}::{name}", getattr(function, "test_type", "default")
        if not hasattr(function, "test_type"):
            warnings.warn(f"{test_id} has no mark, so its type is 'default'.", stacklevel=1)

        def work() -> tuple[dict[str, Any], dict[str, bytes]]:
            cases = self._values.call(function, given, visible)
            return freeze(name, kind, getattr(function, "test_options", {}), cases)

        with blaming(test_id, path):
            test, files = in_own_stream(self._seed, test_id, work)
        self.files |= files
        return test

    def _load(self, path: Path) -> ModuleType:
        return in_own_stream(self._seed, self._name(path), partial(load, path))

    def _name(self, path: Path) -> str:
        return path.relative_to(self._directory).as_posix()

    def _matches(self, name: str) -> bool:
        return name.startswith(self._prefix) and name.endswith(self._suffix)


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
