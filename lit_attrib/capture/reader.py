"""Deciding which of the tensors that a step touched are its logits and labels, and which task they belong to."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_attrib.capture.watch import Output, StepWatch, contains
from lit_attrib.exceptions import InputError
from lit_attrib.samples.batches import LABEL_KEYS, labels_in, leaves, named, tensors_in
from lit_attrib.tasks import IGNORED, REGRESSION_LOSSES, USE_EXTRACT, Predictions, Regression, Task

Extract = Callable[[Any, Any, Any], tuple[Tensor, ...]]  # logits, labels and, of a regression, any variance


class PredictionReader:
    """Reads predictions from steps that someone else runs, be it a Trainer or an `Evaluator`.

    Run each step inside `watch(...)`, then call `read`. In order, it believes `extract`, a step output with named
    logits, the step's one loss call, and the outermost module output that fits the labels. The first batch settles
    that `route`, the task and how the outputs were made, so that all batches are read alike. A step that
    computes no classification loss is read from its squared or absolute error: always with `regression`, never if that
    is False, and if it is None where the error's targets are no classes.
    """

    def __init__(self, extract: Extract | None = None, *, regression: bool | None = False) -> None:
        self._extract, self._regression = extract, regression
        self.route: Literal["extract", "output", "loss", "forward"] | None = None
        self._task: Task | None = None
        self._only_loss = self._picks_rows = self._may_be_probabilities = False

    def watch(self, module: nn.Module, batch: Any, size: int | None, **options: bool) -> StepWatch:
        """On a copy of ours, the step ends in `LossReached` as soon as the rest of it cannot matter."""
        hooked = module if self.route in (None, "forward") else None
        stop = options.get("on_copy", False) and self.route == "loss" and self._only_loss
        return StepWatch(hooked, size, labels_in(batch), tracing=self.route is None, stop_at_loss=stop, **options)

    def read(self, module: nn.Module, batch: Any, output: Any, watch: StepWatch) -> Predictions:
        if self._regression is None:
            self._regression = any(
                _is_regression(_target_second(call, batch), batch) for call in watch.regression_calls
            )
        calls = distinct_calls(watch.loss_calls or (watch.regression_calls if self._regression else []), watch.size)
        route = self.route or _route(self._extract, output, calls)
        if route == "loss":
            found = _with_missing_labels(_target_second(_the_one(calls), batch), labels_in(batch))
        else:
            found = self._without_loss(module, batch, output, watch, calls[0] if len(calls) == 1 else None)
        if self.route is None:
            self._settle(found, watch, batch)
            self.route = route
        if route == "forward" and self._picks_rows:
            found = _picked_rows(found, watch)
        source = watch.pre_activation(found.logits) if found.pre_activation is None else found.pre_activation
        return replace(found, task=self._task, may_be_probabilities=self._may_be_probabilities, pre_activation=source)

    def _without_loss(
        self, module: nn.Module, batch: Any, output: Any, watch: StepWatch, call: Predictions | None
    ) -> Predictions:
        if self._extract is not None:
            logits, labels, *variance = _checked_pair(self._extract(module, batch, output))
            if variance:
                return Predictions(watch.attached(logits), labels, Regression(), variance=variance[0].expand_as(logits))
        else:
            labels, given = _labels(batch, output, call), named(output, ["logits"])
            logits = _from_forward(watch, labels) if given is None else given
        logits = watch.attached(logits)
        if call is None or call.logits.shape != logits.shape:
            return Predictions(logits, labels)
        if call.ignored_class is not None:
            labels = labels.masked_fill(labels == call.ignored_class, IGNORED)
        return replace(call, logits=logits, labels=labels, pre_activation=None)

    def _settle(self, first: Predictions, watch: StepWatch, batch: Any) -> None:
        making = watch.making_of(first.logits)
        exclusive = making == "softmax" or watch.decided_on is not None
        squashed = making == "sigmoid" or watch.squashed is not None
        nearby = [watch.pre_activation(first.logits), *tensors_in(batch)]
        of_images = any(
            one.ndim == 4 and not one.is_nested and one.shape[2:] == first.logits.shape[1:] for one in nearby
        )
        self._task = first.task or first.with_task(exclusive=exclusive, squashed=squashed, of_images=of_images).task
        self._only_loss = len(watch.loss_calls) == 1
        self._picks_rows = bool(watch.label_rows) and not watch.uses_all_labels
        # These losses take nothing but logits, and the watch has converted the input of binary_cross_entropy.
        scored_as_logits = any(call.logits is first.logits for call in watch.loss_calls)
        scored_as_logits &= first.loss_name != "cross_entropy"
        self._may_be_probabilities = making != "linear" and not scored_as_logits


def distinct_calls(calls: list[Predictions], size: int | None) -> list[Predictions]:
    """The loss calls that have a row per sample, or failing that all; a repeated one counts once."""

    def same(a: Tensor, b: Tensor) -> bool:
        return a is b or (a.shape == b.shape and torch.allclose(a, b.to(a), rtol=0, atol=0, equal_nan=True))

    calls = [call for call in calls if call.logits.ndim]
    distinct: list[Predictions] = []
    for call in [call for call in calls if len(call) == size] or calls:
        if not any(same(call.logits, seen.logits) and same(call.labels, seen.labels) for seen in distinct):
            distinct.append(call)
    return distinct


def step_reorders(predictions: Predictions, batch: Any) -> bool:
    """Whether the labels that the step scored are the batch's in another order."""
    given, scored = labels_in(batch), predictions.labels
    if given is None or given is scored or given.ndim != 1 or given.shape != scored.shape:
        return False
    given = given.to(scored)
    return not torch.equal(given, scored) and torch.equal(given.sort().values, scored.sort().values)


