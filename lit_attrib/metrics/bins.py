"""Reliability bins, and the calibration errors that follow from them.

Bin b holds n_b samples of weight w_b = n_b / N, with accuracy A_b, mean confidence C_b and gap g_b = A_b - C_b.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import stats

# A confidence that is exactly an edge may come back from its logits a last bit above it.
_SLACK = 1e-14


@dataclass(frozen=True, eq=False)
class Bins:
    """Sums over the bins (lo, hi], of which the first also holds 0.

    >>> round(Bins.equal_width(np.array([0.95, 1.0]), np.array([1, 0]), 10).ece(), 3)
    0.475
    """

    counts: np.ndarray
    confidence_sums: np.ndarray
    correct_sums: np.ndarray

    @classmethod
    def equal_width(cls, confidence: np.ndarray, correct: np.ndarray, num_bins: int) -> Self:
        places = ((confidence - _SLACK) * num_bins).astype(np.int64).clip(0, num_bins - 1)
        return cls._summed(places, confidence, correct, num_bins)

    @classmethod
    def equal_mass(cls, confidence: np.ndarray, correct: np.ndarray, num_bins: int) -> Self:
        """Runs whose sizes differ by at most 1, with edges midway between them so that ties share a bin."""
        runs = [run for run in np.array_split(np.sort(confidence), num_bins) if len(run)]
        edges = [(below[-1] + above[0]) / 2 for below, above in pairwise(runs)]
        return cls._summed(np.searchsorted(edges, confidence), confidence, correct, num_bins)

    @classmethod
    def _summed(cls, places: np.ndarray, confidence: np.ndarray, correct: np.ndarray, num_bins: int) -> Self:
        return cls(*(np.bincount(places, weights, num_bins) for weights in (None, confidence, correct)))

    def ece(self) -> float:
        """The sum of w_b |g_b|."""
        return self._weighted(np.abs(self._gaps))

    def mce(self) -> float:
        """The largest |g_b|."""
        return float(np.abs(self._gaps).max()) if self._filled.any() else np.nan

    def mce_count(self) -> int:
        """How many samples the MCE rests on."""
        return int(self._sizes[np.abs(self._gaps).argmax()]) if self._filled.any() else 0

    def rms(self) -> float:
        """The root of the sum of w_b g_b^2."""
        return self._weighted(self._gaps**2) ** 0.5

    def debiased_rms(self) -> float:
        """The same, less each bin's sampling variance A_b (1 - A_b) / (n_b - 1), over bins of two or more."""
        accuracy = self.correct_sums[self._filled] / self._sizes
        variance = accuracy * (1 - accuracy) / np.maximum(self._sizes - 1, 1)
        return float(np.sqrt(np.maximum(0, self._weighted((self._gaps**2 - variance) * (self._sizes > 1)))))

    def ece_floor(self) -> float:
        """The ECE to expect of a perfectly calibrated model with these confidences.

        Its hits in a bin are about Binomial(n_b, C_b), whose mean absolute deviation de Moivre gave in closed form.
        """
        n, p = self._sizes, np.minimum(self.confidence_sums[self._filled] / self._sizes, 1)
        above = np.floor(n * p) + 1
        return self._weighted(2 * above * (1 - p) * stats.binom.pmf(above, n, p) / n)

    @property
    def _filled(self) -> np.ndarray:
        return self.counts > 0

    @property
    def _sizes(self) -> np.ndarray:
        return self.counts[self._filled]

    @property
    def _gaps(self) -> np.ndarray:
        return (self.correct_sums - self.confidence_sums)[self._filled] / self._sizes

    def _weighted(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self._sizes)) if len(values) else np.nan
