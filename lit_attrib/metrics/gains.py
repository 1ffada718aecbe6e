"""The difference between two ways of training, with an interval that covers both the seeds and the samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

LOWER_IS_BETTER = ("nll", "mae", "rmse")
Measure = Callable[[np.ndarray], np.ndarray]  # from positions of samples, with repeats, to a figure for each seed


class Change(NamedTuple):
    mean: float
    error: float  # its standard error
    freedom: float  # the degrees of freedom of that

    @property
    def interval(self) -> tuple[float, float]:
        half = float(stats.t.ppf(0.975, self.freedom)) * self.error
        return self.mean - half, self.mean + half


def paired_change(difference: Measure, samples: int, *, resamples: int = 500, seed: int = 0) -> Change:
    """The mean over the seeds of `difference`, which is measured on the same `samples` under each seed.

    The variance has three parts: the seeds', the samples', and that of their interplay, as when a seed flips a sample
    near the boundary. The spread between seeds holds the first and the third. A bootstrap over the samples gives the
    other two, and the third is counted once. The degrees of freedom are Satterthwaite's.
    """
    rng, observed = np.random.default_rng(seed), difference(np.arange(samples))
    redrawn = np.array([difference(rng.integers(samples, size=samples)) for _ in range(resamples)])
    redrawn, runs = redrawn[np.isfinite(redrawn).all(axis=1)], len(observed)  # a resample may lack a class
    if len(redrawn) < resamples / 2 or not np.isfinite(observed).all():
        return Change(np.nan, np.nan, np.nan)
    means = redrawn.mean(axis=1)
    interplay = (redrawn - means[:, None]).var(axis=0, ddof=1).mean() / (runs - 1)
    of_seeds, of_samples = observed.var(ddof=1) / runs, max(means.var(ddof=1) - interplay, 0)
    variance = max(of_seeds, interplay) + of_samples
    freedom = variance**2 / (of_seeds**2 / (runs - 1) + variance**2 / max(samples - 1, 1)) if variance else 1
    return Change(float(observed.mean()), float(np.sqrt(variance)), max(float(freedom), runs - 1))


def mean_of(values: np.ndarray) -> Measure:
    """The measure that averages (seeds, samples) values."""
    return lambda rows: values @ np.bincount(rows, minlength=values.shape[1]) / len(rows)
