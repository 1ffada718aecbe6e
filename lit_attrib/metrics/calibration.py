"""Whether a classifier's confidence can be trusted: binned errors, their noise floor, and temperature scaling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from scipy import fft, optimize, stats
from torch import Tensor

from lit_attrib.metrics.graded import Graded, blocks
from lit_attrib.metrics.ranks import defined_mean

NUM_BINS = 15  # by default. Pixels are pooled by these, so whatever reads a table of them later must use the same.
# A confidence that is exactly an edge may come back from its logits a last bit above it.
_SLACK = 1e-14


def bin_of(confidence: np.ndarray, num_bins: int) -> np.ndarray:
    """Among bins of equal width."""
    return ((confidence - _SLACK) * num_bins).astype(np.int64).clip(0, num_bins - 1)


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
        return cls._summed(bin_of(confidence, num_bins), confidence, correct, num_bins)

    @classmethod
    def of_top_label(cls, graded: Graded, num_bins: int) -> Self:
        """Of equal width, with each row counted as often as it has pixels."""
        places, counts = bin_of(graded.top_confidence, num_bins), graded.counts
        sums = (np.bincount(places, counts * own, num_bins) for own in (graded.top_confidence, graded.top_correct))
        return cls(np.bincount(places, counts, num_bins).astype(np.int64), *sums)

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


LOWEST, HIGHEST = 0.01, 100.0


def temperature_scaling(graded: Graded, num_bins: int) -> dict[str, float]:
    """The temperature fitted on all rows; and ECE and NLL when each half of the samples is scaled by the other's."""
    distinct, sample_of_row = np.unique(graded.samples, return_inverse=True)
    if len(distinct) < 2:
        return dict.fromkeys(["temperature", "ece_after_temperature", "nll_after_temperature"], np.nan)
    in_first = (np.random.default_rng(0).permutation(len(distinct)) % 2 == 0)[sample_of_row]
    halves = [torch.from_numpy(np.flatnonzero(half)) for half in (in_first, ~in_first)]
    first = _best_scale(graded, halves[0], 1.0)
    second = _best_scale(graded, halves[1], first)
    scales, labels = torch.from_numpy(np.where(in_first, second, first)), torch.from_numpy(graded.labels)
    confidence, loss = np.empty(len(graded)), 0.0
    for block in blocks(graded.logits):
        scaled = _shifted(graded.logits[block]).mul_(scales[block, None])
        own = scaled.gather(1, labels[block, None])[:, 0]
        total = scaled.exp_().sum(dim=1)
        confidence[block] = (1 / total).numpy()
        loss += float((total.log() - own).sum())
    return {
        "temperature": 1 / _best_scale(graded, torch.arange(len(graded)), (first + second) / 2),
        "ece_after_temperature": Bins.equal_width(confidence, graded.top_correct, num_bins).ece(),
        "nll_after_temperature": loss / len(graded),
    }


def _best_scale(graded: Graded, rows: Tensor, scale: float) -> float:
    """1 / temperature. The NLL is convex in it, so this is Newton's method, kept inside a bracket."""
    low, high, labels = 1 / HIGHEST, 1 / LOWEST, torch.from_numpy(graded.labels)
    for _ in range(60):
        slope = curvature = 0.0
        for block in blocks(graded.logits[: len(rows)]):
            z = _shifted(graded.logits[rows[block]])
            weights = (z * scale).exp_()
            total = weights.sum(dim=1)
            mean = weights.mul_(z).sum(dim=1) / total
            slope += float((mean - z.gather(1, labels[rows[block], None])[:, 0]).sum())
            curvature += float((weights.mul_(z).sum(dim=1) / total - mean**2).sum())
        low, high = (low, scale) if slope > 0 else (scale, high)
        newton = scale - slope / curvature if curvature > 0 else -1
        previous, scale = scale, newton if low <= newton <= high else (low * high) ** 0.5
        if abs(scale - previous) < 1e-3 * scale:  # the error after a Newton step is about its square
            break
    return scale


def _shifted(logits: Tensor) -> Tensor:
    # The clamp keeps a masked class's minus infinity from becoming 0 x infinity.
    return (logits.double() - logits.amax(dim=1, keepdim=True)).clamp_(min=-1e5)


MEASURES = (
    *("ece", "ece_floor", "mce", "mce_count", "rms", "equal_mass_ece", "classwise_ece", "debiased_rms", "smooth_ece"),
    *("brier", "nll", "overconfidence", "temperature", "ece_after_temperature", "nll_after_temperature"),
)
_OF_LOGITS = ("classwise_ece", "temperature", "ece_after_temperature", "nll_after_temperature")
_OF_EACH_CONFIDENCE = ("equal_mass_ece", "debiased_rms", "smooth_ece")
_GRID = 4096


