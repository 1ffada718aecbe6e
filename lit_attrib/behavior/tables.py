"""Results as tables of text, each with its header first."""

import math
from collections.abc import Sequence
from typing import Any

from lit_attrib.behavior.excerpts import excerpt
from lit_attrib.behavior.scored import ScoredTest
from lit_attrib.reports.terminal import printable

Rows = list[list[Any]]


def summary(tests: Sequence[ScoredTest]) -> Rows:
    """The first three columns are model_test's. Score is the share that passed of the cases that passed or failed."""
    header = ["Name", "Count", "Score", "Fail", "N/A", "Error", "Failure rate (95%)", "Max", "Result"]
    rows = [
        [
            *(
                printable(test.id),
                len(test),
                "n/a" if math.isnan(test.failure_rate) else f"{1 - test.failure_rate:.4f}",
            ),
            *(test.failed, test.not_applicable, test.errored, rate(test), f"{test.max_failure_rate:.1%}"),
            test.status.replace("_", " "),
        ]
        for test in tests
    ]
    return [header, *rows]


def rate(test: ScoredTest) -> str:
    low, high = test.interval
    return "n/a" if math.isnan(low) else f"{test.failure_rate:.1%} ({100 * low:.1f}-{100 * high:.1f})"


def coverage(tests: Sequence[ScoredTest], types: Sequence[str]) -> Rows:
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
