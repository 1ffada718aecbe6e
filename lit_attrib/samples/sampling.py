"""Which rows of its dataset a loader covers, how it draws them, and which it has just drawn."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.stats import chisquare
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from lit_attrib.compat import with_batch_sampler
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import Generators

# A random sampler of the user's own is listed until it has long shown no new row.
_FEWEST_EPOCHS, _MOST_DRAWS = 400, 20_000_000


@dataclass(frozen=True, eq=False)
class Sampling:
    """How a loader draws. `rows` are positions in its dataset: in their own order if that is fixed, else sorted."""

    rows: np.ndarray
    order: Literal["fixed", "shuffled", "weighted", "unknown"]
    batch_size: int
    drop_last: bool
    draws: "Draws | None" = None
    observed: np.ndarray | None = None  # how often a sampler of the user's own draws each row, unless all alike

    def shares(self) -> np.ndarray:
        """How often each distinct row is drawn, in the dataset's order, with a mean of 1."""
        weights = self.observed if self.draws is None else self.draws.expected_counts()
        often = np.bincount(np.unique(self.rows, return_inverse=True)[1], weights)
        return often / often.mean()


@dataclass(frozen=True, eq=False)
class Draws:
    """An epoch of `count` draws, by the `weights` of the rows. Stored recipes hold this class's name and fields."""

    weights: np.ndarray
    count: int
    replacement: bool

    def expected_counts(self) -> np.ndarray:
        """Of each row in an epoch. Without replacement, this is Rosén's approximation."""
        chances = self.weights / self.weights.sum()
        if self.replacement:
            return self.count * chances
        rounds, rest = divmod(self.count, len(chances))
        if not rest:
            return np.full(len(chances), float(rounds))
        # Each row is drawn at an exponential time, and the epoch ends once `rest` of them have been.
        end = brentq(lambda time: -np.expm1(-chances * time).sum() - rest, 0, 50 / chances.min())
        return rounds - np.expm1(-chances * end)


def sampling_of(loader: DataLoader[Any]) -> Sampling:
    if isinstance(loader.dataset, IterableDataset):
        raise InputError("An IterableDataset has no indices to name its samples by. Use a dataset with __getitem__.")
    batches = loader.batch_sampler
    if batches is None:
        raise InputError("With batch_size=None the loader's items are not samples. Give the DataLoader a batch_size.")
    if type(batches) is BatchSampler:
        sampling = _of_sampler(batches.sampler, batches.batch_size, batches.drop_last)
    else:
        with Generators(batches).preserved() as generators:
            generators.seed(0)
            size = max((len(batch) for batch in batches), default=1)
        sampling = replace(_observed(batches, chain.from_iterable, size, False), order="unknown")
    if not len(sampling.rows):
        raise InputError("The loader has no samples. Check its dataset and its sampler.")
    return sampling


def _of_sampler(sampler: Any, batch_size: int, drop_last: bool) -> Sampling:
    if type(sampler) is RandomSampler:
        size = len(sampler.data_source)
        if sampler.num_samples == size and not sampler.replacement:
            return Sampling(np.arange(size), "shuffled", batch_size, drop_last)
        draws = Draws(np.ones(size), sampler.num_samples, sampler.replacement)
        return Sampling(np.arange(size), "weighted", batch_size, drop_last, draws)
    if type(sampler) is SubsetRandomSampler:
        return Sampling(np.sort(np.asarray(sampler.indices, dtype=np.int64)), "shuffled", batch_size, drop_last)
    if type(sampler) is WeightedRandomSampler:
        rows = np.flatnonzero(sampler.weights.numpy())
        draws = Draws(sampler.weights.numpy()[rows], sampler.num_samples, sampler.replacement)
        return Sampling(rows, "weighted", batch_size, drop_last, draws)
    return _observed(sampler, iter, batch_size, drop_last)


def _observed(sampler: Any, rows_in: Callable[[Any], Iterable[Any]], batch_size: int, drop_last: bool) -> Sampling:
    """Learn of any other sampler by listing its epochs. It covers only the rows that it was seen to draw."""
    sampler = copy.copy(sampler)  # which may count its epochs

    def epoch(number: int) -> np.ndarray:
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(number)
        return np.fromiter(map(int, rows_in(sampler)), np.int64)

    with Generators(sampler).preserved() as generators:
        generators.seed(0)
        first, *later = map(epoch, range(3))
        if all(np.array_equal(rows, first) for rows in later) and not hasattr(sampler, "set_epoch"):
            return Sampling(first, "fixed", batch_size, drop_last)
        counts = Counter(first.tolist())
        varies = any(Counter(rows.tolist()) != counts for rows in later)
        number = last_new = 1
        while varies and counts.total() < _MOST_DRAWS and number < max(_FEWEST_EPOCHS, 3 * last_new):
            known, number = len(counts), number + 1
            counts.update(epoch(number).tolist())
            last_new = number if len(counts) > known else last_new
    rows = np.array(sorted(counts), dtype=np.int64)
    often = np.array([counts[row] for row in rows.tolist()], dtype=float)
    alike = varies and chisquare(often).pvalue > 1e-3
    return Sampling(rows, "unknown", batch_size, drop_last, observed=None if alike else often)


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
    with_batch_sampler(logged, IndexLog(loader.batch_sampler))
    return logged


def batch_indices(loader: Any, batch_idx: int) -> Tensor | None:
    log = getattr(loader, "batch_sampler", None)
    if not isinstance(log, IndexLog) or batch_idx >= len(log.batches):
        return None
    try:
        return torch.as_tensor(log.batches[batch_idx], dtype=torch.int64).view(len(log.batches[batch_idx]))
    except (TypeError, ValueError, RuntimeError):  # keys that are no positions, such as a map's bounding boxes
        return None


def shuffles(loader: Any) -> bool:
    sampler = _sampler(loader)
    return isinstance(sampler, RandomSampler | SubsetRandomSampler) or getattr(sampler, "shuffle", False) is True


def _sampler(loader: Any) -> Any:
    return getattr(getattr(loader, "batch_sampler", None), "sampler", None)
