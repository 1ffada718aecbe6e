"""What goes into the JSON, CSV and JUnit files."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lit_attrib.behavior.excerpts import excerpt, shown_examples
from lit_attrib.behavior.files import JUnitTest, write_junit
from lit_attrib.behavior.scored import ScoredTest
from lit_attrib.behavior.tables import rate
from lit_attrib.behavior.verdicts import OUTCOMES
from lit_attrib.reports.terminal import printable

_JUNIT_TAGS = {"failed": "failure", "errored": "error", "not_applicable": "skipped"}
_JUNIT_CASES = 10


def or_none(figure: float) -> float | None:
    return None if math.isnan(figure) else figure


def record(test: ScoredTest, *, cases: bool) -> dict[str, Any]:
    names = ("test_type", "capability", "max_failure_rate", "status", *OUTCOMES)
    figures = {"failure_rate": or_none(test.failure_rate), "interval": list(map(or_none, test.interval))}
    listed = {"cases": [vars(test.case(number)) for number in range(len(test))]} if cases else {}
    return {name: getattr(test, name) for name in names} | figures | listed


def csv_rows(tests: Sequence[ScoredTest]) -> Iterator[list[Any]]:
    """A row per case, under `CSV_HEADER`. Of several variants, it has the worst."""
    for test in tests:
        for case in map(test.case, range(len(test))):
            shown = shown_examples(test, case)
            cells = [column[k] for k in shown for column in (case.inputs, case.predictions, case.probabilities)]
            about = [test.id, test.test_type, test.capability, case.number, case.outcome, case.severity]
            yield [*about, case.labels[shown[0]], *cells, *[None] * (6 - len(cells)), case.error]


def junit(path: Path, tests: Sequence[ScoredTest]) -> None:
    """A JUnit test case per test, since a test may allow some of its cases to fail."""
    entries = []
    for test in tests:
        module, _, name = printable(test.id).partition("::")
        message = (
            f"{test.failed} failed, {test.passed} passed, {test.not_applicable} not applicable, {test.errored} "
            f"errored; failure rate {rate(test)}, allowed {test.max_failure_rate:.1%}"
        )
        worst = [(case.number, *texts) for case in test.worst(_JUNIT_CASES) for texts in excerpt(test, case)]
        details = "\n".join(printable(f"case {number}: {text}  =>  {said}") for number, text, said in worst)
        entries.append(JUnitTest(module, name, _JUNIT_TAGS.get(test.status), message, details))
    write_junit(path, entries)
