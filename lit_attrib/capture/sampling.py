"""Which rows of its dataset a loader covers, and how it draws them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import numpy as np
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from lit_attrib.capture.isolation import seeded
from lit_attrib.exceptions import InputError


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
