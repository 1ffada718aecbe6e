"""Deciding which of the tensors that a step touched are its logits and labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_attrib.capture.predictions import REGRESSION_LOSSES, Predictions
from lit_attrib.capture.watch import Output, StepWatch, contains
from lit_attrib.exceptions import InputError
from lit_attrib.samples.batches import LABEL_KEYS, labels_in, leaves, named

Extract = Callable[[Any, Any, Any], tuple[Tensor, Tensor]]
USE_EXTRACT = "Pass extract=, a function (module, batch, step_output) -> (logits, labels)."


class PredictionReader:
    """Reads predictions from steps that someone else runs, be it a Trainer or an `Evaluator`.

    Run each step inside `watch(module, size)`, then call `read`. In order, it believes `extract`, a step output with
    named logits, the step's one loss call, and the outermost module output that fits the labels. The first batch
    settles the `route`, so that all batches are read alike. With `regression`, a step that computes no
    classification loss may be read from its squared or absolute error.
    """

    def __init__(self, extract: Extract | None = None, *, regression: bool = False) -> None:
        self._extract, self._regression = extract, regression
        self.route: Literal["extract", "output", "loss", "forward"] | None = "extract" if extract else None
        self._only_loss = False

    def watch(self, module: nn.Module, size: int | None, *, may_stop: bool = False) -> StepWatch:
        """With `may_stop`, the step ends in `LossReached` as soon as the rest of it cannot matter."""
        hooked = module if self.route in (None, "forward") else None
        return StepWatch(hooked, size, stop_at_loss=may_stop and self.route == "loss" and self._only_loss)

    def read(self, module: nn.Module, batch: Any, output: Any, watch: StepWatch) -> Predictions:
        calls = _distinct(watch.loss_calls or (watch.regression_calls if self._regression else []), watch.size)
        if self.route is None:
            self.route = "output" if named(output, ["logits"]) is not None else "loss" if calls else "forward"
            self._only_loss = len(watch.loss_calls) == 1
        if self.route == "loss":
            if len(calls) != 1:
                seen = ", ".join(f"{call.loss_name} on {tuple(call.logits.shape)}" for call in calls) or "none"
                raise InputError(
                    f"The step must compute one loss on each batch, and computes {len(calls)} ({seen}). {USE_EXTRACT} "
                    "For several heads, use one callback each, told apart by name=."
                )
            return _with_missing_labels(_target_second(calls[0], batch), labels_in(batch))

        call = calls[0] if len(calls) == 1 else None
        if self._extract is not None:
            logits, labels = _checked_pair(self._extract(module, batch, output))
        else:
            labels, given = _labels(batch, output, call), named(output, ["logits"])
            logits = _from_forward(watch, labels) if given is None else given
        if call is not None and call.logits.shape == logits.shape:
            return replace(call, logits=logits, labels=labels)
        return Predictions(logits, labels)


def _distinct(calls: list[Predictions], size: int | None) -> list[Predictions]:
    """The loss calls that have a row per sample, or failing that all; a repeated one counts once."""
    calls = [call for call in calls if call.logits.ndim]
    distinct: list[Predictions] = []
    for call in [call for call in calls if len(call.logits) == size] or calls:
        if not any(call.logits.is_set_to(seen.logits) and torch.equal(call.labels, seen.labels) for seen in distinct):
            distinct.append(call)
    return distinct


def _target_second(call: Predictions, batch: Any) -> Predictions:
    """A squared error is symmetric, so people write it either way round."""

    def in_batch(tensor: Tensor) -> bool:
        alike = (leaf for leaf in leaves(batch) if isinstance(leaf, Tensor) and leaf.numel() == tensor.numel())
        return any(torch.equal(leaf.to(tensor).flatten(), tensor.flatten()) for leaf in alike)

    if call.loss_name in REGRESSION_LOSSES and in_batch(call.logits) and not in_batch(call.labels):
        return replace(call, logits=call.labels, labels=call.logits)
    return call


def _with_missing_labels(call: Predictions, given: Tensor | None) -> Predictions:
    """A step fills in its NaN labels before the loss, and masks the result. The batch still shows them."""
    if given is None or not given.is_floating_point() or given.shape != call.labels.shape:
        return call
    return replace(call, labels=torch.where(given.isnan().to(call.labels.device), torch.nan, call.labels))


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
        f"any of the keys {', '.join(LABEL_KEYS)}. {USE_EXTRACT}"
    )


def _from_forward(watch: StepWatch, labels: Tensor) -> Tensor:
    output, decided_on = _outermost(watch.outputs, labels), watch.decided_on
    # After a functional head, such as similarities to prototypes, the last layer's output is only features.
    if decided_on is not None and _fits(decided_on, labels) and decided_on.shape[-1] != output.shape[-1]:
        return decided_on
    return output


def _outermost(outputs: list[Output], labels: Tensor) -> Tensor:
    fitting = [output for output in outputs if _fits(output.tensor, labels)]
    outer = [output for output in fitting if not any(contains(other.name, output.name) for other in fitting)]
    if len({id(output.tensor) for output in outer}) == 1:
        return outer[0].tensor
    seen = ", ".join(f"{output.name or 'forward'} {tuple(output.tensor.shape)}" for output in (outer or outputs)[:10])
    raise InputError(
        f"The logits cannot be told: the step calls no cross-entropy on the batch, and {len(outer)} module outputs "
        f"fit its labels {tuple(labels.shape)} (seen: {seen or 'none'}). {USE_EXTRACT}"
    )


def _fits(logits: Tensor, labels: Tensor) -> bool:
    if logits.shape == labels.shape:
        return True
    shape = labels.shape[:1] if labels.shape[1:] == (1,) and logits.ndim == 2 else labels.shape
    return shape in (logits.shape[:-1], logits.shape[:1] + logits.shape[2:])
