"""What scores predict for each subset."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.storage.tensors import as_tensor

_BLOCK = 2**22  # scores widened to float64 at a time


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


def subset_sums(scores: Tensor, subsets: Sequence[Tensor]) -> Tensor:
    """The float64 sum of each query's scores over each subset: (subsets, queries)."""
    sums = torch.zeros(len(subsets), scores.shape[1], dtype=torch.float64)
    magnitude = torch.zeros(scores.shape[1], dtype=torch.float64)
    rows = max(1, _BLOCK // max(*sums.shape))
    for start in range(0, len(scores), rows):
        block = scores[start : start + rows].double()
        inside = [subset[(subset >= start) & (subset < start + len(block))] - start for subset in subsets]
        counts = torch.stack([torch.bincount(members, minlength=len(block)) for members in inside])
        sums += counts.double() @ block
        magnitude += block.abs().sum(dim=0)
    # Equal scores, added in different orders, differ in their last bits. That is no ranking.
    constant = sums.amax(dim=0) - sums.amin(dim=0) <= 1e-13 * magnitude
    return torch.where(constant, sums[:1], sums)
