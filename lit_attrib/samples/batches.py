"""Looking inside batches of any structure, and what a dataset can tell about its samples."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset, default_collate

from lit_attrib.isolation import seeded

LABEL_KEYS = ("labels", "label", "target", "y")
_PROBES = 16
MEMORY_LIMIT = 2**29  # bytes of decoded samples that one process keeps for one dataset


def named(container: Any, keys: Sequence[str]) -> Tensor | None:
    """The first tensor that a mapping, named tuple or object holds under one of `keys`."""
    for key in keys:
        value = container.get(key) if isinstance(container, Mapping) else getattr(container, key, None)
        if isinstance(value, Tensor):
            return value
    return None


def labels_in(batch: Any) -> Tensor | None:
    """The labels under a usual name, else the second item of a two-item batch."""
    labels = named(batch, LABEL_KEYS)
    if labels is None and isinstance(batch, list | tuple) and len(batch) == 2 and isinstance(batch[1], Tensor):
        return batch[1]
    return labels


def is_record(thing: Any) -> bool:
    """Whether `thing` is an ordinary object that carries tensors, or collections of them, as attributes."""
    values = () if isinstance(thing, Tensor | list | tuple) else getattr(thing, "__dict__", {}).values()
    return not callable(thing) and any(isinstance(value, Tensor | Mapping) for value in values)


def leaves(batch: Any) -> list[Any]:
    """Everything in a batch that is not a container, in a fixed order."""
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif is_dataclass(batch):
        batch = [getattr(batch, field.name) for field in fields(batch)]
    elif is_record(batch):
        batch = list(vars(batch).values())
    if isinstance(batch, list | tuple):
        return [leaf for item in batch for leaf in leaves(item)]
    return [batch]


def tensors_in(batch: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(batch) if isinstance(leaf, Tensor)]


def refilled(template: Any, tensors: Iterator[Tensor], other: Any) -> Any:
    """`template` with its tensors replaced, in the order of `leaves`, and with `other` in place of anything else."""
    if isinstance(template, Tensor):
        return next(tensors)
    if isinstance(template, list | tuple):
        items = [refilled(item, tensors, other) for item in template]
        return template._make(items) if hasattr(template, "_make") else type(template)(items)
    if isinstance(template, Mapping):
        mapping: Any = copy.copy(template)
        mapping.update({key: refilled(item, tensors, other) for key, item in template.items()})
        return mapping
    if is_dataclass(template) or is_record(template):
        record = copy.copy(template)
        for name in [field.name for field in fields(template)] if is_dataclass(template) else vars(template):
            object.__setattr__(record, name, refilled(getattr(template, name), tensors, other))
        return record
    return None if template is None else other


_INPUT_KEYS = ("pixel_values", "image", "img", "text", "sentence", "input", "inputs", "x")


def unwrapped(dataset: Any) -> Any:
    return unwrapped(dataset.dataset) if isinstance(dataset, Subset) else dataset


def source_indices(dataset: Any, index: Tensor) -> Tensor:
    """The same samples' positions with `Subset`s unwrapped. -1, for unknown, stays."""
    while isinstance(dataset, Subset) and len(index):
        index = torch.where(index < 0, index, torch.as_tensor(dataset.indices)[index.clamp(min=0)])
        dataset = dataset.dataset
    return index


def source_paths(dataset: Any, source_index: Tensor) -> list[str] | None:
    """Each sample's file, if the dataset lists them as torchvision's do or under a usual name."""
    dataset = unwrapped(dataset)
    for name in ("samples", "paths", "image_paths", "files", "filenames"):
        listed = getattr(dataset, name, None)
        if isinstance(listed, list | tuple) and listed and _path_in(listed[0]) and len(listed) == _length(dataset):
            return [_path_in(listed[index]) if index >= 0 else "" for index in source_index.tolist()]
    return None


def class_names(owners: Sequence[Any], count: int) -> list[str] | None:
    """The first list of `count` names that a dataset, datamodule or module carries."""
    for owner in map(unwrapped, owners):
        features = getattr(owner, "features", None)  # Hugging Face datasets
        label = (
            next((features[key] for key in LABEL_KEYS if key in features), None)
            if isinstance(features, Mapping)
            else None
        )
        for names in (
            getattr(owner, "classes", None),
            getattr(owner, "class_names", None),
            getattr(label, "names", None),
            *_configured_names(owner),
        ):
            if isinstance(names, list | tuple | np.ndarray) and len(names) == count:
                return [str(name) for name in names]
    return None


def _configured_names(owner: Any) -> Iterator[list[str]]:
    """The `id2label` of each Hugging Face model in a module, unless it is the placeholder."""
    for layer in owner.modules() if isinstance(owner, torch.nn.Module) else ():
        names = getattr(getattr(layer, "config", None), "id2label", None)
        if isinstance(names, Mapping) and "LABEL_0" not in names.values():
            yield [names[number] for number in sorted(names, key=int)]


def normalisation(dataset: Any) -> tuple[Any, Any] | None:
    """The mean and std of a `Normalize` among the dataset's transforms, or of the dataset itself."""
    pending = [unwrapped(dataset)]
    while pending:
        owner = pending.pop()
        mean, std = getattr(owner, "mean", None), getattr(owner, "std", None)
        if mean is not None and std is not None and not callable(mean):
            return mean, std
        for inner in (getattr(owner, "transform", None), getattr(owner, "transforms", None)):
            pending += inner if isinstance(inner, list | tuple) else [] if inner is None else [inner]
    return None


def input_of(sample: Any) -> Any:
    """The part of a sample, or of a batch, that the model looks at."""
    if isinstance(sample, Mapping):
        keys = [key for key in _INPUT_KEYS if key in sample] or [key for key in sample if key not in LABEL_KEYS]
        return input_of(sample[keys[0]]) if keys else None
    if isinstance(sample, list | tuple):
        first = sample[0]
        return input_of(first) if isinstance(first, Mapping) else first
    return next(iter(leaves(sample)), None)


def _path_in(entry: Any) -> str:
    entry = entry[0] if isinstance(entry, list | tuple) and entry else entry
    return str(entry) if isinstance(entry, str | os.PathLike) else ""


def _length(dataset: Any) -> int | None:
    return len(dataset) if hasattr(dataset, "__len__") else None


def collate_reorders(loader: DataLoader[Any]) -> bool:
    """Whether reversing some samples fails to reverse their batch."""
    if loader.collate_fn is default_collate or loader.batch_size == 1:
        return False
    dataset: Any = loader.dataset
    try:
        with seeded(0):
            samples = [dataset[row] for row in np.unique(np.linspace(0, len(dataset) - 1, _PROBES, dtype=int)).tolist()]
            forward, backward = (leaves(loader.collate_fn(copy.deepcopy(order))) for order in (samples, samples[::-1]))
    except Exception:  # these samples may not go together, or be readable only in a worker
        return False
    telling = [
        torch.equal(a.flip(0), b)
        for a, b in zip(forward, backward, strict=False)
        if isinstance(a, Tensor)
        and a.shape[:1] == (len(samples),)
        and not a.isnan().any()
        and not torch.equal(a, a.flip(0))
    ]
    return bool(telling) and not any(telling)
