"""TRAK (Park et al. 2023)."""

import torch
from torch import Tensor

from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernels import inverse_products, positive, sample_rows
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.workbench import Workbench
from lit_attrib.capture.predictions import Predictions
from lit_attrib.exceptions import whole_number


def trak(problem: AttributionProblem, *, models: int = 1, damping: float = 1.0) -> Tensor:
    """F (F'F + damping)^-1 grad(target), each row scaled by 1 - p, where F holds the training margins' gradients.

    Linear layers are not projected, since projection is TRAK's largest loss. With `models` above 1, both factors are
    averaged over that many extra subset models, which needs `loop`. `damping` is in units of the mean squared norm
    of a row of F.
    """
    whole_number("models", models, least=1)
    positive("damping", damping)
    bench = Workbench(problem)
    products, errors = torch.zeros(()), torch.zeros(())
    for _ in problem.subset_models(models) if models > 1 else [None]:
        products = products + _products(problem, bench, damping) / models
        with torch.no_grad():
            margins = torch.cat([batch.margin().cpu() for batch in bench.train_predictions()])
        errors = errors + torch.sigmoid(-margins) / models
    return products * errors[:, None].to(products)


def _products(problem: AttributionProblem, bench: Workbench, damping: float) -> Tensor:
    samples, _ = sample_rows(torch.ones(len(problem.train)), problem.seed)
    rows = Gradients.join(bench.train_gradients(_margin, samples))
    share = len(samples) / len(problem.train)  # of F'F that these rows make up
    train = rows.blocks() if share == 1 else bench.train_gradients(_margin)
    return share * inverse_products(train, rows, bench.query_gradients(), share * damping * rows.mean_square())


def _margin(batch: Predictions, rows: slice) -> Tensor:
    return batch.margin()
