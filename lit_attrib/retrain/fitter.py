"""One plain Trainer fit of a user's module on one subset."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch.utils.data import DataLoader

from lit_attrib.capture.callback import Callback
from lit_attrib.capture.hooks import callbacks_of, require_module
from lit_attrib.capture.isolation import do_nothing, seed_all
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.job import Trained
from lit_attrib.retrain.loader import SubsetLoader
from lit_attrib.retrain.meter import Meter
from lit_attrib.retrain.plan import Plan, Purpose
from lit_attrib.retrain.trainers import MakeTrainer, drop_side_shows, subset_trainer
from lit_attrib.storage.bank import Fit


@dataclass(frozen=True)
class Fitter:
    """Builds the module, the Trainer and the data of any fit in the plan, and runs it."""

    make_module: Callable[[], LightningModule]
    make_trainer: MakeTrainer
    plan: Plan
    data: TrainingData
    datamodule: LightningDataModule | None
    val_loader: DataLoader[Any] | None
    validate: bool = False

    def __call__(self, fit: Fit, device: torch.device) -> Trained:
        meter = self.meter(fit)
        trainer = self.trainer(device, [meter])
        module = self.module(fit)
        self.run(trainer, module, SubsetLoader(self.data, self.plan, fit))
        return Trained(module.state_dict(), meter.history())

    def meter(self, fit: Fit) -> Meter:
        return Meter(self.plan.seed_for(Purpose.TRAINING, fit))

    def module(self, fit: Fit) -> LightningModule:
        """The fit's fresh module. Layers that its `setup` builds next draw from the same seed."""
        seed_all(self.plan.seed_for(Purpose.WEIGHTS, fit))
        module = self.make_module()
        require_module(module, "What make_module returns")
        vars(module)["prepare_data"] = do_nothing
        drop_side_shows(module)
        return module

    def trainer(self, device: torch.device, callbacks: Sequence[Callback]) -> Trainer:
        """A fresh Trainer, with `callbacks` ahead of the user's."""
        trainer = subset_trainer(self.make_trainer, device)
        callbacks_of(trainer)[:0] = callbacks
        trainer.num_sanity_val_steps = 0
        if not self.validate:
            trainer.limit_val_batches = 0
        return trainer

    def run(self, trainer: Trainer, module: LightningModule, loader: Iterable[Any]) -> None:
        if self.datamodule is None:
            trainer.fit(module, loader, self.val_loader)
            return
        # The datamodule is set up already. It stays for its transfer hooks, its validation data and its attributes.
        datamodule = copy.copy(self.datamodule)
        vars(datamodule).update(prepare_data=do_nothing, setup=do_nothing, teardown=do_nothing)
        vars(datamodule)["train_dataloader"] = lambda: loader
        if self.val_loader is not None:
            vars(datamodule)["val_dataloader"] = lambda: self.val_loader
        trainer.fit(module, datamodule=datamodule)
