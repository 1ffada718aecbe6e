"""TRAK (Park et al. 2023)."""

import torch
from torch import Tensor

from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernels import Directions, sample_rows
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.workbench import GradientSource
from lit_attrib.capture.predictions import Predictions
from lit_attrib.options import real_number


def trak(problem: AttributionProblem, *, damping: float = 1.0, extra_models: int | None = None) -> Tensor:
    """F (F'F + damping)^-1 grad(target), each row scaled by 1 - p, where F holds the training margins' gradients.

    Linear layers are not projected, since projection is TRAK's largest loss. Both factors are averaged over the
    trained module and `extra_models` subset models (8 given `loop`, else none). `damping` is in units of the mean
    squared norm of a row of F.
    """
    real_number("damping", damping, above=0)
    bench = GradientSource(problem, extra_models)
    products, errors = torch.zeros(()), torch.zeros(())
    for seed in bench.ensemble():
        errors = errors + torch.sigmoid(-bench.train_predictions().margin()).cpu()
        products = products + _products(bench, len(problem.train), damping, seed)
    return products * errors[:, None].to(products) / bench.models**2


def _products(bench: GradientSource, train_size: int, damping: float, seed: int) -> Tensor:
    samples, _ = sample_rows(torch.ones(train_size), seed)
    rows = Gradients.join(bench.train_gradients(_margin, samples))
    share = len(samples) / train_size  # of F'F that these rows make up
    damping *= share * float(rows.squares().mean())
    directions = Directions(bench.query_gradients()).through_inverse(rows, damping, share)
    products = rows.terms[0][0].new_empty(train_size, bench.queries, device="cpu")
    products[samples] = torch.cat([directions.inner(block).cpu() for block in rows.blocks()])
    if len(others := torch.isin(torch.arange(train_size), samples, invert=True).nonzero()[:, 0]):
        products[others] = torch.cat(
            [directions.inner(block).cpu() for block in bench.train_gradients(_margin, others)]
        )
    return products


def _margin(batch: Predictions, rows: slice) -> Tensor:
    return batch.margin()
