"""What is kept of tokens and pixels, whose logits are too many to keep. The columns are those of a table's summary."""

import numpy as np
import torch
from torch import Tensor

from lit_attrib.metrics.calibration import bin_of
from lit_attrib.storage.table import SUMMARY
from lit_attrib.tasks import MultiLabel, in_full_precision, two_sided

_BLOCK, _BLOCK_ON_DEVICE = 2**18, 2**24  # logits at a time: what fits a CPU's cache, and what keeps a GPU busy
_MOST_SLOTS = 2**20
_NEGLIGIBLE = -40.0  # below the largest logit. The squares of smaller shares would be subnormal, and slow.


def summarise(logits: Tensor, labels: Tensor, threshold: float = 0.5) -> np.ndarray:
    """From (rows, classes) logits on any device. A row without a prediction has the confidence NaN.

    >>> summarise(torch.zeros(1, 4), torch.tensor([2])).round(2).tolist()
    [[1.0, 0.0, 0.25, 0.0, 1.39, 0.75]]
    """
    if not len(labels):
        return np.empty((0, len(SUMMARY)))
    step = max(1, (_BLOCK if logits.is_cpu else _BLOCK_ON_DEVICE) // logits.shape[1])
    blocks = [_reduced(*block) for block in zip(logits.split(step), labels.split(step), strict=True)]
    top, own, total, squares = (torch.cat(column).cpu().numpy().astype(float) for column in zip(*blocks, strict=True))
    said = MultiLabel().decide(logits, threshold)[:, 0].cpu().numpy() if logits.shape[1] == 1 else top
    loss = np.log(total) - own
    brier = squares / total**2 - 2 * np.exp(-loss) + 1
    return np.stack([np.ones(len(top)), said, 1 / total, top == labels.cpu().numpy(), loss, brier]).T


def _reduced(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    logits = two_sided(in_full_precision(logits))
    largest, top = logits.max(dim=1, keepdim=True)
    shifted = logits - largest
    own = shifted.gather(1, labels.to(logits.device)[:, None])[:, 0]
    shares = shifted.clamp_(min=_NEGLIGIBLE).exp_()
    return top[:, 0], own, shares.sum(dim=1), shares.square_().sum(dim=1)


def pooled_pixels(
    summary: np.ndarray, labels: np.ndarray, known: np.ndarray, classes: int, bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """The summary and labels of one image, with a row for all pixels that share label, prediction and bin."""
    confidence = summary[:, SUMMARY.index("confidence")]
    places = np.where(np.isnan(confidence), bins, bin_of(np.nan_to_num(confidence), bins))
    pairs = labels * classes + summary[:, SUMMARY.index("prediction")].astype(np.int64)
    keys = np.where(known, 1 + pairs * (bins + 1) + places, 0)
    # Counting is faster than sorting, but takes a slot for every pair of classes.
    keys, slots = (
        np.unique(keys, return_inverse=True) if keys.max() > _MOST_SLOTS else (np.arange(keys.max() + 1), keys)
    )
    counts = np.bincount(slots)
    found = np.flatnonzero((counts > 0) & (keys > 0))
    means = [np.bincount(slots, column)[found] / counts[found] for column in summary.T[2:]]
    truths, said = np.divmod((keys[found] - 1) // (bins + 1), classes)
    return np.stack([counts[found], said, *means], axis=1), truths
