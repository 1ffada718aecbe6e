"""Per-sample gradients, kept in a form whose inner products are cheap."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Self

import torch
from torch import Tensor

BLOCK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Gradients:
    """One gradient per row, as a sum of terms, each the outer product of one or two factors.

    A linear layer's gradient is (output gradient) x (input), so inner products of such gradients are products of
    two small inner products, and they are never formed. All other parameters make up one term of one factor.
    """

    terms: list[list[Tensor]]

    def __len__(self) -> int:
        return len(self.terms[0][0])

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        by_term = zip(*(part.terms for part in parts), strict=True)
        return cls([[torch.cat(factor) for factor in zip(*term, strict=True)] for term in by_term])

    def blocks(self) -> Iterator["Gradients"]:
        for start in range(0, len(self), BLOCK_ROWS):
            yield Gradients([[factor[start : start + BLOCK_ROWS] for factor in term] for term in self.terms])

    def mean_square(self) -> float:
        """The mean squared norm of a row."""
        return sum(float(reduce(Tensor.mul, (f.square().sum(dim=1) for f in term)).mean()) for term in self.terms)

    def inner(self, other: Self) -> Tensor:
        """All inner products: (rows, other's rows)."""
        products = self.terms[0][0].new_zeros(len(self), len(other))
        for block, rows in zip(self.blocks(), products.split(BLOCK_ROWS), strict=True):
            for mine, theirs in zip(block.terms, other.terms, strict=True):
                rows += reduce(Tensor.mul_, (a @ b.T for a, b in zip(mine, theirs, strict=True)))
        return products
