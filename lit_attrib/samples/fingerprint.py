"""Telling samples apart by their content, so that results for other data are never mixed."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset

from lit_attrib.isolation import seeded
from lit_attrib.samples.batches import leaves, source_indices
from lit_attrib.samples.sampling import has_positions, sampling_of
from lit_attrib.storage.describe import describe, digest
from lit_attrib.storage.model_file import raw_bytes


@dataclass(frozen=True)
class Fingerprint:
    """The identity of some samples and their places in a dataset, whatever the batch size.

    Each part of a sample, such as its picture and its label, has a digest of its own. That lets a dataset be
    recognised without its augmentation, or with one more part such as a file name.
    """

    steady: tuple[str, ...]
    augmented: tuple[str, ...] = ()  # of one seeded draw

    @classmethod
    def of(cls, checksums: np.ndarray, indices: Tensor, augmented: np.ndarray) -> Self:
        """From the `checksums` (samples, parts), and whether each part is `augmented`."""
        digests = np.array([digest([indices, part.astype(np.int64)]) for part in checksums.T])
        return cls(tuple(digests[~augmented].tolist()), tuple(digests[augmented].tolist()))

    @classmethod
    def parse(cls, text: str) -> Self:
        steady, _, augmented = text.partition("/")
        return cls(tuple(steady.split()), tuple(augmented.split()))

    def __str__(self) -> str:
        return f"{' '.join(self.steady)}/{' '.join(self.augmented)}"

    def matches(self, other: Self) -> bool:
        """Whether these are the same samples. If only one side is augmented, the parts that it leaves alone decide."""
        if self.augmented and other.augmented:
            mine, theirs = {*self.steady, *self.augmented}, {*other.steady, *other.augmented}
        else:
            mine, theirs = set(self.steady), set(other.steady)
        return mine <= theirs or theirs <= mine


def checksums_of(sample: Any) -> list[int]:
    """One for each part of a sample."""
    parts = sample.values() if isinstance(sample, Mapping) else sample if isinstance(sample, list | tuple) else [sample]
    return [_checksum(part) for part in parts]


def _checksum(part: Any) -> int:
    checksum = 0
    for leaf in [part] if isinstance(part, Tensor) else leaves(part):
        if not isinstance(leaf, Tensor) and (isinstance(leaf, int | float) or hasattr(leaf, "__array_interface__")):
            array = np.asarray(leaf)  # so that a label is the same as a number and as a tensor
            leaf = torch.from_numpy(array.copy()) if array.dtype.kind in "biuf" else leaf
        content = raw_bytes(leaf) if isinstance(leaf, Tensor) else repr(describe(leaf)).encode()
        checksum = zlib.crc32(content, checksum)
    return checksum


def as_text(identities: np.ndarray) -> str:
    """The identities of samples, for a JSON file.

    >>> from_text(as_text(np.array([1, 255]))).tolist()
    [1, 255]
    """
    return identities.astype(">u4").tobytes().hex()


def from_text(text: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(text), ">u4").astype(np.int64)


def places_among(wanted: Sequence[int] | np.ndarray, identities: Sequence[int] | np.ndarray) -> np.ndarray | None:
    """Where each of the samples `wanted` is among `identities`; None unless both are the same samples in any order.

    >>> places_among([7, 5, 6], [5, 6, 7]).tolist()
    [2, 0, 1]
    """
    mine, theirs = np.argsort(wanted, kind="stable"), np.argsort(identities, kind="stable")
    if not np.array_equal(np.asarray(wanted)[mine], np.asarray(identities)[theirs]):
        return None
    return theirs[np.argsort(mine)]


# The two digests below are written into recipes. Changing them would refuse every stored bank.


def split_digest(dataset: Any) -> str | None:
    """Which samples a Subset, such as one from random_split, has picked."""
    return digest([source_indices(dataset, torch.arange(len(dataset)))]) if isinstance(dataset, Subset) else None


def loader_digest(loader: DataLoader[Any]) -> str:
    """Of the samples that a loader of queries or validation data covers, whatever its batch size."""
    if not has_positions(loader) or loader.batch_sampler is None:
        return "a stream"
    rows = sampling_of(loader).rows.tolist()
    with seeded(0):
        return digest(leaf for row in rows for leaf in leaves(loader.dataset[row]))
