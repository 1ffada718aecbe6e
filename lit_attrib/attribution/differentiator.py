"""Taking per-sample gradients of any module."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from lit_attrib.attribution.gradients import BLOCK_ROWS, Gradients
from lit_attrib.attribution.groups import ParameterGroups
from lit_attrib.attribution.layers import Call, once_per_sample, tapped
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.predictions import Predictions
from lit_attrib.capture.view import View
from lit_attrib.exceptions import InputError

# From a batch's predictions and its place in the view, the number to differentiate for each sample.
Quantity = Callable[[Predictions, slice], Tensor]

# More parameters than this outside factored layers are projected at random. A prime lines up with no layer's shape.
DENSE_WIDTH = 8191


class Backward(NamedTuple):
    """One batch's per-sample gradients, in the three parts of an `ParameterGroups`."""

    factored: list[Call]
    layered: list[Call]
    rest: list[Tensor]  # each (batch, the parameter's size)


@dataclass(frozen=True)
class Differentiator:
    """Takes per-sample gradients through the module's own step, in eval mode, where samples do not interact."""

    anatomy: ParameterGroups
    seed: int
    device: torch.device

    def backwards(self, evaluator: Evaluator, view: View, quantity: Quantity) -> Iterator[Backward]:
        anatomy, start = self.anatomy, 0
        layers = anatomy.factored | anatomy.layered
        batches = evaluator.predictions(
            view if view.batch_size <= anatomy.most_samples else view.rebatched(anatomy.most_samples)
        )
        while start < len(view):
            with torch.enable_grad():
                with tapped(list(layers.values())) as seen:
                    predictions = next(batches)
                rows = slice(start, start + len(predictions.logits))
                values = quantity(predictions, rows)
                for name, layer in layers.items():
                    if not once_per_sample(seen[layer], len(values)):
                        raise InputError(f"The module uses {name} differently from batch to batch. Freeze it.")
                calls, rest = self._calls(values, seen), self._rest(values)
            del predictions, values, seen  # the graph
            start = rows.stop
            yield Backward(calls[: len(anatomy.factored)], calls[len(anatomy.factored) :], rest)

    def blocks(self, backwards: Iterable[Backward]) -> Iterator[Gradients]:
        """About a thousand rows at a time."""
        parts: list[Gradients] = []
        for backward in backwards:
            terms = [[factor[:, 0] for factor in call.factors()] for call in backward.factored]
            parts.append(Gradients(terms + ([[self._dense(backward)]] if self.anatomy.unfactored_size else [])))
            if sum(map(len, parts)) >= BLOCK_ROWS:
                yield Gradients.join(parts)
                parts = []
        if parts:
            yield Gradients.join(parts)

    def _calls(self, values: Tensor, seen: dict[torch.nn.Module, list[tuple[Tensor, Tensor]]]) -> list[Call]:
        outputs = [calls[0][1] for calls in seen.values()]
        gradients = torch.autograd.grad(values.sum(), outputs, retain_graph=bool(self.anatomy.rest)) if seen else ()
        return [
            Call(layer, _wide(calls[0][0].detach()), _wide(gradient))
            for (layer, calls), gradient in zip(seen.items(), gradients, strict=True)
        ]

    def _rest(self, values: Tensor) -> list[Tensor]:
        parameters, each = list(self.anatomy.rest.values()), torch.eye(len(values)).to(values)
        if not parameters:
            return []
        gradients = torch.autograd.grad(values, parameters, each, is_grads_batched=True, allow_unused=True)
        return [
            _wide(p.new_zeros(len(values), p.numel()) if gradient is None else gradient.reshape(len(values), -1))
            for p, gradient in zip(parameters, gradients, strict=True)
        ]

    def _dense(self, backward: Backward) -> Tensor:
        pieces = (piece for kind in (map(Call.per_sample, backward.layered), backward.rest) for piece in kind)
        if self.anatomy.unfactored_size <= DENSE_WIDTH:
            return torch.cat(list(pieces), dim=1)
        # A count sketch: each coordinate is added, with a random sign, to its place modulo the width.
        sketch, start = torch.zeros(()), 0
        for piece in pieces:
            width = piece.shape[1]
            piece = piece.contiguous().mul_(self._signs[start : start + width])
            whole, last = piece.tensor_split([width - width % DENSE_WIDTH], dim=1)
            folded = whole.unflatten(1, (width // DENSE_WIDTH, DENSE_WIDTH)).sum(dim=1)
            folded[:, : last.shape[1]] += last
            sketch, start = sketch + folded.roll(start, dims=1), start + width
        return sketch

    @cached_property
    def _signs(self) -> Tensor:
        bits = torch.randint(2, (self.anatomy.unfactored_size,), generator=torch.Generator().manual_seed(self.seed))
        return (2.0 * bits - 1).to(self.device)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)) if tensor.is_floating_point() else tensor
