"""The samples of a loader: each once, in a fixed order, and the same however often they are read."""

import copy
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise, zip_longest
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

from lit_attrib.isolation import Generators, rng_state, seeded
from lit_attrib.samples.batches import MEMORY_LIMIT, collate_reorders, leaves, source_indices
from lit_attrib.samples.fingerprint import Fingerprint, checksums_of
from lit_attrib.samples.sampling import loader_settings, sampling_of

_CHUNK = 256  # samples that are fingerprinted at a time
_PROBES = 64


@dataclass(frozen=True, eq=False)
class Batch:
    samples: "Samples"
    rows: slice  # the place of its own samples among those
    indices: list[int]  # in the dataset, of all its rows
    _read: Callable[[], Any]

    @cached_property
    def content(self) -> Any:
        """As the user's loader would give it. It is read only now, since a cache may make that needless."""
        return self._read()

    @property
    def size(self) -> int:
        return len(self.indices)

    @property
    def lead(self) -> int:
        """The number of rows in front of its own, which only keep them company."""
        return self.size - (self.rows.stop - self.rows.start)


@dataclass(frozen=True, eq=False)
class Samples:
    """Iterating gives batches of the samples at `indices` in `dataset`, and `len` counts the samples.

    A dataset that augments is read with one fixed draw for each sample, seeded by the sample's place in it. Batches
    are kept after the first pass if they fit in memory, so hundreds of models cost one decoding.
    """

    dataset: Any
    indices: Tensor
    batch_size: int
    settings: dict[str, Any] = field(repr=False)  # of the user's loader
    companion: int | None = None  # the index of a sample to put in front of each batch
    origin: "Samples | None" = field(default=None, repr=False)  # all of the loader's, if these are a selection

    @classmethod
    def of(cls, loader: DataLoader[Any]) -> Self:
        """Those that `loader` covers: in its order if that is fixed, else in the dataset's."""
        sampling = sampling_of(loader)
        # Such a collate function leaves a sample's row recognisable only in a batch of its own.
        alone = collate_reorders(loader) or _collate_draws(loader, sampling.rows)
        size = 1 if alone else sampling.batch_size
        return cls(loader.dataset, torch.from_numpy(sampling.rows), size, loader_settings(loader))

    def distinct(self) -> Self:
        """Each once, in the dataset's order."""
        return self.alone(self.indices.unique())

    def alone(self, indices: Tensor) -> Self:
        """Those at `indices` in the dataset, as if the loader had no others."""
        return replace(self, indices=indices, origin=None)

    @property
    def whole(self) -> "Samples":
        return self if self.origin is None else self.origin

    def select(self, positions: Tensor | np.ndarray | slice | Sequence[int]) -> Self:
        return self.changed(indices=self.indices[positions])

    def spread(self, count: int) -> Self:
        """At most `count` of them, from first to last, since data is often sorted."""
        return self.select(np.unique(np.linspace(0, len(self) - 1, count, dtype=int)))

    def in_batches_of(self, most: int) -> Self:
        return self if self.batch_size <= most else self.changed(batch_size=most)

    def changed(self, **changes: Any) -> Self:
        return replace(self, origin=self.whole, **changes)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Any]:
        """The batches, with nothing in front of their own samples."""
        plain = replace(self, companion=None, batch_size=min(self.batch_size, len(self))) if self._front else self
        return (batch.content for batch in plain.batches())

    def batches(self) -> Iterator[Batch]:
        stream: Iterator[tuple[int, Any]] | None = None

        def read(number: int) -> Any:
            nonlocal stream
            if self._kept is not None:
                return copy.deepcopy(self._kept[number])  # steps and transfer hooks may edit a batch in place
            stream = stream or enumerate(self._read_batches())
            return next(content for place, content in stream if place == number)

        for number, (rows, indices) in enumerate(zip(self._cuts, self._batch_indices, strict=True)):
            yield Batch(self, rows, indices, partial(read, number))

    def read(self, indices: list[int], view: int = 0, collate: Callable[..., Any] | None = None) -> Any:
        """One batch of any samples of the dataset. Each `view` has other draws of its augmentation."""
        return _SeededReader(self.dataset, collate or self.settings["collate_fn"], view)[indices]

    def stream(self, batches: list[list[int]], view: int, *, inline: bool) -> Iterator[Any]:
        """Many such batches, by the loader's worker processes unless they are read `inline`."""
        reading = replace(self, settings=self.settings | {"num_workers": 0}) if inline else self
        return reading._read(batches, self.settings["collate_fn"], view)

    def raw(self) -> list[Any]:
        """The samples as the dataset gives them."""
        return self.read(self.indices.tolist(), collate=list)

    @property
    def loader(self) -> DataLoader[Any]:
        """An ordinary loader of these samples, for code that wants one. It augments as the user's does."""
        rows = self.indices.tolist()
        return DataLoader(self.dataset, self.batch_size, sampler=rows, generator=torch.Generator(), **self.settings)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.checksums, self.indices, self._variation[0])

    @cached_property
    def identities(self) -> np.ndarray:
        """A number for each sample's content. Equal samples have equal numbers, in whichever dataset they are."""
        return np.array([zlib.crc32(row) for row in self.checksums], dtype=np.int64)

    @property
    def is_augmented(self) -> bool:
        return bool(self._variation[0].any())

    @property
    def is_repeatable(self) -> bool:
        """Not so if the dataset draws from a source that cannot be seeded, such as a new generator in each call."""
        return not self._variation[1].any()

    def overlap(self, identities: np.ndarray) -> Tensor:
        """Which of these samples are among those with the `identities`."""
        return torch.from_numpy(np.isin(self.identities, identities))

    @cached_property
    def _front(self) -> list[int]:
        if self.companion is not None:
            return [self.companion]
        return self.indices.tolist() if len(self) == 1 < self.batch_size else []

    @cached_property
    def _cuts(self) -> list[slice]:
        """Many modules fail on a batch of one. So a last sample joins the batch before, and an only one is doubled."""
        starts = list(range(0, len(self), self.batch_size))
        if self.batch_size > 1 and len(starts) > 1 and starts[-1] == len(self) - 1:
            starts.pop()
        return [slice(start, stop) for start, stop in pairwise([*starts, len(self)])]

    @cached_property
    def _batch_indices(self) -> list[list[int]]:
        return [self._front + self.indices[rows].tolist() for rows in self._cuts]

    @cached_property
    def _kept(self) -> list[Any] | None:
        kept = []
        for content in self._read_batches():
            kept.append(content)
            size = sum(leaf.nbytes for leaf in leaves(content) if isinstance(leaf, Tensor))
            if not size or size * len(self._cuts) > MEMORY_LIMIT:
                return None
        return kept

    @cached_property
    def checksums(self) -> np.ndarray:
        """(samples, parts), and 0 for a part that cannot be read twice alike."""
        checksums = self._checksums_under(0)
        unrepeatable = np.flatnonzero(self._variation[1])
        checksums[:, unrepeatable[unrepeatable < checksums.shape[1]]] = 0
        return checksums

    @cached_property
    def _variation(self) -> tuple[np.ndarray, np.ndarray]:
        """For each part of a sample, whether it differs between two seeds, and whether under one seed."""
        probes = replace(self.spread(_PROBES), settings={"num_workers": 0})
        first, again, other = (probes._checksums_under(draw) for draw in (0, 0, 1))
        return (first != other).any(axis=0), (first != again).any(axis=0)

    def _checksums_under(self, draw: int) -> np.ndarray:
        chunks = self._read([chunk.tolist() for chunk in self.indices.split(_CHUNK)], _all_checksums, draw)
        rows = [row for chunk in chunks for row in chunk]
        return np.array(list(zip_longest(*rows, fillvalue=0)), dtype=np.uint32).T.copy()

    def _read_batches(self) -> Iterator[Any]:
        return self._read(self._batch_indices, self.settings["collate_fn"])

    def _read(self, batches: list[list[int]], collate: Callable[..., Any], draw: int = 0) -> Iterator[Any]:
        reader = _SeededReader(self.dataset, collate, draw)
        if not self.settings["num_workers"]:
            return map(reader.__getitem__, batches)
        # With a generator of its own, iterating draws nothing from the global one.
        settings: dict[str, Any] = self.settings | {"collate_fn": _unchanged, "generator": torch.Generator()}
        return iter(DataLoader(reader, None, sampler=batches, **settings))


