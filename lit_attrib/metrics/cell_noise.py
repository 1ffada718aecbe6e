"""The chance that a sample with several labels, or with a number for a label, is wrong.

Every function takes outputs of models that did not see these labels. Arrays are (samples, cells).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special, stats

from lit_attrib.metrics.label_noise import LabelNoise, Opinions

_ROUNDS = 30  # of EM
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
    def of_cells(cls, p_cells: np.ndarray, suggested: np.ndarray, *, editable: bool) -> Self:
        """For labels that go wrong independently of each other."""
        p_wrong = -np.expm1(np.log1p(-p_cells.clip(max=1 - 1e-15)).sum(axis=1))
        mended = np.maximum(p_cells, 1 - p_cells).prod(axis=1) * (p_cells > 0.5).any(axis=1)
        return cls(p_wrong, p_cells, suggested, mended * editable)

    def doubted(self, sample: int) -> np.ndarray:
        """Its cells that are more likely wrong than right, or else its likeliest, with the worst first."""
        order = np.argsort(-self.p_cells[sample], kind="stable")
        return order[: max(1, int((self.p_cells[sample] > 0.5).sum()))]


def of_answers(opinions: Sequence[np.ndarray], labels: np.ndarray) -> CellNoise:
    """Each column is a question of yes or no, with labellers of its own. Opinions are logits, and -1 is no label."""
    p_cells = np.zeros(labels.shape)
    for column, own in enumerate(labels.T.astype(np.int64)):
        if (known := own >= 0).any():
            logits = [np.pad(opinion[known, column, None], [(0, 0), (1, 0)]) for opinion in opinions]
            p_cells[known, column] = LabelNoise.fit(Opinions.of(logits, own[known]), own[known], 2).p_wrong
    return CellNoise.of_cells(p_cells, 1 - labels, editable=True)


def of_tags(margins: Sequence[np.ndarray], labels: np.ndarray, rivals: np.ndarray, classes: int) -> CellNoise:
    """Each token's label is weighed against its likeliest rival, which stands for all other classes."""
    known, p_cells = labels >= 0, np.zeros(labels.shape)
    candidates = np.stack([labels[known], rivals[known]], axis=1).astype(np.int64)
    leads = np.stack([own[known] for own in margins], axis=-1)
    opinions = Opinions(candidates, np.stack([leads, np.zeros_like(leads)], axis=1))
    p_cells[known] = LabelNoise.fit(opinions, candidates[:, 0], classes).p_wrong
    return CellNoise.of_cells(p_cells, rivals, editable=False)


def of_values(predictions: np.ndarray, labels: np.ndarray) -> CellNoise:
    """A sound target lies near its prediction, and a wrong one anywhere. NaN is no label."""
    p_cells = np.zeros(labels.shape)
    for column, (said, own) in enumerate(zip(predictions.T.astype(float), labels.T, strict=True)):
        if (known := ~np.isnan(own)).any():
            p_cells[known, column] = _stray_values(said[known], own[known])
    return CellNoise.of_cells(p_cells, predictions, editable=True)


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
