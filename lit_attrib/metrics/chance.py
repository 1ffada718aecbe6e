"""Whether a calibration error is more than chance."""

from collections.abc import Sequence

import numpy as np

from lit_attrib.metrics.bins import Bins

_DRAWS = 2000


def ece_by_chance(parts: Sequence[Bins], *, seed: int = 0) -> float:
    """The ECE, as a mean over `parts`, that a perfectly calibrated model with these confidences exceeds 1 time in 20.

    The noise floor is that model's mean ECE, and so is exceeded about every other time.
    """
    rng, eces = np.random.default_rng(seed), []
    for bins in (bins for bins in parts if bins.counts.any()):
        confidence = np.minimum(bins.confidence_sums / np.maximum(bins.counts, 1), 1)
        hits = rng.binomial(bins.counts, confidence, (_DRAWS, len(confidence)))
        eces.append(np.abs(hits - bins.confidence_sums).sum(axis=1) / bins.counts.sum())
    return float(np.quantile(np.mean(eces, axis=0), 0.95))
