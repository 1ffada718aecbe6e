"""Influence functions (Koh and Liang 2017), with the Gauss-Newton matrix as the curvature."""

import logging
import math
from dataclasses import replace

import torch
from torch import Tensor

from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernels import inverse_products, positive, sample_rows
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.workbench import Workbench
from lit_attrib.capture.predictions import Predictions
from lit_attrib.exceptions import InputError

log = logging.getLogger(__name__)

FALLBACK_DAMPING = 0.1


def influence(problem: AttributionProblem, *, damping: float | None = None, extra_models: int | None = None) -> Tensor:
    """The change in each query's target from adding each sample: -grad(loss)' (G + damping)^-1 grad(target) / n.

    G is the Gauss-Newton matrix of the mean training loss: a sum of one rank-one term per sample and class but one.
    It is exact up to `CURVATURE_ROWS` such terms, and beyond that an unbiased sample that keeps the heaviest.

    The result is the mean over the trained module and `extra_models` subset models (8 given `loop`, else none).
    The full model is surer of itself than the subset models that the scores are to predict.
    """
    bench = Workbench(problem, extra_models)
    damping = _damping_of_recipe(problem, bench) if damping is None else positive("damping", damping)
    total = torch.zeros(())
    for seed in bench.ensemble():
        rows = (_least_squares_rows if bench.is_regression() else _gauss_newton_rows)(bench, seed)
        total = total + inverse_products(bench.descent_directions(), rows, bench.query_gradients(), damping)
    return total / (bench.models * len(problem.train))


def _damping_of_recipe(problem: AttributionProblem, bench: Workbench) -> float:
    """SGD that has not converged acts as if damped by 1 / (the sum of its step sizes), on top of its weight decay."""
    steps = bench.step_size_sum()
    if steps is None:
        log.info("influence: damping %g. Given loop= with an SGD recipe, it would follow from that.", FALLBACK_DAMPING)
        return FALLBACK_DAMPING
    damping = 1 / steps + (problem.recipe or {})["optimizer.0.weight_decay"]
    log.info("influence: damping %.3g, from the step sizes of a subset fit.", damping)
    return damping


def _gauss_newton_rows(bench: Workbench, seed: int) -> Gradients:
    """Gradients R with R'R = G.

    In the logits, the curvature of cross-entropy is the covariance diag(p) - p p' of a class drawn from p. Draw it as
    "the likeliest class or a later one, the second or a later one, ...": each choice k adds the rank-one term
    p_k (1 - p_k / (p_k + later)) d d', where d is class k minus the mean of the later ones. The terms fall off fast.
    """
    probabilities, sample_weights = _probabilities(bench)
    p, classes = probabilities.sort(dim=1, descending=True)
    later = p.flip(1).cumsum(dim=1).flip(1)[:, 1:]
    weights = (sample_weights[:, None] * p[:, :-1] * later / (p[:, :-1] + later)).nan_to_num(0)
    chosen, inflation = sample_rows(weights.flatten().clamp(min=torch.finfo(p.dtype).tiny), seed)
    samples, choices = chosen // weights.shape[1], chosen % weights.shape[1]

    position = torch.arange(p.shape[1]) - choices[:, None]
    directions = (position == 0) * 1.0 - (p[samples] / later[samples, choices, None]).nan_to_num(0) * (position > 0)
    directions *= (weights[samples, choices] * inflation / len(p)).sqrt()[:, None]
    directions = torch.zeros_like(directions).scatter_(1, classes[samples], directions)

    def along_direction(batch: Predictions, rows: slice) -> Tensor:
        logits, _ = batch.classes()
        return (logits * directions[rows].to(logits.device)).sum(dim=1)

    return Gradients.join(bench.train_gradients(along_direction, samples))


def _least_squares_rows(bench: Workbench, seed: int) -> Gradients:
    """The same for a mean squared error, whose curvature in each of its d outputs is 2 / d."""
    with torch.no_grad():
        outputs = Predictions.join(list(bench.train_predictions()))
    if outputs.loss_name != "mse_loss":
        raise InputError(
            f"influence needs a loss with a steady curvature, and {outputs.loss_name} has none. Use grad_dot."
        )
    terms, width = outputs.logits.numel(), outputs.logits[0].numel()
    chosen, inflation = sample_rows(torch.ones(terms, dtype=torch.float64), seed)
    scales, columns = (2 * inflation / terms).sqrt().to(outputs.logits.device), chosen % width

    def one_output(batch: Predictions, rows: slice) -> Tensor:
        flat = batch.logits.reshape(len(batch.logits), -1)
        return flat[range(len(flat)), columns[rows]] * scales[rows]

    return Gradients.join(bench.train_gradients(one_output, chosen // width))


@torch.no_grad()
def _probabilities(bench: Workbench) -> tuple[Tensor, Tensor]:
    """Each training sample's class probabilities, and the weight that its loss has."""
    probabilities, weights = [], []
    for batch in bench.train_predictions():
        logits, _ = batch.classes()
        probabilities.append(logits.softmax(dim=1).cpu())
        # With equal logits a loss is its weight times log(classes), whatever the class weights and the smoothing.
        weights.append(replace(batch, logits=torch.zeros_like(batch.logits)).loss().cpu() / math.log(logits.shape[1]))
    return torch.cat(probabilities), torch.cat(weights)
