"""Inner products of gradients, plain or through an inverse curvature."""

from collections.abc import Iterable

import torch
from torch import Tensor

from lit_attrib.attribution.gradients import Gradients
from lit_attrib.exceptions import InputError

CURVATURE_ROWS = 5120  # a curvature of more rows is sampled down to this many


def inverse_products(train: Iterable[Gradients], rows: Gradients, queries: Gradients, damping: float) -> Tensor:
    """t' (R'R + damping)^-1 q for each training gradient t and query gradient q.

    By Woodbury's identity that is (t'q - (R t)' (R R' + damping)^-1 R q) / damping, which needs only inner products
    and so costs the same for any number of parameters.
    """
    gram = rows.inner(rows)
    gram.diagonal().add_(damping)
    # In place, because this is the largest thing in memory.
    factor, failed = torch.linalg.cholesky_ex(gram.mT, out=(gram.mT, gram.new_empty((), dtype=torch.int32)))
    if failed:
        raise InputError(f"The curvature cannot be inverted with a damping of {damping:.3g}. Raise the damping.")
    solved = torch.cholesky_solve(rows.inner(queries), factor)
    return torch.cat([((block.inner(queries) - block.inner(rows) @ solved) / damping).cpu() for block in train])


def sample_rows(weights: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Choose at most `CURVATURE_ROWS` terms of a sum, and the factors that keep it unbiased.

    This is priority sampling: heavy terms are kept as they are, and a few light ones stand for the rest.
    """
    uniform = torch.rand(len(weights), dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    priorities, order = (weights / (1 - uniform)).topk(min(len(weights), CURVATURE_ROWS + 1))
    threshold = priorities[CURVATURE_ROWS] if len(weights) > CURVATURE_ROWS else 0
    chosen = order[:CURVATURE_ROWS][priorities[:CURVATURE_ROWS] > 0].sort().values
    return chosen, (threshold / weights[chosen]).clamp(min=1)


def positive(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < float("inf"):
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return value
