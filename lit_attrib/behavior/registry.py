"""A user's own judges, and the `model_conf.py` that declares them."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from lit_attrib.behavior import importing
from lit_attrib.behavior.frameworks import evaluating
from lit_attrib.behavior.inputs import Inputs
from lit_attrib.behavior.settings import BUILT_IN
from lit_attrib.behavior.suite import FrozenTest
from lit_attrib.behavior.verdicts import ERRORED, FAILED, NOT_APPLICABLE, PASSED, Verdicts
from lit_attrib.exceptions import InputError, one_line

Judge = Callable[[Any], Any]
F = TypeVar("F", bound=Judge)
# Those of the file being loaded. A lasting registry would judge one model with another's judges.
_declared: ContextVar[dict[str, Judge]] = ContextVar("judges")
# For a module that a conf imports, and that Python will not run again for the next one.
_by_module: dict[str | None, dict[str, Judge]] = {}


def register(test_type: str) -> Callable[[F], F]:
    """In `model_conf.py`, declare the judge of a type. It gets one case, and returns True, False or None."""
    if not isinstance(test_type, str):
        raise InputError("register needs the type that it judges, as in @register('invariance').")

    def declare(function: F) -> F:
        if (judges := _declared.get(None)) is None:
            warnings.warn(
                f"register counts only in the model_conf.py of a run. Elsewhere, pass judges={{{test_type!r}: ...}}.",
                stacklevel=2,
            )
        else:
            judges[test_type] = function
        _by_module.setdefault(sys._getframe(1).f_globals.get("__name__"), {})[test_type] = function
        return function

    return declare


@contextmanager
def configured(path: Path) -> Iterator[tuple[Any, dict[str, Judge]]]:
    """The file's `predict` or else its `model`, if any, and its judges."""
    if not path.is_file():
        raise InputError(f"There is no {path}. Write one that defines `model` or `predict`, or registers judges.")
    judges: dict[str, Judge] = {}
    with importing.beside(path.parent):
        token = _declared.set(judges)
        try:
            names = vars(importing.load(path))
        finally:
            _declared.reset(token)
        with evaluating(*names.values()):
            yield names.get("predict", names.get("model")), _imported(names) | judges


def _imported(names: dict[str, Any]) -> dict[str, Judge]:
    """The judges that the conf names, or whose module it names."""
    modules = {value.__name__ for value in names.values() if isinstance(value, ModuleType)}
    named = set(map(id, names.values()))
    return {
        test_type: judge
        for module, judges in _by_module.items()
        for test_type, judge in judges.items()
        if module in modules or id(judge) in named
    }


def judge_each(test: FrozenTest, inputs: Inputs, judge: Judge, advance: Callable[[int], None]) -> Verdicts:
    compares = BUILT_IN.get(test.test_type) in ("inv", "dir")
    outcomes, severities, notes = np.full(len(test.cases), NOT_APPLICABLE), np.full(len(test.examples), -1.0), {}
    for number, case in enumerate(test.cases):
        if not (compares and _unchanged(test, number)):
            try:
                outcomes[number], severities[test.starts[number + 1] - 1] = _read(judge(inputs.thaw(case)))
            except Exception as error:
                outcomes[number], notes[number] = ERRORED, f"in the judge, {one_line(error)}"
        advance(1)
    return Verdicts(outcomes, severities, notes)


def _unchanged(test: FrozenTest, case: int) -> bool:
    span = test.span(case)
    extras = [example.get("metadata") for example in test.examples[span]]
    return len(extras) > 1 and len(set(test.inputs[span])) == 1 and all(extra in (None, extras[0]) for extra in extras)


def _read(verdict: Any) -> tuple[int, float]:
    """As in CheckList, a number above 0 passes, and the size of any other is the failure's severity."""
    if getattr(verdict, "shape", None) in ((), (1,)):
        verdict = verdict.item()
    if verdict is None:
        return NOT_APPLICABLE, -1
    if not isinstance(verdict, int | float) or not math.isfinite(verdict):
        raise TypeError(f"it must return True, False, None or a finite number, not {verdict!r:.60}")
    return (PASSED, -1) if verdict > 0 else (FAILED, abs(verdict))
