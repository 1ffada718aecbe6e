"""The part of a bank's recipe that is read off a fit which is set up and about to train.

A recipe's hash names its bank's folder and is written into every model, so these entries are frozen: a new option adds
one only when it is used. Stricter evidence goes into the bank's checks.
"""

import inspect
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from lit_attrib.capture.hooks import overrides
from lit_attrib.compat import datamodule_of, parts_of_schedule, weights_by_name
from lit_attrib.retrain.engines.trainers import monitored
from lit_attrib.storage.describe import constructor_settings, describe, digest, flattened, name_of, plain_attributes

_TRAINER_OPTIONS = (
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "limit_train_batches", "overfit_batches", "precision"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm"),
)
_VALIDATION_OPTIONS = ("check_val_every_n_epoch", "val_check_interval")
# These choose among implementations of one update, and come and go with torch's versions.
_KERNEL_OPTIONS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")


def training_recipe(trainer: Trainer, module: LightningModule, callbacks: Sequence[Callback]) -> dict[str, Any]:
    options = _TRAINER_OPTIONS + (_VALIDATION_OPTIONS if monitored(trainer) else ())
    recipe = _module_recipe(module) | _optimizer_recipe(trainer)
    recipe |= flattened("trainer", {name: getattr(trainer, name) for name in options})
    for number, callback in enumerate(callbacks):
        settings = {name: value for name, value in constructor_settings(callback).items() if name != "dirpath"}
        recipe |= _named_settings(f"callback.{number}", callback, settings)
    datamodule = datamodule_of(trainer)
    for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
        if overrides(datamodule, hook):
            numbers = {name: value for name, value in vars(datamodule).items() if isinstance(value, float | Tensor)}
            recipe[f"data.{hook}"] = describe([getattr(datamodule, hook), numbers])
    return recipe


def _module_recipe(module: LightningModule) -> dict[str, Any]:
    state = weights_by_name(module.state_dict())
    layers = [[name_of(type(layer)), _layer_settings(layer)] for layer in module.modules() if layer is not module]
    frozen = [name for name, p in weights_by_name(dict(module.named_parameters())).items() if not p.requires_grad]
    lightning_defaults = {*vars(LightningModule()), *dir(LightningModule)}
    own = {name: value for name, value in plain_attributes(module).items() if name not in lightning_defaults}
    return _named_settings("module", module, own | dict(module.hparams)) | {
        "layers": digest([layers, frozen]),
        "initial_weights": digest([*state, *state.values()]),
    }


def _layer_settings(layer: nn.Module) -> Any:
    if type(layer).__module__.startswith(("torch.", "torchmetrics.")):
        return [layer.extra_repr(), constructor_settings(layer)]
    return plain_attributes(layer) | {"training": None}


def _optimizer_recipe(trainer: Trainer) -> dict[str, Any]:
    recipe: dict[str, Any] = {}
    groups = [(optimizer, group) for optimizer in trainer.optimizers for group in optimizer.param_groups]
    for number, (optimizer, group) in enumerate(groups):
        settings = {name: value for name, value in group.items() if name not in _KERNEL_OPTIONS}
        settings["tensors"] = len(group["params"])
        recipe |= _named_settings(f"optimizer.{number}", optimizer, _without_idle_flags(optimizer, settings))
    for number, config in enumerate(trainer.lr_scheduler_configs):
        timing = {"interval": config.interval, "frequency": config.frequency, "monitor": config.monitor}
        recipe |= _named_settings(f"schedule.{number}", config.scheduler, _schedule(config.scheduler) | timing)
    return recipe


def _schedule(scheduler: Any) -> dict[str, Any]:
    settings = {
        name: value
        for name, value in vars(scheduler).items()
        if name[0] != "_" and name not in ("optimizer", "verbose")
    }
    schedules, milestones = parts_of_schedule(scheduler)
    parts = [[name_of(part), _schedule(part)] for part in schedules]
    return _without_idle_flags(scheduler, settings) | {"parts": [parts, milestones]}


def _without_idle_flags(owner: object, settings: dict[str, Any]) -> dict[str, Any]:
    """torch's releases add flags, and a bank must outlive an upgrade. Only one that the user has switched counts."""
    if not type(owner).__module__.startswith("torch."):
        return settings
    defaults = {name: parameter.default for name, parameter in inspect.signature(type(owner)).parameters.items()}
    return {
        name: value
        for name, value in settings.items()
        if not isinstance(value, bool | None) or value != defaults.get(name, value)
    }


def _named_settings(prefix: str, thing: object, settings: dict[str, Any]) -> dict[str, Any]:
    return {prefix: type(thing).__name__} | flattened(prefix, settings)
