"""One plain Trainer fit of a user's module on one subset."""

import copy
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader

from lit_attrib.capture.callback import Callback
from lit_attrib.capture.hooks import callbacks_of, overrides, require_module
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import do_nothing, private_copy, seed_all, seeded
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.job import Trained
from lit_attrib.retrain.loader import SubsetLoader
from lit_attrib.retrain.meter import HistoryRecorder
from lit_attrib.retrain.plan import Plan, Purpose
from lit_attrib.retrain.trainers import MakeTrainer, filter_own_callbacks, subset_trainer, work_in
from lit_attrib.storage.bank import Fit

MakeLoader = Callable[[list[int]], DataLoader[Any]]
_BEFORE_THE_DEVICE = ("on_before_batch_transfer", "transfer_batch_to_device")


@dataclass(frozen=True)
class Fitter:
    """Builds the module, the Trainer and the data of any fit in the plan, and runs it."""

    make_module: Callable[[], LightningModule]
    make_trainer: MakeTrainer
    plan: Plan
    data: TrainingData
    datamodule: LightningDataModule | None
    val_loader: DataLoader[Any] | None
    make_loader: MakeLoader | None = None
    best: bool = False
    validate: bool = False
    # What the survey finds:
    watched: frozenset[str] = frozenset()  # the logged keys that something monitors
    copy_modules: bool = False  # they would share a frozen part, whose buffers and device a fit can still change
    frozen: frozenset[str] = frozenset()  # the tensors that are the same in every model

    def __call__(self, fit: Fit, device: torch.device) -> Trained:
        meter = self.meter(fit)
        trainer = self.trainer(device, [meter])
        loader, module = self.loader(fit), self.module(fit)
        best = self.run(trainer, module, loader)
        return Trained(module.state_dict() if best is None else best, meter.history())

    def meter(self, fit: Fit) -> HistoryRecorder:
        return HistoryRecorder(self.plan.seed_for(Purpose.TRAINING, fit))

    def module(self, fit: Fit) -> LightningModule:
        """The fit's fresh module. Layers that its `setup` builds next draw from the same seed."""
        seed_all(self.plan.seed_for(Purpose.WEIGHTS, fit))
        module = self.make_module()
        require_module(module, "What make_module returns")
        module = private_copy(module) if self.copy_modules else module
        vars(module)["prepare_data"] = do_nothing
        filter_own_callbacks(module, best=self.best, watched=self.watched)
        return module

    def loader(self, fit: Fit, *, inline: bool = False) -> DataLoader[Any]:
        if self.make_loader is None:
            return SubsetLoader(self.data, self.plan, fit, inline=inline)
        with seeded(self.plan.seed_for(Purpose.ORDER, fit)):
            loader = self.make_loader(self.data.subset(self.plan, fit.subset).tolist())
        if not isinstance(loader, DataLoader):
            raise InputError(f"make_loader must return a DataLoader, not {type(loader).__name__}.")
        return loader

    def trainer(self, device: torch.device, callbacks: Sequence[Callback]) -> Trainer:
        """A fresh Trainer, with `callbacks` ahead of the user's."""
        trainer = subset_trainer(self.make_trainer, device, best=self.best, watched=self.watched)
        callbacks_of(trainer)[:0] = callbacks
        trainer.num_sanity_val_steps = 0
        if not self.validate:
            trainer.limit_val_batches = 0
        return trainer

    def run(self, trainer: Trainer, module: LightningModule, loader: Any) -> dict[str, Tensor] | None:
        """Fit, and return the best weights if those are wanted."""
        with tempfile.TemporaryDirectory(prefix="lit_attrib-") as folder:
            work_in(trainer, folder)
            # These hooks are written for a batch that is still on the CPU.
            if hasattr(loader, "hold_on") and not any(
                overrides(owner, hook) for owner in (module, self.datamodule) for hook in _BEFORE_THE_DEVICE
            ):
                loader.hold_on(trainer.strategy.root_device)
            if type(trainer.val_check_interval) is int and trainer.check_val_every_n_epoch is not None:
                trainer.val_check_interval = min(trainer.val_check_interval, len(loader))  # the epoch is shorter now
            if self.datamodule is None:
                trainer.fit(module, loader, self.val_loader)
            else:
                trainer.fit(module, datamodule=self._datamodule(loader))
            if not self.best:
                return None
            if not (path := getattr(trainer.checkpoint_callback, "best_model_path", "")):
                raise RuntimeError("no best checkpoint was saved; is the key that ModelCheckpoint monitors logged?")
            return trainer.strategy.checkpoint_io.load_checkpoint(path)["state_dict"]

    def _datamodule(self, loader: Iterable[Any]) -> Any:
        """It is set up already. It stays for its transfer hooks, its validation data and its attributes."""
        datamodule = copy.copy(self.datamodule)
        vars(datamodule).update(prepare_data=do_nothing, setup=do_nothing, teardown=do_nothing)
        vars(datamodule)["train_dataloader"] = lambda: loader
        if self.val_loader is not None:
            vars(datamodule)["val_dataloader"] = lambda: self.val_loader
        return datamodule
