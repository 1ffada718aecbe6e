"""The decorators of a test function."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any, TypeVar

from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number

F = TypeVar("F", bound=Callable[..., Any])
_LONGEST_ID = 40


class Marks:
    """`@mark.NAME` gives a test its type, and `@mark.NAME(capability=...)` its options too. The outermost one wins."""

    def __getattr__(self, test_type: str) -> Callable[..., Any]:
        if test_type.startswith("_"):
            raise AttributeError(f"A test's type cannot start with _, as {test_type!r} does.")
        return partial(_mark, test_type)


mark = Marks()


def _mark(test_type: str, function: Any = None, /, **options: Any) -> Any:
    if function is None:
        return partial(_mark, test_type, **options)
    if not callable(function):
        raise InputError(f"A mark's options have names, as in mark.{test_type}(capability={function!r}).")
    function.test_type, function.test_options = test_type, getattr(function, "test_options", {}) | options
    return function


@dataclass(frozen=True)
class _Choice:
    ids: list[str]
    arguments: dict[str, Any]


def parametrize(names: str | Sequence[str] = (), values: Iterable[Any] = ((),), *, repeat: int = 1) -> Callable[[F], F]:
    """Make a test of each of `values`, `repeat` times over. Stacked, they give every combination.

    `names` is a list or "a,b"; with several names, each value is a tuple. Ids look like `test_x[a-1]`.
    """
    single = isinstance(names, str) and "," not in names
    names = names.replace(",", " ").split() if isinstance(names, str) else list(names)
    values = sorted(values, key=repr) if isinstance(values, set | frozenset) else list(values)
    repeats = [[f"repeat{n}"] for n in range(repeat)] if whole_number("repeat", repeat, least=1) > 1 else [[]]
    rows = [v if not single and isinstance(v, list | tuple) else (v,) for v in values]
    if not rows or any(len(row) != len(names) for row in rows):
        raise InputError(f"parametrize needs at least one value, and each must have an item for each of {names}.")
    choices = []
    for number, row in enumerate(rows):
        arguments = dict(zip(names, row, strict=True))
        ids = [_id(value) or f"{name}{number}" for name, value in arguments.items()]
        choices += [_Choice(ids + suffix, arguments) for suffix in repeats]

    def decorate(function: Any) -> Any:
        earlier = getattr(function, "test_choices", [])
        if twice := {name for axis in earlier for name in axis[0].arguments} & set(names):
            raise InputError(f"{function.__name__} has {min(twice)!r} parametrized twice. Merge the two lists.")
        function.test_choices = [*earlier, choices]
        return function

    return decorate


def calls(name: str, function: Callable[..., Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the arguments of each test that `function` stands for. As in pytest, the innermost id is first."""
    seen: Counter[str] = Counter()
    for combination in itertools.product(*getattr(function, "test_choices", [])):
        ids = "-".join(part for choice in combination for part in choice.ids)
        seen[ids] += 1
        ids += f"-{seen[ids]}" if seen[ids] > 1 else ""
        yield f"{name}[{ids}]" if ids else name, {k: v for choice in combination for k, v in choice.arguments.items()}


def _id(value: Any) -> str:
    """Only what reads well and is the same in every process, since a test's random stream derives from its id."""
    text = str(value) if isinstance(value, str | Number | None) else getattr(value, "__name__", "")
    return text if len(text) <= _LONGEST_ID and text.isprintable() and text != "<lambda>" else ""
