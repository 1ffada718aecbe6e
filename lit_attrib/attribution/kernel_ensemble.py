"""The kernel ensemble: each subset model stands for a Gaussian process, in which a sample's effect has a closed form."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_attrib.attribution.anatomy import Anatomy
from lit_attrib.attribution.curvature import contrasts
from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernels import cholesky, sample_rows
from lit_attrib.attribution.layers import size_of
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.workbench import Workbench, along
from lit_attrib.exceptions import whole_number

log = logging.getLogger(__name__)

EXTRA_MODELS = 64
C = dict(rows=3500, noise=1.0, top=True, flat=10, comp=0, T=1.0, tau=2.5, own=False, temp=2.0, full=False)


def kernel_ensemble(problem: AttributionProblem, *, extra_models: int = 64) -> Tensor:
    whole_number("extra_models", extra_models, least=1)
    part = _part(problem._anatomy)
    bench = Workbench(problem, part=part)
    census = _Census.take(problem, bench, extra_models)
    total = torch.zeros(())
    for number, subset in enumerate(problem.subset_models(extra_models)):
        members = torch.isin(problem.train.indices, subset).nonzero()[:, 0]
        total = total + _regression_weights(bench, census, members, problem.seed + number)
    C["last"] = total / extra_models, census
    return total * census.surprise()[:, None].to(total) / extra_models


def _part(anatomy: Anatomy) -> Anatomy:
    for name, layer in anatomy.factored.items():
        if 2 * size_of(layer) > anatomy.size and not C["full"]:
            log.info("kernel_ensemble: the kernel is that of %s alone, which holds most of the parameters.", name)
            return Anatomy({name: layer}, {}, {}, anatomy.most_samples if anatomy.most_samples == 1 else 2**31)
    return anatomy


@dataclass(frozen=True)
class _Census:
    trained_on: Tensor
    held_out: Tensor
    rivals: Tensor

    @classmethod
    def take(cls, problem: AttributionProblem, bench: Workbench, models: int) -> Self:
        margins, counts, probabilities = torch.zeros(()), torch.zeros(()), torch.zeros(())
        for subset in problem.subset_models(models):
            inside = torch.isin(problem.train.indices, subset).double()
            predictions, sides = bench.train_predictions(), torch.stack([inside, 1 - inside]) + 1e-6
            logits, labels = (tensor.cpu() for tensor in predictions.classes())
            margins, counts = margins + sides * predictions.margin().cpu(), counts + sides
            probabilities = probabilities + sides[1, :, None] * logits.softmax(dim=1)
        own = F.one_hot(labels, logits.shape[1])
        trained_on, held_out = margins / counts
        return cls(trained_on, held_out, own - F.normalize(probabilities * (1 - own), p=1, eps=1e-300))

    def noise(self, margins: Tensor) -> Tensor:
        typical = self.trained_on.median()
        return (
            C["noise"]
            * torch.sigmoid(-typical.clamp(min=0) / C["temp"])
            / torch.sigmoid(-margins.clamp(min=0) / C["temp"])
        )

    def surprise(self) -> Tensor:
        return F.softplus(self.trained_on.median() + C["T"] - self.held_out, beta=1 / C["tau"])


def _regression_weights(bench: Workbench, census: _Census, members: Tensor, seed: int) -> Tensor:
    logits, labels = (tensor.cpu()[members] for tensor in bench.train_predictions().classes())
    classes = logits.scatter(1, labels[:, None], torch.inf).argsort(dim=1, descending=True)
    ranked = logits.gather(1, classes)
    leads = ranked[:, :1] - ranked.flip(1).logcumsumexp(dim=1).flip(1)[:, 1:]
    if not C["own"]:
        leads = leads - leads[:, :1] + census.trained_on[members, None]
    noise = census.noise(leads).flatten()
    if C["top"]:
        chosen, inflation = noise.topk(min(len(noise), C["rows"]), largest=False)[1].sort()[0], 1
    else:
        chosen, inflation = sample_rows(1 / noise, seed, C["rows"])
    owners, choices = chosen // leads.shape[1], chosen % leads.shape[1]
    observed = Gradients.join(
        bench.train_gradients(along(contrasts(ranked[owners], classes[owners], choices)), members[owners])
    )
    flatten = _flattening(observed)
    observed, queries = flatten(observed), flatten(bench.query_gradients())
    scale = observed.squares()[choices == 0].mean()
    factor = cholesky(observed.gram(), scale * (noise[chosen] / inflation).to(scale))
    half = torch.linalg.solve_triangular(factor, observed.inner(queries), upper=False)

    weights = half.new_empty(len(census.rivals), len(queries), device="cpu")
    inside = members[owners[choices == 0]]
    weights[inside] = torch.linalg.solve_triangular(factor.T, half, upper=True).cpu()[choices == 0]
    outside = torch.isin(torch.arange(len(weights)), inside, invert=True).nonzero()[:, 0]
    start = 0
    for block in map(flatten, bench.train_gradients(along(census.rivals[outside]), outside)):
        rows = outside[start : start + len(block)]
        start += len(block)
        explained = torch.linalg.solve_triangular(factor, block.inner(observed).T, upper=False)
        variance = (
            block.squares() - explained.square().sum(dim=0) + scale * census.noise(census.trained_on[rows]).to(scale)
        )
        weights[rows] = ((block.inner(queries) - explained.T @ half) / variance[:, None]).cpu()
    return weights


def _flattening(observed: Gradients) -> Callable[[Gradients], Gradients]:
    if len(observed.terms) > 1 or len(observed.terms[0]) == 1 or not C["flat"]:
        return lambda gradients: gradients
    inputs = observed.terms[0][1]
    values, vectors = torch.linalg.eigh(inputs.T @ inputs)
    transform = (vectors * (values + values[-1 - C["flat"]]).rsqrt())[:, -C["comp"] :]
    return lambda gradients: Gradients([[gradients.terms[0][0], gradients.terms[0][1] @ transform]])
