"""A first look at a user's fit: its recipe, and what it needs."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn

from lit_attrib.capture.callback import Callback
from lit_attrib.capture.hooks import callbacks_of, datamodule_of, overrides, weights_by_name
from lit_attrib.exceptions import InputError
from lit_attrib.retrain.describe import describe, digest, flattened, name_of, scalar_attributes
from lit_attrib.retrain.fitter import Fitter
from lit_attrib.retrain.loader import SubsetLoader
from lit_attrib.retrain.stack.obstacles import obstacle
from lit_attrib.retrain.trainers import monitored
from lit_attrib.storage.bank import Fit

_TRAINER_OPTIONS = (
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "limit_train_batches", "overfit_batches", "precision"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm"),
)
_VALIDATION_OPTIONS = ("check_val_every_n_epoch", "val_check_interval")
# These choose among implementations of one update, and come and go with torch's versions.
_KERNEL_OPTIONS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")


class SeenEnough(BaseException):
    """Ends a trial fit. `should_stop` would wait for `min_epochs`."""


@dataclass(frozen=True)
class Survey:
    recipe: dict[str, Any]
    monitor: str | None  # what needs validation
    obstacle: str | None  # why the fits cannot be stacked
    model_bytes: int


def survey(fitter: Fitter) -> Survey:
    """Set the first fit up twice, to the point where it would train, and look at it."""
    (first, module), (second, twin) = _look(fitter), _look(fitter)
    if _storages(module) & _storages(twin):
        raise InputError(
            "Two modules from make_module share weights, so each fit would continue the last. Build the network "
            "inside make_module, or copy.deepcopy it there."
        )
    # What differs between two identical starts, such as a time stamp, cannot be part of a recipe.
    stable = {key: value for key, value in first.recipe.items() if second.recipe.get(key) == value}
    return Survey(stable, first.monitor, first.obstacle, first.model_bytes)


class _Look(Callback):
    def __init__(self) -> None:
        self.survey: Survey | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        callbacks = [callback for callback in callbacks_of(trainer) if callback is not self]
        monitor = monitored(trainer)
        options = _TRAINER_OPTIONS + (_VALIDATION_OPTIONS if monitor else ())
        recipe = _module_recipe(pl_module) | _optimizer_recipe(trainer)
        recipe |= flattened("trainer", {name: getattr(trainer, name) for name in options})
        for number, callback in enumerate(callbacks):
            recipe |= _named_settings(f"callback.{number}", callback, scalar_attributes(callback))
        for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
            if overrides(datamodule_of(trainer), hook):
                recipe[f"data.{hook}"] = describe(getattr(datamodule_of(trainer), hook))
        size = sum(p.nbytes for p in pl_module.parameters() if not nn.parameter.is_lazy(p))
        self.survey = Survey(recipe, monitor, obstacle(trainer, pl_module, callbacks), size)
        raise SeenEnough


def _look(fitter: Fitter) -> tuple[Survey, LightningModule]:
    look, fit = _Look(), Fit(0, 0)
    trainer = fitter.trainer(torch.device("cpu"), [look])
    module = fitter.module(fit)
    with suppress(SeenEnough):
        fitter.run(trainer, module, SubsetLoader(fitter.data, fitter.plan, fit, inline=True))
    assert look.survey is not None
    return look.survey, module


def _storages(module: nn.Module) -> set[int]:
    return {p.data_ptr() for p in module.parameters() if p.requires_grad and not nn.parameter.is_lazy(p) and p.numel()}


def _module_recipe(module: LightningModule) -> dict[str, Any]:
    state = weights_by_name(module.state_dict())
    layers = [[name_of(type(layer)), _layer_settings(layer)] for layer in module.modules() if layer is not module]
    frozen = [name for name, p in weights_by_name(dict(module.named_parameters())).items() if not p.requires_grad]
    lightning_defaults = scalar_attributes(LightningModule())
    own = {name: value for name, value in scalar_attributes(module).items() if name not in lightning_defaults}
    return _named_settings("module", module, own | dict(module.hparams)) | {
        "layers": digest([layers, frozen]),
        "initial_weights": digest([*state, *state.values()]),
    }


def _layer_settings(layer: nn.Module) -> Any:
    # A library layer's other attributes change from one of its versions to the next.
    if type(layer).__module__.startswith(("torch.", "torchmetrics.")):
        return [layer.extra_repr(), getattr(layer, "label_smoothing", None), getattr(layer, "reduction", None)]
    return scalar_attributes(layer) | {"training": None}


def _optimizer_recipe(trainer: Trainer) -> dict[str, Any]:
    recipe: dict[str, Any] = {}
    groups = [(optimizer, group) for optimizer in trainer.optimizers for group in optimizer.param_groups]
    for number, (optimizer, group) in enumerate(groups):
        settings = {name: value for name, value in group.items() if name not in _KERNEL_OPTIONS}
        recipe |= _named_settings(f"optimizer.{number}", optimizer, settings | {"tensors": len(group["params"])})
    for number, config in enumerate(trainer.lr_scheduler_configs):
        timing = {"interval": config.interval, "frequency": config.frequency, "monitor": config.monitor}
        recipe |= _named_settings(f"schedule.{number}", config.scheduler, _schedule(config.scheduler) | timing)
    return recipe


def _schedule(scheduler: Any) -> dict[str, Any]:
    settings = {name: value for name, value in vars(scheduler).items() if name[0] != "_" and name != "optimizer"}
    parts = [[name_of(part), _schedule(part)] for part in getattr(scheduler, "_schedulers", [])]
    return settings | {"parts": [parts, getattr(scheduler, "_milestones", None)]}


def _named_settings(prefix: str, thing: object, settings: dict[str, Any]) -> dict[str, Any]:
    return {prefix: type(thing).__name__} | flattened(prefix, settings)
