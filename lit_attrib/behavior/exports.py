"""Results as JSON, CSV and JUnit files."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from lit_attrib.behavior.files import RESULTS_FORMAT, read_json
from lit_attrib.behavior.judges import OUTCOMES
from lit_attrib.behavior.scored import ScoredTest, excerpt, rate, shown_examples
from lit_attrib.exceptions import InputError
from lit_attrib.reports.terminal import printable
from lit_attrib.storage.files import atomic_write, write_json
from lit_attrib.storage.text import write_csv

_CSV_HEADER = [
    *("test", "test_type", "capability", "case", "outcome", "severity", "label"),
    *("input", "prediction", "probability", "variant", "variant_prediction", "variant_probability", "error"),
]
# How each kind of file begins as we write it. A table to which someone has added a column is theirs.
_RESULTS_START = {
    ".json": rf'{{\s*"format": "{RESULTS_FORMAT.name}/',
    ".csv": ",".join(_CSV_HEADER) + "\n",
    ".xml": r'<\?xml .*\s*<testsuites .*\s*<testsuite name="behavior" ',
}
_JUNIT_TAGS = {"failed": "failure", "errored": "error", "not_applicable": "skipped"}
_JUNIT_CASES = 10


def or_none(figure: float) -> float | None:
    return None if math.isnan(figure) else figure


def record(test: ScoredTest, *, cases: bool) -> dict[str, Any]:
    names = ("test_type", "capability", "max_failure_rate", "status", *OUTCOMES)
    figures = {"failure_rate": or_none(test.failure_rate), "interval": list(map(or_none, test.interval))}
    listed = {"cases": [vars(test.case(number)) for number in range(len(test))]} if cases else {}
    return {name: getattr(test, name) for name in names} | figures | listed


def check_output(path: Path) -> str:
    """The suffix of a file to which results may be written: a new or empty one, or one with earlier results."""
    if (suffix := path.suffix.lower()) not in _RESULTS_START:
        raise InputError(f"The suffix of {path} chooses its format. Use .json, .csv, or .xml for JUnit.")
    if path.exists() and (path.is_dir() or not _is_replaceable(path, _RESULTS_START[suffix])):
        raise InputError(f"{path} holds something other than results, so it is not replaced. Name another file.")
    return suffix


def _is_replaceable(path: Path, start: str) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        text = file.read(1000)
    return not text or re.match(start, text) is not None


def write_report(path: Path, report: Mapping[str, Any]) -> None:
    write_json(path, {"format": str(RESULTS_FORMAT), **report})


def read_report(path: Path) -> dict[str, Any]:
    report = read_json(path)
    RESULTS_FORMAT.check(report.get("format") if isinstance(report, dict) else None, path)
    try:
        cases = [case for test in report["tests"].values() for case in test["cases"]]
        texts = [report["suite_hash"], *(text for case in cases for text in [case["outcome"], *case["inputs"]])]
    except (KeyError, TypeError, AttributeError):
        texts = [None]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{path} lacks its suite's hash or its cases' outcomes. Run the suite again to write it anew.")
    return report


def write_cases(path: Path, tests: Sequence[ScoredTest]) -> None:
    """A row per case. Of several variants, it has the worst."""
    write_csv(path, _CSV_HEADER, _csv_rows(tests))


def _csv_rows(tests: Sequence[ScoredTest]) -> Iterator[list[Any]]:
    for test in tests:
        for case in map(test.case, range(len(test))):
            shown = shown_examples(test, case)
            cells = [column[k] for k in shown for column in (case.inputs, case.predictions, case.probabilities)]
            about = [test.id, test.test_type, test.capability, case.number, case.outcome, case.severity]
            yield [*about, case.labels[shown[0]], *cells, *[None] * (6 - len(cells)), case.error]


def write_junit(path: Path, tests: Sequence[ScoredTest]) -> None:
    """A JUnit test case per test, since a test may allow some of its cases to fail."""
    statuses = [test.status for test in tests]
    counted = {"failures": "failed", "errors": "errored", "skipped": "not_applicable"}
    totals = {"tests": str(len(tests))} | {name: str(statuses.count(status)) for name, status in counted.items()}
    root = ElementTree.Element("testsuites", totals)
    ElementTree.SubElement(root, "testsuite", {"name": "behavior"} | totals).extend(list(map(_junit_case, tests)))
    ElementTree.indent(root)
    with atomic_write(path) as draft:
        ElementTree.ElementTree(root).write(draft, encoding="utf-8", xml_declaration=True)


def _junit_case(test: ScoredTest) -> ElementTree.Element:
    """Its texts are made printable, since XML has no way to write most control characters."""
    module, _, name = printable(test.id).partition("::")
    message = (
        f"{test.failed} failed, {test.passed} passed, {test.not_applicable} not applicable, {test.errored} "
        f"errored; failure rate {rate(test)}, allowed {test.max_failure_rate:.1%}"
    )
    worst = [(case.number, *texts) for case in test.worst(_JUNIT_CASES) for texts in excerpt(test, case)]
    details = "\n".join(printable(f"case {number}: {text}  =>  {said}") for number, text, said in worst)
    element = ElementTree.Element("testcase", classname=module, name=name)
    if problem := _JUNIT_TAGS.get(test.status):
        ElementTree.SubElement(element, problem, message=message).text = details
    else:
        ElementTree.SubElement(element, "system-out").text = f"{message}\n{details}".strip()
    return element
