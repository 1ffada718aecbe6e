"""Two models on the same samples: which is better, and how sure that is.

The unit is the sample. The labels or positions of one sample are not independent, so they stay together.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse, stats

from lit_attrib.metrics.calibration import bin_of
from lit_attrib.metrics.classification import mean_overlap, overlaps
from lit_attrib.metrics.graded import Graded, grade
from lit_attrib.metrics.ranks import defined_mean
from lit_attrib.metrics.regression import error_terms, mean_errors
from lit_attrib.storage.table import PredictionTable


@dataclass(frozen=True)
class Difference:
    """A figure of both models, and the 95% interval of `b - a`."""

    a: float
    b: float
    interval: tuple[float, float]

    @property
    def difference(self) -> float:
        return self.b - self.a


class Tally(Protocol):
    """One model's sums by sample, so that the figures of any resample take one product."""

    @property
    def mistakes(self) -> np.ndarray:
        """How many each sample has, or how large they are."""

    def figures(self, repeats: np.ndarray) -> dict[str, float]:
        """With sample i counted `repeats[i]` times."""


class ErrorTally:
    """Of a regression. `samples` numbers the sample of each of the whole table's rows, from 0 and with no gaps."""

    def __init__(self, table: PredictionTable, samples: np.ndarray) -> None:
        terms = error_terms(table.whole().logits.numpy(), table.whole().labels.numpy())
        self._sums = np.zeros((samples.max() + 1, *terms.shape[1:]))
        np.add.at(self._sums, samples, terms)

    @property
    def mistakes(self) -> np.ndarray:
        return self._sums[:, 2].sum(axis=1)

    def figures(self, repeats: np.ndarray) -> dict[str, float]:
        figures = mean_errors(np.tensordot(repeats, self._sums, 1))
        return {name: figures[name] for name in ("mae", "rmse", "r2")}


def overlap_terms(
    labels: np.ndarray, predictions: np.ndarray, counts: np.ndarray, samples: np.ndarray, classes: int
) -> sparse.csr_array:
    """(3 x classes, samples): each class's right, true and predicted pixels. A prediction of -1 is none."""
    lines = np.r_[labels, classes + labels, 2 * classes + predictions.clip(min=0)]
    values = np.r_[counts * (labels == predictions), counts, counts * (predictions >= 0)]
    return sparse.csr_array((values, (lines, np.tile(samples, 3))), (3 * classes, samples.max() + 1))


def overlaps_of(terms: np.ndarray) -> dict[str, np.ndarray]:
    """IoU and Dice by class, from such terms or their sums."""
    return overlaps(*np.split(terms, 3))


class ClassTally:
    """As `ErrorTally`, for all other tasks."""

    def __init__(self, table: PredictionTable, samples: np.ndarray, num_bins: int) -> None:
        self.size, self._num_bins, self._width = int(samples.max()) + 1, num_bins, 4 + num_bins
        self._table, parts = table, grade(table)
        self._sums = sparse.vstack([self._by_sample(part, samples) for part in parts], format="csr")
        if table.kind == "pixels":
            whole = table.whole()
            labels, said = whole.labels.numpy(), whole.predictions.where(whole.valid, -1).numpy()
            self._overlaps = overlap_terms(labels, said, whole.counts.numpy(), samples, len(table.class_names))

    def _by_sample(self, part: Graded, samples: np.ndarray) -> sparse.coo_array:
        """A line each for rows, mistakes and loss, and then one for each bin's residuals.

        A row without a prediction is a certain mistake in a bin of its own, as in the figures that are logged.
        """
        invalid = np.ones(len(part.invalid_rows))
        samples = samples[np.r_[part.rows, part.invalid_rows]]
        bins = np.r_[bin_of(part.top_confidence, self._num_bins), np.full(len(invalid), self._num_bins)]
        lines = [*(np.full(len(samples), line) for line in range(3)), 3 + bins]
        values = [
            np.ones(len(samples)),
            np.r_[part.labels != part.predictions, invalid],
            np.r_[part.loss, np.inf * invalid],
            np.r_[part.top_correct - part.top_confidence, -invalid],
        ]
        places = np.concatenate(lines), np.tile(samples, 4)
        counts = np.tile(np.r_[part.counts, part.invalid_counts], 4)
        return sparse.coo_array((np.concatenate(values) * counts, places), (self._width, self.size))

    @property
    def mistakes(self) -> np.ndarray:
        return np.ravel(self._sums[1 :: self._width].sum(axis=0)).astype(np.int64)

    def figures(self, repeats: np.ndarray) -> dict[str, float]:
        """ECE and NLL are means over the labels."""
        rows, mistakes, loss, *residuals = (self._sums @ repeats).reshape(-1, self._width).T
        ece, nll = defined_mean(np.abs(residuals).sum(axis=0) / rows), defined_mean(loss / rows)
        table, figures = self._table, {"accuracy": 1 - mistakes.sum() / rows.sum(), "ece": ece, "nll": nll}
        if table.kind == "tokens":
            figures["perplexity"] = np.exp(nll)
        for name, own in overlaps_of(self._overlaps @ repeats).items() if table.kind == "pixels" else ():
            figures[name] = mean_overlap(own, binary=table.task == "binary", ignored_classes=table.ignored_classes)
        return figures


def mcnemar(fixed: int, broken: int) -> float:
    """The exact two-sided p-value: if neither model is better, each changed sample is a coin toss.

    >>> mcnemar(5, 0)
    0.0625
    """
    return float(stats.binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0


def differences(a: Tally, b: Tally, *, resamples: int, seed: int) -> dict[str, Difference]:
    """Each figure, with a percentile interval from redrawing the same samples for both models."""

    def figures(tally: Tally, repeats: np.ndarray) -> np.ndarray:
        return np.array(list(tally.figures(repeats).values()))

    rng, size = np.random.default_rng(seed), len(a.mistakes)
    redrawn = (np.bincount(rng.integers(size, size=size), minlength=size) * 1.0 for _ in range(resamples))
    with np.errstate(invalid="ignore", over="ignore"):  # an infinite NLL, or a label that a resample lacks
        names, (first, second) = list(a.figures(np.ones(size))), (figures(tally, np.ones(size)) for tally in (a, b))
        draws = np.array([figures(b, repeats) - figures(a, repeats) for repeats in redrawn])
        # Resampling adds noise, which an ECE turns into bias, and most for the better calibrated model.
        draws += np.where(np.array(names) == "ece", second - first - draws.mean(axis=0), 0)
        draws[:, ~np.isfinite(second - first)] = np.nan
    low, high = np.quantile(draws, [0.025, 0.975], axis=0).tolist()
    rows = zip(first.tolist(), second.tolist(), zip(low, high, strict=True), strict=True)
    return {name: Difference(*row) for name, row in zip(names, rows, strict=True)}
