"""The training data of a retraining job: its rows, its fingerprint and, if it fits, a copy in memory."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, Subset, default_collate

from lit_attrib.exceptions import InputError
from lit_attrib.isolation import rng_state, seeded
from lit_attrib.retrain.fingerprints import split_of
from lit_attrib.retrain.plan import Plan
from lit_attrib.samples.batches import MEMORY_LIMIT, is_record, leaves, unwrapped
from lit_attrib.samples.sampling import dataset_size, loader_settings, sampling_of
from lit_attrib.storage.describe import describe, digest

_CHUNK = 256


class TrainingData:
    """The rows that a user's loader covers, read through once to fingerprint them.

    If they are deterministic, plain tensors and small enough, they stay in memory as `columns`, and a batch is one
    indexing operation rather than a call per sample. A random augmentation is never held, so it stays random.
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
        self.fingerprint = self._read_through()

    def recipe(self) -> dict[str, Any]:
        sampling = self.sampling
        return {
            "data.fingerprint": self.fingerprint,
            "data.size": self.size,
            "data.split": split_of(self.dataset),
            "data.rows": digest([sampling.rows]),
            "data.order": sampling.order,
            "data.batch_size": sampling.batch_size,
            "data.drop_last": sampling.drop_last,
            "data.draws": describe(sampling.draws),
        }

    def subset(self, plan: Plan, subset: int) -> np.ndarray:
        """The subset's positions in the dataset."""
        return self.sampling.rows[plan.members(subset, len(self.sampling.rows))]

    def epoch_length(self, members: int) -> int:
        """A weighted sampler's epoch is shortened in proportion to the subset."""
        draws = self.sampling.draws
        return members if draws is None else max(1, draws.count * members // len(self.sampling.rows))

    def require_a_batch(self, plan: Plan) -> None:
        """Refuse subsets on which a fit would take no step."""
        size = self.epoch_length(min(plan.sizes(len(self.sampling.rows))))
        if self.sampling.drop_last and size < self.sampling.batch_size:
            raise InputError(
                f"A subset of {size} samples is less than one batch of {self.sampling.batch_size}, which drop_last "
                "would drop. Raise ratio, or lower the batch size."
            )

    def read(self, members: Sequence[int] | np.ndarray) -> Any:
        """One batch, from the dataset itself."""
        rows = self.sampling.rows[members].tolist()
        return self.settings["collate_fn"](Subset(self.dataset, rows).__getitems__(list(range(len(rows)))))

    def columns_on(self, device: torch.device) -> list[Tensor]:
        """On the CPU if they would take a large part of the device."""
        assert self.columns is not None
        if device.type == "cuda" and 4 * sum(c.nbytes for c in self.columns) > torch.cuda.mem_get_info(device)[0]:
            return self.columns
        return [column.to(device) for column in self.columns]

    def gather(self, columns: list[Tensor], members: Tensor) -> Any:
        """One batch, from memory. With `members` of shape (K, B), every tensor in it starts with those axes."""
        picked = [column.index_select(0, members.flatten()).unflatten(0, members.shape) for column in columns]
        return pytree.tree_unflatten(picked, pytree.tree_structure(self._sample))

    def is_held(self) -> bool:
        """Whether batches can come from memory: a hook may since have changed what the dataset returns."""
        if self.columns is None:
            return False
        before = rng_state()
        return digest(leaves(self.read([0]))) == self._sample_digest and rng_state() == before

    def _read_through(self) -> str:
        samples = len(self.sampling.rows)
        # Another collate function may pad or mix its batch, and then rows cannot be regrouped.
        holdable = self.settings["collate_fn"] is default_collate
        # With a batch size of 1, samples may differ in shape.
        step = _CHUNK if holdable and self.sampling.batch_size > 1 else self.sampling.batch_size
        digests: list[str] = []
        chunks: list[list[Tensor]] = []
        repeatable = True
        for start in range(0, samples, step):
            members = np.arange(start, min(start + step, samples))
            (first, drew), (second, _) = self._read_seeded(members), self._read_seeded(members)
            pairs = [(digest([a]), digest([b])) for a, b in zip(first, second, strict=False)]
            digests += [a for a, b in pairs if a == b]
            repeatable = repeatable and all(a == b for a, b in pairs)
            holdable = holdable and repeatable and not drew and _fits(first, len(members), samples)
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
            if all(isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(self._sample)):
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
