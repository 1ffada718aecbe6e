"""The Gauss-Newton matrix G of the mean training loss, as gradients R with R'R = G.

G is a sum of rank-one terms. Past a limit on their number, R is an unbiased sample that keeps the heaviest.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from lit_attrib.attribution.differentiator import Quantity
from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernels import sample_rows
from lit_attrib.attribution.workbench import GradientSource, along
from lit_attrib.capture.predictions import REGRESSION_LOSSES, Predictions
from lit_attrib.exceptions import InputError


class Terms(NamedTuple):
    """What to differentiate for each row of R, and the training sample that the row belongs to."""

    quantity: Quantity
    samples: Tensor


def curvature_rows(bench: GradientSource, seed: int) -> Gradients:
    return Gradients.join(bench.train_gradients(*curvature_terms(bench, seed)))


def curvature_terms(bench: GradientSource, seed: int, most: int | None = None) -> Terms:
    outputs = bench.train_predictions()
    return (_of_squared_error if outputs.loss_name in REGRESSION_LOSSES else _of_cross_entropy)(
        outputs, bench.shares, seed, most
    )


def contrasts(ranked_logits: Tensor, classes: Tensor, choices: Tensor) -> Tensor:
    """For each row, the direction in the logits of its `choices`-th class against those ranked after it.

    >>> contrasts(torch.zeros(1, 4), torch.tensor([[3, 2, 1, 0]]), torch.tensor([1]))
    tensor([[-0.5000, -0.5000,  1.0000,  0.0000]])
    """
    position = torch.arange(classes.shape[1]) - choices[:, None]
    later = ranked_logits.masked_fill(position <= 0, -torch.inf).softmax(dim=1).nan_to_num(0)
    return torch.zeros_like(later).scatter_(1, classes, (position == 0) * 1.0 - later)


def class_curvatures(bench: GradientSource) -> Tensor:
    """Each training sample's curvature in its logits: (samples, classes, classes)."""
    outputs = bench.train_predictions()
    p = outputs.classes()[0].softmax(dim=1)
    return (bench.shares.to(p) * _loss_weights(outputs))[:, None, None] * (p.diag_embed() - p[:, :, None] * p[:, None])


def _loss_weights(outputs: Predictions) -> Tensor:
    """With equal logits a loss is its weight times log(classes), whatever the class weights and the smoothing."""
    level = replace(outputs, logits=torch.zeros_like(outputs.logits))
    return level.loss() / math.log(level.classes()[0].shape[1])


def _of_cross_entropy(outputs: Predictions, shares: Tensor, seed: int, most: int | None) -> Terms:
    """In the logits, the curvature is the covariance diag(p) - p p' of a class drawn from p.

    Draw it as "the likeliest class or a later one, the second or a later one, ...": each choice k adds the term
    p_k (1 - p_k / (p_k + later)) d d', where d is class k minus the mean of the later ones. The terms fall off fast.
    """
    logits, classes = outputs.classes()[0].cpu().sort(dim=1, descending=True)
    sample_weights = shares * _loss_weights(outputs).cpu()
    p = logits.softmax(dim=1)
    later = p.flip(1).cumsum(dim=1).flip(1)[:, 1:]
    weights = (sample_weights[:, None] * p[:, :-1] * later / (p[:, :-1] + later)).nan_to_num(0)
    chosen, inflation = sample_rows(weights.flatten().clamp(min=torch.finfo(p.dtype).tiny), seed, most)
    samples, choices = chosen // weights.shape[1], chosen % weights.shape[1]
    scales = (weights[samples, choices] * inflation / len(p)).sqrt()
    return Terms(along(scales[:, None] * contrasts(logits[samples], classes[samples], choices)), samples)


def _of_squared_error(outputs: Predictions, shares: Tensor, seed: int, most: int | None) -> Terms:
    """The curvature in each of its d outputs is 2 / d."""
    if outputs.loss_name != "mse_loss":
        raise InputError(
            f"This method needs a loss with a steady curvature, and {outputs.loss_name} has none. Use grad_dot."
        )
    terms, width = outputs.logits.numel(), outputs.logits[0].numel()
    chosen, inflation = sample_rows(shares.repeat_interleave(width), seed, most)
    scales, columns = (2 * shares[chosen // width] * inflation / terms).sqrt().to(outputs.logits.device), chosen % width

    def one_output(batch: Predictions, rows: slice) -> Tensor:
        flat = batch.logits.reshape(len(batch.logits), -1)
        return flat[range(len(flat)), columns[rows]] * scales[rows]

    return Terms(one_output, chosen // width)
