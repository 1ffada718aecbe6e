"""Differentiating through training, in a few segments of fixed curvature (after SOURCE, Bae et al. 2024)."""

import torch
from torch import Tensor

from lit_attrib.attribution.curvature import class_curvatures, curvature_rows
from lit_attrib.attribution.kernels import MOST_INPUTS, Directions, cholesky, eigenbasis
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.retrain.trajectory import Segment


def unrolled(problem: AttributionProblem, *, segments: int = 2, extra_models: int = 1) -> Tensor:
    """How each sample's weight in training moves each query's target, to first order.

    In a segment whose step sizes sum to s, a sample moves the weights by s x its descent direction / n, and that
    segment and each later one shrink the move by (1 + s (G + weight decay))^-1, in implicit Euler steps. The segments
    are those of `extra_models` fits of the loop's recipe that draw a new subset in each epoch.
    """
    retrainer = problem.retrainer
    if not problem.trains_by_sgd:
        optimizer = retrainer.recipe.get("optimizer.0")
        raise InputError(f"unrolled follows SGD, and the recipe has {optimizer}. Use influence.")
    whole_number("segments", segments, least=1)
    total = torch.zeros(())
    for number in range(whole_number("extra_models", extra_models, least=1)):
        path = retrainer.trajectory(number, segments, problem.module.device, centred=problem.is_linear)
        total = total + _unroll(problem, path, problem.seed + number * segments)
    return total / (extra_models * len(problem.train))


def _unroll(problem: AttributionProblem, path: list[Segment], seed: int) -> Tensor:
    total, scale = torch.zeros(()), problem.gradients.loss.scale
    with problem.other_weights() as load:
        load(path[-1].weights, "a fit of the loop")  # less noisy than the very last weights
        flow = LinearFlow(problem) if _is_small_and_linear(problem) else _KernelFlow(problem)
        for number, (weights, steps) in enumerate(reversed(path)):
            load(weights, "a fit of the loop")
            total = total + scale * steps * flow.back_through(scale * steps, problem.weight_decay, seed + number)
    return total


def _is_small_and_linear(problem: AttributionProblem) -> bool:
    if not problem.is_linear or not problem.gradients.loss.is_cross_entropy:
        return False
    (layer,) = problem.gradients.groups.factored.values()
    classes, inputs = layer.get_parameter("weight").shape
    return classes <= MOST_CLASSES and inputs <= MOST_INPUTS


class _KernelFlow:
    """As `LinearFlow`, for any model, with one step for each segment."""

    def __init__(self, problem: AttributionProblem) -> None:
        self._problem, self._directions = problem, Directions(problem.query_gradients())

    def back_through(self, steps: float, decay: float, seed: int) -> Tensor:
        source, rows = self._problem.gradients, curvature_rows(self._problem, seed)
        self._directions = self._directions.through_inverse(rows, 1 / steps + decay, 1 / steps)
        return torch.cat([self._directions.inner(block).cpu() for block in source.blocks(source.descent())])


EXACT = 2048  # classes x principal components of the inputs
MOST_CLASSES = 20  # more would leave too few components
_SUBSTEPS = 4


class LinearFlow:
    """Each query's gradient, carried back through training.

    The curvature is exact on the inputs' leading components. On each of the others it is that component's variance
    times the mean curvature in the logits.
    """

    def __init__(self, problem: AttributionProblem) -> None:
        self._problem, self._source = problem, problem.gradients
        ((_, inputs),) = self._source.joined(self._source.descent()).terms
        variances, basis = eigenbasis(inputs.T @ inputs / len(inputs))
        self._variances, self._inputs = variances.flip(0).clamp(min=0), inputs @ basis.flip(1)
        ((at_output, asked),) = problem.query_gradients().terms
        self._directions = at_output.T[None] * (asked @ basis.flip(1)).T[:, None]  # (components, classes, queries)

    def back_through(self, steps: float, decay: float, seed: int) -> Tensor:
        """Cross a segment whose weights are in the module, and return each sample's mean pull along the directions."""
        classes, step = self._directions.shape[1], steps / _SUBSTEPS
        curvatures = class_curvatures(self._problem)[:, -classes:, -classes:].to(self._inputs)
        leading = self._inputs[:, : EXACT // classes]
        kept = leading.shape[1]
        exact = leading.new_empty(kept, classes, kept, classes)
        for a, b in torch.triu_indices(classes, classes).T.tolist():
            exact[:, a, :, b] = exact[:, b, :, a] = leading.T @ (curvatures[:, a, b, None] * leading)
        factor = cholesky(exact.view(kept * classes, -1).mul_(step / len(leading)), 1 + step * decay)
        others = step * self._variances[kept:, None, None] * curvatures.mean(dim=0)
        others.diagonal(dim1=1, dim2=2).add_(1 + step * decay)
        inverses, mean = torch.linalg.inv(others), torch.zeros_like(self._directions)
        for _ in range(_SUBSTEPS):
            head, tail = self._directions[:kept], self._directions[kept:]
            self._directions = torch.cat(
                [torch.cholesky_solve(head.flatten(0, 1), factor).reshape(head.shape), inverses @ tail]
            )
            mean += self._directions / _SUBSTEPS

        pulls, start = [], 0
        for block in self._source.blocks(self._source.descent()):
            inputs, start = self._inputs[start : start + len(block)], start + len(block)
            pulls.append(((inputs[:, :, None] * block.terms[0][0][:, None]).flatten(1) @ mean.flatten(0, 1)).cpu())
        return torch.cat(pulls)
