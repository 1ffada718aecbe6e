"""The data of a retraining job, which is held in memory or in the cache if it can be."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from lit_attrib.capture.frozen import FrozenPart
from lit_attrib.compat import flatten, patch
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import Generators, rng_state, seeded
from lit_attrib.retrain.designs import Design
from lit_attrib.samples.batches import MEMORY_LIMIT, is_record, leaves, unwrapped
from lit_attrib.samples.cache import Layout, NotCached
from lit_attrib.samples.fingerprint import split_digest
from lit_attrib.samples.samples import Samples, read_samples
from lit_attrib.samples.sampling import dataset_size, loader_settings, sampling_of
from lit_attrib.storage.describe import describe, digest

SHARED = "data.augmentation"  # a key of the recipe
_CHUNK = 256


class TrainingData:
    """The rows that a user's loader covers, read through once to fingerprint them.

    If they are deterministic, plain tensors and small enough, they stay in memory as `columns`, and a batch is one
    indexing operation rather than a call per sample. Other data comes from the cache, once `layout` is known.

    Attributes:
        draws: Whether reading a batch draws from the fit's own random generators.
        is_shared: Whether each sample's augmentation is drawn from a seed that many fits have in common.
        layout: How batches are made of rows, if the cache can stand in for the dataset.
        frozen_part: What the step can skip, if it gets its batches from the cache.
    """

    def __init__(self, loader: DataLoader[Any], *, any_sampler: bool = False) -> None:
        self.sampling = sampling_of(loader)
        if self.sampling.order == "unknown" and not any_sampler:
            sampler = loader.sampler if loader.batch_size else loader.batch_sampler
            raise InputError(
                f"There is no telling how this {type(sampler).__name__} would draw from a subset. Pass "
                "make_loader=, a function from a subset's indices to its DataLoader."
            )
        self.dataset, self.size, self.settings = loader.dataset, dataset_size(loader), loader_settings(loader)
        self.columns: list[Tensor] | None = None
        self.samples = Samples.of(loader).distinct()
        self.draws = self.is_shared = False
        self.layout: Layout | None = None
        self.frozen_part: FrozenPart | None = None
        with self.generators().preserved():
            self._digest = self._read_through()

    def recipe(self) -> dict[str, Any]:
        sampling = self.sampling
        return {
            "data.fingerprint": self._digest,
            "data.size": self.size,
            "data.split": split_digest(self.dataset),
            "data.rows": digest([sampling.rows]),
            "data.order": sampling.order,
            "data.batch_size": sampling.batch_size,
            "data.drop_last": sampling.drop_last,
            "data.draws": describe(sampling.draws),
        } | ({SHARED: "shared"} if self.is_shared else {})

    def with_shared_augmentation(self) -> Self:
        """Unless a sampler draws a sample twice in an epoch, which would then get one augmentation twice."""
        draws, samples = self.sampling.draws, self.samples
        twice = draws is not None and (draws.replacement or draws.count > len(draws.weights))
        if twice or len(samples) < len(self.sampling.rows) or not (samples.is_augmented and samples.is_repeatable):
            return self
        return self.changed(is_shared=True, draws=False)

    def with_cache(self) -> Self:
        """With a `layout`, if batches are not held in memory and are no more than their rows."""
        if self.columns is not None or self.draws:
            return self
        try:
            (layout := Layout.of(self.samples)).require_exact()
        except (NotCached, OSError):
            return self
        return self.changed(layout=layout)

    def changed(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        patch(other, **attributes)
        return other

    def indices(self, members: np.ndarray) -> np.ndarray:
        """Their positions in the dataset."""
        return self.sampling.rows[members]

    def generators(self) -> Generators:
        return Generators(self.dataset, self.settings["collate_fn"])

    @contextmanager
    def left_as_it_was(self) -> Iterator[None]:
        """A hook may turn an augmentation up epoch by epoch. The next fit must start from the same dataset."""
        attributes = getattr(unwrapped(self.dataset), "__dict__", {})
        settings = {
            name: one for name, one in attributes.items() if isinstance(one, int | float | str) or callable(one)
        }
        try:
            with self.generators().preserved():
                yield
        finally:
            attributes.update(settings)

    def epoch_length(self, members: int) -> int:
        """A weighted sampler's epoch is shortened in proportion to the subset."""
        draws = self.sampling.draws
        return members if draws is None else max(1, draws.count * members // len(self.sampling.rows))

    def require_a_batch(self, design: Design) -> None:
        """Refuse subsets on which a fit would take no step."""
        size = self.epoch_length(design.samples if design.paired else min(design.sizes()))
        if self.sampling.drop_last and size < self.sampling.batch_size:
            raise InputError(
                f"A subset of {size} samples is less than one batch of {self.sampling.batch_size}, which drop_last "
                "would drop. Raise ratio, or lower the batch size."
            )

    def read(self, members: Sequence[int] | np.ndarray) -> Any:
        """One batch, from the dataset itself."""
        return self.settings["collate_fn"](read_samples(self.dataset, self.sampling.rows[members].tolist()))

    def columns_on(self, device: torch.device) -> list[Tensor]:
        """On the CPU if they would take a large part of the device."""
        assert self.columns is not None
        if device.type == "cuda" and 4 * sum(c.nbytes for c in self.columns) > torch.cuda.mem_get_info(device)[0]:
            return self.columns
        return [column.to(device) for column in self.columns]

    def gather(self, columns: list[Tensor], members: Tensor) -> Any:
        """One batch, from memory. With `members` of shape (K, B), every tensor in it starts with those axes."""
        picked = [column.index_select(0, members.flatten()).unflatten(0, members.shape) for column in columns]
        return flatten(self._sample)[1](picked)

    def is_held(self) -> bool:
        """Whether batches can come from memory: a hook may since have changed what the dataset returns."""
        if self.columns is None:
            return False
        before = rng_state()
        return digest(leaves(self.read([0]))) == self._sample_digest and rng_state() == before

    def _read_through(self) -> str:
        """The digest that recipes hold. Changing how it is computed would refuse every stored bank."""
        samples = len(self.sampling.rows)
        # Another collate function may pad or mix its batch, and then rows cannot be regrouped.
        holdable = self.settings["collate_fn"] is default_collate
        # With a batch size of 1, samples may differ in shape.
        step = _CHUNK if holdable and self.sampling.batch_size > 1 else self.sampling.batch_size
        digests: list[str] = []
        chunks: list[list[Tensor]] = []
        repeatable = True
        # Only a generator of the dataset's own can make a second reading under the same seed differ.
        doubtful = self.generators().has_own or not self.samples.is_repeatable or self.samples.batch_size == 1
        for start in range(0, samples, step):
            members = np.arange(start, min(start + step, samples))
            first, drew = self._read_seeded(members)
            pairs = [(digest([leaf]),) * 2 for leaf in first]
            if doubtful:
                pairs = [(a, digest([b])) for (a, _), b in zip(pairs, self._read_seeded(members)[0], strict=False)]
            digests += [a for a, b in pairs if a == b]
            repeatable = repeatable and all(a == b for a, b in pairs)
            self.draws = self.draws or drew or not repeatable
            holdable = holdable and not self.draws and _fits(first, len(members), samples)
            if holdable:
                chunks.append(first)
        if not repeatable:
            # What differs under one seed comes from a generator of the dataset's own. Its stored data stands in.
            stored = getattr(unwrapped(self.dataset), "__dict__", {}).values()
            kinds = Tensor | np.ndarray | str | PurePath
            digests.append(
                digest(leaf for leaf in leaves([v for v in stored if not is_record(v)]) if isinstance(leaf, kinds))
            )
        if holdable and len({str([leaf.shape[1:] for leaf in chunk]) for chunk in chunks}) == 1:
            self._sample = self.read([0])
            self._sample_digest = digest(leaves(self._sample))
            if all(isinstance(leaf, Tensor) for leaf in flatten(self._sample)[0]):
                self.columns = [torch.cat(column) for column in zip(*chunks, strict=True)]
        return digest(digests)

    def _read_seeded(self, members: np.ndarray) -> tuple[list[Any], bool]:
        """The leaves of a batch, and whether reading it drew random numbers."""
        with seeded(0):
            before = rng_state()
            return leaves(self.read(members)), rng_state() != before


def _fits(chunk: list[Any], rows: int, samples: int) -> bool:
    if not all(isinstance(leaf, Tensor) and leaf.layout is torch.strided for leaf in chunk):
        return False
    return sum(leaf.nbytes for leaf in chunk) / rows * samples <= MEMORY_LIMIT
