"""Whether a classifier's confidence can be trusted."""

from collections.abc import Callable, Sequence
from functools import cache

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


def calibration(
    graded: Graded, num_bins: int, samples: np.ndarray, names: Sequence[str] = MEASURES
) -> dict[str, float]:
    """The measures `names`, for the top label. `samples` tells which rows belong together, and must not be split."""
    if not len(graded):
        return dict.fromkeys(names, np.nan)
    confidence, correct = graded.top_confidence, graded.top_correct
    by_width = cache(lambda: Bins.equal_width(confidence, correct, num_bins))
    by_mass = cache(lambda: Bins.equal_mass(confidence, correct, num_bins))
    scaled = cache(lambda: temperature_scaling(graded, num_bins, samples))
    by_class = (Bins.equal_width(p, graded.labels == k, num_bins).ece() for k, p in enumerate(graded.columns()))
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
        "brier": lambda: float(graded.brier.mean()),
        "nll": lambda: float(graded.loss.mean()),
        "overconfidence": lambda: float((confidence - correct).mean()),
    }
    return {name: unscaled[name]() if name in unscaled else scaled()[name] for name in names}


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
