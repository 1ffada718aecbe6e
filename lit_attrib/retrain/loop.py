"""SubsetRetrainLoop."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import LightningModule
from torch import nn
from torch.utils.data import DataLoader

from lit_attrib.capture.hooks import require_module
from lit_attrib.capture.sources import Data, training_source
from lit_attrib.exceptions import InputError, whole_number
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.devices import worker_devices
from lit_attrib.retrain.environment import fit_environment
from lit_attrib.retrain.filling import Filling, OnProgress
from lit_attrib.retrain.fitter import Fitter
from lit_attrib.retrain.job import Job
from lit_attrib.retrain.plan import Plan
from lit_attrib.retrain.stack.choice import choose_stack
from lit_attrib.retrain.stack.fit import fit_stack
from lit_attrib.retrain.survey import Survey, survey
from lit_attrib.retrain.trainers import MakeTrainer
from lit_attrib.storage.bank import ModelBank
from lit_attrib.storage.files import PathLike


class SubsetRetrainLoop:
    """Retrains a LightningModule on random subsets of its training data, into a `ModelBank`.

    Args:
        make_module: Returns a fresh LightningModule. It is called under each fit's own seed.
        train_data: A DataLoader, a LightningDataModule, or None for the module's own `train_dataloader`.
        dirpath: The bank's folder. `{recipe}` in it stands for the recipe's hash. A rerun trains what is missing.
        make_trainer: Called once per fit with `accelerator`, `devices` and `logger`: `partial(Trainer, ...)`.
        num_subsets: How many subsets to draw.
        ratio: The share of the training samples that each subset keeps.
        runs_per_subset: How many models to train on each subset.
        seed: Decides the subsets, and each fit's initial weights and data order.
        devices: How many GPUs, or worker processes on a CPU. 1 stays in this process.
        stack: How many models one Trainer fit trains together. "auto" times a few sizes; 1 is a plain fit each.
        accelerator: "cpu", "gpu", or "auto" for GPUs if there are any.
        threads: CPU threads per fit. It does not follow `devices`, because it decides the rounding.
        val_loader: Validation data for early stopping or a plateau schedule, if `train_data` brings none.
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
        devices: int | Literal["auto"] = "auto",
        stack: int | Literal["auto"] = "auto",
        accelerator: str = "auto",
        threads: int = 1,
        val_loader: DataLoader[Any] | None = None,
    ) -> None:
        if isinstance(make_module, nn.Module) or not callable(make_module):
            raise InputError("make_module must build a fresh module on each call. Pass its class, or a lambda.")
        if not callable(make_trainer):
            raise InputError("make_trainer must build a Trainer on each call. Pass partial(Trainer, max_epochs=...).")
        self._make_module, self._make_trainer = make_module, make_trainer
        self._train_data, self._val_loader, self._dirpath = train_data, val_loader, dirpath
        self._plan = Plan(num_subsets, ratio, runs_per_subset, seed)
        self._devices, self._threads = worker_devices(devices, accelerator, threads), threads
        self._stack = None if stack == "auto" else whole_number("stack, unless 'auto',", stack, least=1)

    @property
    def recipe(self) -> dict[str, Any]:
        """All that decides the models, as the bank records it."""
        return self._filling(self._plan).recipe

    @property
    def dirpath(self) -> Path:
        """The bank's folder."""
        return self._filling(self._plan).folder(self._dirpath)

    def run(self, *, on_progress: OnProgress | None = None) -> ModelBank:
        """Train the models that the bank lacks. `on_progress(done, total)` is called as they arrive."""
        return self._fill(self._plan, self._dirpath, on_progress)

    def extra_models(self, count: int) -> ModelBank:
        """`count` more models of this recipe, on subsets that no ground truth uses. They are kept for next time."""
        return self._fill(replace(self._plan, num_subsets=count, runs_per_subset=1, stream=1), self.dirpath / "extra")

    def _fill(self, plan: Plan, dirpath: PathLike, on_progress: OnProgress | None = None) -> ModelBank:
        fitter, found = self._surveyed

        def choose(recorded: int | None) -> int:
            with fit_environment(self._threads):
                return choose_stack(replace(fitter, plan=plan), found, self._stack or recorded, self._devices)

        return self._filling(plan).run(dirpath, choose, on_progress)

    def _filling(self, plan: Plan) -> Filling:
        fitter, found = self._surveyed
        fitter = replace(fitter, plan=plan)
        job = Job(fitter, partial(fit_stack, fitter), self._threads)
        return Filling(plan, fitter.data, found.recipe, job, self._devices)

    @cached_property
    def _surveyed(self) -> tuple[Fitter, Survey]:
        with fit_environment(self._threads):
            module = self._make_module()
            require_module(module, "What make_module returns")
            source = training_source(self._train_data, module)
            if self._train_data is not None:  # else that has just run
                module.prepare_data()
            data = TrainingData(source.loader)
            data.require_a_batch(self._plan)
            datamodule = copy.copy(source.datamodule)
            if datamodule is not None:
                datamodule.trainer = None  # it would travel to the workers
            fitter = Fitter(self._make_module, self._make_trainer, self._plan, data, datamodule, self._val_loader)
            found = survey(fitter)
        return replace(fitter, validate=found.monitor is not None), found
