"""Spearman correlation of many column pairs at once, with its p-values and intervals.

Throughout, `x` and `y` are (observations, columns), and column j of one is compared with column j of the other.
"""

import numpy as np
from scipy import stats


def spearman(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The correlation of the ranks, ties sharing their mean rank; NaN where a column is constant or holds a NaN.

    >>> spearman(np.array([[1.0], [2.0], [3.0]]), np.array([[10.0], [30.0], [20.0]])).round(2)
    array([0.5])
    """
    return np.clip((_unit_ranks(x) * _unit_ranks(y)).sum(axis=0), -1, 1)


def spearman_p_values(correlations: np.ndarray, observations: int) -> np.ndarray:
    """Two-sided p-values from t = r sqrt((n - 2) / (1 - r^2)), as in `scipy.stats.spearmanr`."""
    freedom = observations - 2
    with np.errstate(divide="ignore", invalid="ignore"):
        t = correlations * np.sqrt(freedom / ((1 + correlations) * (1 - correlations)))
    return 2 * stats.t.sf(np.abs(t), freedom)


def defined_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis of what is not NaN; NaN, with no warning, where nothing is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)


def mean_spearman_p_value(x: np.ndarray, y: np.ndarray, *, resamples: int, seed: int) -> float:
    """The two-sided p-value of the mean correlation, from permuting the observations of all columns together."""
    # Entry (i, j) is what pairing observation i of x with observation j of y adds to the mean.
    pairings = _unit_ranks(x) @ _unit_ranks(y).T / x.shape[1]
    rng, rows = np.random.default_rng(seed), np.arange(len(x))
    null = np.array([pairings[rows, rng.permutation(rows)].sum() for _ in range(resamples)])
    as_extreme = np.abs(null) >= abs(np.trace(pairings)) - 1e-12
    return float((1 + as_extreme.sum()) / (1 + resamples))


def centred_interval(resampled: np.ndarray, estimate: float, *, bound: float = 1) -> tuple[float, float]:
    """The 95% interval of an estimate within +-`bound`, from its bootstrap draws."""
    if not len(resampled) or np.isnan(estimate):
        return np.nan, np.nan
    resampled = resampled[~np.isnan(resampled)]  # from draws of one observation over and over
    if not len(resampled):
        return -float(bound), float(bound)
    # A resample has fewer distinct observations, which lowers a rank correlation by as much as this interval is wide.
    low, high = np.quantile(resampled - np.median(resampled) + estimate, [0.025, 0.975]).clip(-bound, bound)
    return float(low), float(high)


def bootstrap_mean_spearman(x: np.ndarray, y: np.ndarray, *, resamples: int, seed: int) -> np.ndarray:
    """The mean correlation under each of `resamples` redraws of both the observations and the columns."""
    rng = np.random.default_rng(seed)
    observation_counts, column_counts = (rng.multinomial(n, np.full(n, 1 / n), resamples).T for n in x.shape)
    counts = np.ascontiguousarray(observation_counts, dtype=np.float64)
    total, weight = np.zeros(resamples), np.zeros(resamples)
    for column, drawn in enumerate(column_counts):
        correlation = repeated_spearman(x[:, column], y[:, column], counts)
        total += drawn * np.nan_to_num(correlation)
        weight += drawn * ~np.isnan(correlation)
    with np.errstate(invalid="ignore"):
        return total / weight


def repeated_spearman(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The correlation of two vectors in each resample b, which repeats observation i `counts[i, b]` times."""
    a, b = _repeated_ranks(x, counts), _repeated_ranks(y, counts)
    ab, aa, bb = (np.einsum("ib,ib,ib->b", counts, left, right) for left, right in [(a, b), (a, a), (b, b)])
    with np.errstate(invalid="ignore"):
        return ab / np.sqrt(aa * bb)


def _repeated_ranks(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    # Twice the centred rank is (draws below) - (draws above), so one sort serves every resample.
    order = np.argsort(values)
    running = np.zeros((len(values) + 1, counts.shape[1]))
    np.cumsum(counts[order], axis=0, out=running[1:])
    below = running[np.searchsorted(values[order], values, side="left")]
    not_above = running[np.searchsorted(values[order], values, side="right")]
    return below + not_above - running[-1]


def _unit_ranks(values: np.ndarray) -> np.ndarray:
    centred = stats.rankdata(values, axis=0) - (len(values) + 1) / 2
    with np.errstate(invalid="ignore"):
        return centred / np.linalg.norm(centred, axis=0)


def noise_ceiling(values: np.ndarray) -> np.ndarray:
    """Per query, the correlation that a perfect predictor would reach with the mean over runs.

    `values` is (subsets, runs, queries), with at least two runs. Two disjoint sets of h = runs // 2 runs correlate
    at r; with k = runs / h, Spearman-Brown gives the reliability k r / (1 + (k - 1) r), and this is its square root.
    r is a mean over the runs' rotations: one stray run moves all queries together, so a single split can be far off.
    """
    runs, half = values.shape[1], values.shape[1] // 2
    rotations = (np.roll(values, shift, axis=1) for shift in range(runs))
    splits = [spearman(own[:, :half].mean(axis=1), own[:, half : 2 * half].mean(axis=1)) for own in rotations]
    r, k = np.maximum(np.mean(splits, axis=0), 0), runs / half
    return np.sqrt(k * r / (1 + (k - 1) * r))
