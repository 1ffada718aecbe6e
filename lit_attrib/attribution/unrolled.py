"""Differentiating through training, in a few segments of fixed curvature (after SOURCE, Bae et al. 2024)."""

import torch
from torch import Tensor

from lit_attrib.attribution.curvature import curvature_rows
from lit_attrib.attribution.kernels import MOST_INPUTS, Directions
from lit_attrib.attribution.linear import MOST_CLASSES, LinearFlow
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.workbench import Workbench, trains_by_sgd
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.retrain.trajectory import Segment


def unrolled(problem: AttributionProblem, *, segments: int = 2, extra_models: int = 1) -> Tensor:
    """How each sample's weight in training moves each query's target, to first order.

    In a segment whose step sizes sum to s, a sample moves the weights by s x its descent direction / n, and that
    segment and each later one shrink the move by (1 + s (G + weight decay))^-1, in implicit Euler steps. The segments
    are those of `extra_models` fits of the loop's recipe that draw a new subset in each epoch.
    """
    loop = problem._require_loop()
    if not trains_by_sgd(problem):
        raise InputError(f"unrolled follows SGD, and the recipe has {loop.recipe.get('optimizer.0')}. Use influence.")
    whole_number("segments", segments, least=1)
    total = torch.zeros(())
    for number in range(whole_number("extra_models", extra_models, least=1)):
        path = loop._trajectory(number, segments, problem.module.device, centred=problem._anatomy.is_linear)
        total = total + _unroll(problem, path, problem.seed + number * segments)
    return total / (extra_models * len(problem.train))


def _unroll(problem: AttributionProblem, path: list[Segment], seed: int) -> Tensor:
    bench, decay = Workbench(problem), (problem.recipe or {})["optimizer.0.weight_decay"]
    total = torch.zeros(())
    with problem._other_weights() as load:
        load(path[-1].weights, "a fit of the loop")  # less noisy than the very last weights
        flow = LinearFlow(bench) if _is_small_and_linear(bench) else _KernelFlow(bench)
        for number, (weights, steps) in enumerate(reversed(path)):
            load(weights, "a fit of the loop")
            total = total + steps * flow.back_through(steps, decay, seed + number)
    return total


def _is_small_and_linear(bench: Workbench) -> bool:
    if not bench.anatomy.is_linear or bench.is_regression():
        return False
    (layer,) = bench.anatomy.factored.values()
    classes, inputs = layer.get_parameter("weight").shape
    return classes <= MOST_CLASSES and inputs <= MOST_INPUTS


class _KernelFlow:
    """As `LinearFlow`, for any model, with one step for each segment."""

    def __init__(self, bench: Workbench) -> None:
        self._bench, self._directions = bench, Directions(bench.query_gradients())

    def back_through(self, steps: float, decay: float, seed: int) -> Tensor:
        rows = curvature_rows(self._bench, seed)
        self._directions = self._directions.through_inverse(rows, 1 / steps + decay, 1 / steps)
        return torch.cat(
            [self._directions.inner(block).cpu() for block in self._bench.train_gradients(self._bench.descent)]
        )
