"""How far a regression is off, and whether its own intervals hold."""

import numpy as np
from scipy import special

from lit_attrib.metrics.ranks import defined_mean

LEVELS = np.arange(5, 100, 5) / 100  # of the central intervals that are judged


def error_terms(outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(rows, 6, outputs) terms, of whose sums over any rows `errors_of` makes the figures.

    A label that is NaN adds nothing, and an output that is NaN adds an infinite error.
    """
    known, labels = ~np.isnan(labels), labels.astype(float)
    errors, centred = np.where(np.isfinite(outputs), outputs - labels, np.inf), labels - defined_mean(labels)
    return np.where(known[:, None], np.stack([known, errors, abs(errors), errors**2, centred, centred**2], axis=1), 0)


def errors_of(sums: np.ndarray) -> dict[str, np.ndarray]:
    """For each output: MAE, RMSE, R² and the mean of prediction - label. R² is NaN if the labels are all alike.

    >>> terms = error_terms(np.array([[1.0], [2.0]]), np.array([[0.0], [4.0]]))
    >>> {name: round(own.item(), 3) for name, own in errors_of(terms.sum(axis=0)).items()}
    {'mae': 1.5, 'rmse': 1.581, 'r2': 0.375, 'bias': -0.5}
    """
    count, signed, absolute, squared, centred, centred_squares = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = centred_squares - centred**2 / count
        r2 = np.where(spread > 1e-12 * centred_squares, 1 - squared / spread, np.nan)
        return {"mae": absolute / count, "rmse": np.sqrt(squared / count), "r2": r2, "bias": signed / count}


def mean_errors(sums: np.ndarray) -> dict[str, float]:
    """As in scikit-learn, each output counts alike."""
    return {name: float(defined_mean(own)) for name, own in errors_of(sums).items()}


def coverage(errors: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The share of the labels that lie within the normal interval of each of the `LEVELS`."""
    distances = np.sort(abs(errors) / np.sqrt(variance))
    return np.searchsorted(distances, special.ndtri((1 + LEVELS) / 2), "right") / max(len(errors), 1)


def interval_figures(errors: np.ndarray, variance: np.ndarray) -> dict[str, float]:
    """The normal NLL, the mean gap between the levels and their coverage, and the coverage at three levels."""
    covered = coverage(errors, variance)
    nll = defined_mean(np.log(2 * np.pi * variance) + errors**2 / variance) / 2
    shown = {f"coverage_{level}": float(covered[np.isclose(LEVELS, level / 100)][0]) for level in (50, 80, 95)}
    return {"nll": float(nll), "interval_error": float(abs(covered - LEVELS).mean())} | shown
