"""An ordered and complete view of a loader's samples."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lit_attrib.capture.ordering import collate_reorders
from lit_attrib.isolation import seeded
from lit_attrib.samples.batches import MEMORY_LIMIT, leaves
from lit_attrib.samples.sampling import loader_settings, sampling_of


class View:
    """Iterates over batches of the samples `indices` of a loader's dataset: each once, in order, none dropped.

    Batches are kept after the first pass if they fit in memory, so hundreds of models cost one decoding.
    """

    def __init__(self, loader: DataLoader[Any], indices: np.ndarray, batch_size: int) -> None:
        self.indices = torch.from_numpy(indices)
        self.batch_size = batch_size = 1 if collate_reorders(loader) else batch_size
        # With a generator of its own, iterating draws nothing from the global one.
        self.loader = DataLoader(
            loader.dataset, batch_size, sampler=indices.tolist(), generator=torch.Generator(), **loader_settings(loader)
        )
        self._kept: list[Any] | None = None
        self._too_large = False

    @classmethod
    def of(cls, loader: DataLoader[Any]) -> Self:
        """The samples that `loader` covers: in its order if that is fixed, else in the dataset's."""
        sampling = sampling_of(loader)
        return cls(loader, sampling.rows, sampling.batch_size)

    @classmethod
    def distinct(cls, loader: DataLoader[Any]) -> Self:
        """The same, each once and in the dataset's order."""
        sampling = sampling_of(loader)
        return cls(loader, np.unique(sampling.rows), sampling.batch_size)

    def __len__(self) -> int:
        """The number of samples."""
        return len(self.indices)

    def __iter__(self) -> Iterator[Any]:
        if self._kept is None and not self._too_large:
            self._keep()
        # Copies, because steps and transfer hooks may edit a batch in place.
        return iter(self.loader) if self._kept is None else map(copy.deepcopy, self._kept)

    def picked(self, positions: Tensor | np.ndarray) -> "View":
        """A view of the samples at `positions` in this one."""
        return View(self.loader, self.indices[positions].numpy(), self.batch_size)

    def rebatched(self, batch_size: int) -> "View":
        return View(self.loader, self.indices.numpy(), batch_size)

    def sized_batches(self) -> Iterator[tuple[Any, int]]:
        """Each batch with its number of samples."""
        return zip(self, map(len, self.indices.split(self.batch_size)), strict=True)

    def _keep(self) -> None:
        kept = []
        with seeded(0):
            for batch in self.loader:
                kept.append(batch)
                size = sum(leaf.nbytes for leaf in leaves(batch) if isinstance(leaf, Tensor))
                if not size or size * len(self.loader) > MEMORY_LIMIT:
                    self._too_large = True
                    return
        self._kept = kept
