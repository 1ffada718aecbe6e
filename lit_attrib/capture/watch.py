"""Watching one step of an unchanged module for what it scores, and how it made that."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from lit_attrib.samples.batches import named
from lit_attrib.tasks import BINARY_LOSSES, IGNORED, REGRESSION_LOSSES, Predictions, as_logits, require_classes

Making = Literal["linear", "softmax", "sigmoid", "other"]  # "other" may lead to probabilities, by an exp or a clamp


def _functions(names: str, homes: tuple[Any, ...] = (torch, Tensor, F)) -> set[Callable[..., Any]]:
    return {getattr(home, name) for home in homes for name in names.split() if callable(getattr(home, name, None))}


# For each loss, the arguments that a per-sample loss must keep.
_LOSSES: dict[Callable[..., Tensor], tuple[str, ...]] = {
    F.cross_entropy: ("weight", "label_smoothing"),
    F.nll_loss: ("weight",),
    F.binary_cross_entropy_with_logits: ("pos_weight",),
    F.binary_cross_entropy: (),
}
_REGRESSION_LOSSES = {getattr(F, name): options for name, options in REGRESSION_LOSSES.items()}
_SIGNATURES = {loss: inspect.signature(loss) for loss in _LOSSES | _REGRESSION_LOSSES}
# What steps do to their logits to get them into a loss, or out of the step.
_REGROUPINGS = _functions("view reshape flatten __getitem__")
_CONVERSIONS = _functions("detach clone contiguous cpu to float double", (Tensor,))
_ACTIVATIONS = _functions("softmax log_softmax sigmoid logsigmoid log squeeze")
_DECISIONS = _functions("argmax max topk softmax log_softmax logsumexp")
_SIGMOIDS = _functions("sigmoid logsigmoid")
_TO_NUMPY = _functions("numpy __array__", (Tensor,))
_WATCHED = {*_SIGNATURES, *_REGROUPINGS, *_CONVERSIONS, *_ACTIVATIONS, *_DECISIONS, *_TO_NUMPY}
_MAKINGS: dict[Callable[..., Any], Making] = {
    **dict.fromkeys(_functions("linear bilinear conv1d conv2d conv3d matmul mm bmm addmm einsum"), "linear"),
    **dict.fromkeys(_functions("softmax log_softmax"), "softmax"),
    **dict.fromkeys(_functions("sigmoid sigmoid_ hardsigmoid"), "sigmoid"),
    **dict.fromkeys(_functions("exp clamp clamp_ clip hardtanh tanh"), "other"),
}
_LOOKS = {"__get__", "__getitem__", "__len__", "size", "dim", "numel"}
_COMPARISONS = {"eq", "ne", "ge", "gt", "le", "lt", "__eq__", "__ne__", "__ge__", "__gt__", "__le__", "__lt__"}


class LossReached(BaseException):
    """Ends a step at its loss. It is no Exception, so that the step's own handlers let it through."""


@dataclass(frozen=True, eq=False)
class Output:
    """What a module or one of its submodules returned; the name of the module itself is empty."""

    name: str
    tensor: Tensor
    has_weights: bool


