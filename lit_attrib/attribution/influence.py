"""Influence functions (Koh and Liang 2017), with the Gauss-Newton matrix as the curvature."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from lit_attrib.attribution import projection
from lit_attrib.attribution.curvature import curvature_rows
from lit_attrib.attribution.kernels import Directions
from lit_attrib.attribution.kronecker import RELATIVE_DAMPING, kronecker_products
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.options import real_number

log = logging.getLogger(__name__)

FALLBACK_DAMPING = 0.1


def influence(problem: AttributionProblem, *, damping: float | None = None, extra_models: int | None = None) -> Tensor:
    """The change in each query's target from adding each sample: -grad(loss)' (G + damping)^-1 grad(target) / n.

    G is the Gauss-Newton matrix of the mean training loss. A model whose gradients would have to be projected gets
    `ekfac` instead.

    The result is the mean over the trained module and `extra_models` subset models (8 given `loop`, else none).
    The full model is surer of itself than the subset models that the scores are to predict.
    """
    if (size := problem.gradients.groups.unfactored_size) > projection.SKETCH_WIDTH:
        log.info("influence: by EK-FAC, because %s parameters lie outside plain linear layers.", f"{size:,}")
        return ekfac(problem, damping=damping, extra_models=extra_models)
    return _averaged(_exact_products, problem, damping, extra_models)


def ekfac(problem: AttributionProblem, *, damping: float | None = None, extra_models: int | None = None) -> Tensor:
    """Influence, with G taken as diagonal in each layer's Kronecker eigenbasis (Grosse et al. 2023)."""
    return _averaged(kronecker_products, problem, damping, extra_models)


def _averaged(
    products: Callable[[AttributionProblem, float | None, int], Tensor],
    problem: AttributionProblem,
    damping: float | None,
    extra_models: int | None,
) -> Tensor:
    extras = problem.count_of(extra_models)
    damping = None if damping is None else real_number("damping", damping, above=0)
    problem.require_gradients()
    damping = damping or damping_of_recipe(problem, extras)
    total = sum((products(problem, damping, seed) for seed in problem.ensemble(extras)), torch.zeros(()))
    return total / ((1 + extras) * len(problem.train))


def _exact_products(problem: AttributionProblem, damping: float | None, seed: int) -> Tensor:
    gradients, rows = problem.gradients, curvature_rows(problem, seed)
    damping = damping or RELATIVE_DAMPING * float(rows.squares().sum()) / gradients.groups.size or FALLBACK_DAMPING
    directions = Directions(problem.query_gradients()).through_inverse(rows, damping)
    return torch.cat([directions.inner(block).cpu() for block in gradients.blocks(gradients.descent())])


def damping_of_recipe(problem: AttributionProblem, extras: int) -> float | None:
    """SGD that has not converged acts as if damped by 1 / (the sum of its step sizes), on top of its weight decay.

    Only a classifier's curvature has a usual size. For other tasks None says to damp in proportion to it.
    """
    steps = problem.retrainer.extra_models(max(1, extras)).history(0).step_size_sum if problem.trains_by_sgd else None
    if steps is None and problem.kind != "classes":
        return None
    if steps is None:
        log.info("influence: damping %g. Given loop= with an SGD recipe, it would follow from that.", FALLBACK_DAMPING)
        return FALLBACK_DAMPING
    damping = 1 / (steps * problem.gradients.loss.scale) + problem.weight_decay
    log.info("influence: damping %.3g, from the step sizes of a subset fit.", damping)
    return damping
