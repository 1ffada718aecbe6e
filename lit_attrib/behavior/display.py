"""Results as scalars, tables and pictures."""

import hashlib
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from lit_attrib.behavior.files import STORED_NAME
from lit_attrib.behavior.results import Results, summary, worst_cases
from lit_attrib.behavior.scored import ScoredTest, rate, said, shown_examples
from lit_attrib.reports.writer import ReportWriter

_MOST_LISTED = 50  # cases; TensorBoard shows 100 rows, and every failing test should have some of them
_MOST_DRAWN = 20  # tests; a figure takes a fifth of a second
Tiles = Sequence[tuple[Any, str]]  # one or two inputs, each with its caption
_CHANNELS = (1, 3, 4)
_SIDE = 1.4  # inches


def scalars(results: Results) -> dict[str, float]:
    tests, keys = list(results.tests.values()), tag_names(results.tests)
    return {
        "behavior/failure_rate": _not_passed(tests),
        "behavior/failed_tests": sum(test.status in ("failed", "errored") for test in tests),
        "behavior/errored_cases": sum(test.errored for test in tests),
        **{f"behavior_tests/{keys[test.id]}": _not_passed([test]) for test in tests},
    }


def _not_passed(tests: Sequence[ScoredTest]) -> float:
    """These rates pick checkpoints, so a case that could not be judged, as after a NaN output, counts as failed."""
    bad = sum(test.failed + test.errored for test in tests)
    cases = bad + sum(test.passed for test in tests)
    return bad / cases if cases else np.nan


def write_tables(results: Results, writer: ReportWriter, worst: int) -> None:
    tests = list(results.tests.values())
    failing = sorted((test for test in tests if test.failed or test.errored), key=lambda test: -test.failed / len(test))
    cases = worst_cases(failing, min(worst, max(1, _MOST_LISTED // max(1, len(failing)))))
    found = {"tests": summary(tests), "coverage": results.coverage(), "worst": cases}
    for name, (header, *rows) in found.items():
        writer.table(f"behavior/{name}", header, rows, as_file=False)


def draw_pictures(results: Results, writer: ReportWriter, worst: int) -> None:
    keys, failing = tag_names(results.tests), [test for test in results.tests.values() if test.failed]
    for test in sorted(failing, key=lambda test: -test.failure_rate)[:_MOST_DRAWN]:
        rows = []
        for case in test.worst(worst):
            data = test.data(case.number)
            tiles = [(data[example], said(test, case, example)) for example in shown_examples(test, case)]
            rows += [(case.number, tiles)] if all(_pixels(sample) is not None for sample, _ in tiles) else []
        if figure := _cases_figure(f"{test.id}: {rate(test)} fail", rows):
            writer.figure(f"behavior_worst/{keys[test.id]}", figure)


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


def _cases_figure(title: str, cases: Sequence[tuple[int, Tiles]]) -> Figure | None:
    """A column for each case, by its number."""
    if not cases:
        return None
    rows = 3 if any(len(tiles) == 2 for _, tiles in cases) else 1
    figure = Figure((max(4.5, _SIDE * len(cases)), 0.5 + (_SIDE + 0.2) * rows), dpi=110, layout="constrained")
    grid = figure.subplots(rows, len(cases), squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
    for column, (number, tiles) in zip(grid.T, cases, strict=True):
        pictures = _on_one_scale([_pixels(sample) for sample, _ in tiles])
        for axes, picture, (_, caption) in zip(column, pictures, tiles, strict=False):
            axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
            axes.set_xlabel(textwrap.fill(caption, 22, max_lines=2), fontsize=8, parse_math=False)
        column[0].set_title(f"case {number}", fontsize=8)
        if len(pictures) == 2 and pictures[0].shape == pictures[1].shape:
            column[2].imshow(np.atleast_3d(abs(pictures[1] - pictures[0])).max(axis=2), cmap="magma", vmin=0)
    for axes, name in zip(grid[:, 0], ["original", "variant", "difference"] if rows > 1 else [], strict=False):
        axes.set_ylabel(name, fontsize=8)
    figure.suptitle(textwrap.fill(title, 64), fontsize=9, parse_math=False)
    return figure


def _pixels(sample: Any) -> Any:
    """(height, width) or (height, width, 3), if the sample is a picture."""
    # Only files of the suite: any other text is a case's own, whatever it looks like.
    if isinstance(sample, str) and STORED_NAME.fullmatch("/".join(Path(sample).parts[-2:])):
        with suppress(OSError), Image.open(sample) as file:
            return _pixels(file)
    if isinstance(sample, Image.Image):
        return np.asarray(sample if sample.mode[0] in "IF" else sample.convert("RGB"))
    if not isinstance(sample, np.ndarray):
        return None
    if sample.ndim == 3 and sample.shape[2] not in _CHANNELS:
        sample = np.moveaxis(sample, 0, 2)
    if sample.ndim == 3 and sample.shape[2] in _CHANNELS:
        return sample[..., 0] if sample.shape[2] == 1 else sample[..., :3]
    return sample if sample.ndim == 2 else None


def _on_one_scale(pictures: list[np.ndarray]) -> list[np.ndarray]:
    """From 0 to 1. Stretching each by itself would hide a change of brightness."""
    if all(picture.dtype == np.uint8 for picture in pictures):
        return [picture / 255 for picture in pictures]
    pictures = [np.nan_to_num(picture.astype(float), posinf=0, neginf=0) for picture in pictures]
    low, high = min(0, *(picture.min() for picture in pictures)), max(1, *(picture.max() for picture in pictures))
    return [(picture - low) / (high - low) for picture in pictures]
