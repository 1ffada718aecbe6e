"""ConfusionMonitor."""

import numpy as np
import torch
from torch import Tensor

from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.metrics.classification import confused_pairs, confusion_matrix
from lit_attrib.reports.classifier import bars_figure, matrix_figure
from lit_attrib.reports.findings import on_confusion, on_labels
from lit_attrib.reports.writer import ReportWriter

_MOST_CLASSES = 50  # in a matrix that can still be read
_MOST_BARS = 25
_MOST_DENSE = 4096  # classes, whose matrix takes 134 MB


class ConfusionMonitor(Monitor):
    """Draws what the model confuses: the matrix, or with many classes the most confused pairs."""

    @property
    def matrix(self) -> Tensor | None:
        """The last pass's int64 counts, truth by prediction: (C, C), or multi-label (labels, 2, 2).

        Past 4,096 classes it is a sparse tensor. A regression has none.
        """
        done = next(iter(self._passes.values()), None)
        if done is None or done.table.task == "regression":
            return None
        if done.graded[0].classes <= _MOST_DENSE:
            return torch.from_numpy(_counts(done))
        matrix = confusion_matrix(done.graded[0])
        cells = torch.from_numpy(np.array(matrix.coords))
        with torch.sparse.check_sparse_tensor_invariants():
            return torch.sparse_coo_tensor(cells, torch.from_numpy(matrix.data), matrix.shape).coalesce()

    def _measure(self, done: Pass) -> dict[str, float]:
        if done.table.task == "multiclass":
            return {}
        (_, false_positives), (false_negatives, _) = _counts(done).reshape(-1, 2, 2).sum(axis=0)
        invalid = np.concatenate([graded.invalid_labels for graded in done.graded])
        counts = np.concatenate([graded.invalid_counts for graded in done.graded])
        false_positives, false_negatives = (
            false_positives + counts[invalid == 0].sum(),
            false_negatives + counts[invalid == 1].sum(),
        )
        return {"confusion/false_positives": false_positives, "confusion/false_negatives": false_negatives}

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        names = done.visible_names
        if done.table.task == "multilabel":
            counts = _counts(done)
            cells = [[name, *matrix.flatten().tolist()] for name, matrix in zip(names, counts, strict=True)]
            header = ["class", "true_negatives", "false_positives", "false_negatives", "true_positives"]
            writer.table("confusion/per_label", header, cells)
            kinds = {"false positives": counts[:, 0, 1], "false negatives": counts[:, 1, 0]}
            mistakes = [(name, kind, own[k]) for kind, own in kinds.items() for k, name in enumerate(names)]
            mistakes.sort(key=lambda mistake: -mistake[2])
            writer.say("confusion", *on_labels(mistakes))
            bars = [(f"{name}: {kind}", count) for name, kind, count in mistakes[:_MOST_BARS]]
            writer.figure("confusion/pairs", bars_figure(done.title("Most mistakes"), bars))
            return
        if len(names) <= _MOST_CLASSES:
            counts = _counts(done)
            for kind, normalised in [("counts", False), ("normalised", True)]:
                writer.figure(f"confusion/{kind}", matrix_figure(done.title("Confusion"), counts, names, normalised))
        confused = confused_pairs(confusion_matrix(done.graded[0]), 100)
        pairs = [(names[truth], names[said], count, share) for truth, said, count, share in confused]
        writer.say("confusion", *on_confusion(pairs))
        writer.table("confusion/most_confused", ["label", "prediction", "count", "share_of_label"], pairs)
        if len(names) > _MOST_CLASSES:
            bars = [(f"{label[:30]} → {prediction[:30]}", count) for label, prediction, count, _ in pairs[:_MOST_BARS]]
            writer.figure("confusion/pairs", bars_figure(done.title("Most confused (truth → prediction)"), bars))


def _counts(done: Pass) -> np.ndarray:
    matrices = np.stack([confusion_matrix(graded).toarray() for graded in done.graded])
    return matrices if done.table.task == "multilabel" else matrices[0]
