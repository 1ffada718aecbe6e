"""The derivative of one optimiser step, taken backwards.

An adjoint is the derivative of the queries' targets with respect to a tensor. It has the tensor's shape, behind an axis
for the queries. These are written by hand, because torch's differentiable Adam gives NaN wherever a gradient is 0.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, optim

OPTIMIZERS = (optim.SGD, optim.Adam, optim.AdamW)
_SMOOTHING = 0.3


class Update(NamedTuple):
    """One weight's part in one step."""

    weight: Tensor  # before the step
    gradient: Tensor  # after clipping
    state: dict[str, Tensor]  # the optimiser's, after the step
    options: Mapping[str, Any]  # of its parameter group
    is_first: bool


class Clipping(NamedTuple):
    limit: float
    by_value: bool

    def apply(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        if self.by_value:
            return [gradient.clamp(-self.limit, self.limit) for gradient in gradients]
        scale = (self.limit / (_norm(gradients) + 1e-6)).clamp(max=1)
        return [gradient * scale for gradient in gradients]

    def reverse(self, gradients: Sequence[Tensor], adjoints: Sequence[Tensor]) -> list[Tensor]:
        """The adjoints of the `gradients` as they were, from those of the clipped ones."""
        pairs = list(zip(gradients, adjoints, strict=True))
        if self.by_value:
            return [adjoint * (gradient.abs() <= self.limit) for gradient, adjoint in pairs]
        norm = _norm(gradients)
        if (scale := self.limit / (norm + 1e-6)) >= 1:
            return list(adjoints)
        along = sum(adjoint.reshape(len(adjoint), -1) @ gradient.flatten() for gradient, adjoint in pairs)
        along = along / (norm * (norm + 1e-6))
        return [scale * (adjoint - along.view(-1, *[1] * gradient.ndim) * gradient) for gradient, adjoint in pairs]


def reverse_update(
    kind: type, update: Update, of_weight: Tensor, of_state: dict[str, Tensor], *, smoothed: bool
) -> Tensor:
    """Take the adjoints of a weight and of the optimiser's state back over one step, and return the gradient's.

    Adam's step is steep where gradients are tiny, but bounded, so its derivative can be far larger than any real
    change. If `smoothed`, it is taken as if eps were a share of the tensor's usual gradient.
    """
    options = update.options
    decay, rate, sign = options["weight_decay"], float(options["lr"]), -1 if options["maximize"] else 1
    decoupled = kind is optim.AdamW or options.get("decoupled_weight_decay", False)
    if kind is optim.SGD:
        of_direction = _reverse_sgd(update, of_weight, of_state)
    else:
        direction = update.gradient if sign > 0 else -update.gradient
        direction = direction.add(update.weight, alpha=decay) if decay and not decoupled else direction
        of_direction = _reverse_adam(update, direction, of_weight, of_state, smoothed)
    if decay and decoupled:
        of_weight.mul_(1 - rate * decay)
    elif decay:
        of_weight.add_(of_direction, alpha=decay)
    return of_direction if sign > 0 else -of_direction


def _reverse_sgd(update: Update, of_weight: Tensor, of_state: dict[str, Tensor]) -> Tensor:
    rate, momentum, nesterov = float(update.options["lr"]), update.options["momentum"], update.options["nesterov"]
    if not momentum:
        return -rate * of_weight
    of_buffer = _of(of_state, "momentum_buffer", of_weight).add_(of_weight, alpha=-rate * (momentum if nesterov else 1))
    of_direction = of_buffer * (1 if update.is_first else 1 - update.options["dampening"])
    of_buffer.mul_(momentum)
    return of_direction.add_(of_weight, alpha=-rate) if nesterov else of_direction


def _reverse_adam(
    update: Update, direction: Tensor, of_weight: Tensor, of_state: dict[str, Tensor], smoothed: bool
) -> Tensor:
    options, state, count = update.options, update.state, float(update.state["step"])
    first, second = map(float, options["betas"])
    root = state["max_exp_avg_sq" if options["amsgrad"] else "exp_avg_sq"].sqrt()
    correction = (1 - second**count) ** 0.5
    floor = _SMOOTHING * state["exp_avg_sq"].mean().sqrt() if smoothed else 0
    denominator = ((root + floor) / correction).add_(options["eps"])
    slope = float(options["lr"]) / (1 - first**count) / denominator
    # Where all gradients so far were 0, so is their mean, and the step does not depend on their squares.
    slope_of_square = (state["exp_avg"] / root).nan_to_num_(0, 0, 0).mul_(slope).div_(denominator).div_(2 * correction)
    of_mean = _of(of_state, "exp_avg", of_weight).addcmul_(of_weight, slope, value=-1)
    of_square = _of(of_state, "exp_avg_sq", of_weight)
    if options["amsgrad"]:
        of_largest = _of(of_state, "max_exp_avg_sq", of_weight).addcmul_(of_weight, slope_of_square)
        is_new = state["max_exp_avg_sq"] == state["exp_avg_sq"]
        of_square.add_(of_largest * is_new)
        of_largest.mul_(~is_new)
    else:
        of_square.addcmul_(of_weight, slope_of_square)
    of_direction = (of_mean * (1 - first)).addcmul_(of_square, direction, value=2 * (1 - second))
    of_mean.mul_(first)
    of_square.mul_(second)
    return of_direction


def _of(adjoints: dict[str, Tensor], name: str, like: Tensor) -> Tensor:
    if name not in adjoints:
        adjoints[name] = torch.zeros_like(like)
    return adjoints[name]


def _norm(gradients: Sequence[Tensor]) -> Tensor:
    return torch.stack([gradient.norm() for gradient in gradients]).norm()
