"""TRAK (Park et al. 2023)."""

import torch
from torch import Tensor

from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernels import inverse_products, positive, sample_rows
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.workbench import Workbench
from lit_attrib.capture.predictions import Predictions


def trak(problem: AttributionProblem, *, damping: float = 1.0, extra_models: int | None = None) -> Tensor:
    """F (F'F + damping)^-1 grad(target), each row scaled by 1 - p, where F holds the training margins' gradients.

    Linear layers are not projected, since projection is TRAK's largest loss. Both factors are averaged over the
    trained module and `extra_models` subset models (8 given `loop`, else none). `damping` is in units of the mean
    squared norm of a row of F.
    """
    positive("damping", damping)
    bench = Workbench(problem, extra_models)
    products, errors = torch.zeros(()), torch.zeros(())
    for seed in bench.ensemble():
        products = products + _products(bench, len(problem.train), damping, seed)
        with torch.no_grad():
            errors = errors + torch.cat([torch.sigmoid(-batch.margin()).cpu() for batch in bench.train_predictions()])
    return products * errors[:, None].to(products) / bench.models**2


def _products(bench: Workbench, train_size: int, damping: float, seed: int) -> Tensor:
    samples, _ = sample_rows(torch.ones(train_size), seed)
    rows = Gradients.join(bench.train_gradients(_margin, samples))
    share = len(samples) / train_size  # of F'F that these rows make up
    train = rows.blocks() if share == 1 else bench.train_gradients(_margin)
    return share * inverse_products(train, rows, bench.query_gradients(), share * damping * rows.mean_square())


def _margin(batch: Predictions, rows: slice) -> Tensor:
    return batch.margin()