def _route(extract: Extract | None, output: Any, calls: list[Predictions]) -> Any:
    if extract is not None:
        return "extract"
    if (logits := named(output, ["logits"])) is None:
        return "loss" if calls else "forward"
    # Only its loss call shows how a causal language model shifts its labels.
    scored = calls[0].logits if len(calls) == 1 else logits[:0].flatten()
    return "loss" if scored.ndim == logits.ndim == 3 and scored.shape[-1] == logits.shape[-1] else "output"


def _is_regression(call: Predictions, batch: Any) -> bool:
    """Not so a classifier's Brier score, or the reconstruction error of a model that also classifies."""
    given, targets = labels_in(batch), call.labels
    if given is not None and given.numel() not in (targets.numel(), call.logits.numel()):
        return False
    return call.variance is not None or not ((targets == 0) | (targets.abs() == 1)).all()


def _the_one(calls: list[Predictions]) -> Predictions:
    if len(calls) != 1:
        seen = ", ".join(f"{call.loss_name} on {tuple(call.logits.shape)}" for call in calls) or "none"
        raise InputError(
            f"The step must compute one loss on each batch, and computes {len(calls)} ({seen}). {USE_EXTRACT} "
            "For several heads, use one callback each, told apart by name=."
        )
    return calls[0]


def _picked_rows(found: Predictions, watch: StepWatch) -> Predictions:
    """Only the rows whose labels the step looks at, as when a graph's batch also holds the nodes' neighbours."""
    picked = torch.zeros(len(found.labels), dtype=torch.bool, device=found.labels.device)
    masks_only = all(isinstance(key, Tensor) and key.dtype == torch.bool for key in watch.label_rows)
    # With a row for each sample, a slice is more likely a few examples to log than all that is scored.
    if not watch.label_rows or (len(found) == watch.size and not masks_only):
        return found
    for key in watch.label_rows:
        if not isinstance(key, slice | Tensor) or getattr(key, "ndim", 1) != 1:
            return found
        picked[key] = True
    if len(found) != watch.size:
        return found[picked]
    return replace(found, labels=found.labels.masked_fill(~picked.view(-1, *[1] * (found.labels.ndim - 1)), IGNORED))


def _target_second(call: Predictions, batch: Any) -> Predictions:
    """A squared error is symmetric, so people write it either way round."""

    def in_batch(tensor: Tensor) -> bool:
        alike = (leaf for leaf in leaves(batch) if isinstance(leaf, Tensor) and leaf.numel() == tensor.numel())
        return any(torch.equal(leaf.to(tensor).flatten().nan_to_num(), tensor.flatten().nan_to_num()) for leaf in alike)

    if call.loss_name in REGRESSION_LOSSES and in_batch(call.logits) and not in_batch(call.labels):
        return replace(call, logits=call.labels, labels=call.logits)
    return call


def _with_missing_labels(call: Predictions, given: Tensor | None) -> Predictions:
    """A step fills in its NaN labels before the loss, and masks the result. The batch still shows them."""
    if given is None or not given.is_floating_point() or given.shape != call.labels.shape:
        return call
    return replace(call, labels=torch.where(given.isnan().to(call.labels.device), torch.nan, call.labels))


def _checked_pair(pair: Any) -> tuple[Tensor, ...]:
    if not (isinstance(pair, list | tuple) and len(pair) in (2, 3) and all(isinstance(one, Tensor) for one in pair)):
        raise InputError(f"extract must return two tensors, (logits, labels), not this {type(pair).__name__}.")
    return tuple(pair)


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
    if logits.shape == labels.shape or (logits.ndim > 3 and labels.shape == logits[:, :1].shape):
        return True
    shape = labels.shape[:1] if labels.shape[1:] == (1,) and logits.ndim == 2 else labels.shape
    return shape in (logits.shape[:-1], logits.shape[:1] + logits.shape[2:])
