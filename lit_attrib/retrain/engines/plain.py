"""One plain Trainer fit of a user's module on one subset."""

import copy
import logging
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.utils.data import DataLoader

from lit_attrib import compat
from lit_attrib.capture.callback import Callback
from lit_attrib.capture.frozen import FrozenPart
from lit_attrib.capture.hooks import NullLogger, is_a, overrides, require_module
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.isolation import Generators, do_nothing, private_copy, seed_all, seeded
from lit_attrib.plugins.checkpoint_io import AtomicCheckpointIO
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.designs import Assignment
from lit_attrib.retrain.engines.skipping import FrozenSkipper
from lit_attrib.retrain.engines.trainers import BEST, MakeTrainer, filter_own_callbacks, subset_trainer
from lit_attrib.retrain.job import Trained
from lit_attrib.retrain.loader import SubsetLoader
from lit_attrib.retrain.pairing import paired_step
from lit_attrib.samples.batches import source_indices, unwrapped
from lit_attrib.samples.sampling import sampling_of
from lit_attrib.storage.bank import Fit, History
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.recipe import PAIRED

log = logging.getLogger(__name__)

MakeLoader = Callable[[list[int]], DataLoader[Any]]
_BEFORE_THE_DEVICE = ("on_before_batch_transfer", "transfer_batch_to_device")
_NUDGE = 1e-5  # well above float32's rounding, and well below any edit that matters


class SeenEnough(BaseException):
    """Ends a trial fit. `should_stop` would wait for `min_epochs`."""


