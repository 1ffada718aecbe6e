"""Whether a mistake is due to the data or to chance."""

import numpy as np

from lit_attrib.metrics.ranks import defined_mean

_NEARLY_ALL = 0.95


def verdicts(wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each query: the share of models that are wrong, the part of its variance due to the seed, and a verdict.

    `wrong` is (subsets, runs, queries) of 0 and 1, or the share of a query's labels that are wrong, and NaN for a
    missing model. The seed's part is the variance among the
    runs of a subset over the variance among all models, so it needs two runs.

    >>> verdicts(np.array([[[1, 1, 1], [1, 0, 1]], [[1, 0, 0], [1, 1, 0]]], dtype=float))[2].tolist()
    ['always wrong', 'luck of the seed', 'depends on the data']
    """
    of_all = wrong.reshape(-1, wrong.shape[2])
    share, runs = defined_mean(of_all), (~np.isnan(wrong)).sum(axis=1)
    with np.errstate(invalid="ignore"):
        squares = np.nansum((wrong - defined_mean(wrong.swapaxes(0, 1))[:, None]) ** 2, axis=1)
        within = defined_mean(np.where(runs > 1, squares / (runs - 1), np.nan))
        seed = np.minimum(within / defined_mean((of_all - share) ** 2), 1)
    cases = {
        "no label": np.isnan(share),
        "always wrong": share >= _NEARLY_ALL,
        "always right": 1 - share >= _NEARLY_ALL,
        "luck of the seed": seed >= 0.5,
        "depends on the data": seed < 0.5,
    }
    return share, seed, np.select(list(cases.values()), list(cases), "sometimes wrong")
