"""How many models to stack."""

import gc
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.capture.callback import Callback
from lit_attrib.exceptions import one_line
from lit_attrib.options import one_of, whole_number
from lit_attrib.retrain.engines.stack.check import check_against_plain_fits
from lit_attrib.retrain.engines.stack.fit import Stacker
from lit_attrib.retrain.engines.stack.loader import StackLoader
from lit_attrib.retrain.engines.stack.obstacles import NotStackable
from lit_attrib.retrain.fitter import Fitter
from lit_attrib.retrain.job import WorkerSlot, is_out_of_memory
from lit_attrib.retrain.survey import SeenEnough
from lit_attrib.storage.bank import Fit

log = logging.getLogger(__name__)

_KINDS = ("bank", "extra", "proof")
_SIZES = {"cpu": (4, 16, 32, 64, 128, 256), "cuda": (4, 16, 64, 128, 256, 512, 1024)}
_WEIGHT_BYTES = 2**27  # of one stack on a CPU; gradients and optimiser state make it up to four times that
_USABLE = 0.8  # of a GPU's free memory; the rest is for fragmentation
_WARM_UP, _TIMED_STEPS = 2, 9
_LONG_STEP = 0.07  # seconds; such a step has no overhead left to share
_LONG_TRIAL = 2.0  # seconds
_NOISE = 1.15
_WORTHWHILE = 0.95  # a stack costs memory, and more work lost to a crash


def stack_sizes(option: Any) -> dict[str, int]:
    """The loop's `stack`, for each kind of bank whose size it does not leave to timing."""
    given = option if isinstance(option, Mapping) else dict.fromkeys(_KINDS, option)
    for kind in given:
        one_of("each key of stack", kind, _KINDS)
    return {
        kind: whole_number("stack, unless 'auto',", size, least=1) for kind, size in given.items() if size != "auto"
    }


@dataclass(frozen=True)
class StackChoice:
    fitter: Fitter
    wanted: int | None
    obstacle: str | None
    model_bytes: int

    def __call__(self, seat: WorkerSlot, recorded: int | None) -> int:
        """The size wanted, else that recorded, else the fastest; 1, with the reason logged, if stacking fails."""
        fitter, wanted = self.fitter, self.wanted or recorded
        fits = fitter.plan.fits
        if wanted == 1 or len(fits) == 1:
            return 1
        try:
            if self.obstacle:
                raise NotStackable(self.obstacle)
            if len(fitter.plan.sizes(len(fitter.data.sampling.rows))) > 1:
                raise NotStackable("the subsets differ in size")
            if wanted is None and self._most(seat) < 2:
                raise NotStackable("a model this large keeps a device busy by itself")
            check_against_plain_fits(fitter, fits[:2], seat.device)
            size = wanted or self._fastest(seat)
        except Exception as error:
            reason = str(error) if isinstance(error, NotStackable) else f"a stacked trial failed with {one_line(error)}"
            log.warning("Using one plain fit per model: %s.", reason.rstrip("."))
            return 1
        log.info("Training %d models in each fit.", min(size, len(fits)))
        return size

    def _most(self, seat: WorkerSlot) -> int:
        return (_WEIGHT_BYTES if seat.device.type == "cpu" else _room(seat) // 4) // max(self.model_bytes, 1)

    def _fastest(self, seat: WorkerSlot) -> int:
        share = math.ceil(len(self.fitter.plan.fits) / seat.workers)
        if share == 1:
            raise NotStackable("there are no more models than workers")
        plain = _seconds_per_step(self.fitter, self.fitter.plan.fits[:1], seat.device)
        costs = dict(self._costs(seat, min(share, self._most(seat))))
        if not costs:
            raise NotStackable("the device has no memory for a stack")
        # A larger stack is slower only once it spills out of the cache, so a small difference is put down to noise.
        size = max(size for size, cost in costs.items() if cost <= _NOISE * min(costs.values()))
        if costs[size] > _WORTHWHILE * plain:
            raise NotStackable(f"stacking is not faster ({costs[size] * 1e3:.2f} ms a step against {plain * 1e3:.2f})")
        # Even stacks, so that no worker is left alone with a last one.
        return math.ceil(share / math.ceil(share / size))

    def _costs(self, seat: WorkerSlot, largest: int) -> Iterator[tuple[int, float]]:
        """Growing sizes that fit in memory, each with its seconds per model and step."""
        on_gpu = seat.device.type == "cuda"
        room = _room(seat) if on_gpu else 0
        for size in sorted({min(size, largest) for size in _SIZES[seat.device.type]}):
            if on_gpu:
                gc.collect()
                torch.cuda.reset_peak_memory_stats(seat.device)
                before = torch.cuda.memory_allocated(seat.device)
            try:
                seconds = _seconds_per_step(self.fitter, self.fitter.plan.fits[:size], seat.device)
            except Exception as error:
                if is_out_of_memory(error):
                    return
                raise
            if on_gpu and torch.cuda.max_memory_allocated(seat.device) - before > room:
                return
            yield size, seconds / size
            if seconds > _LONG_STEP:
                return


def _room(seat: WorkerSlot) -> int:
    """The bytes of a GPU that one of its workers may count on."""
    return int(_USABLE * torch.cuda.mem_get_info(seat.device)[0] / seat.sharing)


def _seconds_per_step(fitter: Fitter, fits: Sequence[Fit], device: torch.device) -> float:
    watch = _Stopwatch(device)
    loaders = [fitter.loader(fit, inline=True) for fit in fits]
    callbacks, loader = ([Stacker(fitter, fits[1:])], StackLoader(loaders)) if fits[1:] else ([], loaders[0])
    with suppress(SeenEnough):
        fitter.run(fitter.trainer(device, [*callbacks, watch]), fitter.module(fits[0]), loader)
    return float(np.quantile(np.diff(watch.times)[-_TIMED_STEPS:], 0.25))  # interruptions only ever add time


class _Stopwatch(Callback):
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.times: list[float] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.times.append(self._now())

    def on_train_batch_end(self, *_: Any) -> None:
        self.times.append(self._now())
        if len(self.times) > _WARM_UP + (_TIMED_STEPS if self.times[-1] - self.times[0] < _LONG_TRIAL else 0):
            raise SeenEnough

    def _now(self) -> float:
        if self._device.type == "cpu":
            return time.thread_time()  # not the clock, because the workers are starting on the same cores
        torch.cuda.synchronize(self._device)
        return time.perf_counter()
