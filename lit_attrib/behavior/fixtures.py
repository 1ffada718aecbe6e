"""Values that tests ask for by the names of their parameters."""

import copy
import inspect
import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_attrib.behavior.suite import SHARED_FIXTURES, USER_CACHE_DIR
from lit_attrib.behavior.user_code import blaming, in_own_stream
from lit_attrib.exceptions import InputError


@dataclass(frozen=True)
class Fixture:
    function: Callable[..., Any]


def fixture(function: Callable[..., Any] | None = None) -> Any:
    """Offer a function's result to the tests and fixtures that have a parameter of its name. It is computed once."""
    return fixture if function is None else Fixture(function)


@fixture
def cache_dir() -> Path:
    USER_CACHE_DIR.mkdir(parents=True, exist_ok=True)
    return USER_CACHE_DIR


def fixtures_in(modules: list[ModuleType]) -> dict[str, Fixture]:
    """A later module's fixture replaces an earlier one's of the same name."""
    found = {name: value for module in modules for name, value in vars(module).items() if isinstance(value, Fixture)}
    return {"cache_dir": cache_dir} | found


class FixtureValues:
    """The fixtures computed so far, for all tests in `directory`."""

    def __init__(self, directory: Path, seed: int) -> None:
        self._directory, self._seed = directory, seed
        self._values: dict[Hashable, Any] = {}

    def call(self, function: Callable[..., Any], given: Mapping[str, Any], visible: Mapping[str, Fixture]) -> Any:
        """Call a test with the `given` arguments, and fixtures for its other parameters."""
        keys = {name: self._compute(name, visible, []) for name in _wanted(function, visible, given)}
        return self._apply(function, keys, given)

    def _compute(self, name: str, visible: Mapping[str, Fixture], askers: list[str]) -> Hashable:
        """The key of a fixture's value, which tells apart those computed from different fixtures."""
        if name in askers:
            raise InputError(f"fixtures depend on each other: {' -> '.join([*askers, name])}; break the cycle")
        function = visible[name].function
        needs = {other: self._compute(other, visible, [*askers, name]) for other in _wanted(function, visible, {})}
        path = Path(inspect.getfile(inspect.unwrap(function)))
        key = path, name, tuple(needs.values())
        if key not in self._values:
            home = Path(os.path.relpath(path, self._directory)) if path.is_relative_to(self._directory) else path.name
            stream = f"{Path(home).as_posix()}::{name}"
            with blaming(f"the fixture {stream}", path):
                value = in_own_stream(self._seed, stream, lambda: self._apply(function, needs, {}))
                if inspect.isgenerator(value):
                    raise InputError("a generator would serve only its first test; return the value, or a list")
            self._values[key] = value
        return key

    def _apply(self, function: Callable[..., Any], keys: Mapping[str, Hashable], given: Mapping[str, Any]) -> Any:
        arguments = {name: self._values[key] for name, key in keys.items()} | dict(given)
        return function(**{name: _own_copy(value) for name, value in arguments.items()})


def _wanted(function: Callable[..., Any], visible: Mapping[str, Fixture], given: Mapping[str, Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    open_ones = [p for p in parameters if p.name not in given and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if unknown := [p.name for p in open_ones if p.name not in visible and p.default is p.empty]:
        raise InputError(
            f"{function.__name__} asks for {unknown[0]!r}, which is none of the fixtures ({', '.join(visible)}); "
            f"define it in the module or in {SHARED_FIXTURES}, or parametrize it"
        )
    return [p.name for p in open_ones if p.name in visible]


def _own_copy(value: Any) -> Any:
    """A test that shuffles a list must not change the next test's cases. Other objects may be whole models."""
    if type(value) in (list, tuple, set):
        return type(value)(map(_own_copy, value))
    if type(value) is dict:
        return {key: _own_copy(item) for key, item in value.items()}
    return copy.deepcopy(value) if hasattr(value, "__array__") else value
