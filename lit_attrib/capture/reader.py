"""Deciding which of the tensors that a step touched are its logits and labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_attrib.capture.batches import LABEL_KEYS, labels_in, named
from lit_attrib.capture.predictions import Predictions
from lit_attrib.capture.watch import Output, StepWatch
from lit_attrib.exceptions import InputError

Extract = Callable[[Any, Any, Any], tuple[Tensor, Tensor]]
_REMEDY = "Pass extract=, a function (module, batch, step_output) -> (logits, labels)."


class PredictionReader:
    """Reads predictions from steps that someone else runs, be it a Trainer or an `Evaluator`.

    Run each step inside `watch(module)`, then call `read`. In order, it believes `extract`, a step output with
    named logits, the step's one loss call, and the outermost module output that fits the labels. The first batch
    settles the `route`, so that all batches are read alike.
    """

    def __init__(self, extract: Extract | None = None) -> None:
        self._extract = extract
        self.route: Literal["extract", "output", "loss", "forward"] | None = "extract" if extract else None
        self._only_loss = False
        self._probabilities: bool | None = None

    def watch(self, module: nn.Module, *, may_stop: bool = False) -> StepWatch:
        """With `may_stop`, the step ends in `LossReached` as soon as the rest of it cannot matter."""
        hooked = module if self.route in (None, "forward") else None
        return StepWatch(hooked, stop_at_loss=may_stop and self.route == "loss" and self._only_loss)

    def read(self, module: nn.Module, batch: Any, output: Any, watch: StepWatch, size: int | None) -> Predictions:
        """The predictions for a batch of `size` samples (None if that is not known)."""
        calls = [call for call in watch.loss_calls if call.logits.ndim and size in (None, len(call.logits))]
        distinct = list({(id(call.logits), id(call.labels)): call for call in calls}.values())
        if self.route is None:
            self.route = "output" if named(output, ["logits"]) is not None else "loss" if calls else "forward"
            self._only_loss = len(watch.loss_calls) == 1
        if self.route == "loss":
            if len(distinct) != 1:
                shapes = ", ".join(str(tuple(call.logits.shape)) for call in watch.loss_calls)
                raise InputError(f"The step computes {len(distinct)} losses on this batch (logits {shapes}). {_REMEDY}")
            return distinct[0]

        call = distinct[0] if len(distinct) == 1 else None
        if self._extract is not None:
            logits, labels = _checked_pair(self._extract(module, batch, output))
        else:
            labels = _labels(batch, output, call)
            given = named(output, ["logits"])
            logits = given if given is not None else self._as_logits(_outermost(watch.outputs, labels))
        if size is not None and (logits.shape[:1], labels.shape[:1]) != ((size,), (size,)):
            raise InputError(
                f"A batch of {size} samples gave logits {tuple(logits.shape)} and labels {tuple(labels.shape)}, where "
                f"one row per sample is needed. {_REMEDY}"
            )
        if call is not None and call.logits.shape == logits.shape:
            return replace(call, logits=logits, labels=labels)
        return Predictions(logits, labels)

    def _as_logits(self, output: Tensor) -> Tensor:
        """A module that ends in a softmax gives probabilities, whose logarithms are logits."""
        if self._probabilities is None:
            self._probabilities = output.ndim == 2 and output.shape[1] > 1 and _rows_are_distributions(output)
        return output.double().clamp_min(torch.finfo(output.dtype).tiny).log() if self._probabilities else output


def _rows_are_distributions(output: Tensor) -> bool:
    tolerance = max(1e-5, 2 * torch.finfo(output.dtype).eps)
    return bool((output >= 0).all() and ((output.double().sum(dim=1) - 1).abs() < tolerance).all())


def _checked_pair(pair: Any) -> tuple[Tensor, Tensor]:
    if not (isinstance(pair, list | tuple) and len(pair) == 2 and all(isinstance(item, Tensor) for item in pair)):
        raise InputError(f"extract must return two tensors, (logits, labels), not this {type(pair).__name__}.")
    return pair[0], pair[1]


def _labels(batch: Any, output: Any, call: Predictions | None) -> Tensor:
    for labels in (named(output, LABEL_KEYS), call.labels if call else None, labels_in(batch)):
        if labels is not None and labels.ndim:
            return labels
    raise InputError(
        "The labels cannot be found: the step calls no cross-entropy on the batch, which is neither a pair nor has "
        f"any of the keys {', '.join(LABEL_KEYS)}. {_REMEDY}"
    )


def _outermost(outputs: list[Output], labels: Tensor) -> Tensor:
    classes = int(labels.max()) + 1
    fitting = [
        output
        for output in outputs
        if output.tensor.ndim == 2 and len(output.tensor) == len(labels) and max(output.tensor.shape[1], 2) >= classes
    ]
    outer = [output for output in fitting if not any(_contains(other.name, output.name) for other in fitting)]
    if len({id(output.tensor) for output in outer}) == 1:
        return outer[0].tensor
    seen = ", ".join(f"{output.name or 'forward'} {tuple(output.tensor.shape)}" for output in (outer or outputs)[:10])
    raise InputError(
        f"The logits cannot be told: the step calls no cross-entropy on the batch, and {len(outer)} module outputs "
        f"fit its labels (seen: {seen or 'none'}). {_REMEDY}"
    )


def _contains(parent: str, child: str) -> bool:
    return parent != child and (not parent or child.startswith(f"{parent}."))
