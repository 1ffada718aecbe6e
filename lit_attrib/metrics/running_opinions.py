"""What a model made of each training sample while it learnt, averaged over the epochs.

A model learns what samples have in common first, and wrong labels by heart later. So the margin of a wrong label stays
low for longer (Pleiss et al. 2020). Two averages are kept. One fades slowly, and ranks the samples well. But it has
seen every label too often to tell how many are wrong, so the chances come from one that favours the first epochs.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lit_attrib.metrics.label_noise import CANDIDATES, LabelNoise, Opinions, candidates


@dataclass(eq=False)
class RunningOpinions:
    """Only each sample's likeliest classes are kept, so the size does not grow with the number of classes."""

    classes: np.ndarray  # (samples, candidates), of which the first is the label
    means: np.ndarray  # (samples, candidates, 2) of log-probabilities
    weights: np.ndarray  # (samples, 2)
    unsteady: np.ndarray  # whose label has changed from one visit to another
    num_classes: int

    @classmethod
    def empty(cls, size: int, num_classes: int) -> Self:
        shape = size, min(num_classes, CANDIDATES)
        sums = np.zeros((*shape, 2), np.float32), np.zeros((size, 2), np.float32)
        return cls(np.zeros(shape, np.int32), *sums, np.zeros(size, bool), num_classes)

    @property
    def judged(self) -> np.ndarray:
        return (self.weights[:, 0] > 0) & ~self.unsteady

    def add(self, index: np.ndarray, log_p: np.ndarray, labels: np.ndarray, epoch: int) -> None:
        """Visits of one epoch, among which a sample may be several times."""
        rows, first, row_of_visit, visits = np.unique(index, True, True, True)
        own, before = labels[first], self.weights[rows]
        self.unsteady[index[labels != own[row_of_visit]]] = True
        self.unsteady[rows] |= (before[:, 0] > 0) & (self.classes[rows, 0] != own)
        summed = np.zeros((len(rows), self.num_classes), np.float32)
        np.add.at(summed, row_of_visit, log_p)
        # A class that was not kept counts as having been as unlikely as the last one that was.
        means = np.repeat(self.means[rows, 1:].min(axis=1, keepdims=True), self.num_classes, axis=1)
        np.put_along_axis(means, self.classes[rows, :, None], self.means[rows], axis=1)
        weight = np.array([1 / (epoch + 4), 1 / (epoch + 1) ** 2], np.float32)
        self.weights[rows] = after = before + visits[:, None] * weight
        means = (means * before[:, None] + summed[..., None] * weight) / after[:, None]
        self.classes[rows] = kept = candidates(means[..., 0], own)
        self.means[rows] = np.take_along_axis(means, kept[..., None], axis=1)

    def noise(self) -> LabelNoise:
        """Of the `judged` samples."""
        classes, means = self.classes[self.judged].astype(np.int64), self.means[self.judged]
        ranking, early = (
            LabelNoise.fit(Opinions(classes, means[..., [one]]), classes[:, 0], self.num_classes) for one in (0, 1)
        )
        p_wrong = np.sort(early.p_wrong)[ranking.p_wrong.argsort(kind="stable").argsort()]
        share = ranking.p_suggested / ranking.p_wrong.clip(min=1e-300)
        return replace(ranking, p_wrong=p_wrong, p_suggested=p_wrong * share, confusion=early.confusion)
