"""CalibrationMonitor."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.callbacks.recorder import Recorder
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.calibration import (
    Bins,
    at_worst,
    calibration,
    ece_by_chance,
    mean_over_labels,
    positive_class_bins,
    undefined_measures,
)
from lit_attrib.options import whole_number
from lit_attrib.reports.classifier import pooled, reliability_figure
from lit_attrib.reports.findings import on_calibration
from lit_attrib.reports.worst import on_summary
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.text import write_csv


class CalibrationMonitor(Monitor):
    """Logs whether the model's confidence can be trusted, as `val_calibration/ece` and its kin.

    Args:
        num_bins: For the binned measures and the reliability diagram.
        positive_class: For binary and multi-label models, also judge the probability of "yes" rather than that of
            the likelier answer, as `positive_class_ece` and `positive_class_mce`.
    """

    _charts = ("calibration",)

    def __init__(self, num_bins: int = 15, *, positive_class: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self._num_bins, self._positive_class = whole_number("num_bins", num_bins, least=1), positive_class
        self._figures: dict[str, list[dict[str, float]]] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._ask_for_bins(self._recorder)

    def _ask_for_bins(self, recorder: Recorder) -> None:
        recorder.confidence_bins = math.lcm(recorder.confidence_bins, self._num_bins)

    def _measure(self, done: Pass) -> dict[str, float]:
        if (kept := done.table.confidence_bins or self._num_bins) % self._num_bins:
            raise InputError(
                f"These pixels were counted in {kept} bins of confidence. Give a num_bins that divides that."
            )
        parts = [calibration(graded, self._num_bins) for graded in done.graded]
        if self._positive_class:
            if done.graded[0].classes != 2:
                raise InputError("positive_class needs a model with two classes, or a multi-label one. Leave it out.")
            for figures, graded in zip(parts, done.graded, strict=True):
                bins = positive_class_bins(graded, self._num_bins) if graded.has_logits else Bins(*np.zeros((3, 1)))
                figures |= {"positive_class_ece": bins.ece(), "positive_class_mce": bins.mce()}
        self._figures[done.suffix] = parts
        return {f"calibration/{name}": value for name, value in mean_over_labels(self._of_all_rows(done)).items()}

    def _of_all_rows(self, done: Pass) -> list[dict[str, float]]:
        """The diagram's figures are those of the rows that have a prediction."""
        by_label = zip(self._figures[done.suffix], done.graded, strict=True)
        return [at_worst(figures, graded.invalid_share) for figures, graded in by_label]

    def _write(self, done: Pass, folder: Path) -> None:
        if done.table.task == "multilabel":
            parts = self._of_all_rows(done)
            rows = ([name, *figures.values()] for name, figures in zip(done.table.class_names, parts, strict=True))
            write_csv(folder / "calibration_per_label.csv", ["class", *parts[0]], rows)

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        figures = mean_over_labels(self._figures[done.suffix])
        note = "ECE {ece:.3f} (noise floor {ece_floor:.3f})\nMCE {mce:.3f} (from {mce_count:,.0f} {unit})"
        lacking = undefined_measures(done.graded[0])
        note += "" if lacking else "\ntemperature {temperature:.2f}: held-out ECE {ece_after_temperature:.3f}"
        note, top = (
            note.format(**figures, unit=done.unit),
            [Bins.of_top_label(part, self._num_bins) for part in done.graded],
        )
        writer.figure("calibration/reliability", reliability_figure(done.title("Reliability"), *pooled(top), note))
        if done.table.task == "multilabel":
            del figures["temperature"]  # each label has its own, so their mean is no advice
        lead = ["Calibration is judged here on the rows that have a prediction."] if done.table.invalid else []
        of_yes = ("positive_class_ece", "positive_class_mce") if self._positive_class else ()
        rest = [on_summary(done.table.kind, lacking + of_yes)] if lacking else []
        writer.say("calibration", *lead, *on_calibration(figures, ece_by_chance(top)), *rest)
        if self._positive_class and not lacking:
            bins = pooled([positive_class_bins(part, self._num_bins) for part in done.graded])
            note = "positive-class ECE {positive_class_ece:.3f}".format(**figures)
            writer.figure("calibration/positive_class", reliability_figure(done.title("Positive class"), *bins, note))
