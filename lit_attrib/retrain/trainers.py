"""The Trainer of one subset fit: the user's, on one device, with fresh callbacks and without the side shows."""

import copy
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lit_attrib.capture.hooks import callbacks_of, is_a, overrides
from lit_attrib.exceptions import InputError

MakeTrainer = Callable[..., Trainer]

# These only show or store a run. Any callback can join them by setting `skip_in_subset_fits = True`.
_SIDE_SHOWS = ("Checkpoint", "ProgressBar", "ModelSummary", "LearningRateMonitor", "DeviceStatsMonitor")


def subset_trainer(make_trainer: MakeTrainer, device: torch.device) -> Trainer:
    overridden = {
        "accelerator": device.type,
        "devices": 1 if device.type == "cpu" else [device.index],
        "logger": False,
    }
    try:
        trainer = make_trainer(**overridden)
    except TypeError as error:
        raise InputError(
            f"make_trainer is called with the keywords {', '.join(overridden)}, which replace its own, but: {error}. "
            "Write it as functools.partial(Trainer, max_epochs=...)."
        ) from error
    if not is_a(trainer, "Trainer"):
        raise InputError(f"make_trainer must return a Trainer, not {type(trainer).__name__}.")
    if trainer.state.fn is not None:
        raise InputError("make_trainer returned a used Trainer, which would not train again. Build one per call.")
    if getattr(trainer, "reload_dataloaders_every_n_epochs", 0):
        raise InputError("A subset cannot follow data that is reloaded. Set reload_dataloaders_every_n_epochs=0.")
    vars(trainer)["callbacks"] = [_fresh(callback) for callback in _needed(callbacks_of(trainer))]
    return trainer


def drop_side_shows(module: LightningModule) -> None:
    """Apply the same choice to the callbacks that the module itself configures."""
    if overrides(module, "configure_callbacks"):
        configure = module.configure_callbacks

        def configure_callbacks() -> list[Callback]:
            callbacks = configure() or []
            return _needed(callbacks if isinstance(callbacks, Iterable) else [callbacks])

        vars(module)["configure_callbacks"] = configure_callbacks


def monitored(trainer: Trainer) -> str | None:
    """What needs validation to run in a fit whose optimisers are set up, if anything does."""
    for callback in callbacks_of(trainer):
        if getattr(callback, "monitor", None):
            return type(callback).__name__
    for config in trainer.lr_scheduler_configs:
        if config.reduce_on_plateau or isinstance(config.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            return type(config.scheduler).__name__
    return None


def _needed(callbacks: Iterable[Callback]) -> list[Callback]:
    return [c for c in callbacks if not is_a(c, *_SIDE_SHOWS) and not getattr(c, "skip_in_subset_fits", False)]


def _fresh(callback: Any) -> Callback:
    """A copy, because partial(Trainer, callbacks=[...]) hands every Trainer the same objects."""
    # Trainer leaves its module's `log` on a callback, and a deep copy would take that whole module along.
    logs = {id(value): None for value in vars(callback).values() if _is_module_method(value)}
    callback = copy.deepcopy(callback, logs)
    if is_a(callback, "EarlyStopping"):  # it may have been through the user's own full fit
        worst = torch.tensor(torch.inf if callback.mode == "min" else -torch.inf)
        callback.wait_count, callback.stopped_epoch, callback.best_score = 0, 0, worst
    return callback


def _is_module_method(value: Any) -> bool:
    return inspect.ismethod(value) and is_a(value.__self__, "LightningModule")
