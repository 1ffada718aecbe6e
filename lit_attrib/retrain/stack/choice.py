"""How many models to stack."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.capture.callback import Callback
from lit_attrib.exceptions import one_line
from lit_attrib.retrain.fitter import Fitter
from lit_attrib.retrain.stack.check import check_against_plain_fits
from lit_attrib.retrain.stack.fit import Stacker
from lit_attrib.retrain.stack.loader import StackLoader
from lit_attrib.retrain.stack.obstacles import NotStackable
from lit_attrib.retrain.survey import SeenEnough, Survey
from lit_attrib.storage.bank import Fit

log = logging.getLogger(__name__)

_SIZES = (4, 8, 16, 32, 64, 128)
_WEIGHT_BYTES = 2**27  # of one stack; gradients and optimiser state make it up to four times that
_WARM_UP, _TIMED_STEPS = 2, 9
_LONG_STEP = 0.07  # seconds; such a step has no overhead left to share
_LONG_TRIAL = 2.0  # seconds
_NOISE = 1.15
_WORTHWHILE = 0.95  # a stack costs memory, and more work lost to a crash


def choose_stack(survey: Survey, wanted: int | None, devices: Sequence[str]) -> int:
    """The size to use: `wanted`, or if that is None the fastest; 1, with the reason logged, if stacking fails."""
    fitter = survey.fitter
    fits, device = fitter.plan.fits, torch.device(devices[0])
    if wanted == 1 or len(fits) == 1:
        return 1
    try:
        if survey.obstacle:
            raise NotStackable(survey.obstacle)
        if wanted is None and 2 * survey.model_bytes > _WEIGHT_BYTES:
            raise NotStackable("a model this large keeps a device busy by itself")
        check_against_plain_fits(fitter, fits[:2], device)
        size = wanted or _fastest(fitter, survey, device, workers=len(devices))
    except Exception as error:
        reason = str(error) if isinstance(error, NotStackable) else f"a stacked trial failed with {one_line(error)}"
        log.warning("Using one plain fit per model: %s.", reason.rstrip("."))
        return 1
    log.info("Training %d models in each fit.", min(size, len(fits)))
    return size


def _fastest(fitter: Fitter, survey: Survey, device: torch.device, workers: int) -> int:
    fits = fitter.plan.fits
    share = math.ceil(len(fits) / workers)
    largest = min(share, _WEIGHT_BYTES // max(survey.model_bytes, 1))
    plain = _seconds_per_step(fitter, fits[:1], device)
    costs: dict[int, float] = {}
    for size in sorted({min(size, largest) for size in _SIZES} - {1}):
        costs[size] = _seconds_per_step(fitter, fits[:size], device) / size
        log.debug("A stack of %d takes %.3f ms per model and step, against %.3f.", size, costs[size] * 1e3, plain * 1e3)
        if costs[size] * size > _LONG_STEP:
            break
    if not costs:
        raise NotStackable("there are no more models than workers")
    # A larger stack is slower only once it spills out of the cache, so a small difference is put down to noise.
    size = max(size for size, cost in costs.items() if cost <= _NOISE * min(costs.values()))
    if costs[size] > _WORTHWHILE * plain:
        raise NotStackable(f"stacking is not faster ({costs[size] * 1e3:.2f} ms a step against {plain * 1e3:.2f})")
    # Even stacks, so that no worker is left alone with a last one.
    return math.ceil(share / math.ceil(share / size))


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
