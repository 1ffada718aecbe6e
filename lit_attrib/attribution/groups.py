"""Finding out, from one small batch, how each parameter's per-sample gradient can be had."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from lit_attrib.attribution.layers import Call, is_affine, once_per_sample, side_by_side, size_of, tapped, trainable
from lit_attrib.capture.losses import Loss
from lit_attrib.exceptions import InputError
from lit_attrib.samples.samples import Samples

_SAMPLES = 3
_NUMBERS = 2**25  # in one batch's gradients of one layer
_REST_BATCH = 8
LARGE = 2**23  # weights
_MANY_OUTPUTS = 2**12  # of a sample, from which on a batch's fixed cost is small beside a sample's


@dataclass(frozen=True)
class ParameterGroups:
    """A module's trainable parameters, from the cheapest to the dearest. All map a name to what it names.

    Attributes:
        factored: Linear layers that see one row per sample. Their gradients are outer products, never formed.
        layered: Other layers that are called once, with the batch first, and whose weights are used nowhere else.
        rest: Any other parameter. These take a backward pass for each sample.
        dormant: Parameters that the loss has not depended on so far, such as those of a branch that few samples take.
        idle: For each layer, an input and an output gradient that give one row of zeros.
        batched: Whether this was seen on several samples. One cannot show which axis is the batch.
        is_linear: Whether all that trains is one linear layer, which gives the logits.
        outputs: How many numbers the loss takes from the model for one sample.
    """

    factored: dict[str, nn.Module]
    layered: dict[str, nn.Module]
    rest: dict[str, nn.Parameter]
    dormant: dict[str, nn.Parameter]
    idle: dict[str, tuple[Tensor, Tensor]]
    batched: bool
    is_linear: bool
    outputs: int

    @property
    def most_samples(self) -> int:
        """The largest batch to differentiate. The cost per sample of `rest` grows with the batch."""
        widest = max([1, *map(size_of, self.layered.values()), sum(map(torch.numel, self.rest.values()))])
        most = _NUMBERS if not self.rest else _REST_BATCH if self.outputs < _MANY_OUTPUTS else 2
        return max(2, min(_NUMBERS // widest, most)) if self.batched else 1

    @property
    def unfactored_size(self) -> int:
        return sum(map(size_of, self.layered.values())) + sum(map(torch.numel, self.rest.values()))

    @property
    def size(self) -> int:
        return sum(map(size_of, self.factored.values())) + self.unfactored_size

    @property
    def large(self) -> dict[str, nn.Module]:
        """The affine layers among `layered`, if they are together so large that their gradients are best not formed."""
        affine = {name: layer for name, layer in self.layered.items() if is_affine(layer)}
        return affine if sum(map(size_of, affine.values())) > LARGE else {}

    def with_rest(self, names: Sequence[str], module: nn.Module) -> Self:
        """With the parameters `names`, and the layers that hold them, moved to `rest`."""
        moved = {name: module.get_parameter(name) for name in names}
        owners = {name.rpartition(".")[0] for name in names}
        return replace(
            self,
            factored={name: layer for name, layer in self.factored.items() if name not in owners},
            layered={name: layer for name, layer in self.layered.items() if name not in owners},
            rest=self.rest | moved,
            dormant={name: parameter for name, parameter in self.dormant.items() if name not in moved},
            is_linear=False,
        )

    @classmethod
    @torch.enable_grad()
    def of(cls, loss: Loss, train: Samples) -> Self:
        """Layers that are called, and that the loss does not depend on, are frozen."""
        module = loss.evaluator.module
        parameters, batch = trainable(module), next(loss.arranged(train.spread(_SAMPLES)).batches())
        leaves = {name: layer for name, layer in module.named_modules() if _can_be_tapped(layer)}
        loss.evaluator.begin()
        with tapped(list(leaves.values())) as calls:
            heads = loss.score(batch).heads
        if not all(head.requires_grad for head in heads):
            raise InputError("The logits carry no gradient. Call unfreeze() on the module, or pass extract=.")
        # Any function whose gradient is rarely zero.
        values = torch.cat([head.nan_to_num(0, 0, 0).sin().reshape(batch.size, -1) for head in heads], 1).sum(dim=1)
        found = {name: _call(layer, calls[layer], values) for name, layer in leaves.items()}
        layers = {name: call for name, call in found.items() if call is not None}
        factored = {name: call.layer for name, call in layers.items() if is_affine(call.layer) and call.given.ndim == 2}
        layered = {name: call.layer for name, call in layers.items() if name not in factored}

        gradients = torch.autograd.grad(values.sum(), list(parameters.values()), allow_unused=True)
        unused = {
            name: p for (name, p), gradient in zip(parameters.items(), gradients, strict=True) if gradient is None
        }
        passed_over = [layer for layer in leaves.values() if calls[layer]]
        for_good = {id(parameter) for layer in passed_over for parameter in layer.parameters(recurse=False)}
        for parameter in unused.values():
            parameter.requires_grad_(id(parameter) not in for_good)
        taken = {id(parameter) for call in layers.values() for parameter in call.layer.parameters()}
        rest = {name: p for name, p in parameters.items() if name not in unused and id(p) not in taken}
        idle = {
            name: (torch.zeros_like(call.given[:1]), torch.zeros_like(call.gradient[:1]))
            for name, call in layers.items()
        }
        alone = [calls[layer][0][1] for layer in factored.values()] if len(layers) == 1 and not rest else []
        linear = len(heads) == 1 and any(_same_classes(output, heads[0]) for output in alone)
        return cls(
            factored, layered, rest, unused, idle, batch.size > 1, linear, sum(head[0].numel() for head in heads)
        )


def _can_be_tapped(layer: nn.Module) -> bool:
    return bool(size_of(layer)) and not [*layer.children()] and not isinstance(layer, torch.jit.ScriptModule)


def _call(layer: nn.Module, calls: list[tuple[Tensor, Tensor]], values: Tensor) -> Call | None:
    """The layer's call, if that gives the right gradients: weighted, they must add up to the weighted sum's."""
    if not once_per_sample(calls, len(values)) or not calls[0][1].requires_grad:
        return None
    # Powers of two, so that weighting adds no rounding where later layers compute in half precision.
    (given, output), weights, own = calls[0], 2 ** torch.arange(len(values)).to(values), trainable(layer)
    try:
        (gradient,) = torch.autograd.grad(values.sum(), output, retain_graph=True)
        dtype = next(iter(own.values())).dtype  # under autocast, that of neither end
        call = Call(layer, given.detach().to(dtype if given.is_floating_point() else None), gradient.to(dtype))
        found = weights.to(call.gradient) @ call.per_sample()
        expected = torch.autograd.grad(weights @ values, list(own.values()), retain_graph=True)
    except (RuntimeError, ValueError):  # its output is unused, or vmap cannot run it
        return None
    wanted = side_by_side(layer, dict(zip(own, expected, strict=True)))
    tolerance = max(1e-3, 4 * torch.finfo(output.dtype).eps)
    return call if (found - wanted).norm() <= tolerance * wanted.norm() else None


def _same_classes(output: Tensor, logits: Tensor) -> bool:
    """Equal but for a shift of each row, as after a log-softmax."""
    if output.numel() != logits.numel():
        return False
    shift = logits.reshape(output.shape).float() - output.float()
    return bool((shift - (shift[:, :1] if shift.shape[1] > 1 else 0)).abs().max() < 1e-3)
