"""From counts per sample to the benchmark's figures."""

import math

import numpy as np

from lit_attrib.counterfactuals.metric import Outcomes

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
