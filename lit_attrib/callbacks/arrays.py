"""A prediction table from anyone's logits and labels, read by the same rules as a Trainer's."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_attrib.callbacks.rows import (
    Evidence,
    Outputs,
    Recording,
    Rows,
    TaskOption,
    caveats_of,
    settled,
    tabulate,
)
from lit_attrib.callbacks.summarising import rows_to_keep
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.table import PredictionTable
from lit_attrib.storage.tensors import as_tensor
from lit_attrib.tasks import Predictions

_SHAPES = "Give logits (samples, classes) or (samples,), and for each sample its class number, counted from 0."


def prediction_table(
    logits: Any,
    labels: Any,
    *,
    class_names: Sequence[Any] | None = None,
    index: Any = None,
    threshold: float = 0.5,
    outputs: Outputs = "auto",
    ignore_index: int | None = None,
    task: TaskOption = "auto",
) -> PredictionTable:
    """A table to report on, compare or save, from arrays, lists or tensors.

    Args:
        logits: (samples, classes), (samples,) for a binary model, (samples, time, classes) or
            (samples, classes, height, width). Or probabilities, or with task="regression" the predicted values.
        labels: Class numbers, or names from `class_names`, or 0 or 1 per logit. Negative or NaN if unknown.
        class_names: In the order of the logits.
        index: Each sample's position in its dataset, by which `compare` joins tables; 0, 1, ... by default.
        threshold: The probability above which a binary or multi-label output says yes.
        outputs: Whether `logits` are logits or probabilities.
        ignore_index: A label to leave out. If it is a class, the means over classes leave that out too.
        task: For labels that would be misread, such as a multi-label model's that all happen to be one-hot.

    >>> prediction_table([[2.0, 0.0], [3.0, 1.0]], ["cat", "dog"], class_names=["cat", "dog"]).labels
    tensor([0, 1])
    """
    names = None if class_names is None else list(class_names)
    numbers = _class_numbers(labels, names)
    recording = Recording(class_names=names, threshold=threshold, ignore_index=ignore_index, outputs=outputs, task=task)
    values = _tensor("logits", logits)
    rows = _rows(values, _tensor("labels", labels if numbers is None else numbers), recording, numbers is not None)
    if index is not None:
        rows = replace(rows, sample=_indices(index, len(values))[rows.sample])
    evidence = Evidence().updated(rows)
    with _in_terms_of_arrays():
        rows = settled(rows, evidence, recording)
    if not len(rows):
        raise InputError(f"All labels are negative or NaN, which means unknown. {_SHAPES}")
    if outputs == "probabilities" and not evidence.shows_probabilities(rows.task, Recording()):
        raise InputError("These are no probabilities: they leave [0, 1], or do not sum to 1. Say outputs='logits'.")
    table = tabulate(rows, recording).with_invalid_apart()
    caveats = caveats_of(table, from_probabilities=evidence.shows_probabilities(rows.task, recording))
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=2)
    return replace(table, caveats=caveats)


def _tensor(name: str, values: Any) -> Tensor:
    try:
        tensor = as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is no array of numbers ({one_line(error)}). Concatenate batches first.") from error
    if not tensor.ndim or not tensor.numel():
        raise InputError(f"{name} holds no samples. {_SHAPES}")
    return tensor


def _class_numbers(labels: Any, names: list[Any] | None) -> list[int] | None:
    """Of labels that are texts."""
    if not isinstance(next(iter(labels), None) if np.iterable(labels) else None, str):
        return None
    numbers = {str(name): number for number, name in enumerate(names or ())}
    if unknown := [str(label) for label in labels if label not in numbers]:
        raise InputError(f"The label {unknown[0]!r} is not in class_names. List all classes in the logits' order.")
    return [numbers[label] for label in labels]


def _rows(logits: Tensor, labels: Tensor, recording: Recording, are_class_numbers: bool) -> Rows:
    if logits.ndim == 1 and not logits.is_floating_point():
        raise InputError(f"The logits are whole numbers, and look like predicted classes. {_SHAPES}")
    with _in_terms_of_arrays():
        predictions = Predictions(logits, labels).with_task(squashed=True)
        return rows_to_keep(predictions, recording, are_class_numbers=are_class_numbers)


@contextmanager
def _in_terms_of_arrays() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if "extract=" not in str(error):  # which only a callback has
            raise
        raise InputError(f"{str(error).partition('. ')[0]}. {_SHAPES}") from error


def _indices(index: Any, count: int) -> Tensor:
    index = _tensor("index", index)
    if index.shape != (count,) or index.is_floating_point() or (index.long() < 0).any():
        raise InputError(f"index needs a whole number of at least 0 for each of the {count:,} samples.")
    return index.to(torch.int64)
