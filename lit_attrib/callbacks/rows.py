"""From one batch's predictions, of any task, to rows of a prediction table."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import torch
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.storage.table import TaskName
from lit_attrib.tasks import IGNORED, MultiLabel, Predictions, Regression


@dataclass(frozen=True, eq=False)
class Rows:
    """Copies on the CPU, without the rows whose label is ignored."""

    task: TaskName
    outputs: Tensor  # (rows, columns)
    labels: Tensor  # (rows,) int64; multi-label: (rows, columns) int8, -1 where missing
    sample: Tensor  # each row's place in the batch
    position: Tensor | None  # and in its sequence
    features: Tensor | None = None  # (rows, width), if a callback asked for them

    @property
    def are_sequences(self) -> bool:
        """Not so with only a first position, as a multi-task model with one task has: then each row is a sample."""
        return self.position is not None and bool(self.position.any())

    def picked(self, which: Tensor | slice) -> Self:
        columns: dict[str, Any] = {name: own[which] for name, own in vars(self).items() if isinstance(own, Tensor)}
        return replace(self, **columns)


def rows_of(predictions: Predictions, ignore_index: int | None) -> Rows:
    logits, labels = predictions.logits.detach(), predictions.labels.detach().cpu()
    logits = logits.to("cpu", torch.promote_types(logits.dtype, torch.float32), copy=True)
    if ignore_index is not None:
        labels = labels.double().masked_fill(labels.double() == ignore_index, IGNORED)
    outputs, labels, known = replace(predictions, logits=logits, labels=labels).aligned
    if predictions.task is None or isinstance(predictions.task, Regression):
        raise InputError("The labels are numbers rather than classes, and the diagnostics do not cover regression.")
    if isinstance(predictions.task, MultiLabel):
        labels, known = labels.where(known, -1).to(torch.int8), known.any(dim=-1)
    sample, position = known.nonzero(as_tuple=True)
    outputs, labels = (
        part.flatten(0, 1) if len(sample) == known.numel() else part[known] for part in (outputs, labels)
    )
    return Rows(cast(TaskName, predictions.task.name), outputs, labels, sample, position if logits.ndim == 3 else None)
