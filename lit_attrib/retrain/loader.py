"""The loader that one fit gets."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Sampler, Subset

from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.plan import Plan, Purpose
from lit_attrib.samples.sampling import Draws
from lit_attrib.storage.bank import Fit


class EpochOrder(Sampler[int]):
    """A new order each epoch from a generator of its own, so that dropout and stacking cannot change it."""

    def __init__(self, size: int, seed: int | None, draws: Draws | None) -> None:
        self._size, self._draws = size, draws
        self._rng = None if seed is None else np.random.default_rng(seed)

    def __len__(self) -> int:
        return self._size if self._draws is None else self._draws.count

    def __iter__(self) -> Iterator[int]:
        # Lazy, because a loader with workers makes an iterator that it never reads.
        yield from self.draw().tolist()

    def draw(self) -> np.ndarray:
        if self._rng is None:
            return np.arange(self._size)
        if self._draws is None:
            return self._rng.permutation(self._size)
        count, chances = self._draws.count, self._draws.weights / self._draws.weights.sum()
        if self._draws.replacement:
            return self._rng.choice(self._size, count, p=chances)
        rounds = (self._rng.choice(self._size, self._size, False, chances) for _ in range(0, count, self._size))
        return np.concatenate(list(rounds))[:count]


class SubsetLoader(DataLoader[Any]):
    """The user's loader, cut down to one fit's subset. An `inline` one starts no processes."""

    sampler: EpochOrder

    def __init__(self, data: TrainingData, plan: Plan, fit: Fit, *, inline: bool = False) -> None:
        self.data, sampling = data, data.sampling
        self._columns = data.columns or []
        self._members = plan.members(fit.subset, len(sampling.rows))
        seed = plan.seed_for(Purpose.ORDER, fit)
        draws = sampling.draws and replace(
            sampling.draws, weights=sampling.draws.weights[self._members], count=data.epoch_length(len(self._members))
        )
        super().__init__(
            Subset(data.dataset, sampling.rows[self._members].tolist()),
            sampling.batch_size,
            sampler=EpochOrder(len(self._members), None if sampling.order == "fixed" else seed, draws),
            drop_last=sampling.drop_last,
            generator=torch.Generator().manual_seed(seed),
            **({"collate_fn": data.settings["collate_fn"]} if inline else data.settings),
        )

    def __iter__(self) -> Any:
        if not self.data.is_held():
            return super().__iter__()
        return self.held_batches(self.next_epoch())

    def hold_on(self, device: torch.device) -> None:
        """Gather batches on `device`, if they come from memory, so that no step waits for a copy."""
        if self.data.columns is not None:
            self._columns = self.data.columns_on(device)

    def next_epoch(self) -> Tensor:
        """The members in the order of the next epoch."""
        return torch.from_numpy(self._members[self.sampler.draw()])

    def held_batches(self, epoch: Tensor) -> Iterator[Any]:
        """The batches for the members `epoch`, or for a stack of such."""
        batches = epoch.to(self._columns[0].device).split(self.data.sampling.batch_size, dim=-1)
        return (self.data.gather(self._columns, members) for members in batches[: len(self)])
