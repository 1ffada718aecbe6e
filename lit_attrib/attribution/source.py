"""The per-sample gradients from which the built-in methods are made."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from lit_attrib.attribution.gradients import BLOCK_ROWS, Gradients
from lit_attrib.attribution.groups import ParameterGroups
from lit_attrib.attribution.layers import Call, once_per_sample, tapped, trainable
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.losses import Loss
from lit_attrib.capture.targets import Measure
from lit_attrib.samples.samples import Batch, Samples
from lit_attrib.tasks import widened

# More parameters than this outside factored layers are projected at random. A prime lines up with no layer's shape.
DENSE_WIDTH = 8191


class Quantity(NamedTuple):
    """A number to differentiate for each of `samples`."""

    evaluator: Evaluator
    samples: Samples
    values: Callable[[Batch], Tensor]
    weights: Tensor | None = None  # by which each gradient is multiplied


class Backward(NamedTuple):
    """One batch's per-sample gradients, in the three parts of `ParameterGroups`."""

    factored: list[Call]
    layered: list[Call]
    rest: list[Tensor]  # each (batch, the parameter's size)


class GroupsOutdated(Exception):
    """A batch used these parameters otherwise than the first did, as a routed expert does. The method starts again."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names


class GradientSource:
    """Takes per-sample gradients through the module's own steps, at whichever weights are in the module.

    Attributes:
        shares: How often the sampler draws each training sample, with a mean of 1.
        on_train: Predicts for the training samples.
    """

    def __init__(
        self, on_train: Evaluator, train: Samples, shares: Tensor, read_loss: Callable[[], Loss], seed: int
    ) -> None:
        self.on_train, self._train, self._read_loss = on_train, train, read_loss
        self.shares, self._seed = shares, seed

    @cached_property
    def loss(self) -> Loss:
        """Read on first use, since not every attributor needs it."""
        return self._read_loss()

    @cached_property
    def groups(self) -> ParameterGroups:
        return ParameterGroups.of(self.loss, self._train)

    def regroup(self, outdated: GroupsOutdated) -> None:
        self.groups = self.groups.with_rest(outdated.names, self.on_train.module)
        vars(self).pop("_signs", None)

    def through(self, groups: ParameterGroups) -> Self:
        """The same gradients, in some of the parameters only."""
        part = copy.copy(self)
        part.groups = groups
        return part

    def descent(self) -> Quantity:
        """How each training sample pulls the weights in an epoch."""
        loss = self.loss
        samples = loss.arranged(self._train, apart=bool(self.groups.rest))
        return Quantity(loss.evaluator, samples, lambda batch: loss.score(batch).values, -self.shares)

    def margins(self, positions: Tensor) -> Quantity:
        """Of the training samples at `positions`."""
        evaluator, samples = self.on_train, self._train.select(positions)
        return Quantity(evaluator, samples, lambda batch: evaluator.predict_rows(batch).margin())

    def along(self, directions: Tensor, positions: Tensor, evaluator: Evaluator | None = None) -> Quantity:
        """The logits of the training samples at `positions`, which may repeat, each weighted by its direction."""
        evaluator = evaluator or self.on_train

        def weighted_logits(batch: Batch) -> Tensor:
            logits, rows = evaluator.predict_rows(batch).per_sample().outputs, directions[batch.rows]
            return (logits * rows.to(logits.device)).where(rows.to(logits.device) != 0, 0).sum(dim=1)

        return Quantity(evaluator, self._train.select(positions), weighted_logits)

    def targets(self, measure: Measure, queries: Samples) -> Quantity:
        return Quantity(measure.evaluator, measure.arranged(queries), measure.of_batch)

    def joined(self, quantity: Quantity) -> Gradients:
        return Gradients.join(self.blocks(quantity))

    def blocks(self, quantity: Quantity) -> Iterator[Gradients]:
        """About a thousand rows at a time."""
        parts: list[Gradients] = []
        for backward in self.backwards(quantity):
            terms = [[factor[:, 0] for factor in call.factors()] for call in backward.factored]
            parts.append(Gradients(terms + ([[self._dense(backward)]] if self.groups.unfactored_size else [])))
            if sum(map(len, parts)) >= BLOCK_ROWS:
                yield Gradients.join(parts)
                parts = []
        if parts:
            yield Gradients.join(parts)

    def backwards(self, quantity: Quantity) -> Iterator[Backward]:
        groups = self.groups
        layers = groups.factored | groups.layered
        quantity.evaluator.begin()
        for batch in quantity.samples.in_batches_of(groups.most_samples).batches():
            with torch.enable_grad():
                with tapped(list(layers.values())) as seen:
                    values = quantity.values(batch)
                for name, layer in layers.items():
                    if seen[layer] and not once_per_sample(seen[layer], batch.size):
                        raise GroupsOutdated([f"{name}.{own}".lstrip(".") for own in trainable(layer)])
                weights = None if quantity.weights is None else quantity.weights[batch.rows]
                calls, rest = self._calls(values, layers, seen, batch.lead, weights), self._rest(values, weights)
            del values, seen  # the graph
            yield Backward(calls[: len(groups.factored)], calls[len(groups.factored) :], rest)

    def _calls(
        self,
        values: Tensor,
        layers: dict[str, nn.Module],
        seen: dict[nn.Module, list[tuple[Tensor, Tensor]]],
        lead: int,
        weights: Tensor | None,
    ) -> list[Call]:
        groups = self.groups
        outputs = {name: seen[layer][0][1] for name, layer in layers.items() if seen[layer]}
        asked = {name: tensor for name, tensor in (outputs | groups.dormant).items() if tensor.requires_grad}
        gradients = {}
        if asked and values.requires_grad:
            found = torch.autograd.grad(values.sum(), list(asked.values()), retain_graph=True, allow_unused=True)
            gradients = {name: one for name, one in zip(asked, found, strict=True) if one is not None}
        if woken := [name for name in groups.dormant if name in gradients]:
            raise GroupsOutdated(woken)
        calls = []
        for name, layer in layers.items():
            if name in gradients:
                given, gradient = seen[layer][0][0].detach()[lead:], gradients[name][lead:]
            else:  # such as an auxiliary head, which only the training step calls
                given, gradient = (part.expand(len(values), *part.shape[1:]) for part in groups.idle[name])
            calls.append(Call(layer, _for_algebra(given), _weighted(_for_algebra(gradient), weights)))
        return calls

    def _rest(self, values: Tensor, weights: Tensor | None) -> list[Tensor]:
        parameters = list(self.groups.rest.values())
        gradients: Sequence[Tensor | None] = [None] * len(parameters)
        if parameters and values.requires_grad:
            each = torch.eye(len(values)).to(values)
            gradients = torch.autograd.grad(values, parameters, each, is_grads_batched=True, allow_unused=True)
        rows = (
            p.new_zeros(len(values), p.numel()) if gradient is None else gradient.reshape(len(values), -1)
            for p, gradient in zip(parameters, gradients, strict=True)
        )
        return [_weighted(_for_algebra(part), weights) for part in rows]

    def _dense(self, backward: Backward) -> Tensor:
        pieces = (piece for kind in (map(Call.per_sample, backward.layered), backward.rest) for piece in kind)
        if self.groups.unfactored_size <= DENSE_WIDTH:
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
        bits = torch.randint(2, (self.groups.unfactored_size,), generator=torch.Generator().manual_seed(self._seed))
        return _for_algebra((2.0 * bits - 1).to(self.on_train.module.device))


def _for_algebra(tensor: Tensor) -> Tensor:
    """In at least float32. A device without float64, such as Apple's, also lacks the factorisations that follow."""
    device = tensor.device if tensor.is_cpu else widened(tensor.new_empty(0, dtype=torch.float32)).device
    return tensor.to(device, torch.promote_types(tensor.dtype, torch.float32) if tensor.is_floating_point() else None)


def _weighted(rows: Tensor, weights: Tensor | None) -> Tensor:
    return rows if weights is None else rows * weights.to(rows.dtype).to(rows.device).view(-1, *[1] * (rows.ndim - 1))