def undefined_measures(graded: Graded) -> tuple[str, ...]:
    """Those that need more than was kept of these rows."""
    return (() if graded.has_logits else _OF_LOGITS) + (_OF_EACH_CONFIDENCE if graded.confidence_bins else ())


def calibration(graded: Graded, num_bins: int, names: Sequence[str] = MEASURES) -> dict[str, float]:
    """The measures `names`, for the top label of the rows that have one."""
    if not len(graded):
        return dict.fromkeys(names, np.nan)
    confidence, correct = graded.top_confidence, graded.top_correct
    by_width = cache(lambda: Bins.of_top_label(graded, num_bins))
    by_mass = cache(lambda: Bins.equal_mass(confidence, correct, num_bins))
    scaled = cache(lambda: temperature_scaling(graded, num_bins))
    scored = ((k, p) for k, p in enumerate(graded.columns()) if k not in graded.ignored_classes)
    by_class = (Bins.equal_width(p, graded.labels == k, num_bins).ece() for k, p in scored)
    unscaled: dict[str, Callable[[], float]] = {
        "ece": lambda: by_width().ece(),
        "ece_floor": lambda: by_width().ece_floor(),
        "mce": lambda: by_width().mce(),
        "mce_count": lambda: by_width().mce_count(),
        "rms": lambda: by_width().rms(),
        "equal_mass_ece": lambda: by_mass().ece(),
        "classwise_ece": lambda: float(np.mean(list(by_class))),
        "debiased_rms": lambda: by_mass().debiased_rms(),
        "smooth_ece": lambda: smooth_ece(confidence, correct),
        "brier": lambda: graded.mean(graded.brier),
        "nll": lambda: graded.mean(graded.loss),
        "overconfidence": lambda: graded.mean(confidence - correct),
    }
    unscaled |= dict.fromkeys(undefined_measures(graded), lambda: np.nan)
    return {name: unscaled[name]() if name in unscaled else scaled()[name] for name in names}


def at_worst(figures: Mapping[str, float], share: float) -> dict[str, float]:
    """The figures of some rows, after adding rows that have no prediction and make up `share` of the whole.

    Each of those is a certain mistake in a bin of its own, where it cannot make up for under-confidence elsewhere.

    >>> at_worst({"ece": 0.2, "mce": 0.3, "temperature": 2.0}, 0.5)
    {'ece': 0.6, 'mce': 1.0, 'temperature': 2.0}
    """

    def with_them(name: str, value: float) -> float:
        words, rest = name.split("_"), 0.0 if share == 1 else value
        if name in ("ece_floor", "mce_count", "temperature"):  # which describe, and do not judge
            return value
        if "mce" in words:
            return 1.0
        if "rms" in words:
            return ((1 - share) * rest**2 + share) ** 0.5
        return (1 - share) * rest + share * (np.inf if "nll" in words else 2 if name == "brier" else 1)

    return {name: with_them(name, value) if share else value for name, value in figures.items()}


def mean_over_labels(parts: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: float(defined_mean(np.array([figures[name] for figures in parts], dtype=float))) for name in parts[0]}


def positive_class_bins(graded: Graded, num_bins: int) -> Bins:
    """For two classes: the probability of class 1 against how often it is true."""
    _, positive = graded.columns()
    return Bins.equal_width(positive, graded.labels, num_bins)


def smooth_ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The integral of |the residuals, smoothed by a Gaussian of width s|, at the s where it equals s.

    The Gaussian is reflected at 0 and 1, which makes the smoothing a product in the cosine basis.
    """
    cells = np.minimum((confidence * _GRID).astype(np.int64), _GRID - 1)
    spectrum = fft.dct(np.bincount(cells, correct - confidence, _GRID) / len(correct))
    frequencies = np.pi * np.arange(_GRID)

    def excess(width: float) -> float:
        return np.abs(fft.idct(spectrum * np.exp(-np.minimum((frequencies * width) ** 2 / 2, 200)))).sum() - width

    return float(optimize.brentq(excess, 0, 1.001, xtol=1e-14))


_DRAWS = 2000


def ece_by_chance(parts: Sequence[Bins], *, seed: int = 0) -> float:
    """The ECE, as a mean over `parts`, that a perfectly calibrated model with these confidences exceeds 1 time in 20.

    The noise floor is that model's mean ECE, and so is exceeded about every other time.
    """
    rng, eces = np.random.default_rng(seed), []
    for bins in (bins for bins in parts if bins.counts.any()):
        confidence = np.minimum(bins.confidence_sums / np.maximum(bins.counts, 1), 1)
        hits = rng.binomial(bins.counts, confidence, (_DRAWS, len(confidence)))
        eces.append(np.abs(hits - bins.confidence_sums).sum(axis=1) / bins.counts.sum())
    return float(np.quantile(np.mean(eces, axis=0), 0.95))
