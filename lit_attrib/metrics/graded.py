"""The per-row quantities that all measures of a classifier share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_attrib.storage.table import PredictionTable
from lit_attrib.tasks import two_sided

_BLOCK = 2**19  # logits widened to float64 at a time


def blocks(logits: Tensor) -> Iterator[slice]:
    step = max(1, _BLOCK // logits.shape[1])
    return (slice(start, start + step) for start in range(0, len(logits), step))


def are_distributions(labels: Tensor) -> bool:
    """Whether each row of (..., columns) labels is one-hot, smoothed or not, or else unknown as a whole.

    >>> are_distributions(torch.tensor([[0.1, 0.9], [-1, -1]])), are_distributions(torch.tensor([[0, 1], [0, 0]]))
    (True, False)
    """
    known = labels >= 0
    sums_to_one = known.all(dim=-1) & ((labels.float().sum(dim=-1) - 1).abs() <= 0.01)
    return bool((sums_to_one | ~known.any(dim=-1)).all())


@dataclass(frozen=True, eq=False)
class Graded:
    """Rows with one label each, in float64. A multi-label table is one of these per label."""

    rows: np.ndarray  # of the table
    samples: np.ndarray  # alike for rows that are not independent, such as the tokens of one text
    invalid_rows: np.ndarray  # of the whole table: those that have no prediction, and no part in the arrays below
    invalid_labels: np.ndarray  # theirs; -1 if the table has only their number
    invalid_counts: np.ndarray
    ignored_classes: Sequence[int]
    classes: int
    counts: np.ndarray  # how many pixels each row stands for; otherwise 1
    confidence_bins: int | None  # by which those were pooled
    logits: Tensor  # (rows, classes), in the precision that they came in; no columns if they were not kept
    labels: np.ndarray
    predictions: np.ndarray  # by the table's threshold, if it has one
    log_total: np.ndarray  # the logsumexp of each row
    top_class: np.ndarray
    top_log_odds: np.ndarray
    top_confidence: np.ndarray
    top_correct: np.ndarray
    loss: np.ndarray
    brier: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def has_logits(self) -> bool:
        return self.logits.shape[1] > 0

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.counts))

    @property
    def confidence(self) -> np.ndarray:
        """The probability of the predicted class."""
        if not self.has_logits:
            return self.top_confidence
        return np.exp(self.logits.numpy()[np.arange(len(self)), self.predictions] - self.log_total)

    @property
    def invalid_share(self) -> float:
        return int(self.invalid_counts.sum()) / max(int(self.counts.sum() + self.invalid_counts.sum()), 1)

    def columns(self) -> Iterator[np.ndarray]:
        """Each class's probabilities in turn, so that the whole float64 matrix never exists."""
        return (column.exp_().numpy() for column in self._log_probabilities())

    def rankings(self, classes: slice = slice(None)) -> Iterator[np.ndarray]:
        """For each of `classes`, scores in the order of its probabilities, which large logits would round to 1.

        They are the log-probability, but where the class is clearly the likeliest its log-odds, which are positive.
        """
        sure = np.flatnonzero(self.top_log_odds > 0.1)
        sure_classes = self.top_class[sure]
        for k, column in enumerate(self._log_probabilities(classes), start=classes.start or 0):
            scores, own = column.numpy(), sure[sure_classes == k]
            scores[own] = self.top_log_odds[own]
            # Equal probabilities, as a forest's votes give, must still tie after the arithmetic.
            yield scores.round(12, out=scores)

    def _log_probabilities(self, classes: slice = slice(None)) -> Iterator[Tensor]:
        log_total = torch.from_numpy(self.log_total)
        for part in self.logits[:, classes].split(16, dim=1):  # a cache line
            for column in part.contiguous().T:
                yield column.double() - log_total


def grade(table: PredictionTable) -> list[Graded]:
    columns = len(table.class_names) if table.task == "multilabel" else 1
    labels, predictions = (own.reshape(len(table), columns) for own in (table.labels, table.predictions))
    apart = torch.full((table.invalid, columns), -1) if table.invalid_rows is None else table.invalid_rows.labels
    apart_counts = np.ones(table.invalid, int) if table.invalid_rows is None else table.invalid_rows.counts.numpy()
    parts, counts = [], table.counts.numpy()
    samples = table.index.numpy() if (table.index >= 0).all() else np.arange(len(table))
    for k, invalid_labels in enumerate(apart.reshape(table.invalid, columns).numpy().T):
        rows = np.flatnonzero(labels[:, k].numpy() >= 0)
        invalid = np.flatnonzero((invalid_labels >= 0) | (table.invalid_rows is None))
        logits = two_sided(table.logits[rows, k, None] if table.task == "multilabel" else table.logits)
        truth = labels[rows, k].long()
        parts.append(
            Graded(
                rows,
                samples[rows],
                len(table) + invalid,
                invalid_labels[invalid],
                apart_counts[invalid],
                table.ignored_classes,
                logits.shape[1] or len(table.class_names),
                counts[rows],
                table.confidence_bins,
                logits,
                truth.numpy(),
                predictions[rows, k].numpy(),
                *(_per_row(logits, truth) if table.summary is None else _from_summary(table)),
            )
        )
    return parts


def _from_summary(table: PredictionTable) -> list[np.ndarray]:
    """The last seven fields of `Graded`, of which the first three serve only to read logits."""
    kept = (table.summarised(name).numpy() for name in ("confidence", "correct", "loss", "brier"))
    return [*[np.full(len(table), np.nan)] * 3, *kept]


def _per_row(logits: Tensor, labels: Tensor) -> np.ndarray:
    """The last seven fields of `Graded`."""
    columns = torch.empty(7, len(labels), dtype=torch.float64)
    for block in blocks(logits):
        wide, truth = logits[block].to(torch.float64, copy=True), labels[block, None]
        own = wide.gather(1, truth)
        largest, top = wide.max(dim=1, keepdim=True)
        # The other classes are summed apart, because beside a large logit they would vanish.
        second = wide.scatter_(1, top, -torch.inf).amax(dim=1, keepdim=True).clamp_(min=-1e300)
        others = wide.sub_(second).exp_()
        log_odds = largest - second - others.sum(dim=1, keepdim=True).log()
        total = 1 + (-log_odds).exp()
        p = others.mul_((second - largest).exp() / total).scatter_(1, top, 1 / total)
        brier = p.scatter_add_(1, truth, -torch.ones_like(total)).square_().sum(dim=1, keepdim=True)
        loss = total.log() + (largest - own)
        columns[:, block] = torch.cat([largest + total.log(), top, log_odds, 1 / total, top == truth, loss, brier], 1).T
    return columns.numpy()
