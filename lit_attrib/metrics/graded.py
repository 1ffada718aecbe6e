"""The per-row quantities that all measures of a classifier share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lit_attrib.storage.table import PredictionTable
from lit_attrib.tasks import two_sided

_BLOCK = 2**19  # logits widened to float64 at a time


def blocks(logits: Tensor) -> Iterator[slice]:
    step = max(1, _BLOCK // logits.shape[1])
    return (slice(start, start + step) for start in range(0, len(logits), step))


@dataclass(frozen=True, eq=False)
class Graded:
    """Rows with one label each, in float64. A multi-label table is one of these per label."""

    rows: np.ndarray  # of the table
    logits: Tensor  # (rows, classes), in the precision that they came in
    labels: np.ndarray
    predictions: np.ndarray  # by the table's threshold, if it has one
    log_total: np.ndarray  # the logsumexp of each row
    top_confidence: np.ndarray
    top_correct: np.ndarray
    loss: np.ndarray
    brier: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, logits: Tensor, labels: Tensor, predictions: Tensor) -> Self:
        logits, labels = two_sided(logits), labels.long()
        columns = torch.empty(5, len(labels), dtype=torch.float64)
        for block in blocks(logits):
            wide, truth = logits[block].double(), labels[block, None]
            largest, top = wide.max(dim=1, keepdim=True)
            shifted = wide - largest
            own = shifted.gather(1, truth)
            p = shifted.exp_()
            total = p.sum(dim=1, keepdim=True)
            brier = p.div_(total).scatter_add_(1, truth, -torch.ones_like(total)).square_().sum(dim=1, keepdim=True)
            columns[:, block] = torch.cat(
                [largest + total.log(), 1 / total, top == truth, total.log() - own, brier], 1
            ).T
        return cls(rows, logits, labels.numpy(), predictions.numpy(), *columns.numpy())

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> int:
        return self.logits.shape[1]

    @property
    def confidence(self) -> np.ndarray:
        """The probability of the predicted class."""
        return np.exp(self.logits.numpy()[np.arange(len(self)), self.predictions] - self.log_total)

    def columns(self) -> Iterator[np.ndarray]:
        """Each class's probabilities in turn, so that the whole float64 matrix never exists."""
        log_total = torch.from_numpy(self.log_total)
        for part in self.logits.split(16, dim=1):  # a cache line
            for column in part.contiguous().T:
                yield (column.double() - log_total).exp_().numpy()


def grade(table: PredictionTable) -> list[Graded]:
    predictions = table.predictions
    if table.task != "multilabel":
        return [Graded.of(np.arange(len(table)), table.logits, table.labels, predictions)]
    known = [np.flatnonzero(column >= 0) for column in table.labels.numpy().T]
    return [
        Graded.of(rows, table.logits[rows, k, None], table.labels[rows, k], predictions[rows, k])
        for k, rows in enumerate(known)
    ]
