"""The loader that one fit gets: the user's, cut down to a subset, and served from memory or the cache if possible."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Sampler, SequentialSampler, Subset

from lit_attrib.capture.frozen import FrozenPart
from lit_attrib.isolation import seed_all
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.designs import Assignment
from lit_attrib.retrain.pairing import Pairing, paired_batches
from lit_attrib.samples.batches import leaves
from lit_attrib.samples.cache import Layout, NotCached, Table, as_they_are, gather
from lit_attrib.samples.sampling import Draws
from lit_attrib.storage.describe import digest

CACHED, LENGTH = "cached columns", "padded length"  # the keys of a batch whose frozen part is computed already
_TRIAL_ROWS = 16

# From members, and the copies of a stack that they are for, to their batch. Its tensors start with the members' axes.
Lookup = Callable[[Tensor, Sequence[int]], Any]


class Epoch(NamedTuple):
    members: Tensor  # (batches, batch size); a shorter batch ends in -1
    view: int  # the seed of its augmentation, if fits share that
    pairing: Pairing | None = None

    def batches(self) -> Iterator[Tensor]:
        sizes = (self.members >= 0).sum(dim=1).tolist()
        return (members[:size] for members, size in zip(self.members, sizes, strict=True))


class FixedOrder(SequentialSampler):
    """Under `overfit_batches`, Lightning rebuilds any loader whose sampler is not of this kind."""

    def draw(self) -> np.ndarray:
        return np.arange(len(self))


class EpochOrder(Sampler[int]):
    """A new order each epoch from a generator of its own, so that dropout and stacking cannot change it."""

    def __init__(self, size: int, seed: int, draws: Draws | None) -> None:
        self._size, self._draws = size, draws
        self._rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        return self._size if self._draws is None else self._draws.count

    def __iter__(self) -> Iterator[int]:
        # Lazy, because a loader with workers makes an iterator that it never reads.
        yield from self.draw().tolist()

    def draw(self) -> np.ndarray:
        if self._draws is None:
            return self._rng.permutation(self._size)
        count, chances = self._draws.count, self._draws.weights / self._draws.weights.sum()
        if self._draws.replacement:
            return self._rng.choice(self._size, count, p=chances)
        rounds = (self._rng.choice(self._size, self._size, False, chances) for _ in range(0, count, self._size))
        return np.concatenate(list(rounds))[:count]


class SubsetLoader(DataLoader[Any]):
    """An `inline` one starts no processes. One for a `trial` takes whatever it looks up in the cache from a few rows.

    Attributes:
        device: Where frozen layers are run for the cache.
        epoch: The one that is under way, in a paired fit.
    """

    sampler: EpochOrder | FixedOrder
    epoch: Epoch

    def __init__(
        self,
        data: TrainingData,
        assignment: Assignment,
        device: torch.device | None = None,
        *,
        inline: bool = False,
        needs_two_rows: bool = False,
        trial: bool = False,
    ) -> None:
        self.data, self.device, sampling = data, device or torch.device("cpu"), data.sampling
        self._columns, self._kept, self.is_paired = data.columns or [], assignment.members, assignment.paired
        self._members = np.arange(len(sampling.rows)) if self.is_paired else self._kept  # those that are drawn
        self._fewest, self._rng = 1 + needs_two_rows, np.random.default_rng(assignment.training_seed)
        has_views = data.is_shared or (data.draws and self.is_paired)
        self._inline, self._trial = inline, trial
        seeds = (np.random.SeedSequence([assignment.augmentation_seed, epoch]) for epoch in count())
        self._views = (int(seed.generate_state(1)[0]) if has_views else 0 for seed in seeds)
        size, length = len(self._members), data.epoch_length(len(self._members))
        draws = sampling.draws and replace(sampling.draws, weights=sampling.draws.weights[self._members], count=length)
        ends_in_one = length > sampling.batch_size and length % sampling.batch_size == 1
        fixed = sampling.order == "fixed"
        super().__init__(
            Subset(data.dataset, data.indices(self._kept).tolist()),
            sampling.batch_size,
            sampler=FixedOrder(range(size)) if fixed else EpochOrder(size, assignment.order_seed, draws),
            drop_last=sampling.drop_last or (needs_two_rows and ends_in_one),
            generator=torch.Generator().manual_seed(assignment.order_seed),
            **({"collate_fn": data.settings["collate_fn"]} if inline else data.settings),
        )

    def __iter__(self) -> Any:
        if self.is_paired:
            return self.seeded_batches(self.next_epoch())
        return self.batches(self.next_epoch()) if self.is_indexed() else super().__iter__()

    def is_indexed(self) -> bool:
        """Whether an `Epoch` says all about its batches."""
        data = self.data
        is_cached = data.layout is not None or data.frozen_part is not None
        return self.is_paired or data.is_shared or is_cached or data.is_held()

    def hold_on(self, device: torch.device) -> None:
        """Gather batches on `device`, if they come from memory, so that no step waits for a copy."""
        if self.data.columns is not None and self.data.frozen_part is None:
            self._columns = self.data.columns_on(device)

    def next_epoch(self) -> Epoch:
        order, size = torch.from_numpy(self._members[self.sampler.draw()]), self.data.sampling.batch_size
        members = F.pad(order, (0, -len(order) % size), value=-1).view(-1, size)[: len(self)]
        if not self.is_paired:
            return Epoch(members, next(self._views))
        members, pairing = paired_batches(members, self._kept, self._fewest, self._rng)
        self.epoch = Epoch(members, next(self._views), pairing)
        return self.epoch

    def seeded_batches(self, epoch: Epoch) -> Iterator[Any]:
        """Of a paired fit, whose transfer hooks must draw alike for every subset."""
        assert epoch.pairing is not None
        for seed, batch in zip(epoch.pairing.seeds, self.batches(epoch), strict=True):
            seed_all(seed ^ 1)
            yield batch

    def batches(self, epoch: Epoch) -> Iterator[Any]:
        if lookup := self.lookup([epoch.view]):
            return (lookup(members, [0]) for members in epoch.batches())
        batches = [self.data.indices(members.numpy()).tolist() for members in epoch.batches()]
        return self.data.samples.stream(batches, epoch.view, inline=self._inline)

    def lookup(self, views: Sequence[int], extra: int = 0) -> Lookup | None:
        """For copies with these `views`, and with `extra` padding. None if the dataset itself must be read."""
        data, part = self.data, self.data.frozen_part
        if part is None and data.is_held():
            columns = self._columns
            return lambda members, copies: data.gather(columns, members.to(columns[0].device))
        if (layout := data.layout if part is None else part.layout) is None:
            return None
        indices = torch.from_numpy(data.sampling.rows)
        if self._trial:
            few = data.samples.spread(_TRIAL_ROWS).indices
            indices = few[torch.arange(len(indices)) % len(few)]
        try:
            probe = layout.probes[1].indices.tolist()
            tables = {
                view: _table(
                    layout, part, self.device, view, self._trial, digest(leaves(data.samples.read(probe, view)))
                )
                for view in set(views)
            }
        except NotCached:  # it is full
            if part is not None:
                raise
            return None

        def lookup(members: Tensor, copies: Sequence[int]) -> Any:
            values, length = gather([tables[views[copy]] for copy in copies], indices[members], extra)
            return {CACHED: values, LENGTH: torch.empty(*members.shape, length, 0)} if part else layout.batch(values)

        return lookup


@lru_cache(maxsize=8)
def _table(layout: Layout, part: FrozenPart | None, device: torch.device, view: int, trial: bool, probe: str) -> Table:
    """The digest of a `probe` has the table opened anew if a hook has changed what the dataset returns."""
    layout = layout.of_only(layout.samples.spread(_TRIAL_ROWS).indices) if trial else layout
    return part.table(device, view, layout) if part else Table(layout, layout.columns, as_they_are, view)