class _SeededReader(Dataset[Any]):
    """From a list of indices to their batch. Samples are seeded one by one only once the dataset is seen to draw."""

    def __init__(self, dataset: Any, collate: Callable[..., Any], view: int) -> None:
        self.dataset, self._collate, self._view = dataset, collate, view
        self._generators, self._draws = Generators(dataset, collate, accelerator=False), False

    def __getitem__(self, indices: list[int]) -> Any:
        with self._generators.preserved() as generators:
            if not self._draws:
                before = generators.state()
                batch = self._collate(read_samples(self.dataset, indices))
                if generators.state() == before:
                    return batch
                self._draws = True
            samples = []
            for index, source in zip(indices, source_indices(self.dataset, torch.tensor(indices)), strict=True):
                generators.seed((2 * int(source) + self._view) % 2**32)
                samples += read_samples(self.dataset, [index])
            return self._collate(samples)


def read_samples(dataset: Any, indices: list[int]) -> list[Any]:
    """As a DataLoader does, which is all at once if the dataset offers that."""
    return Subset(dataset, indices).__getitems__(list(range(len(indices))))


def _collate_draws(loader: DataLoader[Any], rows: np.ndarray) -> bool:
    """Whether it masks, mixes or augments at random."""
    if loader.collate_fn is default_collate or loader.batch_size == 1:
        return False
    with seeded(0):
        samples, before = read_samples(loader.dataset, rows[:2].tolist()), rng_state()
        loader.collate_fn(samples)
        return rng_state() != before


def _all_checksums(samples: list[Any]) -> list[list[int]]:
    return [checksums_of(sample) for sample in samples]


def _unchanged(batch: Any) -> Any:
    return batch
