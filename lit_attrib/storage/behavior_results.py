"""A behavioural run's files: our own JSON, and JUnit XML."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from lit_attrib.exceptions import InputError
from lit_attrib.storage.behavior_json import read_json
from lit_attrib.storage.files import Format, atomic_write, write_json

FORMAT = Format("lit_attrib.behavior_results", 1)


class JUnitTest(NamedTuple):
    """Its texts must be printable, since XML has no way to write most control characters."""

    module: str
    name: str
    problem: str | None  # failure, error or skipped
    message: str
    details: str


def check_suffix(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in (".json", ".csv", ".xml"):
        raise InputError(f"The suffix of {path} chooses its format. Use .json, .csv, or .xml for JUnit.")
    return suffix


def write_report(path: Path, report: Mapping[str, Any]) -> None:
    write_json(path, {"format": str(FORMAT), **report})


def read_report(path: Path) -> dict[str, Any]:
    report = read_json(path)
    FORMAT.check(report.get("format") if isinstance(report, dict) else None, path)
    try:
        cases = [case for test in report["tests"].values() for case in test["cases"]]
        texts = [report["suite_hash"], *(text for case in cases for text in [case["outcome"], *case["inputs"]])]
    except (KeyError, TypeError, AttributeError):
        texts = [None]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{path} lacks its suite's hash or its cases' outcomes. Run the suite again to write it anew.")
    return report


def write_junit(path: Path, tests: Sequence[JUnitTest]) -> None:
    problems = [test.problem for test in tests]
    counts = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {"tests": str(len(tests))} | {name: str(problems.count(tag)) for name, tag in counts.items()}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", {"name": "behavior"} | totals)
    for test in tests:
        element = ElementTree.SubElement(suite, "testcase", classname=test.module, name=test.name)
        if test.problem:
            ElementTree.SubElement(element, test.problem, message=test.message).text = test.details
        else:
            ElementTree.SubElement(element, "system-out").text = f"{test.message}\n{test.details}".strip()
    ElementTree.indent(root)
    with atomic_write(path) as draft:
        ElementTree.ElementTree(root).write(draft, encoding="utf-8", xml_declaration=True)