@dataclass(frozen=True)
class PlainEngine:
    """Builds the module, the Trainer and the data of any fit, and runs it."""

    make_module: Callable[[], LightningModule]
    make_trainer: MakeTrainer
    data: TrainingData
    datamodule: LightningDataModule | None
    val_loader: Any
    make_loader: MakeLoader | None = None
    best: bool = False
    validate: bool = False
    # What a first look at a fit finds:
    watched: frozenset[str] = frozenset()  # the logged keys that something monitors
    copy_modules: bool = False  # they would share a frozen part, whose buffers and device a fit can still change
    frozen: frozenset[str] = frozenset()  # the tensors that are the same in every model
    skips_validation: bool = False  # the user's fit has one, which nothing reads
    needs_two_rows: bool = False  # the module fails on a batch of one, as batch norm does
    frozen_layers: frozenset[str] = frozenset()  # the outermost submodules that have only such tensors
    read_in_training: frozenset[str] = frozenset()  # the attributes that the training code names
    validation: TrainingData | None = None  # the data of `val_loader`, if it can be read as fast as the training data
    _failures: list[str] = field(default_factory=list, init=False)  # of fits with a frozen part from the cache

    @property
    def frozen_parts(self) -> dict[str, FrozenPart]:
        """By the name of the step that skips each."""
        data = {"training_step": self.data, "validation_step": self.validation}
        return {name: own.frozen_part for name, own in data.items() if own is not None and own.frozen_part}

    def uncached(self) -> Self:
        """An engine whose steps run their frozen layers."""
        validation = self.validation and self.validation.changed(frozen_part=None)
        return replace(self, data=self.data.changed(frozen_part=None), validation=validation)

    def train(self, assignments: Sequence[Assignment], device: torch.device) -> list[Trained]:
        if not self.frozen_parts:
            return [self._train(assignment, device) for assignment in assignments]
        try:
            if not self._failures:
                return [self._train(assignment, device) for assignment in assignments]
            failure = None
        except Exception as error:  # as from a hook that looks into its batch
            failure = one_line(error)
        trained = self.uncached().train(assignments, device)
        if failure:  # so the fault was the cache's
            self._failures.append(failure)
            log.warning("The frozen layers run in every step, because a fit from the cache failed: %s", failure)
        return trained

    def module(self, assignment: Assignment, *, bare: bool = False) -> LightningModule:
        """The fit's fresh module. Layers that its `setup` builds next draw from the same seed."""
        seed_all(assignment.weights_seed)
        module = self.make_module()
        require_module(module, "What make_module returns")
        module = private_copy(module) if self.copy_modules else module
        if assignment.nudged:
            self._nudge(module)
        return module if bare else self.prepared(module)

    def prepared(self, module: LightningModule) -> LightningModule:
        """A bare one, made ready for a fit."""
        compat.patch(module, prepare_data=do_nothing)
        filter_own_callbacks(module, best=self.best, watched=self.watched)
        return module

    def loader(self, assignment: Assignment, device: torch.device | None = None, **options: bool) -> DataLoader[Any]:
        """The `options` are those of a `SubsetLoader`."""
        if self.make_loader is None:
            return SubsetLoader(self.data, assignment, device, needs_two_rows=self.needs_two_rows, **options)
        with seeded(assignment.order_seed):
            loader = self.make_loader(self.data.indices(assignment.members).tolist())
        if not isinstance(loader, DataLoader):
            raise InputError(f"make_loader must return a DataLoader, not {type(loader).__name__}.")
        return loader

    def require_own_rows(self, assignment: Assignment) -> None:
        """Refuse a loader from `make_loader` that reaches beyond its subset, as far as that can be seen."""
        loader, dataset = self.loader(assignment), self.data.dataset
        if unwrapped(loader.dataset) is unwrapped(dataset) and loader.batch_sampler is not None:
            drawn = source_indices(loader.dataset, torch.from_numpy(sampling_of(loader).rows))
            given = source_indices(dataset, torch.from_numpy(self.data.indices(assignment.members)))
            if len(strays := np.setdiff1d(drawn, given)):
                raise InputError(
                    f"make_loader's loader draws {len(strays)} rows that are not in its subset. It is given positions "
                    "in the training loader's dataset, and must draw only those."
                )

    def trainer(self, device: torch.device, callbacks: Sequence[Callback], *, as_given: bool = False) -> Trainer:
        """A fresh Trainer, with `callbacks` ahead of the user's. Unless it is `as_given`, it has no time limit."""
        trainer = subset_trainer(self.make_trainer, device, best=self.best, watched=self.watched)
        theirs = [callback for callback in compat.callbacks_of(trainer) if as_given or not is_a(callback, "Timer")]
        theirs += [_ClearGradients()] if self.skips_validation and trainer.limit_val_batches != 0 else []
        skipper = [FrozenSkipper(self.frozen_parts)] if self.frozen_parts else []
        compat.patch(trainer, callbacks=[*skipper, *callbacks, *theirs], num_sanity_val_steps=0)
        if not self.validate:
            trainer.limit_val_batches = 0
        return trainer

    def run(
        self, trainer: Trainer, module: LightningModule, loader: Any, *, trial: bool = False
    ) -> dict[str, Tensor] | None:
        """Fit, and return the best weights if those are wanted."""
        with tempfile.TemporaryDirectory(prefix="lit_attrib-") as folder, self.data.left_as_it_was():
            # Whatever the fit writes, to its logger or as a checkpoint, stays in this folder.
            compat.set_root_dir(trainer, folder)
            trainer.logger = NullLogger(folder)
            # These hooks are written for a batch that is still on the CPU.
            if hasattr(loader, "hold_on") and not any(
                overrides(owner, hook) for owner in (module, self.datamodule) for hook in _BEFORE_THE_DEVICE
            ):
                loader.hold_on(trainer.strategy.root_device)
            if getattr(loader, "is_paired", False):
                compat.patch(module, training_step=paired_step(module, loader))
            if type(trainer.val_check_interval) is int and trainer.check_val_every_n_epoch is not None:
                trainer.val_check_interval = min(trainer.val_check_interval, len(loader))  # the epoch is shorter now
            validation = self._validation_loader(trainer.strategy.root_device, trial)
            # The skipped layers are checked to stay as they are.
            skipped = [f"{name}." for part in self.frozen_parts.values() for name in part.layers]
            trainer.strategy.checkpoint_io = best = BestInMemory(tuple(skipped))
            if self.datamodule is None:
                trainer.fit(module, loader, validation)
            else:
                trainer.fit(module, datamodule=self._datamodule(loader, validation))
            if not self.best:
                return None
            if not (path := getattr(trainer.checkpoint_callback, "best_model_path", "")):
                raise RuntimeError("no best checkpoint was saved; is the key that ModelCheckpoint monitors logged?")
            return module.state_dict() | best.states[path]

    def recorder(self, assignment: Assignment) -> "HistoryRecorder":
        return HistoryRecorder(assignment.training_seed, self.data.generators())

    def _train(self, assignment: Assignment, device: torch.device) -> Trained:
        recorder = self.recorder(assignment)
        trainer = self.trainer(device, [recorder])
        loader, module = self.loader(assignment, device), self.module(assignment)
        best, draws = self.run(trainer, module, loader), PAIRED if assignment.paired else f"{device.type} plain"
        return Trained(module.state_dict() if best is None else best, recorder.history(draws))

    def _validation_loader(self, device: torch.device, trial: bool) -> Any:
        if self.validation is None:
            return self.val_loader
        everything = Assignment(Fit(0, 0), np.arange(len(self.validation.sampling.rows)), 0, 0, 0, 0)
        return SubsetLoader(self.validation, everything, device, trial=trial)

    def _datamodule(self, loader: Iterable[Any], validation: Any) -> Any:
        """It is set up already. It stays for its transfer hooks, its validation data and its attributes."""
        datamodule = copy.copy(self.datamodule)
        compat.patch(datamodule, prepare_data=do_nothing, setup=do_nothing, teardown=do_nothing)
        compat.patch(datamodule, train_dataloader=lambda: loader)
        if validation is not None:
            compat.patch(datamodule, val_dataloader=lambda: validation)
        return datamodule

    @torch.no_grad()
    def _nudge(self, module: LightningModule) -> None:
        generator = torch.Generator().manual_seed(0)
        for name, weight in module.named_parameters():
            if weight.requires_grad and name not in self.frozen and not torch.nn.parameter.is_lazy(weight):
                weight.mul_(1 + _NUDGE * torch.randn(weight.shape, generator=generator).to(weight))


