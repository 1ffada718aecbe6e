"""Looking inside batches of any structure."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor

LABEL_KEYS = ("labels", "label", "target", "y")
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
