"""What is measured on a query. Higher is better."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.losses import named_loss, per_sample_values
from lit_attrib.capture.sources import Source
from lit_attrib.exceptions import InputError
from lit_attrib.samples.samples import Batch, Samples
from lit_attrib.tasks import Predictions, widened

Target = str | Callable[[Tensor, Tensor], Tensor]
STEP_LOSS = "step_loss"
TARGETS = ("margin", "loss", "log_prob", STEP_LOSS)


def target_name(target: Target) -> str:
    """The name under which a target is stored. An unknown one is refused."""
    if callable(target):
        return getattr(target, "__name__", type(target).__name__)
    if target not in TARGETS:
        raise InputError(f"There is no target {target!r}. Use {', '.join(TARGETS)} or a function (logits, labels).")
    return target


def target_values(predictions: Predictions, target: Target) -> Tensor:
    """One value per sample. A named target is NaN for a sample that has no label."""
    if callable(target):
        return per_sample_values(target, predictions, "target")
    if target_name(target) == STEP_LOSS:
        raise InputError("target='step_loss' runs the training step, so it needs a bank that stores weights.")
    if target == "loss":
        losses = named_loss(predictions)
        return -losses.where(predictions.aligned.mask.flatten(1).any(dim=1).to(losses.device), torch.nan)
    return predictions.margin() if target == "margin" else F.logsigmoid(predictions.margin())


@dataclass(frozen=True)
class Measure:
    """A target, with the evaluator and the batches that it takes."""

    target: Target
    evaluator: Evaluator

    @classmethod
    def of(cls, target: Target, evaluator: Evaluator, source: Source) -> Self:
        return cls(target, evaluator.for_training_step(source, training=False) if target == STEP_LOSS else evaluator)

    def arranged(self, queries: Samples) -> Samples:
        """The training step gives one loss for a batch, so it gets each query alone."""
        return queries.in_batches_of(1) if self.target == STEP_LOSS else queries

    def of_batch(self, batch: Batch) -> Tensor:
        if self.target == STEP_LOSS:
            return -widened(self.evaluator.returned_loss(batch)[0]).reshape(1)
        return target_values(self.evaluator.predict_rows(batch), self.target)

    def of_content(self, content: Any) -> Tensor:
        """For a batch as the user's loader gives it."""
        if self.target == STEP_LOSS:
            return -widened(self.evaluator.loss_of(content, 0, 1)[0]).reshape(1)
        return target_values(self.evaluator.predict(content), self.target)

    @torch.no_grad()
    def of_all(self, queries: Samples) -> Tensor:
        self.evaluator.begin()
        return torch.cat([self.of_batch(batch).cpu() for batch in queries.batches()])
