"""The chance that a sample with several labels, or with a number for a label, is wrong.

Every function takes outputs of models that did not see these labels. Arrays are (samples, cells).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import optimize, sparse, special, stats

_ROUNDS, _STEPS = 30, 100  # of EM; of L-BFGS
_USUAL_RATE = 0.007  # of flips among single labels, before any are seen
_FREEDOM = 4  # of the Student's t that a sound sample's error follows
_RANGES, _PER_RANGE = 10, 100  # of predictions, in each of which errors have their own size; its fewest samples
_FIRST_SHARE, _MOST_SHARE = 0.05, 0.4  # of wrong labels


@dataclass(frozen=True, eq=False)
class CellNoise:
    p_wrong: np.ndarray  # (samples,): that any of its labels is
    p_cells: np.ndarray  # 0 where there is no label
    suggested: np.ndarray  # for each cell, what it would be if it is wrong
    p_suggested: np.ndarray  # (samples,): that changing its `doubted` cells mends it; 0 if they cannot be changed

    @classmethod
    def of_cells(cls, p_cells: np.ndarray, suggested: np.ndarray) -> Self:
        """For labels that go wrong independently of each other."""
        p_wrong = -np.expm1(np.log1p(-p_cells.clip(max=1 - 1e-15)).sum(axis=1))
        mended = np.maximum(p_cells, 1 - p_cells).prod(axis=1) * (p_cells > 0.5).any(axis=1)
        return cls(p_wrong, p_cells, suggested, mended)

    def doubted(self, sample: int) -> np.ndarray:
        """Its cells that are more likely wrong than right, or else its likeliest, with the worst first."""
        order = np.argsort(-self.p_cells[sample], kind="stable")
        return order[: max(1, int((self.p_cells[sample] > 0.5).sum()))]


def of_answers(opinions: Sequence[np.ndarray], labels: np.ndarray) -> CellNoise:
    """Each column is a question of yes or no. Opinions are logits, and -1 is no label.

    How many other labels a sample has is evidence too: most data sets have a usual number, and a flip changes it.
    """
    known, p_cells = labels >= 0, np.zeros(labels.shape)
    is_yes, others = labels[known] > 0, np.log1p((labels > 0).sum(axis=1, keepdims=True) - (labels > 0))[known]
    evidence = np.stack([*(opinion[known] for opinion in opinions), others - others.mean()], axis=1)
    signs, columns = np.where(is_yes, 1.0, -1.0), known.nonzero()[1]
    biases = sparse.csr_array((signs, (np.arange(len(signs)), columns)))
    leads = sparse.hstack([sparse.csr_array(evidence * signs[:, None]), biases], format="csr")
    p_cells[known] = _flipped(leads, len(opinions), is_yes.astype(int), (~is_yes).astype(int))
    return CellNoise.of_cells(p_cells, 1 - labels)


def of_tags(margins: Sequence[np.ndarray], labels: np.ndarray, rivals: np.ndarray) -> CellNoise:
    """Each token's label is weighed against all other classes together.

    A sample counts by its worst tag. A hard sentence has several doubtful ones, which are no independent evidence.
    """
    known, p_cells = labels >= 0, np.zeros(labels.shape)
    alike = np.zeros(known.sum(), dtype=int)
    p_cells[known] = _flipped(np.stack([own[known] for own in margins], axis=1), len(margins), alike, alike)
    return CellNoise(p_cells.max(axis=1), p_cells, rivals, np.zeros(len(labels)))


def _flipped(leads: Any, opinions: int, towards: np.ndarray, away: np.ndarray) -> np.ndarray:
    """The chance that each label is wrong, by a logistic regression on evidence for it that allows for flips.

    The first columns of `leads` are the `opinions`. `towards` numbers the rate at which a label like this one arises
    by a flip, and `away` that at which it is lost. All columns share those two rates: one column's own few mistakes
    cannot be told from a weak model.
    """
    count = leads.shape[1]
    start = np.concatenate([(np.arange(count) < opinions) / opinions, [special.logit(_USUAL_RATE)] * 2])
    penalties = np.concatenate([np.where(np.arange(count) <= opinions, 0.01, 1.0), [0.25] * 2])

    def chances(free: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        margins, rates = (leads @ free[:count]).clip(-30, 30), special.expit(free[count:])
        flipped = special.expit(-margins) * rates[towards]
        return margins, rates, flipped, flipped + special.expit(margins) * (1 - rates[away])

    def loss(free: np.ndarray) -> tuple[float, np.ndarray]:
        margins, rates, flipped, evidence = chances(free)
        wrong, doubts, moved = flipped / evidence, special.expit(-margins), free - start
        of_rates = np.bincount(away, 1 - wrong, 2) * rates - np.bincount(towards, wrong, 2) * (1 - rates)
        value = penalties @ moved**2 / 2 - np.log(evidence).sum()
        slopes = np.concatenate([leads.T @ (wrong - doubts), of_rates]) + penalties * moved
        return value / len(wrong), slopes / len(wrong)

    bounds = [(0, None)] * opinions + [(None, None)] * (count - opinions) + [(None, special.logit(_MOST_SHARE))] * 2
    best = optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-9, options={"maxiter": _STEPS}).x
    _, _, flipped, evidence = chances(best)
    return flipped / evidence


def of_values(predictions: np.ndarray, labels: np.ndarray) -> CellNoise:
    """A sound target lies near its prediction, and a wrong one anywhere. NaN is no label."""
    p_cells = np.zeros(labels.shape)
    for column, (said, own) in enumerate(zip(predictions.T.astype(float), labels.T, strict=True)):
        if (known := ~np.isnan(own)).any():
            p_cells[known, column] = _stray_values(said[known], own[known])
    return CellNoise.of_cells(p_cells, predictions)


def _stray_values(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    errors, order = labels - predictions, np.argsort(predictions, kind="stable")
    ranges = np.array_split(order, np.clip(len(labels) // _PER_RANGE, 1, _RANGES))
    # Both the middle and the size of the errors may change with the prediction.
    centres = [np.median(predictions[rows]) for rows in ranges]
    errors = errors - np.interp(predictions, centres, [np.median(errors[rows]) for rows in ranges])
    sizes = np.interp(predictions, centres, [np.median(abs(errors[rows])) for rows in ranges])
    scale = np.maximum(sizes / stats.t.ppf(0.75, _FREEDOM), 1e-3 * labels.std() + 1e-12)
    wide = max(2**0.5 * labels.std(), 4 * scale.max())
    return _in_mixture(stats.t.logpdf(errors, _FREEDOM, 0, wide) - stats.t.logpdf(errors, _FREEDOM, 0, scale))


def of_wholes(surprises: np.ndarray, p_cells: np.ndarray, rivals: np.ndarray) -> CellNoise:
    """For passages and masks, which go wrong as a whole: those whose `surprises` (samples,) stand out from the rest."""
    middle = np.median(surprises)
    # The lower half has hardly any wrong sample in it, so it shows the spread of the sound ones.
    spread = np.median(middle - surprises[surprises <= middle]) / stats.norm.ppf(0.75)
    heights = (surprises - middle) / max(spread, 1e-9)
    above = heights.clip(min=0)
    ratios = stats.t.logpdf(above, _FREEDOM, 0, 6) + np.log(2) - stats.t.logpdf(above, 2 * _FREEDOM)
    return CellNoise(_in_mixture(ratios + heights.clip(-30, 0)), p_cells, rivals, np.zeros(len(surprises)))


def _in_mixture(log_ratios: np.ndarray) -> np.ndarray:
    """The chance that each is of the second kind, from how much likelier it is under that. EM finds its share."""
    share = _FIRST_SHARE
    for _ in range(_ROUNDS):
        chances = special.expit(log_ratios + special.logit(share))
        share = np.clip(chances.mean(), 1e-4, _MOST_SHARE)
    return chances
