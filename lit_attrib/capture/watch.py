"""Watching one step of an unchanged module for what it scores."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_attrib.capture.batches import named
from lit_attrib.capture.predictions import Predictions

# For each loss, the arguments that a per-sample loss must keep.
_LOSSES: dict[Callable[..., Tensor], tuple[str, ...]] = {
    F.cross_entropy: ("weight", "label_smoothing"),
    F.nll_loss: ("weight",),
    F.binary_cross_entropy_with_logits: ("pos_weight",),
    F.binary_cross_entropy: (),
}
_SIGNATURES = {loss: inspect.signature(loss) for loss in _LOSSES}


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

    def __init__(self, module: nn.Module | None, *, stop_at_loss: bool = False) -> None:
        super().__init__()
        self.loss_calls: list[Predictions] = []
        self.outputs: list[Output] = []
        self._module, self._stop_at_loss = module, stop_at_loss
        self._hooks = ExitStack()

    def __enter__(self) -> Self:
        for name, child in () if self._module is None else self._module.named_modules():
            if not isinstance(child, torch.jit.ScriptModule):
                self._hooks.enter_context(child.register_forward_hook(partial(self._note_output, name)))
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        self._hooks.close()
        super().__exit__(*error)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _LOSSES:
            self._note_loss(func, _SIGNATURES[func].bind(*args, **kwargs).arguments)
        return func(*args, **kwargs)

    def _note_loss(self, loss: Callable[..., Tensor], arguments: dict[str, Any]) -> None:
        scored = arguments["input"]
        if loss is F.binary_cross_entropy:
            scored = torch.logit(scored.double(), eps=1e-15)
        # Log-probabilities, which nll_loss takes, are logits already.
        options = {name: arguments.get(name) for name in _LOSSES[loss]}
        self.loss_calls.append(Predictions(scored, arguments["target"], options))
        if self._stop_at_loss:
            raise LossReached

    def _note_output(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        logits = output if isinstance(output, Tensor) else named(output, ["logits"])
        found = [logits] if logits is not None else output if isinstance(output, list | tuple) else []
        self.outputs += [Output(name, item) for item in found if isinstance(item, Tensor) and item.is_floating_point()]
