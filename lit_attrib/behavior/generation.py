"""The first phase: call the tests, and freeze their cases."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_attrib.behavior import importing, locations
from lit_attrib.behavior.files import visible_files, write_suite
from lit_attrib.behavior.fixtures import Fixture, FixtureValues, fixtures_in
from lit_attrib.behavior.freezing import freeze
from lit_attrib.behavior.marks import calls
from lit_attrib.behavior.streams import in_own_stream
from lit_attrib.behavior.suite import Suite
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
        locations.USER_CACHE_DIR.mkdir(parents=True, exist_ok=True)
    builder = _Builder(directory.resolve(), whole_number("seed", seed, least=0), prefix, suffix)
    modules = builder.build()
    if not modules:
        raise InputError(
            f"There are no tests in {directory}. Name both modules and functions {prefix}*{suffix}, or choose another "
            "prefix or suffix."
        )
    folder = locations.default_folder(directory) if suite is None else as_path(suite)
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
        special = (locations.CONF, locations.SHARED_FIXTURES)
        paths = [p for p in visible_files(self._directory, "*.py") if self._matches(p.stem) and p.name not in special]
        return {self._name(path): tests for path in paths if (tests := self._tests_in(path))}

    def _tests_in(self, path: Path) -> list[Any]:
        folders = [folder for folder in path.parents if folder.is_relative_to(self._directory)]
        with importing.beside(*folders):
            shared = [file for folder in folders[::-1] if (file := folder / locations.SHARED_FIXTURES).is_file()]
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

        with importing.blaming(test_id, path):
            test, files = in_own_stream(self._seed, test_id, work)
        self.files |= files
        return test

    def _load(self, path: Path) -> ModuleType:
        return in_own_stream(self._seed, self._name(path), partial(importing.load, path))

    def _name(self, path: Path) -> str:
        return path.relative_to(self._directory).as_posix()

    def _matches(self, name: str) -> bool:
        return name.startswith(self._prefix) and name.endswith(self._suffix)
