"""What scores predict for each subset."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.storage.scores import Scores
from lit_attrib.storage.tensors import as_tensor


def as_subsets(indices: Any) -> list[Tensor]:
    """Rows of indices, of any lengths, as int64 tensors."""
    subsets = [as_tensor(row) for row in indices]
    for row in subsets:
        if row.ndim != 1 or not len(row) or row.is_floating_point() or row.dtype == torch.bool or row.long().min() < 0:
            raise InputError(
                "Each subset must be a row of positions in the training dataset, whole numbers from 0. Turn a mask "
                "into positions with nonzero()."
            )
    return [row.long() for row in subsets]


def subset_sums(scores: Scores, subsets: Sequence[Tensor]) -> Tensor:
    """The float64 sum of each query's scores over each subset: (subsets, queries)."""
    train, queries = scores.values.shape
    counts = torch.stack([torch.bincount(subset, minlength=train).short() for subset in subsets])
    sums = torch.zeros(len(subsets), queries, dtype=torch.float64)
    magnitude = torch.zeros(queries, dtype=torch.float64)
    for rows, columns, block in scores.blocks():
        sums[:, columns] += counts[:, rows].double() @ block
        magnitude[columns] += block.abs_().sum(dim=0)
    # Equal scores, added in different orders, differ in their last bits. That is no ranking.
    constant = sums.amax(dim=0) - sums.amin(dim=0) <= 1e-13 * magnitude
    return torch.where(constant, sums[:1], sums)
