"""ClassificationMonitor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.metrics import classification
from lit_attrib.metrics.proportions import wilson_interval
from lit_attrib.reports.classifier import curves_figure
from lit_attrib.reports.findings import on_accuracy, on_weakest_class
from lit_attrib.reports.writer import ReportWriter

_MOST_CURVES = 10


class ClassificationMonitor(Monitor):
    """Logs accuracy and the macro means of precision, recall, F1, AUROC and average precision.

    It also tables them per class, and draws ROC and precision-recall curves: with many classes, for the weakest.
    """

    _charts = ("classification",)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._per_class: dict[str, dict[str, np.ndarray]] = {}

    def _measure(self, done: Pass) -> dict[str, float]:
        table, parts = done.table, done.graded
        per_class = self._per_class[done.suffix] = classification.per_class(parts)
        figures = {"accuracy": classification.accuracy(parts)}
        figures |= classification.macro_means(per_class, table.ignored_classes)
        if table.task == "binary":
            figures |= {f"positive_class_{name}": per_class[name][1] for name in classification.PER_CLASS}
        figures |= {"samples": len(table), "invalid": table.invalid}
        return {f"classification/{name}": value for name, value in figures.items()}

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        per_class, names = self._per_class[done.suffix], done.table.class_names
        writer.say("classification", *_findings(done, per_class))
        columns = [column.tolist() for column in per_class.values()]
        writer.table("classification/per_class", ["class", *per_class], list(zip(names, *columns, strict=True)))
        drawable = np.flatnonzero(~np.isnan(per_class["auroc"]))
        weakest = np.sort(drawable[np.argsort(per_class["average_precision"][drawable], kind="stable")][:_MOST_CURVES])
        curves = [(names[k], *own) for k, own in _curves(done, weakest.tolist())]
        if curves:
            subject = "Each class against the rest" if len(weakest) == len(drawable) else "The weakest classes"
            writer.figure("classification/curves", curves_figure(done.title(subject), curves))


def _curves(done: Pass, classes: list[int]) -> Iterator[tuple[int, tuple[np.ndarray, ...]]]:
    for k in classes:
        graded, column = (done.graded[k], 1) if done.table.task == "multilabel" else (done.graded[0], k)
        if 0 < (positive := graded.labels == column).sum() < len(graded):
            yield k, classification.curves(next(graded.rankings(slice(column, column + 1))), positive)


def _findings(done: Pass, per_class: dict[str, np.ndarray]) -> list[str]:
    table, accuracy = done.table, classification.accuracy(done.graded)
    # The labels or positions of one sample are not independent, which the interval would assume.
    independent = table.task != "multilabel" and table.position is None
    rows = len(table) + table.invalid
    sentences = [on_accuracy(accuracy, wilson_interval(round(accuracy * rows), rows) if independent else None)]
    recall = np.nan_to_num(per_class["recall"], nan=1)
    if recall[k := recall.argmin()] < 1:
        sentences.append(on_weakest_class(table.class_names[k], recall[k], per_class["support"][k]))
    return sentences
