"""Predicting as a LightningModule's own evaluation step does, which may be more than calling `forward`."""

import copy
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.utils.data import DataLoader

from lit_attrib.behavior.outputs import Kind
from lit_attrib.capture import hooks
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.sources import Source
from lit_attrib.exceptions import InputError
from lit_attrib.samples.batches import LABEL_KEYS
from lit_attrib.tasks import REGRESSION_LOSSES, Predictions

_ONE_OUTPUT: dict[str | None, Kind] = {
    **dict.fromkeys(REGRESSION_LOSSES, "values"),
    **dict.fromkeys(["binary_cross_entropy", "binary_cross_entropy_with_logits"], "logits"),
}
_INPUT_KEYS = ("pixel_values", "image", "images", "img", "features", "data", "input", "inputs", "x")

Layout = Callable[[Any, Tensor], Any]  # from inputs and labels to a batch as a step takes it


class StepRoute:
    """Tries the step once, on a copy and with made-up labels. If `forward` agrees with it, `forward` is used."""

    def __init__(self, module: Any, datamodule: Any, forward: Callable[[Any, Any, int], Any]) -> None:
        self._module, self._datamodule, self._forward = module, datamodule, forward
        self._hooked = any(map(hooks.has_transfer_hooks, (module, datamodule)))
        self._evaluator: Evaluator | None = None
        self._label: Tensor | None = None  # one that the step accepts, if it has to be used
        self._layout: Layout = _labelled
        self._tried = False
        self.kind: Kind | None = None

    def predict(self, inputs: list[Any], prepare: Callable[[list[Any]], Any]) -> Any:
        if not self._tried:
            self._try_step(prepare([copy.deepcopy(inputs[0]), copy.deepcopy(inputs[-1])]))
            self._tried = True
            self._evaluator = None if self._label is None else self._evaluator
        if self._label is not None:
            # A step's squeeze() would take a lone sample's row away.
            padded = inputs if len(inputs) > 1 else [inputs[0], copy.deepcopy(inputs[0])]
            return self._step(prepare(padded), len(padded), self._label).logits[: len(inputs)]
        batch = prepare(inputs)
        if self._hooked:
            labelled = _labelled(batch, torch.zeros(len(inputs), dtype=torch.long))
            moved = hooks.batch_transfer(self._module, self._datamodule)(labelled)
            batch = {key: moved[key] for key in moved if key != "labels"} if isinstance(moved, Mapping) else moved[0]
        return self._forward(self._module, batch, len(inputs))

    def release(self) -> None:
        """Drop the copy, whose weights would be stale by the next run."""
        self._evaluator = None

    def _try_step(self, pair: Any) -> None:
        direct, labels = None, [torch.tensor(0), torch.tensor(0.0), torch.zeros(1)]
        with suppress(Exception):
            direct = self._forward(self._copy().module.eval(), copy.deepcopy(pair), 2).reshape(2, -1)
            labels.append(torch.zeros(direct.shape[1]))
        label, said = self._first_accepted(pair, labels) if self._evaluator else (None, None)
        if said is None or said.logits.ndim > 2:  # a step that scores every token or pixel names no one class
            return
        logits = said.logits.reshape(2, -1)
        if logits.shape[1] > 1 and said.loss_name in _ONE_OUTPUT:
            raise InputError(
                f"The step scores {logits.shape[1]} outputs apart, by {said.loss_name}, and the built-in judges take "
                "one class or value per input. Give a predict function that returns one of them, or register a judge."
            )
        kind: Kind | None = _ONE_OUTPUT.get(said.loss_name) if logits.shape[1] == 1 else "auto"
        differs = direct is not None and not self._hooked and not _same(direct, logits)
        if kind == "values" and differs and direct is not None and direct.shape == logits.shape:
            raise InputError(
                "forward and the evaluation step give different values, so one of them rescales its inputs or its "
                "outputs. Give a predict function that returns the values that your tests are about."
            )
        # With one output and no known loss, only the user can say what forward returns.
        if direct is None or self._hooked or (kind is not None and differs):
            self._label, self.kind = label, kind
        elif kind != "auto":
            self.kind = kind

    def _first_accepted(self, pair: Any, labels: list[Tensor]) -> tuple[Tensor | None, Predictions | None]:
        for layout, label in product(_layouts(pair), labels):
            self._layout = layout
            with suppress(Exception):
                said, again = (self._step(copy.deepcopy(pair), 2, label + shift) for shift in (0, 1))
                # A margin loss builds the label into its logits, and a made-up one would distort them.
                return (label, said) if _same(said.logits, again.logits) else (None, None)
        return None, None

    def _step(self, batch: Any, size: int, label: Tensor) -> Predictions:
        dtype = self._module.dtype
        batch = apply_to_collection(batch, Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x)
        with warnings.catch_warnings(action="ignore"):  # about labels that are ours, not the user's
            return self._copy().predict(self._layout(batch, torch.stack([label] * size)), size=size)

    def _copy(self) -> Evaluator:
        if self._evaluator is None:
            self._evaluator = Evaluator(self._module, Source(DataLoader([]), self._datamodule, "validate"))  # type: ignore[arg-type]
        return self._evaluator


def _labelled(batch: Any, labels: Tensor) -> Any:
    return {**batch, "labels": labels} if isinstance(batch, Mapping) else [batch, labels]


def _layouts(inputs: Any) -> list[Layout]:
    """The usual ways in which a step expects its batch, the commonest first."""
    if isinstance(inputs, Mapping):  # one key at a time, since a step may pass all of them on
        return [partial(_with_key, key) for key in LABEL_KEYS] + [lambda x, y: [x, y]]
    return [
        _labelled,
        lambda x, y: [x, y, torch.arange(len(y))],  # with each sample's index, name or weight
        lambda x, y: dict.fromkeys(_INPUT_KEYS, x) | dict.fromkeys(LABEL_KEYS, y),
    ]


def _with_key(key: str, inputs: Mapping[str, Any], labels: Tensor) -> dict[str, Any]:
    return {**inputs, key: labels}


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first.to(second), second, equal_nan=True)
