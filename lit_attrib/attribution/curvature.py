"""The training loss as the methods see it: each sample's weight and slope, and the Gauss-Newton matrix G of their mean.

G is a sum of rank-one terms, and is handed out as gradients R with R'R = G. Past a limit on their number, R is an
unbiased sample that keeps the heaviest.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernels import CURVATURE_ROWS, sample_rows
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.source import Quantity, level_weights
from lit_attrib.capture.losses import OutputLoss, Scored, named_loss
from lit_attrib.samples.samples import Batch
from lit_attrib.tasks import Predictions, SingleLabel, in_full_precision, widened

_COLUMNS = 32  # of a sample's outputs, the steepest, in which the curvature of any other loss is taken
_DRAWS = 16  # the most random terms for one sample with many positions
_PROBES = 8
_SATURATED = 1e-5  # below this, 1 - p is mostly rounding in float32


def curvature_rows(problem: AttributionProblem, seed: int) -> Gradients:
    return problem.gradients.joined(curvature_terms(problem, seed))


def curvature_terms(problem: AttributionProblem, seed: int, most: int | None = None) -> Quantity:
    """What to differentiate for each row of R."""
    if problem.first_predictions.positions > 1:
        return _of_positions(problem, seed, most or CURVATURE_ROWS)
    return (_of_cross_entropy if problem.gradients.loss.is_cross_entropy else _of_any_loss)(problem, seed, most)


def contrasts(ranked_logits: Tensor, classes: Tensor, choices: Tensor) -> Tensor:
    """For each row, the direction in the logits of its `choices`-th class against those ranked after it.

    >>> contrasts(torch.zeros(1, 4), torch.tensor([[3, 2, 1, 0]]), torch.tensor([1]))
    tensor([[-0.5000, -0.5000,  1.0000,  0.0000]])
    """
    position = torch.arange(classes.shape[1]) - choices[:, None]
    later = ranked_logits.masked_fill(position <= 0, -torch.inf).softmax(dim=1).nan_to_num(0)
    return torch.zeros_like(later).scatter_(1, classes, (position == 0) * 1.0 - later)


def class_curvatures(problem: AttributionProblem) -> Tensor:
    """Each training sample's curvature in its logits, under a cross-entropy: (samples, classes, classes)."""
    logits, weights = _logits_and_weights(problem)
    p = logits.softmax(dim=1)
    return weights[:, None, None] * (p.diag_embed() - p[:, :, None] * p[:, None])


def weights_and_slopes(problem: AttributionProblem) -> tuple[Tensor, Tensor]:
    """For a classifier: how much each training sample counts, and how hard it pulls on its margin.

    Under a plain cross-entropy and a plain sampler these are 1 and 1 - p.
    """
    loss, shares = problem.gradients.loss, problem.gradients.shares
    if isinstance(loss, OutputLoss) and loss.is_cross_entropy:
        predictions = loss.evaluator.joined_predictions(problem.train)
        with torch.enable_grad():
            logits = widened(predictions.logits).requires_grad_()
            (gradients,) = torch.autograd.grad(loss.function(replace(predictions, logits=logits)).sum(), logits)
        return shares * level_weights(loss, predictions), shares * _slopes(gradients.cpu(), predictions)
    predictions = problem.train_predictions()
    gradients = torch.cat([_output_gradients(loss.score(batch), batch).detach().cpu() for batch in _scored(problem)])
    slopes, plain = _slopes(gradients, predictions), torch.sigmoid(-predictions.margin()).cpu().nan_to_num(1)
    return shares * slopes.abs() / (plain + _SATURATED), shares * slopes


def _slopes(gradients: Tensor, predictions: Predictions) -> Tensor:
    """Minus the loss's derivative in the true logit. With several heads, the size of all its derivatives stands in."""
    logits, labels, _ = (part.cpu() for part in predictions.per_sample())
    gradients = gradients.reshape(len(gradients), -1)
    if gradients.shape[1] == 1:
        return -gradients[:, 0] * (2 * labels - 1)
    return -gradients.gather(1, labels[:, None])[:, 0] if gradients.shape == logits.shape else gradients.norm(dim=1)


