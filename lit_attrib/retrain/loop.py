"""SubsetRetrainLoop."""

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.utils.data import DataLoader

from lit_attrib.capture.hooks import overrides, require_module
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, Source, query_source, training_source, validation_loaders, with_hooks_of
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seeded
from lit_attrib.options import one_of
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.designs import LEAVE_ONE_OUT, Design, RandomSubsets, Shard
from lit_attrib.retrain.devices import DeviceOption, Devices
from lit_attrib.retrain.engines.plain import MakeLoader, PlainEngine
from lit_attrib.retrain.engines.stack.engine import StackedEngine, stack_sizes
from lit_attrib.retrain.engines.trainers import MakeTrainer, on_one_device
from lit_attrib.retrain.environment import fit_environment
from lit_attrib.retrain.estimate import Estimate
from lit_attrib.retrain.executors.local import LocalExecutor
from lit_attrib.retrain.executors.protocol import Executor
from lit_attrib.retrain.job import Job
from lit_attrib.retrain.reloading import Reloader
from lit_attrib.retrain.retrainer import OnProgress, Retrainer, has_bank
from lit_attrib.retrain.setup import TrainingSetup, look_at_training
from lit_attrib.samples.fingerprint import loader_digest
from lit_attrib.storage.bank import Fit, ModelBank, bank_folder
from lit_attrib.storage.describe import describe
from lit_attrib.storage.files import PathLike


