"""TensorBoard's board, and what only it can show: charts of several scalars and histograms."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lit_attrib.compat import add_summary
from lit_attrib.reports.boards import Rows
from lit_attrib.reports.card import TAG, Card, as_text

_CHARTED: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()  # all that share a writer share its one layout

_UNBROKEN = 18  # letters of a cell; longer text may wrap

_PASS = r"^(val|test)_([\w-]+_)?"
_LOADER = r"(/dataloader_idx_\d+)?$"

# By subject, a category's title and its charts. A chart has a line for each tag that its pattern matches.
_LINES = {
    "loss": ("Training", {"Loss": r"^(train|val|test)[/_]loss(_epoch)?$"}),
    "classification": (
        "Classification",
        {
            "Accuracy and F1": f"{_PASS}classification/(accuracy|f1){_LOADER}",
            "Precision and recall": f"{_PASS}classification/(precision|recall){_LOADER}",
        },
    ),
    "calibration": (
        "Calibration",
        {
            "ECE, its noise floor, and after scaling": f"{_PASS}calibration/ece(_floor|_after_temperature)?{_LOADER}",
            "NLL, and after scaling": f"{_PASS}calibration/nll(_after_temperature)?{_LOADER}",
            "Confidence minus accuracy": f"{_PASS}calibration/overconfidence{_LOADER}",
        },
    ),
    "behavior": ("Behaviour", {"Failure rate of each test": f"{_PASS}behavior_tests/"}),
}
_RETRAINING = {
    "Subset fits: median loss and range": ["Margin", ["retrain/loss", "retrain/loss_min", "retrain/loss_max"]]
}


class TensorBoard:
    """`events` is a SummaryWriter."""

    def __init__(self, events: Any) -> None:
        self.events = events

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        for tag, value in values.items():
            self.events.add_scalar(tag, value, step)

    def settings(self, settings: Mapping[str, Any]) -> None:
        from torch.utils.tensorboard.summary import hparams  # late, since behavioural runs need no torch

        # The first summary lists the columns, and TensorBoard would hold all runs to the list of any one of them.
        # Given none, it shows every run's settings and scalars.
        _, start, end = hparams(dict(settings), {})
        for summary in (start, end):
            add_summary(self.events, summary)

    def picture(self, tag: str, pixels: np.ndarray, step: int) -> None:
        self.events.add_image(tag, pixels, step, dataformats="HWC")

    def table(self, tag: str, header: Sequence[str], rows: Rows, step: int) -> None:
        cells = [list(map(_cell, row)) for row in rows]
        headings = [_heading(name, [row[column] for row in cells]) for column, name in enumerate(header)]
        lines = [headings, ["---"] * len(header), *(map(as_text, row) for row in cells)]
        self.events.add_text(tag, "\n".join(f"| {' | '.join(line)} |" for line in lines), step)

    def findings(self, card: Card, step: int) -> None:
        # Always at step 0, where TensorBoard lets the new card replace the old one.
        self.events.add_text(TAG, card.markdown(as_text), 0)
        self.picture(TAG, np.asarray(card.picture()), 0)

    def charts(self, subjects: Collection[str]) -> None:
        """Add these subjects' charts to the Custom Scalars tab."""
        charted = _CHARTED.setdefault(self.events, set())
        if not charted.issuperset(subjects):
            charted.update(subjects)
            self.events.add_custom_scalars(_layout(charted))

    def histogram(self, tag: str, values: np.ndarray, step: int) -> None:
        values = values[np.isfinite(values)]
        for own in (step, step + 1) if len(values) else ():  # the Distributions tab draws nothing for a single step
            self.events.add_histogram(tag, values, own, bins=40)

    def flush(self) -> None:
        self.events.flush()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "n/a" if np.isnan(value) else f"{value:.3f}"
    return str(value)


def _heading(name: str, cells: Sequence[str]) -> str:
    """TensorBoard breaks a crowded table's cells anywhere, even in a number, but never a line of preformatted text.

    So a heading of that kind, a word to a line and padded, keeps its column wide enough.
    """
    width = min(max(map(len, cells), default=0), _UNBROKEN) + 1
    lines = "\n".join(word.center(width) for word in re.split("[_ ]", str(name)))
    return f"<pre>{as_text(lines)}</pre>"


def _layout(subjects: Collection[str]) -> dict[str, dict[str, list]]:
    """The argument of `add_custom_scalars`. Only `subjects` are in it, so that no chart is empty."""
    categories: dict[str, dict[str, list]] = {
        title: {name: ["Multiline", [pattern]] for name, pattern in charts.items()}
        for subject, (title, charts) in _LINES.items()
        if subject in subjects
    }
    return categories | ({"Retraining": _RETRAINING} if "retrain" in subjects else {})
