"""Thresholds that keep a promise on new samples, and not only on those that chose them.

Both functions return a threshold for the rule `score > threshold`, or None if the data supports none. A promise is
broken with probability at most `risk`, over the draw of the samples, provided that those are independent.
"""

import math

import numpy as np
from scipy import stats

ALWAYS = float(np.finfo(np.float32).min)  # below any score, and unlike minus infinity a number that JSON has
_GROWTH = 1.01  # from one candidate's number of accepted samples to the next


def for_precision(scores: np.ndarray, right: np.ndarray, target: float, risk: float) -> float | None:
    """The lowest threshold above which a share of at least `target` is `right`.

    Candidates are put to an exact binomial test, from the strictest down. One that passes hands its part of the risk
    on to the next (the fallback procedure), so trying many costs little. Half of the risk starts at the first
    candidate. The rest starts afresh at each doubling, so that one early mistake does not end the search.

    >>> for_precision(np.arange(400.0), np.arange(400) >= 100, 0.95, 0.05)
    91.5
    """
    fewest = fewest_for(target, risk / 2)
    if len(scores) < fewest:
        return None
    order = np.argsort(-scores, kind="stable")
    ranked, hits = scores[order], np.cumsum(right[order])
    steps = math.ceil(math.log(len(scores) / fewest, _GROWTH))
    wanted = np.minimum(np.ceil(fewest * _GROWTH ** np.arange(steps + 1)).astype(int), len(scores))
    counts = np.unique(np.searchsorted(-ranked, -ranked[wanted - 1], side="right"))  # equal scores go together
    doublings = np.arange(1, math.ceil(math.log2(len(scores) / fewest)) + 1)
    restarts = np.searchsorted(counts, fewest * 2**doublings).clip(max=len(counts) - 1)
    shares = np.bincount(restarts, minlength=len(counts)) * risk / 2 / max(len(restarts), 1)
    shares[0] += risk - shares.sum()
    best, level = None, 0.0
    for count, p_value, share in zip(counts, stats.binom.sf(hits[counts - 1] - 1, counts, target), shares, strict=True):
        best, level = (count, level + share) if p_value <= level + share else (best, 0.0)
    return None if best is None else _below(ranked[best - 1], scores)


def for_recall(scores: np.ndarray, positive: np.ndarray, target: float, risk: float) -> float | None:
    """The highest threshold that a share of at least `target` of the `positive` samples exceeds.

    The share that lies below the k-th lowest of n scores has a Beta(k, n - k + 1) distribution, whatever the scores'
    own. A score of minus infinity is a sample that no threshold finds.
    """
    ranked = np.sort(scores[positive])
    safe = int((stats.binom.cdf(np.arange(len(ranked)), len(ranked), 1 - target) <= risk).sum())
    return _below(ranked[safe - 1], scores) if safe and np.isfinite(ranked[safe - 1]) else None


def fewest_for(target: float, risk: float) -> int:
    """How many samples without one mistake it takes to support `target`.

    >>> fewest_for(0.95, 0.05)
    59
    """
    return math.ceil(math.log(risk) / math.log(target))


def _below(score: float, scores: np.ndarray) -> float:
    """Midway to the next lower score, so that rounding moves no sample across."""
    lower = scores[(scores < score) & np.isfinite(scores)]
    return float((score + lower.max()) / 2) if len(lower) else ALWAYS
