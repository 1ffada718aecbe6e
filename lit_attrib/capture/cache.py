"""Serving the frozen part of an evaluator's step from the cache."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from lit_attrib.capture.frozen import FrozenPart
from lit_attrib.compat import tensor_tables, weights_by_name
from lit_attrib.exceptions import one_line
from lit_attrib.samples.batches import tensors_in
from lit_attrib.samples.cache import Layout, NotCached, Table, gather
from lit_attrib.samples.samples import Batch, Samples

log = logging.getLogger(__name__)

T = TypeVar("T")
_FIRST_ROWS = 8


@dataclass
class _Entry:
    part: FrozenPart
    table: Table


class StepCache(Generic[T]):
    """Runs `step(content, number, size)` on batches, without its frozen part wherever that is shown to change nothing.

    `outcome` picks the tensors by which that is judged.
    """

    def __init__(
        self, module: nn.Module, step: Callable[[Any, int, int], T], outcome: Callable[[T], Sequence[Tensor]]
    ) -> None:
        self._module, self._step, self._outcome = module, step, outcome
        self._entries: dict[Samples, _Entry | None] = {}
        self._frozen: frozenset[str] = frozenset()
        self._version = 0

    def follow(self, frozen: frozenset[str], version: int) -> None:
        """Take note of what is `frozen` now. `version` changes with those weights.

        Steps are traced again at once, since a later trace would run into the hooks that collect a batch's gradients.
        """
        if (frozen, version) != (self._frozen, self._version):
            self._frozen, self._version = frozen, version
            self._entries = {samples: self._entry(samples) for samples in self._entries}

    def run(self, batch: Batch, number: int = 0) -> T:
        if (samples := batch.samples.whole) not in self._entries:
            self._entries[samples] = self._entry(samples)
        if entry := self._entries[samples]:
            try:
                values, length = gather([entry.table], torch.tensor(batch.indices))
                device = next(self._module.parameters()).device
                with entry.part.skipping(self._module, [one.to(device) for one in values], length) as content:
                    return self._step(content, number, batch.size)
            except (NotCached, OSError) as error:
                log.info("The frozen layers run for every batch from here on: %s.", error)
                self._entries[samples] = None
        return self._step(batch.content, number, batch.size)

    def touched_bytes(self, batch: Batch) -> tuple[int, int]:
        """Of the inputs and of the weights that a step really works on."""
        entry = self._entries.get(batch.samples.whole)
        inputs = gather([entry.table], torch.tensor(batch.indices))[0] if entry else tensors_in(batch.content)
        skipped = {id(p) for layer in (entry.part.layers.values() if entry else ()) for p in layer.parameters()}
        weights = (weight for weight in self._module.parameters() if id(weight) not in skipped)
        return sum(tensor.nbytes for tensor in inputs), sum(weight.nbytes for weight in weights)

    @torch.no_grad()
    def _entry(self, samples: Samples) -> _Entry | None:
        def outcome(content: Any) -> Sequence[Tensor]:
            return self._outcome(self._step(content, 0, len(tensors_in(content)[0])))

        if not self._frozen:
            return None
        try:
            layout = Layout.of(samples)
            outcome(samples.read(samples.indices[:_FIRST_ROWS].tolist()))  # the first batch settles how steps are read
            part = FrozenPart.of(self._module, self._frozen, layout, outcome)
            return _Entry(part, part.table(next(self._module.parameters()).device))
        except Exception as error:  # a fault of the step itself will show on the real batch
            log.debug("The frozen layers run for every batch: %s.", one_line(error))
            return None


def frozen_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The parameters that take no gradient and, if there are any, the buffers of layers with no other parameters."""
    found: dict[str, Tensor] = {}
    any_frozen = False
    for path, layer in module.named_modules():
        parameters, buffers = tensor_tables(layer)
        weights = {name: weight for name, weight in parameters.items() if weight is not None}
        idle = {name: weight for name, weight in weights.items() if not weight.requires_grad}
        steady = {name: buffer for name, buffer in buffers.items() if buffer is not None and not buffer.requires_grad}
        own = idle | (steady if len(idle) == len(weights) else {})
        found |= {f"{path}.{name}".lstrip("."): tensor for name, tensor in own.items()}
        any_frozen |= bool(idle)
    return weights_by_name(found) if any_frozen else {}
