"""Applying an inverse curvature with nothing but inner products of gradients."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lit_attrib.attribution.gradients import Gradients
from lit_attrib.exceptions import InputError

CURVATURE_ROWS = 5120  # a curvature of more rows is sampled down to this many
MOST_INPUTS = 4096  # of a layer whose inputs get an eigenbasis


@dataclass(frozen=True, eq=False)
class Directions:
    """A direction in parameter space for each query: scale x (its gradient - combinations of other gradients)."""

    queries: Gradients
    scale: float = 1.0
    taken: tuple[tuple[Gradients, Tensor], ...] = ()  # gradients, and their weights (rows, queries)

    def inner(self, gradients: Gradients) -> Tensor:
        """(rows of `gradients`, queries)"""
        products = gradients.inner(self.queries)
        for rows, weights in self.taken:
            products.addmm_(gradients.inner(rows), weights, alpha=-1)
        return products.mul_(self.scale)

    def through_inverse(self, rows: Gradients, damping: float, scale: float = 1.0) -> Self:
        """scale x (R'R + damping)^-1 v for each direction v, where R is `rows`.

        By Woodbury's identity that is (v - R' (R R' + damping)^-1 R v) / damping, whatever the number of parameters.
        """
        weights = torch.cholesky_solve(self.inner(rows), cholesky(rows.gram(), damping)) / self.scale
        return type(self)(self.queries, self.scale * scale / damping, (*self.taken, (rows, weights)))


def cholesky(gram: Tensor, damping: float | Tensor) -> Tensor:
    """The factor of `gram` + damping, from its upper triangle. In place, since nothing in memory is larger."""
    gram.diagonal().add_(damping)
    factor, failed = torch.linalg.cholesky_ex(gram.mT, out=(gram.mT, gram.new_empty((), dtype=torch.int32)))
    if failed:
        raise InputError("The curvature cannot be inverted. Raise the damping, and check that the logits are finite.")
    return factor


def eigenbasis(moments: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues, rising, and the eigenvectors of a matrix of second moments."""
    with suppress(torch.linalg.LinAlgError):
        values, vectors = torch.linalg.eigh(moments)
        if vectors.isfinite().all():
            return values, vectors
    # In float32 it may not converge when many inputs are always 0, as after a ReLU.
    values, vectors = torch.linalg.eigh(moments.double())
    return values.to(moments), vectors.to(moments)


def sample_rows(weights: Tensor, seed: int, most: int | None = None) -> tuple[Tensor, Tensor]:
    """Choose at most so many terms of a sum, and the factors that keep it unbiased.

    This is priority sampling: heavy terms are kept as they are, and a few light ones stand for the rest.
    """
    most = most or CURVATURE_ROWS
    uniform = torch.rand(len(weights), dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    priorities, order = (weights / (1 - uniform)).topk(min(len(weights), most + 1))
    threshold = priorities[most] if len(weights) > most else 0
    chosen = order[:most][priorities[:most] > 0].sort().values
    return chosen, (threshold / weights[chosen]).clamp(min=1)
