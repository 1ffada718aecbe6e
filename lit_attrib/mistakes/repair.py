"""Overriding a model's answer in the clusters where one label does better, judged on held-out samples."""

import math
from dataclasses import dataclass, field

import numpy as np

from lit_attrib.metrics.proportions import Z_95
from lit_attrib.mistakes.clusters import Clusters


@dataclass(frozen=True, eq=False)
class Repair:
    """All counts are of the held-out half."""

    samples: int
    right: int  # before the repair
    fixed: int
    broken: int
    overrides: dict[int, int] = field(repr=False)  # from a cluster to the label that it now answers
    predictions: np.ndarray = field(repr=False)  # after the repair, of both halves

    @property
    def before(self) -> float:
        return self.right / self.samples

    @property
    def after(self) -> float:
        return (self.right + self.fixed - self.broken) / self.samples

    @property
    def gain(self) -> float:
        return (self.fixed - self.broken) / self.samples

    @property
    def interval(self) -> tuple[float, float]:
        """Bonett and Price's 95% interval of the gain: Wald's for paired shares, with one more fixed and broken."""
        total = self.samples + 2
        fixed, broken = (self.fixed + 1) / total, (self.broken + 1) / total
        half = Z_95 * math.sqrt((fixed + broken - (fixed - broken) ** 2) / total)
        return max(-1.0, fixed - broken - half), min(1.0, fixed - broken + half)


def repair(clusters: Clusters, labels: np.ndarray, predictions: np.ndarray) -> Repair:
    learn, held_out = ~clusters.held_out, clusters.held_out
    overrides = _overrides(clusters.assignment[learn], labels[learn], predictions[learn])
    answers = np.array([overrides.get(number, -1) for number in range(clusters.count)])[clusters.assignment]
    repaired = np.where(answers < 0, predictions, answers)
    was_right, is_right = (predictions == labels)[held_out], (repaired == labels)[held_out]
    right, fixed, broken = (int(own.sum()) for own in (was_right, is_right & ~was_right, was_right & ~is_right))
    return Repair(len(was_right), right, fixed, broken, overrides, repaired)


def _overrides(assignment: np.ndarray, labels: np.ndarray, predictions: np.ndarray) -> dict[int, int]:
    """Each cluster's commonest label, where answering that is right clearly more often than the model is."""
    votes = np.zeros((assignment.max() + 1, max(2, labels.max() + 1)), dtype=np.int64)
    np.add.at(votes, (assignment, labels), 1)
    right = labels == predictions
    model = np.bincount(assignment[right], minlength=len(votes))
    # Each sample's verdict on the vote that its cluster would have taken without it.
    winners, counts = _vote_without_each(votes, assignment, labels)
    needed = _lead_needed(counts - (model[assignment] - right), (winners == labels).astype(int) - right)
    return {number: int(votes[number].argmax()) for number in np.flatnonzero(votes.max(1) - model >= needed).tolist()}


def _vote_without_each(votes: np.ndarray, assignment: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The winning label and its count. One vote less can only put the runner-up ahead."""
    rivals = np.sort(np.argsort(-votes, axis=1, kind="stable")[:, :2], axis=1)[assignment]
    counts = votes[assignment[:, None], rivals] - (rivals == labels[:, None])
    return rivals[np.arange(len(labels)), counts.argmax(axis=1)], counts.max(axis=1)


def _lead_needed(leads: np.ndarray, gains: np.ndarray) -> float:
    """The least lead over the model from which following the votes gains most; infinite if that never gains.

    Among hundreds of small clusters, some votes beat a middling model by luck, and following all would cost accuracy.
    """
    by_lead = np.bincount(leads[leads > 0], gains[leads > 0], minlength=2)[1:]
    from_lead = by_lead[::-1].cumsum()[::-1]
    return 1 + int(from_lead.argmax()) if from_lead.max() > 0 else math.inf
