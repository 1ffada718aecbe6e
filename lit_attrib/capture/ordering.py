"""Noticing that a batch's rows are not in the order of its samples, as after a sort by length."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from lit_attrib.capture.predictions import Predictions
from lit_attrib.isolation import seeded
from lit_attrib.samples.batches import labels_in, leaves

_PROBES = 16


def collate_reorders(loader: DataLoader[Any]) -> bool:
    """Whether reversing some samples fails to reverse their batch."""
    if loader.collate_fn is default_collate or loader.batch_size == 1:
        return False
    dataset: Any = loader.dataset
    try:
        with seeded(0):
            samples = [dataset[row] for row in np.unique(np.linspace(0, len(dataset) - 1, _PROBES, dtype=int)).tolist()]
            forward, backward = (leaves(loader.collate_fn(copy.deepcopy(order))) for order in (samples, samples[::-1]))
    except Exception:  # these samples may not go together, or be readable only in a worker
        return False
    telling = [
        torch.equal(a.flip(0), b)
        for a, b in zip(forward, backward, strict=False)
        if isinstance(a, Tensor)
        and a.shape[:1] == (len(samples),)
        and not a.isnan().any()
        and not torch.equal(a, a.flip(0))
    ]
    return bool(telling) and not any(telling)


def step_reorders(predictions: Predictions, batch: Any) -> bool:
    """Whether the labels that the step scored are the batch's in another order."""
    given, scored = labels_in(batch), predictions.labels
    if given is None or given is scored or given.ndim != 1 or given.shape != scored.shape:
        return False
    given = given.to(scored)
    return not torch.equal(given, scored) and torch.equal(given.sort().values, scored.sort().values)