class StepWatch(TorchFunctionMode):
    """While entered, collects the calls to the losses that we know, and the outputs of `module`'s submodules.

    Hooks alone would miss `self.model.forward(x)` and averaged forwards; a loss call shows the very tensor that was
    scored.

    Args:
        module: None if its outputs are not needed.
        size: The number of samples in the batch, if that is known.
        labels: The batch's own, to see which of their rows the step picks.
        tracing: Also follow every operation, to tell how the outputs were made. That is slow, so it is done once.
        stop_at_loss: End the step at its first loss call, which skips its logging and metrics.
        on_copy: The step runs on a copy of ours, and is helped over what would fail there.
        keep_gradients: Record gradients also where the step switches them off.
    """

    def __init__(
        self,
        module: nn.Module | None,
        size: int | None,
        labels: Tensor | None = None,
        *,
        tracing: bool = False,
        stop_at_loss: bool = False,
        on_copy: bool = False,
        keep_gradients: bool = False,
    ) -> None:
        super().__init__()
        self.size = size
        self.loss_calls: list[Predictions] = []
        self.regression_calls: list[Predictions] = []
        self.outputs: list[Output] = []
        self.decided_on: Tensor | None = None  # what the step first took a class from, after its last layer
        self.squashed: Tensor | None = None  # and what it first took a sigmoid of
        self.label_rows: list[Any] = []  # each slice, mask or index by which it picked among the labels
        self.uses_all_labels = False  # known only when tracing
        self._module, self._labels, self._tracing = module, labels, tracing
        self._stop_at_loss, self._on_copy, self._keep_gradients = stop_at_loss, on_copy, keep_gradients
        self._origins, self._makings = WeakIdKeyDictionary(), WeakIdKeyDictionary()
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

    def making_of(self, tensor: Tensor) -> Making | None:
        """The last operation on the way to `tensor` that decides its range. None if tracing saw none."""
        return self._makings.get(tensor)

    def attached(self, tensor: Tensor) -> Tensor:
        """`tensor` as it was before the step detached it."""
        source = tensor
        while not source.requires_grad and source in self._origins and self._origins[source][0] in _CONVERSIONS:
            source = self._origins[source][1]
        return source if source.requires_grad else tensor

    def pre_activation(self, tensor: Tensor) -> Tensor:
        """What `tensor` was reshaped or squashed from. A loss has its curvature there, and none in a log-softmax."""
        found = tensor
        while tensor in self._origins:
            tensor = self._origins[tensor][1]
            found = tensor if tensor.shape[:1] == (self.size,) else found
        return found

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._keep_gradients and not torch.is_grad_enabled() and _is_computation(func, args):
            with torch.inference_mode(False), torch.enable_grad():
                return self.__torch_function__(func, types, args, kwargs)
        result = self._watched(func, args, kwargs) if func in _WATCHED else func(*args, **kwargs)
        if self._tracing:
            self._trace(func, [*args, *kwargs.values()], result)
        return result

    def _watched(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if func in _SIGNATURES:
            given = _SIGNATURES[func].bind(*args, **kwargs).arguments
            if func in _LOSSES:
                self._note_loss(func, given)
            else:
                self._note_error(func, given)
            return func(**given)
        if not args or not isinstance(source := args[0], Tensor):
            return func(*args, **kwargs)
        if func in _TO_NUMPY:  # which a Trainer's validation allows, since it records no gradients
            return func(source.detach() if self._on_copy else source, *args[1:], **kwargs)
        key = args[1] if func is Tensor.__getitem__ else None
        if source is self._labels and key is not None:
            self.label_rows.append(key)
        elif func in _DECISIONS and self.decided_on is None and source.ndim == 2 and source.is_floating_point():
            self.decided_on = source
        elif func in _SIGMOIDS and self.squashed is None:
            self.squashed = source
        result = func(*args, **kwargs)
        undoable = key is None or (isinstance(key, Tensor) and key.dtype == torch.bool)
        followed = undoable and (func not in _DECISIONS or func in _ACTIVATIONS)
        if followed and result is not source and result.is_floating_point():
            self._origins[result] = func, source, key
        return result

    def _trace(self, func: Callable[..., Any], given: list[Any], result: Any) -> None:
        tensors, name = tensors_among(given), getattr(func, "__name__", "")
        if name not in _LOOKS and not (name in _COMPARISONS and len(tensors) == 1):
            self.uses_all_labels |= any(tensor is self._labels for tensor in tensors)
        inherited = [self._makings[tensor] for tensor in tensors if tensor in self._makings]
        making = _MAKINGS.get(func) or next((kind for kind in inherited if kind != "linear"), None)
        if making or inherited:
            for output in tensors_among([result]):
                self._makings[output] = making or "linear"

    def _note_loss(self, loss: Callable[..., Tensor], arguments: dict[str, Any]) -> None:
        scored, labels = arguments["input"], arguments["target"]
        if self.size == 1 and not scored.ndim:  # a bare squeeze() has taken the batch's axis too
            scored, labels = scored.reshape(1), labels.reshape(1)
        options = {name: arguments.get(name) for name in _LOSSES[loss]}
        call = Predictions(scored, labels, None, loss.__name__, options, pre_activation=self.pre_activation(scored))
        if loss.__name__ not in BINARY_LOSSES and not labels.is_floating_point():
            ignored = arguments.get("ignore_index", IGNORED)
            labels = labels.long().masked_fill(labels == ignored, IGNORED) if ignored != IGNORED else labels
            call = replace(call, labels=labels, ignored_class=ignored if ignored >= 0 else None)
            if self._on_copy:  # torch would refuse these with a bare IndexError, or on a GPU with a crash
                require_classes(labels, labels.long() >= (classes := scored.shape[min(1, scored.ndim - 1)]), classes)
                arguments.update(target=labels.long().masked_fill(labels < 0, IGNORED), ignore_index=IGNORED)
        if loss.__name__ not in BINARY_LOSSES and scored.ndim == 3 and labels.ndim == 2:
            call = replace(call, logits=scored.movedim(1, -1))
        else:
            call = self._by_sample(call)
        if loss is F.binary_cross_entropy:
            call = replace(call, logits=as_logits(call.logits, exclusive=False))
        self.loss_calls.append(call)
        if self._stop_at_loss:
            raise LossReached

    def _note_error(self, loss: Callable[..., Tensor], arguments: dict[str, Any]) -> None:
        options = {name: arguments[name] for name in _REGRESSION_LOSSES[loss] if name in arguments}
        outputs, labels = arguments["input"], arguments["target"]
        # A bare squeeze() takes the axis of a batch of one too.
        squeezed = labels.shape == (1, *outputs.shape) and "var" not in arguments
        if self.size == 1 and (squeezed or (not outputs.ndim and labels.numel() == 1)):
            outputs = outputs[None]
            labels = labels.reshape(outputs.shape)
        call = Predictions(outputs, labels, None, loss.__name__, options)
        if "var" in arguments:
            variance = torch.as_tensor(arguments["var"], device=outputs.device)
            variance = variance[..., None] if 0 < variance.ndim < outputs.ndim else variance
            call = replace(call, variance=variance if variance.shape == outputs.shape else variance.expand_as(outputs))
        elif outputs.ndim and outputs.shape == call.labels.shape and call.labels.is_floating_point():
            call = self._by_sample(call, unknown=torch.nan)
        self.regression_calls.append(call)

    def _by_sample(self, call: Predictions, unknown: float = IGNORED) -> Predictions:
        """Undo the flattening and masking that led up to a loss, so that each row is a sample again."""
        logits, labels = call.logits, call.labels
        class_axes = logits.ndim - labels.ndim  # 1 if a label picks a class, 0 if each logit has its own
        while logits in self._origins and self._origins[logits][0] in _REGROUPINGS:
            _, source, mask = self._origins[logits]
            shape = source.shape[: source.ndim - class_axes]
            were_maps = not class_axes and source.ndim > 3 and source.shape[2:].numel() > 1
            has_samples = mask is None and len(logits) == self.size and not were_maps
            if has_samples or (class_axes and source.shape[-1] != logits.shape[-1]):
                break
            if mask is None:
                logits, labels = source, labels.reshape(shape)
            else:
                labels = labels if labels.is_floating_point() else labels.long()
                logits, labels = source, labels.new_full(shape, unknown).index_put((mask.to(labels.device),), labels)
        if class_axes and logits.ndim > max(3, call.logits.ndim):  # maps have their classes last only to be flattened
            logits = logits.movedim(-1, 1)
        return replace(call, logits=logits, labels=labels) if logits.shape[:1] == (self.size,) else call

    def _note_output(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        logits = output if isinstance(output, Tensor) else named(output, ["logits"])
        found = [logits] if logits is not None else output if isinstance(output, list | tuple) else []
        # An output inside this one can only matter if this one has no row per sample. Dropping them frees activations.
        kept = [item for item in found if isinstance(item, Tensor) and item.is_floating_point() and 0 < item.ndim < 6]
        if any(item.ndim > 1 for item in kept):
            self.decided_on = self.squashed = None
            self.outputs = [inner for inner in self.outputs if not contains(name, inner.name)]
        self.outputs += [Output(name, item, next(module.parameters(), None) is not None) for item in kept]


def tensors_among(arguments: Iterable[Any]) -> list[Tensor]:
    """Of a torch function, which nests them at most one list deep. A pytree walk would slow every operation down."""
    inner = (one for argument in arguments for one in (argument if isinstance(argument, list | tuple) else [argument]))
    return [one for one in inner if isinstance(one, Tensor)]


def contains(parent: str, child: str) -> bool:
    return parent != child and (not parent or child.startswith(f"{parent}."))


def _is_computation(func: Callable[..., Any], args: Any) -> bool:
    """Not so a switch of the gradient mode, or an edit in place, which autograd may refuse."""
    name = getattr(func, "__name__", "")
    in_place = name.startswith(("__i", "__set")) or (name.endswith("_") and not name.endswith("__"))
    return name != "_set_grad_enabled" and not (in_place and args and getattr(args[0], "is_leaf", False))
