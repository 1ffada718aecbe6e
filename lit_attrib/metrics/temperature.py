"""The temperature that would fix a classifier's confidence, and what it would achieve."""

import numpy as np
import torch
from torch import Tensor

from lit_attrib.metrics.bins import Bins
from lit_attrib.metrics.graded import Graded, blocks

LOWEST, HIGHEST = 0.01, 100.0


def temperature_scaling(graded: Graded, num_bins: int, samples: np.ndarray) -> dict[str, float]:
    """The temperature fitted on all rows; and ECE and NLL when each half is scaled by the other half's."""
    distinct, sample_of_row = np.unique(samples, return_inverse=True)
    if len(distinct) < 2:
        return dict.fromkeys(["temperature", "ece_after_temperature", "nll_after_temperature"], np.nan)
    in_first = (np.random.default_rng(0).permutation(len(distinct)) % 2 == 0)[sample_of_row]
    halves = [torch.from_numpy(np.flatnonzero(half)) for half in (in_first, ~in_first)]
    first = _best_scale(graded, halves[0], 1.0)
    second = _best_scale(graded, halves[1], first)
    scales, labels = torch.from_numpy(np.where(in_first, second, first)), torch.from_numpy(graded.labels)
    confidence, loss = np.empty(len(graded)), 0.0
    for block in blocks(graded.logits):
        scaled = _shifted(graded.logits[block]).mul_(scales[block, None])
        own = scaled.gather(1, labels[block, None])[:, 0]
        total = scaled.exp_().sum(dim=1)
        confidence[block] = (1 / total).numpy()
        loss += float((total.log() - own).sum())
    return {
        "temperature": 1 / _best_scale(graded, torch.arange(len(graded)), (first + second) / 2),
        "ece_after_temperature": Bins.equal_width(confidence, graded.top_correct, num_bins).ece(),
        "nll_after_temperature": loss / len(graded),
    }


def _best_scale(graded: Graded, rows: Tensor, scale: float) -> float:
    """1 / temperature. The NLL is convex in it, so this is Newton's method, kept inside a bracket."""
    low, high, labels = 1 / HIGHEST, 1 / LOWEST, torch.from_numpy(graded.labels)
    for _ in range(60):
        slope = curvature = 0.0
        for block in blocks(graded.logits[: len(rows)]):
            z = _shifted(graded.logits[rows[block]])
            weights = (z * scale).exp_()
            total = weights.sum(dim=1)
            mean = weights.mul_(z).sum(dim=1) / total
            slope += float((mean - z.gather(1, labels[rows[block], None])[:, 0]).sum())
            curvature += float((weights.mul_(z).sum(dim=1) / total - mean**2).sum())
        low, high = (low, scale) if slope > 0 else (scale, high)
        newton = scale - slope / curvature if curvature > 0 else -1
        previous, scale = scale, newton if low <= newton <= high else (low * high) ** 0.5
        if abs(scale - previous) < 1e-3 * scale:  # the error after a Newton step is about its square
            break
    return scale


def _shifted(logits: Tensor) -> Tensor:
    # The clamp keeps a masked class's minus infinity from becoming 0 x infinity.
    return (logits.double() - logits.amax(dim=1, keepdim=True)).clamp_(min=-1e5)
