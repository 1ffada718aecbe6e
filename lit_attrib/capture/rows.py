"""From one batch's predictions, of any task, to rows of a prediction table."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from lit_attrib.capture.predictions import Predictions
from lit_attrib.capture.reader import USE_EXTRACT
from lit_attrib.exceptions import InputError
from lit_attrib.storage.table import Task


@dataclass(frozen=True, eq=False)
class Rows:
    """Copies on the CPU, without the rows whose label is ignored."""

    task: Task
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
    outputs, labels = _aligned(predictions)
    outputs = outputs.detach().to("cpu", torch.promote_types(outputs.dtype, torch.float32), copy=True)
    task: Task = "multilabel" if labels.ndim == outputs.ndim else "binary" if outputs.shape[-1] == 1 else "multiclass"
    labels = _as_classes(labels.detach().cpu(), outputs.shape[-1] if task == "multiclass" else 2, ignore_index)
    known = (labels >= 0).any(dim=-1) if task == "multilabel" else labels >= 0
    sample, *position = known.nonzero(as_tuple=True)
    if position or len(sample) < len(outputs):
        outputs, labels = outputs[known], labels[known]
    return Rows(
        task, outputs, labels.to(torch.int8) if task == "multilabel" else labels, sample, next(iter(position), None)
    )


def _aligned(predictions: Predictions) -> tuple[Tensor, Tensor]:
    """Outputs (batch, [time,] columns), and labels of that shape or without its last axis."""
    outputs, labels = predictions.logits, predictions.labels
    shapes = f"Logits {tuple(outputs.shape)} with labels {tuple(labels.shape)}"
    if outputs.ndim > 3:
        raise InputError(
            f"{shapes} look like segmentation, which is not supported. To judge whole images, pool them. {USE_EXTRACT}"
        )
    if outputs.ndim == 1:
        outputs = outputs[:, None]
    if labels.shape == (*outputs.shape[:-1], 1):
        labels = labels[..., 0]
    if labels.shape == outputs.shape and predictions.loss_name == "cross_entropy":  # one-hot or smoothed
        labels = labels.argmax(dim=-1).masked_fill(labels.sum(dim=-1) <= 0, -1)
    if labels.shape in (outputs.shape, outputs.shape[:-1]):
        return outputs, labels
    if outputs.ndim == 3 and labels.shape == outputs.shape[::2]:
        return outputs.movedim(1, -1), labels
    raise InputError(f"{shapes} fit no classification task. {USE_EXTRACT}")


def _as_classes(labels: Tensor, classes: int, ignore_index: int | None) -> Tensor:
    """Int64 labels, with -1 for any that is negative, NaN or `ignore_index`."""
    if labels.dtype == torch.int64 and ignore_index is None and labels.numel() and labels.max() < classes:
        return labels.clamp(min=-1)  # the usual case, in a quarter of the calls
    values = labels.double().nan_to_num(-1).clamp(min=-1)
    if ignore_index is not None:
        values = values.masked_fill(labels.double() == ignore_index, -1)
    if (bad := (values >= classes) | (values != values.round())).any():
        raise InputError(
            f"The label {values[bad][0].item():g} is none of the model's classes 0 to {classes - 1}. Name it as "
            "ignore_index=, leave its loader out with dataloaders=, or choose other labels with extract=."
        )
    return values.long()
