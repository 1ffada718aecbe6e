"""Scaling logits so that their probabilities fit held-out labels: by one factor, and perhaps a bias per class."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from lit_attrib.metrics.calibration import HIGHEST, LOWEST

_FOLDS = 5
_PRIOR = 0.1  # in nats. It keeps the fit finite for a model that makes no mistake, or a class that has no sample.
_MASKED = -1e4  # stands for a logit of minus infinity


class Scaling(NamedTuple):
    """Logits become `logits / temperature + bias`. Logits are (rows, columns) in every method.

    Labels are (rows,) for classes that exclude each other. Otherwise they are 0 or 1 for each column, or -1 if unknown.
    """

    temperature: float
    bias: np.ndarray

    @classmethod
    def fit(cls, logits: np.ndarray, labels: np.ndarray, *, with_bias: bool) -> "Scaling":
        """By maximum likelihood."""
        logits = logits.clip(min=_MASKED)

        def loss(free: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = logits * np.exp(free[0])
            losses, slopes = _losses(scaled + free[1:], labels)
            gradient = np.concatenate([[(slopes * scaled).sum()], slopes.sum(axis=0)]) + _PRIOR * free
            return (losses.sum() + _PRIOR / 2 * free @ free) / len(logits), gradient / len(logits)

        biases = [(None, None) if with_bias else (0, 0)] * logits.shape[1]
        bounds = [(-np.log(HIGHEST), -np.log(LOWEST)), *biases]
        free = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-10).x
        return cls(float(np.exp(-free[0])), free[1:])

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The negative log-likelihood of each row."""
        return _losses(logits.clip(min=_MASKED) / self.temperature + self.bias, labels)[0]


def bias_helps(logits: np.ndarray, labels: np.ndarray, samples: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether a bias lowers the cross-validated loss by more than its standard error.

    `samples` tells which rows belong together, and must not be split.
    """
    distinct, sample_of_row = np.unique(samples, return_inverse=True)
    if len(distinct) < 2 * _FOLDS:
        return False
    folds, gains = (rng.permutation(len(distinct)) % _FOLDS)[sample_of_row], np.empty(len(logits))
    for held in (folds == fold for fold in range(_FOLDS)):
        plain, biased = (Scaling.fit(logits[~held], labels[~held], with_bias=flag) for flag in (False, True))
        gains[held] = plain.losses(logits[held], labels[held]) - biased.losses(logits[held], labels[held])
    by_sample = np.bincount(sample_of_row, gains)
    return bool(by_sample.mean() > by_sample.std(ddof=1) / np.sqrt(len(by_sample)))


def _losses(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's, and its gradient in the logits."""
    if labels.ndim == 2:
        known = labels >= 0
        losses = np.logaddexp(0, logits) - labels * logits
        return (losses * known).sum(axis=1), (special.expit(logits) - labels) * known
    log_p, own = special.log_softmax(logits, axis=1), (np.arange(len(labels)), labels)
    slopes = np.exp(log_p)
    slopes[own] -= 1
    return -log_p[own], slopes
