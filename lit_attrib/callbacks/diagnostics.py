"""Diagnostics."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from lit_attrib.callbacks.calibration import CalibrationMonitor
from lit_attrib.callbacks.classification import ClassificationMonitor
from lit_attrib.callbacks.confusion import ConfusionMonitor
from lit_attrib.callbacks.false_positives import FalsePositiveWriter
from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.reports.board import Board


class Diagnostics(Monitor):
    """`CalibrationMonitor`, `ClassificationMonitor`, `ConfusionMonitor` and `FalsePositiveWriter` in one.

    It takes all their options. `table` holds the last pass, and `matrix` its confusion matrix.
    """

    _needs_inputs = True

    def __init__(
        self,
        *,
        num_bins: int = 15,
        positive_class: bool = False,
        per_class: int | Literal["all"] = 5,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._confusion = ConfusionMonitor()
        self._parts = (
            CalibrationMonitor(num_bins, positive_class=positive_class),
            ClassificationMonitor(),
            self._confusion,
            FalsePositiveWriter(per_class=per_class, mean=mean, std=std),
        )

    @property
    def matrix(self) -> Tensor | None:
        return self._confusion.matrix

    def _measure(self, done: Pass) -> dict[str, float]:
        self._confusion._passes = self._passes
        return {name: value for part in self._parts for name, value in part._measure(done).items()}

    def _write(self, done: Pass, folder: Path) -> None:
        for part in self._parts:
            part._write(done, folder)

    def _draw(self, done: Pass, board: Board) -> None:
        for part in self._parts:
            part._draw(done, board)
