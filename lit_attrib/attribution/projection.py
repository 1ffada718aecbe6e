"""Shortening the per-sample gradients that cannot be kept as factors, so that their inner products stay about equal."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_attrib.attribution.layers import Call

# More parameters than this go into a count sketch. A prime lines up with no layer's shape.
SKETCH_WIDTH = 8191
_PLACES = 16  # of a sample, for the principal components


def count_sketch(pieces: Iterable[Tensor], signs: Tensor) -> Tensor:
    """Each coordinate of the pieces side by side is added, with its sign, to its place modulo the width."""
    sketch, start = torch.zeros(()), 0
    for piece in pieces:
        width = piece.shape[1]
        piece = piece.contiguous().mul_(signs[start : start + width])
        whole, last = piece.tensor_split([width - width % SKETCH_WIDTH], dim=1)
        folded = whole.unflatten(1, (width // SKETCH_WIDTH, SKETCH_WIDTH)).sum(dim=1)
        folded[:, : last.shape[1]] += last
        sketch, start = sketch + folded.roll(start, dims=1), start + width
    return sketch


def principal_components(batches: Iterable[Sequence[Call]], share: float) -> list[list[Tensor]]:
    """For each affine layer, the leading directions of both its factors, which together keep `share` of its size.

    They are those of the places with the largest gradients, which leaves out padding.
    """
    rows = [[_strongest(call) for call in calls] for calls in batches]
    return [
        [_leading(torch.cat(side), share**0.5) for side in zip(*layer, strict=True)]
        for layer in zip(*rows, strict=True)
    ]


def on_components(call: Call, components: Sequence[Tensor]) -> Tensor:
    """Per-sample gradients in those directions, without forming them whole (Choe et al. 2024)."""
    gradient, given = map(torch.matmul, call.factors(), components)
    return (gradient.mT @ given).flatten(1)


def _strongest(call: Call) -> list[Tensor]:
    factors = call.factors()
    sizes, places = factors[0].norm(dim=2).topk(min(_PLACES, factors[0].shape[1]), dim=1)
    return [F.normalize(factor.take_along_dim(places[..., None], dim=1)[sizes > 0], dim=1) for factor in factors]


def _leading(rows: Tensor, share: float) -> Tensor:
    count = max(1, round(share * rows.shape[1]))
    return torch.svd_lowrank(F.pad(rows, (0, 0, 0, max(0, count - len(rows)))), count)[2]
