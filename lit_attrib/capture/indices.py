"""The dataset index of each sample that a Trainer evaluates."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, RandomSampler, SubsetRandomSampler


class IndexLog:
    """Stands in for a batch sampler, and notes each batch of the current epoch as the loader draws it.

    Listing a sampler a second time would give another order if it shuffles.
    """

    def __init__(self, batch_sampler: Any) -> None:
        self._batch_sampler = batch_sampler
        self.batches: list[Any] = []

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batch_sampler, name)

    def __iter__(self) -> Iterator[Any]:
        self.batches = []
        for batch in self._batch_sampler:
            self.batches.append(copy.copy(batch))
            yield batch


def has_positions(loader: Any) -> bool:
    """Whether it reads a dataset by index, rather than a stream."""
    return isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)


def with_index_log(loader: Any) -> Any:
    """A copy of `loader` that notes its indices, or `loader` itself if it has none or notes them already."""
    if not has_positions(loader):
        return loader
    if loader.batch_sampler is None or isinstance(loader.batch_sampler, IndexLog) or not getattr(loader, "in_order", 1):
        return loader
    logged = copy.copy(loader)
    vars(logged).update(batch_sampler=IndexLog(loader.batch_sampler), _iterator=None)
    return logged


def batch_indices(loader: Any, batch_idx: int) -> Tensor | None:
    log = getattr(loader, "batch_sampler", None)
    if not isinstance(log, IndexLog) or batch_idx >= len(log.batches):
        return None
    try:
        return torch.as_tensor(log.batches[batch_idx], dtype=torch.int64).view(len(log.batches[batch_idx]))
    except (TypeError, ValueError, RuntimeError):  # keys that are no positions, such as a map's bounding boxes
        return None


def real_samples(loader: Any) -> float:
    """How many of this rank's samples are real. A DistributedSampler pads the rest with repeats."""
    sampler = _sampler(loader)
    if not isinstance(sampler, DistributedSampler):
        return float("inf")
    return len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]


def shuffles(loader: Any) -> bool:
    sampler = _sampler(loader)
    return isinstance(sampler, RandomSampler | SubsetRandomSampler) or getattr(sampler, "shuffle", False) is True


def _sampler(loader: Any) -> Any:
    return getattr(getattr(loader, "batch_sampler", None), "sampler", None)