def _logits_and_weights(problem: AttributionProblem) -> tuple[Tensor, Tensor]:
    loss = problem.gradients.loss
    assert isinstance(loss, OutputLoss)
    predictions = loss.evaluator.joined_predictions(problem.train)
    return predictions.per_sample().outputs.cpu(), problem.gradients.shares * level_weights(loss, predictions)


def _of_cross_entropy(problem: AttributionProblem, seed: int, most: int | None) -> Quantity:
    """In the logits, the curvature is the covariance diag(p) - p p' of a class drawn from p.

    Draw it as "the likeliest class or a later one, the second or a later one, ...": each choice k adds the term
    p_k (1 - p_k / (p_k + later)) d d', where d is class k minus the mean of the later ones. The terms fall off fast.
    """
    logits, sample_weights = _logits_and_weights(problem)
    logits, classes = logits.sort(dim=1, descending=True)
    p = logits.softmax(dim=1)
    later = p.flip(1).cumsum(dim=1).flip(1)[:, 1:]
    weights = (sample_weights[:, None] * p[:, :-1] * later / (p[:, :-1] + later)).nan_to_num(0)
    samples, choices, scales = _sampled(weights, seed, most)
    directions = scales[:, None] * contrasts(logits[samples], classes[samples], choices)
    return problem.gradients.along(directions, samples, problem.gradients.loss.evaluator)


def _of_any_loss(problem: AttributionProblem, seed: int, most: int | None) -> Quantity:
    """Each sample's Hessian in its outputs, by autograd. Directions in which it curves downwards are left out."""
    loss = problem.gradients.loss
    parts = [_hessians(loss.score(batch), batch) for batch in _scored(problem)]
    width = max(columns.shape[1] for columns, _ in parts)
    columns = torch.cat([F.pad(own, (0, width - own.shape[1])) for own, _ in parts])
    hessians = torch.cat([F.pad(own, (0, width - own.shape[1]) * 2) for _, own in parts])
    values, vectors = torch.linalg.eigh(hessians.nan_to_num(0, 0, 0))
    # What is left of a flat direction, such as that of adding a constant to all logits, is rounding.
    values = values.where(values > 1e-6 * values[:, -1:].abs(), 0)
    samples, choices, scales = _sampled(problem.gradients.shares[:, None] * values, seed, most)
    directions, columns = scales[:, None] * vectors[samples, :, choices], columns[samples]

    def along(batch: Batch) -> Tensor:
        outputs = widened(_flat(loss.score(batch).heads, batch))
        picked = outputs.gather(1, columns[batch.rows].to(outputs.device).clamp(max=outputs.shape[1] - 1))
        return (picked * directions[batch.rows].to(outputs.device)).sum(dim=1)

    return Quantity(loss.evaluator, loss.arranged(problem.train.select(samples)), along)


def _of_positions(problem: AttributionProblem, seed: int, most: int) -> Quantity:
    """Tokens and pixels have too many terms to list, so a row is the sum of all of a sample's under random signs.

    The terms are those of the task's own loss: cross-entropy or squared error. They stand in for those of any other,
    such as Dice, scaled by how much harder that pulls on the outputs.
    """
    loss, size = problem.gradients.loss, len(problem.train)
    order = torch.randperm(size, generator=torch.Generator().manual_seed(seed))
    chosen = order.repeat(_DRAWS)[: min(most, size * _DRAWS)].sort().values
    scales = (problem.gradients.shares[chosen] * _relative_pull(problem) / len(chosen)).sqrt()
    evaluator = problem.gradients.on_train if not isinstance(loss, OutputLoss) else loss.evaluator

    def along(batch: Batch) -> Tensor:
        predictions = evaluator.predict_rows(batch)
        outputs = in_full_precision(predictions.aligned.outputs)
        with torch.no_grad():
            directions = _random_terms(predictions, [(seed, row) for row in range(batch.rows.start, batch.rows.stop)])
        return torch.einsum(
            "bpc,bpc->b", outputs.nan_to_num(neginf=0) if outputs.amin().isinf() else outputs, directions
        )

    return Quantity(evaluator, problem.train.select(chosen), along, scales)


