"""EK-FAC (George et al. 2018): the curvature, layer by layer, as a diagonal in a Kronecker-factored basis."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lit_attrib.attribution.curvature import curvature_terms
from lit_attrib.attribution.groups import ParameterGroups
from lit_attrib.attribution.layers import Call, is_affine
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.source import Backward
from lit_attrib.exceptions import listed

log = logging.getLogger(__name__)

_TERMS = 2048  # of the curvature; they only have to estimate a diagonal
_TERMS_OF_POSITIONS = 256  # each of those is a sum over a whole sample
_PLACES = 16  # of a sample, for the bases; neighbouring pixels add little
RELATIVE_DAMPING = 1.0  # in units of a layer's mean curvature
_WIDEST = 8192  # a longer side of a weight keeps the plain basis, since its eigenvectors would not fit
_QUERY_NUMBERS = 2**28  # held at once; more queries take more passes over the training data


def kronecker_products(problem: AttributionProblem, damping: float | None, seed: int) -> Tensor:
    """-grad(loss)' (G + damping)^-1 grad(target), for each training sample and query."""
    source = problem.gradients
    curvature, columns = Curvature.of(problem, seed), []
    for positions in torch.arange(len(problem.queries)).split(max(1, _QUERY_NUMBERS // source.groups.size)):
        targets = source.targets(problem.measure, problem.queries.select(positions))
        directions = curvature.solve(source.backwards(targets), len(positions), damping)
        columns.append(torch.cat([_products(one, directions).cpu() for one in source.backwards(source.descent())]))
        del directions
    return torch.cat(columns, dim=1)


@dataclass(frozen=True)
class Curvature:
    """For each part of a `Backward`: the eigenvectors of its two sides (None: the plain basis), and the diagonal."""

    bases: list[list[Tensor | None]]
    diagonals: list[Tensor]

    @classmethod
    def of(cls, problem: AttributionProblem, seed: int) -> Self:
        source = problem.gradients
        if seed == problem.seed:
            _name_diagonal_layers(source.groups)
        terms = curvature_terms(
            problem, seed, _TERMS if problem.first_predictions.positions == 1 else _TERMS_OF_POSITIONS
        )
        return cls.fit(source.backwards(terms), source.backwards(terms), seed)

    @classmethod
    def fit(cls, for_bases: Iterable[Backward], for_diagonals: Iterable[Backward], seed: int) -> Self:
        generator = torch.Generator().manual_seed(seed)
        moments: dict[tuple[int, int], Tensor] = {}
        for backward in for_bases:
            for number, part in enumerate(parts := _parts(backward)):
                for side, factor in enumerate(part.factors() if _has_sides(part) else ()):  # type: ignore[union-attr]
                    if factor.shape[2] <= _WIDEST:
                        rows = factor[:, torch.randperm(factor.shape[1], generator=generator)[:_PLACES]].flatten(0, 1)
                        moments[number, side] = (rows.T @ rows).add_(moments.get((number, side), 0))
        vectors = {key: torch.linalg.eigh(moment.double())[1].to(moment) for key, moment in moments.items()}
        bases = [[vectors.get((number, side)) for side in (0, 1)] for number in range(len(parts))]

        diagonals = [torch.zeros(())] * len(bases)
        for backward in for_diagonals:
            for number, (part, basis) in enumerate(zip(_parts(backward), bases, strict=True)):
                diagonals[number] = diagonals[number] + _squares(part, basis)
        return cls(bases, diagonals)

    def solve(self, backwards: Iterable[Backward], count: int, damping: float | None) -> list[Tensor]:
        """(G + damping)^-1 times each of `count` gradients: for each part, (count, its size).

        Without a `damping`, each part's is in proportion to its own curvature, as an adaptive optimiser's steps are.
        """
        solved, start = [diagonal.new_empty(count, diagonal.numel()) for diagonal in self.diagonals], 0
        for backward in backwards:
            for part, basis, diagonal, rows in zip(_parts(backward), self.bases, self.diagonals, solved, strict=True):
                own = damping or RELATIVE_DAMPING * diagonal.mean().clamp(min=1e-20)
                scaled, (left, right) = _rotated(part, basis).div_(diagonal + own), basis
                scaled = scaled if left is None else left @ scaled
                rows[start : start + len(scaled)] = (scaled if right is None else scaled @ right.T).flatten(1)
            start += len(scaled)
        return solved


def _parts(backward: Backward) -> list[Call | Tensor]:
    return [*backward.factored, *backward.layered, *backward.rest]


def _has_sides(part: Call | Tensor) -> bool:
    return isinstance(part, Call) and is_affine(part.layer)


def _sides(call: Call, basis: list[Tensor | None]) -> Iterator[Tensor]:
    return (
        factor if vectors is None else factor @ vectors for factor, vectors in zip(call.factors(), basis, strict=True)
    )


def _rotated(part: Call | Tensor, basis: list[Tensor | None]) -> Tensor:
    """Per-sample gradients in the basis."""
    if isinstance(part, Tensor):
        return part.clone()
    if not is_affine(part.layer):
        return part.per_sample()
    gradient, given = _sides(part, basis)
    return gradient.mT @ given


def _squares(part: Call | Tensor, basis: list[Tensor | None]) -> Tensor:
    if isinstance(part, Call) and is_affine(part.layer) and part.given.ndim == 2:
        gradient, given = (side[:, 0].square() for side in _sides(part, basis))
        return gradient.T @ given
    return _rotated(part, basis).square_().sum(dim=0)


def _products(backward: Backward, directions: list[Tensor]) -> Tensor:
    total = torch.zeros(())
    for call, rows in zip(backward.factored, directions, strict=False):
        gradient, given = (factor[:, 0] for factor in call.factors())
        # How the layer's outputs move along a few directions at a time.
        moves = (given @ few.view(-1, given.shape[1]).T for few in rows.split(max(1, 2**24 // gradient.numel())))
        total = (
            total
            + torch.cat([move.unflatten(1, (-1, gradient.shape[1])) @ gradient[..., None] for move in moves], 1)[..., 0]
        )
    for part, rows in list(zip(_parts(backward), directions, strict=True))[len(backward.factored) :]:
        total = total + (part if isinstance(part, Tensor) else part.per_sample()) @ rows.T
    return total


def _name_diagonal_layers(groups: ParameterGroups) -> None:
    if names := [*(name for name, layer in groups.layered.items() if not is_affine(layer)), *groups.rest]:
        log.warning("EK-FAC has no Kronecker factors for %s, and takes their curvature as diagonal.", listed(names))
