"""Per-sample gradients, kept in a form whose inner products are cheap."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Self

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
    def join(cls, parts: Iterable[Self], rows: int) -> Self:
        """Of `rows` rows in all. Each part is copied as it comes, so that the whole is never held twice."""
        terms: list[list[Tensor]] = []
        start = 0
        for part in parts:
            terms = terms or [[factor.new_empty(rows, factor.shape[1]) for factor in term] for term in part.terms]
            for whole, factor in zip(chain(*terms), chain(*part.terms), strict=True):
                whole[start : start + len(part)] = factor
            start += len(part)
        return cls(terms)

    def __getitem__(self, rows: slice) -> "Gradients":
        return Gradients([[factor[rows] for factor in term] for term in self.terms])

    def scaled(self, factors: Tensor) -> "Gradients":
        """Each row times its factor."""
        if (factors == 1).all():
            return self
        return Gradients([[first * factors.to(first)[:, None], *others] for first, *others in self.terms])

    def blocks(self) -> Iterator["Gradients"]:
        return (self[start : start + BLOCK_ROWS] for start in range(0, len(self), BLOCK_ROWS))

    def squares(self) -> Tensor:
        """Each row's squared norm."""
        return reduce(Tensor.add, (reduce(Tensor.mul, (f.norm(dim=1) ** 2 for f in term)) for term in self.terms))

    def inner(self, other: "Gradients") -> Tensor:
        """All inner products: (rows, other's rows)."""
        products = self.terms[0][0].new_empty(len(self), len(other))
        for block, rows in zip(self.blocks(), products.split(BLOCK_ROWS), strict=True):
            rows.copy_(block._inner(other))
        return products

    def gram(self) -> Tensor:
        """The inner products with itself. Only the upper triangle is filled, which halves the work."""
        products, step = self.terms[0][0].new_zeros(len(self), len(self)), BLOCK_ROWS // 2
        for start in range(0, len(self), step):
            products[start : start + step, start:] = self[start : start + step]._inner(self[start:])
        return products

    def _inner(self, other: "Gradients") -> Tensor:
        pairs = zip(self.terms, other.terms, strict=True)
        terms = (reduce(Tensor.mul_, (a @ b.T for a, b in zip(*pair, strict=True))) for pair in pairs)
        return reduce(Tensor.add_, terms)
