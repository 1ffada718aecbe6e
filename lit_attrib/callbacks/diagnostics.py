"""Diagnostics: the monitors of any task in one, for a Trainer or for a saved table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

from lightning.pytorch import LightningModule, Trainer
from PIL import Image, ImageOps
from torch import Tensor

from lit_attrib.callbacks.calibration import CalibrationMonitor
from lit_attrib.callbacks.classification import ClassificationMonitor
from lit_attrib.callbacks.confusion import ConfusionMonitor
from lit_attrib.callbacks.false_positives import FalsePositiveWriter
from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.callbacks.regression import RegressionMonitor
from lit_attrib.exceptions import InputError
from lit_attrib.mistakes.history import table_path
from lit_attrib.reports.events import standalone_writer
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.files import Format, PathLike
from lit_attrib.storage.folders import OwnFolder
from lit_attrib.storage.results import TABLE, new_folder, write_figures
from lit_attrib.storage.table import PredictionTable
from lit_attrib.tasks import KINDS

FORMAT = Format("lit_attrib.report", 1)


@dataclass(frozen=True)
class Report:
    """`figures` has what a Trainer would have logged, under keys such as `calibration/ece`."""

    folder: Path
    figures: dict[str, float]
    findings: list[str]

    def __str__(self) -> str:
        return "\n".join(self.findings)


class Diagnostics(Monitor):
    """`CalibrationMonitor`, `ClassificationMonitor`, `ConfusionMonitor` and `FalsePositiveWriter` in one.

    For a regression it is a `RegressionMonitor`. It takes all their options.
    `table` holds the last pass, and `matrix` its confusion matrix.
    """

    _needs_inputs = True
    _kinds = tuple(KINDS)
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
        self._calibration = CalibrationMonitor(num_bins, positive_class=positive_class)
        self._confusion = ConfusionMonitor()
        mistakes = FalsePositiveWriter(per_class=per_class, mean=mean, std=std)
        self._parts = ClassificationMonitor(), self._calibration, self._confusion, mistakes, RegressionMonitor()
        self._normalisation = mistakes._normalisation

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._calibration._ask_for_bins(self._recorder)

    @property
    def matrix(self) -> Tensor | None:
        return self._confusion.matrix

    def report(self, table: PredictionTable | PathLike, dirpath: PathLike = "report") -> Report:
        """Redo every diagnostic from a table, its file or its run's folder, with no model and no Trainer.

        Figures, tables and TensorBoard's file go to `dirpath`, or beside it if that is taken.
        """
        if not isinstance(table, PredictionTable):
            table = PredictionTable.load(table_path(table))
        if not len(table) and not table.invalid:
            raise InputError("The table holds no labelled sample, so there is nothing to report. Evaluate again.")
        done = Pass(table, inputs=cast(Any, _SourcePictures(table)))
        self._passes = {0: done}
        figures = {name: float(value) for name, value in self._measure(done).items()}
        folder = OwnFolder(new_folder(dirpath))
        with folder.draft() as draft, standalone_writer(draft) as writer:
            writer.heading = done.title("Predictions")
            writer.scalars(figures)
            self._write(done, draft)
            self._show(done, writer)
            write_figures(draft / "report.json", FORMAT, {"figures": figures, "findings": writer.said})
            table.save(draft / TABLE)
        self._publish(done, folder)
        return Report(folder.path, figures, writer.said)

    def _measure(self, done: Pass) -> dict[str, float]:
        self._confusion._passes = self._passes
        return {name: value for part in self._parts_for(done) for name, value in part._measure(done).items()}

    def _write(self, done: Pass, folder: Path) -> None:
        for part in self._parts_for(done):
            part._write(done, folder)

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        for part in self._parts_for(done):
            part._draw(done, writer)

    def _parts_for(self, done: Pass) -> list[Monitor]:
        return [part for part in self._parts if done.table.kind in part._kinds]


class _SourcePictures:
    """In place of the dataset, which a table does not hold: those of its files that are still there as pictures."""

    def __init__(self, table: PredictionTable) -> None:
        self._paths = dict(zip(table.index.tolist(), table.sources or (), strict=False))

    def get(self, index: int) -> Image.Image | None:
        path = Path(self._paths.get(index, ""))
        try:
            if not path.is_file():
                return None
            with Image.open(path) as picture:
                return ImageOps.exif_transpose(picture)
        except OSError:
            return None
