"""The kernel ensemble. Each subset model stands for a kernel regression, in which a sample's effect has a closed form.

The constants were chosen on MNIST banks of another seed than any reported, and all optima were flat. What differs for
a large model on its own was chosen on a small BERT and SST-2.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_attrib.attribution.curvature import contrasts, weights_and_slopes
from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.groups import ParameterGroups
from lit_attrib.attribution.kernels import MOST_INPUTS, cholesky, eigenbasis
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.source import GradientSource
from lit_attrib.exceptions import listed
from lit_attrib.options import whole_number
from lit_attrib.reports.progress import progress_bar
from lit_attrib.tasks import require_kind

log = logging.getLogger(__name__)

EXTRA_MODELS = 64
_OBSERVED = 3000  # the narrowest leads of a subset; wider ones are so noisy that they decide next to nothing
_ANY_MODEL = 1e-9  # the weight of the other side's models, which matters for a sample that all or none trained on


@dataclass(frozen=True)
class HeldOutMargins:
    """How the subset models fare on each training sample, when they train on it and when they do not."""

    seen: Tensor  # the mean margin under the models that trained on the sample
    unseen: Tensor  # and under the others
    rivals: Tensor  # the direction in the logits of its class against those that the others confuse it with
    weights: Tensor  # how much it counts in training, with a mean of 1 among those that count at all
    alone: bool  # the trained module stands in for the subset models

    @classmethod
    def take(cls, problem: AttributionProblem, models: int) -> Self:
        source = problem.gradients
        margins, counts, confusions, weights = (torch.zeros(()) for _ in range(4))
        for subset in _subsets(problem, models):
            inside, predictions = torch.isin(problem.train.indices, subset), problem.train_predictions()
            logits, labels, known = (tensor.cpu() for tensor in predictions.per_sample())
            sides = torch.stack([inside, ~inside]).double() + _ANY_MODEL
            margins, counts = margins + sides * predictions.margin().cpu().nan_to_num(), counts + sides
            confusions = confusions + sides[1, :, None] * logits.softmax(dim=1)
            counted = source.cross_entropy_weights if source.loss.is_cross_entropy else weights_and_slopes(problem)[0]
            weights = weights + known * counted
        own = F.one_hot(labels, logits.shape[1])
        seen, unseen = margins / counts
        rivals = own - F.normalize(confusions * (1 - own), p=1, eps=1e-300)
        return cls(seen, unseen, rivals, weights / weights[weights > 0].mean(), not models)

    @property
    def typical(self) -> Tensor:
        return self.seen[self.weights > 0].median()

    def noise(self, margins: Tensor, samples: Tensor) -> Tensor:
        """In units of the kernel's diagonal. Training holds a margin more loosely the wider and lighter it is."""
        if self.alone:  # one fit's margins are mostly chance
            margins = margins - self.seen[samples] + self.typical
        typical, each = (F.softplus(margin.clamp(min=0) / 3) for margin in (self.typical, margins))
        return 1.3 * (each - typical - self.weights[samples].log()).clamp(max=30).exp()

    def surprise(self) -> Tensor:
        """About how far training on each sample raises its margin: the mean of a smooth guess and a noisy measure."""
        to_typical = F.softplus(self.typical - 1 - self.unseen + self.weights.log(), beta=1 / 2.5)
        return (to_typical + (self.seen - self.unseen).clamp(min=0)) / 2 * (self.weights > 0)


def kernel_ensemble(problem: AttributionProblem, *, extra_models: int = EXTRA_MODELS) -> Tensor:
    """A sample's mean weight on the query in the subset models' regressions, times the margin that it would add.

    With `extra_models=0` the trained module stands in for them, and no loop is needed.
    """
    count = max(1, whole_number("extra_models", extra_models, least=0))
    require_kind(problem.kind, ["classes"], "kernel_ensemble", "Use auto, which takes every task.")
    source = problem.gradients.through(_kernel_layers(problem.gradients.groups))
    margins, total = HeldOutMargins.take(problem, extra_models), torch.zeros(())
    # Hidden layers have adapted to the subset's own samples, which distorts those rows of their kernel.
    trust = 0.5 if len(source.groups.factored) > 1 else 1.0
    with progress_bar("Kernel ensemble", count) as show:
        for done, subset in enumerate(_subsets(problem, extra_models), start=1):
            inside = torch.isin(problem.train.indices, subset)
            weights = _regression_weights(problem, source, margins, (inside & (margins.weights > 0)).nonzero()[:, 0])
            total = total + weights * torch.where(inside, trust, 1.0)[:, None]
            show(done)
    return total * margins.surprise()[:, None].to(total) / count


