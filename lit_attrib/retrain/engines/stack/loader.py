"""One batch for each copy of a stack, as a single batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from lit_attrib.retrain.data import SubsetLoader
from lit_attrib.retrain.engines.stack.guards import MUTED, NotStackable
from lit_attrib.samples.batches import is_record, leaves


class StackLoader:
    """Zips the copies' loaders. To a module that asks for its length or its batch size, it is the first of them.

    A batch is a dict: `tensors`, each (copies, batch, ...), and `rebuild`, which puts one copy's tensors back
    into the structure that the user's step expects.
    """

    def __init__(self, loaders: Sequence[Any]) -> None:
        self._loaders = loaders

    def __len__(self) -> int:
        return len(self._loaders[0])

    @property
    def dataset(self) -> "_OnlyItsLength":
        return _OnlyItsLength(len(self._loaders[0].dataset))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_loaders"][0], name)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        first = self._loaders[0]
        if isinstance(first, SubsetLoader) and first.data.is_held():
            for batch in first.held_batches(torch.stack([loader.next_epoch() for loader in self._loaders])):
                yield {"tensors": _tensors(batch), "rebuild": _rebuilder(batch)}
            return
        for batches in zip(*self._loaders, strict=True):
            columns = [_tensors(batch) for batch in batches]
            if not columns[0]:
                raise NotStackable(f"no tensor can be found in a batch, which is a {type(batches[0]).__name__}")
            if len({str([tensor.shape for tensor in tensors]) for tensors in columns}) != 1:
                raise NotStackable("batches differ in shape from one model to the next")
            yield {"tensors": list(map(torch.stack, zip(*columns, strict=True))), "rebuild": _rebuilder(batches[0])}


class _OnlyItsLength:
    """Each copy has its own subset, so nothing else about "the" dataset holds for all."""

    def __init__(self, length: int) -> None:
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getattr__(self, name: Any) -> NoReturn:
        raise NotStackable("the module looks at its training subset, which differs between the models")

    __getitem__ = __getattr__


def _tensors(batch: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(batch) if isinstance(leaf, Tensor)]


def _rebuilder(template: Any) -> Callable[[Sequence[Tensor]], Any]:
    return lambda tensors: _refilled(template, iter(tensors))


def _refilled(template: Any, tensors: Iterator[Tensor]) -> Any:
    """`template` with its tensors replaced, in the order of `leaves`. Anything else in it is only the first copy's."""
    if isinstance(template, Tensor):
        return next(tensors)
    if isinstance(template, list | tuple):
        items = [_refilled(item, tensors) for item in template]
        return template._make(items) if hasattr(template, "_make") else type(template)(items)
    if isinstance(template, Mapping):
        mapping: Any = copy(template)
        mapping.update({key: _refilled(item, tensors) for key, item in template.items()})
        return mapping
    if is_dataclass(template) or is_record(template):
        record = copy(template)
        for name in [field.name for field in fields(template)] if is_dataclass(template) else vars(template):
            object.__setattr__(record, name, _refilled(getattr(template, name), tensors))
        return record
    return None if template is None else MUTED
