"""How the subset models fare on each training sample, when they train on it and when they do not."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.workbench import Workbench

_ANY_MODEL = 1e-9  # the weight of the other side's models, which matters for a sample that all or none trained on


@dataclass(frozen=True)
class Census:
    seen: Tensor  # the mean margin under the models that trained on the sample
    unseen: Tensor  # and under the others
    rivals: Tensor  # the direction in the logits of its class against those that the others confuse it with

    @classmethod
    def take(cls, problem: AttributionProblem, bench: Workbench, models: int) -> Self:
        margins, counts, confusions = torch.zeros(()), torch.zeros(()), torch.zeros(())
        for subset in problem.subset_models(models):
            inside, predictions = torch.isin(problem.train.indices, subset), bench.train_predictions()
            logits, labels = (tensor.cpu() for tensor in predictions.classes())
            sides = torch.stack([inside, ~inside]).double() + _ANY_MODEL
            margins, counts = margins + sides * predictions.margin().cpu(), counts + sides
            confusions = confusions + sides[1, :, None] * logits.softmax(dim=1)
        own = F.one_hot(labels, logits.shape[1])
        seen, unseen = margins / counts
        return cls(seen, unseen, own - F.normalize(confusions * (1 - own), p=1, eps=1e-300))

    def noise(self, margins: Tensor) -> Tensor:
        """In units of the kernel's diagonal. The wider a margin, the more loosely training holds it."""
        typical, each = (F.softplus(margin.clamp(min=0) / 3) for margin in (self.seen.median(), margins))
        return 1.3 * (each - typical).clamp(max=30).exp()

    def surprise(self) -> Tensor:
        """About how far training on each sample raises its margin: the mean of a smooth guess and a noisy measure."""
        to_typical = F.softplus(self.seen.median() - 1 - self.unseen, beta=1 / 2.5)
        return (to_typical + (self.seen - self.unseen).clamp(min=0)) / 2