class SubsetRetrainLoop:
    """Retrains a LightningModule on random subsets of its training data, into a `ModelBank`.

    Args:
        make_module: Returns a fresh LightningModule. It is called under each fit's own seed.
        train_data: A DataLoader, a LightningDataModule, or None for the module's own `train_dataloader`.
        dirpath: The bank's folder. `{recipe}` in it stands for the recipe's hash. A rerun trains what is missing.
        make_trainer: Called once per fit with `accelerator`, `devices` and `logger`: `partial(Trainer, ...)`.
        num_subsets: How many subsets to draw.
        ratio: The share of the training samples, or of the groups, that each subset keeps.
        runs_per_subset: How many models to train on each subset.
        seed: Decides the subsets, and each fit's initial weights and data order.
        devices: How many GPUs or which ones, or how many worker processes on a CPU. One worker is this process.
        stack: How many models one Trainer fit trains together. "auto" goes by the model's size; 1 is a plain fit each.
            A dict gives it apart for the "bank", its "extra" models and a "proof", and "auto" for any left out.
        accelerator: "cpu", "gpu", "cuda", "mps", or "auto" for GPUs if there are any.
        threads: CPU threads per fit. It does not follow `devices`, because it decides the rounding.
        workers_per_gpu: More than one helps a model that leaves its GPU idle and cannot be stacked.
        executor: A `RayExecutor` or a `SlurmExecutor`, to train on a cluster.
        shard: "i/n" trains only the i-th of n parts of the bank, counted from 0, for any other scheduler.
        groups: A group for each sample of the dataset, such as its patient. Subsets take whole groups.
        subsets: Rows of dataset indices to use, in place of `num_subsets` drawn ones. Or "leave_one_out", which is
            paired, and whose subset i lacks the i-th sample.
        paired: Run r of every subset has the same initial weights, batches, augmentation and dropout, and a missing
            sample only leaves its own batch. That shows the effect of a few samples, as with `ratio=0.99`.
        make_loader: From a subset's dataset indices to its DataLoader, for a sampler of your own.
        val_loader: Validation data for whatever monitors it, if `train_data` brings none.
        validate: Validate even if nothing is seen to depend on it.
        weights: "last", or "best" by the Trainer's or the module's ModelCheckpoint.
        store: "weights", of which a frozen part is stored only once; or "outputs", on `queries`, and no weights.
        queries: For store="outputs", as in `ground_truth`; by default those of `train_data`'s datamodule or the module.
        extract: As in `ground_truth`.
    """

    def __init__(
        self,
        make_module: Callable[[], LightningModule],
        train_data: Data,
        dirpath: PathLike,
        *,
        make_trainer: MakeTrainer,
        num_subsets: int = 100,
        ratio: float = 0.5,
        runs_per_subset: int = 5,
        seed: int = 0,
        devices: DeviceOption = "auto",
        stack: int | Mapping[str, int] | Literal["auto"] = "auto",
        accelerator: str = "auto",
        threads: int = 1,
        workers_per_gpu: int = 1,
        executor: Executor | None = None,
        shard: str | None = None,
        groups: Sequence[Any] | None = None,
        subsets: Sequence[Sequence[int]] | Literal["leave_one_out"] | None = None,
        paired: bool = False,
        make_loader: MakeLoader | None = None,
        val_loader: DataLoader[Any] | None = None,
        validate: bool = False,
        weights: Literal["last", "best"] = "last",
        store: Literal["weights", "outputs"] = "weights",
        queries: Data = None,
        extract: Extract | None = None,
    ) -> None:
        if isinstance(make_module, nn.Module) or not callable(make_module):
            raise InputError("make_module must build a fresh module on each call. Pass its class, or a lambda.")
        if not callable(make_trainer):
            raise InputError("make_trainer must build a Trainer on each call. Pass partial(Trainer, max_epochs=...).")
        one_of("weights", weights, ("last", "best"))
        one_of("store", store, ("weights", "outputs"))
        if queries is not None and store != "outputs":
            raise InputError(
                "queries is only for a bank that keeps their outputs. Add store='outputs', or leave it out."
            )
        self._make_module, self._make_trainer, self._make_loader = make_module, make_trainer, make_loader
        self._train_data, self._dirpath = train_data, bank_folder(dirpath)
        self._val_loader, self._validate = val_loader, validate
        if groups is not None and subsets is not None:
            raise InputError("groups says how to draw subsets, and subsets replaces the drawing. Pass one of them.")
        if isinstance(subsets, str):
            one_of("subsets, unless it has rows of indices,", subsets, (LEAVE_ONE_OUT,))
            paired = True
        if paired and make_loader is not None:
            raise InputError("Paired fits share their batches, and make_loader draws its own. Pass one of them.")
        self._drawn = RandomSubsets(
            num_subsets=num_subsets, runs_per_subset=runs_per_subset, ratio=ratio, seed=seed, paired=paired
        )
        self._groups, self._subsets = groups, subsets
        self._devices, self._threads = Devices.parse(devices, accelerator, threads, workers_per_gpu), threads
        self._executor, self._shard = executor or LocalExecutor(), Shard.parse(shard)
        if executor is not None and (isinstance(executor, type) or not hasattr(executor, "start") or shard is not None):
            raise InputError("executor must be RayExecutor(...) or SlurmExecutor(...), and takes the place of shard.")
        self._executor.check(self._devices)
        # For ground truth and attribution. What was asked of a cluster says nothing about this machine.
        self.local_devices = self._devices if executor is None else Devices()
        self._stacks = stack_sizes(stack)
        self._weights, self._store, self._queries, self._extract = weights, store, queries, extract

    @property
    def recipe(self) -> dict[str, Any]:
        """All that decides the models, as the bank records it."""
        return self.retrainer.recipe

    @property
    def dirpath(self) -> Path:
        """The bank's folder. One that holds a bank of another recipe, or of other code, is refused."""
        return self.retrainer.path

    def estimate(self) -> Estimate:
        """The time and the disk that `run` will take, and what will be stacked or cached. It stores nothing."""
        return self.retrainer.estimate(self._shard)

    def run(self, *, on_progress: OnProgress | None = None, time_limit: float | None = None) -> ModelBank:
        """Train the models that the bank lacks.

        Args:
            on_progress: Called with (done, total) as they arrive.
            time_limit: Seconds from now, after which no fit starts. You get the bank so far, and a rerun goes on.
        """
        deadline = time.time() + seconds_allowed(time_limit)
        bank = self.retrainer.train(self._shard, on_progress, deadline)
        bank.datamodule = self.source.datamodule
        return bank

    def extra_models(self, count: int) -> ModelBank:
        """`count` more models of this recipe, on subsets that no ground truth uses. They are kept for next time."""
        return self.retrainer.extra_models(count)

    def on_data(self, loader: DataLoader[Any]) -> "SubsetRetrainLoop":
        """The same recipe and workers for an edited copy of the training data, with banks inside this one's."""
        other = copy.copy(self)
        vars(other).pop("retrainer", None)
        other.source, other._dirpath = replace(self.source, loader=loader), self.dirpath / "edited" / "{recipe}"
        other._groups = other._subsets = None
        return other

    def close(self) -> None:
        """End the worker processes, which otherwise wait two minutes for more work. The loop can still be used."""
        self._executor.close()

    @cached_property
    def source(self) -> Source:
        """The training data."""
        with fit_environment(self._threads):
            module = self._make_module()
            require_module(module, "What make_module returns")
            source = training_source(self._train_data, module)
            if self._train_data is not None:  # else that has just run
                module.prepare_data()
        return _portable(source)

    @cached_property
    def retrainer(self) -> Retrainer:
        with fit_environment(self._threads):
            data = TrainingData(self.source.loader, any_sampler=self._make_loader is not None)
            design = self._design(data)
            if getattr(on_one_device(self._make_trainer, torch.device("cpu"))[0], "overfit_batches", 0):
                data.sampling = replace(data.sampling, order="fixed", draws=None)  # Lightning turns shuffling off
            setup = self._look(data if self._make_loader else data.with_shared_augmentation(), design)
            queries = self._kept_queries()
            outputs = {"store": "outputs", "queries.fingerprint": loader_digest(queries.loader)} if queries else {}
            unshared = design.recipe() | data.recipe() | setup.recipe | outputs
            if setup.engine.data.is_shared and has_bank(self._dirpath, unshared):
                setup = self._look(data, design)  # a stored bank goes on with the draws that it began with
        engine = setup.engine
        data = engine.data
        reloader = Reloader(partial(engine.module, design.assignment(Fit(0, 0))), self.source, queries, self._extract)
        job = Job(engine, StackedEngine(engine, setup.obstacle, setup.model_bytes), self._threads, reloader)
        here = isinstance(self._executor, LocalExecutor)
        devices = self._devices.computing_in(setup.dtype) if here else self._devices
        return Retrainer(setup, data, job, design, self._dirpath, self._executor, devices, self._stacks, outputs)

    def _design(self, data: TrainingData) -> Design:
        rows = data.sampling.rows
        drawn = replace(self._drawn, samples=len(rows))
        drawn = drawn if self._groups is None else drawn.of_groups(self._groups, rows, data.size)
        design: Design = drawn
        if self._subsets is not None:
            design = drawn.leaving_one_out() if isinstance(self._subsets, str) else drawn.given(self._subsets, rows)
        data.require_a_batch(design)
        return design

    def _look(self, data: TrainingData, design: Design) -> TrainingSetup:
        design = replace(design, paired=False)  # the first look is at the step as the user has written it
        datamodule, first = self.source.datamodule, design.assignment(Fit(0, 0))
        trainer, precision = on_one_device(self._make_trainer, torch.device("cpu"))
        validation = self._val_loader
        if validation is None and trainer.limit_val_batches != 0:
            validation = validation_loaders(datamodule, self._make_module)
        options = validation, self._make_loader, self._weights == "best", self._validate
        engine = PlainEngine(self._make_module, self._make_trainer, data, datamodule, *options)
        recipe = {"weights": self._weights, "data.make_loader": describe(self._make_loader)}
        if self._make_loader is not None:
            engine.require_own_rows(first)
            made = engine.loader(first)
            recipe["data.made_loader"] = [made.batch_size, made.drop_last, type(made.sampler).__name__]
        setup = look_at_training(engine, design)
        of_module = self._val_loader is None and not overrides(datamodule, "val_dataloader")
        if (self._validate or setup.monitored) and isinstance(validation, DataLoader) and not of_module:
            recipe["validation.fingerprint"] = loader_digest(validation)
        # That look was on the CPU, where Lightning takes bf16-mixed in place of 16-mixed.
        on_gpus = self._devices.gpus() if isinstance(self._executor, LocalExecutor) else self._devices.gpu is not False
        if str(precision) in ("16", "16-mixed") and on_gpus:
            recipe["trainer.precision"] = "16-mixed"
            setup = replace(setup, obstacle="the loss scale of 16-mixed would be shared between the models")
        return replace(setup, recipe=setup.recipe | recipe)

    def _kept_queries(self) -> Source | None:
        if self._store != "outputs":
            return None
        own = None if isinstance(self._train_data, DataLoader) else self._train_data
        with seeded(0):
            queries = query_source(own if self._queries is None else self._queries, self._make_module())
        return _portable(with_hooks_of(queries, self.source.datamodule))


def seconds_allowed(time_limit: Any) -> float:
    if time_limit is not None and (
        isinstance(time_limit, bool) or not isinstance(time_limit, int | float) or not time_limit > 0
    ):
        raise InputError(f"time_limit must be a number of seconds above 0, or None, not {time_limit!r}.")
    return math.inf if time_limit is None else float(time_limit)


def _portable(source: Source) -> Source:
    """Without the datamodule's Trainer, which would travel to the workers with it."""
    datamodule = copy.copy(source.datamodule)
    if datamodule is not None:
        datamodule.trainer = None
    return replace(source, datamodule=datamodule)
