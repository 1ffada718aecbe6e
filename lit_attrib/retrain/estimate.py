"""What a bank will cost, from a few timed steps. Nothing that is timed here decides a model."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from rich.filesize import decimal

from lit_attrib import compat
from lit_attrib.capture.callback import Callback
from lit_attrib.retrain.designs import Assignment
from lit_attrib.retrain.engines.plain import PlainEngine, SeenEnough
from lit_attrib.retrain.engines.stack.fit import StackedFit
from lit_attrib.retrain.engines.trainers import mute_callbacks
from lit_attrib.retrain.environment import fit_environment
from lit_attrib.retrain.job import Work, WorkerSlot
from lit_attrib.retrain.setup import TrainingSetup

_STEPS = 4
_ROWS = 8
_OVERHEAD = 1000  # bytes in a model's file beside its tensors


@dataclass(frozen=True)
class Estimate:
    """Printing it says all this in words.

    Attributes:
        models: How many the bank still lacks.
        seconds: To train them, if none stops early. Infinite if nothing but early stopping ends a fit.
        bytes: That they add to the bank.
        notes: What will be stacked or cached, or why not.
    """

    models: int
    seconds: float
    bytes: int
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        if not self.models:
            return "The bank is complete."
        span = (
            f"about {timedelta(seconds=math.ceil(self.seconds))}" if math.isfinite(self.seconds) else "an unknown time"
        )
        return " ".join([f"{self.models:,} models will take {span} and {decimal(self.bytes)}.", *self.notes])


def estimate(work: Work, setup: TrainingSetup, slot: WorkerSlot) -> Estimate:
    missing, job, engine = sorted(work.missing()), work.job, setup.engine
    if not missing:
        return Estimate(0, 0.0, 0)
    assert job.stacked is not None
    with fit_environment(job.threads, slot.device), job.numerics.applied(slot.device):
        size, obstacle = job.stacked.plan(work.design, slot, work.stack or work.recorded_stack())
        assignments = list(map(work.design.assignment, missing))
        size, clock = min(size, len(missing)), _Clock()
        clock.time(engine, assignments[:size] if work.design.paired else assignments[:1] * size, slot.device)
        views = len({one.augmentation_seed for one in assignments}) * clock.epochs if engine.data.is_shared else 1
        filling = views * _filling_seconds(engine, slot.device)
        kept = job.reloader.output_bytes(slot.device) if job.reloader and work.keep_outputs else work.model_bytes
    rounds = math.ceil(len(missing) / size / slot.workers)
    stacking = f"They are trained {size} in each fit." if size > 1 else "Each gets a plain fit."
    stacking = f"Each gets a plain fit, because {obstacle}." if obstacle else stacking
    shared = 0 if work.bank.some_fit() else sum(tensor.nbytes for tensor in work.shared.values())
    sizes = {one.fit.subset: len(one.members) for one in assignments}.values()
    subsets = 8 * sum(len(work.rows) - size if work.design.paired else size for size in sizes)
    return Estimate(
        len(missing),
        rounds * clock.seconds + (filling / slot.workers if filling else 0),
        len(missing) * (kept + _OVERHEAD) + shared + subsets,
        tuple(filter(None, [stacking, setup.caching, "Early stopping may shorten that." * setup.monitored])),
    )


class _Clock(Callback):
    """Times a fit's start, a few of its steps and the end of one epoch."""

    def __init__(self) -> None:
        self._marks: list[float] = []
        self.seconds, self.epochs = 0.0, 1.0

    def time(self, engine: PlainEngine, assignments: list[Assignment], device: torch.device) -> None:
        self._start, copies = time.perf_counter(), len(assignments)
        loaders = [engine.loader(assignment, device, trial=True, inline=copies > 1) for assignment in assignments]
        with suppress(SeenEnough):
            if copies > 1:
                StackedFit(engine, assignments, loaders).run(device, [self])
            else:
                engine.run(engine.trainer(device, [self]), engine.module(assignments[0]), loaders[0], trial=True)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        mute_callbacks(trainer)
        self._batches = trainer.num_training_batches
        steps = trainer.estimated_stepping_batches
        self.epochs = steps / math.ceil(self._batches / trainer.accumulate_grad_batches) if steps > 0 else math.inf
        compat.shorten_epochs(trainer, _STEPS)
        self._mark(pl_module)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._mark(pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        *marks, end = *self._marks, time.perf_counter()
        step = torch.tensor(marks, dtype=torch.float64).diff().median().item()  # the first is slow
        self.seconds = marks[0] - self._start + self.epochs * (self._batches * step + end - marks[-1])
        raise SeenEnough

    def _mark(self, module: LightningModule) -> None:
        next(module.parameters()).flatten()[0].item()  # waits for an accelerator
        self._marks.append(time.perf_counter())


def _filling_seconds(engine: PlainEngine, device: torch.device) -> float:
    """To put one view of the data into the cache."""
    seconds = 0.0
    for data in (engine.data, engine.validation):
        if data is not None and (data.frozen_part or data.layout):
            start, rows = time.perf_counter(), data.samples.spread(_ROWS).indices.tolist()
            batch = data.samples.read(rows)
            if part := data.frozen_part:
                part.compute(device, batch, [True] * len(part.cuts))[0].cpu()  # type: ignore[union-attr]
            seconds += (time.perf_counter() - start) * len(data.samples) / len(rows)
    return seconds
