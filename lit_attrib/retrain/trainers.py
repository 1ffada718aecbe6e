"""The Trainer of one subset fit: the user's, on one device, with fresh callbacks and without the side shows."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lit_attrib.capture.hooks import NullLogger, callbacks_of, is_a, namespace, overrides
from lit_attrib.exceptions import InputError
from lit_attrib.plugins.checkpoint_io import AtomicCheckpointIO
from lit_attrib.plugins.environment import IndependentEnvironment

MakeTrainer = Callable[..., Trainer]

# These only show or store a run. Any callback can join them by setting `skip_in_subset_fits = True`.
_SIDE_SHOWS = ("Checkpoint", "ProgressBar", "ModelSummary", "LearningRateMonitor", "DeviceStatsMonitor")


def subset_trainer(make_trainer: MakeTrainer, device: torch.device, *, best: bool, watched: Collection[str]) -> Trainer:
    """With `best`, a checkpoint callback that monitors something is kept. So is whatever logs a `watched` key."""
    overridden = {"accelerator": device.type, "devices": 1 if device.type == "cpu" else [device.index], "logger": False}
    trainer = _call(make_trainer, overridden)
    if not is_a(trainer.strategy, "SingleDeviceStrategy"):
        trainer = _call(make_trainer, overridden | {"strategy": "auto", "num_nodes": 1})
    if trainer.state.fn is not None:
        raise InputError("make_trainer returned a used Trainer, which would not train again. Build one per call.")
    if getattr(trainer, "reload_dataloaders_every_n_epochs", 0):
        raise InputError("A subset cannot follow data that is reloaded. Set reload_dataloaders_every_n_epochs=0.")
    # Set afterwards, because plugins= would replace the user's own, such as one for precision.
    trainer.strategy.checkpoint_io = AtomicCheckpointIO()
    trainer._accelerator_connector.cluster_environment = IndependentEnvironment()
    vars(trainer)["callbacks"] = _for_one_fit(callbacks_of(trainer), best, watched)
    return trainer


def work_in(trainer: Trainer, folder: str) -> None:
    """Whatever the fit writes, to its logger or as a checkpoint, stays in `folder`."""
    vars(trainer)["_default_root_dir"] = folder
    trainer.logger = NullLogger(folder)


def filter_own_callbacks(module: LightningModule, *, best: bool, watched: Collection[str]) -> None:
    """Apply the same choice to the callbacks that the module itself configures."""
    if overrides(module, "configure_callbacks"):
        configure = module.configure_callbacks

        def configure_callbacks() -> list[Callback]:
            callbacks = configure() or []
            return _for_one_fit(callbacks if isinstance(callbacks, Iterable) else [callbacks], best, watched)

        vars(module)["configure_callbacks"] = configure_callbacks


def monitored(trainer: Trainer) -> dict[str, str | None]:
    """What needs validation to run, in a fit whose optimisers are set up, and the key that each watches."""
    found = {type(c).__name__: c.monitor for c in callbacks_of(trainer) if getattr(c, "monitor", None)}
    for config in trainer.lr_scheduler_configs:
        if config.reduce_on_plateau or isinstance(config.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            found[type(config.scheduler).__name__] = config.monitor
    return found


def _call(make_trainer: MakeTrainer, overridden: dict[str, Any]) -> Trainer:
    try:
        trainer = make_trainer(**overridden)
    except TypeError as error:
        raise InputError(
            f"make_trainer is called with the keywords {', '.join(overridden)}, which replace its own, but: {error}. "
            "Write it as functools.partial(Trainer, max_epochs=...)."
        ) from error
    if not is_a(trainer, "Trainer"):
        raise InputError(f"make_trainer must return a Trainer, not {type(trainer).__name__}.")
    return trainer


def _for_one_fit(callbacks: Iterable[Any], best: bool, watched: Collection[str]) -> list[Callback]:
    callbacks = list(callbacks)
    needed = [c for c in callbacks if not is_a(c, *_SIDE_SHOWS) and not getattr(c, "skip_in_subset_fits", False)]
    choosers = [c for c in callbacks if best and is_a(c, "ModelCheckpoint") and c.monitor]
    loggers = [c.measuring_only() for c in callbacks if hasattr(c, "measuring_only") and any(map(c.may_log, watched))]
    return [*loggers, *map(_fresh, needed), *map(_best_weights_only, choosers[:1])]


def _best_weights_only(theirs: Any) -> Callback:
    ours = namespace(theirs).callbacks.ModelCheckpoint(
        filename="best",
        monitor=theirs.monitor,
        mode=theirs.mode,
        save_weights_only=True,
        every_n_epochs=theirs.every_n_epochs,
        every_n_train_steps=theirs._every_n_train_steps,
    )
    ours.FILE_EXTENSION = ".safetensors"
    return ours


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
