"""Telling whether data is still what a bank was made with."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, Subset

from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seeded
from lit_attrib.samples.batches import leaves, source_indices
from lit_attrib.samples.sampling import dataset_size, has_positions, sampling_of
from lit_attrib.storage.describe import digest


def split_of(dataset: Any) -> str | None:
    """Which samples a Subset, such as one from random_split, has picked."""
    return digest([source_indices(dataset, torch.arange(len(dataset)))]) if isinstance(dataset, Subset) else None


def require_same_split(recipe: Mapping[str, Any], dataset: Any) -> None:
    """Refuse training data that is a split of the same size as the bank's, but of other samples."""
    split = split_of(dataset)
    if split and recipe.get("data.split") not in (None, split) and recipe["data.size"] == len(dataset):
        raise InputError(
            "The data is split differently now than it was for the bank, so indices and queries mean other samples. "
            "Give random_split a generator with a fixed seed."
        )


def require_same_size(size: int | None, loader: DataLoader[Any]) -> None:
    if size not in (None, dataset_size(loader)):
        raise InputError(
            f"The subsets are drawn from a dataset of {size} samples, not {dataset_size(loader)}, so their indices "
            "would mean other samples. Pass the loop's own training data."
        )


def fingerprint(loader: DataLoader[Any]) -> str:
    """Of the samples that a loader of queries or validation data covers, whatever its batch size."""
    if not has_positions(loader) or loader.batch_sampler is None:
        return "a stream"
    rows = sampling_of(loader).rows.tolist()
    with seeded(0):
        return digest(leaf for row in rows for leaf in leaves(loader.dataset[row]))
