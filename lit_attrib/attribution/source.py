"""The per-sample gradients from which the built-in methods are made."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from lit_attrib.attribution import projection
from lit_attrib.attribution.gradients import BLOCK_ROWS, Gradients
from lit_attrib.attribution.groups import ParameterGroups
from lit_attrib.attribution.kernels import CURVATURE_ROWS
from lit_attrib.attribution.layers import Call, once_per_sample, size_of, tapped, trainable
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.losses import Loss, OutputLoss
from lit_attrib.capture.targets import Measure
from lit_attrib.isolation import seeded
from lit_attrib.samples.samples import Batch, Samples
from lit_attrib.tasks import Predictions, widened

_PROJECTED_NUMBERS = 2**30  # in the large layers' gradients of all the training samples that a method holds at once
_LARGEST_SHARE = 1 / 32  # of a large layer's size, that its projection keeps
_COMPONENT_SAMPLES = 128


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

    @cached_property
    def cross_entropy_weights(self) -> Tensor:
        """How much each training sample counts in a cross-entropy, which is the same for every model."""
        assert isinstance(self.loss, OutputLoss)
        return self.shares * level_weights(self.loss, self.loss.evaluator.joined_predictions(self._train))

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
        return Gradients.join(self._gradients(quantity), len(quantity.samples))

    def blocks(self, quantity: Quantity) -> Iterator[Gradients]:
        """About a thousand rows at a time."""
        parts: list[Gradients] = []
        for part in self._gradients(quantity):
            parts.append(part)
            if (rows := sum(map(len, parts))) >= BLOCK_ROWS:
                yield Gradients.join(parts, rows)
                parts = []
        if parts:
            yield Gradients.join(parts, rows)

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

    def _gradients(self, quantity: Quantity) -> Iterator[Gradients]:
        components = self._components if self.groups.large else {}
        for backward in self.backwards(quantity):
            terms = [[factor[:, 0] for factor in call.factors()] for call in backward.factored]
            yield Gradients(terms + ([[self._dense(backward, components)]] if self.groups.unfactored_size else []))

    def _dense(self, backward: Backward, components: dict[str, list[Tensor]]) -> Tensor:
        calls, large = dict(zip(self.groups.layered, backward.layered, strict=True)), self.groups.large
        projected = [projection.on_components(calls.pop(name), components[name]) for name in large]
        pieces = chain(map(Call.per_sample, calls.values()), backward.rest)
        if self.groups.unfactored_size - sum(map(size_of, large.values())) <= projection.SKETCH_WIDTH:
            return torch.cat([*projected, *pieces], dim=1)
        return torch.cat([*projected, projection.count_sketch(pieces, self._signs)], dim=1)

    @cached_property
    def _components(self) -> dict[str, list[Tensor]]:
        """They are taken at the first weights that are asked about, and serve for all others."""
        large = self.groups.large
        few = self.descent()._replace(samples=self.loss.arranged(self._train.spread(_COMPONENT_SAMPLES)), weights=None)
        source = self.through(replace(self.groups, factored={}, layered=large, rest={}))
        width = _PROJECTED_NUMBERS / min(len(self._train), CURVATURE_ROWS)
        share = min(_LARGEST_SHARE, width / source.groups.size)
        with seeded(self._seed):
            found = projection.principal_components((one.layered for one in source.backwards(few)), share)
        return dict(zip(large, found, strict=True))

    @cached_property
    def _signs(self) -> Tensor:
        bits = torch.randint(2, (self.groups.unfactored_size,), generator=torch.Generator().manual_seed(self._seed))
        return _for_algebra((2.0 * bits - 1).to(self.on_train.module.device))


def level_weights(loss: OutputLoss, predictions: Predictions) -> Tensor:
    """With equal logits a cross-entropy is its weight times log(classes), whatever the weights and the smoothing."""
    level = replace(predictions, logits=torch.zeros_like(predictions.logits))
    return loss.function(level).cpu() / math.log(level.per_sample().outputs.shape[1])


def _for_algebra(tensor: Tensor) -> Tensor:
    """In at least float32. A device without float64, such as Apple's, also lacks the factorisations that follow."""
    device = tensor.device if tensor.is_cpu else widened(tensor.new_empty(0, dtype=torch.float32)).device
    return tensor.to(device, torch.promote_types(tensor.dtype, torch.float32) if tensor.is_floating_point() else None)


def _weighted(rows: Tensor, weights: Tensor | None) -> Tensor:
    return rows if weights is None else rows * weights.to(rows.dtype).to(rows.device).view(-1, *[1] * (rows.ndim - 1))