def _subsets(problem: AttributionProblem, extra_models: int) -> Iterable[Tensor]:
    return problem.subset_models(extra_models) if extra_models else [problem.train.indices]


def _kernel_layers(groups: ParameterGroups) -> ParameterGroups:
    """The linear layers alone, if they hold most of the parameters. The others' gradients would cost far more."""
    linear = replace(groups, layered=groups.large, rest={})
    if not groups.size / 2 < linear.size < groups.size:
        return groups
    names = listed([name for name in (*groups.layered, *groups.rest) if name not in linear.layered])
    log.warning("kernel_ensemble leaves out %s, since the linear layers hold most of the parameters.", names)
    return linear


def _regression_weights(
    problem: AttributionProblem, source: GradientSource, margins: HeldOutMargins, members: Tensor
) -> Tensor:
    """For each sample and query, their covariance over the sample's variance, given the subset's other observations."""
    samples, directions, noise, is_margin = _observations(problem, margins, members)
    observed = source.joined(source.along(directions, samples))
    level = levelling(observed, classes=directions.shape[1])
    observed, queries = level(observed), level(problem.query_gradients(source))
    unit = observed.squares()[is_margin].mean()
    factor = cholesky(observed.gram(), unit * noise.to(unit))
    whitened = torch.linalg.solve_triangular(factor, observed.inner(queries), upper=False)

    weights = whitened.new_empty(len(margins.rivals), len(queries), device="cpu")
    weights[samples[is_margin]] = torch.linalg.solve_triangular(factor.T, whitened, upper=True).cpu()[is_margin]
    others = torch.isin(torch.arange(len(weights)), samples[is_margin], invert=True).nonzero()[:, 0]
    for block in map(level, source.blocks(source.along(margins.rivals[others], others))):
        rows, others = others[: len(block)], others[len(block) :]
        explained = torch.linalg.solve_triangular(factor, block.inner(observed).T, upper=False)
        noise = unit * margins.noise(margins.seen[rows], rows).to(unit)
        variance = block.squares() - explained.square().sum(dim=0) + noise
        weights[rows] = ((block.inner(queries) - explained.T @ whitened) / variance[:, None]).cpu()
    return weights


def _observations(
    problem: AttributionProblem, margins: HeldOutMargins, members: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """What training held in place: each member's margin and, if they come close too, each rival against the later ones.

    Returns each observation's sample, its direction in the logits, its noise, and whether it is the margin.
    """
    logits, labels, _ = (tensor.cpu() for tensor in problem.train_predictions(members).per_sample())
    classes = logits.scatter(1, labels[:, None], torch.inf).argsort(dim=1, descending=True)
    ranked = logits.gather(1, classes)
    later = ranked.flip(1).logcumsumexp(dim=1).flip(1)[:, 1:]
    leads = (margins.seen[members, None] + later[:, :1] - later).flatten()  # of the true class over those
    chosen = leads.argsort(stable=True)[:_OBSERVED].sort().values
    owners, choices = chosen // later.shape[1], chosen % later.shape[1]
    directions = contrasts(ranked[owners], classes[owners], choices)
    return members[owners], directions, margins.noise(leads[chosen], members[owners]), choices == 0


_LEVELLED, _KEPT = 20, 256  # principal components of a layer's inputs


def levelling(observed: Gradients, classes: int) -> Callable[[Gradients], Gradients]:
    """Level the strongest directions of each layer's inputs, to which the layers after it soon adapt.

    Each layer's share of the kernel then goes by the root of its size.
    """
    only_the_head = len(observed.terms) == 1 and observed.terms[0][0].shape[1] <= classes
    if only_the_head or any(len(term) == 1 or term[1].shape[1] > MOST_INPUTS for term in observed.terms):
        return lambda gradients: gradients
    transforms = [_transform(*term) for term in observed.terms]
    return lambda gradients: Gradients(
        [[at_output, inputs @ own] for (at_output, inputs), own in zip(gradients.terms, transforms, strict=True)]
    )


def _transform(at_output: Tensor, inputs: Tensor) -> Tensor:
    tiny = torch.finfo(inputs.dtype).eps  # for a layer whose units are all dead
    variances, components = eigenbasis(inputs.T @ inputs)
    level = variances[-_LEVELLED:][0].clamp(min=variances[-1] / 100) + tiny
    transform = (components * (variances.clamp(min=0) + level).rsqrt())[:, -_KEPT:]
    diagonal = Gradients([[at_output, inputs @ transform]]).squares().mean()
    return transform * ((at_output.shape[1] * inputs.shape[1]) ** 0.5 / (diagonal + tiny**2)).sqrt()
