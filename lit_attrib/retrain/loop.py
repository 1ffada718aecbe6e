"""SubsetRetrainLoop."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.utils.data import DataLoader

from lit_attrib.capture.hooks import overrides, require_module
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, Source, query_source, training_source
from lit_attrib.exceptions import InputError
from lit_attrib.options import one_of
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.devices import DeviceOption, Devices
from lit_attrib.retrain.engines.stack.choice import StackChoice, stack_sizes
from lit_attrib.retrain.engines.stack.fit import fit_stack
from lit_attrib.retrain.environment import fit_environment
from lit_attrib.retrain.executors.local import LocalExecutor
from lit_attrib.retrain.executors.protocol import Executor
from lit_attrib.retrain.filling import OnProgress, bank_at, fill
from lit_attrib.retrain.fingerprints import fingerprint
from lit_attrib.retrain.fitter import Fitter, MakeLoader
from lit_attrib.retrain.job import Job
from lit_attrib.retrain.plan import Plan, Stream
from lit_attrib.retrain.reloading import Reloader
from lit_attrib.retrain.shards import Shard
from lit_attrib.retrain.survey import TrainingSetup, survey
from lit_attrib.retrain.trainers import MakeTrainer
from lit_attrib.retrain.trajectory import Segment, trajectory
from lit_attrib.retrain.work import Work
from lit_attrib.storage.bank import ModelBank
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
        stack: How many models one Trainer fit trains together. "auto" times a few sizes; 1 is a plain fit each.
            A dict gives it apart for the "bank", its "extra" models and a "proof", and "auto" for any left out.
        accelerator: "cpu", "gpu", or "auto" for GPUs if there are any.
        threads: CPU threads per fit. It does not follow `devices`, because it decides the rounding.
        workers_per_gpu: More than one helps a model that leaves its GPU idle and cannot be stacked.
        executor: A `RayExecutor` or a `SlurmExecutor`, to train on a cluster.
        shard: "i/n" trains only the i-th of n parts of the bank, counted from 0, for any other scheduler.
        groups: A group for each sample of the dataset, such as its patient. Subsets take whole groups.
        subsets: Rows of dataset indices to use, in place of `num_subsets` drawn ones.
        make_loader: From a subset's dataset indices to its DataLoader, for a sampler of your own.
        val_loader: Validation data for whatever monitors it, if `train_data` brings none.
        validate: Validate even if no callback or schedule monitors it, for a hook of yours that does.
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
        subsets: Sequence[Sequence[int]] | None = None,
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
        self._train_data, self._dirpath = train_data, dirpath
        self._val_loader, self._validate = val_loader, validate
        self._plan, self._groups, self._subsets = Plan(num_subsets, ratio, runs_per_subset, seed), groups, subsets
        self._devices, self._threads = Devices.parse(devices, accelerator, threads, workers_per_gpu), threads
        self._executor, self._shard = executor or LocalExecutor(), Shard.parse(shard)
        if executor is not None and (isinstance(executor, type) or not hasattr(executor, "start") or shard is not None):
            raise InputError("executor must be RayExecutor(...) or SlurmExecutor(...), and takes the place of shard.")
        self._executor.check(self._devices)
        # For ground truth and attribution. What was asked of a cluster says nothing about this machine.
        self._local_devices = self._devices if executor is None else Devices()
        self._stacks = stack_sizes(stack)  # joined by the sizes that timing settles on
        self._weights, self._store, self._queries, self._extract = weights, store, queries, extract

    @property
    def recipe(self) -> dict[str, Any]:
        """All that decides the models, as the bank records it."""
        return dict(self._work.bank.recipe)

    @property
    def dirpath(self) -> Path:
        """The bank's folder. One that holds a bank of another recipe is refused."""
        self._work.bank.recorded()
        return self._work.bank.path

    def run(self, *, on_progress: OnProgress | None = None) -> ModelBank:
        """Train the models that the bank lacks. `on_progress(done, total)` is called as they arrive."""
        return self._fill("bank", replace(self._work, shard=self._shard), "Retraining", on_progress)

    def extra_models(self, count: int) -> ModelBank:
        """`count` more models of this recipe, on subsets that no ground truth uses. They are kept for next time."""
        plan = replace(self._drawn(Stream.EXTRA), num_subsets=count, runs_per_subset=1)
        return self._beside("extra", "extra", plan, "Extra models")

    def _trajectory(self, run: int, segments: int, device: torch.device, *, centred: bool) -> list[Segment]:
        fitter = replace(self._survey.fitter, plan=self._drawn(Stream.TRAJECTORY))
        with fit_environment(self._threads):
            return trajectory(fitter, run, segments, device, centred=centred)

    def _train_on(self, subsets: Sequence[np.ndarray], title: str) -> ModelBank:
        """A model for each row of dataset indices. Row k starts from the same weights in every call."""
        fitter = self._survey.fitter
        plan = replace(fitter.plan, runs_per_subset=1, stream=Stream.PROOF, groups=None)
        plan = plan.over(fitter.data.sampling.rows, fitter.data.size, None, subsets)
        return self._beside("proof", "proof/{recipe}", plan, title)

    def _drawn(self, stream: Stream) -> Plan:
        return self._survey.fitter.plan.drawn_from(stream, len(self._survey.fitter.data.sampling.rows))

    def _beside(self, kind: str, folder: str, plan: Plan, title: str) -> ModelBank:
        """A bank of the same training on other subsets, inside this one's folder."""
        work = self._work_for(kind, plan, self.dirpath / folder, None)
        work.bank.link_shared_with(self._work.bank)
        return self._fill(kind, work, title)

    def _fill(self, kind: str, work: Work, title: str, on_progress: OnProgress | None = None) -> ModelBank:
        bank = fill(work, self._executor, self._devices, on_progress, title)
        # Dropout masks depend on the size, so a proof's arms must share it, and a repeated run must be told it.
        if bank.stack:
            self._stacks.setdefault(kind, bank.stack)
        return bank

    @cached_property
    def _work(self) -> Work:
        queries = None
        if self._store == "outputs":
            own = None if isinstance(self._train_data, DataLoader) else self._train_data
            with fit_environment(self._threads):
                queries = _portable(query_source(own if self._queries is None else self._queries, self._make_module()))
        return self._work_for("bank", self._survey.fitter.plan, self._dirpath, queries)

    def _work_for(self, kind: str, plan: Plan, dirpath: PathLike, queries: Source | None) -> Work:
        found, fitter = self._survey, replace(self._survey.fitter, plan=plan)
        reloader = Reloader(partial(fitter.module, plan.fits[0]), self._source, queries, self._extract)
        choice = StackChoice(fitter, self._stacks.get(kind), found.obstacle, found.model_bytes)
        job = Job(fitter, partial(fit_stack, fitter), choice, self._threads, reloader)
        recipe = plan.recipe() | fitter.data.recipe() | found.recipe
        if queries is None:
            return Work(plan, fitter.data, job, bank_at(dirpath, recipe), Shard(), found.shared, found.model_bytes)
        recipe |= {"store": "outputs", "queries.fingerprint": fingerprint(queries.loader)}
        return Work(plan, fitter.data, job, bank_at(dirpath, recipe))

    @cached_property
    def _source(self) -> Source:
        module = self._make_module()
        require_module(module, "What make_module returns")
        source = training_source(self._train_data, module)
        if self._train_data is not None:  # else that has just run
            module.prepare_data()
        return _portable(source)

    @cached_property
    def _survey(self) -> TrainingSetup:
        with fit_environment(self._threads):
            data = TrainingData(self._source.loader, any_sampler=self._make_loader is not None)
            plan = self._plan.over(data.sampling.rows, data.size, self._groups, self._subsets)
            data.require_a_batch(plan)
            loaders = self._source.datamodule, self._val_loader, self._make_loader
            found = survey(
                Fitter(
                    self._make_module, self._make_trainer, plan, data, *loaders, self._weights == "best", self._validate
                )
            )
            recipe = found.recipe | {"weights": self._weights, "data.make_loader": describe(self._make_loader)}
            if self._make_loader is not None:
                made = found.fitter.loader(plan.fits[0])
                recipe["data.made_loader"] = [made.batch_size, made.drop_last, type(made.sampler).__name__]
            validation = found.fitter.validate and self._validation_loader()
            if isinstance(validation, DataLoader):
                recipe["validation.fingerprint"] = fingerprint(validation)
        return replace(found, recipe=recipe)

    def _validation_loader(self) -> Any:
        datamodule = self._source.datamodule
        if self._val_loader is None and datamodule is not None and overrides(datamodule, "val_dataloader"):
            return datamodule.val_dataloader()
        return self._val_loader


def _portable(source: Source) -> Source:
    """Without the datamodule's Trainer, which would travel to the workers with it."""
    datamodule = copy.copy(source.datamodule)
    if datamodule is not None:
        datamodule.trainer = None
    return replace(source, datamodule=datamodule)
