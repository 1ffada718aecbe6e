"""Serving the frozen part of an evaluator's step from the cache."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from lit_attrib.capture.frozen import FrozenPart
from lit_attrib.compat import weights_by_name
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


def frozen_tensors(module: nn.Module) -> frozenset[str]:
    """The parameters that take no gradient, with the buffers if there are any such."""
    parameters = [name for name, weight in module.named_parameters() if not weight.requires_grad]
    buffers = [name for name, _ in module.named_buffers()] if parameters else []
    return frozenset(weights_by_name(dict.fromkeys(parameters + buffers)))
