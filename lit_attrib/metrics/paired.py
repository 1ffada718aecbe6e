"""Two models on the same samples: which is better, and how sure that is.

The unit is the sample. The labels or positions of one sample are not independent, so they stay together.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

from lit_attrib.metrics.calibration import bin_of
from lit_attrib.metrics.graded import Graded
from lit_attrib.metrics.ranks import defined_mean


@dataclass(frozen=True)
class Difference:
    """A figure of both models, and the 95% interval of `b - a`."""

    a: float
    b: float
    interval: tuple[float, float]

    @property
    def difference(self) -> float:
        return self.b - self.a


class Tally:
    """One model's sums by sample, so that the figures of any resample take one sparse product.

    `samples` numbers the sample of each of the whole table's rows, from 0 and with no gaps.
    """

    def __init__(self, parts: Sequence[Graded], samples: np.ndarray, num_bins: int) -> None:
        self.size, self._num_bins, self._width = int(samples.max()) + 1, num_bins, 4 + num_bins
        self._sums = sparse.vstack([self._by_sample(part, samples) for part in parts], format="csr")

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
        return sparse.coo_array((np.concatenate(values), places), (self._width, self.size))

    @property
    def mistakes(self) -> np.ndarray:
        """How many each sample has."""
        return np.ravel(self._sums[1 :: self._width].sum(axis=0)).astype(np.int64)

    def figures(self, repeats: np.ndarray) -> np.ndarray:
        """Accuracy, ECE and NLL with sample i counted `repeats[i]` times; the last two as means over labels."""
        rows, mistakes, loss, *residuals = (self._sums @ repeats).reshape(-1, self._width).T
        ece, nll = defined_mean(np.abs(residuals).sum(axis=0) / rows), defined_mean(loss / rows)
        return np.array([1 - mistakes.sum() / rows.sum(), ece, nll])


def mcnemar(fixed: int, broken: int) -> float:
    """The exact two-sided p-value: if neither model is better, each changed sample is a coin toss.

    >>> mcnemar(5, 0)
    0.0625
    """
    return float(stats.binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0


def differences(a: Tally, b: Tally, *, resamples: int, seed: int) -> list[Difference]:
    """Accuracy, ECE and NLL, with percentile intervals from redrawing the same samples for both models."""
    rng = np.random.default_rng(seed)
    redrawn = (np.bincount(rng.integers(a.size, size=a.size), minlength=a.size) * 1.0 for _ in range(resamples))
    with np.errstate(invalid="ignore"):  # an infinite NLL, or a label that a resample lacks
        first, second = (tally.figures(np.ones(a.size)) for tally in (a, b))
        draws = np.array([b.figures(repeats) - a.figures(repeats) for repeats in redrawn])
        # Resampling adds noise, which an ECE turns into bias, and most for the better calibrated model.
        draws[:, 1] += second[1] - first[1] - draws[:, 1].mean()
        draws[:, ~np.isfinite(second - first)] = np.nan
    low, high = np.quantile(draws, [0.025, 0.975], axis=0).tolist()
    return [Difference(*row) for row in zip(first.tolist(), second.tolist(), zip(low, high, strict=True), strict=True)]
