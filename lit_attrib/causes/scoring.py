"""All that curation needs to know about a task: how to doubt its labels, and how to judge a model on them.

Only tasks with one class for each sample have a scoring so far. Another task needs a class with these methods, and a
line in `scoring_for`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.metrics.gains import Measure, mean_of
from lit_attrib.metrics.label_noise import LabelNoise, Opinions
from lit_attrib.tasks import USE_EXTRACT, Predictions, SingleLabel

LOWER_IS_BETTER = {"nll"}
_LEAST = -100.0  # of a log-probability, so that a masked class leaves sums finite
_UNSEEN_VOTES = 0.1  # the weight that a vote spreads over all classes


class Answers(NamedTuple):
    """One model's outputs on some samples."""

    outputs: np.ndarray  # (samples, classes) log-probabilities
    labels: np.ndarray  # -1 where there is none


@dataclass(frozen=True)
class ClassScoring:
    """Outputs have any leading axes, such as one for the seeds, in every method that scores them."""

    num_classes: int

    def read(self, predictions: Predictions) -> Answers:
        logits, labels, known = (tensor.detach().cpu() for tensor in predictions.per_sample())
        outputs = logits.log_softmax(dim=1).nan_to_num(_LEAST).clamp(min=_LEAST)
        return Answers(outputs.float().numpy(), labels.where(known, -1).numpy())

    def vote(self, nearest: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """An opinion on each sample from the labels of its `nearest` (samples, count). The first weigh most."""
        theirs = np.where(nearest < 0, -1, labels[nearest])
        weights = (theirs >= 0) / (2.0 + np.arange(nearest.shape[1]))
        weights /= weights.sum(axis=1, keepdims=True).clip(min=1e-9)
        votes = np.full((len(labels), self.num_classes), _UNSEEN_VOTES / self.num_classes, dtype=np.float32)
        np.add.at(votes, (np.arange(len(labels))[:, None], theirs), weights)
        return np.log(votes)

    def doubt(self, opinions: Sequence[np.ndarray], labels: np.ndarray) -> LabelNoise:
        """From outputs that did not see these labels, none of which is missing."""
        return LabelNoise.fit(Opinions.of(opinions, labels), labels, self.num_classes)

    def right(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (outputs.argmax(axis=-1) == labels).astype(float)

    def loss(self, outputs: np.ndarray, labels: np.ndarray, noise: LabelNoise | None = None) -> np.ndarray:
        """With `noise`, it is lowest for a model of the true classes, though some of `labels` are wrong."""
        if noise is None:
            return -outputs[..., np.arange(len(labels)), labels].astype(float)
        return -special.logsumexp(outputs + np.log(noise.confusion.T + 1e-12, dtype=np.float32)[labels], axis=-1)

    def measures(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, Measure]:
        """Of (seeds, samples, classes) outputs."""
        right = self.right(outputs, labels)

        def worst_class(rows: np.ndarray) -> np.ndarray:
            repeats = np.bincount(rows, minlength=len(labels))
            sizes = np.bincount(labels, repeats)
            return np.array([(np.bincount(labels, own * repeats)[sizes > 0] / sizes[sizes > 0]).min() for own in right])

        return {"accuracy": mean_of(right), "worst_class": worst_class, "nll": mean_of(self.loss(outputs, labels))}


MEASURES = ("accuracy", "worst_class", "nll")


def scoring_for(predictions: Predictions) -> ClassScoring:
    outputs: Tensor = predictions.aligned.outputs
    if not isinstance(predictions.task, SingleLabel) or outputs.shape[1] != 1:
        kind = "has a label for each position" if outputs.shape[1] != 1 else f"is {predictions.task.name}"  # type: ignore[union-attr]
        raise InputError(f"Curation needs one class for each sample, and this task {kind}. {USE_EXTRACT}")
    return ClassScoring(max(outputs.shape[-1], 2))
