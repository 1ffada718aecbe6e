"""One batch for each copy of a stack, as a single batch."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from lit_attrib.retrain.engines.stack.guards import MUTED, NotStackable
from lit_attrib.retrain.loader import Lookup
from lit_attrib.retrain.pairing import Pairing
from lit_attrib.samples.batches import refilled, tensors_in

_TRIAL_PADDING = 3


class StackLoader:
    """Zips the copies' loaders. To a module that asks for its length or its batch size, it is the first of them.

    A batch is a list of parts, one for each shape that the copies' batches have. A part is a dict: `copies`, its
    `tensors`, each (copies, batch, ...), and `rebuild`, which puts one copy's tensors back into the structure that the
    user's step expects. Sequences from the cache are all padded alike, and in a `trial` further than they need to be.
    A part of paired fits also has the `keys` and `counts` of their `Pairing`.
    """

    is_paired = False  # the stack pairs each copy's step by itself

    def __init__(self, loaders: Sequence[Any], *, trial: bool = False) -> None:
        self._loaders, self._extra = list(loaders), _TRIAL_PADDING if trial else 0

    def __len__(self) -> int:
        return len(self._loaders[0])

    @property
    def dataset(self) -> "_OnlyItsLength":
        return _OnlyItsLength({len(loader.dataset) for loader in self._loaders})

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_loaders"][0], name)

    def keep(self, copies: Sequence[int]) -> None:
        self._loaders = [self._loaders[copy] for copy in copies]

    def __iter__(self) -> Iterator[list[dict[str, Any]]]:
        loaders: Sequence[Any] = self._loaders
        if not hasattr(first := loaders[0], "is_indexed") or not first.is_indexed():
            yield from map(_zipped, zip(*loaders, strict=True))
            return
        epochs = [loader.next_epoch() for loader in loaders]
        members = torch.stack([epoch.members for epoch in epochs], dim=1)
        if lookup := first.lookup([epoch.view for epoch in epochs], self._extra):
            batches: Iterator[Any] = (_looked_up(own, lookup) for own in members)
        else:
            own_batches = [loader.batches(epoch) for loader, epoch in zip(loaders, epochs, strict=True)]
            batches = map(_zipped, zip(*own_batches, strict=True))
        pairings = [epoch.pairing for epoch in epochs if epoch.pairing is not None]
        yield from _paired(batches, members, pairings) if pairings else batches


class _OnlyItsLength:
    """Each copy has its own subset, so nothing else about "the" dataset holds for all."""

    def __init__(self, lengths: set[int]) -> None:
        self._lengths = lengths

    def __len__(self) -> int:
        return min(self._lengths) if len(self._lengths) == 1 else self[0]

    def __getattr__(self, name: Any) -> NoReturn:
        raise NotStackable("the module looks at its training subset, which differs between the models")

    __getitem__ = __getattr__


def _paired(batches: Iterator[Any], members: Tensor, pairings: Sequence[Pairing]) -> Iterator[list[dict[str, Any]]]:
    all_keys = torch.stack([pairing.keys for pairing in pairings], dim=1)
    all_counts = torch.stack([pairing.counts for pairing in pairings], dim=1)
    for parts, sizes, keys, counts in zip(batches, (members >= 0).sum(dim=2), all_keys, all_counts, strict=False):
        for part in parts:
            copies = part["copies"]
            part.update(keys=keys[copies, : int(sizes[copies[0]])], counts=counts[copies])
        yield parts


def _looked_up(members: Tensor, lookup: Lookup) -> list[dict[str, Any]]:
    sizes, parts = (members >= 0).sum(dim=1), []
    for size in sizes.unique().tolist():
        copies = (sizes == size).nonzero()[:, 0]
        batch = lookup(members[copies, :size], copies.tolist())
        parts.append(_part(copies, tensors_in(batch), batch))
    return parts


def _zipped(batches: Sequence[Any]) -> list[dict[str, Any]]:
    columns = [tensors_in(batch) for batch in batches]
    if not columns[0]:
        raise NotStackable(f"no tensor can be found in a batch, which is a {type(batches[0]).__name__}")
    by_shape: dict[str, list[int]] = {}
    for copy, tensors in enumerate(columns):
        by_shape.setdefault(str([tensor.shape for tensor in tensors]), []).append(copy)
    parts = []
    for copies in by_shape.values():
        tensors = [torch.stack(column) for column in zip(*(columns[copy] for copy in copies), strict=True)]
        parts.append(_part(torch.tensor(copies), tensors, batches[copies[0]]))
    return parts


def _part(copies: Tensor, tensors: list[Tensor], template: Any) -> dict[str, Any]:
    # Whatever in a batch is no tensor would be only one copy's.
    return {"copies": copies, "tensors": tensors, "rebuild": lambda own: refilled(template, iter(own), MUTED)}
