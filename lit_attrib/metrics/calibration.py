"""Whether a classifier's confidence can be trusted."""

import numpy as np
from scipy import fft, optimize

from lit_attrib.metrics.bins import Bins
from lit_attrib.metrics.graded import Graded
from lit_attrib.metrics.temperature import temperature_scaling

MEASURES = (
    *("ece", "ece_floor", "mce", "mce_count", "rms", "equal_mass_ece", "classwise_ece", "debiased_rms", "smooth_ece"),
    *("brier", "nll", "overconfidence", "temperature", "ece_after_temperature", "nll_after_temperature"),
)
_GRID = 4096


def calibration(graded: Graded, num_bins: int, samples: np.ndarray) -> dict[str, float]:
    """Every measure, for the top label. `samples` tells which rows belong together, and must not be split."""
    if not len(graded):
        return dict.fromkeys(MEASURES, np.nan)
    confidence, correct = graded.top_confidence, graded.top_correct
    by_width, by_mass = Bins.equal_width(confidence, correct, num_bins), Bins.equal_mass(confidence, correct, num_bins)
    by_class = [Bins.equal_width(p, graded.labels == k, num_bins).ece() for k, p in enumerate(graded.columns())]
    return {
        "ece": by_width.ece(),
        "ece_floor": by_width.ece_floor(),
        "mce": by_width.mce(),
        "mce_count": by_width.mce_count(),
        "rms": by_width.rms(),
        "equal_mass_ece": by_mass.ece(),
        "classwise_ece": float(np.mean(by_class)),
        "debiased_rms": by_mass.debiased_rms(),
        "smooth_ece": smooth_ece(confidence, correct),
        "brier": float(graded.brier.mean()),
        "nll": float(graded.loss.mean()),
        "overconfidence": float((confidence - correct).mean()),
    } | temperature_scaling(graded, num_bins, samples)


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