class BestInMemory(AtomicCheckpointIO):
    """Keeps the weights that our ModelCheckpoint chooses, but for those whose names start as `unchanging` says."""

    def __init__(self, unchanging: tuple[str, ...]) -> None:
        self._unchanging = unchanging
        self.states: dict[str, dict[str, Tensor]] = {}
        self.step: int | None = None  # after which they were saved

    def save_checkpoint(self, checkpoint: dict[str, Any], path: PathLike, storage_options: Any = None) -> None:
        if not str(path).endswith(BEST):
            return super().save_checkpoint(checkpoint, path, storage_options)
        own = {name: one for name, one in checkpoint["state_dict"].items() if not name.startswith(self._unchanging)}
        self.states = {str(path): apply_to_collection(own, Tensor, lambda tensor: tensor.to("cpu", copy=True))}
        self.step = checkpoint["global_step"]
        return None


class _ClearGradients(Callback):
    """As the validation would have. Lightning's SWA, for one, ends with a step along whatever gradient is left."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.zero_grad()


class HistoryRecorder(Callback):
    """Seeds the training's own randomness, and keeps each epoch's loss and the sum of the step sizes."""

    def __init__(self, seed: int, generators: Generators) -> None:
        self._seed, self._generators = seed, generators
        self._step_losses: list[Tensor] = []
        self.epoch_losses: list[Tensor] = []
        self.step_size_sum: float | None = 0.0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._generators.seed(self._seed)  # a loader's workers copy the dataset's generators before training starts

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Only now, because a factory or a setup hook may have seeded everything with one constant.
        self._generators.seed(self._seed)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        if self.step_size_sum is not None and isinstance(optimizer, torch.optim.SGD):
            group = optimizer.param_groups[0]
            self.step_size_sum += float(group["lr"]) * (1 - group["dampening"]) / max(1 - group["momentum"], 1e-6)
        else:
            self.step_size_sum = None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        if "losses_of_stack" in outputs:
            self._step_losses.append(outputs["losses_of_stack"])
        elif isinstance(loss := outputs.get("loss"), Tensor):
            # Lightning has divided it by the number of accumulated batches.
            self._step_losses.append(loss.detach().reshape(-1)[:1] * trainer.accumulate_grad_batches)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._step_losses:
            self.epoch_losses.append(torch.stack(self._step_losses).cpu().double().mean(dim=0))
            self._step_losses.clear()

    def history(self, draws: str | None, copy: int = 0, stack: int = 1) -> History:
        return History([float(losses[copy]) for losses in self.epoch_losses], self.step_size_sum or None, stack, draws)
