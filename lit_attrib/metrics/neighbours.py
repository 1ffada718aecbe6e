"""Nearest neighbours and near-duplicates among feature vectors, in time that grows about linearly with their number.

Rows are compared only within the leaves of a few random projection trees. Two rows that are nearly equal share a leaf
in almost every tree, and a row's other neighbours are found often enough for a vote.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

_LEAF, _TREES, _ONE_LEAF = 1024, 6, 4096
_PROBES = 256
_NEAR = 0.2  # of the usual distance to a neighbour
_USUAL = 5  # which neighbour that is. Not the first, which in a dataset full of copies is a copy.
_ROUNDING = 3e-3  # of a distance from a matrix product, relative to the rows' length


class Neighbours(NamedTuple):
    """Attributes:
    nearest: (rows, count) positions, the nearest first; -1 where there are too few.
    original: For each row the first row that it nearly equals, which is itself unless it is a duplicate.
    distance: To that row, as a share of the usual distance between neighbours.
    """

    nearest: Tensor
    original: Tensor
    distance: Tensor


def neighbours(features: Tensor, count: int, *, among: int, seed: int = 0) -> Neighbours:
    """Only the first `among` rows can be a neighbour or an original. A row's duplicates are not its neighbours."""
    features, generator = features - features.mean(dim=0), torch.Generator().manual_seed(seed)
    usual, rows = _usual_distance(features[:among]), torch.arange(len(features))
    nearest, distances = torch.full((len(rows), count), -1), torch.full((len(rows), count), torch.inf)
    original = rows.clone()
    for _ in range(_TREES if len(rows) > _ONE_LEAF else 1):
        for leaf in _leaves(features, rows, generator) if len(rows) > _ONE_LEAF else [rows]:
            if not len(others := leaf[leaf < among]):
                continue
            apart = torch.cdist(features[leaf], features[others])
            same = (apart < _NEAR * usual) | (leaf[:, None] == others)
            found, first = same.max(dim=1)
            original[leaf] = original[leaf].minimum(others[first].where(found, leaf))
            values, places = apart.masked_fill_(same, torch.inf).topk(min(count, len(others)), largest=False)
            known = (others[places][:, :, None] == nearest[leaf][:, None]).any(dim=2)
            values = torch.cat([distances[leaf], values.masked_fill(known, torch.inf)], dim=1)
            distances[leaf], best = values.topk(count, largest=False)
            nearest[leaf] = torch.cat([nearest[leaf], others[places]], dim=1).gather(1, best)
    distance = (features - features[original]).norm(dim=1) / (usual or 1)
    return Neighbours(nearest.where(distances.isfinite(), -1), original, distance)


def _usual_distance(features: Tensor) -> float:
    """0 if the features tell no two rows apart."""
    probes = features[torch.linspace(0, len(features) - 1, min(_PROBES, len(features))).long()]
    apart = torch.cdist(probes, features)
    apart.masked_fill_(apart <= _ROUNDING * probes.norm(dim=1, keepdim=True), torch.inf)
    usual = apart.topk(min(_USUAL, len(features)), largest=False).values.nan_to_num(posinf=0).amax(dim=1)
    return float(usual.median())


def _leaves(features: Tensor, rows: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Each sorted. Halving along the line between two random rows follows the data's own directions."""
    if len(rows) <= _LEAF:
        yield rows.sort().values
        return
    first, second = features[rows[torch.randint(len(rows), (2,), generator=generator)]]
    for half in rows[(features[rows] @ (first - second)).argsort(stable=True)].chunk(2):
        yield from _leaves(features, half, generator)
