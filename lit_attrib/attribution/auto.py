"""Choosing a method by the model and the data."""

from collections.abc import Callable

from torch import Tensor

from lit_attrib.attribution.influence import influence
from lit_attrib.attribution.kernel_ensemble import EXTRA_MODELS, kernel_ensemble
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.unrolled import unrolled
from lit_attrib.attribution.workbench import GradientSource, trains_by_sgd
from lit_attrib.reports.terminal import say

_FEWEST_MODELS = 8
_BUDGET = 2**36  # trainable parameters x samples x extra models


def auto(problem: AttributionProblem, *, extra_models: int | None = None) -> Tensor:
    """The method that did best on models of this kind. It says which, and why."""
    method, models, reason = _choose(problem)
    if extra_models is not None:
        models, reason = extra_models, f"{reason}; extra_models={extra_models} was asked for"
    problem._details.update(method=method.__name__, reason=reason)
    say(f"auto: {method.__name__}, because {reason}.")
    return method(problem) if models is None else method(problem, extra_models=models)


def _choose(problem: AttributionProblem) -> tuple[Callable[..., Tensor], int | None, str]:
    anatomy, samples = problem._anatomy, len(problem.train)
    if problem.recipe is None:
        return influence, None, "the better methods train extra models, which needs loop="
    if anatomy.is_linear and trains_by_sgd(problem) and problem.recipe["weights"] == "last":
        return unrolled, None, "one linear layer trained by SGD takes much the same path on every subset"
    if anatomy.is_linear:
        return influence, None, "the model is linear, and is not the end of an SGD fit, which unrolled follows"
    if GradientSource(problem).is_regression():
        return influence, None, "this is regression, and the kernel ensemble needs classes"
    models = max(_FEWEST_MODELS, min(EXTRA_MODELS, _BUDGET // (anatomy.size * samples)))
    size = f"{anatomy.size:,} parameters on {samples:,} samples can afford {models} extra models"
    return kernel_ensemble, models, f"a network ends somewhere else in every fit, and {size}"
