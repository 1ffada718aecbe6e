"""Taking per-sample gradients of any module."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_attrib.attribution.gradients import BLOCK_ROWS, Gradients
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.predictions import Predictions
from lit_attrib.capture.view import View
from lit_attrib.exceptions import InputError

# From a batch's predictions and its place in the view, the number to differentiate for each sample.
Quantity = Callable[[Predictions, slice], Tensor]

DENSE_WIDTH = 8192  # more parameters than this outside linear layers are projected at random
_DENSE_BATCH = 8  # their cost per sample grows with the batch


class Differentiator:
    """Takes per-sample gradients through the module's own step, in eval mode, where samples do not interact."""

    def __init__(self, evaluator: Evaluator, view: View, seed: int) -> None:
        module = evaluator.module
        trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not trainable:
            raise InputError("The module has no parameter that requires a gradient. Call unfreeze() on it.")
        self._dtype = torch.promote_types(trainable[0].dtype, torch.float32)
        self._layers, used = _probe(evaluator, view, trainable)
        factored = {id(parameter) for layer in self._layers for parameter in layer.parameters()}
        self._others = [parameter for parameter in used if id(parameter) not in factored]
        self._width = sum(parameter.numel() for parameter in self._others)
        # A count sketch adds each coordinate, with a random sign, to a random one of the kept ones.
        generator = torch.Generator().manual_seed(seed)
        self._buckets = torch.randint(DENSE_WIDTH, (self._width,), generator=generator).to(module.device)
        self._signs = (2 * torch.randint(2, (self._width,), generator=generator, dtype=self._dtype) - 1).to(
            module.device
        )

    def blocks(self, evaluator: Evaluator, view: View, quantity: Quantity) -> Iterator[Gradients]:
        """The gradients of `view`'s samples, about a thousand rows at a time."""
        if self._others:
            view = view.rebatched(max(1, min(_DENSE_BATCH, view.batch_size, 2**26 // self._width)))
        batches, parts, start = evaluator.predictions(view), [], 0
        while start < len(view):
            with torch.enable_grad(), _tapped(self._layers) as calls:
                predictions = next(batches)
                rows = slice(start, start + len(predictions.logits))
                parts.append(self._differentiate(quantity(predictions, rows), calls))
            start = rows.stop
            if sum(map(len, parts)) >= BLOCK_ROWS or start == len(view):
                yield Gradients.join(parts)
                parts = []

    def _differentiate(self, values: Tensor, calls: dict[nn.Linear, list[tuple[Tensor, Tensor]]]) -> Gradients:
        if any(len(calls[layer]) != 1 or len(calls[layer][0][0]) != len(values) for layer in self._layers):
            raise InputError(
                "The module uses its linear layers differently from batch to batch. Freeze those that vary."
            )
        terms = []
        if self._layers:
            inputs, outputs = zip(*(calls[layer][0] for layer in self._layers), strict=True)
            at_outputs = torch.autograd.grad(values.sum(), outputs, retain_graph=True)
            for layer, given, gradient in zip(self._layers, inputs, at_outputs, strict=True):
                biased = layer.bias is not None and layer.bias.requires_grad
                terms.append([gradient, F.pad(given, (0, int(biased)), value=1.0)])
        if self._others:
            terms.append([self._dense(values)])
        return Gradients([[factor.detach().to(self._dtype) for factor in term] for term in terms])

    def _dense(self, values: Tensor) -> Tensor:
        each = torch.eye(len(values), dtype=values.dtype, device=values.device)
        gradients = torch.autograd.grad(values, self._others, each, is_grads_batched=True, allow_unused=True)
        columns = [
            parameter.new_zeros(len(values), parameter.numel())
            if gradient is None
            else gradient.reshape(len(values), -1)
            for parameter, gradient in zip(self._others, gradients, strict=True)
        ]
        dense = torch.cat(columns, dim=1).to(self._dtype)
        if self._width <= DENSE_WIDTH:
            return dense
        return dense.new_zeros(len(values), DENSE_WIDTH).index_add_(1, self._buckets, dense.mul_(self._signs))


@contextmanager
def _tapped(layers: Sequence[nn.Linear]) -> Iterator[dict[nn.Linear, list[tuple[Tensor, Tensor]]]]:
    """Collect each call's input and output."""
    calls: dict[nn.Linear, list[tuple[Tensor, Tensor]]] = {layer: [] for layer in layers}

    def tap(layer: nn.Linear, args: tuple[Tensor, ...], kwargs: dict[str, Any], output: Tensor) -> Tensor:
        calls[layer].append((args[0] if args else kwargs["input"], output))
        return output.clone()  # an in-place activation may follow

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(tap, with_kwargs=True, prepend=True))
        yield calls


@torch.enable_grad()
def _probe(
    evaluator: Evaluator, view: View, trainable: list[nn.Parameter]
) -> tuple[list[nn.Linear], list[nn.Parameter]]:
    """The linear layers whose gradients factor, and the parameters that get any: not those under `no_grad`.

    A layer factors if it sees one row per sample, once, and its weights are used nowhere else.
    """
    modules = evaluator.module.modules()
    layers = [m for m in modules if type(m) is nn.Linear and m.weight.is_leaf and m.weight.requires_grad]
    with _tapped(layers) as calls:
        logits = next(evaluator.predictions(view)).logits
    if not logits.requires_grad:
        raise InputError("The logits carry no gradient. Remove no_grad or detach from the step, or pass extract=.")
    total = logits.sin().sum()  # any function whose gradient is rarely zero

    def factors(layer: nn.Linear) -> bool:
        if len(calls[layer]) != 1:
            return False
        given, output = calls[layer][0]
        if given.shape[:-1] != logits.shape[:1] or not output.requires_grad:
            return False
        at_output, at_weight = torch.autograd.grad(total, [output, layer.weight], retain_graph=True, allow_unused=True)
        return at_output is not None and bool((at_output.T @ given - at_weight).norm() <= 1e-3 * at_weight.norm())

    gradients = torch.autograd.grad(total, trainable, retain_graph=True, allow_unused=True)
    return list(filter(factors, layers)), [
        p for p, gradient in zip(trainable, gradients, strict=True) if gradient is not None
    ]
