"""TRAK (Park et al. 2023)."""

import torch
from torch import Tensor

from lit_attrib.attribution.curvature import weights_and_slopes
from lit_attrib.attribution.kernels import Directions, sample_rows
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.options import real_number
from lit_attrib.tasks import require_kind


def trak(problem: AttributionProblem, *, damping: float = 1.0, extra_models: int | None = None) -> Tensor:
    """F (F'WF + damping)^-1 grad(target), each row scaled by 1 - p, where F holds the training margins' gradients.

    W has each sample's weight in training, and under any other loss than a plain cross-entropy, 1 - p becomes the
    loss's slope in the margin. Linear layers are not projected, since projection is TRAK's largest loss. Both factors
    are averaged over the trained module and `extra_models` subset models (8 given `loop`, else none). `damping` is in
    units of the weighted mean squared norm of a row of F.
    """
    real_number("damping", damping, above=0)
    require_kind(problem.kind, ["classes"], "trak", "Use auto, which takes every task.")
    extras, products, slopes = problem.count_of(extra_models), torch.zeros(()), torch.zeros(())
    problem.require_gradients()
    for seed in problem.ensemble(extras):
        weights, own_slopes = weights_and_slopes(problem)
        slopes = slopes + own_slopes
        products = products + _products(problem, weights / weights.mean(), damping, seed)
    return products * slopes[:, None].to(products) / (1 + extras) ** 2


def _products(problem: AttributionProblem, weights: Tensor, damping: float, seed: int) -> Tensor:
    source, size = problem.gradients, len(weights)
    samples, _ = sample_rows(torch.ones(size), seed)
    rows = source.joined(source.margins(samples))
    weighted = rows.scaled(weights[samples].sqrt())
    share = len(samples) / size  # of F'WF that these rows make up
    damping *= share * float(weighted.squares().mean())
    directions = Directions(problem.query_gradients()).through_inverse(weighted, damping, share)
    products = rows.terms[0][0].new_empty(size, len(problem.queries), device="cpu")
    products[samples] = torch.cat([directions.inner(block).cpu() for block in rows.blocks()])
    if len(others := torch.isin(torch.arange(size), samples, invert=True).nonzero()[:, 0]):
        products[others] = torch.cat([directions.inner(block).cpu() for block in source.blocks(source.margins(others))])
    return products
