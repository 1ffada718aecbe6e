"""A prediction table from anyone's logits and labels, read by the same rules as a Trainer's."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_attrib.callbacks.collection import Outputs, holds_probabilities, tabulate
from lit_attrib.callbacks.prediction import PredictionCallback
from lit_attrib.callbacks.rows import Rows, rows_of
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.table import PredictionTable
from lit_attrib.storage.tensors import as_tensor
from lit_attrib.tasks import Predictions, are_probabilities

_SHAPES = "Give logits (samples, classes) or (samples,), and for each sample its class number, counted from 0."


def prediction_table(
    logits: Any,
    labels: Any,
    *,
    class_names: Sequence[Any] | None = None,
    index: Any = None,
    threshold: float = 0.5,
    outputs: Outputs = "auto",
) -> PredictionTable:
    """A table to report on, compare or save, from arrays, lists or tensors.

    Args:
        logits: (samples, classes), (samples,) for a binary model, or (samples, time, classes). Or probabilities.
        labels: Class numbers, or names from `class_names`; multi-label: 0 or 1 per logit. Negative or NaN if unknown.
        class_names: In the order of the logits.
        index: Each sample's position in its dataset, by which `compare` joins tables; 0, 1, ... by default.
        threshold: The probability above which a binary or multi-label output says yes.
        outputs: Whether `logits` are logits or probabilities.

    >>> prediction_table([[2.0, 0.0], [3.0, 1.0]], ["cat", "dog"], class_names=["cat", "dog"]).labels
    tensor([0, 1])
    """
    PredictionCallback(threshold=threshold, outputs=outputs)  # which checks both
    names = None if class_names is None else [str(name) for name in class_names]
    values = _tensor("logits", logits)
    rows = _rows(values, _tensor("labels", _numbered(labels, names)))
    if index is not None:
        rows = replace(rows, sample=_indices(index, len(values))[rows.sample])
    if outputs == "probabilities" and not are_probabilities(rows.outputs, exclusive=rows.task == "multiclass"):
        raise InputError("These are no probabilities: they leave [0, 1], or do not sum to 1. Say outputs='logits'.")
    probabilities = holds_probabilities(rows, True) if outputs == "auto" else outputs == "probabilities"
    table = tabulate(rows, probabilities, threshold)
    if names is not None and len(names) != len(table.class_names):
        raise InputError(f"class_names has {len(names)} names for {len(table.class_names)} classes. Give one for each.")
    if table.invalid:
        warnings.warn(f"{table.invalid} rows have a NaN or infinite logit, and are left out.", stacklevel=2)
    return replace(table, class_names=names or table.class_names)


def _tensor(name: str, values: Any) -> Tensor:
    try:
        tensor = as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is no array of numbers ({one_line(error)}). Concatenate batches first.") from error
    if not tensor.ndim or not tensor.numel():
        raise InputError(f"{name} holds no samples. {_SHAPES}")
    return tensor


def _numbered(labels: Any, names: list[str] | None) -> Any:
    if not isinstance(next(iter(labels), None) if np.iterable(labels) else None, str):
        return labels
    numbers = {name: number for number, name in enumerate(names or ())}
    if unknown := [str(label) for label in labels if label not in numbers]:
        raise InputError(f"The label {unknown[0]!r} is not in class_names. List all classes in the logits' order.")
    return [numbers[label] for label in labels]


def _rows(logits: Tensor, labels: Tensor) -> Rows:
    if logits.ndim == 1 and not logits.is_floating_point():
        raise InputError(f"The logits are whole numbers, and look like predicted classes. {_SHAPES}")
    try:
        rows = rows_of(Predictions(logits, labels).with_task(squashed=True), None)
    except InputError as error:  # whose remedy names a callback's options
        raise InputError(f"{str(error).partition('. ')[0]}. {_SHAPES}") from error
    if (rows.task != "multiclass" or rows.outputs.shape[1] == 2) and labels.unique().tolist() == [-1, 1]:
        raise InputError("The labels are -1 and 1, and a negative label means unknown. Give them as 0 and 1.")
    if not len(rows.labels):
        raise InputError(f"All labels are negative or NaN, which means unknown. {_SHAPES}")
    if rows.task == "multilabel" and (rows.labels.sum(dim=1) == 1).all():
        warnings.warn("The labels are read as multi-label. If they are one-hot, give labels.argmax(-1).", stacklevel=3)
    return rows


def _indices(index: Any, count: int) -> Tensor:
    index = _tensor("index", index)
    if index.shape != (count,) or index.is_floating_point() or (index.long() < 0).any():
        raise InputError(f"index needs a whole number of at least 0 for each of the {count:,} samples.")
    return index.to(torch.int64)
