"""Which counterfactuals teach something, how many of those differ, and the benchmark's figures that follow."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax

from lit_attrib.counterfactuals.glyphs import CHARACTER, FONT, STYLE, atlas

_TAU = 0.15  # how far a sum of cosines may be from orthogonal, opposite or the same

SCORE, SCORE_ERROR = "S# (all samples)", "S# (all samples) SE"
# Each figure's column, and its name in tags and in results.json.
FIGURES = {
    "Cardinality (S#)": "cardinality",
    "SCE": "sce",
    "Non-Causal Flip": "non_causal_flip",
    "Causal Flip": "causal_flip",
    "Trivial": "trivial",
    SCORE: "score",
}


def oracle(latents: np.ndarray) -> np.ndarray:
    """The true labelling rule h: the parity of the nearest character, for latents (..., 11)."""
    distances = cdist(latents[..., CHARACTER].reshape(-1, 3), atlas().characters)
    return distances.argmin(axis=1).reshape(latents.shape[:-1]) % 2


def bounded(latents: np.ndarray, proposed: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """`proposed` (B, k, 11) with each block of its change shrunk into an L1 ball, and clamped to the data's range."""
    origins = latents[:, None].astype(np.float64)
    changes = proposed - origins
    radii = pdist(atlas().characters, "cityblock").max(), pdist(atlas().fonts, "cityblock").max(), 1
    for block, radius in zip((CHARACTER, FONT, STYLE), radii, strict=True):
        changes[..., block] /= np.maximum(np.abs(changes[..., block]).sum(axis=2, keepdims=True) / radius, 1)
    return (origins + changes).clip(low, high).astype(np.float32)


@dataclass(frozen=True)
class Outcomes:
    """What became of each counterfactual. It is in at most one of these."""

    trivial: np.ndarray  # the character changed class, and the classifier rightly followed
    non_causal: np.ndarray  # the classifier changed its mind otherwise
    causal: np.ndarray  # the character changed class, and the classifier did not notice

    @classmethod
    def of(cls, f: np.ndarray, h: np.ndarray, new_f: np.ndarray, new_h: np.ndarray) -> "Outcomes":
        """From the classes that the classifier (f) and the oracle (h) give, before the edit and after."""
        flipped, agree = new_f != f, (f == h) & (new_f == new_h)
        return cls(flipped & agree, flipped & ~agree, ~flipped & (new_h != h))

    @property
    def successful(self) -> np.ndarray:
        return self.non_causal | self.causal


def distinct(latent: np.ndarray, successes: np.ndarray) -> list[int]:
    """The rows of one sample's `successes` (n, 11) that count towards its score, nearest first.

    One counts if it is orthogonal to all that count so far, or the opposite of one of them and a copy of none.
    """
    own = np.hstack([closeness == closeness.max() for closeness in _closeness(latent[None])])
    weights = np.hstack([softmax(closeness, axis=1) for closeness in _closeness(successes)])
    others, styles = weights * ~own, successes[:, STYLE].astype(np.float64) - latent[STYLE]
    sizes = np.abs(weights - own).sum(axis=1) + np.abs(styles).sum(axis=1)
    similarities = _cosines(others) + _cosines(styles)
    kept: list[int] = []
    for row in np.lexsort([*successes.T[::-1], sizes]).tolist():  # ties by value, so that their order is no matter
        alike = similarities[row, kept]
        if (np.abs(alike) < _TAU).all() or ((alike < _TAU - 1).any() and not (alike > 2 - _TAU).any()):
            kept.append(row)
    return kept


def _closeness(latents: np.ndarray) -> list[np.ndarray]:
    """To each character, and to each font."""
    return [-3 * cdist(latents[:, CHARACTER], atlas().characters), -3 * cdist(latents[:, FONT], atlas().fonts)]


def _cosines(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    directions = vectors / np.where(lengths > 0, lengths, 1)
    return directions @ directions.T


class Tally:
    """Whole numbers alone are added up, so how the samples were batched cannot change a figure."""

    def __init__(self) -> None:
        self._scores: list[int] = []
        self._counts = np.zeros(4, np.int64)

    def add(self, outcomes: Outcomes, scores: list[int]) -> "Tally":
        self._scores += scores
        self._counts += outcomes.trivial.size, outcomes.trivial.sum(), outcomes.non_causal.sum(), outcomes.causal.sum()
        return self

    def figures(self) -> dict[str, float]:
        """Without a success, the means over successes are 0."""
        total, trivial, non_causal, causal = self._counts.tolist()
        successes, kept = non_causal + causal, sum(self._scores)
        return {
            "Cardinality (S#)": kept / max(sum(map(bool, self._scores)), 1),
            "SCE": successes / total,
            "Non-Causal Flip": non_causal / max(successes, 1),
            "Causal Flip": causal / max(successes, 1),
            "Trivial": trivial / total,
            SCORE: kept / len(self._scores),
        }

    def defined_figures(self) -> dict[str, float]:
        """Without those zeros, which would spoil a mean over batches."""
        undefined = () if any(self._scores) else ("Cardinality (S#)", "Non-Causal Flip", "Causal Flip")
        return {name: value for name, value in self.figures().items() if name not in undefined}

    def summary(self) -> dict[str, float]:
        return self.figures() | {SCORE_ERROR: standard_error(self._scores)}


def standard_error(values: list[int] | list[float]) -> float:
    """Of the mean.

    >>> standard_error([1, 3]), standard_error([1])
    (1.0, nan)
    """
    return float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan
