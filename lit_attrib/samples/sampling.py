"""Which rows of its dataset a loader covers, how it draws them, and which it has just drawn."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seeded


@dataclass(frozen=True, eq=False)
class Sampling:
    """How a loader draws. `rows` are positions in its dataset: in their own order if that is fixed, else sorted."""

    rows: np.ndarray
    order: Literal["fixed", "shuffled", "weighted", "unknown"]
    batch_size: int
    drop_last: bool
    draws: "Draws | None" = None

    def shares(self) -> np.ndarray:
        """How often each distinct row is drawn, in the dataset's order, with a mean of 1."""
        weighted = self.draws.weights if self.draws is not None and self.draws.replacement else None
        often = np.bincount(np.unique(self.rows, return_inverse=True)[1], weighted)
        return often / often.mean()


@dataclass(frozen=True, eq=False)
class Draws:
    """An epoch of `count` draws, by the `weights` of the rows."""

    weights: np.ndarray
    count: int
    replacement: bool


def sampling_of(loader: DataLoader[Any]) -> Sampling:
    if isinstance(loader.dataset, IterableDataset):
        raise InputError("An IterableDataset has no indices to name its samples by. Use a dataset with __getitem__.")
    batches = loader.batch_sampler
    if batches is None:
        raise InputError("With batch_size=None the loader's items are not samples. Give the DataLoader a batch_size.")
    if type(batches) is BatchSampler:
        sampling = Sampling(*_rows(batches.sampler, loader), batches.batch_size, batches.drop_last)
        if sampling.order == "weighted":
            sampler: Any = batches.sampler
            weights = (
                sampler.weights.numpy()[sampling.rows] if hasattr(sampler, "weights") else np.ones(len(sampling.rows))
            )
            sampling = replace(sampling, draws=Draws(weights, sampler.num_samples, sampler.replacement))
    else:
        with seeded(0):
            size = max((len(batch) for batch in batches), default=1)
        rows, _ = _listed(lambda: chain.from_iterable(batches), loader)
        sampling = Sampling(rows, "unknown", size, False)
    if not len(sampling.rows):
        raise InputError("The loader has no samples. Check its dataset and its sampler.")
    return sampling


def _rows(sampler: Any, loader: DataLoader[Any]) -> tuple[np.ndarray, Any]:
    if type(sampler) is RandomSampler:
        size = len(sampler.data_source)
        return np.arange(size), "shuffled" if sampler.num_samples == size and not sampler.replacement else "weighted"
    if type(sampler) is SubsetRandomSampler:
        return np.sort(np.asarray(sampler.indices, dtype=np.int64)), "shuffled"
    if isinstance(sampler, WeightedRandomSampler):
        order = "weighted" if type(sampler) is WeightedRandomSampler else "unknown"
        return np.flatnonzero(sampler.weights.numpy()), order
    rows, order = _listed(lambda: sampler, loader)
    # A sampler with set_epoch only looks fixed, because nobody has told it of a new epoch.
    return rows, "unknown" if hasattr(sampler, "set_epoch") else order


def _listed(epoch: Callable[[], Iterable[Any]], loader: DataLoader[Any]) -> tuple[np.ndarray, Any]:
    """Learn of any other sampler from three of its epochs."""
    with seeded(0):
        first, *later = ([int(row) for row in epoch()] for _ in range(3))
    if all(rows == first for rows in later):
        return np.array(first, dtype=np.int64), "fixed"
    same_rows = all(sorted(rows) == sorted(first) for rows in later)
    return np.unique(first) if same_rows else np.arange(dataset_size(loader)), "unknown"


def dataset_size(loader: DataLoader[Any]) -> int:
    return len(loader.dataset)  # type: ignore[arg-type]


def loader_settings(loader: DataLoader[Any]) -> dict[str, Any]:
    """The arguments of `loader` that do not choose samples."""
    names = ["collate_fn", "num_workers", "pin_memory", "timeout", "worker_init_fn"]
    names += ["prefetch_factor", "persistent_workers", "multiprocessing_context"] if loader.num_workers else []
    return {name: getattr(loader, name) for name in names}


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
