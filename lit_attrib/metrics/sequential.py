"""Tests that may be looked at after every batch."""

import numpy as np
from scipy.special import logsumexp

_STAKES = np.geomspace(0.004, 0.9, 12)  # shares of the largest bet that cannot bankrupt


class MeanBelow:
    """Evidence that the mean of values in [0, 1] is below `level`.

    A gambler bets against each value reaching `level`, with wealth spread over several stakes. If the mean does reach
    it, the wealth is a supermartingale, and by Ville's inequality it ever passes 1 / alpha with probability at most
    alpha.
    """

    def __init__(self, level: float, alpha: float) -> None:
        self._level, self._goal = level, np.log(len(_STAKES) / alpha)
        self._bets = _STAKES / max(1 - level, 1e-6)
        self._log_wealth = np.zeros(len(_STAKES))

    def add(self, values: np.ndarray, weights: np.ndarray, share: float = 1) -> None:
        """Independent values, with weights in [0, 1], from a source that holds `share` of the data.

        The wealth is the sources' weighted geometric mean, which stays fair also if they repeat each other.
        """
        self._log_wealth += share * np.log1p(np.outer(self._bets, weights * (self._level - values))).sum(axis=1)

    @property
    def shown(self) -> bool:
        return bool(logsumexp(self._log_wealth) >= self._goal)


def looks_sorted(labels: np.ndarray) -> bool:
    """Whether each class comes in one run, or neighbours differ under half as often as in shuffled labels.

    >>> looks_sorted(np.array([2, 2, 0, 0, 1])), looks_sorted(np.array([2, 0, 1, 2, 0]))
    (True, False)
    """
    _, counts = np.unique(labels, return_counts=True)
    changes = np.count_nonzero(np.diff(labels))
    expected = len(labels) - (counts**2).sum() / max(len(labels), 1)
    return bool(changes < len(counts) or changes < expected / 2)
