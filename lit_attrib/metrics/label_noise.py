"""The chance that each label is wrong, from opinions on each sample that did not see its label.

A sample's true class is taken to follow softmax(sum of w_r x opinion_r + bias), and its label to follow from the true
class by the labellers' confusion matrix. The weights, the biases and that matrix are fitted together by EM. They can be
told apart because some samples leave no doubt about their class, and a wrong label shows among those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

CANDIDATES = 16  # classes that are weighed for one sample. The others are too unlikely to matter.
_FLOOR = -50.0  # of a log-probability
_ROUNDS, _STEPS = 8, 4  # of EM, and of each of its two parts in a round
# The priors. Each class is as noisy as the others until it has about so many samples of its own, and its wrong labels
# are spread like all labels until it has about so many of those.
_RATE_SAMPLES, _TARGET_SAMPLES = 500.0, 10.0
_BIAS_PENALTY, _WEIGHT_PENALTY = 1.0, 0.01
# Where all samples are equally easy, "the classes overlap" and "some labels are wrong" explain the labels equally well.
# A small penalty on the entropy of the true class settles that for the second.
_SHARPNESS = 0.015


class Opinions(NamedTuple):
    classes: np.ndarray  # (samples, candidates), of which the first is the label
    scores: np.ndarray  # (samples, candidates, opinions): logits, up to a constant for each sample

    @classmethod
    def of(cls, logits: Sequence[np.ndarray], labels: np.ndarray) -> Self:
        """From a (samples, classes) array for each opinion."""
        floored = [(own - own.max(axis=1, keepdims=True)).clip(min=_FLOOR) for own in logits]
        classes = candidates(np.sum(floored, axis=0), labels)
        return cls(classes, np.stack([np.take_along_axis(own, classes, axis=1) for own in floored], axis=-1))


def candidates(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each sample's label, and then its likeliest other classes."""
    ranks = -logits
    ranks[np.arange(len(labels)), labels] = -np.inf
    return ranks.argsort(axis=1, kind="stable")[:, :CANDIDATES]


@dataclass(frozen=True, eq=False)
class LabelNoise:
    p_wrong: np.ndarray
    suggested: np.ndarray  # the likeliest true class other than the label
    p_suggested: np.ndarray
    confusion: np.ndarray  # (true class, label): the chance of that label

    @classmethod
    def fit(cls, opinions: Opinions, labels: np.ndarray, num_classes: int) -> Self:
        classes, scores = opinions.classes, opinions.scores.astype(float)
        scores -= scores.max(axis=1, keepdims=True)
        labellers, count = _Labellers(classes, labels, num_classes), scores.shape[-1]
        start = np.concatenate([np.full(count, 1 / count), np.zeros(num_classes)])
        penalties = np.concatenate([np.full(count, _WEIGHT_PENALTY), np.full(num_classes, _BIAS_PENALTY)])
        flat = scores.reshape(-1, count)

        def prior(free: np.ndarray) -> np.ndarray:
            logits = (flat @ free[:count]).reshape(classes.shape) + free[count:][classes]
            return special.softmax(logits, axis=1) + 1e-300

        def loss(free: np.ndarray) -> tuple[float, np.ndarray]:
            chances, moved = prior(free), free - start
            joint = chances * labellers.likelihoods
            evidence = joint.sum(axis=1, keepdims=True)
            surprises = -np.log(chances)
            entropies = (chances * surprises).sum(axis=1, keepdims=True)
            slopes = (chances - joint / evidence + _SHARPNESS * chances * (surprises - entropies)).ravel()
            gradient = np.concatenate([slopes @ flat, np.bincount(classes.ravel(), slopes, num_classes)])
            value = penalties @ moved**2 / 2 - np.log(evidence).sum() + _SHARPNESS * entropies.sum()
            return value / len(labels), (gradient + penalties * moved) / len(labels)

        free, bounds = start, [(0, None)] * count + [(None, None)] * num_classes
        for _ in range(_ROUNDS):
            free = optimize.minimize(loss, free, jac=True, bounds=bounds, options={"maxiter": _STEPS}).x
            chances = prior(free)
            for _ in range(_STEPS):
                posterior = chances * labellers.likelihoods
                posterior /= posterior.sum(axis=1, keepdims=True)
                labellers.update(posterior)
        rival = np.arange(len(labels)), 1 + posterior[:, 1:].argmax(axis=1)
        return cls(posterior[:, 1:].sum(axis=1).clip(max=1), classes[rival], posterior[rival], labellers.confusion)


class _Labellers:
    """Their confusion matrix, and the `likelihoods` of each sample's label under each of its candidate classes."""

    def __init__(self, classes: np.ndarray, labels: np.ndarray, num_classes: int) -> None:
        self._classes, self._cells = classes, classes * num_classes + labels[:, None]
        counts = np.bincount(labels, minlength=num_classes) + 1e-3
        # A mistake seldom lands on a rare class, which keeps that class's sound samples from looking wrong.
        self._spread = counts * (1 - np.eye(num_classes)) / (counts.sum() - counts)[:, None]
        self.confusion = 0.8 * np.eye(num_classes) + 0.2 * self._spread
        self.likelihoods = self.confusion.ravel()[self._cells]

    def update(self, posterior: np.ndarray) -> None:
        counts = np.bincount(self._cells.ravel(), posterior.ravel(), self._spread.size).reshape(self._spread.shape)
        mistakes = counts - np.diag(counts.diagonal())
        overall = (mistakes.sum() + 0.01) / (len(posterior) + 0.02)
        rates = (mistakes.sum(axis=1) + _RATE_SAMPLES * overall) / (counts.sum(axis=1) + _RATE_SAMPLES)
        targets = mistakes + _TARGET_SAMPLES * self._spread
        totals = targets.sum(axis=1)
        self.confusion = np.diag(1 - rates) + targets * (rates / totals)[:, None]
        # Without a sample's own count, or a hard sample would be the evidence for its own kind of mistake.
        shares = (targets.ravel()[self._cells] - posterior) / (totals[self._classes] - posterior)
        self.likelihoods = rates[self._classes] * shares.clip(min=1e-12)
        self.likelihoods[:, 0] = 1 - rates[self._classes[:, 0]]