def _random_terms(predictions: Predictions, seeds: list[tuple[int, int]]) -> Tensor:
    """Directions in the aligned outputs, whose covariance is the curvature there.

    A sign for each position times one for each column is as uncorrelated as a sign for each output, and far cheaper.
    """
    outputs, labels, known = predictions.aligned
    outputs, (_, positions, columns) = in_full_precision(outputs), outputs.shape
    drawn = np.stack([np.random.default_rng(seed).choice([-1.0, 1.0], columns + positions) for seed in seeds])
    of_columns, of_positions = torch.from_numpy(drawn).to(outputs).split([columns, positions], dim=1)
    signs = of_positions[..., None] * known.to(outputs.device).reshape(len(outputs), positions, -1)
    if predictions.kind == "regression":
        variance = (
            0.5 if predictions.variance is None else replace(predictions, logits=predictions.variance).aligned.outputs
        )
        return signs * of_columns[:, None] / (variance * positions * columns) ** 0.5
    if predictions.task != SingleLabel():
        return signs * of_columns[:, None] * (outputs.sigmoid() * (-outputs).sigmoid()).sqrt()
    if (weight := predictions.loss_options.get("weight")) is not None:
        signs = signs * weight.to(outputs)[labels.to(outputs.device), None].sqrt()
    p = outputs.softmax(dim=-1)
    roots = p.sqrt().mul_(of_columns[:, None])
    return roots.sub_(p.mul_(roots.sum(dim=-1, keepdim=True))).mul_(signs)


@torch.enable_grad()
def _relative_pull(problem: AttributionProblem) -> float:
    """The size of the loss's gradient in the outputs, over that of the task's own loss."""
    loss = problem.gradients.loss
    if isinstance(loss, OutputLoss) and loss.function is named_loss:
        return 1.0
    probes, theirs, ours = problem.train.spread(_PROBES), 0.0, 0.0
    for batch in loss.arranged(probes).batches():
        theirs += float(_output_gradients(loss.score(batch), batch).detach().square().sum())
    for batch in probes.batches():
        found = problem.gradients.on_train.predict_rows(batch)
        plain = replace(found, loss_name=found.loss_name or ("mse_loss" if found.kind == "regression" else None))
        ours += float(torch.autograd.grad(named_loss(plain).sum(), plain.logits)[0].square().sum())
    return math.sqrt(theirs / ours) if theirs and ours else 1.0


def _sampled(weights: Tensor, seed: int, most: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """Of the terms with these (samples, terms) weights, the chosen ones' samples, numbers and scales."""
    flat = weights.flatten()
    chosen, inflation = sample_rows(flat if flat.any() else torch.eye(1, len(flat))[0].to(flat), seed, most)
    return chosen // weights.shape[1], chosen % weights.shape[1], (flat[chosen] * inflation / len(weights)).sqrt()


def _scored(problem: AttributionProblem) -> Iterator[Batch]:
    loss = problem.gradients.loss
    samples = loss.arranged(problem.train)
    loss.evaluator.begin()
    with torch.enable_grad():
        yield from samples.batches()


def _flat(tensors: Sequence[Tensor], batch: Batch) -> Tensor:
    return torch.cat([tensor.reshape(batch.size, -1)[batch.lead :] for tensor in tensors], dim=1)


def _output_gradients(scored: Scored, batch: Batch) -> Tensor:
    gradients = torch.autograd.grad(scored.values.sum(), scored.heads, create_graph=True, materialize_grads=True)
    return widened(_flat(gradients, batch))


def _hessians(scored: Scored, batch: Batch) -> tuple[Tensor, Tensor]:
    """The columns (rows, k) of each sample's outputs that are looked at, and its Hessian (rows, k, k) in those."""
    gradients = _output_gradients(scored, batch)
    columns = gradients.detach().abs().topk(min(_COLUMNS, gradients.shape[1]), dim=1).indices
    hessians = gradients.new_zeros(*columns.shape, columns.shape[1])
    # Samples do not interact, so one backward pass gives a column of every sample's Hessian.
    for number, column in enumerate(gradients.gather(1, columns).T if gradients.requires_grad else ()):
        try:
            second = torch.autograd.grad(column.sum(), scored.heads, retain_graph=True, materialize_grads=True)
        except RuntimeError:  # torch has none for this loss, so the empirical Fisher stands in
            slopes = gradients.detach().gather(1, columns)
            return columns.cpu(), (slopes[:, :, None] * slopes[:, None]).cpu()
        hessians[:, number] = widened(_flat(second, batch)).gather(1, columns)
    return columns.cpu(), hessians.cpu()
