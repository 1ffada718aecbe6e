"""Finding out, from one small batch, how each parameter's per-sample gradient can be had."""

import logging
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from lit_attrib.attribution.layers import Call, is_affine, once_per_sample, side_by_side, size_of, tapped, trainable
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.view import View
from lit_attrib.exceptions import InputError, listed

log = logging.getLogger(__name__)

_SAMPLES = 3
_NUMBERS = 2**25  # in one batch's gradients of one layer
_REST_BATCH = 8


@dataclass(frozen=True)
class ParameterGroups:
    """A module's trainable parameters, from the cheapest to the dearest. All map a name to what it names.

    Attributes:
        factored: Linear layers that see one row per sample. Their gradients are outer products, never formed.
        layered: Other layers that are called once, with the batch first, and whose weights are used nowhere else.
        rest: Any other parameter. These take a backward pass for each sample.
        batched: Whether this was seen on several samples. One cannot show which axis is the batch.
        is_linear: Whether all that trains is one linear layer, which gives the logits.
    """

    factored: dict[str, nn.Module]
    layered: dict[str, nn.Module]
    rest: dict[str, nn.Parameter]
    batched: bool
    is_linear: bool

    @property
    def most_samples(self) -> int:
        """The largest batch to differentiate. The cost per sample of `rest` grows with the batch."""
        widest = max([1, *map(size_of, self.layered.values()), sum(map(torch.numel, self.rest.values()))])
        return max(1, min(_NUMBERS // widest, _REST_BATCH if self.rest else _NUMBERS)) if self.batched else 1

    @property
    def unfactored_size(self) -> int:
        return sum(map(size_of, self.layered.values())) + sum(map(torch.numel, self.rest.values()))

    @property
    def size(self) -> int:
        return sum(map(size_of, self.factored.values())) + self.unfactored_size

    @classmethod
    @torch.enable_grad()
    def of(cls, evaluator: Evaluator, view: View) -> Self:
        module, parameters = evaluator.module, trainable(evaluator.module)
        if not parameters:
            raise InputError("The module has no parameter that requires a gradient. Call unfreeze() on it.")
        leaves = {name: layer for name, layer in module.named_modules() if _can_be_tapped(layer)}
        with tapped(list(leaves.values())) as calls:
            few = view.picked(torch.arange(min(_SAMPLES, len(view))))
            logits = next(evaluator.predictions(few)).logits
        if not logits.requires_grad:
            raise InputError("The logits carry no gradient. Remove no_grad or detach from the step, or pass extract=.")
        values = logits.sin().reshape(len(logits), -1).sum(dim=1)  # any function whose gradient is rarely zero
        found = {name: _call(layer, calls[layer], values) for name, layer in leaves.items()}
        layers = {name: call for name, call in found.items() if call is not None}
        factored = {name: call.layer for name, call in layers.items() if is_affine(call.layer) and call.given.ndim == 2}
        layered = {name: call.layer for name, call in layers.items() if name not in factored}

        gradients = torch.autograd.grad(values.sum(), list(parameters.values()), allow_unused=True)
        if unused := [name for name, gradient in zip(parameters, gradients, strict=True) if gradient is None]:
            log.warning("The logits do not depend on %s, so attribution leaves that out.", listed(unused))
        taken = {id(parameter) for call in layers.values() for parameter in call.layer.parameters()}
        rest = {name: p for name, p in parameters.items() if name not in unused and id(p) not in taken}
        alone = [calls[layer][0][1] for layer in factored.values()] if len(layers) == 1 and not rest else []
        return cls(factored, layered, rest, len(values) > 1, any(_same_classes(output, logits) for output in alone))


def _can_be_tapped(layer: nn.Module) -> bool:
    return bool(size_of(layer)) and not [*layer.children()] and not isinstance(layer, torch.jit.ScriptModule)


def _call(layer: nn.Module, calls: list[tuple[Tensor, Tensor]], values: Tensor) -> Call | None:
    """The layer's call, if that gives the right gradients: weighted, they must add up to the weighted sum's."""
    if not once_per_sample(calls, len(values)) or not calls[0][1].requires_grad:
        return None
    (given, output), weights, own = calls[0], torch.arange(1, len(values) + 1).to(values), trainable(layer)
    try:
        (gradient,) = torch.autograd.grad(values.sum(), output, retain_graph=True)
        call = Call(layer, given.detach(), gradient)
        found = weights.to(gradient) @ call.per_sample()
        expected = torch.autograd.grad(weights @ values, list(own.values()), retain_graph=True)
    except (RuntimeError, ValueError):  # its output is unused, or vmap cannot run it
        return None
    wanted = side_by_side(layer, dict(zip(own, expected, strict=True)))
    tolerance = max(1e-3, 4 * torch.finfo(wanted.dtype).eps)
    return call if (found - wanted).norm() <= tolerance * wanted.norm() else None


def _same_classes(output: Tensor, logits: Tensor) -> bool:
    """Equal but for a shift of each row, as after a log-softmax."""
    if output.numel() != logits.numel():
        return False
    shift = logits.reshape(output.shape).float() - output.float()
    return bool((shift - (shift[:, :1] if shift.shape[1] > 1 else 0)).abs().max() < 1e-3)
