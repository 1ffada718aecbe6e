"""ClassificationMonitor."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.metrics import classification
from lit_attrib.metrics.proportions import wilson_interval
from lit_attrib.reports.classifier import curves_figure
from lit_attrib.reports.findings import on_accuracy, on_weakest_class
from lit_attrib.reports.worst import on_overlap, on_summary
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.table import PredictionTable

_MOST_CURVES = 10


class ClassificationMonitor(Monitor):
    """Logs accuracy and the macro means of precision, recall, F1, AUROC and average precision.

    It also tables them per class, and draws ROC and precision-recall curves: with many classes, for the weakest.
    For tokens it adds `tokens/perplexity`, and for pixels `segmentation/iou` and `segmentation/dice`.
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
        figures |= {"samples": int(table.counts.sum()), "invalid": _invalid(table)}
        return {f"classification/{name}": value for name, value in figures.items()} | _of_positions(done, per_class)

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        per_class, names = self._per_class[done.suffix], done.table.class_names
        writer.say("classification", *_findings(done, per_class))
        columns = [column.tolist() for column in per_class.values()]
        rows = list(zip(names, *columns, strict=True))
        if done.table.summary is not None and done.table.kind != "pixels":  # most of a vocabulary never occurs
            rows = sorted((row for row in rows if row[1] or row[2]), key=lambda row: -row[1])
        writer.table("classification/per_class", ["class", *per_class], rows)
        drawable = np.flatnonzero(~np.isnan(per_class["auroc"]))
        weakest = np.sort(drawable[np.argsort(per_class["average_precision"][drawable], kind="stable")][:_MOST_CURVES])
        curves = [(done.visible_names[k], *own) for k, own in _curves(done, weakest.tolist())]
        if curves:
            subject = "Each class against the rest" if len(weakest) == len(drawable) else "The weakest classes"
            writer.figure("classification/curves", curves_figure(done.title(subject), curves))


def _invalid(table: PredictionTable) -> int:
    return table.invalid if table.invalid_rows is None else int(table.invalid_rows.counts.sum())


def _of_positions(done: Pass, per_class: dict[str, np.ndarray]) -> dict[str, float]:
    table, graded = done.table, done.graded[0]
    if table.kind == "tokens":
        with np.errstate(over="ignore"):
            return {"tokens/perplexity": np.inf if table.invalid else np.exp(graded.loss.mean())}
    if table.kind != "pixels":
        return {}
    mean = partial(classification.mean_overlap, binary=table.task == "binary", ignored_classes=table.ignored_classes)
    return {f"segmentation/{name}": float(mean(per_class[name])) for name in ("iou", "dice")}


def _curves(done: Pass, classes: list[int]) -> Iterator[tuple[int, tuple[np.ndarray, ...]]]:
    for k in classes:
        graded, column = (done.graded[k], 1) if done.table.task == "multilabel" else (done.graded[0], k)
        if 0 < (positive := graded.labels == column).sum() < len(graded):
            yield k, classification.curves(next(graded.rankings(slice(column, column + 1))), positive)


def _findings(done: Pass, per_class: dict[str, np.ndarray]) -> list[str]:
    table, accuracy = done.table, classification.accuracy(done.graded)
    # The labels or positions of one sample are not independent, which the interval would assume.
    independent = table.kind == "classes"
    rows = len(table) + table.invalid
    sentences = [on_accuracy(accuracy, wilson_interval(round(accuracy * rows), rows) if independent else None)]
    figures, recall = _of_positions(done, per_class), np.nan_to_num(per_class["recall"], nan=1)
    if table.kind == "tokens":
        sentences.append(f"Perplexity is {figures['tokens/perplexity']:,.2f}.")
    if table.kind == "pixels":
        sentences += on_overlap(figures, table.class_names, np.where(per_class["support"], per_class["iou"], np.nan))
    elif recall[k := recall.argmin()] < 1 and table.summary is None:
        sentences.append(on_weakest_class(done.visible_names[k], recall[k], per_class["support"][k]))
    return sentences + ([] if table.summary is None else [on_summary(table.kind, ["auroc", "average_precision"])])
