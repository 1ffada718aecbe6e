"""Watching one step of an unchanged module for what it scores."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from lit_attrib.capture.predictions import IGNORED, REGRESSION_LOSSES, Predictions, as_logits
from lit_attrib.samples.batches import named

# For each loss, the arguments that a per-sample loss must keep.
_LOSSES: dict[Callable[..., Tensor], tuple[str, ...]] = {
    F.cross_entropy: ("weight", "label_smoothing"),
    F.nll_loss: ("weight",),
    F.binary_cross_entropy_with_logits: ("pos_weight",),
    F.binary_cross_entropy: (),
}
_REGRESSION_LOSSES = {getattr(F, name): options for name, options in REGRESSION_LOSSES.items()}
_SIGNATURES = {loss: inspect.signature(loss) for loss in _LOSSES | _REGRESSION_LOSSES}
# What steps do to their logits to get them into a loss.
_REGROUPINGS = {Tensor.view, Tensor.reshape, Tensor.flatten, torch.reshape, torch.flatten, Tensor.__getitem__}
_DECISIONS = {F.softmax, F.log_softmax} | {
    getattr(home, name) for home in (torch, Tensor) for name in ("argmax", "max", "topk", "softmax", "log_softmax")
}
_SIGMOIDS = {torch.sigmoid, Tensor.sigmoid}
_WATCHED = {*_SIGNATURES, *_REGROUPINGS, *_DECISIONS, *_SIGMOIDS}


class LossReached(BaseException):
    """Ends a step at its loss call. It is no Exception, so that the step's own handlers let it through."""


@dataclass(frozen=True, eq=False)
class Output:
    """What a module or one of its submodules returned; the name of the module itself is empty."""

    name: str
    tensor: Tensor


class StepWatch(TorchFunctionMode):
    """While entered, collects the calls to classification losses and the outputs of `module`'s submodules.

    Hooks alone would miss `self.model.forward(x)` and averaged forwards; a loss call shows the very tensor that was
    scored. With `stop_at_loss` the first one raises `LossReached`, which skips the step's logging and metrics.
    """

    def __init__(self, module: nn.Module | None, size: int | None, *, stop_at_loss: bool = False) -> None:
        super().__init__()
        self.size = size  # the number of samples in the batch, if that is known
        self.loss_calls: list[Predictions] = []
        self.regression_calls: list[Predictions] = []
        self.outputs: list[Output] = []
        self.decided_on: Tensor | None = None  # what the step first took a class from, after its last layer
        self.saw_sigmoid = False
        self._module, self._stop_at_loss = module, stop_at_loss
        self._origins = WeakIdKeyDictionary()
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        # Compiled code would hide its loss call and skip our hooks.
        self._undo.enter_context(torch.compiler.set_stance("force_eager"))
        for name, child in () if self._module is None else self._module.named_modules():
            if not isinstance(child, torch.jit.ScriptModule):
                self._undo.enter_context(child.register_forward_hook(partial(self._note_output, name)))
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._undo.close()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _WATCHED:  # nearly every call of a step comes this way
            return func(*args, **kwargs)
        if func in _LOSSES:
            self._note_loss(func, _SIGNATURES[func].bind(*args, **kwargs).arguments)
        elif func in _REGRESSION_LOSSES:
            given = _SIGNATURES[func].bind(*args, **kwargs).arguments
            options = {name: given[name] for name in _REGRESSION_LOSSES[func] if name in given}
            self.regression_calls.append(Predictions(given["input"], given["target"], func.__name__, options))
        elif func in _DECISIONS and self.decided_on is None and args and args[0].ndim == 2:
            self.decided_on = args[0] if args[0].is_floating_point() else None
        elif func in _SIGMOIDS:
            self.saw_sigmoid = True
        result = func(*args, **kwargs)
        if func in _REGROUPINGS and args and result is not args[0] and result.is_floating_point():
            mask = args[1] if func is Tensor.__getitem__ else None
            if mask is None or (isinstance(mask, Tensor) and mask.dtype == torch.bool):
                self._origins[result] = args[0], mask
        return result

    def _note_loss(self, loss: Callable[..., Tensor], arguments: dict[str, Any]) -> None:
        scored, labels = arguments["input"], arguments["target"]
        if self.size == 1 and not scored.ndim:  # a bare squeeze() has taken the batch's axis too
            scored, labels = scored.reshape(1), labels.reshape(1)
        binary = loss in (F.binary_cross_entropy, F.binary_cross_entropy_with_logits)
        if not binary and (ignored := arguments.get("ignore_index", IGNORED)) != IGNORED:
            labels = labels.long().masked_fill(labels == ignored, IGNORED)
        call = Predictions(scored, labels, loss.__name__, {name: arguments.get(name) for name in _LOSSES[loss]})
        if not binary and scored.ndim == 3 and labels.ndim == 2:
            call = replace(call, logits=scored.movedim(1, -1))
        else:
            call = self._by_sample(call)
        if loss is F.binary_cross_entropy:
            call = replace(call, logits=as_logits(call.logits, exclusive=False))
        self.loss_calls.append(call)
        if self._stop_at_loss:
            raise LossReached

    def _by_sample(self, call: Predictions) -> Predictions:
        """Undo the flattening and masking that led up to a loss, so that each row is a sample again."""
        logits, labels = call.logits, call.labels
        class_axes = logits.ndim - labels.ndim  # 1 if a label picks a class, 0 if each logit has its own
        while logits in self._origins:
            source, mask = self._origins[logits]
            shape = source.shape[: source.ndim - class_axes]
            if (mask is None and len(logits) == self.size) or (class_axes and source.shape[-1] != logits.shape[-1]):
                break
            if mask is None:
                logits, labels = source, labels.reshape(shape)
            else:
                missing = labels.new_full(
                    shape, IGNORED, dtype=torch.float64 if labels.is_floating_point() else torch.long
                )
                logits, labels = source, missing.index_put((mask.to(labels.device),), labels.to(missing))
        return replace(call, logits=logits, labels=labels) if logits.shape[:1] == (self.size,) else call

    def _note_output(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        logits = output if isinstance(output, Tensor) else named(output, ["logits"])
        found = [logits] if logits is not None else output if isinstance(output, list | tuple) else []
        # An output inside this one can only matter if this one has no row per sample. Dropping them frees activations.
        kept = [item for item in found if isinstance(item, Tensor) and item.is_floating_point() and 0 < item.ndim < 5]
        if any(item.ndim > 1 for item in kept):
            self.decided_on = None
            self.outputs = [inner for inner in self.outputs if not contains(name, inner.name)]
        self.outputs += [Output(name, item) for item in kept]


def contains(parent: str, child: str) -> bool:
    return parent != child and (not parent or child.startswith(f"{parent}."))
