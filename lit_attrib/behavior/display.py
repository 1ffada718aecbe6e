"""Results in TensorBoard."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from lit_attrib.behavior import tables
from lit_attrib.behavior.excerpts import said, shown_examples
from lit_attrib.behavior.results import Results
from lit_attrib.reports.behavior_pictures import cases_figure, is_picture
from lit_attrib.reports.board import Board

_MOST_LISTED = 50  # cases; a board shows 100 rows, and every failing test should have some of them
_MOST_DRAWN = 20  # tests; a figure takes a fifth of a second


def scalars(results: Results) -> dict[str, float]:
    tests, keys = results.tests.values(), tag_names(results.tests)
    return {
        "behavior/failure_rate": results.failure_rate,
        "behavior/failed_tests": sum(test.status in ("failed", "errored") for test in tests),
        "behavior/errored_cases": sum(test.errored for test in tests),
        **{f"behavior_tests/{keys[test.id]}": test.failure_rate for test in tests},
    }


def write_tables(results: Results, board: Board, worst: int) -> None:
    tests = list(results.tests.values())
    failing = sorted((test for test in tests if test.failed or test.errored), key=lambda test: -test.failed / len(test))
    cases = tables.worst_cases(failing, min(worst, max(1, _MOST_LISTED // max(1, len(failing)))))
    found = {"tests": tables.summary(tests), "coverage": results.coverage(), "worst": cases}
    for name, (header, *rows) in found.items():
        board.table(f"behavior/{name}", header, rows, as_file=False)


def draw_pictures(results: Results, board: Board, worst: int) -> None:
    keys, failing = tag_names(results.tests), [test for test in results.tests.values() if test.failed]
    for test in sorted(failing, key=lambda test: -test.failure_rate)[:_MOST_DRAWN]:
        rows = []
        for case in test.worst(worst):
            data = test.data(case.number)
            tiles = [(data[example], said(test, case, example)) for example in shown_examples(test, case)]
            rows += [(case.number, tiles)] if all(is_picture(sample) for sample, _ in tiles) else []
        if figure := cases_figure(f"{test.id}: {tables.rate(test)} fail", rows):
            board.figure(f"behavior_worst/{keys[test.id]}", figure)


def tag_names(ids: Iterable[str]) -> dict[str, str]:
    """A name for each test that is safe in tags, in ModelCheckpoint's file names and on any file system.

    >>> tag_names(["text/test_names.py::test_swap[Ann-1]"])
    {'text/test_names.py::test_swap[Ann-1]': 'text_test_names_test_swap_Ann_1'}
    """
    names = {one: re.sub(r"[^A-Za-z0-9]+", "_", one.replace(".py::", "_", 1)).strip("_")[-100:] for one in ids}
    uses = Counter(name.lower() for name in names.values())
    return {
        one: name if uses[name.lower()] == 1 else f"{name}_{hashlib.sha256(ascii(one).encode()).hexdigest()[:8]}"
        for one, name in names.items()
    }
