"""The second phase: judge a model on a frozen suite."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lit_attrib.behavior.judges import Judge, check_judgeable, configured, judge_all, judge_each
from lit_attrib.behavior.model import Model
from lit_attrib.behavior.results import Results
from lit_attrib.behavior.scored import ScoredTest
from lit_attrib.behavior.suite import BUILT_IN, CONF, FrozenTest, Suite
from lit_attrib.exceptions import InputError
from lit_attrib.reports.progress import bars
from lit_attrib.storage.files import PathLike, as_path


def run(
    suite: Suite | PathLike, model: Any = None, *, judges: Mapping[str, Judge] | None = None, progress: bool = False
) -> Results:
    """Judge a model on every case of a suite.

    Args:
        suite: A `Suite`, its folder, or the folder of the tests that it was generated from.
        model: A `Model`, or whatever that takes; or the path of a `model_conf.py`. By default the one in that folder.
        judges: By test type, a function from one case to whether it passed. It replaces the built-in judge.
        progress: Whether to show progress bars.
    """
    if model is None and judges is None:
        model = Path(suite.folder if isinstance(suite, Suite) else suite, CONF)
    suite = Suite.of(suite)
    if not isinstance(model, str | os.PathLike):
        return _run(suite, model, judges or {}, progress)
    with configured(as_path(model)) as (declared_model, declared_judges):
        return _run(suite, declared_model, {**declared_judges, **(judges or {})}, progress)


def left_to_built_in_judges(suite: Suite, judged_types: Collection[str]) -> list[FrozenTest]:
    """The tests whose type is none of `judged_types`. One that no judge can take is refused."""
    tests = [test for test in suite.tests if test.test_type not in judged_types]
    for test in tests:
        if test.test_type not in BUILT_IN:
            raise InputError(
                f"{test.id} has the type {test.test_type!r}, which has no judge. Register one, or use one of the "
                f"types {', '.join([*judged_types, *BUILT_IN])}."
            )
        check_judgeable(test)
    return tests


def _run(suite: Suite, model: Any, judges: Mapping[str, Judge], progress: bool) -> Results:
    built_in, outputs, scored = left_to_built_in_judges(suite, judges), None, []
    if built_in and model is None:
        raise InputError(
            f"{built_in[0].id} needs a model for its built-in judge. Define `model` or `predict` in {CONF}, or "
            f"register a judge for {built_in[0].test_type!r}."
        )
    with bars(shown=progress) as bar:
        if built_in:
            numbers = np.unique(np.concatenate([test.inputs for test in built_in]))
            model = model if isinstance(model, Model) else Model(model)
            outputs = model.outputs(suite.inputs, numbers, bar("predicting", len(numbers)))
        for test in suite.tests:
            advance = bar(test.id, len(test.cases))
            if outputs is None or test.test_type in judges:
                verdicts = judge_each(test, suite.inputs, judges[test.test_type], advance)
                scored.append(ScoredTest(test, suite.inputs, verdicts, None))
            else:
                scored.append(ScoredTest(test, suite.inputs, judge_all(test, outputs), outputs))
                advance(len(test.cases))
    return Results(suite, scored, outputs)
