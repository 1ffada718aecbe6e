"""The judges that decide whether a case passes.

The built-in ones, for minimum functionality, invariance and direction, take all of a test's cases at once. Those that
a user declares in a `model_conf.py` take one case at a time.
"""

import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from lit_attrib.behavior.model import evaluating
from lit_attrib.behavior.outputs import Outputs
from lit_attrib.behavior.suite import BUILT_IN, FrozenTest, Inputs
from lit_attrib.behavior.user_code import beside, load
from lit_attrib.exceptions import InputError, one_line

OUTCOMES = ("passed", "failed", "not_applicable", "errored")
PASSED, FAILED, NOT_APPLICABLE, ERRORED = range(len(OUTCOMES))

# Keeps a move of exactly the tolerance from exceeding it by float32's rounding.
_SLACK = 1e-6
Faults = tuple[np.ndarray, np.ndarray]  # for each example, whether it fails and by how much

Judge = Callable[[Any], Any]
F = TypeVar("F", bound=Judge)
# Those of the file being loaded. A lasting registry would judge one model with another's judges.
_declared: ContextVar[dict[str, Judge]] = ContextVar("judges")
# For a module that a conf imports, and that Python will not run again for the next one.
_by_module: dict[str | None, dict[str, Judge]] = {}


@dataclass(frozen=True, eq=False)
class Verdicts:
    """What a judge says of a test's cases."""

    outcomes: np.ndarray  # for each case, a position in OUTCOMES
    severities: np.ndarray  # for each example, how badly it fails; negative if it does not
    notes: dict[int, str]  # for each errored case, why


def check_judgeable(test: FrozenTest) -> None:
    """Refuse what the test's built-in judge could not judge, whatever the model."""
    kind, problem = BUILT_IN[test.test_type], None
    if kind == "mft":
        unlabelled = [number for number, example in enumerate(test.examples) if example.get("label") in (None, [])]
        problem = unlabelled and f"case {_case_of(test, unlabelled[0])} has no label. Give it the expected one"
    elif len(lone := np.flatnonzero(np.diff(test.starts) < 2)):
        problem = f"case {lone[0]} has one example. Give it the original and at least one variant"
    elif kind == "dir" and test.settings.direction is None:
        problem = "it has no direction. Mark it as directional(direction='up'), or 'down'"
    if problem:
        raise InputError(f"{test.id}: {problem}, or register a judge for {test.test_type!r}.")


def judge_all(test: FrozenTest, outputs: Outputs) -> Verdicts:
    kind, starts = BUILT_IN[test.test_type], test.starts[:-1]
    missing = np.isnan(outputs.predicted[test.inputs])
    applies = np.ones_like(missing)
    if missing.all():
        fails, sizes = ~missing, np.zeros(len(missing))
    elif kind == "mft":
        fails, sizes = _off_value(test, outputs) if outputs.kind == "values" else _off_label(test, outputs)
    else:
        originals = np.repeat(test.inputs[starts], np.diff(test.starts))
        applies = test.inputs != originals
        fails, sizes = _moved(test, outputs, originals, directed=kind == "dir")
    fails &= applies
    errored, applicable, failed = (np.logical_or.reduceat(flags, starts) for flags in (missing, applies, fails))
    outcomes = np.select([errored, ~applicable, failed], [ERRORED, NOT_APPLICABLE, FAILED], PASSED)
    notes = {
        _case_of(test, example): outputs.problems.get(test.inputs[example], "the prediction is NaN or missing")
        for example in np.flatnonzero(missing).tolist()
    }
    return Verdicts(outcomes, np.where(fails, sizes, -1.0), notes)


def _off_label(test: FrozenTest, outputs: Outputs) -> Faults:
    pairs = [
        (number, _position(test, outputs, label, "label"))
        for number, example in enumerate(test.examples)
        for label in (example["label"] if isinstance(example["label"], list) else [example["label"]])
    ]
    examples, allowed = np.array(pairs).T
    firsts, predicted = np.flatnonzero(np.diff(examples, prepend=-1)), outputs.predicted[test.inputs]
    right = np.logical_or.reduceat(predicted[examples] == allowed, firsts)
    best_allowed = np.maximum.reduceat(outputs.probability(test.inputs[examples], allowed), firsts)
    return ~right, outputs.probability(test.inputs, predicted) - best_allowed


def _off_value(test: FrozenTest, outputs: Outputs) -> Faults:
    labels = [example["label"] for example in test.examples]
    if odd := [label for label in labels if type(label) not in (int, float) or label != label]:
        raise _no_classes(test, odd[0])
    expected = np.array(labels, dtype=float)
    return _beyond_tolerance(test, abs(outputs.predicted[test.inputs] - expected), expected)


def _moved(test: FrozenTest, outputs: Outputs, originals: np.ndarray, *, directed: bool) -> Faults:
    target, before, after = test.settings.target, outputs.predicted[originals], outputs.predicted[test.inputs]
    wrong_way = -1 if test.settings.direction == "up" else 1
    if outputs.kind == "values":
        if target is not None:
            raise _no_classes(test, target)
        return _beyond_tolerance(test, wrong_way * (after - before) if directed else abs(after - before), before)
    if directed and target is None:
        raise InputError(
            f"{test.id}: the model gives {outputs.kind} of classes. Name the class to watch with target=, or for a "
            "regression use Model(model, outputs='values')."
        )
    watched = _position(test, outputs, target, "target") if directed else before
    change = outputs.probability(test.inputs, watched) - outputs.probability(originals, watched)
    sizes = wrong_way * change if directed else abs(change)
    return (sizes > test.settings.tolerance + _SLACK) & (directed | (before != after)), sizes


def _beyond_tolerance(test: FrozenTest, distances: np.ndarray, references: np.ndarray) -> Faults:
    scales = np.ones_like(references) if test.settings.absolute else abs(references)
    fails = distances > test.settings.tolerance * scales + _SLACK * abs(references)
    return fails, distances / np.where(scales > 0, scales, 1)


def _position(test: FrozenTest, outputs: Outputs, label: object, role: str) -> int:
    if (position := outputs.position(label)) is not None:
        return position
    if role == "label" and not outputs.all_classes_known:
        return -1  # a label that the model never gives is simply missed
    raise InputError(
        f"{test.id}: the {role} {label!r} is none of the model's classes ({str(outputs.classes[:20])[1:-1]}). Correct "
        "it, or name the classes with Model(model, class_names=...)."
    )


def _no_classes(test: FrozenTest, name: object) -> InputError:
    return InputError(
        f"{test.id}: the model's outputs were read as a regression's values, and {name!r} is a class or no number. "
        "For a classifier with one output, use Model(model, outputs='logits')."
    )


def _case_of(test: FrozenTest, example: int) -> int:
    return int(np.searchsorted(test.starts, example, side="right")) - 1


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
    with beside(path.parent):
        token = _declared.set(judges)
        try:
            names = vars(load(path))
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
