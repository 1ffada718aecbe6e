"""The engine that trains many models in one fit, and how many that should be."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from lit_attrib.exceptions import one_line
from lit_attrib.options import one_of, whole_number
from lit_attrib.retrain.designs import Assignment, Design
from lit_attrib.retrain.devices import memory_of
from lit_attrib.retrain.engines.plain import PlainEngine
from lit_attrib.retrain.engines.stack.check import Trial, check_against_plain_fit
from lit_attrib.retrain.engines.stack.fit import StackedFit
from lit_attrib.retrain.engines.stack.guards import NotStackable
from lit_attrib.retrain.job import Trained, WorkerSlot

log = logging.getLogger(__name__)

_KINDS = ("bank", "extra", "proof")
_COPIES_OF_WEIGHTS = 4  # with the gradients and an optimiser's state
# On a CPU, a stack pays while a step's overhead outweighs its arithmetic, and until its tensors leave the cache.
# These count a model's weights and activations, and were chosen by timing linear, dense and convolutional models.
_CPU_BYTES, _CPU_BYTES_PER_MODEL, _MOST_ON_CPU = 2**25, 2**22, 256
_GPU_SHARE, _MOST_ON_GPU = 0.4, 1024
_WITH_SHARED_DRAWS = {"cpu": 16}  # and 64 on any other device


def stack_sizes(option: Any) -> dict[str, int]:
    """The loop's `stack`, for each kind of bank whose size it does not leave to us."""
    given = option if isinstance(option, Mapping) else dict.fromkeys(_KINDS, option)
    for kind in given:
        one_of("each key of stack", kind, _KINDS)
    return {
        kind: whole_number("stack, unless 'auto',", size, least=1) for kind, size in given.items() if size != "auto"
    }


@dataclass(frozen=True)
class StackedEngine:
    plain: PlainEngine
    obstacle: str | None
    model_bytes: int
    _trials: dict[tuple[str, bool], Trial | str] = field(default_factory=dict)  # each passed, or why not
    _said: set[str] = field(default_factory=set)

    def train(self, assignments: Sequence[Assignment], device: torch.device) -> list[Trained]:
        loaders = [self.plain.loader(assignment, device, inline=True) for assignment in assignments]
        trained: dict[int, Trained] = {}
        # Copies share their optimiser's count of steps, so subsets with more batches get a stack of their own.
        for length in sorted(set(map(len, loaders))):
            places = [place for place, loader in enumerate(loaders) if len(loader) == length]
            fit = StackedFit(self.plain, [assignments[place] for place in places], [loaders[place] for place in places])
            fit.run(device)
            trained |= zip(places, fit.trained(device), strict=True)
        return [trained[place] for place in range(len(assignments))]

    def size(self, design: Design, slot: WorkerSlot, wanted: int | None) -> int:
        size, obstacle = self.plan(design, slot, wanted)
        if size > 1:
            log.info("Training %d models in each fit.", min(size, len(design.fits)))
        elif obstacle and obstacle not in self._said:
            self._said.add(obstacle)
            log.warning("Using one plain fit per model: %s.", obstacle)
        return size

    def plan(self, design: Design, slot: WorkerSlot, wanted: int | None) -> tuple[int, str | None]:
        fits = len(design.fits)
        if wanted == 1 or fits == 1:
            return 1, None
        try:
            if self.obstacle:
                raise NotStackable(self.obstacle)
            if wanted is None:
                _most(slot, self.model_bytes, 0)  # spares a large model the trial
            trial = self._trial(design, slot.device)
            return wanted or self._fitting(trial, fits, slot), None
        except NotStackable as error:
            return 1, str(error).rstrip(".")

    def _trial(self, design: Design, device: torch.device) -> Trial:
        if (key := (device.type, design.paired)) not in self._trials:
            try:
                pair = [design.assignment(fit) for fit in design.fits[:2]]
                if len(pair[0].members) != len(pair[1].members):
                    pair[1] = replace(pair[1], members=pair[0].members)
                self._trials[key] = check_against_plain_fit(self.plain, pair, device)
            except Exception as error:
                ours = isinstance(error, NotStackable)
                self._trials[key] = str(error) if ours else f"a stacked trial failed with {one_line(error)}"
        if isinstance(trial := self._trials[key], str):
            raise NotStackable(trial)
        return trial

    def _fitting(self, trial: Trial, fits: int, slot: WorkerSlot) -> int:
        """Nothing is timed, so that a busy machine trains the same models as an idle one."""
        most = _most(slot, self.model_bytes, trial.activation_bytes)
        if trial.shares_draws or self.plain.data.draws:
            # Then a model's random numbers depend on its stack, whose size must not follow the number of workers.
            return min(most, _WITH_SHARED_DRAWS.get(slot.device.type, 64))
        # Even stacks, so that no worker is left alone with a last one. Never 1: a plain fit draws other dropout masks.
        share = math.ceil(fits / slot.workers)
        return max(2, math.ceil(share / math.ceil(share / most)))


def _most(slot: WorkerSlot, weight_bytes: int, activation_bytes: int) -> int:
    """The largest stack of such models that is worth having."""
    if slot.device.type == "cpu":
        each = max(1, weight_bytes + activation_bytes)
        most = 0 if each > _CPU_BYTES_PER_MODEL else min(_MOST_ON_CPU, _CPU_BYTES // each)
    else:
        each = max(1, _COPIES_OF_WEIGHTS * weight_bytes + activation_bytes)
        most = min(_MOST_ON_GPU, int(_GPU_SHARE * memory_of(slot.device) / slot.sharing) // each)
    if most < 2:
        raise NotStackable("a model this large keeps a device busy by itself")
    return most
