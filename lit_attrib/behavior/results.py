"""The result of running a suite, and its tables of text, each with its header first."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from lit_attrib.behavior import exports
from lit_attrib.behavior.outputs import Outputs
from lit_attrib.behavior.scored import ScoredTest, excerpt, rate
from lit_attrib.behavior.suite import BUILT_IN, FrozenTest, Suite
from lit_attrib.exceptions import listed
from lit_attrib.reports.terminal import print_lines, print_table, printable
from lit_attrib.storage.files import PathLike, as_path

_USUAL_TYPES = {"mft": "minimum_functionality", "inv": "invariance", "dir": "directional"}
_MOST_NAMED = 20

Rows = list[list[Any]]


class Results:
    """`tests` holds each test's counts, failure rate and cases, by its id."""

    def __init__(self, suite: Suite, scored: list[ScoredTest], outputs: Outputs | None) -> None:
        self._suite, self._scored, self._outputs = suite, scored, outputs
        self.tests = {test.id: test for test in scored}

    @property
    def status(self) -> str:
        """One of passed, failed and errored. It is errored too if not one case applied."""
        found = {test.status for test in self._scored}
        if "errored" in found or found == {"not_applicable"}:
            return "errored"
        return "failed" if "failed" in found else "passed"

    @property
    def failure_rate(self) -> float:
        """Over all cases that passed or failed."""
        judged = sum(test.passed + test.failed for test in self._scored)
        return sum(test.failed for test in self._scored) / judged if judged else math.nan

    @property
    def never_expected(self) -> list[Any]:
        """The model's classes that are no example's label."""
        if self._outputs is None:
            return []
        return self._classes_but(self._outputs, set(map(self._outputs.position, _labels(self._suite.tests))))

    @property
    def never_predicted(self) -> list[Any]:
        if self._outputs is None:
            return []
        return self._classes_but(self._outputs, set(np.unique(self._outputs.predicted).tolist()))

    def coverage(self) -> Rows:
        """A table of capability by test type, header first, with a column for each built-in judge, used or not."""
        used = sorted({test.test_type for test in self._scored})
        unused = [name for kind, name in _USUAL_TYPES.items() if kind not in map(BUILT_IN.get, used)]
        return _coverage(self._scored, used + unused)

    def show(self, cases: int = 3) -> None:
        """Print the worst `cases` of each test, the coverage and a row per test."""
        print_table("Worst cases", worst_cases(self._scored, cases))
        print_table("Coverage: failed cases", self.coverage())
        gaps = {"expected": self.never_expected, "predicted": self.never_predicted}
        notes = {f"Classes never {kind}": names for kind, names in gaps.items()} | self._notes_on_labels()
        if lines := [f"{title}: {listed(names, _MOST_NAMED)}" for title, names in notes.items() if names]:
            print_lines([*lines, ""])
        header, *rows = summary(self._scored)
        for module, own in groupby(rows, lambda row: row[0].partition("::")[0]):
            print_table(module, [header, *([name.partition("::")[2], *cells] for name, *cells in own)])
        statuses = [test.status for test in self._scored]
        counts = ", ".join(f"{statuses.count(status)} {status.replace('_', ' ')}" for status in sorted(set(statuses)))
        read = "" if self._outputs is None else f" The model's outputs were read as {self._outputs.kind}."
        print_lines([f"Tests: {counts}.{read}"])

    def save(self, path: PathLike) -> None:
        """Write every case's outcome as .json or .csv, or a JUnit report as .xml. Only results are replaced."""
        suffix = exports.check_output(path := as_path(path))
        if suffix == ".csv":
            exports.write_cases(path, self._scored)
        elif suffix == ".xml":
            exports.write_junit(path, self._scored)
        else:
            exports.write_report(path, self.to_dict())

    def to_dict(self, *, cases: bool = True) -> dict[str, Any]:
        """What the JSON file holds."""
        return {
            "suite_hash": self._suite.hash,
            "status": self.status,
            "failure_rate": exports.or_none(self.failure_rate),
            "never_expected": self.never_expected,
            "never_predicted": self.never_predicted,
            "tests": {test.id: exports.record(test, cases=cases) for test in self._scored},
        }

    def _notes_on_labels(self) -> dict[str, list[str]]:
        """The labels that are not spelt as any class is, since a typo in one would look like the model's failure."""
        if self._outputs is None or not self._outputs.classes:
            return {}
        classes, tests = self._outputs.classes, [t for t in self._suite.tests if BUILT_IN.get(t.test_type) == "mft"]
        texts = [label for label in _labels(tests) if isinstance(label, str) and label not in classes]
        positions = {text: self._outputs.position(text) for text in texts}
        return {
            "Labels read as a class": [
                f"{text!r} as {classes[at]!r}" for text, at in positions.items() if at is not None
            ],
            "Labels that the model never gave": [repr(text) for text, at in positions.items() if at is None],
        }

    @staticmethod
    def _classes_but(outputs: Outputs, positions: set[Any]) -> list[Any]:
        return [name for position, name in enumerate(outputs.classes) if position not in positions]


def _labels(tests: list[FrozenTest]) -> list[Any]:
    """Each distinct one that could name a class."""
    labels = (example.get("label") for test in tests for example in test.examples)
    named = (one for label in labels for one in (label if isinstance(label, list) else [label]))
    return list(dict.fromkeys(one for one in named if isinstance(one, str | int | float)))


def summary(tests: Sequence[ScoredTest]) -> Rows:
    """The first three columns are model_test's. Score is the share that passed of the cases that passed or failed."""
    rows: Rows = [["Name", "Count", "Score", "Fail", "N/A", "Error", "Failure rate (95%)", "Max", "Result"]]
    for test in tests:
        score = "n/a" if math.isnan(test.failure_rate) else f"{1 - test.failure_rate:.4f}"
        counts, allowed = (test.failed, test.not_applicable, test.errored), f"{test.max_failure_rate:.1%}"
        rows.append([printable(test.id), len(test), score, *counts, rate(test), allowed, test.status.replace("_", " ")])
    return rows


def _coverage(tests: Sequence[ScoredTest], types: Sequence[str]) -> Rows:
    """Capability by type: failed cases of those that passed or failed, or "-" where there is no test."""
    rows: Rows = [["Capability", *map(printable, types)]]
    for capability in sorted({test.capability for test in tests}):
        cells = [[test for test in tests if (test.capability, test.test_type) == (capability, kind)] for kind in types]
        rows.append([printable(capability), *map(_pooled, cells)])
    return rows


def worst_cases(tests: Sequence[ScoredTest], count: int) -> Rows:
    rows: Rows = [["Test", "Case", "Input", "Prediction"]]
    for test in tests:
        for case in test.worst(count):
            for place, texts in enumerate(excerpt(test, case)):
                rows.append([*(("", "") if place else (printable(test.id), case.number)), *map(printable, texts)])
    return rows


def _pooled(tests: list[ScoredTest]) -> str:
    failed, judged = sum(test.failed for test in tests), sum(test.failed + test.passed for test in tests)
    return f"{failed}/{judged} ({failed / judged:.1%})" if judged else "0/0" if tests else "-"
