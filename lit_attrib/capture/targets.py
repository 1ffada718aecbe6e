"""What is measured on a query. Higher is better."""

from collections.abc import Callable, Mapping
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
from lit_attrib.tasks import Predictions, masked_mean, widened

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
    """One value per sample. A named target is a mean over the sample's labelled cells, and NaN if it has none."""
    if callable(target):
        return per_sample_values(target, predictions, "target")
    if target_name(target) == STEP_LOSS:
        raise InputError("target='step_loss' runs the training step, so it needs a bank that stores weights.")
    known, is_regression = predictions.aligned.mask, predictions.kind == "regression"
    if target == "loss":
        losses = named_loss(predictions)
        cells = known.flatten(1).sum(dim=1).to(losses)
        # A regression's loss is a mean already, but over its missing targets too.
        return -(losses * (known[0].numel() if is_regression else 1) / cells.clamp(min=1)).where(cells > 0, torch.nan)
    if target == "margin":
        return predictions.margin()
    if is_regression:
        raise InputError("This is regression, so there is no probability of a class. Use target='margin' or 'loss'.")
    return masked_mean(F.logsigmoid(predictions.margins()), known)


def focused_margin(predictions: Predictions, focus: list[Tensor | None]) -> Tensor:
    """The mean margin of some cells of each sample: those in its mask over its labelled cells, or for None all."""
    known = predictions.aligned.mask.cpu()
    wanted = known.clone()
    for cells, labelled, own in zip(wanted, known, focus, strict=True):
        if own is not None:
            cells[labelled] = own
    return masked_mean(predictions.margins(), wanted)


@dataclass(frozen=True)
class Measure:
    """A target, with the evaluator and the batches that it takes.

    Attributes:
        focus: By a query's index, the cells whose margin is measured in place of the target, as in `focused_margin`.
    """

    target: Target
    evaluator: Evaluator
    focus: Mapping[int, Tensor] | None = None

    @classmethod
    def of(cls, target: Target, evaluator: Evaluator, source: Source) -> Self:
        return cls(target, evaluator.for_training_step(source, training=False) if target == STEP_LOSS else evaluator)

    def arranged(self, queries: Samples) -> Samples:
        """The training step gives one loss for a batch, so it gets each query alone."""
        return queries.in_batches_of(1) if self.target == STEP_LOSS else queries

    def of_batch(self, batch: Batch) -> Tensor:
        if self.target == STEP_LOSS:
            return -widened(self.evaluator.returned_loss(batch)[0]).reshape(1)
        predictions = self.evaluator.predict_rows(batch)
        if self.focus:
            return focused_margin(predictions, list(map(self.focus.get, batch.indices[batch.lead :])))
        return target_values(predictions, self.target)

    def of_content(self, content: Any) -> Tensor:
        """For a batch as the user's loader gives it."""
        if self.target == STEP_LOSS:
            return -widened(self.evaluator.loss_of(content, 0, 1)[0]).reshape(1)
        return target_values(self.evaluator.predict(content), self.target)

    @torch.no_grad()
    def of_all(self, queries: Samples) -> Tensor:
        self.evaluator.begin()
        return torch.cat([self.of_batch(batch).cpu() for batch in queries.batches()])
