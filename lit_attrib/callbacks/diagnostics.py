"""Diagnostics."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast

from torch import Tensor

from lit_attrib.callbacks.calibration import CalibrationMonitor
from lit_attrib.callbacks.classification import ClassificationMonitor
from lit_attrib.callbacks.confusion import ConfusionMonitor
from lit_attrib.callbacks.false_positives import FalsePositiveWriter
from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.callbacks.report import Report, SourcePictures
from lit_attrib.exceptions import InputError
from lit_attrib.mistakes.history import table_path
from lit_attrib.reports.card import CAVEATS
from lit_attrib.reports.events import standalone_writer
from lit_attrib.reports.findings import on_caveats
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.results import new_folder
from lit_attrib.storage.table import PredictionTable


class Diagnostics(Monitor):
    """`CalibrationMonitor`, `ClassificationMonitor`, `ConfusionMonitor` and `FalsePositiveWriter` in one.

    It takes all their options. `table` holds the last pass, and `matrix` its confusion matrix.
    """

    _needs_inputs = True
    _charts = ("classification", "calibration")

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
            ClassificationMonitor(),
            CalibrationMonitor(num_bins, positive_class=positive_class),
            self._confusion,
            FalsePositiveWriter(per_class=per_class, mean=mean, std=std),
        )

    @property
    def matrix(self) -> Tensor | None:
        return self._confusion.matrix

    def report(self, table: PredictionTable | PathLike, dirpath: PathLike = "report") -> Report:
        """Redo every diagnostic from a table, its file or its run's folder, with no model and no Trainer.

        Figures, tables and TensorBoard's file go to `dirpath`, or beside it if that is taken.
        """
        if not isinstance(table, PredictionTable):
            table = PredictionTable.load(table_path(table))
        if not len(table):
            raise InputError("The table holds no labelled sample, so there is nothing to report. Evaluate again.")
        done = Pass(table, inputs=cast(Any, SourcePictures(table)))
        self._passes = {0: done}
        figures = {name: float(value) for name, value in self._measure(done).items()}
        with standalone_writer(new_folder(dirpath)) as writer:
            writer.heading = done.title("Predictions")
            writer.say(CAVEATS, *on_caveats({"partial": table.partial}))
            writer.scalars(figures)
            self._write(done, writer.folder)
            self._draw(done, writer)
        report = Report(writer.folder, figures, writer.said)
        report._save()
        return report

    def _measure(self, done: Pass) -> dict[str, float]:
        self._confusion._passes = self._passes
        return {name: value for part in self._parts for name, value in part._measure(done).items()}

    def _write(self, done: Pass, folder: Path) -> None:
        for part in self._parts:
            part._write(done, folder)

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        for part in self._parts:
            part._draw(done, writer)
