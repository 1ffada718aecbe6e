"""Choosing a method by the model and the data."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_attrib.attribution.influence import influence
from lit_attrib.attribution.kernel_ensemble import EXTRA_MODELS, kernel_ensemble
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.replay import replay_where_it_wins
from lit_attrib.attribution.unrolled import unrolled
from lit_attrib.reports.terminal import say

_FEWEST_MODELS = 8
_SAMPLES_PER_MODEL = 24  # each fit has a fixed cost, which would dwarf a small problem
_BUDGET = 2**36  # trainable parameters x samples x extra models


def auto(problem: AttributionProblem, *, extra_models: int | None = None) -> Tensor:
    """The method that did best on models of this kind. It says which, and why."""
    if extra_models is None and (scores := replay_where_it_wins(problem)) is not None:
        return scores
    method, models, reason = _choose(problem)
    if extra_models is not None:
        models, reason = extra_models, f"{reason}; extra_models={extra_models} was asked for"
    problem.details.update(method=method.__name__, reason=reason)
    say(f"auto: {method.__name__}, because {reason}.")
    return method(problem) if models is None else method(problem, extra_models=models)


def _choose(problem: AttributionProblem) -> tuple[Callable[..., Tensor], int | None, str]:
    groups, samples = problem.gradients.groups, len(problem.train)
    if problem.recipe is None and groups.large and _is_plain_classifier(problem):
        return kernel_ensemble, 0, f"{groups.size:,} parameters are too many for influence, and there is no loop="
    if problem.recipe is None:
        return influence, None, "the better methods train extra models, which needs loop="
    if problem.retrainer.design.paired:
        return influence, 0, "paired subsets differ too little for extra models to help"
    if problem.is_linear and problem.trains_by_sgd and problem.recipe["weights"] == "last":
        return unrolled, None, "one linear layer trained by SGD takes much the same path on every subset"
    if problem.is_linear:
        return influence, None, "the model is linear, and is not the end of an SGD fit, which unrolled follows"
    if not problem.gradients.loss.is_cross_entropy:
        return influence, None, "the loss is no cross-entropy of classes, and influence follows any loss exactly"
    if not _is_plain_classifier(problem):
        return influence, None, "the samples count unequally in training, and influence follows their weights exactly"
    models = max(_FEWEST_MODELS, min(EXTRA_MODELS, samples // _SAMPLES_PER_MODEL, _BUDGET // (groups.size * samples)))
    size = f"{groups.size:,} parameters on {samples:,} samples can afford {models} extra models"
    return kernel_ensemble, models, f"a network ends somewhere else in every fit, and {size}"


def _is_plain_classifier(problem: AttributionProblem) -> bool:
    """Whether its loss is a cross-entropy of classes in which all samples count alike."""
    source = problem.gradients
    return source.loss.is_cross_entropy and torch.allclose(weights := source.cross_entropy_weights, weights[0])
